"""When an image is loaded, and how a lazy one detects that its file has changed."""

import io
import math
from collections.abc import Buffer, Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.arrays import Array, RegionArray, get_chunks
from ..core.blocks.cached import CachedArray
from ..core.blocks.regions import Region, compute_block_shape, create_regular_chunks, list_block_regions
from ..core.errors import InputError
from ..core.progress import report_progress
from ..core.threads import map_parallel
from .errors import translate_read_errors

LAZY_BYTES = 256 * 2**20
"""Images of this size and more are read on demand."""

_LOAD_BLOCK_VOXELS = 2**21


def is_below_lazy_threshold(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    return math.prod(shape) * dtype.itemsize < LAZY_BYTES


class FileFingerprint:
    """The identity of a file or directory when it was opened."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._identity = self._read_identity()

    def check(self) -> None:
        """Raise an `InputError` if the path was since modified, replaced or removed."""
        if not self.path.exists() or self._read_identity() != self._identity:
            raise InputError(f"{self.path} was replaced or removed after it was opened; open it again.")

    def _read_identity(self) -> tuple[int, ...]:
        status = self.path.stat()
        return (status.st_ino,) if self.path.is_dir() else (status.st_ino, status.st_size, status.st_mtime_ns)


class ReopeningFile(io.RawIOBase):
    """A file for a library to keep, which is open only during a read, since Windows cannot replace an open file."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence != io.SEEK_SET:
            offset += self._position if whence == io.SEEK_CUR else self._path.stat().st_size
        self._position = offset
        return offset

    def readinto(self, buffer: Buffer) -> int:
        with self._path.open("rb") as file:
            file.seek(self._position)
            byte_count = file.readinto(buffer)
        self._position += byte_count
        return byte_count


class Store(RegionArray):
    """The chunked array that `open_store` returns. It is pickled as that function, so each process opens its own."""

    def __init__(self, path: Path, open_store: Callable[[], Array]) -> None:
        self._fingerprint = FileFingerprint(path)
        self._open_store = open_store
        self.chunks = tuple(self._store.chunks)
        super().__init__(self._store.shape, self._store.dtype.newbyteorder("="), get_chunks(self._store))

    @cached_property
    def _store(self) -> Array:
        return self._open_store()

    def read(self, region: Region) -> NDArray[Any]:
        self._fingerprint.check()
        with translate_read_errors(self._fingerprint.path):
            return np.asarray(self._store[region], self.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_store"}


def load_or_cache(store: Array) -> Array:
    """Load a small chunked store, or put a large one behind the cache of decoded chunks."""
    return load_array(store) if is_below_lazy_threshold(store.shape, store.dtype) else CachedArray(store)


def load_array(store: RegionArray) -> NDArray[Any]:
    """Read all of `store`, on all threads."""
    values = np.empty(store.shape, store.dtype)
    chunk_shape = [max(lengths) for lengths in store.chunk_sizes]
    block_shape = compute_block_shape(store.shape, chunk_shape, _LOAD_BLOCK_VOXELS)
    regions = list_block_regions(create_regular_chunks(store.shape, block_shape))

    def load_region(index: int) -> None:
        report_progress("Reading", index / len(regions))
        values[regions[index]] = store.read(regions[index])

    map_parallel(load_region, range(len(regions)))
    return values
