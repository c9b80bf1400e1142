"""Array types and order statistics that the whole package uses."""

import numpy as np
from numpy.typing import NDArray

Float32Array = NDArray[np.float32]
Float64Array = NDArray[np.float64]
BoolArray = NDArray[np.bool_]
IndexArray = NDArray[np.intp]

MAD_TO_STD = 1.4826
"""The standard deviation of a normal distribution over its median absolute deviation."""
_MIDDLE_THIRD_WIDTH = 0.861
"""The width of the middle third of a normal distribution, in standard deviations."""


def compute_quantile(values: NDArray[np.floating], fraction: float) -> float:
    """Return the order statistic at `fraction` of a 1D array, without interpolation."""
    rank = int(fraction * (len(values) - 1))
    return float(np.partition(values, rank)[rank])


def find_densest_peak(values: NDArray[np.floating]) -> tuple[float, float]:
    """Return the center and standard deviation of the shortest interval that holds a third of `values`."""
    ranked = np.sort(values)
    count = len(values) // 3
    widths = ranked[count:] - ranked[: len(ranked) - count]
    return float(ranked[widths.argmin() + count // 2]), float(widths.min() / _MIDDLE_THIRD_WIDTH)


def compute_otsu_threshold(values: NDArray[np.floating]) -> float:
    """Return the threshold that maximizes the variance between two classes of a 256-bin histogram."""
    low = float(values.min())
    width = (float(values.max()) - low) / 256
    if not width:
        return low
    counts = np.bincount(np.minimum((values - low) / width, 255).astype(np.intp), minlength=256)
    bin_indices = np.arange(256)
    moments = np.cumsum(counts * (bin_indices - counts @ bin_indices / len(values)))[:-1]
    lower_counts = np.cumsum(counts)[:-1]
    return low + width * (int(np.argmax(moments**2 / (lower_counts * (len(values) - lower_counts)))) + 0.5)


def blur_histogram(counts: Float64Array, std: float) -> Float64Array:
    """Apply `scipy.ndimage.gaussian_filter1d`, which takes longer to import than a fit does."""
    radius = int(4 * std + 0.5)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / std) ** 2)
    return np.asarray(np.convolve(np.pad(counts, radius, "symmetric"), weights / weights.sum(), "valid"), np.float64)
