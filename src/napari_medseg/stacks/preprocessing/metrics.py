"""Distances between images, as scalings after which the Euclidean distance applies.

Chi-square (van Heel and Frank 1981) divides each image by its sum, and each pixel by the root of its fraction of the
stack's sum. Modulation (Borland and van Heel 1990) does the same with root sums of squares, so it takes any sign.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..parameters import PREPROCESSING, Metric


@dataclass(frozen=True, eq=False)
class MetricScaling:
    metric: Metric
    offset: NDArray[np.float32] | float = 0.0
    """What makes the values non-negative, for chi-square."""
    pixel_weights: NDArray[np.float32] | float = 1.0
    mean_norm: float = 1.0
    """The mean norm of an image, which every image is scaled to."""

    def transform_in_place(self, features: NDArray[np.float32]) -> None:
        """Scale (image_count, feature_count) in place."""
        if self.metric != "euclidean":
            features += self.offset
            norms = _compute_image_norms(features, self.metric)[:, None]
            features *= np.divide(self.mean_norm, norms, out=np.zeros_like(norms), where=norms > 0)
            features *= self.pixel_weights

    def inverse_transform(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the images, at the mean norm, that would be scaled to `features`."""
        pixel_weights = np.where(self.pixel_weights, self.pixel_weights, np.inf)
        return np.asarray(features / pixel_weights - self.offset, np.float32)


def fit_scaling(features: NDArray[np.float32], metric: Metric, mask: NDArray[np.float32]) -> MetricScaling:
    """Return the scaling for images that have been multiplied by `mask`, which keeps its effect."""
    if metric == "euclidean":
        return MetricScaling(metric)
    valid_mask = mask > 0.01
    if metric == "chi-square":
        offset = mask * max(0.0, -float(features.min(axis=0)[valid_mask].min()))
        weights = features.mean(axis=0, dtype=np.float64) + offset
        mean_norm = weights.sum()
        weights /= np.where(valid_mask, mask, 1)
    else:
        offset = np.zeros_like(mask)
        weights = np.einsum("ij,ij->j", features, features, dtype=np.float64) / np.where(valid_mask, mask, 1) ** 2
        mean_norm = _compute_image_norms(features, metric).mean()
    fractions = weights / (weights[valid_mask].mean() or 1)
    return MetricScaling(
        metric,
        offset,
        (valid_mask * np.maximum(fractions, PREPROCESSING.min_pixel_weight) ** -0.5).astype(np.float32),
        float(mean_norm),
    )


def _compute_image_norms(features: NDArray[np.float32], metric: Metric) -> NDArray[np.float64]:
    if metric == "chi-square":
        return np.asarray(features.sum(axis=1, dtype=np.float64))
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", features, features, dtype=np.float64)))
