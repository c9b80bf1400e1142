"""Recognizing a background in one channel: a dark peak of the histogram, or noise of any mean."""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy import ndimage

from ..arrays import MAD_TO_STD, BoolArray, compute_otsu_threshold, compute_quantile, find_densest_peak
from ..parameters import FOREGROUND
from ..sampling.grid import compute_border_mask, list_thick_axes
from ..sampling.sample import Sample

_RAYLEIGH_MEAN_OVER_STD = 1.913


@dataclass(frozen=True)
class Border:
    """The outermost voxels of a sample."""

    axis_masks: list[BoolArray]
    """For each axis that has an interior, the voxels at the ends of the sample along it."""

    @classmethod
    def from_sample(cls, sample: Sample, width: int = 1) -> Border:
        axes = list_thick_axes(sample.mask.shape)
        masks = [sample.gather_from_grid(compute_border_mask(sample.mask, [axis], width)) for axis in axes]
        return cls(masks or [np.zeros(sample.size, bool)])

    @property
    def mask(self) -> BoolArray:
        return np.asarray(np.logical_or.reduce(self.axis_masks))

    def is_filled_by(self, selected: BoolArray) -> bool:
        """Whether `selected` fills most of the border along two axes. A slab's third axis cuts through the object."""
        fractions = sorted(float(selected[mask].mean()) for mask in self.axis_masks)
        return bool(np.mean(fractions[-2:]) >= FOREGROUND.min_surrounding_fraction)


@dataclass(frozen=True)
class DarkBackground:
    level: float
    noise_std: float
    contrast: float
    """The median of the foreground minus `level`."""
    peak_std: float
    """The standard deviation of its local means."""
    max_threshold: float
    """Otsu's threshold."""
    is_uniform: bool
    """Whether noise explains its variation, or that is negligible beside `contrast`."""

    @property
    def is_noisy(self) -> bool:
        """Whether a threshold above all of its noise would cut into dark tissue."""
        return FOREGROUND.noise_margin * self.noise_std > FOREGROUND.max_relative_threshold * self.contrast

    @property
    def mean_threshold(self) -> float:
        """The highest local mean that counts as background."""
        return self.compute_threshold(FOREGROUND.noise_margin * self.peak_std)

    def compute_threshold(self, margin: float) -> float:
        """Return the intensity `margin` above the background, within the limits that the foreground sets."""
        return min(self.max_threshold, self.level + max(margin, FOREGROUND.min_relative_threshold * self.contrast))

    def estimate_offset(self) -> float:
        """Return the intensity at zero signal, given that the air of a magnitude image has a Rayleigh distribution."""
        return max(self.level - _RAYLEIGH_MEAN_OVER_STD * self.noise_std, 0.0)


def find_dark_background(
    sample: Sample, channel_index: int, border: Border, zero_level: float | None, *, is_cut_out: bool
) -> DarkBackground | None:
    """Find a narrow, dark histogram peak that surrounds the rest, whatever its intensity.

    Parameters
    ----------
    sample
        The frame without its padding.
    channel_index
        The channel to examine.
    border
        That of `sample`.
    zero_level
        The intensity at zero signal, if it is known. A peak close to it need not surround the object.
    is_cut_out
        Whether padding follows an irregular outline. A thin dark layer within it is then tissue, such as the CSF
        around a stripped brain.
    """
    values = sample.values[channel_index]
    means = sample.local_mean[channel_index]
    border_mask = border.mask
    if not border_mask.any():
        return None
    # A few hot voxels must not set the range, but an object may fill only a thousandth of the image.
    rank = min(FOREGROUND.hot_voxel_count, len(means) // 4) + 1
    split = compute_otsu_threshold(np.minimum(means, np.partition(means, -rank)[-rank]))
    is_dark = means <= split
    if is_dark.all() or is_dark[border_mask].mean() < FOREGROUND.min_dark_border_fraction:
        return None
    # Beside something as bright as fat, most tissue is dark too, but little of it lies on the border.
    level, peak_std = find_densest_peak(means[is_dark & border_mask])
    peak_top = level + FOREGROUND.peak_width * peak_std
    if peak_top >= split:
        return None
    in_border_peak = border_mask & (means <= peak_top)
    noise_std = MAD_TO_STD * float(np.median(np.abs(values[in_border_peak] - level)))
    noise_top = level + FOREGROUND.noise_margin * noise_std
    foreground_level = float(np.median(means[means > min(split, noise_top)]))
    contrast = foreground_level - level
    background = DarkBackground(level, noise_std, contrast, peak_std, split, is_uniform=True)

    is_background = means <= background.mean_threshold
    max_ratio = FOREGROUND.max_cut_out_level if is_cut_out else FOREGROUND.max_air_level
    is_near_zero = zero_level is not None and level - zero_level <= max_ratio * (foreground_level - zero_level)
    if not is_near_zero:
        may_be_tissue = zero_level is not None and (
            peak_std > FOREGROUND.max_relative_peak_std * contrast
            or (is_cut_out and _is_thin_layer(sample, is_background))
        )
        if may_be_tissue or not border.is_filled_by(is_background):
            return None
    white_noise_std = np.sqrt(np.median(sample.local_variance[channel_index][in_border_peak]).clip(0))
    variation = float(means[is_background].std())
    is_uniform = variation <= max(white_noise_std, FOREGROUND.max_uniform_variation * contrast)
    return replace(background, is_uniform=bool(is_uniform))


def _is_thin_layer(sample: Sample, is_background: BoolArray) -> bool:
    """Whether nearly all of the background lies close to the foreground."""
    steps = sample.gather_from_grid(ndimage.distance_transform_cdt(~sample.scatter_to_grid(~is_background), "taxicab"))
    is_distant = steps > FOREGROUND.max_layer_thickness * max(sample.mask.shape)
    return bool(is_distant.mean() < FOREGROUND.min_air_fraction)


def find_noise_background(sample: Sample, channel_index: int, border: Border) -> float | None:
    """Return the local variance above which a voxel is noise, if strong noise surrounds a much smoother object.

    The air of a ratio image, such as MP2RAGE or a parameter map, is such noise.
    """
    responses = np.abs(sample.noise[channel_index])
    variance = sample.local_variance[channel_index]
    has_response = np.isfinite(responses)
    if not (is_measured := has_response & border.mask).any():
        return None
    border_variance = compute_quantile(variance[is_measured], 0.5)
    max_variance = FOREGROUND.max_relative_variance * border_variance
    is_smooth = variance < max_variance
    if (is_smooth & has_response).mean() < FOREGROUND.min_smooth_fraction or not border.is_filled_by(~is_smooth):
        return None
    # The noise kernel cancels anatomy, so the edges along a stripped brain's outline do not pass for noise.
    border_noise = MAD_TO_STD * compute_quantile(responses[is_measured], 0.5)
    object_noise = MAD_TO_STD * compute_quantile(responses[is_smooth & has_response], 0.5)
    means = sample.local_mean[channel_index][is_smooth]
    object_range = compute_quantile(means, 0.98) - compute_quantile(means, 0.02)
    min_noise = max(
        FOREGROUND.min_noise_ratio * object_noise,
        FOREGROUND.min_relative_noise * object_range,
        FOREGROUND.min_white_fraction * np.sqrt(border_variance),
    )
    return max_variance if border_noise > min_noise else None


def find_smooth_cells(sample: Sample, channel_index: int, border: Border) -> BoolArray:
    """Return the grid points around which the noise is well below the border's. Edges hardly affect this measure."""
    responses = np.abs(sample.noise[channel_index])
    has_response = np.isfinite(responses)
    limit = FOREGROUND.max_relative_response * responses[has_response & border.mask].mean()
    excess = sample.scatter_to_grid(np.where(has_response, responses - limit, 0))
    window = FOREGROUND.response_windows[min(sample.mask.shape) > 1]
    return np.asarray(sample.mask & (ndimage.uniform_filter(excess, window, mode="nearest") < -1e-6 * limit))
