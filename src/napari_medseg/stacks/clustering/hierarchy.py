"""Building the Ward tree of a stack, and cutting it into classes."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
lazy from scipy.cluster.hierarchy import leaves_list

from ...core.blas import limit_blas_threads
from ...core.errors import InputError
from ...core.jit import kernel
from ...core.threads import map_parallel
from . import kmeans, ward

MAX_LEAF_COUNT = 2**17
"""Up to this many images, each is a leaf of its own."""
PRECLUSTER_COUNT = 2**15
"""A larger stack is preclustered into at least this many leaves."""

_PRECLUSTERING_ITERATIONS = 4


def build_linkage(
    coordinates: NDArray[np.float32], components: Sequence[int], valid_mask: NDArray[np.bool_]
) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """Return the Ward tree of the valid images, and the leaf that holds each image, or -1."""
    points = _select_points(coordinates, components, valid_mask)
    cluster_labels = np.arange(len(points)) if len(points) <= MAX_LEAF_COUNT else _precluster(points)
    sizes = np.bincount(cluster_labels)
    leaves = np.full(len(valid_mask), -1)
    leaves[valid_mask] = cluster_labels
    return ward.compute_ward_linkage(kmeans.compute_cluster_means(points, cluster_labels, len(sizes)), sizes), leaves


def validate_class_count(class_count: int, image_count: int) -> None:
    """Refuse a `class_count` above the leaf count that the tree of `image_count` valid images is sure to have."""
    if class_count > image_count:
        raise InputError(
            f"stack has {image_count} valid images, too few for classes={class_count}; ask for fewer classes."
        )
    if image_count > MAX_LEAF_COUNT and class_count > PRECLUSTER_COUNT:
        raise InputError(
            f"classes={class_count}, but over {MAX_LEAF_COUNT} images allow at most {PRECLUSTER_COUNT}; ask for fewer."
        )


def cut_tree(
    linkage: NDArray[np.float64],
    leaves: NDArray[np.intp],
    coordinates: NDArray[np.float32],
    components: Sequence[int],
    class_count: int,
    refine: bool,
) -> NDArray[np.int32]:
    """Return each image's class in the cut into `class_count`: from 1 for the largest, or 0 if it is in no leaf."""
    valid_mask = leaves >= 0
    validate_class_count(class_count, int(valid_mask.sum()))
    cluster_labels = _label_branches(linkage[:, :2].astype(np.intp), int(class_count))[leaves[valid_mask]]
    if refine and class_count <= len(linkage):
        cluster_labels = kmeans.run_lloyd(_select_points(coordinates, components, valid_mask), cluster_labels)
    # Classes of one size are ranked by their coordinate on the first component, which shuffling does not change.
    order = np.lexsort(
        (np.bincount(cluster_labels, coordinates[valid_mask, components[0]]), -np.bincount(cluster_labels))
    )
    labels = np.zeros(len(leaves), np.int32)
    labels[valid_mask] = np.argsort(order)[cluster_labels] + 1
    return labels


def cluster_weighted_points(points: NDArray[np.float64], weights: NDArray[np.float64], count: int) -> NDArray[np.intp]:
    """Return the label, from 0, of each point in the cut of their Ward tree into `count` clusters."""
    return _label_branches(ward.compute_ward_linkage(points, weights)[:, :2].astype(np.intp), count)


def order_by_similarity(centers: NDArray[np.float64], sizes: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the leaf order of the Ward tree over (class_count, component_count) class centers."""
    if len(centers) < 2:
        return np.zeros(len(centers), np.intp)
    return np.asarray(leaves_list(ward.compute_ward_linkage(centers, sizes)), np.intp)


def _select_points(
    coordinates: NDArray[np.float32], components: Sequence[int], valid_mask: NDArray[np.bool_]
) -> NDArray[np.float32]:
    points = coordinates.take(components, axis=1)
    return points if valid_mask.all() else points[valid_mask]


def _precluster(points: NDArray[np.float32]) -> NDArray[np.intp]:
    """Cluster by k-means on two levels, which keeps the time linear in the number of points."""
    cluster_size = len(points) // PRECLUSTER_COUNT
    with limit_blas_threads():
        cells = _cluster_by_size(points, len(points) // int(PRECLUSTER_COUNT**0.5))
        members = np.split(np.argsort(cells, kind="stable"), np.cumsum(np.bincount(cells))[:-1])
        cell_labels = map_parallel(lambda indices: _cluster_by_size(points[indices], cluster_size), members)
    cluster_labels = np.empty(len(points), np.intp)
    label_offset = 0
    for indices, labels in zip(members, cell_labels, strict=True):
        cluster_labels[indices] = label_offset + labels
        label_offset += int(labels.max()) + 1
    return cluster_labels


def _cluster_by_size(points: NDArray[np.float32], size: int) -> NDArray[np.intp]:
    cluster_labels = np.empty(len(points), np.intp)
    cluster_labels[ward.compute_kd_order(points, size)] = np.arange(len(points)) // size
    return kmeans.run_lloyd(points, cluster_labels, _PRECLUSTERING_ITERATIONS)


@kernel
def _label_branches(children: NDArray[np.intp], class_count: int) -> NDArray[np.intp]:
    """Return the branch that holds each leaf, once the last `class_count` - 1 merges are undone."""
    leaf_count = len(children) + 1
    branches = np.zeros(2 * leaf_count - 1, np.intp)
    count = 1
    for row in range(leaf_count - 2, -1, -1):
        branches[children[row, 0]] = branches[children[row, 1]] = branches[leaf_count + row]
        if count < class_count:
            branches[children[row, 1]] = count
            count += 1
    return branches[:leaf_count]
