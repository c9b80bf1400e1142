"""Constant padding, and the fill value of a channel that does not cover the whole grid."""

import itertools
import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy import ndimage

from ...core.blocks.regions import (
    Region,
    compute_bounding_box,
    create_full_region,
    get_region_shape,
    list_block_regions,
)
from ...core.blocks.tasks import map_regions
from ..arrays import BoolArray, Float32Array
from ..inputs import CanonicalImage, compute_valid_mask
from ..parameters import FOREGROUND
from ..sampling.grid import compute_border_mask, create_structure, list_thick_axes, select_border_components
from ..sampling.sample import Sample


@dataclass(frozen=True)
class Padding:
    """The constant values around one frame. Each is a row of (value, channel)."""

    extent: Region
    """The bounding box of everything else."""
    values: Float32Array
    inner_values: Float32Array
    """Those that also fill corners of `extent`, as after a rotation or skull stripping."""

    @classmethod
    def create_empty(cls, inputs: CanonicalImage) -> Padding:
        no_values = np.empty((0, inputs.channel_count), np.float32)
        return cls(create_full_region(inputs.shape), no_values, no_values)


def find_padding(inputs: CanonicalImage, frame_index: int) -> Padding:
    """Crop away the values that fill a corner of the frame, layer by layer. Without any, only corners are read."""
    padding = Padding.create_empty(inputs)
    extent = padding.extent
    values = padding.values
    for _ in range(FOREGROUND.max_padding_layers):
        corners = _list_corner_regions(extent)
        corner_values = np.concatenate(_map_frame(_find_corner_values, inputs, frame_index, corners))
        padding = Padding(extent, values, np.unique(corner_values[np.isfinite(corner_values).all(axis=1)], axis=0))
        if not len(corner_values) or (len(values) and match_values(padding.inner_values.T, values).all()):
            break
        values = np.unique(np.concatenate([values, padding.inner_values]), axis=0)
        boxes = _map_frame(partial(_find_content_box, values), inputs, frame_index, list_block_regions(inputs.chunks))
        if not (boxes := [box for box in boxes if math.prod(get_region_shape(box))]):
            return Padding.create_empty(inputs)
        previous_extent = extent
        extent = tuple(
            slice(min(span.start for span in spans), max(span.stop for span in spans))
            for spans in zip(*boxes, strict=True)
        )
        padding = Padding(extent, values, padding.inner_values)
        if extent == previous_extent:
            break
    return padding


def is_padding_genuine(padding: Padding, sample: Sample) -> bool:
    """Whether the constant corners are padding, and neither a class of a drawing nor patches of a bright background."""
    if not (padding.values > sample.values.min(axis=1, initial=np.inf)).any():
        return True
    if len(np.unique(sample.values[0])) <= FOREGROUND.max_drawing_value_count:
        return False
    low, high = np.quantile(sample.values, [FOREGROUND.darkest_quantile, 1 - FOREGROUND.darkest_quantile], axis=1)
    bright_values = padding.inner_values[(padding.inner_values > (low + high) / 2).all(axis=1)]
    if not len(bright_values):
        return True
    structure = create_structure(list_thick_axes(sample.mask.shape))
    cells = select_border_components(sample.scatter_to_grid(match_values(sample.values, bright_values)), structure)
    adjacent = sample.values[:, sample.gather_from_grid(ndimage.binary_dilation(cells, structure) & ~cells)]
    steps = np.abs(adjacent - bright_values[:, :, None]).min(axis=0)
    return not steps.size or bool((np.median(steps, axis=1) >= FOREGROUND.min_padding_contrast * (high - low)).any())


def match_values(channels: NDArray[Any], values: Float32Array) -> BoolArray:
    """Return the voxels of (channel, ...) that equal a row of `values` in every channel."""
    is_match = np.zeros(channels.shape[1:], bool)
    for row in values:
        is_equal = [
            channel.astype(np.float32, copy=False) == value for channel, value in zip(channels, row, strict=True)
        ]
        is_match |= np.logical_and.reduce(is_equal) if len(row) > 1 else is_equal[0]
    return is_match


def _map_frame(function: Any, inputs: CanonicalImage, frame_index: int, regions: list[Region]) -> list[Any]:
    frame_regions = [(slice(frame_index, frame_index + 1), slice(0, 1), *region) for region in regions]
    return map_regions(function, frame_regions, *inputs.get_block_inputs((0, 0, 0)), stage="Finding the padding")


def _list_corner_regions(extent: Region) -> list[Region]:
    """List a cube at each corner."""
    size = FOREGROUND.corner_size
    ends = [
        [slice(span.start, span.start + size), slice(span.stop - size, span.stop)]
        if span.stop - span.start > size
        else [span]
        for span in extent
    ]
    return list(itertools.product(*ends))


def _find_corner_values(_region: Region, block: NDArray[Any]) -> Float32Array:
    """Return the value of each constant face of a corner cube, as (face, channel). NaN counts as a value."""
    with np.errstate(over="ignore"):
        cube = block[0].astype(np.float32)
    faces = [cube.take(end, axis).reshape(len(cube), -1) for axis in (1, 2, 3) for end in (0, -1)]
    values = [
        face[:, 0]
        for face in faces
        if face.shape[1] >= FOREGROUND.corner_size and ((face == face[:, :1]) | np.isnan(face)).all()
    ]
    return np.array(values, np.float32).reshape(-1, len(cube))


def _find_content_box(values: Float32Array, region: Region, block: NDArray[Any]) -> Region:
    with np.errstate(over="ignore"):
        return compute_bounding_box(compute_valid_mask(block[0], None) & ~match_values(block[0], values), region[2:])


def find_fill_values(sample: Sample) -> Float32Array | None:
    """Return each channel's value outside its field of view (NaN if it has none), or None if no channel has one.

    Resampling fills that region with a constant, while another channel still varies there. Unlike the zeros between
    the objects of a sparse stain, the region lies outside the convex hull of the channel's other voxels.
    """
    is_constant = sample.mean_squared_difference == 0
    is_candidate = is_constant & ~is_constant.all(axis=0)
    if not is_candidate.any():
        return None
    border_mask = sample.gather_from_grid(compute_border_mask(sample.mask))
    fill_values = np.full(len(sample.values), np.nan, np.float32)
    for index, (channel, candidates) in enumerate(zip(sample.values, is_candidate, strict=True)):
        values, counts = np.unique(channel[candidates & border_mask], return_counts=True)
        if counts.max(initial=0) < FOREGROUND.min_fill_count:
            continue
        value = values[counts.argmax()]
        limits = np.quantile(channel, [FOREGROUND.darkest_quantile, 1 - FOREGROUND.darkest_quantile])
        if value > limits.mean():  # a saturated or compressed bright background
            continue
        covered = sample.scatter_to_grid(channel != value)
        hull = np.zeros_like(covered)
        for axis in list_thick_axes(covered.shape):
            from_end = np.flip(np.logical_or.accumulate(np.flip(covered, axis), axis), axis)
            hull |= np.logical_or.accumulate(covered, axis) & from_end
        enclosed_count = np.count_nonzero(sample.gather_from_grid(hull) & candidates & (channel == value))
        if enclosed_count < FOREGROUND.max_enclosed_fill_fraction * np.count_nonzero(covered):
            fill_values[index] = value
    return fill_values if np.isfinite(fill_values).any() else None
