"""The array types that an image can hold, and reading a region from any of them."""

import math
import operator
import sys
from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import DTypeLike, NDArray
lazy from dask.array import from_array

from ..threads import map_parallel
from .regions import (
    BLOCK_VOXELS,
    Chunks,
    Region,
    compute_block_shape,
    create_full_region,
    create_regular_chunks,
    get_region_shape,
)

_SLAB_VOXELS = 2**17

Array = Any
"""NumPy, dask, zarr, a `RegionArray`, or anything else with `shape`, `dtype` and slicing."""


class RegionArray(ABC):
    """An array that produces any region on demand. A subclass implements `read` and inherits NumPy indexing."""

    lazy = True
    """Whether users see it as a dask array; if not, it is computed on first access."""
    is_dask_backed = False
    """Whether it is computed from a dask array."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike, chunks: Chunks | None = None) -> None:
        self.shape = tuple(int(length) for length in shape)
        self.dtype = np.dtype(dtype)
        self.chunk_sizes = chunks or create_regular_chunks(self.shape, compute_block_shape(self.shape))
        self.name = f"{type(self).__name__.lower()}-{uuid4().hex}"

    @abstractmethod
    def read(self, region: Region) -> NDArray[Any]:
        """Return the values of a non-empty region. Callers must not modify them."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __getitem__(self, key: Any) -> NDArray[Any]:
        entries = list(key) if isinstance(key, tuple) else [key]
        if not any(entry is Ellipsis for entry in entries):
            entries.append(Ellipsis)
        ellipsis_index = next(index for index, entry in enumerate(entries) if entry is Ellipsis)
        implied_count = self.ndim + 1 - sum(entry is not None for entry in entries)
        entries[ellipsis_index : ellipsis_index + 1] = [slice(None)] * implied_count
        lengths = iter(self.shape)
        bounds = [(None, None) if entry is None else _get_index_bounds(entry, next(lengths)) for entry in entries]
        region = tuple(span for span, _ in bounds if span is not None)
        return np.asarray(read_region(self, region)[tuple(relative for _, relative in bounds)])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.read(create_full_region(self.shape)), dtype, copy=copy or None)

    def __dask_tokenize__(self) -> str:
        return self.name

    @cached_property
    def as_dask(self) -> Array:
        """A dask array whose slices read only the requested region: dask fuses them into `__getitem__`."""
        meta = np.empty((0,) * self.ndim, self.dtype)
        return from_array(self, self.chunk_sizes, name=self.name, meta=meta)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "as_dask"}


def _get_index_bounds(entry: Any, length: int) -> tuple[slice, Any]:
    """Return the interval of one axis that `entry` selects from, and `entry` relative to that interval."""
    if isinstance(entry, slice):
        selected = range(length)[entry]
        low, high = sorted((selected[0], selected[-1])) if selected else (0, -1)
        return slice(low, high + 1), slice(None, None, selected.step)
    if np.ndim(entry) == 0:
        index = range(length)[operator.index(entry)]
        return slice(index, index + 1), 0
    indices = np.arange(length)[entry]
    low, high = (int(indices.min()), int(indices.max())) if indices.size else (0, -1)
    return slice(low, high + 1), indices - low


def is_dask(array: Array) -> bool:
    return hasattr(array, "__dask_graph__")


def is_lazy(array: Array) -> bool:
    return array.lazy if isinstance(array, RegionArray) else not isinstance(array, np.ndarray)


def is_dask_backed(array: Array) -> bool:
    return array.is_dask_backed if isinstance(array, RegionArray) else is_dask(array)


def is_on_cluster(array: Array) -> bool:
    distributed = sys.modules.get("distributed")
    return distributed is not None and is_dask(array) and bool(distributed.futures_of(array))


def get_storage_chunk_shape(array: Array) -> tuple[int, ...] | None:
    """Return the chunk shape of a store such as zarr or HDF5, and None for other arrays."""
    return None if is_dask(array) else getattr(array, "chunks", None)


def get_chunks(array: Array) -> Chunks:
    """Return the preferred division of `array` into blocks."""
    if isinstance(array, RegionArray):
        return array.chunk_sizes
    if is_dask(array):
        return tuple(array.chunks)
    chunk_shape = get_storage_chunk_shape(array)
    if chunk_shape is not None and math.prod(chunk_shape) > 16 * BLOCK_VOXELS:
        chunk_shape = None  # a block's working copies would cost many times the huge chunk itself
    return create_regular_chunks(array.shape, compute_block_shape(array.shape, chunk_shape))


def copy_contiguous(array: NDArray[Any]) -> NDArray[Any]:
    """Copy `array` to C order, on all threads."""
    copy = np.empty(array.shape, array.dtype)
    # Slabs across an axis that is contiguous in neither array stay in the cache while they are transposed.
    axis = int(abs(array.strides[0]) < abs(array.strides[-1]) and array.ndim > 2)
    step = max(1, (_SLAB_VOXELS if axis else BLOCK_VOXELS) * array.shape[axis] // array.size)
    slabs = [(*[slice(None)] * axis, slice(start, start + step)) for start in range(0, array.shape[axis], step)]
    map_parallel(lambda slab: np.copyto(copy[slab], array[slab].copy("K") if axis else array[slab]), slabs)
    return copy


def read_region(array: Array, region: Region) -> NDArray[Any]:
    """Read one region on the calling thread. The result may be a view, and must not be modified."""
    if 0 in get_region_shape(region):
        return np.empty(get_region_shape(region), array.dtype)
    if isinstance(array, RegionArray):
        return array.read(region)
    block = array[region]
    if is_dask(block):
        block = block.compute(scheduler=None if is_on_cluster(block) else "synchronous")
    return np.asarray(block)
