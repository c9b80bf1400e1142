"""The fitted mixture, and the posterior probability of each class.

For a voxel at x whose corrected intensity y is nearest to the mean of class j, class k has

    cost_k = (|y - mu_k(x)|² - |y - mu_j(x)|²) / (2 s²) - log prior_k(x)
    s² = gap_k(x)² / 12 + min(sigma_k², sigma_j²)

mu is a class's local mean, sigma² its variance, and gap the distance to the closest other mean: partial volumes spread
a class uniformly over that gap. Unlike in a mixture of Gaussians, the intensity boundary between two classes is halfway
between their means, where a voxel holds as much of one as of the other. Where they have little contrast, their
variances dominate s, and the priors decide.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from ...core.blocks.regions import Region, get_region_start
from ...core.image import Image
from ...core.jit import as_float32, kernel
from ..arrays import BoolArray, Float32Array, Float64Array
from ..clustering.cmeans import DataTerm
from ..model import ClassifiedBlock, FrameModel
from .fields import GridField
from .parameters import MIXTURE


@dataclass(frozen=True, eq=False)
class ClassPriors:
    """What is known of the classes before the fit."""

    probabilities: Image
    """In memory, with a leading axis of classes, on any grid in the world of the classified image."""
    min_smoothing: float = 0.0
    """The lower limit of alpha where it is estimated."""


@dataclass(frozen=True, eq=False)
class Mixture:
    priors: GridField
    means: GridField
    """mu, in normalized intensity. Its components are (class, channel), flattened."""
    variances: Float32Array


@dataclass(frozen=True, kw_only=True)
class MixtureFrameModel(FrameModel):
    mixture: Mixture

    def transform_grid(self, new_to_old_index: Float64Array, shape: tuple[int, ...]) -> Self:
        mixture = replace(
            self.mixture,
            priors=self.mixture.priors.transform_grid(new_to_old_index),
            means=self.mixture.means.transform_grid(new_to_old_index),
        )
        return replace(super().transform_grid(new_to_old_index, shape), mixture=mixture)

    def classify(
        self, box: Region, mask: BoolArray, data_term: DataTerm, bias_values: Float32Array, fuzziness: float
    ) -> ClassifiedBlock:
        mixture = self.mixture
        indices = np.array(np.nonzero(mask)) + np.reshape(get_region_start(box), (3, 1))
        intensities = data_term.smoothed_intensity / bias_values
        costs = compute_intensity_costs(intensities, mixture.means.interpolate(indices), mixture.variances)
        costs += compute_prior_costs(mixture.priors.interpolate(indices))
        return ClassifiedBlock(box, mask, costs, partial(compute_posteriors, fuzziness=fuzziness))


def compute_prior_costs(priors: Float32Array) -> Float32Array:
    """Return the second term of cost_k, (class, voxel), with an upper limit."""
    return np.asarray(-np.log(priors + np.float32(MIXTURE.min_prior)))


def compute_posteriors(costs: Float32Array, fuzziness: float = 2.0) -> Float32Array:
    """Return the softmax of `-costs`, (class, voxel). As in c-means, `fuzziness` - 1 acts as its temperature."""
    posteriors: Float32Array = np.exp((costs.min(axis=0) - costs) / np.float32(fuzziness - 1))
    posteriors /= posteriors.sum(axis=0)
    return posteriors


def compute_intensity_costs(intensities: Float32Array, means: Float32Array, variances: Float32Array) -> Float32Array:
    """Return the first term of cost_k, (class, voxel).

    `intensities` is (channel, voxel), `means` is (class * channel, voxel), and `variances` is (class,).
    """
    costs = np.empty((len(variances), intensities.shape[1]), np.float32)
    means = as_float32(means).reshape(len(variances), *intensities.shape)
    _fill_costs(as_float32(intensities), means, as_float32(variances), np.float32(MIXTURE.partial_volume_std**2), costs)
    return costs


@kernel
def _fill_costs(
    intensities: Float32Array, means: Float32Array, variances: Float32Array, mixing: np.float32, out: Float32Array
) -> None:
    class_count, channel_count, voxel_count = means.shape
    for n in range(voxel_count):
        nearest = 0
        for k in range(class_count):
            distance = np.float32(0)
            for channel in range(channel_count):
                residual = intensities[channel, n] - means[k, channel, n]
                distance += residual * residual
            out[k, n] = distance
            nearest = k if distance < out[nearest, n] else nearest
        min_distance = out[nearest, n]
        for k in range(class_count):
            squared_gap = np.float32(np.inf)
            for other in range(class_count):
                distance = np.float32(0)
                for channel in range(channel_count):
                    gap = means[k, channel, n] - means[other, channel, n]
                    distance += gap * gap
                squared_gap = squared_gap if other == k else min(squared_gap, distance)
            variance = mixing * squared_gap + min(variances[k], variances[nearest])
            out[k, n] = (out[k, n] - min_distance) / (np.float32(2) * variance)
