"""K-means iterations (Lloyd 1982), which skip the points whose bounds rule out a change (Hamerly 2010)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.blas import limit_blas_threads
from ...core.jit import as_float32, kernel
from ...core.progress import report_progress
from ...core.threads import map_parallel

_PAIRS_PER_TASK = 2**17
_MAX_ITERATIONS = 100
_MULTIPLICATIONS_PER_POINT = 70_000  # a budget, so that hundreds of clusters stop before their last small gains
_MIN_BUDGETED_POINTS = 100_000
_OVERHEAD_PER_PAIR = 24  # the cost of selecting the nearest center, in multiplications


def compute_cluster_means(points: NDArray[Any], cluster_labels: NDArray[Any], count: int) -> NDArray[np.float64]:
    """Return the mean of the points in each of `count` clusters, none of them empty. Label -1 is left out."""
    cluster_labels = np.asarray(cluster_labels, np.intp)
    sums = np.zeros((count, points.shape[1]))
    _add_to_clusters(as_float32(points), cluster_labels, sums)
    return sums / np.bincount(cluster_labels + 1, minlength=count + 1)[1:, None]


def find_nearest_centers(points: NDArray[Any], centers: NDArray[Any]) -> NDArray[np.intp]:
    """Return the index of the nearest center to each point."""
    cluster_labels = np.zeros(len(points), np.intp)
    with limit_blas_threads():
        _reassign_points(
            as_float32(points), np.arange(len(points)), centers, cluster_labels, np.empty((len(points), 2), np.float32)
        )
    return cluster_labels


def run_lloyd(
    points: NDArray[Any], cluster_labels: NDArray[Any], max_iterations: int = _MAX_ITERATIONS
) -> NDArray[np.intp]:
    """Return the labels after moving each point to the nearest mean until none moves. No cluster becomes empty."""
    points = as_float32(points)
    cluster_labels = np.array(cluster_labels, np.intp)
    sizes = np.bincount(cluster_labels)
    centers = compute_cluster_means(points, cluster_labels, len(sizes))
    bounds = np.zeros((len(points), 2), np.float32)  # above the distance to its center, and below that to any other
    active_indices = np.arange(len(points))
    budget = _MULTIPLICATIONS_PER_POINT * max(len(points), _MIN_BUDGETED_POINTS)
    with limit_blas_threads():
        for _ in range(max_iterations):
            report_progress("Refining the classes")
            previous_labels = cluster_labels[active_indices]
            _reassign_points(points, active_indices, centers, cluster_labels, bounds)
            changed = cluster_labels[active_indices] != previous_labels
            reassigned_indices = active_indices[changed]
            previous_labels = previous_labels[changed]
            emptied_mask = np.bincount(previous_labels, minlength=len(sizes)) == sizes
            retained_mask = emptied_mask[previous_labels]
            cluster_labels[reassigned_indices[retained_mask]] = previous_labels[retained_mask]
            bounds[reassigned_indices[retained_mask]] = (np.inf, 0)
            reassigned_indices = reassigned_indices[~retained_mask]
            previous_labels = previous_labels[~retained_mask]
            budget -= len(active_indices) * len(sizes) * (points.shape[1] + _OVERHEAD_PER_PAIR)
            if not len(reassigned_indices) or budget < 0:
                break

            sums = centers * sizes[:, None]
            reassigned_points = points[reassigned_indices]
            _add_to_clusters(reassigned_points, cluster_labels[reassigned_indices], sums)
            _add_to_clusters(-reassigned_points, previous_labels, sums)
            sizes += np.bincount(cluster_labels[reassigned_indices], minlength=len(sizes)) - np.bincount(
                previous_labels, minlength=len(sizes)
            )
            center_shifts = np.linalg.norm(sums / sizes[:, None] - centers, axis=1)
            centers = sums / sizes[:, None]
            active_indices = _update_bounds(bounds, cluster_labels, center_shifts, center_shifts.max())
    return cluster_labels


def _reassign_points(
    points: NDArray[np.float32],
    point_indices: NDArray[np.intp],
    centers: NDArray[Any],
    cluster_labels: NDArray[np.intp],
    bounds: NDArray[np.float32],
) -> None:
    centers = as_float32(centers)
    half_norms = np.einsum("ij,ij->i", centers, centers) / 2
    step = max(32, _PAIRS_PER_TASK // max(len(centers), 16))

    def reassign_batch(start: int) -> None:
        indices = point_indices[start : start + step]
        if start and start // step % 64 == 0:
            report_progress("Refining the classes")
        _select_nearest(
            points, indices, centers, centers @ points.take(indices, axis=0).T, half_norms, cluster_labels, bounds
        )

    map_parallel(reassign_batch, range(0, len(point_indices), step))


@kernel
def _select_nearest(
    points: NDArray[np.float32],
    indices: NDArray[np.intp],
    centers: NDArray[np.float32],
    products: NDArray[np.float32],
    half_norms: NDArray[np.float32],
    cluster_labels: NDArray[np.intp],
    bounds: NDArray[np.float32],
) -> None:
    count = len(indices)
    first = np.empty(count, np.float32)
    second = np.empty(count, np.float32)
    nearest_labels = np.zeros(count, np.int32)
    first[:] = second[:] = np.inf
    for center in range(len(centers)):
        half_norm = half_norms[center]
        label = np.int32(center)
        for i in range(count):
            value = half_norm - products[center, i]
            minimum = first[i]
            second[i] = min(second[i], max(value, minimum))
            nearest_labels[i] = label if value < minimum else nearest_labels[i]
            first[i] = min(value, minimum)
    for i in range(count):
        row = indices[i]
        nearest_label = nearest_labels[i]
        current_distance = nearest_distance = np.float32(0)
        for axis in range(points.shape[1]):  # the products lose small distances to rounding
            current_distance += (points[row, axis] - centers[cluster_labels[row], axis]) ** 2
            nearest_distance += (points[row, axis] - centers[nearest_label, axis]) ** 2
        if nearest_distance < current_distance:
            cluster_labels[row] = nearest_label
        bounds[row, 0] = np.sqrt(min(current_distance, nearest_distance))
        bounds[row, 1] = np.sqrt(nearest_distance + 2 * (second[i] - first[i]))


@kernel
def _update_bounds(
    bounds: NDArray[np.float32], cluster_labels: NDArray[np.intp], center_shifts: NDArray[np.float64], max_shift: float
) -> NDArray[np.intp]:
    """Widen the bounds by the shifts of the centers, and list the points that may now be nearer to another."""
    active_indices = np.empty(len(cluster_labels), np.intp)
    count = 0
    for row in range(len(cluster_labels)):
        bounds[row, 0] += center_shifts[cluster_labels[row]]
        bounds[row, 1] -= max_shift
        active_indices[count] = row
        count += bounds[row, 0] > 0.9999 * bounds[row, 1]
    return active_indices[:count]


@kernel
def _add_to_clusters(points: NDArray[np.float32], cluster_labels: NDArray[np.intp], sums: NDArray[np.float64]) -> None:
    for row in range(len(points)):
        if cluster_labels[row] >= 0:
            for axis in range(points.shape[1]):
                sums[cluster_labels[row], axis] += points[row, axis]
