"""The rule that decides, for any voxel, whether it belongs to the foreground."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.blocks.regions import Region, pad_region
from ..arrays import BoolArray, Float32Array, Float64Array
from ..bias.correction import IntensityCorrection
from ..inputs import pad_with_nan
from ..sampling.grid import GridIndices, create_dense_grid
from ..sampling.neighbors import Neighborhood, compute_block_differences
from ..sampling.sample import Sample
from .padding import match_values

INTERIOR = np.uint8(1)
"""A cell that the object encloses: its voxels are foreground even if they look like background."""
EXTERIOR = np.uint8(2)
"""A cell far from the object: its voxels are background even if noise makes them look otherwise."""
NEAR_PADDING = np.uint8(4)
"""A cell in which `local_padding` is padding, and not tissue that happens to have that value."""


@dataclass(frozen=True, kw_only=True)
class Foreground:
    """A voxel is foreground unless it is padding, or looks like the background outside the object's interior."""

    global_padding: Float32Array
    """(value, channel): padding wherever it occurs."""
    local_padding: Float32Array
    """(value, channel): padding within the range of the tissues."""
    thresholds: Float32Array | None
    """For each channel, the highest intensity of a dark background."""
    max_variance: tuple[int, float] | None
    """A channel's index, and the local variance above which it is a noise background."""
    cell_flags: NDArray[np.uint8]
    cell_edges: list[Float64Array]
    """The continuous indices between the cells, along each axis of the fitted grid."""
    index_to_fitted: Float64Array
    correction: IntensityCorrection | None = None
    """Is applied before `thresholds`, for a background that shares the bias field."""

    @property
    def has_background(self) -> bool:
        """Whether the object lies in air, rather than filling the image or having been cut out of it."""
        return self.thresholds is not None or self.max_variance is not None

    def transform_grid(self, new_to_old_index: Float64Array, shape: tuple[int, ...]) -> Foreground:
        """Express the same rule on another grid, which has `shape`."""
        correction = self.correction and self.correction.transform_grid(new_to_old_index, shape)
        return replace(self, index_to_fitted=self.index_to_fitted @ new_to_old_index, correction=correction)

    def compute_block_mask(self, channels: NDArray[Any], region: Region, neighborhood: Neighborhood) -> BoolArray:
        """Classify a (channel, z, y, x) block. With `max_variance`, its margin of one radius is only approximate."""
        variance = None
        if self.max_variance is not None:
            channel = channels[self.max_variance[0]][None]
            valid_mask = ~match_values(channels, self.global_padding)
            padded = pad_with_nan(channel, region, pad_region(region, neighborhood.radius), valid_mask)
            mean, mean_square = compute_block_differences(padded, neighborhood, np.ones_like(valid_mask))
            variance = (mean_square - mean * mean).reshape(valid_mask.shape)
        return self._compute_mask(channels, variance, create_dense_grid(region))

    def compute_sample_mask(self, sample: Sample) -> BoolArray:
        """Classify the voxels of a sample of the fitted grid."""
        channels = np.stack([sample.scatter_to_grid(channel) for channel in sample.values])
        variance = self.max_variance and sample.scatter_to_grid(sample.local_variance[self.max_variance[0]])
        return sample.gather_from_grid(self._compute_mask(channels, variance, sample.grid))

    def _compute_mask(self, channels: NDArray[Any], variance: Float32Array | None, grid: GridIndices) -> BoolArray:
        mask = np.ones(channels.shape[1:], bool)
        if self.max_variance is not None and variance is not None:
            mask = variance < self.max_variance[1]
        elif self.thresholds is not None:
            corrected = channels if self.correction is None else self.correction.correct_grid(grid, channels)
            mask = corrected[0] > self.thresholds[0]
            for channel, threshold in zip(corrected[1:], self.thresholds[1:], strict=True):
                mask |= channel > threshold
        if used_flags := np.bitwise_or.reduce(self.cell_flags, axis=None):
            flags = self._look_up_flags(grid)
            mask |= (flags & INTERIOR).view(bool)
            if used_flags & EXTERIOR:
                mask &= (flags & EXTERIOR) == 0
            if used_flags & NEAR_PADDING:
                mask &= ((flags & NEAR_PADDING) == 0) | ~match_values(channels, self.local_padding)
        if len(self.global_padding):
            mask &= ~match_values(channels, self.global_padding)
        return mask

    def _look_up_flags(self, grid: GridIndices) -> NDArray[np.uint8]:
        axes = np.ix_(*grid)
        z, y, x = (
            np.searchsorted(
                edges, sum(factor * axis for factor, axis in zip(row, axes, strict=False) if factor) + row[3]
            )
            for edges, row in zip(self.cell_edges, self.index_to_fitted, strict=False)
        )
        if all(cells.shape == axis.shape for cells, axis in zip((z, y, x), axes, strict=True)):
            # Far faster than one index for all axes.
            return np.asarray(self.cell_flags.take(z.ravel(), 0).take(x.ravel(), 2).take(y.ravel(), 1))
        return np.asarray(self.cell_flags[z, y, x])
