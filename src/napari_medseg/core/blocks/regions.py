"""Rectangular regions of an array, and the division of an array into blocks."""

import bisect
import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

Region = tuple[slice, ...]
"""One slice per axis, with an explicit start and stop and no step."""
Chunks = tuple[tuple[int, ...], ...]
"""The block lengths along each axis, as in dask."""

BLOCK_VOXELS = 2**20
"""Large enough to amortize the overhead of a task, and small enough to stay in the CPU cache."""

_ROUNDING_TOLERANCE = 1e-6
"""In voxels: covers the rounding error between the corners of a block and the points inside it."""


def create_full_region(shape: Sequence[int]) -> Region:
    return tuple(slice(0, length) for length in shape)


def get_region_shape(region: Region) -> tuple[int, ...]:
    return tuple(axis.stop - axis.start for axis in region)


def get_region_start(region: Region) -> tuple[int, ...]:
    return tuple(axis.start for axis in region)


def pad_and_clip_region(region: Region, halo: Sequence[int], shape: Sequence[int]) -> Region:
    """Pad `region` by `halo` on both sides of each axis, and clip it to an array of `shape`."""
    return intersect_regions(pad_region(region, halo), create_full_region(shape))


def pad_region(region: Region, halo: Sequence[int]) -> Region:
    """Pad `region` by `halo` on both sides of each axis. The result may extend outside the array."""
    return tuple(slice(axis.start - width, axis.stop + width) for axis, width in zip(region, halo, strict=True))


def compute_point_bounds(points: NDArray[Any], shape: Sequence[int], halo: int = 0) -> Region:
    """Return the region that linear interpolation at `points` reads, padded by `halo` and clipped to `shape`.

    `points` are continuous indices, shape (n, ndim). The region is empty if they lie outside the array.
    """
    starts = np.clip(np.floor(np.min(points, axis=0) - _ROUNDING_TOLERANCE) - halo, 0, shape)
    stops = np.clip(np.floor(np.max(points, axis=0) + _ROUNDING_TOLERANCE) + 2 + halo, starts, shape)
    return tuple(slice(int(start), int(stop)) for start, stop in zip(starts, stops, strict=True))


def compute_bounding_box(mask: NDArray[np.bool_], region: Region | None = None) -> Region:
    """Return the bounding box of a mask that occupies `region` of a larger array. It is empty for an empty mask."""
    box = []
    for start in get_region_start(region or create_full_region(mask.shape)):
        indices = np.flatnonzero(mask.any(axis=tuple(range(1, mask.ndim))))
        box.append(
            slice(start + int(indices[0]), start + int(indices[-1]) + 1) if indices.size else slice(start, start)
        )
        mask = np.asarray(mask.any(axis=0))
    return tuple(box)


def intersect_regions(first: Region, second: Region) -> Region:
    return tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))


def get_relative_region(region: Region, outer: Region) -> Region:
    """Express `region` in the indices of an array that holds only `outer`."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(region, outer, strict=True))


def create_regular_chunks(shape: Sequence[int], block_shape: Sequence[int]) -> Chunks:
    return tuple(
        (step,) * (length // step) + ((length % step,) if length % step else ())
        for length, step in zip(shape, block_shape, strict=True)
    )


def compute_block_shape(
    shape: Sequence[int], chunk_shape: Sequence[int] | None = None, voxel_count: int = BLOCK_VOXELS
) -> tuple[int, ...]:
    """Choose a block of about `voxel_count` voxels that consists of whole storage chunks, last axis first."""
    block = [min(step, length) for step, length in zip(chunk_shape or [1] * len(shape), shape, strict=True)]
    for axis in reversed(range(len(shape))):
        block[axis] = min(shape[axis], block[axis] * max(1, voxel_count // math.prod(block)))
    return tuple(block)


class ChunkGrid:
    """The chunk boundaries of an array."""

    def __init__(self, chunks: Chunks) -> None:
        self._edges = [[0, *itertools.accumulate(lengths)] for lengths in chunks]

    def find_intersecting_chunks(self, region: Region) -> list[tuple[tuple[int, ...], Region]]:
        """Return the index and the region of each chunk that intersects `region`, in C order."""
        if 0 in get_region_shape(region):
            return []
        ranges = [
            range(bisect.bisect_right(edges, axis.start) - 1, bisect.bisect_left(edges, axis.stop))
            for edges, axis in zip(self._edges, region, strict=True)
        ]
        return [
            (index, tuple(slice(edges[i], edges[i + 1]) for edges, i in zip(self._edges, index, strict=True)))
            for index in itertools.product(*ranges)
        ]


def list_block_regions(chunks: Chunks) -> list[Region]:
    """Return the region of every block, in C order."""
    full_region = create_full_region([sum(lengths) for lengths in chunks])
    return [region for _, region in ChunkGrid(chunks).find_intersecting_chunks(full_region)]


def assemble_region(region: Region, dtype: DTypeLike, blocks: Iterable[tuple[Region, NDArray[Any]]]) -> NDArray[Any]:
    """Assemble the values of `region` from blocks that cover it. The result may be a view of one of them."""
    values = np.empty(get_region_shape(region), dtype)
    for block_region, block in blocks:
        intersection = intersect_regions(region, block_region)
        if intersection == region:
            return np.asarray(block[get_relative_region(region, block_region)])
        values[get_relative_region(intersection, region)] = block[get_relative_region(intersection, block_region)]
    return values
