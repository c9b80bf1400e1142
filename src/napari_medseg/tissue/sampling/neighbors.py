"""Weighted moments of the differences between a voxel and its neighbors."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from ...core.jit import as_float32, kernel
from ..arrays import BoolArray, Float32Array, Float64Array, IndexArray
from ..parameters import SAMPLING


@dataclass(frozen=True)
class Neighborhood:
    """The weights of a voxel's neighbors. They fall with the world distance, so thick slices are not mixed."""

    weights: Float32Array
    """With an odd length on each axis, a sum of 1, and 0 at the center."""

    @classmethod
    def from_grid(cls, spacing: Float64Array, shape: tuple[int, ...], width: int) -> Neighborhood:
        steps = np.where(np.array(shape) > 1, spacing, np.inf)
        return cls._from_steps(tuple((steps / steps.min()).tolist()), width)

    @classmethod
    @lru_cache  # each block and tile asks again, and its kernels are cached on the instance
    def _from_steps(cls, relative_steps: tuple[float, ...], width: int) -> Neighborhood:
        offsets = np.arange(width) - width // 2
        weights: Float64Array = np.ones(())
        for step in relative_steps:
            axis_weights = np.exp(-0.5 * (offsets * min(step, 1e3) / (SAMPLING.neighbor_std * (width // 2))) ** 2)
            weights = np.multiply.outer(weights, axis_weights[axis_weights >= SAMPLING.min_neighbor_weight])
        weights[tuple(length // 2 for length in weights.shape)] = 0
        return cls(as_float32(weights / weights.sum()))

    @cached_property
    def radius(self) -> tuple[int, ...]:
        return tuple(length // 2 for length in self.weights.shape)

    @cached_property
    def noise_kernel(self) -> Float32Array:
        """The product of second differences along each axis. It cancels anatomy, and keeps white noise's variance."""
        weights = np.ones(())
        for radius in self.radius:
            weights = np.multiply.outer(weights, np.pad([1.0, -2.0, 1.0], radius - 1) if radius else [1.0])
        return as_float32(weights / np.linalg.norm(weights))

    @cached_property
    def gradient_kernels(self) -> list[Float32Array]:
        """The derivative along each axis, scaled so that its square is the variance that it gives the neighbors."""
        offsets = np.indices(self.weights.shape) - np.reshape(self.radius, (3, 1, 1, 1))
        return [
            as_float32(self.weights * axis_offsets / np.sqrt(np.sum(self.weights * axis_offsets**2)))
            for axis_offsets in offsets
            if axis_offsets.any()
        ]


def compute_moments(
    padded: Float32Array, weights: Float32Array, axis_indices: list[IndexArray], mask: BoolArray
) -> Float32Array:
    """Sum w, w d and w d² over each selected voxel's neighbors, where d is their difference from the voxel.

    Parameters
    ----------
    padded
        One channel, (z, y, x), with a halo of the kernel's radius, and NaN at invalid voxels.
    weights
        The kernel w.
    axis_indices
        The grid's indices along each axis, not counting the halo.
    mask
        The selected points of that grid.

    Returns
    -------
    ndarray of shape (3, selected voxel), in C order.
    """
    sums = np.empty((3, np.count_nonzero(mask)), np.float32)
    planes, rows, columns = (np.array(indices, np.intp) for indices in axis_indices)
    _accumulate_moments(padded, weights, planes, rows, columns, np.require(mask, requirements=["C", "W"]), sums)
    return sums


@kernel
def _accumulate_moments(
    padded: Float32Array,
    weights: Float32Array,
    planes: IndexArray,
    rows: IndexArray,
    columns: IndexArray,
    mask: BoolArray,
    out: Float32Array,
) -> None:
    depth, height, width = weights.shape
    row_sums = np.empty((3, padded.shape[2]), np.float32)
    zeroth, first, second = row_sums[0], row_sums[1], row_sums[2]
    zero = np.float32(0)
    out_index = 0
    for i in range(len(planes)):
        for j in range(len(rows)):
            row_mask = mask[i, j]
            low, high = 0, len(columns)
            while low < high and not row_mask[low]:
                low += 1
            while low < high and not row_mask[high - 1]:
                high -= 1
            if low == high:
                continue
            # Contiguous runs of a row, which the compiler vectorizes.
            start = columns[low]
            length = columns[high - 1] + 1 - start
            center = padded[planes[i] + depth // 2, rows[j] + height // 2, start + width // 2 :]
            for x in range(length):
                zeroth[x] = first[x] = second[x] = zero
            for dz in range(depth):
                for dy in range(height):
                    for dx in range(width):
                        weight = weights[dz, dy, dx]
                        if weight == 0:
                            continue
                        neighbor = padded[planes[i] + dz, rows[j] + dy, start + dx :]
                        for x in range(length):
                            difference = neighbor[x] - center[x]
                            is_valid = difference == difference
                            valid_weight = weight if is_valid else zero
                            difference = difference if is_valid else zero
                            zeroth[x] += valid_weight
                            first[x] += valid_weight * difference
                            second[x] += valid_weight * difference * difference
            for k in range(low, high):
                if row_mask[k]:
                    x = columns[k] - start
                    out[0, out_index], out[1, out_index], out[2, out_index] = zeroth[x], first[x], second[x]
                    out_index += 1


def normalize_moments(sums: Float32Array) -> tuple[Float32Array, Float32Array]:
    """Convert the result of `compute_moments` to the mean difference and the mean squared difference."""
    total_weight: Float32Array = np.maximum(sums[..., 0, :], np.float32(1e-20))
    return np.divide(sums[..., 1, :], total_weight), np.divide(sums[..., 2, :], total_weight)


def compute_block_differences(
    padded: Float32Array, neighborhood: Neighborhood, mask: BoolArray
) -> tuple[Float32Array, Float32Array]:
    """Return the mean and mean squared neighbor difference, (channel, voxel), at all voxels of `mask`."""
    axis_indices = [np.arange(length) for length in mask.shape]
    sums = [compute_moments(channel, neighborhood.weights, axis_indices, mask) for channel in padded]
    return normalize_moments(np.stack(sums))
