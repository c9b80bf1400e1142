"""Local mutual information as a function of a B-spline's coefficients.

The points form a grid along the spline's axes, so the displacement and its gradient are three small matrix products
each. Each block of the grid has its own histogram, so a bias field is not mistaken for a deformation.
"""

import itertools
from collections.abc import Sequence

import numpy as np

from ...core.affines import FloatArray
from ...core.jit import as_float32
from ...core.splines import multiply_along_axes
from ...core.threads import map_parallel
from ..parameters import METRIC
from ..preprocessing.binning import Volume
from ..preprocessing.image_pair import NormalizedImagePair
from ..preprocessing.pyramid import PyramidLevel
from ..transforms.control_grid import ControlPointGrid
from .mutual_information import (
    add_to_histogram,
    compute_bin_indices,
    compute_mutual_information,
    compute_point_gradients,
    create_histogram,
    interpolate_with_gradient,
)
from .objective import interpolate_level


class LocalMutualInformation:
    """The mean of the metric over blocks, at one resolution, on a grid of at most `max_point_count` points."""

    def __init__(
        self,
        pair: NormalizedImagePair,
        fixed_to_moving: FloatArray,
        grid: ControlPointGrid,
        resolution: float,
        max_point_count: int,
        bin_count: int | None = None,
        is_normalized: bool = False,
    ) -> None:
        fixed, moving = map_parallel(lambda pyramid: pyramid.compute_level(resolution), (pair.fixed, pair.moving))
        self._moving = moving.volume
        self._to_index = np.linalg.solve(moving.affine, fixed_to_moving)
        self.is_normalized = is_normalized
        self.resolution = resolution
        self.scale = METRIC.normalized_scale if is_normalized else 1.0
        """The size of this metric's changes, relative to those of mutual information."""
        extents = grid.high - grid.low
        spacing = METRIC.block_point_spacing * resolution
        while np.prod(np.maximum(extents / spacing, 1)) > max_point_count:
            spacing *= 1.05
        rng = np.random.default_rng(0)
        counts = np.ceil(extents / spacing).clip(1).astype(int)
        axes = [
            low + (np.arange(count) + rng.uniform(0.2, 0.8, count)) * extent / count
            for low, extent, count in zip(grid.low, extents, counts, strict=True)
        ]
        side = METRIC.block_sides[pair.is_planar]
        block_axes = itertools.product(*(np.array_split(axis, max(1, round(len(axis) / side))) for axis in axes))
        foreground = pair.fixed.foreground.create_indicator()
        blocks = map_parallel(lambda positions: _Block(positions, grid, fixed, foreground, bin_count), block_axes)
        self._blocks = [block for block in blocks if block.point_count >= METRIC.min_block_point_count]
        self.point_count = sum(block.point_count for block in self._blocks)

    def __call__(self, coefficients: FloatArray) -> tuple[float, FloatArray]:
        """Return the metric and its gradient by `coefficients`."""
        arguments = (as_float32(coefficients), self._moving, self._to_index, self.is_normalized)
        terms = map_parallel(lambda block: block.evaluate(*arguments), self._blocks)
        total_count = max(sum(count for _, count, _ in terms), 1)
        value = 0.0
        index_gradient = np.zeros_like(coefficients)
        for block, (block_value, count, gradient) in zip(self._blocks, terms, strict=True):
            value += count / total_count * block_value
            index_gradient[block.support] += count / total_count * gradient
        return value, np.tensordot(self._to_index[:3, :3].T, index_gradient, 1)


class _Block:
    """One block of the grid, restricted to the fixed foreground."""

    def __init__(
        self,
        axes: Sequence[FloatArray],
        grid: ControlPointGrid,
        fixed: PyramidLevel,
        foreground: PyramidLevel,
        bin_count: int | None,
    ) -> None:
        bases = grid.compute_bases(axes)
        active_columns = [np.flatnonzero(basis.any(axis=0)) for basis in bases]
        self.support = (slice(None), *(slice(columns[0], columns[-1] + 1) for columns in active_columns))
        self._bases = [as_float32(basis[:, span]) for basis, span in zip(bases, self.support[1:], strict=True)]
        self._shape = (3, *map(len, axes))
        points = np.stack(np.meshgrid(*map(as_float32, axes), indexing="ij")).reshape(3, -1)
        values = interpolate_level(fixed, points)[0]
        self._selected = np.flatnonzero(~np.isnan(values) & ~(interpolate_level(foreground, points)[0] < 0.5))
        self.point_count = len(self._selected)
        default_bin_count = np.sqrt(self.point_count / (2 * METRIC.samples_per_joint_bin))
        self._bin_count = bin_count or int(np.clip(default_bin_count, METRIC.bin_range[0], METRIC.max_block_bin_count))
        self._points = points.take(self._selected, axis=1)
        self._bin_indices = compute_bin_indices(values[self._selected], self._bin_count)

    def evaluate(
        self, coefficients: Volume, moving: Volume, to_index: FloatArray, is_normalized: bool
    ) -> tuple[float, float, Volume]:
        """Return the metric, the number of overlapping points, and the gradient by the coefficients in `support`."""
        displacements = multiply_along_axes(self._bases, coefficients[self.support]).reshape(3, -1)
        samples = np.empty((4, self.point_count), np.float32)
        histogram = create_histogram(self._bin_count)
        derivatives = create_histogram(self._bin_count)
        interpolate_with_gradient(moving, to_index, self._points + displacements.take(self._selected, axis=1), samples)
        add_to_histogram(self._bin_indices, samples[0], histogram)
        value, count = compute_mutual_information(histogram, is_normalized, derivatives)
        compute_point_gradients(self._bin_indices, derivatives, samples)
        gradients = np.zeros(self._shape, np.float32)
        for component, values in zip(gradients.reshape(3, -1), samples[1:], strict=True):
            component[self._selected] = values
        return value, count, multiply_along_axes([basis.T for basis in self._bases], gradients)
