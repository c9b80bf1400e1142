"""Resampling a mask or a label image to the grid of another image."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy import ndimage

from .affines import apply_affine, compute_box_corners
from .blocks.arrays import Array, get_chunks
from .blocks.computed import ComputedArray
from .blocks.regions import (
    Region,
    compute_bounding_box,
    compute_point_bounds,
    get_region_shape,
    get_region_start,
    list_block_regions,
)
from .blocks.tasks import BlockInput, map_regions
from .errors import InputError
from .image import Image, as_image

_TIE_BREAK_OFFSET = 1e-6
"""A point halfway between two voxels takes the higher index, whatever the block boundaries."""


def validate_mask(mask: Image | Array, image: Image, argument_name: str = "mask") -> Image:
    """Return `mask` as an `Image` in the unit of `image`. A plain array takes the affine of `image`."""
    if not isinstance(mask, Image):
        values = as_image(mask, argument_name).source
        if tuple(values.shape) != image.spatial_shape:
            raise InputError(
                f"{argument_name}.shape={tuple(values.shape)}, but the image's grid has shape {image.spatial_shape}; "
                "give an array of that shape, or an Image with its own affine."
            )
        return Image(values, image.affine, unit=image.unit)
    while mask.axes and mask.shape[0] == 1:
        mask = mask.frame(0)
    if mask.axes or mask.ndim != image.ndim:
        raise InputError(f"{argument_name}.shape={mask.shape}; give one with {image.ndim} axes, like the image's grid.")
    return mask.in_unit(image.unit)


def resample_mask(mask: Image, grid: Image) -> Array:
    """Lazily resample `mask` to `grid` by nearest neighbor, with 0 outside the extent of `mask`."""
    if grid.shares_grid(mask):
        return mask.source
    grid_to_mask = np.linalg.solve(mask.affine, grid.affine)
    return ComputedArray(
        partial(_resample_nearest, grid_to_mask, mask.shape),
        BlockInput(mask.source, partial(_get_input_region, grid_to_mask, mask.shape)),
        shape=grid.spatial_shape,
        dtype=mask.dtype,
        chunks=get_chunks(grid.source)[-grid.ndim :],
    )


def _get_input_region(grid_to_mask: NDArray[Any], shape: tuple[int, ...], region: Region) -> Region:
    corners = compute_box_corners(get_region_start(region), [axis.stop - 1 for axis in region])
    return compute_point_bounds(apply_affine(grid_to_mask, corners), shape)


def _resample_nearest(
    grid_to_mask: NDArray[Any], shape: tuple[int, ...], region: Region, input_block: NDArray[Any]
) -> NDArray[Any]:
    if not input_block.size:
        return np.zeros(get_region_shape(region), input_block.dtype)
    input_start = get_region_start(_get_input_region(grid_to_mask, shape, region))
    offset = apply_affine(grid_to_mask, get_region_start(region)) - input_start + _TIE_BREAK_OFFSET
    values = input_block.astype(np.float32) if input_block.dtype == np.float16 else input_block
    resampled = ndimage.affine_transform(
        values, grid_to_mask[:-1, :-1], offset, get_region_shape(region), order=0, mode="grid-constant"
    )
    return np.asarray(resampled, input_block.dtype)


def binarize_mask(mask: NDArray[Any]) -> NDArray[np.bool_]:
    """Return True where `mask` is neither zero nor NaN."""
    return np.asarray((mask > 0) | (mask < 0) if mask.dtype.kind == "f" else mask.astype(bool, copy=False))


def compute_mask_bounding_box(mask: Array) -> tuple[Region, int]:
    """Return the bounding box of a mask and its voxel count."""
    regions = list_block_regions(get_chunks(mask))
    per_block = map_regions(_compute_block_bounding_box, regions, BlockInput(mask), stage="Reading the mask")
    per_axis = zip(*(box for box, voxel_count in per_block if voxel_count), strict=True)
    box = tuple(slice(min(span.start for span in spans), max(span.stop for span in spans)) for spans in per_axis)
    return box, sum(voxel_count for _, voxel_count in per_block)


def _compute_block_bounding_box(region: Region, block: NDArray[Any]) -> tuple[Region, int]:
    mask = binarize_mask(block)
    return compute_bounding_box(mask, region), int(np.count_nonzero(mask))
