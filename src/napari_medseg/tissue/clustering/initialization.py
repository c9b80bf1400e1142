"""Initial class centers: divisive clustering, then a hard-assignment Gaussian mixture."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import as_float32
from ..arrays import Float32Array, Float64Array, IndexArray
from ..parameters import CLUSTERING
from .cmeans import find_nearest_class


class _Split(NamedTuple):
    variance_reduction: float
    lower_indices: IndexArray
    upper_indices: IndexArray


def initialize_centers(values: Float32Array, weights: Float32Array, class_count: int) -> Float64Array:
    """Bisect the (channel, voxel) `values` repeatedly, where that removes the most variance. Returns the means."""
    points, point_weights = _subsample_by_rank(values, weights)
    splits = [_find_best_split(points, point_weights, np.arange(len(points)))]
    while len(splits) < class_count:
        _, *halves = splits.pop(max(range(len(splits)), key=lambda index: splits[index].variance_reduction))
        splits += [_find_best_split(points, point_weights, half) for half in halves]
    clusters = [np.concatenate(halves) for _, *halves in splits]
    return np.array([np.average(points[cluster], 0, point_weights[cluster]) for cluster in clusters])


def sort_by_intensity(centers: Float64Array) -> Float64Array:
    """Order (class, channel) centers by their first channel."""
    return centers[np.argsort(centers[:, 0])]


@dataclass(frozen=True)
class Initialization:
    """Hard classes that account for their sizes.

    C-means alone equalizes the sizes: it gives up a small class, such as the ventricles, to halve a large one.
    """

    centers: Float64Array
    labels: NDArray[np.uint8]
    homogeneity_weights: Float32Array
    """Lower on edges, so that a center is the intensity of a tissue and not of its partial volumes."""
    weights: Float32Array
    """Also higher in a small class, which keeps its center from moving into a large one."""

    @classmethod
    def from_centers(
        cls, centers: Float64Array, values: Float32Array, homogeneity_weights: Float32Array
    ) -> Initialization:
        """Run classification EM for a mixture of Gaussians with one variance."""
        points, point_weights = _subsample_by_rank(values, homogeneity_weights)
        class_sizes = np.ones(len(centers))
        labels = _assign_classes(points.T, centers, class_sizes, 0)
        variance = float(np.average(np.square(points - centers[labels]).mean(axis=1), weights=point_weights))
        for _ in range(CLUSTERING.max_initial_iterations):
            member_weights = point_weights * (labels == np.arange(len(centers))[:, None])
            if not (totals := member_weights.sum(axis=1)).all():
                break
            centers = member_weights @ points / totals[:, None]
            class_sizes = totals / totals.mean() + CLUSTERING.min_class_size
            previous_labels = labels
            labels = _assign_classes(points.T, centers, class_sizes, variance)
            if np.array_equal(labels, previous_labels):
                break
        labels = _assign_classes(values, centers, class_sizes, variance)
        weights = homogeneity_weights / as_float32(np.sqrt(class_sizes)).take(labels)
        return cls(centers, labels, homogeneity_weights, weights)


def _assign_classes(
    values: NDArray[np.floating], centers: Float64Array, class_sizes: Float64Array, variance: float
) -> NDArray[np.uint8]:
    class_costs = np.square(centers).sum(axis=1) / 2 - variance * np.log(class_sizes)
    return find_nearest_class(class_costs[:, None] - np.dot(centers, values))


def _subsample_by_rank(values: Float32Array, weights: Float32Array) -> tuple[Float64Array, Float64Array]:
    """Keep one voxel for each run of ranks, with the run's weight, so that the voxel order does not matter."""
    order = np.argsort(values.sum(axis=0))
    run_starts = np.arange(0, len(weights), len(weights) // CLUSTERING.subsample_size + 1)
    run_weights = np.add.reduceat(weights[order], run_starts, dtype=float) + 1e-12
    return values[:, order[run_starts]].T.astype(float), run_weights


def _find_best_split(points: Float64Array, weights: Float64Array, indices: IndexArray) -> _Split:
    """Threshold the points at `indices` along their principal axis, by Otsu's criterion."""
    if len(indices) < 2:
        return _Split(-1.0, indices, indices[:0])
    weights = weights[indices]
    centered = points[indices] - np.average(points[indices], 0, weights)
    projections = centered @ np.linalg.eigh((centered.T * weights) @ centered)[1][:, -1]
    order = np.argsort(projections)
    moments = np.cumsum((weights * projections)[order])[:-1]
    weights = weights[order]
    reductions = moments**2 * (1 / np.cumsum(weights)[:-1] + 1 / np.cumsum(weights[::-1])[-2::-1])
    split_index = int(reductions.argmax()) + 1
    return _Split(float(reductions.max()), indices[order[:split_index]], indices[order[split_index:]])
