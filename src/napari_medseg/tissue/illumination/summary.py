"""Reducing a tile to a coarse grid of background levels, noise variances and object contrasts."""

from dataclasses import dataclass

import numpy as np
lazy from scipy import ndimage

from ...core.blocks.regions import Region
from ..arrays import MAD_TO_STD, BoolArray, Float64Array, IndexArray, compute_quantile, find_densest_peak
from ..bias.eigenbasis import SplineEigenbasis
from ..bias.regularization import Prior
from ..parameters import BIAS, ILLUMINATION
from ..sampling.grid import (
    GridIndices,
    compute_border_mask,
    create_sampling_grid,
    get_cell_edges,
    list_thick_axes,
    measure_components,
)
from ..sampling.neighbors import Neighborhood
from ..sampling.sample import Sample


@dataclass(frozen=True)
class CellGrid:
    """The cells into which every tile is divided, and the field's basis at their centers."""

    shape: tuple[int, ...]
    basis: SplineEigenbasis
    design: Float64Array
    """(basis function, cell)."""
    sample_basis: SplineEigenbasis
    """The same basis on the sampling grid."""
    cell_indices: IndexArray
    """On the sampling grid."""
    interior_mask: BoolArray
    """The points of the sampling grid beyond a margin, in which the tile's edge cuts the objects."""

    @classmethod
    def from_grid(cls, box: Region, spacing: Float64Array, grid: GridIndices) -> CellGrid:
        point_count = int(np.prod([len(indices) for indices in grid]))
        cell_count = int(np.clip(point_count // ILLUMINATION.min_cell_size, 1, ILLUMINATION.cell_count))
        centers = create_sampling_grid(box, spacing, cell_count)
        shape = tuple(map(len, centers))
        basis = SplineEigenbasis.from_box(box, spacing, centers, BIAS.span_count, ILLUMINATION.max_basis_size)
        design = basis.compute_design_matrix(list(np.indices(shape).reshape(3, -1))).astype(float)
        axis_cells = map(np.searchsorted, get_cell_edges(centers), grid, strict=True)
        cell_indices = np.asarray(np.ravel_multi_index(np.ix_(*axis_cells), shape))
        margin = max(round(ILLUMINATION.margin_fraction * max(cell_indices.shape)), 1)
        interior_mask = ~compute_border_mask(np.ones(cell_indices.shape, bool), width=margin)
        return cls(shape, basis, design, basis.resample(grid), cell_indices, interior_mask)


@dataclass(frozen=True)
class TileSummary:
    """One channel of one tile. The arrays have one entry for each cell."""

    levels: Float64Array
    """The background's intensity or, without a background, the median."""
    level_counts: Float64Array
    """The number of voxels behind each level."""
    noise_variances: Float64Array
    noise_counts: Float64Array
    """0 unless the background is free of texture, which would pass for noise."""
    contrasts: Float64Array
    """The typical difference between the objects and the background. NaN in a cell without objects."""
    max_offset: float
    """The intensity of the darkest voxels, plus their noise."""
    has_background: bool
    """Whether many voxels lie on a smooth surface to within their noise, or a faint texture."""
    object_mask: BoolArray
    """On the sampling grid."""

    def has_particles(self) -> bool:
        """Whether many small objects lie on a background, as cells do, so that it shows the field everywhere."""
        if not self.has_background:
            return False
        sizes = measure_components(self.object_mask)
        is_noise_free = not self.noise_variances.any()
        min_count = ILLUMINATION.min_cut_out_count if is_noise_free else ILLUMINATION.min_particle_count
        if len(sizes) >= min_count and sizes.max() < ILLUMINATION.max_particle_fraction * sizes.sum():
            return True
        is_planar = len(list_thick_axes(self.object_mask.shape)) == 2
        if (
            not is_planar
            or self.object_mask[compute_border_mask(np.ones_like(self.object_mask))].mean()
            < ILLUMINATION.min_border_fraction
        ):
            return False  # touching cells fill the frame, unlike a body with dark organs
        return len(measure_components(~self.object_mask, 0)) >= ILLUMINATION.min_gap_count


def summarize_tile(sample: Sample, channel_index: int, cells: CellGrid, neighborhood: Neighborhood) -> TileSummary:
    """Separate one channel's smooth background from its objects, darker or brighter, and measure both by cell."""
    cell_count = cells.design.shape[1]
    cell_indices = sample.gather_from_grid(cells.cell_indices)
    means = sample.local_mean[channel_index].astype(float)

    def sum_by_cell(selected: BoolArray, values: Float64Array | None = None) -> Float64Array:
        return np.bincount(cell_indices, selected if values is None else selected * values, cell_count).astype(float)

    # Among crowded objects the background is a minority, but it is the most homogeneous part.
    local_variance = np.maximum(sample.local_variance[channel_index], 0)
    max_variance = ILLUMINATION.max_variance_ratio * compute_quantile(local_variance, ILLUMINATION.homogeneous_fraction)
    is_homogeneous = local_variance <= max_variance
    modes, widths = _find_cell_modes(means[is_homogeneous], cell_indices[is_homogeneous], cell_count)
    resolution = ILLUMINATION.min_relative_std * float(np.ptp(means)) + 1e-30
    coefficients = _fit_surface(cells, modes, widths, resolution)
    residuals = means - coefficients[0] * cells.design[0, 0]
    residuals -= sample.gather_from_grid(cells.sample_basis.evaluate(np.r_[0, coefficients[1:]]))
    center, std = find_densest_peak(residuals[is_homogeneous])
    deviations = np.abs(residuals - center)
    is_inlier = is_homogeneous & (deviations <= ILLUMINATION.inlier_limit * std)
    std = max(MAD_TO_STD * compute_quantile(deviations[is_inlier], 0.5), resolution)
    is_background = deviations <= ILLUMINATION.inlier_limit * std

    # For white noise, the neighbors' variance about their best plane is independent of their mean and gradient.
    gradient_energy = sample.gradient_energy[channel_index]
    max_gradient = ILLUMINATION.max_gradient_ratio * compute_quantile(gradient_energy[is_background], 0.5)
    is_noise = is_background & np.isfinite(sample.noise[channel_index]) & (gradient_energy <= max_gradient)
    mean_gain = float(np.square(neighborhood.weights).sum())
    residual_gain = 1 - mean_gain - sum(float(np.square(kernel).sum()) for kernel in neighborhood.gradient_kernels)
    variances = np.maximum(local_variance - gradient_energy, 0) / max(residual_gain, 1e-3)
    noise_counts = sum_by_cell(is_noise)
    noise_sums = sum_by_cell(is_noise, variances)
    expected_std = max(np.sqrt(mean_gain * noise_sums.sum() / max(noise_counts.sum(), 1)), resolution)
    is_noise_limited = bool(std <= ILLUMINATION.max_texture_ratio * expected_std)

    is_object = deviations > ILLUMINATION.object_limit * std
    # Haze or compression give a background some texture, which is still faint beside the objects.
    is_majority = np.count_nonzero(~is_object) > ILLUMINATION.min_background_fraction * sample.mask.size
    is_distinct = np.mean(deviations > ILLUMINATION.min_contrast * std) > ILLUMINATION.min_distinct_fraction
    has_background = is_noise_limited or bool(is_majority and is_distinct)
    voxel_counts = np.bincount(cell_indices, minlength=cell_count).astype(float)
    if has_background:
        level_counts = sum_by_cell(is_background)
        levels = coefficients @ cells.design + sum_by_cell(is_background, residuals) / np.maximum(level_counts, 1)
    else:
        level_counts = voxel_counts
        middle_ranks = (np.cumsum(voxel_counts) - voxel_counts / 2).astype(np.intp)
        levels = _sort_by_cell(means, cell_indices).take(middle_ranks, mode="clip")
    # The second threshold is relative, so that the part of a blurred edge that passes does not depend on the field.
    has_contrast = (
        is_object & sample.gather_from_grid(cells.interior_mask) if has_background else np.ones_like(is_object)
    )
    is_core = has_contrast
    for _ in range(2):
        contrasts = sum_by_cell(is_core, deviations**2) / np.maximum(sum_by_cell(is_core, deviations), 1e-300)
        is_core = has_contrast & (deviations > contrasts[cell_indices] / 2)
    # A cell that holds only the edge of an object is recognized by its neighbor, whatever the field is there.
    neighbor_contrasts = ndimage.maximum_filter(contrasts.reshape(cells.shape), 3).ravel()
    is_measured = sum_by_cell(has_contrast) >= ILLUMINATION.min_object_count
    is_measured &= contrasts > ILLUMINATION.min_neighbor_contrast * neighbor_contrasts
    if has_background and is_measured.any() and np.median(contrasts[is_measured]) < ILLUMINATION.min_contrast * std:
        is_measured[:] = False  # the threshold, not the field, would set the contrast of such faint objects
    return TileSummary(
        levels=levels,
        level_counts=level_counts,
        noise_variances=noise_sums / np.maximum(noise_counts, 1),
        noise_counts=noise_counts * is_noise_limited,
        contrasts=np.where(is_measured, contrasts, np.nan),
        max_offset=compute_quantile(means, ILLUMINATION.darkest_quantile) + ILLUMINATION.object_limit * expected_std,
        has_background=has_background,
        object_mask=sample.scatter_to_grid(is_object),
    )


def _sort_by_cell(values: Float64Array, cell_indices: IndexArray) -> Float64Array:
    """Return `values[np.lexsort([values, cell_indices])]` to within rounding, many times faster."""
    low = values.min()
    span = 2 * np.ptp(values) or 1.0
    keys = np.sort(cell_indices + (values - low) / span)
    return np.asarray((keys - np.floor(keys)) * span + low)


def _find_cell_modes(
    values: Float64Array, cell_indices: IndexArray, cell_count: int
) -> tuple[Float64Array, Float64Array]:
    """Return the center of each cell's densest interval, and its width per voxel. That is inf in an empty cell."""
    counts = np.bincount(cell_indices, minlength=cell_count)
    starts = np.cumsum(counts) - counts
    sorted_cells = np.repeat(np.arange(cell_count), counts)
    ranked = _sort_by_cell(values, cell_indices)
    window_sizes = (counts * ILLUMINATION.mode_fraction).astype(np.intp)
    window_ends = np.arange(len(values)) + window_sizes[sorted_cells]
    is_in_cell = window_ends < (starts + counts)[sorted_cells]
    window_widths = np.where(is_in_cell, ranked.take(window_ends, mode="clip") - ranked, np.inf)
    widths = np.full(cell_count, np.inf)
    widths[counts > 0] = np.minimum.reduceat(window_widths, starts[counts > 0])
    minima = np.flatnonzero(window_widths == widths[sorted_cells])
    first_minima = minima.take(np.searchsorted(minima, starts), mode="clip")
    modes = ranked.take(first_minima + window_sizes // 2, mode="clip")
    is_filled = counts >= min(ILLUMINATION.min_noise_count, int(counts.max()))
    return modes, np.where(is_filled, widths / np.maximum(window_sizes, 1), np.inf)


def _fit_surface(cells: CellGrid, modes: Float64Array, widths: Float64Array, resolution: float) -> Float64Array:
    """Fit the cells' modes by iteratively reweighted least squares: a quadratic first, and then the whole basis."""
    is_filled = np.isfinite(widths)
    typical_width = max(compute_quantile(widths[is_filled], ILLUMINATION.mode_fraction), resolution)
    weights = (typical_width / np.maximum(widths, typical_width)) ** 2  # a cell within an object has a wide mode
    penalty = np.pad(Prior(ILLUMINATION.surface_stiffness).compute_penalty_matrix(cells.basis), [(1, 0)] * 2)
    coefficients = np.zeros(len(cells.basis))
    for size, iteration_count in zip(
        (cells.basis.quadratic_count, len(cells.basis)), ILLUMINATION.surface_iterations, strict=True
    ):
        design = cells.design[:size]
        for _ in range(iteration_count):
            weighted = design * (weights / weights.sum())
            coefficients[:size] = np.linalg.solve(weighted @ design.T + penalty[:size, :size], weighted @ modes)
            residuals = np.abs(modes - coefficients[:size] @ design)
            scale = ILLUMINATION.surface_scale * max(compute_quantile(residuals[is_filled], 0.3), resolution)
            weights = is_filled / (1 + (residuals / scale) ** 2) ** 2
    return coefficients
