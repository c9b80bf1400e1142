"""Estimating the bias field by iteratively reweighted Gauss-Newton steps, with hard assignments.

With fuzzy memberships every voxel would influence every center, and the field would follow the mix of tissues. Here
each voxel belongs to one intensity cluster. There may be more clusters than classes, since a class can hold several
tissues, whose differences are not bias either.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...core.blocks.regions import Region
from ...core.jit import as_float32
from ...core.progress import report_progress
from ...core.threads import map_parallel
from ..arrays import BoolArray, Float32Array, Float64Array
from ..clustering.cmeans import denoise_sample
from ..clustering.initialization import initialize_centers
from ..parameters import BIAS
from ..sampling.sample import Sample
from ..sampling.statistics import SampleStatistics, compute_homogeneity_weights
from .correction import IntensityCorrection
from .eigenbasis import SplineEigenbasis
from .initialization import initialize_bias_field
from .least_squares import WeightedSamples, evaluate_bias
from .regularization import Prior, select_prior
from .weighting import (
    assign_cells,
    assign_clusters,
    compute_inner_mask,
    merge_close_clusters,
    select_first_fold,
    select_merge_contrast,
)


@dataclass(frozen=True)
class BiasFieldFit:
    correction: IntensityCorrection
    bias_values: Float32Array
    """The fields at the sample's voxels, (channel, voxel)."""
    stiffness: float | None
    """That of the first channel, or None without a field."""
    objective: list[float]
    converged: bool


def estimate_bias(
    statistics: SampleStatistics,
    box: Region,
    spacing: Float64Array,
    class_count: int,
    stiffness: float | None,
    *,
    has_background: bool,
) -> BiasFieldFit:
    """Fit a multiplicative field to each channel of a foreground sample.

    Parameters
    ----------
    statistics
        The sample. The origins of its normalization are the additive offsets.
    box
        The image region that the spline covers.
    spacing
        The voxel size along (z, y, x), in any unit.
    class_count
        The minimum number of intensity clusters.
    stiffness
        The cutoff wavelength of the roughness penalty over the length of `box`, or None to cross-validate it.
    has_background
        Whether the foreground is a whole object in air. Its outer layer then has its own centers and less weight, and
        is left out of the initialization: muscle and skin only resemble the tissues within.
    """
    sample = statistics.sample
    values = denoise_sample(statistics)
    basis = SplineEigenbasis.from_box(box, spacing, sample.grid, BIAS.span_count, BIAS.max_basis_size)
    cell_indices, checkerboard_mask = assign_cells(sample, box, spacing)
    inner_mask = compute_inner_mask(sample) if has_background else np.ones(sample.size, bool)
    region_weights = as_float32(np.where(inner_mask, 1, BIAS.outer_weight))

    initial_fields = [_initialize_channel(sample, channel, inner_mask, basis) for channel in values]
    coefficients = np.array([row for row, _ in initial_fields])
    is_strong = any(is_strong for _, is_strong in initial_fields)
    bias_values = np.array([evaluate_bias(sample, basis, row) for row in coefficients])
    homogeneity = compute_homogeneity_weights(statistics.edge_strength)
    cluster_count = min(max(class_count, BIAS.min_cluster_count), sample.size)
    centers = initialize_centers(values / bias_values, homogeneity, cluster_count)
    merge_contrast = select_merge_contrast(
        values, statistics.edge_strength, bias_values, centers, cell_indices, class_count
    )

    min_stiffness = BIAS.min_outer_stiffness if has_background and not is_strong else 0
    stiffnesses = [value for value in BIAS.stiffnesses if value >= min_stiffness]
    priors = [Prior(1.0)] * len(values)
    objective: list[float] = []
    change = previous_change = np.inf
    previous_coefficients = coefficients.copy()
    while len(objective) < BIAS.max_iterations and (
        change > BIAS.tolerance or stiffness not in (None, priors[0].stiffness)
    ):
        if stiffness:  # approached gradually, since a field that starts weakly regularized fits anatomy
            stiffnesses = [max(stiffness, BIAS.stiffness_decay * priors[0].stiffness)]
            priors = [replace(prior, stiffness=stiffnesses[0]) for prior in priors]
        report_progress("Fitting the bias field", min(len(objective) / 10, 0.95))
        merged_centers = merge_close_clusters(centers, class_count, merge_contrast)
        clusters, weights = assign_clusters(values, statistics.edge_strength, bias_values, merged_centers, cell_indices)
        weights *= region_weights
        previous_coefficients = coefficients.copy()
        previous_bias = bias_values.copy()
        previous_change = change
        channel_centers = []
        objective.append(0.0)
        for index, channel in enumerate(values):
            voxels = WeightedSamples(sample, basis, channel, clusters + ~inner_mask * len(centers), weights)
            first_fold = select_first_fold(clusters, weights * np.square(channel), checkerboard_mask)
            build_equations = partial(voxels.build_normal_equations, coefficients[index], bias_values[index])
            folds = map_parallel(build_equations, (first_fold, ~first_fold))
            if len(objective) <= BIAS.selection_iterations:
                priors[index] = select_prior(folds, basis, priors[index], stiffnesses)
            coefficients[index], bias_values[index], cost = voxels.take_step(
                coefficients[index], bias_values[index], folds[0] + folds[1], priors[index]
            )
            channel_centers.append(replace(voxels, clusters=clusters).fit_centers(bias_values[index])[0])
            objective[-1] += cost
        centers = np.transpose(channel_centers)[np.bincount(clusters) > 0]
        change = float((bias_values / previous_bias).std(axis=1).max())

    # Interpolating to the tolerance makes the result continuous: rounding could otherwise add a whole iteration.
    if change < BIAS.tolerance < previous_change:
        coefficients += (previous_coefficients - coefficients) * (BIAS.tolerance - change) / (previous_change - change)
        bias_values = np.array([evaluate_bias(sample, basis, row) for row in coefficients])
    correction, bias_values = _create_correction(statistics, basis, coefficients, bias_values)
    return BiasFieldFit(correction, bias_values, priors[0].stiffness, objective, change <= BIAS.tolerance)


def _initialize_channel(
    sample: Sample, values: Float32Array, inner_mask: BoolArray, basis: SplineEigenbasis
) -> tuple[Float64Array, bool]:
    """Return the initial coefficients, and whether the field is strong enough to need more than a quadratic."""

    def fit_polynomial(small_basis: SplineEigenbasis, stiffness: float) -> Float64Array:
        coefficients = initialize_bias_field(sample, values, inner_mask, small_basis, stiffness)
        return np.pad(coefficients, (0, len(basis) - len(small_basis)))

    quadratic = fit_polynomial(basis.truncate(basis.quadratic_count), 1.0)
    if sample.gather_from_grid(basis.evaluate(quadratic))[inner_mask].std() < BIAS.min_strong_field_std:
        return quadratic, False
    return fit_polynomial(basis.truncate_to_degree(BIAS.strong_field_degree), BIAS.strong_field_stiffness), True


def compute_mean_preserving_scales(statistics: SampleStatistics, bias_values: Float32Array) -> Float64Array:
    """Return the factor of each channel's field under which the corrected sample keeps its mean."""
    signal = statistics.sample.values - statistics.normalization.origins[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        scales = (signal / bias_values).mean(axis=1, dtype=np.float64) / signal.mean(axis=1, dtype=np.float64)
    return np.where(np.isfinite(scales) & (scales > 0), scales, 1)


def _create_correction(
    statistics: SampleStatistics, basis: SplineEigenbasis, coefficients: Float64Array, bias_values: Float32Array
) -> tuple[IntensityCorrection, Float32Array]:
    scales = compute_mean_preserving_scales(statistics, bias_values)
    bias_values = bias_values * scales[:, None].astype(np.float32)
    margin = BIAS.extrapolation_margin
    fields = tuple(
        basis.create_field(row, np.log(scale), (float(np.log(bias.min()) - margin), float(np.log(bias.max()) + margin)))
        for row, scale, bias in zip(coefficients, scales, bias_values, strict=True)
    )
    return IntensityCorrection(fields, statistics.normalization.origins), bias_values
