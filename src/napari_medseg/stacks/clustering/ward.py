"""Exact Ward linkage by the nearest-neighbor chain (Murtagh 1983), in memory that grows linearly.

Merging two clusters with the centers a, b and the sizes m, n adds |a - b|^2 / (1/m + 1/n) to the sum of squares.
The centers lie in tiles of near neighbors. A search skips the tiles whose bounding box is too far, screens the
rest in single precision, and decides in double precision.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import kernel
from ...core.progress import report_progress

_TILE_SIZE = 64
_UNROLLED_AXES = 8
_COMPARISONS_PER_REPORT = 2**29  # of coordinates, if no tile could be skipped


class _Clusters(NamedTuple):
    """One slot for each cluster. An empty slot is infinitely far away in `tiles`, and its node is -1."""

    centers: NDArray[np.float64]
    inverse_sizes: NDArray[np.float64]
    nodes: NDArray[np.intp]
    tiles: NDArray[np.float32]
    """(tiles, axes, slots in a tile)."""
    tile_inverse_sizes: NDArray[np.float32]
    max_inverse_sizes: NDArray[np.float32]
    lower_bounds: NDArray[np.float32]
    """(axes, tiles), like `upper_bounds`."""
    upper_bounds: NDArray[np.float32]


def compute_ward_linkage(points: NDArray[Any], sizes: NDArray[Any]) -> NDArray[np.float64]:
    """Build the Ward tree.

    Parameters
    ----------
    points : (n, axis_count)
        The center of each leaf.
    sizes : (n,)
        The number of points, or the weight, that each leaf stands for.

    Returns
    -------
    (n - 1, 4) array
        The linkage matrix in SciPy's format.
    """
    count, axis_count = points.shape
    centers = np.zeros((count, -(-axis_count // _UNROLLED_AXES) * _UNROLLED_AXES))
    centers[:, :axis_count] = points - points.mean(axis=0, dtype=np.float64)
    scale = 2.0 ** np.frexp(np.abs(centers).max())[1]
    centers /= scale
    inverse_sizes = 1 / np.asarray(sizes, np.float64)
    nodes = np.arange(count)

    merges = np.zeros((count - 1, 4))
    merge_count = 0
    while merge_count < count - 1:
        clusters = _create_tiles(centers, inverse_sizes, nodes)
        chain = np.empty(len(nodes), np.intp)
        length = 0
        retile_merge_count = merge_count + (len(nodes) // 2 if len(nodes) > 8 * _TILE_SIZE else len(nodes) - 1)
        while merge_count < retile_merge_count:
            report_progress("Building the tree", merge_count / count)
            search_count = 1 + _COMPARISONS_PER_REPORT // centers.size
            merge_count, length = _follow_chain(
                clusters, chain, length, merges, merge_count, retile_merge_count, search_count
            )
        active_mask = clusters.nodes >= 0
        centers = clusters.centers[active_mask]
        inverse_sizes = clusters.inverse_sizes[active_mask]
        nodes = clusters.nodes[active_mask]

    order = np.argsort(merges[:, 2], kind="stable")
    sorted_node_ids = np.arange(2 * count - 1)
    sorted_node_ids[count + order] = np.arange(count, 2 * count - 1)
    merges = merges[order]
    merges[:, :2] = np.sort(sorted_node_ids[merges[:, :2].astype(np.intp)], axis=1)
    merges[:, 2] = scale * np.sqrt(2 * merges[:, 2])
    return merges


def compute_kd_order(points: NDArray[Any], leaf_size: int) -> NDArray[np.intp]:
    """Return an order in which each run of `leaf_size` points is a leaf of a k-d tree."""
    order = np.arange(len(points))
    pending = [order]
    while pending:
        indices = pending.pop()
        if len(indices) > leaf_size:
            axis = points[indices[:: 1 + len(indices) // 128]].var(axis=0).argmax()
            middle = -(-len(indices) // leaf_size) // 2 * leaf_size
            indices[:] = indices[np.argpartition(points[indices, axis], middle)]
            pending += [indices[:middle], indices[middle:]]
    return order


def _create_tiles(
    centers: NDArray[np.float64], inverse_sizes: NDArray[np.float64], nodes: NDArray[np.intp]
) -> _Clusters:
    order = np.pad(compute_kd_order(centers, _TILE_SIZE), (0, -len(nodes) % _TILE_SIZE), "edge")
    empty = np.arange(len(order)) >= len(nodes)
    slots = centers[order].astype(np.float32).reshape(-1, _TILE_SIZE, centers.shape[1])
    lower_bounds = slots.min(axis=1).T.copy()
    upper_bounds = slots.max(axis=1).T.copy()
    slots[empty.reshape(-1, _TILE_SIZE)] = np.inf
    tile_inverse_sizes = inverse_sizes[order].astype(np.float32).reshape(-1, _TILE_SIZE)
    return _Clusters(
        centers[order],
        inverse_sizes[order],
        np.where(empty, -1, nodes[order]),
        slots.transpose(0, 2, 1).copy(),
        tile_inverse_sizes,
        tile_inverse_sizes.max(axis=1),
        lower_bounds,
        upper_bounds,
    )


@kernel
def _follow_chain(
    clusters: _Clusters,
    chain: NDArray[np.intp],
    length: int,
    merges: NDArray[np.float64],
    merge_count: int,
    stop: int,
    search_count: int,
) -> tuple[int, int]:
    """Step from nearest neighbor to nearest neighbor, and merge each pair that are each other's nearest."""
    box_distances = np.empty(len(clusters.tiles), np.float32)
    squares = np.empty(_TILE_SIZE, np.float32)
    start = 0
    for _ in range(search_count):
        if length == 0:
            while clusters.nodes[start] < 0:
                start += 1
            chain[0] = start
            length = 1
        last = chain[length - 1]
        previous = chain[length - 2] if length > 1 else -1
        nearest, cost = _find_nearest_cluster(clusters, last, previous, box_distances, squares)
        if nearest != previous:
            position = 0
            while position < length and chain[position] != nearest:  # rounding can lead the chain back into itself
                position += 1
            chain[position] = nearest
            length = position + 1
            continue
        _merge_clusters(clusters, last, previous, cost, merges, merge_count)
        merge_count = merge_count + 1
        length = length - 2
        if merge_count == stop:
            break
    return merge_count, length


@kernel
def _find_nearest_cluster(
    clusters: _Clusters, slot: int, candidate: int, box_distances: NDArray[np.float32], squares: NDArray[np.float32]
) -> tuple[int, float]:
    """Return the slot that costs least to merge with `slot`, and that cost. `candidate`, unless it is -1, wins ties."""
    tiles = clusters.tiles
    lower_bounds = clusters.lower_bounds
    upper_bounds = clusters.upper_bounds
    tile_inverse_sizes = clusters.tile_inverse_sizes
    count, axis_count = tiles.shape[:2]
    own_tile = slot // _TILE_SIZE
    point = tiles[own_tile, :, slot % _TILE_SIZE]
    inverse_size = np.float32(clusters.inverse_sizes[slot])
    min_cost = (
        _compute_merge_cost(clusters.centers, clusters.inverse_sizes, slot, candidate) if candidate >= 0 else 1e30
    )

    box_distances[:] = 0
    tolerance = np.float32(1e-30)  # with the factor on `limit`, this covers the rounding to single precision
    for axis in range(axis_count):
        value = point[axis]
        tolerance += np.float32(1e-10) * value * value
        for tile in range(count):
            gap = max(lower_bounds[axis, tile] - value, value - upper_bounds[axis, tile], np.float32(0))
            box_distances[tile] += gap * gap

    for step in range(2 * max(own_tile + 1, count - own_tile)):
        tile = own_tile + (-(step + 1) // 2 if step % 2 else step // 2)
        limit = np.float32(1.001 * min_cost)
        if (
            tile < 0
            or tile >= count
            or box_distances[tile] > limit * (inverse_size + clusters.max_inverse_sizes[tile]) + tolerance
        ):
            continue
        if min_cost == 0:
            break
        for offset in range(_TILE_SIZE):
            squares[offset] = -limit * (inverse_size + tile_inverse_sizes[tile, offset]) - tolerance
        candidate_count = 0
        for axis in range(0, axis_count, _UNROLLED_AXES):
            candidate_count = _add_squares(tiles, tile, axis, point, squares)
            if not candidate_count:
                break
        for offset in range(_TILE_SIZE if candidate_count else 0):
            other = tile * _TILE_SIZE + offset
            if squares[offset] <= 0 and other != slot and other != candidate:
                cost = _compute_merge_cost(clusters.centers, clusters.inverse_sizes, slot, other)
                if cost < min_cost:
                    candidate = other
                    min_cost = cost
    return candidate, min_cost


@kernel
def _add_squares(
    tiles: NDArray[np.float32], tile: int, axis: int, point: NDArray[np.float32], squares: NDArray[np.float32]
) -> int:
    """Add the squared differences along eight axes, and count the sums that are still not positive."""
    a, b, c, d = point[axis], point[axis + 1], point[axis + 2], point[axis + 3]
    e, f, g, h = point[axis + 4], point[axis + 5], point[axis + 6], point[axis + 7]
    rows = tiles[tile, axis : axis + _UNROLLED_AXES].ravel()
    candidate_count = np.int32(0)
    for offset in range(_TILE_SIZE):
        total = squares[offset]
        for row, value in enumerate((a, b, c, d, e, f, g, h)):
            difference = rows[row * _TILE_SIZE + offset] - value
            total += difference * difference
        squares[offset] = total
        candidate_count = np.int32(candidate_count + (total <= 0))
    return int(candidate_count)


@kernel
def _compute_merge_cost(
    centers: NDArray[np.float64], inverse_sizes: NDArray[np.float64], first: int, second: int
) -> float:
    square = 0.0
    for axis in range(centers.shape[1]):
        square += (centers[first, axis] - centers[second, axis]) ** 2
    return float(square / (inverse_sizes[first] + inverse_sizes[second]))


@kernel
def _merge_clusters(
    clusters: _Clusters, target: int, source: int, cost: float, merges: NDArray[np.float64], row: int
) -> None:
    leaf_count = len(merges) + 1
    merges[row, 2] = cost
    for side, node in enumerate((clusters.nodes[target], clusters.nodes[source])):
        merges[row, side] = node
        merges[row, 3] += 1 if node < leaf_count else merges[node - leaf_count, 3]
        if node >= leaf_count:  # rounding must not put a merge below its parts
            merges[row, 2] = max(merges[row, 2], merges[node - leaf_count, 2])

    fraction = clusters.inverse_sizes[target] / (clusters.inverse_sizes[target] + clusters.inverse_sizes[source])
    tile = target // _TILE_SIZE
    offset = target % _TILE_SIZE
    for axis in range(clusters.centers.shape[1]):
        clusters.centers[target, axis] += fraction * (clusters.centers[source, axis] - clusters.centers[target, axis])
        value = np.float32(clusters.centers[target, axis])
        clusters.tiles[tile, axis, offset] = value
        clusters.lower_bounds[axis, tile] = min(clusters.lower_bounds[axis, tile], value)
        clusters.upper_bounds[axis, tile] = max(clusters.upper_bounds[axis, tile], value)
    clusters.inverse_sizes[target] = fraction * clusters.inverse_sizes[source]
    clusters.tile_inverse_sizes[tile, offset] = clusters.inverse_sizes[target]
    clusters.tiles[source // _TILE_SIZE, 0, source % _TILE_SIZE] = np.inf
    clusters.nodes[target] = leaf_count + row
    clusters.nodes[source] = -1
