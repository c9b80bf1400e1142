"""Reading only the chunks that a thin, tilted region crosses, which are far fewer than those of its bounding box."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.affines import FloatArray
from ...core.blocks.arrays import Array, get_chunks, read_region
from ...core.blocks.regions import Region, get_region_shape, get_region_start, get_relative_region, intersect_regions

_TOLERANCE = 1e-6  # in voxels
_TILE_SIDE = 8
"""The points are bounded in tiles of this size, which is small beside a chunk."""
_MAX_CHUNK_SIDE = 128
"""A longer block of an array usually consists of several storage chunks."""


def read_crossed_chunks(array: Array, region: Region, indices: FloatArray, halo: int) -> NDArray[Any]:
    """Read `region` of a store where interpolation at `indices`, (ndim, *shape), needs it, with 0 elsewhere."""
    ndim = len(indices)
    if 0 in get_region_shape(region):
        return read_region(array, region)
    lows = highs = indices
    for axis in range(1, ndim + 1):
        starts = np.arange(0, indices.shape[axis], _TILE_SIDE)
        lows = np.minimum.reduceat(lows, starts, axis)
        highs = np.maximum.reduceat(highs, starts, axis)
    sides = np.minimum([max(lengths) for lengths in get_chunks(array)[-ndim:]], _MAX_CHUNK_SIDE)
    first_chunk = get_region_start(region[-ndim:]) // sides
    chunk_counts = (np.array([axis.stop for axis in region[-ndim:]]) - 1) // sides + 1 - first_chunk
    tile_starts = (lows.reshape(ndim, -1).T - halo - _TOLERANCE) // sides - first_chunk
    tile_stops = (highs.reshape(ndim, -1).T + halo + 1 + _TOLERANCE) // sides + 1 - first_chunk
    chunk_indices = np.indices(chunk_counts).reshape(ndim, -1, 1).transpose(1, 2, 0)
    is_crossed = ((tile_starts <= chunk_indices) & (chunk_indices < tile_stops)).all(axis=2).any(axis=1)
    block = np.zeros(get_region_shape(region), array.dtype)
    for start in (chunk_indices[is_crossed, 0] + first_chunk) * sides:
        chunk = (*region[:-ndim], *map(slice, start.tolist(), (start + sides).tolist(), strict=True))
        part = intersect_regions(region, chunk)
        block[get_relative_region(part, region)] = read_region(array, part)
    return block
