"""The intensity range of an image, without outliers and without padding."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ..parameters import PREPROCESSING
from .binning import Volume, compute_shrink_factors
from .pyramid import dilate_mask

_FLOAT32_LIMIT = 1e30
"""Ranges beyond this, or below its reciprocal, overflow in float32 arithmetic."""
_FLOAT64_LIMIT = 1e307
"""Differences of larger values overflow."""
_MIN_RELATIVE_RANGE = 1e-4
"""A range below this fraction of the offset keeps fewer than 1000 levels in float32."""


class ConstantImageError(InputError):
    """An image has no structure to register."""


def sample_volume(volume: NDArray[Any]) -> NDArray[np.float64]:
    """Subsample a 3D array, unless its foreground is too small for that."""
    for steps in (compute_shrink_factors(volume.shape, np.ones(3), PREPROCESSING.range_sample_count), [1, 1, 1]):
        sample = volume[tuple(slice(step // 2, None, step) for step in steps)].astype(np.float64)
        values = sample[np.isfinite(sample)]
        if len(values):
            median = np.partition(values, len(values) // 2)[len(values) // 2]
            if np.count_nonzero(values != median) >= PREPROCESSING.min_range_support:
                break
    return sample


def estimate_intensity_range(sample: NDArray[np.float64], argument_name: str) -> tuple[float, float]:
    """Return a range that contains nearly all of the foreground, however small that is, and excludes outliers."""
    values = np.sort(sample[np.isfinite(sample)])
    if not len(values) or values[0] == values[-1]:
        raise ConstantImageError(
            f"{argument_name} is constant, or has no finite voxel, in the region to register; "
            "choose another image or mask."
        )
    if max(-values[0], values[-1]) > _FLOAT64_LIMIT:
        raise InputError(f"{argument_name} ranges from {values[0]:g} to {values[-1]:g}; rescale its intensities.")
    median = float(values[len(values) // 2])

    def measure_tail(distances: NDArray[np.float64]) -> float:
        if not len(distances):
            return 0.0
        bulk, tail = (distances[int(np.ceil(q * (len(distances) - 1)))] for q in PREPROCESSING.range_quantiles)
        return min(float(tail), PREPROCESSING.max_tail_ratio * float(bulk))

    low = median - measure_tail(median - values[values < median][::-1])
    high = median + measure_tail(values[values > median] - median)
    return low, high


def exceeds_float32(low: float, high: float) -> bool:
    """Whether intensities in this range overflow, underflow or lose their contrast in float32."""
    magnitude = max(abs(low), abs(high))
    return not max(1 / _FLOAT32_LIMIT, _MIN_RELATIVE_RANGE * magnitude) < high - low < _FLOAT32_LIMIT


def find_padding_range(sample: NDArray[np.float64]) -> tuple[float, float] | None:
    """Return the interval of intensities that are padding, or None.

    Padding is a constant value in a corner that steps to a flat, dark background, as outside a CT's reconstruction
    circle. The zeros around a masked organ are not padding: they border on tissue, and move with it.
    """
    value = sample.flat[0]
    padding_mask = sample == value
    if not PREPROCESSING.min_padding_fraction < padding_mask.mean() < 1:
        return None
    valid_mask = ~padding_mask & np.isfinite(sample)
    border = sample[dilate_mask(padding_mask) & valid_mask]
    if not len(border):
        return None
    low, high = np.quantile(sample[valid_mask], [0.01, 0.99])
    background = np.median(border)
    max_spread = PREPROCESSING.max_background_spread * (high - low)
    is_background = background - low < max_spread and np.median(np.abs(border - background)) < max_spread / 2
    if not is_background or abs(value - background) < PREPROCESSING.min_padding_step * (high - low):
        return None
    # Below the background, this includes the voxels in which interpolation has mixed the two.
    return (value, background - max_spread) if value < background else (value, value)


def remove_padding(volume: NDArray[Any], padding_range: tuple[float, float]) -> Volume:
    """Replace the intensities in `padding_range` by NaN."""
    return np.where((volume >= padding_range[0]) & (volume <= padding_range[1]), np.float32(np.nan), volume)
