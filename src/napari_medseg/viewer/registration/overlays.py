"""Lazy images for judging a registration by eye.

`plane` holds the two displayed spatial axes: edges and grid lines across the third would hide everything else.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy import ndimage

from ...core.blocks.arrays import get_chunks
from ...core.blocks.computed import ComputedArray
from ...core.blocks.regions import Region, create_full_region, get_relative_region, pad_and_clip_region
from ...core.blocks.tasks import BlockInput
from ...core.image import Image, create_multiscale
from ...registration import Transform, compute_displacement
from ..layers.styles import compute_contrast_limits, sample_intensities

Float32Array = NDArray[np.float32]

_SQUARES_PER_SIDE = 8
_GRID_LINES_PER_SIDE = 24
_MIN_GRID_PERIOD = 4
_EDGE_HALO = 4


def create_checkerboard(fixed: Image, resampled: Image) -> Image:
    """Alternate cubes of the two images, each scaled to run from 0 to 1. `fixed` has only spatial axes."""
    limits = [compute_contrast_limits(sample_intensities(image)) for image in (fixed, resampled)]
    fixed_levels = {level.spatial_shape: level for level in fixed.build_pyramid()}

    def create_level(level: Image) -> Image:
        square_shape = (level.spacing * level.spatial_shape).max() / _SQUARES_PER_SIDE / level.spacing
        fixed_input = BlockInput(fixed_levels[level.spatial_shape].source, partial(_get_spatial_region, level.ndim))
        compute_block = partial(_compute_checkerboard_block, limits, square_shape)
        return _create_computed_image(level, compute_block, fixed_input, BlockInput(level.source))

    return create_multiscale(create_level, resampled)


def create_edge_image(fixed: Image, plane: Sequence[int]) -> Image:
    """Return the smoothed gradient magnitude where it is a local maximum, and 0 elsewhere."""

    def create_level(level: Image) -> Image:
        halo = [_EDGE_HALO * (axis in plane) for axis in range(level.ndim)]
        get_input_region = partial(pad_and_clip_region, halo=halo, shape=level.shape)
        compute_block = partial(_compute_edge_block, tuple(plane), get_input_region)
        return _create_computed_image(level, compute_block, BlockInput(level.source, get_input_region))

    return create_multiscale(create_level, fixed)


def create_warped_grid(deformation: Transform, fixed: Image, plane: Sequence[int]) -> Image:
    """Return a regular grid of lines, resampled through `deformation` onto the grid of `fixed`."""

    def create_level(level: Image) -> Image:
        periods = (level.spacing * level.shape).max() / _GRID_LINES_PER_SIDE / level.spacing
        world_to_index = np.linalg.inv(level.affine[:-1, :-1])
        compute_block = partial(
            _compute_grid_block, world_to_index, np.maximum(periods, _MIN_GRID_PERIOD), tuple(plane)
        )
        displacement = BlockInput(compute_displacement(deformation, level).source, _get_vector_region)
        return _create_computed_image(level, compute_block, displacement)

    return create_multiscale(create_level, fixed)


def _create_computed_image(reference: Image, compute_block: Callable[..., Float32Array], *inputs: BlockInput) -> Image:
    chunks = get_chunks(reference.source)
    return reference.with_data(
        ComputedArray(
            compute_block, *inputs, shape=reference.shape, dtype=np.float32, chunks=chunks, lazy=reference.lazy
        )
    )


def _get_spatial_region(ndim: int, region: Region) -> Region:
    return region[-ndim:]


def _get_vector_region(region: Region) -> Region:
    return (*create_full_region([len(region)]), *region)


def _compute_checkerboard_block(
    limits: list[tuple[float, float]], square_shape: NDArray[Any], region: Region, *input_blocks: NDArray[Any]
) -> Float32Array:
    axis_indices = np.ogrid[region[-len(square_shape) :]]
    square_index_sum = sum(
        (indices // length).astype(np.uint8) for indices, length in zip(axis_indices, square_shape, strict=True)
    )
    fixed, resampled = (
        (block.astype(np.float32) - low) / (high - low) for block, (low, high) in zip(input_blocks, limits, strict=True)
    )
    return np.where(square_index_sum % 2, fixed, resampled)


def _compute_edge_block(
    plane: tuple[int, ...], get_input_region: Callable[[Region], Region], region: Region, input_block: NDArray[Any]
) -> Float32Array:
    values = np.nan_to_num(input_block.astype(np.float32), posinf=0, neginf=0)
    gradient = [
        ndimage.gaussian_filter(values, 1, order, radius=_EDGE_HALO - 1, axes=plane) for order in ((1, 0), (0, 1))
    ]
    magnitude = np.hypot(*gradient)
    maximum_masks = [magnitude >= ndimage.maximum_filter1d(magnitude, 3, axis) for axis in plane]
    edges = np.asarray(magnitude * np.where(np.abs(gradient[0]) > np.abs(gradient[1]), *maximum_masks))
    return edges[get_relative_region(region, get_input_region(region))]


def _compute_grid_block(
    world_to_index: NDArray[Any],
    periods: NDArray[Any],
    plane: tuple[int, ...],
    region: Region,
    displacement: Float32Array,
) -> Float32Array:
    lines = np.zeros(displacement.shape[1:], np.float32)
    for axis in plane:
        continuous_index = np.ogrid[region][axis] + np.tensordot(world_to_index[axis], displacement, 1)
        line_distance = np.abs((continuous_index + periods[axis] / 2) % periods[axis] - periods[axis] / 2)
        np.maximum(lines, 1 - line_distance, out=lines)
    return lines
