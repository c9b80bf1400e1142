"""Comparing two registered images locally, on a coarse grid: for the mismatch map and for quality checks."""

from dataclasses import dataclass

import numpy as np

from ..filters import convolve_separable
from ..parameters import DENSE, STATIC
from ..preprocessing.binning import Volume, compute_shrink_factors
from ..preprocessing.pyramid import Pyramid, PyramidLevel
from ..transforms.base import Transform

_WINDOW_TAPS = np.array([3.0, 2.0, 1.0]) / 9
_MIN_VARIANCE = 1e-6
"""Above the rounding error of float32 moments."""


@dataclass(frozen=True, eq=False)
class LocalComparison:
    """The moments of two volumes in a window of 5 voxels around each voxel. All are 0 where either is NaN."""

    correlation: Volume
    fixed_variance: Volume
    moving_variance: Volume

    @classmethod
    def from_volumes(cls, fixed: Volume, moving: Volume) -> LocalComparison:
        valid_mask = ~np.isnan(fixed + moving)
        taps = [_WINDOW_TAPS if length > 1 else np.ones(1) for length in fixed.shape]
        weights = valid_mask / (convolve_separable(valid_mask.astype(np.float32), taps) + np.float32(1e-12))
        f, m = (np.where(valid_mask, volume - np.float32(0.5), np.float32(0)) for volume in (fixed, moving))
        mean_f, mean_m, mean_ff, mean_mm, mean_fm = (
            weights * convolve_separable(values, taps) for values in (f, m, f * f, m * m, f * m)
        )
        fixed_variance = np.maximum(mean_ff - mean_f**2, 0)
        moving_variance = np.maximum(mean_mm - mean_m**2, 0)
        scale = np.sqrt((fixed_variance + _MIN_VARIANCE) * (moving_variance + _MIN_VARIANCE))
        return cls(((mean_fm - mean_f * mean_m) / scale).clip(-1, 1), fixed_variance, moving_variance)

    def compute_mismatch(self) -> Volume:
        """Return the unexplained fraction of the local variance, 1 - r ** 2, faded to 0 where there is no structure.

        Where the contrasts differ, structure in only one image is expected, and is not a mismatch.
        """
        weights = weigh_structure(np.minimum(self.fixed_variance, self.moving_variance))
        if not do_contrasts_agree(self.correlation, weights):
            return np.asarray(weights * (1 - self.correlation**2))
        weights = weigh_structure(np.maximum(self.fixed_variance, self.moving_variance))
        return np.asarray(weights * (1 - self.correlation.clip(0) ** 2))


def correlate_volumes(first: Volume, second: Volume) -> float:
    """Return the correlation coefficient where neither is NaN, or 0 if it is undefined."""
    valid_mask = ~np.isnan(first + second)
    if not valid_mask.any():
        return 0.0
    x, y = (values - values.mean() for values in (first[valid_mask], second[valid_mask]))
    return float(np.sum(x * y) / np.sqrt(np.sum(x * x) * np.sum(y * y) + 1e-30))


def weigh_structure(variance: Volume) -> Volume:
    """Return a weight that is near 0 for the variance of noise, and near 1 for that of an edge."""
    return np.asarray(variance / (variance + np.float32(DENSE.structure_floor**2)))


def measure_sign_agreement(correlation: Volume, weights: Volume) -> float:
    """Return the mean of r over the mean of |r|, which is 1 if all edges have the same polarity in both images."""
    return float(np.sum(weights * correlation) / (np.sum(weights * np.abs(correlation)) + 1e-30))


def do_contrasts_agree(correlation: Volume, weights: Volume) -> bool:
    return measure_sign_agreement(correlation, weights) > DENSE.min_sign_agreement


def compute_comparison_levels(
    fixed: Pyramid, moving: Pyramid, cell_count: int | None = None
) -> tuple[PyramidLevel, PyramidLevel]:
    """Return `fixed` on a grid of at most `cell_count` voxels, and `moving` at the same resolution on its own grid."""
    base = fixed.base
    axes = base.non_singleton_axes
    cell_count = cell_count or STATIC.cell_counts[not axes.all()]
    spacing = base.spacing * compute_shrink_factors(base.volume.shape, base.spacing, cell_count)
    resolution = max(float(spacing[axes].min()), moving.base.min_spacing)
    fixed_level = fixed.compute_level(resolution)
    steps = np.where(axes, np.maximum(spacing / fixed_level.spacing, 1), 1)
    shape = tuple((1 + np.subtract(fixed_level.volume.shape, 1) // steps).astype(int).tolist())
    return fixed_level.resample(shape, fixed_level.affine @ np.diag([*steps, 1])), moving.compute_level(resolution)


def compare_levels(fixed: PyramidLevel, moving: PyramidLevel, transform: Transform | None = None) -> LocalComparison:
    return LocalComparison.from_volumes(
        fixed.volume, moving.resample(fixed.volume.shape, fixed.affine, transform).volume
    )
