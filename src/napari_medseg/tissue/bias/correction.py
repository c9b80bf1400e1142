"""The intensity model `image = offset + bias * signal`, and inverting it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.blocks.arrays import Array
from ...core.blocks.regions import Region
from ...core.blocks.tasks import BlockInput
from ..arrays import Float32Array, Float64Array
from ..inputs import CanonicalImage
from ..sampling.grid import GridIndices, create_dense_grid
from .field import BSplineBiasField


@dataclass(frozen=True)
class IntensityCorrection:
    """The bias fields and additive offsets of one frame, on one grid."""

    fields: tuple[BSplineBiasField, ...]
    """One for each channel, or none."""
    offsets: Float32Array
    """For each channel, the intensity at zero signal."""

    def transform_grid(self, new_to_old_index: Float64Array, shape: tuple[int, ...]) -> IntensityCorrection:
        """Express the same correction on another grid, which has `shape`."""
        return replace(self, fields=tuple(field.transform_grid(new_to_old_index, shape) for field in self.fields))

    def evaluate_bias(self, region: Region, channels: slice = slice(None)) -> Float32Array:
        """Return the fields in a (z, y, x) region, as (channel, z, y, x)."""
        return self._evaluate_grid(create_dense_grid(region), channels)

    def _evaluate_grid(self, grid: GridIndices, channels: slice) -> Float32Array:
        fields = self.fields[channels]
        if len(fields) == 1:
            return fields[0].evaluate_grid(grid)[None]
        if fields:
            return np.stack([field.evaluate_grid(grid) for field in fields])
        return np.ones((len(self.offsets[channels]), *map(len, grid)), np.float32)

    def correct_block(self, region: Region, block: NDArray[Any], channels: slice = slice(None)) -> Float32Array:
        """Return `(block - offset) / bias + offset` for a (channel, z, y, x) block."""
        return self.correct_grid(create_dense_grid(region), block, channels)

    def correct_grid(self, grid: GridIndices, block: NDArray[Any], channels: slice = slice(None)) -> Float32Array:
        """As `correct_block`, for the values at the points of `grid`."""
        offsets = self.offsets[channels, None, None, None]
        values = self._evaluate_grid(grid, channels)
        with np.errstate(over="ignore"):
            np.divide(block - offsets if offsets.any() else block, values, out=values, dtype=np.float32)
        if offsets.any():
            values += offsets
        return values


def create_bias_array(corrections: Sequence[IntensityCorrection], inputs: CanonicalImage) -> Array:
    """Create the canonical array of the bias fields, given a correction for each frame."""
    return inputs.create_array(partial(_compute_bias_block, corrections), [], inputs.channel_count, np.float32)


def create_corrected_array(corrections: Sequence[IntensityCorrection], inputs: CanonicalImage) -> Array:
    """Create the canonical array of the corrected intensities, given a correction for each frame."""
    function = partial(_compute_corrected_block, corrections)
    return inputs.create_array(function, [BlockInput(inputs.values)], inputs.channel_count, np.float32)


def _compute_bias_block(corrections: Sequence[IntensityCorrection], region: Region) -> Float32Array:
    return corrections[region[0].start].evaluate_bias(region[2:], region[1])[None]


def _compute_corrected_block(
    corrections: Sequence[IntensityCorrection], region: Region, block: NDArray[Any]
) -> Float32Array:
    return corrections[region[0].start].correct_block(region[2:], block[0], region[1])[None]
