"""Lazy reshaping and flipping, from the array that a format stores to the one that was written."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.arrays import Array, get_chunks
from ..core.blocks.computed import ComputedArray
from ..core.blocks.regions import Region
from ..core.blocks.tasks import BlockInput
from ..core.blocks.views import index_lazily
from .block_writer import flip_region


def find_merged_axes(shape: Sequence[int], target_shape: Sequence[int]) -> list[list[int]] | None:
    """Group the non-singleton lengths of `target_shape` so that each group multiplies to a length of `shape`."""
    remaining = [length for length in target_shape if length > 1]
    groups = []
    for length in filter(lambda length: length > 1, shape):
        group: list[int] = []
        while remaining and math.prod(group) < length:
            group.append(remaining.pop(0))
        if math.prod(group) != length:
            return None
        groups.append(group)
    return None if remaining else groups


def reshape_lazily(array: Array, shape: tuple[int, ...]) -> Array:
    """Add or remove singleton axes, and split merged axes."""
    if tuple(array.shape) == shape or isinstance(array, np.ndarray):
        return array if tuple(array.shape) == shape else array.reshape(shape)
    array = index_lazily(array, tuple(0 if length == 1 else slice(None) for length in array.shape))
    groups = find_merged_axes(array.shape, shape)
    assert groups is not None
    if any(len(group) > 1 for group in groups):
        chunks: list[tuple[int, ...]] = []
        for group, chunk_sizes in zip(groups, get_chunks(array), strict=True):
            chunks += [chunk_sizes] if len(group) == 1 else [*((1,) * length for length in group[:-1]), (group[-1],)]
        array = ComputedArray(
            _reshape_block,
            BlockInput(array, partial(_get_merged_region, groups)),
            shape=tuple(length for group in groups for length in group),
            dtype=array.dtype,
            chunks=tuple(chunks),
        )
    return index_lazily(array, tuple(None if length == 1 else slice(None) for length in shape))


def _get_merged_region(groups: list[list[int]], region: Region) -> Region:
    spans = iter(region)
    merged_region = []
    for group in groups:
        group_spans = [next(spans) for _ in group]
        start = int(np.ravel_multi_index([span.start for span in group_spans], group))
        merged_region.append(slice(start, start + group_spans[-1].stop - group_spans[-1].start))
    return tuple(merged_region)


def _reshape_block(region: Region, block: NDArray[Any]) -> NDArray[Any]:
    return block.reshape([span.stop - span.start for span in region])


def flip_lazily(array: Array, axes: tuple[int, ...]) -> Array:
    if not axes or isinstance(array, np.ndarray):
        return np.flip(array, axes) if axes else array
    return ComputedArray(
        partial(_flip_block, axes),
        BlockInput(array, partial(flip_region, array.shape, axes)),
        shape=array.shape,
        dtype=array.dtype,
        chunks=tuple(sizes[::-1] if axis in axes else sizes for axis, sizes in enumerate(get_chunks(array))),
    )


def _flip_block(axes: tuple[int, ...], _region: Region, block: NDArray[Any]) -> NDArray[Any]:
    return np.flip(block, axes)
