"""The initial bias field, which minimizes the histogram's entropy and so needs no classes."""

import numpy as np

from ...core.jit import as_float32
from ..arrays import BoolArray, Float32Array, Float64Array, IndexArray, blur_histogram
from ..parameters import ENTROPY
from ..sampling.sample import Sample
from .eigenbasis import SplineEigenbasis
from .regularization import NormalEquations, Prior


def initialize_bias_field(
    sample: Sample, values: Float32Array, inner_mask: BoolArray, basis: SplineEigenbasis, stiffness: float
) -> Float64Array:
    """Return the coefficients in a small `basis` that sharpen the histogram of the voxels in `inner_mask`.

    Newton's method is applied to the entropy of the log intensities. While the histogram is blurred into one broad
    peak, that amounts to a least-squares fit to the whole foreground.
    """
    # Few coefficients need few voxels: a quarter of them, in a pattern that is symmetric under flips.
    grid_indices = np.nonzero(sample.mask)
    end_distances = [
        np.minimum(indices, length - 1 - indices)
        for indices, length in zip(grid_indices, sample.mask.shape, strict=True)
    ]
    selected = inner_mask & (sum(end_distances) % 4 == 0)
    if np.count_nonzero(selected) < ENTROPY.min_point_count:
        selected = inner_mask
    design = basis.compute_design_matrix([indices[selected] for indices in grid_indices])
    log_values = np.log(np.maximum(values[selected], np.float32(ENTROPY.min_intensity)))
    moments = (design @ design.T).astype(np.float64) / len(log_values)
    covariance = (moments - np.outer(moments[0], moments[0]))[1:, 1:]
    penalty = Prior(stiffness).compute_penalty_matrix(basis)

    def minimize_entropy(blur_widths: tuple[int, ...]) -> tuple[float, Float64Array]:
        coefficients = np.zeros(len(basis))
        for blur_width in blur_widths:
            for _ in range(ENTROPY.max_iterations):
                previous = coefficients[1:].copy()
                bin_indices, frequencies = _compute_histogram(log_values - as_float32(coefficients) @ design)
                density = blur_histogram(frequencies, blur_width)
                score = -np.gradient(np.log(density + density.max() * ENTROPY.density_floor), ENTROPY.bin_width)
                gradient = design @ np.float32(score - frequencies @ score).take(bin_indices) / len(log_values)
                rhs = gradient[1:] / (frequencies @ np.gradient(score, ENTROPY.bin_width)) + covariance @ previous
                coefficients[1:] = NormalEquations(covariance, rhs, 1).solve(penalty)
                step = coefficients[1:] - previous
                if step @ covariance @ step < (ENTROPY.tolerance * blur_width * ENTROPY.bin_width) ** 2:
                    break
        return float(-frequencies @ np.log(density + 1e-12)), coefficients

    local_entropy, local_solution = minimize_entropy(ENTROPY.blur_widths[-1:])
    global_entropy, global_solution = minimize_entropy(ENTROPY.blur_widths)
    return global_solution if global_entropy < local_entropy - ENTROPY.min_entropy_gain else local_solution


def _compute_histogram(log_values: Float32Array) -> tuple[IndexArray, Float64Array]:
    continuous_indices = (log_values - log_values.mean()) * np.float32(1 / ENTROPY.bin_width) + ENTROPY.bin_count // 2
    bin_indices = np.clip(continuous_indices, 0, ENTROPY.bin_count - 1).astype(np.intp)
    return bin_indices, np.bincount(bin_indices, minlength=ENTROPY.bin_count) / len(bin_indices)
