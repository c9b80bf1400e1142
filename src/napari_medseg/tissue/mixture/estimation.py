"""Fitting the mixture to a sample by expectation maximization."""

from dataclasses import dataclass

import numpy as np

from ...core.jit import as_float32
from ...core.progress import report_progress
from ...core.quality import Quality
from ..arrays import Float32Array, Float64Array, compute_quantile
from ..inputs import CanonicalImage
from ..sampling.statistics import SampleStatistics
from .fields import GridField
from .local_means import LocalMeanGrid, estimate_local_means
from .model import ClassPriors, Mixture, compute_intensity_costs, compute_posteriors, compute_prior_costs
from .parameters import MIXTURE

_MIN_VARIANCE = 1e-6


@dataclass(frozen=True)
class MixtureFit:
    mixture: Mixture
    centers: Float64Array
    """The overall mean of each class, (class, channel), in normalized intensity."""
    objective: list[float]
    """The mean squared distance of pure voxels from their local means, at each iteration."""
    converged: bool
    separation: float
    """The smallest gap between two centers, over the combined standard deviation of those classes."""
    closest_labels: tuple[int, int]

    def assess_quality(self, has_bias_converged: bool) -> Quality:
        failed_checks = {}
        if self.separation < MIXTURE.min_separation:
            first, second = self.closest_labels
            reason = f"Classes {first} and {second} hardly differ in intensity, so the priors draw their boundary."
            failed_checks[reason] = "Use a scan with more contrast, such as a T1, or add one as a channel."
        if not (self.converged and has_bias_converged):
            stage = "class means" if has_bias_converged else "bias field"
            failed_checks[f"The {stage} did not converge."] = "Check the mask, or give a stiffness of 1 or more."
        return Quality(tuple(failed_checks), tuple(failed_checks.values()), {"separation": self.separation})


def fit_mixture(
    intensities: Float32Array, statistics: SampleStatistics, priors: ClassPriors, inputs: CanonicalImage
) -> MixtureFit:
    """Alternate between the posteriors and the means and variances of the classes.

    Parameters
    ----------
    intensities
        The sample's normalized, smoothed and corrected intensities, shape (channel, voxel).
    statistics
        The sample. Voxels on edges are partial volumes, and count little toward means and variances.
    priors
        They also number the classes.
    inputs
        The image that was sampled.
    """
    sample = statistics.sample
    indices = np.array([axis[points] for axis, points in zip(sample.grid, np.nonzero(sample.mask), strict=True)])
    prior_field = GridField.from_image(priors.probabilities, inputs.index_to_world)
    prior_values = prior_field.interpolate(indices)
    grid = LocalMeanGrid.from_indices(indices, inputs.spacing)
    purity = as_float32(1 / (1 + statistics.edge_strength / (compute_quantile(statistics.edge_strength, 0.5) + 1e-9)))
    # Neighbors outside the mask are not seen, so a voxel on its surface may be a partial volume that looks pure.
    purity *= np.where(sample.compute_distance_transform() > 1, np.float32(1), np.float32(MIXTURE.surface_weight))

    prior_costs = compute_prior_costs(prior_values)
    posteriors = np.square(prior_values) + np.float32(1e-9)
    centers = np.zeros((len(prior_values), len(intensities)))
    variances = np.ones(len(prior_values))
    objective: list[float] = []
    converged = False
    while not converged and len(objective) < MIXTURE.max_iterations:
        report_progress("Finding the classes")
        # Squared as in c-means: the tail of a large class would otherwise outweigh a small one.
        weights = as_float32(np.square(posteriors) * (purity if objective else 1))
        masses = weights.sum(axis=1, dtype=np.float64) + 1e-20
        previous_centers = centers
        centers = weights @ intensities.T / masses[:, None]
        is_local = len(objective) >= MIXTURE.global_iteration_count
        if is_local:
            means = estimate_local_means(grid, intensities, weights, centers, variances)
        else:
            means = GridField(as_float32(centers).reshape(1, 1, 1, -1), np.eye(4))
        mean_values = means.interpolate(indices)
        squared_residuals = np.square(mean_values.reshape(*centers.shape, -1) - intensities).mean(axis=1)
        variances = (weights * squared_residuals).sum(axis=1, dtype=np.float64) / masses + _MIN_VARIANCE
        objective.append(float(variances @ masses / masses.sum()))

        costs = compute_intensity_costs(intensities, mean_values, as_float32(variances))
        posteriors = compute_posteriors(costs + prior_costs)
        step = np.abs(centers - previous_centers).max()
        converged = is_local and bool(step <= MIXTURE.tolerance * np.ptp(centers, axis=0).max())
    mixture = Mixture(prior_field, means, as_float32(variances))
    return MixtureFit(mixture, centers, objective, converged, *_find_closest_classes(intensities, prior_values, purity))


def _find_closest_classes(
    intensities: Float32Array, priors: Float32Array, purity: Float32Array
) -> tuple[float, tuple[int, int]]:
    """Measure each class where its prior is high. The posteriors would find contrast even in pure noise."""
    weights = (priors / (priors.sum(axis=0) + np.float32(1e-6))) ** 4 * purity + np.float32(1e-20)
    weights /= weights.sum(axis=1, keepdims=True)
    centers = weights @ intensities.T
    variances = (weights * np.square(intensities - centers[..., None]).mean(axis=1)).sum(axis=1) + _MIN_VARIANCE
    first, second = np.triu_indices(len(centers), 1)
    gaps = np.linalg.norm(centers[first] - centers[second], axis=1)
    separations = gaps / np.sqrt(variances[first] + variances[second])
    index = separations.argmin()
    return float(separations[index]), (int(first[index]) + 1, int(second[index]) + 1)
