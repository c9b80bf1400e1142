"""Finding the classes of a sample in a given bias field."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .arrays import BoolArray, Float32Array, Float64Array
from .clustering import cmeans
from .clustering.initialization import Initialization, initialize_centers, sort_by_intensity
from .clustering.smoothing import Smoothing
from .options import SegmentationParameters
from .parameters import CLUSTERING
from .quality import find_merged_class
from .sampling.statistics import SampleStatistics, compute_homogeneity_weights
from .seeds import match_centers_to_seeds


@dataclass(frozen=True)
class ClassFit:
    clustering: cmeans.ClusteringResult
    """With its centers in the order of the labels."""
    smoothing: Smoothing
    data_term: cmeans.DataTerm
    class_indices: NDArray[np.uint8]
    """For each voxel, from 0."""
    valley_ratio: float
    merged_label: int
    """`find_merged_class` describes this and `valley_ratio`."""


def fit_classes(
    statistics: SampleStatistics,
    bias_values: Float32Array,
    parameters: SegmentationParameters,
    seed_means: Float64Array | None,
    select_smoothing: Callable[[Initialization], Smoothing],
    region_weights: ArrayLike,
) -> ClassFit:
    """Initialize the centers, and run fuzzy c-means.

    Parameters
    ----------
    statistics
        The sample.
    bias_values
        (channel, voxel).
    parameters
        They give the class count and the fuzziness.
    seed_means
        (class, channel) in normalized intensity, with NaN for a class without seeds.
    select_smoothing
        Returns the spatial regularization for the initial classes.
    region_weights
        A factor on each voxel's weight, or one for all.
    """
    corrected = cmeans.denoise_sample(statistics) / bias_values
    homogeneity = compute_homogeneity_weights(statistics.edge_strength / bias_values.mean(axis=0))
    weights = np.sqrt(homogeneity) * np.asarray(region_weights, np.float32)
    centers = sort_by_intensity(initialize_centers(corrected, weights, parameters.classes))
    if seed_means is not None:
        centers = np.where(np.isnan(seed_means), centers[match_centers_to_seeds(centers, seed_means)], seed_means)
    initialization = Initialization.from_centers(centers, corrected, weights)

    smoothing = select_smoothing(initialization)
    data_term = cmeans.DataTerm.from_statistics(statistics, smoothing.compute_alpha(bias_values))
    clustering = cmeans.run_fuzzy_c_means(
        data_term, bias_values, initialization.weights, initialization.centers, parameters.fuzziness
    )
    centers = sort_by_intensity(clustering.centers)
    if seed_means is not None:
        centers = centers[match_centers_to_seeds(centers, seed_means)]
    class_indices = cmeans.find_nearest_class(cmeans.compute_distances(data_term, bias_values, centers))
    merged_class = find_merged_class(corrected, homogeneity, class_indices, parameters.classes)
    return ClassFit(clustering._replace(centers=centers), smoothing, data_term, class_indices, *merged_class)


def refit_without_outer_class(
    fit: ClassFit, inner_mask: BoolArray, fit_weighted_classes: Callable[[ArrayLike], ClassFit]
) -> ClassFit:
    """Try to separate two merged tissues, if the smallest class lies mostly in the outer layer, as fat does."""
    is_smallest = fit.class_indices == np.bincount(fit.class_indices).argmin()
    if np.count_nonzero(is_smallest & inner_mask) >= CLUSTERING.max_inner_fraction * np.count_nonzero(is_smallest):
        return fit
    inner_fit = fit_weighted_classes(np.where(inner_mask & ~is_smallest, 1, CLUSTERING.outer_weight))
    return inner_fit if inner_fit.valley_ratio > fit.valley_ratio else fit
