"""Deriving the foreground rule from a sample of the whole frame."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
lazy from scipy import ndimage

from ...core.jit import as_float32
from ..arrays import BoolArray, Float32Array, compute_quantile
from ..parameters import FOREGROUND
from ..sampling.grid import (
    compute_border_mask,
    create_structure,
    get_cell_edges,
    list_thick_axes,
    remove_small_components,
    select_border_components,
)
from ..sampling.sample import Sample
from .background import Border, DarkBackground, find_dark_background, find_noise_background, find_smooth_cells
from .outline import EXTERIOR, INTERIOR, NEAR_PADDING, Foreground
from .padding import Padding, match_values


@dataclass(frozen=True)
class ForegroundDetection:
    outline: Foreground
    is_content: BoolArray
    """For each sampled voxel, whether it is not padding."""
    backgrounds: list[DarkBackground | None]
    """For each channel."""
    offsets: Float32Array
    """For each channel, the intensity at zero signal that a uniform background or the padding indicates."""


def detect_foreground(
    sample: Sample, padding: Padding, *, has_bias: bool, particle_offsets: Float32Array | None = None
) -> ForegroundDetection:
    """Find the padding and the background in a sample of `padding.extent`.

    With `has_bias`, intensities are proportional to a signal, so 0 is padding wherever it occurs. `particle_offsets`
    are the known offsets of an image of small objects, between which enclosed background stays background.
    """
    channel_count = len(sample.values)
    structure = create_structure(list_thick_axes(sample.mask.shape))
    global_padding, local_padding = _split_padding_values(sample, padding.values, has_bias)
    is_local_padding = match_values(sample.values, local_padding)
    constant_cells = select_border_components(sample.scatter_to_grid(is_local_padding), structure)
    padding_cells = ndimage.binary_dilation(constant_cells, structure, FOREGROUND.padding_margin)
    is_content = ~match_values(sample.values, global_padding) & ~(
        is_local_padding & sample.gather_from_grid(padding_cells)
    )
    content = sample.select(is_content)

    zero_levels = np.zeros(channel_count, np.float32) if particle_offsets is None else particle_offsets
    darkest_padding = padding.inner_values[match_values(padding.inner_values.T, global_padding)]
    if len(darkest_padding):
        zero_levels = np.maximum(darkest_padding.max(axis=0), zero_levels)

    backgrounds: list[DarkBackground | None] = [None] * channel_count
    max_variance = _find_noise_channel(content)
    if max_variance is None:
        border = Border.from_sample(content)
        is_cut_out = bool(content.mask.mean() < FOREGROUND.max_cut_out_fraction)
        backgrounds = [
            find_dark_background(content, index, border, float(level) if has_bias else None, is_cut_out=is_cut_out)
            for index, level in enumerate(zero_levels)
        ]

    flags = padding_cells * NEAR_PADDING
    thresholds = None
    if max_variance is not None:
        cells = find_smooth_cells(content, max_variance[0], Border.from_sample(content, width=2))
        cells |= content.scatter_to_grid(content.local_variance[max_variance[0]] < max_variance[1])
        cells = remove_small_components(ndimage.binary_opening(cells, structure))
        flags |= _flag_cells(_close_gaps(cells, structure), structure, has_exterior=True)
    elif len(dark_backgrounds := [*filter(None, backgrounds)]) == channel_count:  # or one has signal everywhere
        is_noisy = particle_offsets is None and any(background.is_noisy for background in dark_backgrounds)
        margin = FOREGROUND.outline_noise_margin if is_noisy else FOREGROUND.noise_margin
        thresholds = as_float32([dark.compute_threshold(margin * dark.noise_std) for dark in dark_backgrounds])
        if particle_offsets is None:
            is_object = (content.local_mean > np.c_[[dark.mean_threshold for dark in dark_backgrounds]]).any(axis=0)
            flags |= _flag_cells(content.scatter_to_grid(is_object), structure, has_exterior=is_noisy)

    # One more layer of cells stands for everything beyond the extent.
    flags = np.pad(flags, 1, "edge")
    if len(local_padding):
        flags[compute_border_mask(np.ones(flags.shape, bool), [0, 1, 2])] |= NEAR_PADDING
    cell_edges = [
        np.r_[span.start - 0.5, edges, span.stop - 0.5]
        for span, edges in zip(padding.extent, get_cell_edges(sample.grid), strict=True)
    ]
    outline = Foreground(
        global_padding=global_padding,
        local_padding=local_padding,
        thresholds=thresholds,
        max_variance=max_variance,
        cell_flags=flags,
        cell_edges=cell_edges,
        index_to_fitted=np.eye(4),
    )
    offsets = [
        level if background is None else background.estimate_offset()
        for background, level in zip(backgrounds, zero_levels, strict=True)
    ]
    return ForegroundDetection(outline, is_content, backgrounds, np.array(offsets, np.float32))


def _split_padding_values(sample: Sample, values: Float32Array, has_bias: bool) -> tuple[Float32Array, Float32Array]:
    """Return the padding values that lie below the content, and those that tissue may have too."""
    zero = np.zeros((int(has_bias), len(sample.values)), np.float32)
    content = sample.values.compress(~match_values(sample.values, np.concatenate([values, zero])), 1)
    is_global = ~values.any(axis=1) & has_bias
    if content.size:
        is_global |= (values < [compute_quantile(channel, FOREGROUND.darkest_quantile) for channel in content]).all(1)
    return np.unique(np.concatenate([values[is_global], zero]), axis=0), values[~is_global]


def _find_noise_channel(content: Sample) -> tuple[int, float] | None:
    border = Border.from_sample(content, width=2)  # the outermost voxels may lack the neighbors for a noise estimate
    for index in range(len(content.values)):
        if (max_variance := find_noise_background(content, index, border)) is not None:
            return index, max_variance
    return None


def _close_gaps(cells: BoolArray, structure: BoolArray) -> BoolArray:
    return np.asarray(cells | ndimage.binary_closing(cells, structure, FOREGROUND.closing_radius))


def _flag_cells(object_cells: BoolArray, structure: BoolArray, *, has_exterior: bool) -> NDArray[np.uint8]:
    """Flag the filled object without its outer cells, in which each voxel is judged by itself."""
    filled_mask = ~select_border_components(~object_cells, structure)
    flags = ndimage.binary_erosion(filled_mask, structure) * INTERIOR
    if has_exterior:
        flags |= ~ndimage.binary_dilation(filled_mask, np.ones((3, 3, 3), bool)) * EXTERIOR
    return np.asarray(flags)
