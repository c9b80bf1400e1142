"""Fuzzy c-means with a neighborhood term: the objective, and the updates that lower it.

    J = sum_k w_k sum_i u_ik^m [(y_k - b_k c_i)^2 + alpha * mean_r (y_r - b_k c_i)^2] / (1 + alpha) + roughness(b)

y is the intensity, b the bias field, c a class center, u a membership, w a voxel weight, and r runs over the neighbors
of voxel k. Completing the square turns the bracket into (smoothed_intensity_k - b_k c_i)^2 + distance_offset_k, so one
pass over the neighbors serves every class and iteration. Arrays are (channel, voxel), (class, voxel) or
(class, channel).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...core.jit import as_float32, kernel
from ...core.progress import report_progress
from ..arrays import Float32Array, Float64Array
from ..parameters import CLUSTERING, SMOOTHING
from ..sampling.statistics import IntensityNormalization, SampleStatistics

_MIN_DISTANCE = np.float32(1e-12)


@dataclass(frozen=True)
class DataTerm:
    smoothed_intensity: Float32Array
    """The normalized weighted mean of the voxel and its neighbors."""
    distance_offset: Float32Array
    """The part of the distance that is equal for all classes, summed over the channels."""

    @classmethod
    def from_differences(
        cls,
        values: Float32Array,
        mean_difference: Float32Array,
        mean_squared_difference: Float32Array,
        normalization: IntensityNormalization,
        alpha: float | Float32Array,
    ) -> DataTerm:
        inverse_scales = 1 / normalization.scales[:, None]
        neighbor_factor = np.asarray(alpha / (1 + alpha), np.float32) * inverse_scales
        shift = mean_difference * neighbor_factor
        offset = mean_squared_difference * inverse_scales * neighbor_factor - shift * shift
        smoothed: Float32Array = np.subtract(values, normalization.origins[:, None])
        smoothed *= inverse_scales
        smoothed += shift
        return cls(smoothed, np.broadcast_to(np.maximum(offset.sum(axis=0), _MIN_DISTANCE), smoothed.shape[1:]))

    @classmethod
    def from_statistics(cls, statistics: SampleStatistics, alpha: float | Float32Array) -> DataTerm:
        sample = statistics.sample
        return cls.from_differences(
            sample.values, sample.mean_difference, sample.mean_squared_difference, statistics.normalization, alpha
        )


def denoise_sample(statistics: SampleStatistics) -> Float32Array:
    """Return normalized intensities: the neighborhood's mean within a tissue, and the voxel's own value on an edge."""
    noise_variance = np.sum(statistics.noise_std**2)
    alpha = np.minimum(noise_variance / (statistics.edge_strength + _MIN_DISTANCE), SMOOTHING.max_alpha)
    return DataTerm.from_statistics(statistics, alpha).smoothed_intensity


def compute_distances(data_term: DataTerm, bias_values: Float32Array, centers: NDArray[np.floating]) -> Float32Array:
    """Return the bracket of J for each class and voxel."""
    distances = np.empty((len(centers), len(data_term.distance_offset)), np.float32)
    arrays = (data_term.smoothed_intensity, data_term.distance_offset, bias_values, centers)
    intensities, offsets, bias_values, centers = map(as_float32, arrays)
    _fill_distances(intensities, offsets, bias_values, centers, distances)
    return distances


@kernel
def _fill_distances(
    intensities: Float32Array,
    offsets: Float32Array,
    bias_values: Float32Array,
    centers: Float32Array,
    out: Float32Array,
) -> None:
    for i in range(len(centers)):
        total = out[i]
        for k in range(len(offsets)):
            total[k] = offsets[k]
        for channel in range(len(intensities)):
            y, b, c = intensities[channel], bias_values[channel], centers[i, channel]
            for k in range(len(offsets)):
                residual = y[k] - b[k] * c
                total[k] += residual * residual


def compute_memberships(distances: Float32Array, fuzziness: float) -> Float32Array:
    """Return the memberships that minimize J for given distances. They sum to 1."""
    memberships: Float32Array = distances.min(axis=0) / distances
    if fuzziness != 2:
        memberships **= np.float32(1 / (fuzziness - 1))
    memberships /= memberships.sum(axis=0)
    return memberships


def find_nearest_class(distances: NDArray[np.floating]) -> NDArray[np.uint8]:
    """Return `distances.argmin(axis=0)`, many times faster than NumPy does across rows."""
    nearest = np.zeros(distances.shape[1], np.uint8)
    min_distance = distances[0]
    for class_index, distance in enumerate(distances[1:], 1):
        np.maximum(nearest, (distance < min_distance).view(np.uint8) * np.uint8(class_index), out=nearest)
        min_distance = np.minimum(min_distance, distance)
    return nearest


def update_centers(data_term: DataTerm, bias_values: Float32Array, weighted_memberships: Float32Array) -> Float64Array:
    """Return the centers that minimize J, where `weighted_memberships` is w u^m."""
    numerator = weighted_memberships @ (data_term.smoothed_intensity * bias_values).T
    denominator = weighted_memberships @ (bias_values * bias_values).T
    return np.asarray(numerator / np.maximum(denominator, 1e-30), np.float64)


def _compute_min_gap(centers: Float64Array) -> float:
    first, second = np.triu_indices(len(centers), 1)
    return float(np.linalg.norm(centers[first] - centers[second], axis=1).min())


class ClusteringResult(NamedTuple):
    centers: Float64Array
    objective: list[float]
    """J at each iteration, over the sum of the weights."""
    converged: bool
    has_collapsed: bool
    """Whether the iteration was stopped because two centers were merging."""


def run_fuzzy_c_means(
    data_term: DataTerm, bias_values: Float32Array, weights: Float32Array, centers: Float64Array, fuzziness: float
) -> ClusteringResult:
    """Minimize J over the memberships and centers, in a fixed bias field.

    Parameters
    ----------
    data_term
        The observations y, in normalized intensity.
    bias_values
        b, (channel, voxel).
    weights
        w, (voxel,).
    centers
        The initial c, (class, channel).
    fuzziness
        The exponent m.
    """
    objective: list[float] = []
    min_gap = CLUSTERING.min_gap_fraction * _compute_min_gap(centers)
    for _ in range(CLUSTERING.max_iterations):
        report_progress("Finding the classes")
        distances = compute_distances(data_term, bias_values, centers)
        weighted_memberships = compute_memberships(distances, fuzziness) ** np.float32(fuzziness) * weights
        total = np.sum(weighted_memberships * distances, dtype=np.float64)
        objective.append(float(total / weights.sum(dtype=np.float64)))
        previous_centers = centers
        centers = update_centers(data_term, bias_values, weighted_memberships)
        if _compute_min_gap(centers) < min_gap:
            return ClusteringResult(previous_centers, objective, converged=False, has_collapsed=True)
        if np.abs(centers - previous_centers).max() < CLUSTERING.tolerance * np.ptp(centers, axis=0).max():
            return ClusteringResult(centers, objective, converged=True, has_collapsed=False)
    return ClusteringResult(centers, objective, converged=False, has_collapsed=False)
