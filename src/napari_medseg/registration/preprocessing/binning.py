"""Downsampling an image of any size to a small float32 volume in one pass, by the mean of each bin of voxels."""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.affines import FloatArray
from ...core.blocks.arrays import Array, get_chunks
from ...core.blocks.regions import BLOCK_VOXELS, Region, get_region_shape
from ...core.blocks.tasks import BlockInput, map_regions
from ...core.jit import as_float32, kernel
from ..parameters import PREPROCESSING

Volume = NDArray[np.float32]

SPACING_TOLERANCE = 1.05
"""Spacings within this ratio count as equal."""

_SLAB_VOXELS = 2**16


def compute_shrink_factors(shape: Sequence[int], spacing: FloatArray, max_voxel_count: int) -> NDArray[np.intp]:
    """Return the smallest bin shape, as isotropic as possible, that leaves at most `max_voxel_count` voxels."""
    factors = np.ones(len(shape), np.intp)
    while (lengths := shape // factors).prod() > max_voxel_count:
        sides = np.where(lengths >= PREPROCESSING.min_side, (factors + 1) * spacing, np.inf)
        factors += sides <= SPACING_TOLERANCE * sides.min()
    return factors


def downsample_mean(volume: NDArray[Any], factors: NDArray[np.intp]) -> Volume:
    """Average the finite values in each complete bin of a 3D array. A bin without any is NaN."""
    means = np.empty(volume.shape // factors, np.float32)
    plane_count = max(1, BLOCK_VOXELS // (factors[0] * volume[0].size))
    for start in range(0, len(means), plane_count):
        with np.errstate(over="ignore"):
            slab = as_float32(volume[start * factors[0] : (start + plane_count) * factors[0]])
        _average_bins(slab, factors, means[start : start + plane_count])
    return means


def read_downsampled(array: Array, mask: Array | None, region: Region, factors: NDArray[np.intp]) -> Volume:
    """Apply `downsample_mean` to the voxels of a 3D array in `mask` and in `region`, which holds complete bins."""
    is_fortran_ordered = isinstance(array, np.ndarray) and abs(array.strides[0]) < abs(array.strides[2])
    if is_fortran_ordered and mask is None and min(array.shape) > 1:
        return read_downsampled(array.T, None, region[::-1], factors[::-1].copy()).T
    axis_slices = []
    for axis, lengths, factor in zip(region, get_chunks(array), factors.tolist(), strict=True):
        edges = (np.clip(np.cumsum([0, *lengths]), axis.start, axis.stop) - axis.start) // factor
        axis_slices.append([slice(*pair) for pair in itertools.pairwise(np.unique(edges).tolist())])
    output_regions = list(itertools.product(*axis_slices))
    input_regions = [
        tuple(
            slice(axis.start + bins.start * factor, axis.start + bins.stop * factor)
            for bins, axis, factor in zip(output_region, region, factors, strict=True)
        )
        for output_region in output_regions
    ]
    inputs = [BlockInput(array)] if mask is None else [BlockInput(array), BlockInput(mask)]
    blocks = map_regions(partial(_downsample_block, factors), input_regions, *inputs, stage="Reading the images")
    means = np.empty(get_region_shape(region) // factors, np.float32)
    for output_region, block in zip(output_regions, blocks, strict=True):
        means[output_region] = block
    return means


def rescale_intensity(volume: NDArray[Any], low: float, high: float) -> Volume:
    """Copy a 3D array to C order, mapping `low` to 0 and `high` to 1, clipped. Infinity becomes NaN."""
    result = np.empty(volume.shape, np.float32)
    # Slabs across an axis that is contiguous in neither array stay in the cache while they are transposed.
    axis = int(np.argmin(np.abs(volume.strides)) == 0)
    step = max(1, _SLAB_VOXELS * volume.shape[axis] // volume.size)
    for start in range(0, volume.shape[axis], step):
        slab = (slice(None),) * axis + (slice(start, start + step),)
        with np.errstate(over="ignore"):
            result[slab] = volume[slab]
    _rescale_values(result.reshape(-1), np.float32(low), np.float32(1 / (high - low)))
    return result


def _downsample_block(factors: NDArray[np.intp], _region: Region, values: NDArray[Any], mask: Any = None) -> Volume:
    masked = values if mask is None else np.where(np.abs(mask) > 0, values, np.float32(np.nan))
    return downsample_mean(masked, factors)


@kernel
def _rescale_values(values: Volume, low: np.float32, gain: np.float32) -> None:
    for n in range(len(values)):
        scaled = min(max((values[n] - low) * gain, np.float32(0)), np.float32(1))
        values[n] = scaled if abs(values[n]) < np.float32(np.inf) else np.float32(np.nan)


@kernel
def _average_bins(volume: Volume, factors: NDArray[np.intp], means: Volume) -> None:
    depth, height, width = means.shape
    factor_z, factor_y, factor_x = factors[0], factors[1], factors[2]
    sums, counts = np.empty(width * factor_x, np.float32), np.empty(width * factor_x, np.float32)
    zero, one = np.float32(0), np.float32(1)
    for z in range(depth):
        for y in range(height):
            for x in range(len(sums)):
                sums[x] = counts[x] = zero
            for i in range(factor_z):
                for j in range(factor_y):
                    row = volume[z * factor_z + i, y * factor_y + j]
                    for x in range(len(sums)):
                        is_finite = abs(row[x]) < np.float32(np.inf)
                        sums[x] += row[x] if is_finite else zero
                        counts[x] += one if is_finite else zero
            target = means[z, y]
            if factor_x == 1:
                for x in range(width):
                    target[x] = sums[x] / counts[x]
                continue
            for x in range(width):
                total = count = zero
                for k in range(factor_x):
                    total += sums[np.uint64(x * factor_x + k)]
                    count += counts[np.uint64(x * factor_x + k)]
                target[x] = total / count
