"""The spatial regularization weight alpha, and estimating it from the noise."""

from dataclasses import dataclass

import numpy as np

from ..arrays import Float32Array
from ..parameters import SMOOTHING
from ..sampling.sample import Sample
from ..sampling.statistics import SampleStatistics, estimate_noise_std
from .cmeans import DataTerm
from .initialization import Initialization


@dataclass(frozen=True)
class Smoothing:
    """Alpha is `constant_term + noise_term / b²`: the noise is uniform, so it matters most where b is low."""

    constant_term: float
    noise_term: float = 0.0

    def __bool__(self) -> bool:
        return bool(self.constant_term or self.noise_term)

    def compute_alpha(self, bias_values: Float32Array) -> float | Float32Array:
        if not self.noise_term:
            return self.constant_term
        alpha = self.constant_term + self.noise_term / np.square(bias_values).mean(axis=0)
        return np.asarray(np.clip(alpha, 0, SMOOTHING.max_alpha))


def estimate_smoothing(
    statistics: SampleStatistics, finest_sample: Sample, bias_values: Float32Array, initialization: Initialization
) -> Smoothing:
    """Choose alpha from the variance of the two least separable classes, relative to their gap.

    Alpha is reduced where a voxel differs from its neighbors by anatomy and not by noise, as in a coarse image.
    `finest_sample` has voxels of the size that will be labeled.
    """
    scales = statistics.normalization.scales
    centers = initialization.centers
    labels = initialization.labels
    noise_std = estimate_noise_std(finest_sample) / scales
    first, second = np.triu_indices(len(centers), 1)
    gaps = centers[first] - centers[second]
    discriminant_axes = gaps / (np.square(gaps).sum(axis=1, keepdims=True) + 1e-20)
    pair_index = np.argmax(np.square(discriminant_axes) @ np.square(noise_std))
    axis = discriminant_axes[pair_index].astype(np.float32)

    corrected = DataTerm.from_statistics(statistics, 0).smoothed_intensity / bias_values
    residuals = axis @ corrected - (centers @ axis).astype(np.float32).take(labels)
    excess_variance = np.square(residuals) - np.square(axis * statistics.noise_std) @ np.square(1 / bias_values)
    is_in_pair = (labels == first[pair_index]) | (labels == second[pair_index])
    weights = np.square(initialization.homogeneity_weights) * is_in_pair
    tissue_variance = max(float(weights @ excess_variance / (weights.sum() + 1e-20)), 0)

    limit = SMOOTHING.max_neighbor_difference
    differences = np.clip(finest_sample.mean_difference / scales[:, None], -limit, limit)
    noise_fraction = min(np.square(noise_std).sum() / (np.square(differences).mean(axis=1).sum() + 1e-20), 1)
    factor = noise_fraction / SMOOTHING.reference_noise_std**2
    smoothing = Smoothing(
        constant_term=float((tissue_variance - SMOOTHING.tissue_std_tolerance**2) * factor),
        noise_term=float(np.square(axis * noise_std).sum() * factor),
    )
    return smoothing if np.mean(smoothing.compute_alpha(bias_values)) >= SMOOTHING.min_alpha else Smoothing(0.0)
