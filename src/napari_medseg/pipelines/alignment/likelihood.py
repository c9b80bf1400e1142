"""The likelihood of an image under a head model, which both stages of the alignment maximize.

    log L = sum_n log sum_k prior_k(T x_n) p_k(y_n)

T maps the point x_n to the model, and p_k is a histogram of the intensity y in class k. Since the histograms are
estimated from the image, any contrast will do.

Reference: Ashburner and Friston 2005, NeuroImage 26:839.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ...core.jit import as_float32, kernel
from ...core.threads import map_parallel
from ..atlas.head_model import PriorGrid
from ..parameters import LIKELIHOOD
from ..volumes import Volume

Bins = NDArray[np.intp]


@dataclass(frozen=True)
class Evaluation:
    log_likelihood: float
    posteriors: Volume
    """Shape (point, class)."""
    gradients: Volume
    """The derivative of each point's term by its index in the priors, shape (3, point)."""


def compute_bins(intensities: Volume) -> Bins:
    """Return the histogram bin of finite `intensities`, which are relative to the brain's typical one."""
    scaled = intensities * np.float32(LIKELIHOOD.bin_count / LIKELIHOOD.max_intensity)
    return np.asarray(np.clip(scaled, 0, LIKELIHOOD.bin_count - 1), np.intp)


def estimate_histograms(bins: Bins, posteriors: Volume) -> Volume:
    """Return p_k over the density of all points, shape (channel, bin, class), for `bins` of shape (channel, point)."""
    counts = np.array([[np.bincount(row, weights, LIKELIHOOD.bin_count) for weights in posteriors.T] for row in bins])
    counts = ndimage.gaussian_filter1d(counts, 1, axis=2) + 1e-3
    marginal = counts.sum(axis=1, keepdims=True) / counts.sum(axis=(1, 2), keepdims=True)
    ratios = counts / counts.sum(axis=2, keepdims=True) / marginal
    return as_float32((ratios + LIKELIHOOD.outlier_fraction * (1 - ratios)).mT)


def look_up_likelihoods(histograms: Volume, bins: Bins) -> Volume:
    """Return p_k(y_n), shape (point, class): the geometric mean over the channels, which are far from independent."""
    likelihoods = histograms[0].take(bins[0], axis=0) ** np.float32(1 / len(bins))
    for histogram, row in zip(histograms[1:], bins[1:], strict=True):
        likelihoods *= histogram.take(row, axis=0) ** np.float32(1 / len(bins))
    return np.asarray(likelihoods)


def evaluate_likelihood(priors: PriorGrid, indices: NDArray[np.floating], likelihoods: Volume | None) -> Evaluation:
    """Evaluate log L for points at the continuous `indices`, (3, point), of `priors`.

    Without `likelihoods` the posteriors are the interpolated priors.
    """
    point_count = indices.shape[1]
    posteriors = np.empty((point_count, priors.probabilities.shape[3]), np.float32)
    gradients = np.empty((3, point_count), np.float32)
    arguments = (as_float32(indices), np.ones_like(posteriors) if likelihoods is None else as_float32(likelihoods))

    def evaluate_batch(start: int) -> float:
        stop = min(start + LIKELIHOOD.batch_size, point_count)
        return _evaluate_points(priors.probabilities, *arguments, start, stop, posteriors, gradients)

    batch_sums = map_parallel(evaluate_batch, range(0, point_count, LIKELIHOOD.batch_size))
    return Evaluation(sum(batch_sums), posteriors, gradients)


@kernel
def _evaluate_points(
    priors: Volume, indices: Volume, likelihoods: Volume, start: int, stop: int, posteriors: Volume, gradients: Volume
) -> float:
    """Interpolate trilinearly, continuing the border of `priors` outward."""
    zero = np.float32(0)
    total = 0.0
    for n in range(start, stop):
        z = min(max(indices[0, n], zero), np.float32(priors.shape[0] - 1.001))
        y = min(max(indices[1, n], zero), np.float32(priors.shape[1] - 1.001))
        x = min(max(indices[2, n], zero), np.float32(priors.shape[2] - 1.001))
        i, j, k = int(z), int(y), int(x)
        z, y, x = z - np.float32(i), y - np.float32(j), x - np.float32(k)
        density = dz = dy = dx = zero
        for c in range(priors.shape[3]):
            dx00 = priors[i, j, k + 1, c] - priors[i, j, k, c]
            dx01 = priors[i, j + 1, k + 1, c] - priors[i, j + 1, k, c]
            dx10 = priors[i + 1, j, k + 1, c] - priors[i + 1, j, k, c]
            dx11 = priors[i + 1, j + 1, k + 1, c] - priors[i + 1, j + 1, k, c]
            row00 = priors[i, j, k, c] + x * dx00
            row10 = priors[i + 1, j, k, c] + x * dx10
            dy0 = priors[i, j + 1, k, c] + x * dx01 - row00
            dy1 = priors[i + 1, j + 1, k, c] + x * dx11 - row10
            plane0 = row00 + y * dy0
            plane1 = row10 + y * dy1
            dx0 = dx00 + y * (dx01 - dx00)
            dx1 = dx10 + y * (dx11 - dx10)
            likelihood = likelihoods[n, c]
            posteriors[n, c] = likelihood * (plane0 + z * (plane1 - plane0))
            density += posteriors[n, c]
            dz += likelihood * (plane1 - plane0)
            dy += likelihood * (dy0 + z * (dy1 - dy0))
            dx += likelihood * (dx0 + z * (dx1 - dx0))
        for c in range(priors.shape[3]):
            posteriors[n, c] /= density
        gradients[0, n] = dz / density
        gradients[1, n] = dy / density
        gradients[2, n] = dx / density
        total += np.log(density)
    return total
