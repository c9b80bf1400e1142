"""The coarse image on which a head is recognized and its pose is found."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...core.blocks.regions import compute_bounding_box, get_region_shape
from ...core.image import Image
from ..parameters import AFFINE, HEAD_MODEL, RECOGNITION
from ..volumes import compute_local_mean, crop_image, downsample_image, fill_holes, resample_volume, scale_world

_BACKGROUND_QUANTILE = 0.05
_UNITLESS_AXIS_LENGTH = 64
"""Coarse voxels along the longest side of an image whose scale is not known yet."""


@dataclass(frozen=True, eq=False)
class CoarseScan:
    """One channel at about 4 standard mm, divided by its local mean. It is NaN where there is no data."""

    image: Image
    """Its world is that of the input multiplied by `scale`."""
    foreground: NDArray[np.bool_]
    """With gaps such as the skull closed."""
    scale: float
    radius: float
    """Of the largest ball in `foreground`, in standard mm. The border of the data does not limit it."""
    is_stripped: bool
    """Whether exact zeros surround the foreground."""
    is_magnitude: bool
    """Whether the intensities are hardly negative."""

    @classmethod
    def from_volume(cls, volume: Image, scale: float | None) -> CoarseScan | None:
        """`scale` is the length of the unit of `volume` in standard mm. If None, the foreground's size gives it.

        Returns None if there is no foreground.
        """
        extent = (volume.shape * volume.spacing).max()
        working_scale = scale or HEAD_MODEL.coarse_spacing * _UNITLESS_AXIS_LENGTH / extent
        coarse = downsample_image(scale_world(volume, working_scale), HEAD_MODEL.coarse_spacing)
        values = np.nan_to_num(coarse.data, posinf=0, neginf=0)
        if min(values.shape) < 2 or values.min() == values.max():
            return None
        low = float(np.quantile(values, _BACKGROUND_QUANTILE))
        is_magnitude = bool(low >= -RECOGNITION.max_negative_fraction * values.max())
        if low > AFFINE.foreground_threshold * values.mean():  # there is no dark background
            values[_find_noise(scale_world(volume, working_scale), coarse)] = np.finfo(np.float32).tiny
        coarse = crop_image(coarse.with_data(values), compute_bounding_box(values != 0))  # padding is no data
        is_zero = coarse.data == 0
        values = coarse.data - np.quantile(coarse.data, _BACKGROUND_QUANTILE)  # Rician noise raises the background
        if min(values.shape) < 2 or not (is_bright := values > values.mean()).any():
            return None
        is_signal = values > AFFINE.background_threshold * values[is_bright].mean()
        values /= compute_local_mean(values, is_signal, AFFINE.flattening_std / coarse.spacing)
        foreground = ndimage.binary_opening(values > AFFINE.foreground_threshold)
        if not foreground.any():
            return None
        dilated = ndimage.binary_dilation(foreground, iterations=2)
        surroundings = ndimage.binary_dilation(dilated) & ~dilated
        foreground = fill_holes(dilated)
        is_stripped = bool(is_zero[surroundings].sum() >= AFFINE.stripped_fraction * surroundings.sum())
        if not is_stripped:
            values[is_zero] = np.nan  # these zeros pad a field of view, and do not show a surface
        depths = ndimage.distance_transform_edt(foreground | np.isnan(values), coarse.spacing)[foreground]
        radius = max(float(depths.max() - 1.5 * HEAD_MODEL.coarse_spacing), HEAD_MODEL.coarse_spacing)
        width = np.median(get_region_shape(compute_bounding_box(foreground)) * coarse.spacing)
        factor = 1.0 if scale else float(RECOGNITION.typical_width / width)
        return cls(
            scale_world(coarse.with_data(values), factor),
            foreground,
            working_scale * factor,
            radius * factor,
            is_stripped,
            is_magnitude,
        )


def _find_noise(volume: Image, coarse: Image) -> NDArray[np.bool_]:
    """Return the voxels of `coarse` that hold full-range noise, as the air in an MP2RAGE ratio image does."""
    steps = np.rint(coarse.spacing / volume.spacing).astype(int).tolist()
    starts = np.eye(3, dtype=int)[volume.spacing.argmin()].tolist()
    first = volume.subsample(steps).load()
    second = volume.subsample(steps, starts).load()
    overlap = tuple(slice(length) for length in second.shape)
    differences = np.nan_to_num(np.abs(np.subtract(first.data[overlap], second.data, dtype=np.float32)), posinf=0)
    roughness = resample_volume(first.with_data(ndimage.median_filter(differences, 3)), coarse, fill=np.inf)
    roughness = ndimage.uniform_filter(np.minimum(roughness / np.nanmean(coarse.data), 1), 3)
    # In a magnitude image, however noisy, the air is no rougher than the tissue.
    tissue_roughness = np.quantile(roughness, _BACKGROUND_QUANTILE)
    return np.asarray(roughness > max(AFFINE.min_noise_roughness, AFFINE.min_roughness_ratio * tissue_roughness))
