"""The coarser levels that are stored with an image."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.affines import FloatArray, from_matvec, select_halving_factors
from ..core.blocks.regions import Region
from ..core.image import Image

_MAX_COARSEST_VOXELS = 2**21


@dataclass(frozen=True)
class StoredLevel:
    shape: tuple[int, ...]
    factors: tuple[int, ...]
    """For each axis, the downsampling factor from the previous level: 1 or 2."""
    to_finest: FloatArray
    """Maps a spatial index of this level to one of the finest level."""


def plan_levels(image: Image) -> list[StoredLevel]:
    """Halve the most finely sampled axes until a level is small, and there are as many levels as `image` has."""
    levels = [StoredLevel(image.shape, (1,) * len(image.shape), np.eye(image.ndim + 1))]
    while (voxel_count := math.prod(levels[-1].shape[-image.ndim :])) > 1:
        if voxel_count <= _MAX_COARSEST_VOXELS and len(levels) > len(image.coarser):
            break
        previous = levels[-1]
        spacing = image.spacing * np.diag(previous.to_finest)[:-1]
        spatial_factors = select_halving_factors(previous.shape[-image.ndim :], spacing)
        # A mean lies between its two voxels, and a label on the first of them.
        to_previous = from_matvec(np.diag(spatial_factors), (spatial_factors - 1) / 2 * (image.legend is None))
        factors = (*[1] * len(image.axes), *spatial_factors.tolist())
        shape = tuple(-(-length // factor) for length, factor in zip(previous.shape, factors, strict=True))
        levels.append(StoredLevel(shape, factors, previous.to_finest @ to_previous))
    return levels


def get_finer_region(factors: tuple[int, ...], finer_shape: tuple[int, ...], region: Region) -> Region:
    return tuple(
        slice(span.start * factor, min(span.stop * factor, length))
        for span, factor, length in zip(region, factors, finer_shape, strict=True)
    )


def downsample_block(block: NDArray[Any], factors: tuple[int, ...], is_label_image: bool) -> NDArray[Any]:
    """Average pairs of voxels, or for labels take the first. The last voxel of an odd length is kept as it is."""
    if is_label_image:
        return block[tuple(slice(None, None, factor) for factor in factors)]
    means = block
    for axis in np.flatnonzero(np.equal(factors, 2)):
        slices = np.moveaxis(means, axis, 0)
        pair_count = len(slices) // 2
        halved = slices[::2].astype(np.result_type(block.dtype, np.float32))
        halved[:pair_count] += slices[1::2]
        halved[:pair_count] *= 0.5
        means = np.moveaxis(halved, 0, axis)
    return (means if block.dtype.kind == "f" else np.rint(means)).astype(block.dtype, copy=False)
