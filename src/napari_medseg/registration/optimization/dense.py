"""The dense stage: a displacement at every second voxel, grown by composing small, smooth updates.

Each update is a damped Gauss-Newton step on the metric. Updates are smoothed (fluid regularization), and so is
the field's difference from the B-spline that it starts from (diffusion regularization).
"""

from collections.abc import Callable, Sequence

import numpy as np

from ...core.affines import FloatArray
from ...core.jit import as_float32
from ...core.progress import report_progress
from ...core.splines import multiply_along_axes
from ..metrics.dense_metric import DenseMetric
from ..parameters import DENSE, DenseSchedule
from ..preprocessing.binning import Volume
from ..preprocessing.image_pair import NormalizedImagePair
from ..preprocessing.pyramid import PyramidLevel
from ..transforms.control_grid import ControlPointGrid
from ..transforms.warps import compute_linear_weights
from .composition import compose_update

FieldCallback = Callable[[Sequence[PyramidLevel]], None]
"""Receives the three components of a displacement in the normalized space."""

_MAX_DIFFUSION_WEIGHT = 0.25
_MIN_DIFFUSION_WEIGHT = 0.01


class DenseOptimizer:
    """Refines a B-spline on `grid`, which acts before `fixed_to_moving`."""

    def __init__(
        self,
        pair: NormalizedImagePair,
        fixed_to_moving: FloatArray,
        grid: ControlPointGrid,
        smoothness: float,
    ) -> None:
        self._grid = grid
        self._coefficients: FloatArray = np.zeros((3, *grid.shape))
        self._smoothness = smoothness
        extents = (grid.high - grid.low)[grid.axes]
        finest = pair.finest_resolution
        while np.prod(extents / np.maximum(pair.fixed_spacing[grid.axes], finest)) > DENSE.max_voxel_count:
            finest *= 1.05
        factors = (4, 2, 1) if 4 * finest < 1.5 * pair.coarsest_resolution else (2, 1)
        self._levels = [DenseMetric(pair, fixed_to_moving, grid, factor * finest) for factor in factors]
        self._contrasts_agree = True
        self._squared_correlation = 0.0

    def may_be_rescan(self, coefficients: FloatArray) -> bool:
        """Whether the B-spline `coefficients` explain nearly everything, or correlation cannot tell if they do."""
        return self._compare_contrasts(coefficients) > DENSE.rescan_correlation or not self._contrasts_agree

    def optimize(
        self, coefficients: FloatArray, min_stiff_gain: float, callback: Callable[[int], FieldCallback]
    ) -> tuple[Volume, FloatArray] | None:
        """Choose the regularization by validation, and fit the finest level with it.

        The stiff and the flexible schedule are each fitted on the coarser levels, and scored on the finest, whose
        detail they have not seen. A true deformation aligns that detail too, and a fit to noise does not.

        Parameters
        ----------
        coefficients
            Those of the initial B-spline, shape (3, *grid.shape).
        min_stiff_gain
            The fraction of 1 - score that the stiff schedule must remove.
        callback
            Given a level's index, returns the function to call with the field every few iterations.

        Returns
        -------
        tuple or None
            B-spline coefficients in units of their spacing, (3, *shape), and their index-to-normalized affine.
            None if no schedule improves on the initial B-spline.
        """
        if self._compare_contrasts(coefficients) < DENSE.min_squared_correlation:
            return None
        finest = self._levels[-1]
        spline = self._sample_spline(finest)
        best_score = finest.compute_score(spline, self._contrasts_agree)
        selection = None
        for schedule, min_gain in ((DENSE.stiff, min_stiff_gain), (DENSE.flexible, DENSE.min_flexible_gain)):
            snapshots: list[list[Sequence[PyramidLevel]]] = []
            field = self._sample_spline(self._levels[0])
            for index, level in enumerate(self._levels[:-1]):
                snapshots.append([])
                field = self._optimize_level(index, field, schedule, snapshots[-1].append)
                field = _resample_field(field, level, self._levels[index + 1])
            score = finest.compute_score(field, self._contrasts_agree)
            gain = _compute_gain(best_score, score)
            if gain >= min_gain:
                best_score = score
                selection = (schedule, field, snapshots)
            if gain < DENSE.min_flexible_gain:  # more flexibility gains less than the first step did
                break
        if selection is None:
            return None
        schedule, field, snapshots = selection
        snapshots.append([])
        field = self._optimize_level(len(snapshots) - 1, field, schedule, snapshots[-1].append)
        if self._contrasts_agree:  # correlation also rises by matching the wrong tissues, but information does not
            gains = [
                _compute_gain(finest.compute_score(spline, a), finest.compute_score(field, a)) for a in (True, False)
            ]
            if gains[1] < DENSE.min_information_gain_ratio * gains[0]:
                return None
        for index, level_snapshots in enumerate(snapshots):
            for components in level_snapshots:
                callback(index)(components)
        return finest.smooth(field, np.empty_like(field), 1, DENSE.sharpening_weight), finest.affine

    def _compare_contrasts(self, coefficients: FloatArray) -> float:
        """Start from the B-spline `coefficients`, choose the metric, and return the mean squared local correlation."""
        if coefficients is not self._coefficients:
            self._coefficients = coefficients
            # On a coarse level, any two contrasts may agree, since only the object's outline is left.
            (self._squared_correlation, coarse_agreement), (_, fine_agreement) = (
                level.compare_contrasts(self._sample_spline(level)) for level in self._levels[-2:]
            )
            self._contrasts_agree &= (
                coarse_agreement > DENSE.min_sign_agreement and fine_agreement > DENSE.min_fine_sign_agreement
            )
        return self._squared_correlation

    def _optimize_level(self, index: int, field: Volume, schedule: DenseSchedule, callback: FieldCallback) -> Volume:
        level = self._levels[index]
        iteration_count = schedule.iterations[index - len(self._levels)]
        diffusion = schedule.diffusion_weights[index - len(self._levels)] * self._smoothness
        # Smoothing is limited by stability, so beyond that limit the data term is weakened instead.
        step_size = _MAX_DIFFUSION_WEIGHT / max(diffusion, _MAX_DIFFUSION_WEIGHT)
        diffusion = float(np.clip(diffusion, _MIN_DIFFUSION_WEIGHT, _MAX_DIFFUSION_WEIGHT))
        settings = as_float32([step_size, DENSE.damping, schedule.momentum, DENSE.max_update])
        spline = self._sample_spline(level)
        composed = np.empty_like(field)
        spline_loss = spline - level.smooth(spline, composed, 1, diffusion)
        update = np.zeros_like(field)
        gradient, scratch = np.empty((2, 4, *level.shape), np.float32)
        for iteration in range(1, iteration_count + 1):
            report_progress("Refining the deformation", (index + iteration / iteration_count) / len(self._levels))
            level.compute_gradient(field, schedule, self._contrasts_agree, gradient)
            smoothed = level.smooth(gradient, scratch, schedule.update_passes)
            level.run_kernel(compose_update, field, smoothed, settings, spline_loss, update, composed)
            field = level.smooth(composed, field, 1, diffusion)
            if not iteration % DENSE.history_interval:
                callback(
                    [
                        PyramidLevel(np.float32(step) * u, level.affine)
                        for step, u in zip(level.spacing, field, strict=True)
                    ]
                )
        return field

    def _sample_spline(self, level: DenseMetric) -> Volume:
        bases = [as_float32(basis) for basis in self._grid.compute_bases(level.axis_positions)]
        return as_float32(
            multiply_along_axes(bases, as_float32(self._coefficients / level.spacing[:, None, None, None]))
        )


def _compute_gain(old_score: float, new_score: float) -> float:
    """Return the fraction of 1 - `old_score` that has been removed."""
    return (new_score - old_score) / max(1 - old_score, 1e-6)


def _resample_field(field: Volume, source: DenseMetric, target: DenseMetric) -> Volume:
    weights = [
        as_float32(
            compute_linear_weights((positions - source.affine[axis, 3]) / source.spacing[axis], source.shape[axis])
        )
        for axis, positions in enumerate(target.axis_positions)
    ]
    scales = as_float32(source.spacing / target.spacing)[:, None, None, None]
    return as_float32(multiply_along_axes(weights, scales * field))
