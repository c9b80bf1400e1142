"""The three sources of evidence on the field b and the dark offset d, each as -2 log likelihood.

    background level of tile t in cell c = d + a_t b_c
    log contrast of the objects there    = m_t + log b_c
    noise variance of the background     = gain (level - d) + read noise

log b is a linear combination of basis functions without the constant one. a_t and m_t are eliminated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ..arrays import MAD_TO_STD, Float64Array, compute_quantile
from ..parameters import BIAS, ILLUMINATION
from .summary import CellGrid, TileSummary


@dataclass(frozen=True)
class BackgroundTerm:
    cells: CellGrid
    levels: Float64Array
    """(tile, cell), as are the other arrays."""
    reliabilities: Float64Array
    """From 0 to 1, by the number of voxels."""
    weights: Float64Array
    """Inverse variances."""

    @classmethod
    def from_summaries(cls, summaries: Sequence[TileSummary], cells: CellGrid) -> BackgroundTerm:
        counts = np.array([summary.level_counts for summary in summaries])
        levels = np.array([summary.levels for summary in summaries])
        reliabilities = counts / counts.max()
        variances = levels.var(axis=1, keepdims=True) + (ILLUMINATION.min_relative_std * np.abs(levels).max() or 1) ** 2
        return cls(cells, levels, reliabilities, reliabilities / variances)

    @cached_property
    def mean_levels(self) -> Float64Array:
        return np.asarray(np.average(self.levels, 1, self.weights + 1e-300))

    @property
    def min_level(self) -> float:
        """That of the darkest tile. The offset cannot exceed it."""
        return float(self.mean_levels.min())

    def compute_uniform_cost(self) -> float:
        """Return the cost of a uniform field, which does not depend on the offset."""
        return self.compute_cost(self.mean_levels[:, None], 0)

    def initialize_field(self, offset: float) -> Float64Array:
        """Fit the logarithm of the levels, averaged over the tiles. The coefficients are 0 without a signal."""
        signal = self.levels - offset
        amplitudes = np.maximum(self.mean_levels - offset, 0)
        weights = amplitudes**2 @ self.weights
        field = amplitudes @ (self.weights * signal) / (weights + 1e-300)
        field = np.clip(field, 1 / ILLUMINATION.max_initial_field, ILLUMINATION.max_initial_field)
        weighted = self.cells.design * (weights * field**2)
        matrix = weighted @ self.cells.design.T
        ridge = ILLUMINATION.coefficient_std**-2 + BIAS.min_shrinkage * matrix[0, 0]
        return np.asarray(np.linalg.solve(matrix + ridge * np.eye(len(matrix)), weighted @ np.log(field))[1:])

    def predict(self, coefficients: Float64Array, offset: float) -> Float64Array:
        """Return a_t b_c at the optimal a_t."""
        field = np.exp(np.clip(coefficients @ self.cells.design[1:], -BIAS.max_log_bias, BIAS.max_log_bias))
        amplitudes = (self.weights * (self.levels - offset)) @ field / (self.weights @ field**2 + 1e-300)
        return np.outer(np.maximum(amplitudes, 0), field)

    def compute_cost(self, predicted: Float64Array, offset: float) -> float:
        return float(np.vdot(self.weights, np.square(self.levels - offset - predicted)))

    def linearize(self, predicted: Float64Array, offset: float) -> tuple[Float64Array, Float64Array]:
        """Return the Gauss-Newton matrix, and half of the negative gradient."""
        weighted = self.weights * predicted
        gradient = self.cells.design[1:] @ (weighted * (self.levels - offset - predicted)).sum(axis=0)
        return _build_normal_matrix(self.cells, weighted * predicted), gradient

    def reweight(self, coefficients: Float64Array, offset: float) -> BackgroundTerm:
        """Estimate each tile's variance from its residuals, and downweight outliers."""
        residuals = (self.levels - offset - self.predict(coefficients, offset)) * np.sqrt(self.reliabilities)
        min_std = ILLUMINATION.min_relative_std * (np.abs(self.levels).max() or 1)
        stds = [
            max(MAD_TO_STD * compute_quantile(np.abs(row[reliabilities > 0]), 0.5), min_std)
            for row, reliabilities in zip(residuals, self.reliabilities, strict=True)
        ]
        weights = _compute_robust_weights(residuals / np.c_[stds], self.cells) / np.c_[stds] ** 2
        return replace(self, weights=self.reliabilities * weights)


@dataclass(frozen=True)
class ContrastTerm:
    """The quadratic cost `a @ matrix @ a - 2 a @ rhs` of the coefficients a."""

    matrix: Float64Array
    rhs: Float64Array

    @classmethod
    def from_summaries(cls, summaries: Sequence[TileSummary], cells: CellGrid) -> ContrastTerm:
        log_contrasts = np.log([summary.contrasts for summary in summaries])
        is_measured = np.isfinite(log_contrasts)
        log_contrasts[~is_measured] = 0

        def center_tiles(values: Float64Array, weights: Float64Array) -> Float64Array:
            means = (weights * values).sum(axis=1) / (weights.sum(axis=1) + 1e-300)
            return np.asarray((values - means[:, None]) * is_measured)

        def create_term(weights: Float64Array) -> ContrastTerm:
            rhs = cells.design[1:] @ (weights * center_tiles(log_contrasts, weights)).sum(axis=0)
            return cls(_build_normal_matrix(cells, weights), rhs)

        weights = is_measured.astype(float)
        if is_measured.sum() < ILLUMINATION.min_contrast_count:
            return create_term(0 * weights)
        term = create_term(weights)
        size = cells.basis.quadratic_count - 1
        quadratic = np.linalg.solve(term.matrix[:size, :size] + np.eye(size), term.rhs[:size])
        residuals = center_tiles(log_contrasts - quadratic @ cells.design[1 : size + 1], weights)
        std = max(MAD_TO_STD * float(np.median(np.abs(residuals[is_measured]))), ILLUMINATION.min_contrast_std)
        return create_term(weights * _compute_robust_weights(residuals / std, cells) / std**2)

    @property
    def min_cost(self) -> float:
        """The lowest cost under the prior on each coefficient."""
        ridge = np.eye(len(self.rhs)) / ILLUMINATION.coefficient_std**2
        return -float(self.rhs @ np.linalg.solve(self.matrix + ridge, self.rhs))

    def compute_cost(self, coefficients: Float64Array) -> float:
        return float(coefficients @ (self.matrix @ coefficients - 2 * self.rhs))


@dataclass(frozen=True)
class PhotonTransferTerm:
    """Shot noise vanishes at the dark offset. Read noise is unknown, so the distribution has heavy tails."""

    offset: float
    std: float

    @classmethod
    def from_summaries(cls, summaries: Sequence[TileSummary]) -> PhotonTransferTerm | None:
        """Regress the noise variance on the level. Returns None unless it clearly rises."""
        counts = np.concatenate([summary.noise_counts for summary in summaries])
        variances = np.concatenate([summary.noise_variances for summary in summaries])
        is_measured = (counts >= ILLUMINATION.min_noise_count) & (variances > 0)
        levels = np.concatenate([summary.levels for summary in summaries])[is_measured]
        if len(levels) < ILLUMINATION.min_contrast_count or not np.ptp(levels):
            return None
        counts = counts[is_measured]
        variances = variances[is_measured]
        weights = counts
        for _ in range(ILLUMINATION.regression_iterations):
            mean_level = np.average(levels, weights=weights)
            mean_variance = np.average(variances, weights=weights)
            centered = levels - mean_level
            gain = (weights * centered) @ variances / ((weights * centered) @ centered)
            predicted = np.maximum(mean_variance + gain * centered, variances.min())
            residuals = (variances / predicted - 1) * np.sqrt(counts)
            std = MAD_TO_STD * np.median(np.abs(residuals)) + 1e-12
            weights = counts / (std * predicted) ** 2 * (np.abs(residuals) < ILLUMINATION.object_limit * std)
        gain_std = ((weights * centered) @ centered + 1e-300) ** -0.5
        if gain < ILLUMINATION.min_gain_significance * gain_std:
            return None
        intercept = mean_level - mean_variance / gain
        intercept_std = mean_variance / gain * gain_std / gain
        read_variance, read_variance_std = ILLUMINATION.read_noise_variance
        return cls(float(intercept + gain * read_variance), float(np.hypot(intercept_std, gain * read_variance_std)))

    def compute_cost(self, offset: float) -> float:
        """That of Student's t distribution."""
        degrees = ILLUMINATION.degrees_of_freedom
        return float((degrees + 1) * np.log1p(((offset - self.offset) / self.std) ** 2 / degrees))


def _build_normal_matrix(cells: CellGrid, weights: Float64Array) -> Float64Array:
    """For (tile, cell) weights, with a free constant in each tile eliminated by its Schur complement."""
    design = cells.design[1:]
    couplings = design @ weights.T
    return np.asarray(
        (design * weights.sum(axis=0)) @ design.T - couplings / (weights.sum(axis=1) + 1e-300) @ couplings.T
    )


def _compute_robust_weights(residuals: Float64Array, cells: CellGrid) -> Float64Array:
    """Return Cauchy weights for standardized residuals, reduced by as much as adjacent cells are correlated."""
    limit = ILLUMINATION.inlier_limit
    clipped = np.clip(residuals, -limit, limit).reshape(-1, *cells.shape)
    inflation = 1.0
    for axis in (1, 2, 3):
        planes = np.moveaxis(clipped, axis, 0)
        correlation = np.vdot(planes[1:], planes[:-1]) / (np.vdot(clipped, clipped) + 1e-300)
        correlation = np.clip(correlation, 0, ILLUMINATION.max_correlation)
        inflation *= (1 + correlation) / (1 - correlation)  # as for a first-order autoregression
    return np.asarray(1 / (inflation * (1 + (residuals / limit) ** 2)))
