"""One Gauss-Newton step on the bias field, for fixed cluster assignments and weights."""

from dataclasses import dataclass, replace

import numpy as np

from ...core.jit import as_float32, kernel
from ..arrays import BoolArray, Float32Array, Float64Array, IndexArray
from ..parameters import BIAS
from ..sampling.sample import Sample
from .eigenbasis import SplineEigenbasis
from .regularization import NormalEquations, Prior


def evaluate_bias(sample: Sample, basis: SplineEigenbasis, coefficients: Float64Array) -> Float32Array:
    """Return the bias field at the sample's voxels."""
    log_bias = sample.gather_from_grid(basis.evaluate(coefficients))
    return np.asarray(np.exp(np.clip(log_bias, -BIAS.max_log_bias, BIAS.max_log_bias)))


@dataclass(frozen=True)
class WeightedSamples:
    """One channel's voxels y, with their clusters and weights w. The cost is sum w (y - b c)² / sum w y²."""

    sample: Sample
    basis: SplineEigenbasis
    values: Float32Array
    clusters: IndexArray
    weights: Float32Array

    def fit_centers(self, bias_values: Float32Array) -> tuple[Float64Array, Float64Array]:
        """Return the optimal center c of each cluster, and its sums of w b b, w b y and w y y."""
        sums = np.zeros((3, self.clusters.max() + 1))
        _sum_by_cluster(self.clusters, as_float32(self.weights), as_float32(bias_values), as_float32(self.values), sums)
        return sums[1] / np.maximum(sums[0], 1e-30), sums

    def compute_data_cost(self, bias_values: Float32Array) -> float:
        """Return the cost at the optimal centers."""
        centers, (_, products, squares) = self.fit_centers(bias_values)
        return float((squares - centers * products).sum() / (squares.sum() + 1e-30))

    def build_normal_equations(
        self, coefficients: Float64Array, bias_values: Float32Array, fold_mask: BoolArray
    ) -> NormalEquations:
        """Linearize the cost of the voxels in `fold_mask`, with the centers eliminated by their Schur complement."""
        fold = replace(self, weights=self.weights * fold_mask)
        scatter_to_grid = self.sample.scatter_to_grid
        centers, sums = fold.fit_centers(bias_values)
        predicted = bias_values * centers.astype(np.float32).take(self.clusters)
        weighted_prediction = fold.weights * predicted
        curvatures = weighted_prediction * predicted
        matrix = self.basis.compute_normal_matrix(scatter_to_grid(curvatures))
        cluster_weights = sums[0] * centers**2
        for cluster in np.flatnonzero(cluster_weights):
            coupling = self.basis.project(scatter_to_grid(curvatures * (self.clusters == cluster)))
            matrix -= np.outer(coupling, coupling / cluster_weights[cluster])
        gradient = self.basis.project(scatter_to_grid(weighted_prediction * (self.values - predicted)))
        # The first basis function is constant, which the centers already express.
        return NormalEquations(matrix[1:, 1:], (gradient + matrix @ coefficients)[1:], float(cluster_weights.sum()))

    def take_step(
        self, coefficients: Float64Array, bias_values: Float32Array, equations: NormalEquations, prior: Prior
    ) -> tuple[Float64Array, Float32Array, float]:
        """Return coefficients at which the penalized cost is no higher, with their bias values and that cost."""
        penalty = prior.compute_penalty_matrix(self.basis)
        initial_cost = self.compute_data_cost(bias_values) + coefficients[1:] @ penalty @ coefficients[1:]
        direction = np.r_[0, equations.solve(penalty)] - coefficients
        for step_size in BIAS.step_sizes:
            candidate = coefficients + step_size * direction
            candidate_bias = evaluate_bias(self.sample, self.basis, candidate)
            cost = self.compute_data_cost(candidate_bias) + candidate[1:] @ penalty @ candidate[1:]
            if cost <= initial_cost:
                return candidate, candidate_bias, float(cost)
        return coefficients, bias_values, float(initial_cost)


@kernel
def _sum_by_cluster(
    clusters: IndexArray, weights: Float32Array, bias_values: Float32Array, values: Float32Array, out: Float64Array
) -> None:
    for k in range(len(clusters)):
        w, b, y = np.float64(weights[k]), bias_values[k], values[k]
        out[0, clusters[k]] += w * b * b
        out[1, clusters[k]] += w * b * y
        out[2, clusters[k]] += w * y * y
