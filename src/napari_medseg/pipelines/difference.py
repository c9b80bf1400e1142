"""The difference between registered visits."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..core.blocks.regions import compute_bounding_box, get_region_shape
from ..core.image import Image
from .parameters import DIFFERENCE
from .volumes import Volume, compute_local_mean


def compute_differences(corrected: Image, labels: Image, reference: int, match_intensities: bool) -> Image:
    """Subtract frame `reference` from each frame of `corrected`, where `labels` gives all frames a class."""
    mask = np.asarray(labels.data).all(axis=0)
    frames = np.asarray(corrected.data).reshape(corrected.shape[0], -1, *mask.shape)
    differences = np.zeros_like(frames)
    for index, channel in np.ndindex(frames.shape[:2]):
        values = frames[index, channel]
        baseline = frames[reference, channel]
        if match_intensities and index != reference:
            values = values / _estimate_relative_gain(values, baseline, mask, corrected.spacing)
        np.subtract(values, baseline, out=differences[index, channel], where=mask)
    return corrected.with_data(differences.reshape(corrected.shape))


def _estimate_relative_gain(
    values: Volume, baseline: Volume, mask: NDArray[np.bool_], spacing: NDArray[np.float64]
) -> Volume:
    """Return the smooth part of `values / baseline`: the scanner's gain, and what remains of both bias fields."""
    length = (get_region_shape(compute_bounding_box(mask)) * spacing).max()
    std = DIFFERENCE.gain_std * length
    steps = np.maximum(std / DIFFERENCE.points_per_std / spacing, 1).astype(int)
    key = tuple(slice(None, None, step) for step in steps)
    is_positive = mask[key] & (values[key] > 0) & (baseline[key] > 0)
    if not is_positive.any():
        return np.ones_like(values)
    log_ratios = np.zeros(is_positive.shape, np.float32)
    log_ratios[is_positive] = np.log(values[key][is_positive] / baseline[key][is_positive])
    deviations = np.abs(log_ratios - np.median(log_ratios[is_positive]))
    # Voxels that have changed must not count as gain.
    is_unchanged = is_positive & (deviations <= np.quantile(deviations[is_positive], DIFFERENCE.unchanged_fraction))
    gains = np.exp(compute_local_mean(log_ratios, is_unchanged, std / (steps * spacing)))
    return np.asarray(ndimage.affine_transform(gains, np.diag(1 / steps), 0, values.shape, order=1, mode="nearest"))
