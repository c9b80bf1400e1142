"""Finding what is fixed to the scanner, such as a head holder, an aperture or vignetting, and removing it.

Such structures match at the identity, whatever the object has done, and so they anchor the result there.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..core.affines import FloatArray, apply_affine
from .metrics.comparison import (
    LocalComparison,
    compare_levels,
    compute_comparison_levels,
    correlate_volumes,
    do_contrasts_agree,
)
from .optimization.multistart import MultistartSearch
from .parameters import STATIC, Model
from .preprocessing.binning import Volume
from .preprocessing.image_pair import NormalizedImagePair
from .preprocessing.pyramid import Pyramid, PyramidLevel, dilate_mask

_MIN_CELL_COUNT = 200
_SAMPLE_STEP = 7


@dataclass(frozen=True, eq=False)
class StaticStructures:
    indicator: PyramidLevel
    """1 on the structures and 0 elsewhere, in the world that both images share."""
    motion: FloatArray
    """The approximate matrix of the object, from the fixed to the moving world."""

    def mask_level(self, level: PyramidLevel) -> PyramidLevel:
        """Replace the structures by NaN."""
        indicator = self.indicator.resample(level.volume.shape, level.affine).volume
        return PyramidLevel(np.where(indicator >= 0.5, np.float32(np.nan), level.volume), level.affine)

    def flatten_pyramid(self, masked: Pyramid) -> Pyramid:
        """Subtract the smooth background, which carries the illumination, and rescale the rest to 0 to 1."""
        sigma = STATIC.background_sigma * self.indicator.min_spacing
        coarse = masked.get_binned_level(sigma / STATIC.background_sigma)
        base = masked.base
        detail = base.volume - coarse.smooth(sigma / coarse.spacing).resample(base.volume.shape, base.affine).volume
        sample = np.abs(detail.ravel()[:: detail.size // 2**16 | 1])
        limit = np.float32(np.quantile(np.append(sample[~np.isnan(sample)], 0), 0.995) + 1e-12)
        return Pyramid(PyramidLevel((detail / (2 * limit) + np.float32(0.5)).clip(0, 1), base.affine))


@dataclass(frozen=True, eq=False)
class _IdentityComparison:
    """Two images on one coarse grid, compared in each cell at the identity."""

    fixed_level: PyramidLevel
    moving_level: PyramidLevel
    residuals: Volume
    """1 - r, for the local correlation r."""
    weights: Volume
    """The local contrast."""
    typical_residual: float
    candidate_mask: NDArray[np.bool_]
    """The cells that match far better than the rest."""

    @property
    def has_candidates(self) -> bool:
        return bool(self.weights[self.candidate_mask].sum() > STATIC.min_static_fraction * self.weights.sum())


def may_have_static_structures(fixed: Pyramid, moving: Pyramid) -> bool:
    """Whether some of the structure matches far better than the rest at the identity. This needs no search."""
    comparison = _compare_at_identity(fixed, moving)
    return comparison is not None and comparison.has_candidates


def find_static_structures(fixed: Pyramid, moving: Pyramid, model: Model) -> StaticStructures | None:
    """Test whether two images consist of an object that has moved, and surroundings that have not.

    The cells that match far better than the rest at the identity are masked, and the remainder is registered. The
    hypothesis holds if that motion explains much of the remainder, and contradicts the masked cells.
    """
    if (comparison := _compare_at_identity(fixed, moving)) is None:
        return None
    fixed_level = comparison.fixed_level
    moving_level = comparison.moving_level
    residuals = comparison.residuals
    weights = comparison.weights
    is_smooth = _does_background_dominate(fixed_level, moving_level)
    if not (comparison.has_candidates or is_smooth):
        return None

    candidates = _create_structures(dilate_mask(comparison.candidate_mask), fixed_level, np.eye(4))
    masked_levels = [candidates.mask_level(level) for level in (fixed_level, moving_level)]
    if np.count_nonzero(~np.isnan(masked_levels[0].volume + masked_levels[1].volume)) < _MIN_CELL_COUNT:
        return None
    pair = NormalizedImagePair(*(candidates.flatten_pyramid(Pyramid(level)) for level in masked_levels))
    search = MultistartSearch(pair, model, True)
    is_motion_small = comparison.typical_residual < STATIC.max_explained_residual
    motion = pair.convert_to_world(search.find_local_optimum() if is_motion_small else search.find_optimum()[0])
    moved_level = moving_level.transform(np.linalg.inv(motion))
    after_motion = compare_levels(fixed_level, moved_level)
    if not do_contrasts_agree(after_motion.correlation, weights * ~dilate_mask(comparison.candidate_mask)):
        return None
    moved_residuals = np.where(after_motion.moving_variance > 0, 1 - after_motion.correlation, np.nan)

    def select_better(first: FloatArray, second: FloatArray) -> NDArray[np.bool_]:
        is_better = STATIC.min_residual_ratio * first + STATIC.min_residual_difference < second
        return np.asarray(is_better & (first < STATIC.max_explained_residual))

    static_mask = select_better(residuals, np.nan_to_num(moved_residuals, nan=1))
    moving_mask = select_better(moved_residuals, residuals)
    explained_weight = weights[np.fmin(residuals, moved_residuals) < STATIC.max_explained_residual].sum()
    static_weight = weights[static_mask].sum()
    moving_weight = weights[moving_mask].sum()
    if moving_weight < STATIC.min_moving_fraction * explained_weight or moving_mask.sum() < _MIN_CELL_COUNT:
        return None
    if static_weight < STATIC.min_static_fraction * explained_weight:
        is_relevant = is_smooth and _is_background_static(fixed_level, moving_level, moved_level)
    else:  # where a peripheral part has moved, such as a jaw, the static part is the object
        is_central = _measure_eccentricity(moving_mask, fixed_level) < _measure_eccentricity(static_mask, fixed_level)
        is_relevant = is_central or bool(moving_weight > static_weight)
    return _create_structures(dilate_mask(static_mask), fixed_level, motion) if is_relevant else None


def _compare_at_identity(fixed: Pyramid, moving: Pyramid) -> _IdentityComparison | None:
    """Return None if the images hardly overlap, or if nothing has moved."""
    if (fixed.base.non_singleton_axes != moving.base.non_singleton_axes).any():
        return None
    fixed_level, moving_level = compute_comparison_levels(fixed, moving)
    moving_level = moving_level.resample(fixed_level.volume.shape, fixed_level.affine)
    overlap_count = np.count_nonzero(~np.isnan(fixed_level.volume + moving_level.volume))
    if overlap_count < max(_MIN_CELL_COUNT, 0.5 * np.count_nonzero(~np.isnan(fixed_level.volume))):
        return None
    local = LocalComparison.from_volumes(fixed_level.volume, moving_level.volume)
    residuals = 1 - local.correlation
    weights = np.sqrt(local.fixed_variance)
    sample_weights = weights.ravel()[::_SAMPLE_STEP] + 1e-12
    typical = float(np.quantile(residuals.ravel()[::_SAMPLE_STEP], 0.9, weights=sample_weights, method="inverted_cdf"))
    if typical < STATIC.min_residual_difference:
        return None
    variances = (local.fixed_variance, local.moving_variance)
    candidate_mask = residuals < min(STATIC.max_static_residual, STATIC.max_residual_ratio * typical)
    candidate_mask &= np.maximum(*variances) < STATIC.max_variance_ratio * np.minimum(*variances)
    return _IdentityComparison(fixed_level, moving_level, residuals, weights, typical, candidate_mask)


def _create_structures(mask: NDArray[np.bool_], grid: PyramidLevel, motion: FloatArray) -> StaticStructures:
    return StaticStructures(PyramidLevel(mask.astype(np.float32), grid.affine), motion)


def _does_background_dominate(fixed: PyramidLevel, moving: PyramidLevel) -> bool:
    """Whether both images vary mostly by the same smooth pattern."""
    if correlate_volumes(fixed.volume, moving.volume) < 0.5:
        return False
    fixed_background, moving_background = (level.smooth(STATIC.background_sigma).volume for level in (fixed, moving))
    return (
        correlate_volumes(fixed.volume, fixed_background) ** 2 > STATIC.min_background_variance
        and correlate_volumes(fixed_background, moving_background) > STATIC.min_background_correlation
    )


def _is_background_static(fixed: PyramidLevel, moving: PyramidLevel, moved: PyramidLevel) -> bool:
    """Whether the smooth patterns match better at the identity than after the object's motion."""
    fixed_background = fixed.smooth(STATIC.background_sigma).volume
    at_identity, after_motion = (
        1 - correlate_volumes(fixed_background, background.resample(fixed.volume.shape, fixed.affine).volume)
        for background in (level.smooth(STATIC.background_sigma) for level in (moving, moved))
    )
    return at_identity < after_motion


def _measure_eccentricity(mask: NDArray[np.bool_], grid: PyramidLevel) -> float:
    """Return the mean distance of the voxels in `mask` from the center of the grid."""
    center = apply_affine(grid.affine, np.subtract(mask.shape, 1) / 2)
    return float(np.linalg.norm(apply_affine(grid.affine, np.argwhere(mask)) - center, axis=1).mean())
