"""A sample's intensity scale, noise and edge strength, which need no fit."""

from dataclasses import dataclass

import numpy as np

from ...core.errors import InputError
from ...core.jit import as_float32
from ..arrays import MAD_TO_STD, Float32Array, compute_quantile
from ..parameters import INPUT, STATISTICS
from .sample import Sample


@dataclass(frozen=True)
class IntensityNormalization:
    """Maps each channel to `(value - origins) / scales`: of the order of 1, and smaller in a noisier channel."""

    origins: Float32Array
    scales: Float32Array


@dataclass(frozen=True)
class SampleStatistics:
    sample: Sample
    normalization: IntensityNormalization
    noise_std: Float32Array
    """For each channel, in normalized intensity."""
    edge_strength: Float32Array
    """For each voxel, the normalized variance among its neighbors that noise does not explain."""

    @classmethod
    def from_sample(cls, sample: Sample, offsets: Float32Array | None) -> SampleStatistics:
        """Measure a sample. `offsets` is each channel's zero of signal, or None if no bias field is estimated."""
        low, high = (
            as_float32([compute_quantile(channel, fraction) for channel in sample.values])
            for fraction in STATISTICS.intensity_quantiles
        )
        origins = low if offsets is None else offsets
        scales = np.where(high > origins, high - origins, np.abs(sample.values - origins[:, None]).max(axis=1))
        scales = np.where(scales > 0, scales, np.float32(1))
        noise_std = estimate_noise_std(sample)
        relative_noise = np.maximum(noise_std / scales, STATISTICS.min_relative_noise)
        scales = scales * relative_noise / relative_noise.min()
        # A ridge has no gradient, so the residual variance counts too, where it clearly exceeds the noise.
        residual = sample.local_variance - sample.gradient_energy - STATISTICS.noise_margin * noise_std[:, None] ** 2
        edge_strength = ((sample.gradient_energy + np.maximum(residual, 0)) / scales[:, None] ** 2).sum(axis=0)
        return cls(sample, IntensityNormalization(origins, scales), noise_std / scales, edge_strength)


def compute_homogeneity_weights(edge_strength: Float32Array) -> Float32Array:
    """Return about 1 within a tissue, and about 0 on an edge, where a voxel is a partial volume."""
    scale = np.float32(compute_quantile(edge_strength, STATISTICS.homogeneous_fraction) + 1e-6)
    return np.asarray(1 / (1 + np.square(np.minimum(edge_strength / scale, 1e6))))


def estimate_noise_std(sample: Sample) -> Float32Array:
    """Return the standard deviation of the noise in each channel."""
    return as_float32(
        [_estimate_channel_noise(*pair) for pair in zip(sample.noise, sample.gradient_energy, strict=True)]
    )


def _estimate_channel_noise(responses: Float32Array, gradient_energy: Float32Array) -> float:
    """For white noise the response is independent of the gradient, so selecting low gradients adds no bias."""
    is_finite = np.isfinite(responses)
    if not is_finite.any():
        return 0.0
    gradient_energy = gradient_energy[is_finite]
    is_homogeneous = gradient_energy <= compute_quantile(gradient_energy, STATISTICS.noise_gradient_quantile)
    return MAD_TO_STD * compute_quantile(np.abs(responses[is_finite][is_homogeneous]), 0.5)


def remove_outliers(sample: Sample) -> Sample:
    """Drop hot voxels, which would take a class of their own. They get the nearest class later."""
    is_inlier = np.ones(sample.size, bool)
    for channel in sample.values:
        low = compute_quantile(channel, STATISTICS.outlier_quantile)
        high = compute_quantile(channel, 1 - STATISTICS.outlier_quantile)
        intensity_range = max(high - low, STATISTICS.min_outlier_range * high * (low >= 0))
        if high > low:
            is_inlier &= np.abs(channel - (low + high) / 2) <= STATISTICS.outlier_distance * intensity_range
        if low > 0:
            is_inlier &= channel >= 0
    return sample if is_inlier.all() else sample.select(is_inlier)


def validate_positive(sample: Sample) -> None:
    """Refuse a sample that is too negative for a multiplicative bias field."""
    for local_mean in sample.local_mean:
        low = compute_quantile(local_mean, INPUT.negative_quantile)
        if low < min(0, -INPUT.max_negative_fraction * compute_quantile(local_mean, 0.999)):
            raise InputError(
                f"Much of image is negative (down to {low:.4g}), as in CT or z-scores, so it has no multiplicative "
                "bias field; classify it with bias=False (--no-bias)."
            )


def validate_distinct_values(sample: Sample, class_count: int, description: str) -> None:
    """Refuse a sample that cannot fill `class_count` classes. `description` names the sampled part of the image."""
    if not sample.size:
        raise InputError(f"{description} has no finite voxel; choose an image and a mask that have some in common.")
    magnitudes = np.abs(sample.values).max(axis=1)
    if (np.ptp(sample.values, axis=1) <= INPUT.min_relative_range * magnitudes).all():
        raise InputError(
            f"{description} is constant ({sample.values[0, 0]:.6g}) to five digits, so it has no classes; "
            "choose another image, or subtract that offset."
        )
    distinct_count = max(len(np.unique(channel[:1000])) for channel in sample.values)
    if distinct_count < class_count:
        distinct_count = np.unique(sample.values, axis=1).shape[1]
    if distinct_count < class_count:
        raise InputError(
            f"{description} has only {distinct_count} distinct values, but classes={class_count}; "
            f"ask for at most {distinct_count} classes."
        )
