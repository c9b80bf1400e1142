"""The metric of the dense stage as a function of a displacement field, at one resolution."""

import itertools
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from ...core.affines import FloatArray, from_matvec
from ...core.jit import as_float32
from ...core.threads import get_thread_count, map_parallel
from ..parameters import DENSE, DenseSchedule
from ..preprocessing.binning import SPACING_TOLERANCE, Volume
from ..preprocessing.image_pair import NormalizedImagePair
from ..transforms.control_grid import ControlPointGrid
from .block_information import BlockInformation
from .comparison import measure_sign_agreement, weigh_structure
from .correlation_kernels import compute_correlation_terms, smooth_channels, sum_cell_gradients, warp_and_sum_moments

_MIN_SLAB_NODE_COUNT = 2**13
_BINOMIAL_WEIGHT = 0.25


class DenseMetric:
    """The sum of the correlation in a window around each node, or local mutual information if the contrasts differ.

    The nodes cover the box of `grid`, two voxels apart. A field has the shape (3, *shape), in units of `spacing`.
    """

    def __init__(
        self, pair: NormalizedImagePair, fixed_to_moving: FloatArray, grid: ControlPointGrid, resolution: float
    ) -> None:
        base = pair.fixed.base
        is_active = np.array([not pair.is_planar, True, True])
        base_spacing = pair.fixed_spacing
        voxel_spacing = np.where(resolution > SPACING_TOLERANCE * base_spacing, resolution, base_spacing)
        # At full resolution, the voxels coincide with those of the fixed image, which is then not blurred.
        first_voxel = base.affine[:3, 3] + np.rint((grid.low - base.affine[:3, 3]) / base_spacing) * base_spacing
        self.spacing = 2 * voxel_spacing
        node_counts = np.where(is_active, np.ceil((grid.high - first_voxel) / self.spacing).clip(2), 1)
        self.shape = tuple(node_counts.astype(int).tolist())
        self.affine = from_matvec(np.diag(self.spacing), first_voxel + is_active * voxel_spacing / 2)
        self.axis_weights = as_float32(is_active * (self.spacing[is_active].min() / self.spacing) ** 2)
        """The factors that make smoothing and steps isotropic in physical space."""

        fixed, moving = map_parallel(
            lambda pyramid: pyramid.compute_level(DENSE.level_sharpness * resolution), (pair.fixed, pair.moving)
        )
        voxel_shape = tuple(np.multiply(self.shape, 1 + is_active).tolist())
        self._fixed = fixed.resample(voxel_shape, from_matvec(np.diag(voxel_spacing), first_voxel)).volume
        self._moving = moving.volume if moving.non_singleton_axes[2] else moving.volume.repeat(2, axis=2)
        self._node_to_moving = as_float32(np.linalg.solve(moving.affine, fixed_to_moving @ self.affine)[:3])
        self._warped = np.empty_like(self._fixed)
        self._moments = np.empty((2, 6, *self.shape), np.float32)
        self._terms = np.empty((2, 4, *self.shape), np.float32)
        self._correlation = np.empty(self.shape, np.float32)
        self._structure_weights: Volume | None = None
        slab_count = min(get_thread_count(), self.shape[0], self._correlation.size // _MIN_SLAB_NODE_COUNT + 1)
        self._slabs = list(itertools.pairwise(np.linspace(0, self.shape[0], slab_count + 1).astype(int).tolist()))

    @property
    def axis_positions(self) -> list[FloatArray]:
        return [self.affine[axis, 3] + self.spacing[axis] * np.arange(self.shape[axis]) for axis in range(3)]

    def run_kernel(self, function: Callable[..., None], *arguments: Any) -> None:
        """Call `function(start, stop, *arguments)` for each slab of node planes, on threads."""
        map_parallel(lambda slab: function(*slab, *arguments), self._slabs)

    def smooth(self, channels: Volume, scratch: Volume, pass_count: int, weight: float = _BINOMIAL_WEIGHT) -> Volume:
        """Filter by (w, 1 - 2 w, w) `pass_count` times. Both arrays are overwritten, and one holds the result."""
        for _ in range(pass_count):
            self.run_kernel(smooth_channels, channels, np.float32(weight) * self.axis_weights, scratch)
            channels, scratch = scratch, channels
        return channels

    def compute_gradient(self, field: Volume, schedule: DenseSchedule, contrasts_agree: bool, out: Volume) -> None:
        """Fill `out`, (4, *shape), with the gradient by a displacement of each cell, and the Gauss-Newton curvature."""
        if contrasts_agree:
            self._correlate(field, schedule.window_passes, schedule.noise_floor)
            terms = self.smooth(self._terms[0], self._terms[1], schedule.window_passes)
            self.run_kernel(sum_cell_gradients, self._fixed, self._warped, terms, self.axis_weights, out)
        else:
            self._compute_information(field)
            # The kernel computes a (f - 1/2) + b (m - 1/2) + c, so these terms pass the derivative on as f.
            self._terms[0, :3] = np.reshape([1, 0, 0.5], (3, 1, 1, 1))
            self.run_kernel(sum_cell_gradients, self._derivatives, self._warped, self._terms[0], self.axis_weights, out)

    def compute_score(self, field: Volume, contrasts_agree: bool) -> float:
        """Return the mean local correlation, or the correlation of Gaussians with the same mutual information."""
        if contrasts_agree:
            return float(np.sum(self._weigh_correlation(field) * self._correlation))
        return float(np.sqrt(1 - np.exp(-2 * max(self._compute_information(field), 0))))

    def compare_contrasts(self, field: Volume) -> tuple[float, float]:
        """Return the mean squared local correlation, and `measure_sign_agreement`."""
        weights = self._weigh_correlation(field)
        return float(np.sum(weights * self._correlation**2)), measure_sign_agreement(self._correlation, weights)

    @cached_property
    def _information(self) -> BlockInformation:
        return BlockInformation(self._fixed)

    @cached_property
    def _derivatives(self) -> Volume:
        return np.empty_like(self._fixed)

    def _weigh_correlation(self, field: Volume) -> Volume:
        """Update the correlation, and return weights that favor the fixed image's structure, the same on each call."""
        moments = self._correlate(field, DENSE.validation_window_passes, DENSE.stiff.noise_floor)
        if self._structure_weights is None:
            count = moments[0] + np.float32(1e-6)
            weights = moments[0] * weigh_structure(np.maximum(moments[3] / count - (moments[1] / count) ** 2, 0))
            self._structure_weights = weights / max(weights.sum(), 1e-30)
        return self._structure_weights

    def _warp(self, field: Volume) -> None:
        images = (self._fixed, self._moving, self._node_to_moving)
        self.run_kernel(warp_and_sum_moments, *images, field, self._warped, self._moments[0])

    def _correlate(self, field: Volume, window_passes: int, noise_floor: float) -> Volume:
        self._warp(field)
        moments = self.smooth(self._moments[0], self._moments[1], window_passes)
        self.run_kernel(
            compute_correlation_terms, moments, np.float32(noise_floor**2), self._terms[0], self._correlation
        )
        return moments

    def _compute_information(self, field: Volume) -> float:
        self._warp(field)
        return self._information.evaluate(self._warped, self._derivatives, self._terms[0, 3])
