"""The input in canonical form: frames, channels and three spatial axes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core.affines import embed_in_3d
from ..core.blocks.arrays import Array, get_chunks
from ..core.blocks.computed import ComputedArray
from ..core.blocks.regions import (
    Chunks,
    Region,
    get_region_shape,
    get_relative_region,
    intersect_regions,
    pad_and_clip_region,
)
from ..core.blocks.tasks import BlockInput
from ..core.blocks.views import index_lazily, transpose_lazily
from ..core.color import from_rgb
from ..core.errors import InputError
from ..core.image import Axis, Image, as_image
from ..core.masks import binarize_mask, resample_mask
from .arrays import BoolArray, Float32Array, Float64Array
from .parameters import INPUT, SAMPLING


@dataclass(frozen=True)
class CanonicalImage:
    """An image and its optional mask, viewed as (frame, channel, z, y, x)."""

    image: Image
    mask: Image | None = None

    @property
    def values(self) -> Array:
        """The intensities, (frame, channel, z, y, x)."""
        image = self.image
        is_channel_first = image.axes[:1] == ("channel",) and len(image.axes) == 2
        source = _swap_leading_axes(image.source) if is_channel_first else image.source
        has_axis = (bool(self.frame_axes), "channel" in image.axes, image.ndim == 3)
        return index_lazily(source, tuple(slice(None) if exists else None for exists in has_axis))

    @property
    def frame_axes(self) -> tuple[Axis, ...]:
        """The name of the frame axis, if the image has one."""
        return tuple(axis for axis in self.image.axes if axis != "channel")

    @property
    def channel_axis(self) -> Axis | None:
        return "channel" if "channel" in self.image.axes else None

    @property
    def frame_count(self) -> int:
        return self.image.get_axis_length(self.frame_axes[0]) if self.frame_axes else 1

    @property
    def channel_count(self) -> int:
        return self.image.get_axis_length("channel")

    @property
    def shape(self) -> tuple[int, ...]:
        return (1, *self.image.spatial_shape)[-3:]

    @property
    def chunks(self) -> Chunks:
        return ((1,), *get_chunks(self.image.source)[-self.image.ndim :])[-3:]

    @property
    def index_to_world(self) -> Float64Array:
        return np.asarray(embed_in_3d(self.image.affine), np.float64)

    @property
    def spacing(self) -> Float64Array:
        return np.asarray(np.linalg.norm(self.index_to_world[:3, :3], axis=0))

    def resample_labels(self, labels: Image) -> Array:
        """Lazily resample a mask or label image to this grid, as (z, y, x)."""
        return index_lazily(resample_mask(labels, self.image), () if self.image.ndim == 3 else (None,))

    def get_block_inputs(self, halo: Sequence[int]) -> list[BlockInput]:
        """For a region of (frame, any, z, y, x): all channels with the clipped `halo`, and the mask if there is one."""
        get_spatial_region = partial(_get_spatial_region, tuple(halo), self.shape)
        values = BlockInput(self.values, partial(_get_all_channels_region, self.channel_count, get_spatial_region))
        if self.mask is None:
            return [values]
        return [values, BlockInput(self.resample_labels(self.mask), get_spatial_region)]

    def create_array(
        self, function: Callable[..., NDArray[Any]], inputs: Sequence[BlockInput], length: int, dtype: DTypeLike
    ) -> Array:
        """Create the (frame, `length`, z, y, x) array whose blocks are `function(region, *input_blocks)`."""
        return ComputedArray(
            function,
            *inputs,
            shape=(self.frame_count, length, *self.shape),
            dtype=dtype,
            chunks=((1,) * self.frame_count, (length,), *self.chunks),
            lazy=self.image.lazy,
        )

    def wrap_as_image(self, values: Array, second_axis: Axis | None, **metadata: Any) -> Image:
        """Give a canonical array the axes and geometry of the input. Its second axis is dropped unless it is named."""
        has_axis = (bool(self.frame_axes), second_axis is not None, self.image.ndim == 3)
        data = index_lazily(values, tuple(slice(None) if exists else 0 for exists in has_axis))
        axes = (*self.frame_axes, *([second_axis] if second_axis else []))
        if second_axis == "channel" and axes != self.image.axes:
            return self.image.with_data(_swap_leading_axes(data), **metadata)
        return self.image.with_data(data, axes=axes, **metadata)


def _swap_leading_axes(array: Array) -> Array:
    return transpose_lazily(array, [1, 0, *range(2, len(array.shape))])


def _get_spatial_region(halo: tuple[int, ...], shape: tuple[int, ...], region: Region) -> Region:
    return pad_and_clip_region(region[2:], halo, shape)


def _get_all_channels_region(channel_count: int, get_spatial_region: partial[Region], region: Region) -> Region:
    return (region[0], slice(0, channel_count), *get_spatial_region(region))


def pad_with_nan(
    block: NDArray[Any], block_region: Region, target_region: Region, valid_mask: BoolArray
) -> Float32Array:
    """Copy a (channel, z, y, x) block into `target_region`, with NaN beyond the block and outside `valid_mask`."""
    values = np.full((len(block), *get_region_shape(target_region)), np.nan, np.float32)
    overlap = intersect_regions(block_region, target_region)
    source = get_relative_region(overlap, block_region)
    target = get_relative_region(overlap, target_region)
    with np.errstate(over="ignore"):
        np.copyto(values[:, *target], block[:, *source], "unsafe", valid_mask[source])
    return values


def compute_valid_mask(
    block: NDArray[Any], mask: NDArray[Any] | None, fill_values: Float32Array | None = None
) -> BoolArray:
    """Return the voxels of `mask` at which each channel of `block` is finite, and differs from its fill value."""
    valid_mask = np.ones(block.shape[1:], bool) if mask is None else np.ascontiguousarray(binarize_mask(mask))
    if block.dtype.kind == "f":
        for channel in block:
            valid_mask = valid_mask & np.isfinite(channel)
    if fill_values is not None:
        for index in np.flatnonzero(np.isfinite(fill_values)):
            valid_mask = valid_mask & (block[index].astype(np.float32, copy=False) != fill_values[index])
    return valid_mask


def validate_image(image: Image | Array | Sequence[Image], mask: Image | Array | None = None) -> Image:
    """Return one `Image` that later changes to the input do not affect.

    A list of aligned images becomes its channels, and so do the components of a plain RGB or RGBA array.
    `mask` only serves to tell such an array from a thin volume.
    """
    if isinstance(image, list | tuple) and image and all(hasattr(channel, "shape") for channel in image):
        channels = [as_image(channel, f"image[{index}]").create_snapshot() for index, channel in enumerate(image)]
        image = _stack_channels(channels)
    elif isinstance(image, Image):
        image = image.create_snapshot()
    else:
        image = interpret_color_axis(as_image(image).create_snapshot(), getattr(mask, "shape", None))
    if sum(axis != "channel" for axis in image.axes) > 1:
        raise InputError(f"image.axes={image.axes}; give an image with at most one time axis and one channel axis.")
    if (channel_count := image.get_axis_length("channel")) > INPUT.max_channel_count:
        raise InputError(f"image has {channel_count} channels; choose at most {INPUT.max_channel_count} of them.")
    if max(image.spatial_shape) == 1:
        raise InputError(f"image.shape={image.shape} is a single voxel; give a whole image.")
    return image


def interpret_color_axis(image: Image, mask_shape: tuple[int, ...] | None) -> Image:
    """Read a plain array's last axis as color if its dtype or the mask's shape says so; refuse an ambiguous one."""
    shape = image.shape
    if len(shape) < 3 or shape[-1] not in (3, 4) or min(shape[-3:-1]) <= SAMPLING.max_thin_length:
        return image
    if mask_shape == image.spatial_shape:
        return image
    if image.dtype == np.uint8 or mask_shape == shape[:-1]:
        return from_rgb(image.source)
    raise InputError(
        f"image.shape={shape} with dtype {image.dtype} may be RGB or a volume; for RGB give "
        "Image(np.moveaxis(array, -1, 0), axes=['channel']), and for a volume give Image(array)."
    )


def _stack_channels(channels: list[Image]) -> Image:
    first = channels[0]
    if len(channels) == 1:
        return first
    for index, channel in enumerate(channels):
        if "channel" in channel.axes:
            raise InputError(f"image[{index}] has channels of its own; list single channels, or give it alone.")
        if (channel.shape, channel.axes) != (first.shape, first.axes) or not first.shares_grid(channel):
            raise InputError(
                f"image[{index}] (shape {channel.shape}) does not share the grid of image[0] (shape {first.shape}); "
                "register it to the first, and use the resampled image."
            )
    axis = len(first.axes)
    chunks = get_chunks(first.source)
    data = ComputedArray(
        partial(_stack_blocks, axis),
        *(BlockInput(channel.source, partial(_drop_axis, axis)) for channel in channels),
        shape=(*first.shape[:axis], len(channels), *first.spatial_shape),
        dtype=np.result_type(*(channel.dtype for channel in channels)),
        chunks=(*chunks[:axis], (len(channels),), *chunks[axis:]),
    )
    return first.with_data(data, axes=(*first.axes, "channel"))


def _drop_axis(axis: int, region: Region) -> Region:
    return region[:axis] + region[axis + 1 :]


def _stack_blocks(axis: int, region: Region, *blocks: NDArray[Any]) -> NDArray[Any]:
    return np.stack(blocks[region[axis]], axis)
