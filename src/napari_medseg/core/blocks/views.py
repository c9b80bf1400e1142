"""Lazy indexing and transposition for every supported array type."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .arrays import Array, get_chunks, is_dask
from .computed import ComputedArray
from .regions import Region
from .tasks import BlockInput

IndexKey = tuple[int | slice | None, ...]
_AxisSelection = int | range | None


def index_lazily(array: Array, key: IndexKey) -> Array:
    """Return `array[key]` without reading it, for integers, slices with a positive step, and None."""
    if isinstance(array, np.ndarray) or is_dask(array):
        return array[key]
    key += (slice(None),) * (len(array.shape) - sum(entry is not None for entry in key))
    axes = iter(zip(array.shape, get_chunks(array), strict=True))
    selections: list[_AxisSelection] = []
    chunks: list[tuple[int, ...]] = []
    for entry in key:
        if entry is None:
            selections.append(None)
            chunks.append((1,))
            continue
        length, chunk_sizes = next(axes)
        selections.append(selection := range(length)[entry])
        if isinstance(selection, range):
            edges = [
                len(range(selection.start, min(edge, selection.stop), selection.step))
                for edge in itertools.accumulate(chunk_sizes)
            ]
            chunks.append(tuple(stop - start for start, stop in itertools.pairwise([0, *edges]) if stop > start))
    return ComputedArray(
        partial(_index_block, selections),
        BlockInput(array, partial(_get_indexed_region, selections)),
        shape=tuple(sum(chunk_sizes) for chunk_sizes in chunks),
        dtype=array.dtype,
        chunks=tuple(chunks),
    )


def _get_indexed_region(selections: list[_AxisSelection], region: Region) -> Region:
    axes = iter(region)
    input_region = []
    for selection in selections:
        if isinstance(selection, int):
            input_region.append(slice(selection, selection + 1))
        elif (axis := next(axes)) and selection is not None:
            input_region.append(slice(selection[axis.start], selection[axis.stop - 1] + 1))
    return tuple(input_region)


def _index_block(selections: list[_AxisSelection], _region: Region, block: NDArray[Any]) -> NDArray[Any]:
    key = [
        None if selection is None else 0 if isinstance(selection, int) else slice(None, None, selection.step)
        for selection in selections
    ]
    return block[tuple(key)]


def transpose_lazily(array: Array, order: Sequence[int]) -> Array:
    """Return `array.transpose(order)` without reading it."""
    order = [int(axis) for axis in order]
    if order == sorted(order):
        return array
    if isinstance(array, np.ndarray) or is_dask(array):
        return array.transpose(order)
    chunks = get_chunks(array)
    return ComputedArray(
        partial(_transpose_block, order),
        BlockInput(array, partial(_get_untransposed_region, order)),
        shape=tuple(array.shape[axis] for axis in order),
        dtype=array.dtype,
        chunks=tuple(chunks[axis] for axis in order),
    )


def _get_untransposed_region(order: list[int], region: Region) -> Region:
    return tuple(region[order.index(axis)] for axis in range(len(order)))


def _transpose_block(order: list[int], _region: Region, block: NDArray[Any]) -> NDArray[Any]:
    return block.transpose(order)
