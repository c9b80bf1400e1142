"""The quality checks of a segmentation that need no atlas."""

import numpy as np
from numpy.typing import NDArray

from ..core.quality import Quality
from .arrays import Float32Array, Float64Array, blur_histogram, compute_quantile
from .clustering.cmeans import ClusteringResult
from .parameters import QUALITY


def assess_quality(
    clustering: ClusteringResult, has_bias_converged: bool, valley_ratio: float, merged_label: int
) -> Quality:
    """Combine the convergence of both stages with the result of `find_merged_class`."""
    failed_checks = []
    if clustering.has_collapsed:
        failed_checks.append(
            (
                "Two classes cannot be separated: their centers were merging when the fit was stopped.",
                "Ask for fewer classes, or denoise the image.",
            )
        )
    elif not clustering.converged:
        failed_checks.append(("The class centers did not converge.", "Ask for fewer classes, or lower the fuzziness."))
    if not has_bias_converged:
        failed_checks.append(("The bias field did not converge.", "Give a mask, or a stiffness of 1 or more."))
    if valley_ratio < QUALITY.min_valley_ratio:
        failed_checks.append(
            (
                f"Class {merged_label} merges two tissues, each of which is larger than the smallest class.",
                "Give a mask that leaves out the other tissues, or ask for more classes.",
            )
        )
    return Quality(
        reasons=tuple(reason for reason, _ in failed_checks),
        advice=tuple(advice for _, advice in failed_checks),
        measures={"valley_ratio": valley_ratio},
    )


def find_merged_class(
    values: Float32Array, weights: Float32Array, class_indices: NDArray[np.uint8], class_count: int
) -> tuple[float, int]:
    """Find the most bimodal class among those whose two modes both outweigh the smallest class.

    Parameters
    ----------
    values
        Corrected intensities, (channel, voxel).
    weights
        Homogeneity weights, (voxel,), so that partial volumes do not fill the valleys.
    class_indices
        From 0, (voxel,).
    class_count
        The number of classes.

    Returns
    -------
    valley_ratio
        The lowest density between two modes over that of the lesser mode. It is 1 if no class has two modes.
    label
        The class with that ratio, from 1.
    """
    class_sizes = np.bincount(class_indices, minlength=class_count)
    ratios = np.ones(class_count)
    for index, size in enumerate(class_sizes):
        min_fraction = max(int(class_sizes.min()) / max(int(size), 1), QUALITY.min_mode_fraction)
        if class_count >= QUALITY.min_class_count and min_fraction < 0.5 and size >= QUALITY.min_voxel_count:
            is_member = class_indices == index
            ratios[index] = min(
                _compute_valley_ratio(channel[is_member], weights[is_member], min_fraction) for channel in values
            )
    return float(ratios.min()), int(ratios.argmin()) + 1


def _compute_valley_ratio(values: Float32Array, weights: Float32Array, min_fraction: float) -> float:
    """Consider only the valleys that have `min_fraction` of the voxels on each side."""
    limits = (compute_quantile(values, 0.01), compute_quantile(values, 0.99))
    if limits[0] == limits[1]:
        return 1.0
    counts: Float64Array = np.histogram(values, QUALITY.bin_count, limits)[0].astype(float)
    histogram = np.histogram(values, QUALITY.bin_count, limits, weights=weights)[0].astype(float)
    density = blur_histogram(histogram, QUALITY.blur_width) + 1e-12
    lesser_peaks = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
    is_balanced = np.abs(np.cumsum(counts) / counts.sum() - 0.5) <= 0.5 - min_fraction
    return float((density / lesser_peaks).min(initial=1, where=is_balanced))
