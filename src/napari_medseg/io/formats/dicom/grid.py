"""The regular grid of a volume, and resampling onto it where the slices are not evenly spaced."""

import itertools
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.affines import FloatArray, from_matvec
from ....core.blocks.arrays import Array
from ....core.blocks.computed import ComputedArray
from ....core.blocks.regions import Region, compute_block_shape, create_regular_chunks
from ....core.blocks.tasks import BlockInput
from ....core.errors import InputError
from ...geometry import reverse_axes
from .frames import Frame
from .sort_keys import INSTANCE_NUMBER

_SPACING_TOLERANCE = 0.05
"""Relative to the slice spacing: how far a slice may lie from its grid position, as headers round positions."""
_MAX_SLICE_COUNT = 2**15
"""More than any scanner acquires, so that a damaged position cannot cause a large allocation."""


@dataclass(frozen=True, eq=False)
class SliceGrid:
    affine: FloatArray
    source_indices: FloatArray | None = None
    """The continuous index of each grid slice among the stored ones, NaN for an empty slice. None if they coincide."""


def create_slice_grid(name: str, slices: list[Frame]) -> SliceGrid:
    """Fit a grid to parallel slices that are sorted along their normal.

    A tilted gantry shears the grid, since the step between slices is then not along their normal. Slabs with
    different slice spacings get a grid with the finest of them. Missing slices are refused, except in a
    segmentation, which may omit empty ones (PS3.3 A.51).
    """
    first = slices[0]
    positions = np.array([frame.position for frame in slices])
    if len(slices) == 1:
        normal = np.cross(*np.asarray(first.orientation))
        return SliceGrid(_create_affine(first, normal * (first.slice_spacing or 1.0)))
    extent = float(np.linalg.norm(positions[-1] - positions[0]))
    direction = (positions[-1] - positions[0]) / extent
    distances = (positions - positions[0]) @ direction
    gaps = np.diff(distances)
    deviation = np.linalg.norm(positions - positions[0] - np.outer(distances, direction), axis=1).max()
    if deviation > _SPACING_TOLERANCE * gaps.mean():
        raise InputError(
            f"The slices of {name} lie up to {deviation:.3g} mm off a straight line, so no grid holds them; "
            "put each slab in a directory of its own."
        )
    is_segmentation = first.series.modality == "SEG"
    if is_segmentation:
        spacing = _select_segmentation_spacing(distances, first.slice_spacing)
    elif _are_multiples(distances, gaps.mean()) and np.ptp(gaps) < gaps.mean() / 2:
        return SliceGrid(_create_affine(first, direction * gaps.mean()))
    else:
        spacing = _select_slab_spacing(gaps, slices)
    if spacing is None or extent / spacing > _MAX_SLICE_COUNT:
        raise InputError(
            f"The slices of {name} are unevenly spaced, {gaps.min():.3g} to {gaps.max():.3g} mm apart, as if some "
            "were missing; add the missing files, or put each evenly spaced part in a directory of its own."
        )
    grid_distances = np.arange(round(extent / spacing) + 1) * spacing
    if is_segmentation:
        source_indices = np.full(len(grid_distances), np.nan)
        source_indices[np.round(distances / spacing).astype(int)] = np.arange(len(slices))
    else:
        source_indices = np.interp(grid_distances, distances, np.arange(len(slices))).round(3)
    return SliceGrid(_create_affine(first, direction * spacing), source_indices)


def _create_affine(first: Frame, slice_step: FloatArray) -> FloatArray:
    row_direction, column_direction = np.asarray(first.orientation)
    row_spacing, column_spacing = first.pixel_spacing or (1, 1)
    linear = np.column_stack([row_direction * column_spacing, column_direction * row_spacing, slice_step])
    return reverse_axes(from_matvec(linear, np.asarray(first.position)))


def _are_multiples(distances: FloatArray, spacing: float) -> bool:
    return bool(np.abs(distances / spacing - np.round(distances / spacing)).max() <= _SPACING_TOLERANCE)


def _select_segmentation_spacing(distances: FloatArray, stated_spacing: float | None) -> float | None:
    min_gap = float(np.diff(distances).min())
    spacings = [spacing for spacing in (stated_spacing, min_gap) if spacing and spacing < 1.5 * min_gap]
    return next((spacing for spacing in spacings if _are_multiples(distances, spacing)), None)


def _select_slab_spacing(gaps: FloatArray, slices: list[Frame]) -> float | None:
    """Return the finest spacing of a volume that is made of evenly spaced slabs, and None for any other."""
    boundaries = np.flatnonzero(np.abs(np.diff(gaps)) > _SPACING_TOLERANCE * gaps[1:]) + 1
    runs = np.split(gaps, boundaries)
    spacings = [float(run.mean()) for run in runs]
    slab_spacings = [spacing for spacing, run in zip(spacings, runs, strict=True) if len(run) > 1]
    for index, run in enumerate(runs):
        # A single odd gap is valid only as the transition between slabs of different spacings.
        if len(run) == 1 and not _is_transition(runs, index):
            return None
    numbers = np.array([frame.sort_keys.get(INSTANCE_NUMBER, (np.nan,))[0] for frame in slices])
    steps = np.diff(numbers)
    if (steps > 0).all() or (steps < 0).all():
        is_complete = bool((steps == steps[0]).all())
    else:  # a third slab may then be the overlap of two acquisitions, and a constant thickness means lost files
        stated_spacings = {frame.slice_spacing for frame in slices}
        is_complete = len(slab_spacings) == 2 and (len(stated_spacings) > 1 or stated_spacings == {None})
    acquisitions = [key for key, _ in itertools.groupby(frame.sort_keys.get("acquisition number") for frame in slices)]
    is_interleaved = len(set(acquisitions)) < len(acquisitions)
    return min(slab_spacings) if is_complete and not is_interleaved and len(slab_spacings) > 1 else None


def _is_transition(runs: list[FloatArray], index: int) -> bool:
    if not 0 < index < len(runs) - 1 or len(runs[index - 1]) == 1 or len(runs[index + 1]) == 1:
        return False
    fine, coarse = sorted((runs[index - 1].mean(), runs[index + 1].mean()))
    return bool(coarse > fine * (1 + _SPACING_TOLERANCE) and runs[index][0] < coarse + fine / 2)


def resample_slices(planes: Array, slice_axis: int, source_indices: FloatArray) -> ComputedArray:
    """Lazily interpolate `planes` linearly at `SliceGrid.source_indices` along `slice_axis`."""
    shape = (*planes.shape[:slice_axis], len(source_indices), *planes.shape[slice_axis + 1 :])
    block_shape = compute_block_shape(shape, (*[1] * (slice_axis + 1), *shape[slice_axis + 1 :]))
    return ComputedArray(
        partial(_interpolate_block, slice_axis, source_indices),
        BlockInput(planes, partial(_get_input_region, slice_axis, source_indices)),
        shape=shape,
        dtype=planes.dtype,
        chunks=create_regular_chunks(shape, block_shape),
        stage="Reading",
    )


def _get_input_region(slice_axis: int, source_indices: FloatArray, region: Region) -> Region:
    indices = source_indices[region[slice_axis]]
    indices = indices[np.isfinite(indices)]
    span = slice(int(indices.min()), int(np.ceil(indices.max())) + 1) if indices.size else slice(0, 1)
    return (*region[:slice_axis], span, *region[slice_axis + 1 :])


def _interpolate_block(slice_axis: int, source_indices: FloatArray, region: Region, block: NDArray[Any]) -> Any:
    start = _get_input_region(slice_axis, source_indices, region)[slice_axis].start
    planes = np.moveaxis(block, slice_axis, 0)
    indices = source_indices[region[slice_axis]] - start
    resampled = np.zeros((len(indices), *planes.shape[1:]), block.dtype)
    for output_index in np.flatnonzero(np.isfinite(indices)):
        lower_index, weight = divmod(indices[output_index], 1)
        plane = planes[int(lower_index)]
        if weight:
            plane = plane * (1 - weight) + planes[int(lower_index) + 1] * weight
        resampled[output_index] = np.rint(plane) if weight and block.dtype.kind != "f" else plane
    return np.moveaxis(resampled, 0, slice_axis)
