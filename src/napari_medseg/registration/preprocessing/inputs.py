"""Reading one frame of a user's image into the pyramid that the fit uses."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.affines import (
    apply_affine,
    compute_box_corners,
    create_binning_affine,
    embed_in_3d,
    find_nearest_world_axes,
    from_matvec,
)
from ...core.blocks.arrays import Array, get_chunks, read_region
from ...core.blocks.computed import ComputedArray
from ...core.blocks.regions import Region, create_full_region, get_region_shape, get_region_start
from ...core.blocks.tasks import BlockInput
from ...core.blocks.views import index_lazily
from ...core.errors import InputError
from ...core.image import Image
from ...core.masks import compute_mask_bounding_box, resample_mask
from ..parameters import PREPROCESSING
from .binning import compute_shrink_factors, read_downsampled, rescale_intensity
from .intensity import (
    ConstantImageError,
    estimate_intensity_range,
    exceeds_float32,
    find_padding_range,
    remove_padding,
    sample_volume,
)
from .pyramid import Pyramid, PyramidLevel

_PROBE_SIDE = 64
_SPACING_LIMIT = 1e30


@dataclass(frozen=True, eq=False)
class PreprocessedImage:
    """One frame and channel of an image."""

    pyramid: Pyramid
    intensity_range: tuple[float, float]
    """The intensities that 0 and 1 stand for."""


def select_channel(image: Image, channel: int | None, argument_name: str) -> Image:
    """Reduce `image` to its time and spatial axes. `channel=None` takes the mean of the channels."""
    if sorted(image.spatial_shape)[-2] < PREPROCESSING.min_side:
        raise InputError(
            f"{argument_name}.shape={image.shape}; give an image with two sides of {PREPROCESSING.min_side} or more."
        )
    if not 1 / _SPACING_LIMIT <= image.spacing.min() <= image.spacing.max() <= _SPACING_LIMIT:
        raise InputError(f"{argument_name}.spacing={image.spacing.tolist()} is beyond float32; use another unit.")
    for axis in image.axes:
        count = image.get_axis_length(axis)
        if axis == "time":
            continue
        if count == 1:
            image = image.select_index(axis, 0)
        elif axis != "channel":
            raise InputError(
                f"{argument_name} has {count} entries along its {axis} axis; select one, or name that axis time."
            )
        elif channel is None:
            image = image.map_levels(_average_channels)
        elif channel < count:
            image = image.select_index(axis, channel)
        else:
            raise InputError(f"channel={channel}, but {argument_name} has {count} channels; choose 0 to {count - 1}.")
    return image


def preprocess_image(
    image: Image, mask: Image | None, argument_name: str, max_voxel_count: int = PREPROCESSING.max_voxel_count
) -> PreprocessedImage:
    """Read the bounding box of `mask` once, from the coarsest stored level that is fine enough.

    The result has at most `max_voxel_count` voxels, in the order and direction of the world's axes.
    """
    fraction = 1.0
    if mask is not None:
        box, mask_voxel_count = compute_mask_bounding_box(mask.source)
        if not mask_voxel_count:
            raise InputError(
                f"{argument_name}_mask is an empty mask; give the region to register non-zero values, or give no mask."
            )
        box_volume = math.prod(get_region_shape(box)) * mask.voxel_volume
        fraction = min(1.0, box_volume / math.prod(image.shape) / image.voxel_volume)
    level = image.select_level(math.ceil(max_voxel_count / 8 / fraction))
    region = create_full_region(level.shape) if mask is None else _convert_region(box, mask, level)
    if sorted(get_region_shape(region))[-2] < 2:
        raise InputError(
            f"{argument_name}_mask covers {get_region_shape(region)} voxels of {argument_name}; "
            "give a larger mask that overlaps the image."
        )

    new_axes = (None,) * (3 - image.ndim)
    region = create_full_region([1] * len(new_axes)) + region
    affine = embed_in_3d(level.affine)
    factors = compute_shrink_factors(get_region_shape(region), np.linalg.norm(affine[:3, :3], axis=0), max_voxel_count)
    nearest_axes, cosines = find_nearest_world_axes(affine)
    order = np.argsort(nearest_axes).tolist()
    is_reversed = cosines < 0
    # The remainder of the binning is cropped from the same side in the world, however the grid is stored.
    remainder = np.mod(get_region_shape(region), factors)
    starts = get_region_start(region) + remainder * is_reversed
    stops = starts + get_region_shape(region) - remainder
    region = tuple(map(slice, starts.tolist(), stops.tolist(), strict=True))
    mask_array = None if mask is None else _add_axes(resample_mask(mask, level), new_axes)
    array, offset, scale = _fit_to_float32(_add_axes(level.source, new_axes), region, argument_name)
    is_ready = isinstance(array, np.ndarray) and mask_array is None and (factors == 1).all()
    volume = array if is_ready else read_downsampled(array, mask_array, region, factors)

    flip = from_matvec(np.diag(1 - 2 * is_reversed), is_reversed * (np.array(volume.shape) - 1))
    affine = (affine @ create_binning_affine(factors, starts) @ flip)[:, [*order, 3]]
    volume = np.flip(volume, tuple(np.flatnonzero(is_reversed).tolist())).transpose(order)
    sample = sample_volume(volume)
    if (padding_range := find_padding_range(sample)) is not None:
        volume = remove_padding(volume, padding_range)
        sample = remove_padding(sample, padding_range).astype(np.float64)
    low, high = estimate_intensity_range(sample, argument_name)
    if not 1e-37 < high - low < 1e37:
        raise InputError(f"{argument_name} ranges from {low:g} to {high:g}, beyond float32; rescale its intensities.")
    pyramid = Pyramid(PyramidLevel(rescale_intensity(volume, low, high), affine))
    return PreprocessedImage(pyramid, (offset + scale * low, offset + scale * high))


def _fit_to_float32(array: Array, region: Region, argument_name: str) -> tuple[Array, float, float]:
    """Return an array that float32 can represent, and the offset and scale that restore its values."""
    if array.dtype.itemsize < 4 or array.dtype == np.float32:
        return array, 0.0, 1.0
    if not isinstance(array, np.ndarray):
        centers = [(axis.start + axis.stop) // 2 for axis in region]
        region = tuple(
            slice(max(axis.start, center - _PROBE_SIDE // 2), min(axis.stop, center + _PROBE_SIDE // 2))
            for axis, center in zip(region, centers, strict=True)
        )
    try:
        low, high = estimate_intensity_range(sample_volume(read_region(array, region)), argument_name)
    except ConstantImageError:
        return array, 0.0, 1.0
    if not exceeds_float32(low, high):
        return array, 0.0, 1.0
    normalize = partial(_normalize_block, low, high - low)
    normalized = ComputedArray(normalize, BlockInput(array), shape=array.shape, dtype=float, chunks=get_chunks(array))
    return normalized, low, high - low


def _normalize_block(offset: float, scale: float, _region: Region, block: NDArray[Any]) -> NDArray[np.float64]:
    return np.asarray((block.astype(np.float64) - offset) / scale)


def _average_channels(image: Image) -> Image:
    axis = image.axes.index("channel")
    channels = [BlockInput(image.select_index("channel", index).source) for index in range(image.shape[axis])]
    first = channels[0].array
    dtype = np.result_type(image.dtype, np.float32)
    data = ComputedArray(_average_blocks, *channels, shape=first.shape, dtype=dtype, chunks=get_chunks(first))
    return image.with_data(data, axes=image.axes[:axis] + image.axes[axis + 1 :])


def _average_blocks(_region: Region, *blocks: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(np.mean(blocks, axis=0, dtype=np.result_type(blocks[0].dtype, np.float32)))


def _add_axes(array: Array, new_axes: tuple[None, ...]) -> Array:
    return index_lazily(array, new_axes) if new_axes else array


def _convert_region(region: Region, source: Image, target: Image) -> Region:
    """Return the voxels of `target` whose centers lie in the bounding box of `region` of `source`."""
    corners = compute_box_corners(np.subtract(get_region_start(region), 0.5), [axis.stop - 0.5 for axis in region])
    indices = apply_affine(np.linalg.solve(target.affine, source.affine), corners)
    starts = np.clip(np.ceil(indices.min(axis=0)), 0, target.shape).astype(int)
    stops = np.clip(np.floor(indices.max(axis=0)) + 1, starts, target.shape).astype(int)
    return tuple(map(slice, starts.tolist(), stops.tolist(), strict=True))
