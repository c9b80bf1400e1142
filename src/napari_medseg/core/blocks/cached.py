"""A bounded cache of decoded chunks, so that halos and multiple outputs do not decode a chunk again."""

import math
import threading
from concurrent.futures import Future
from typing import Any

import numpy as np
from cachetools import LRUCache
from numpy.typing import NDArray

from .arrays import Array, RegionArray, get_chunks
from .regions import ChunkGrid, Region, assemble_region, create_regular_chunks, get_region_shape

CACHE_BYTES = 512 * 2**20

_lock = threading.Lock()
# A chunk larger than the cache is still kept, alone: decoding it once for each block would be far slower.
_chunks: LRUCache[Any, Any] = LRUCache(CACHE_BYTES, getsizeof=lambda entry: min(entry[1], CACHE_BYTES))


class CachedArray(RegionArray):
    """A chunked store that is read through the process-wide cache. Instances share no entries."""

    def __init__(self, store: Array) -> None:
        super().__init__(store.shape, store.dtype, get_chunks(store))
        self._store = store
        self._storage_grid = ChunkGrid(create_regular_chunks(store.shape, store.chunks))

    def read(self, region: Region) -> NDArray[Any]:
        chunks = self._storage_grid.find_intersecting_chunks(region)
        return assemble_region(
            region, self.dtype, ((bounds, self._read_chunk(index, bounds)) for index, bounds in chunks)
        )

    def _read_chunk(self, index: tuple[int, ...], chunk_region: Region) -> NDArray[Any]:
        key = (self.name, index)
        byte_count = math.prod(get_region_shape(chunk_region)) * self.dtype.itemsize
        new_future: Future[NDArray[Any]] = Future()
        with _lock:
            future, _ = _chunks.setdefault(key, (new_future, byte_count))
        if future is new_future:
            try:
                future.set_result(np.asarray(self._store[chunk_region]))
            except BaseException as error:
                with _lock:
                    _chunks.pop(key, None)
                future.set_exception(error)
        return np.asarray(future.result())
