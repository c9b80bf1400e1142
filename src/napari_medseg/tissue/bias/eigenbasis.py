"""The smoothest eigenfunctions of a tensor-product spline on a sampling grid, and least squares over them.

The basis is separable, so every sum over the grid is taken one axis at a time.
"""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy import linalg

from ...core.blocks.regions import Region, get_region_shape
from ...core.splines import compute_gram_matrix, multiply_along_axes
from ..arrays import Float32Array, Float64Array, IndexArray
from ..sampling.grid import GridIndices
from .field import BSplineBiasField, Knots

PENALTY_ORDER = 3
"""The roughness is the mean square of the derivatives of this order."""


@dataclass(frozen=True)
class SplineEigenbasis:
    """Basis functions in order of roughness. The first is constant."""

    knots: tuple[Knots, ...]
    axis_coefficients: list[Float64Array]
    """For each axis, the B-spline coefficients of its 1D functions: (B-spline, function)."""
    axis_functions: list[Float32Array]
    """For each axis, its 1D functions on the grid: (grid point, function)."""
    axis_orders: tuple[IndexArray, ...]
    """For each axis, the index of the 1D factor of each basis function."""
    roughness: Float64Array
    """R such that a @ R @ a is the roughness of the coefficients a, in units of the box's longest side."""

    @classmethod
    def from_box(
        cls, box: Region, spacing: Float64Array, grid: GridIndices, span_count: int, max_size: int
    ) -> SplineEigenbasis:
        """Keep at most `max_size` functions of a spline with `span_count` intervals along the longest side of `box`."""
        extents = np.where(np.array(get_region_shape(box)) > 1, get_region_shape(box) * spacing, 0)
        extents = np.where(extents > 0, extents / extents.max(), 1)
        knots = []
        axis_coefficients = []
        axis_functions = []
        grams = []
        for span, extent, indices in zip(box, extents, grid, strict=True):
            count = math.ceil(span_count * extent - 1e-6)
            knots.append(Knots.from_slice(span, count))
            # An axis has no more functions than its grid points can resolve.
            vectors = _compute_axis_eigenvectors(count)[:, : max(1, (len(indices) + 1) // 2)]
            axis_coefficients.append(vectors)
            axis_functions.append((knots[-1].compute_basis(indices) @ vectors).astype(np.float32))
            grams.append(
                [
                    vectors.T @ compute_gram_matrix(count, order) @ vectors * (count / extent) ** (2 * order) / count
                    for order in range(PENALTY_ORDER + 1)
                ]
            )
        all_orders = np.indices([vectors.shape[1] for vectors in axis_coefficients]).reshape(3, -1)
        diagonal = _sum_mixed_derivatives(
            [[np.diag(gram)[orders] for gram in axis] for axis, orders in zip(grams, all_orders, strict=True)]
        )
        ranking = np.argsort(np.where(all_orders.any(axis=0), diagonal, -1), kind="stable")
        if len(ranking) > max_size:  # ties are dropped together, so that the axis order does not matter
            ranking = ranking[diagonal[ranking] < diagonal[ranking[max_size]] * (1 - 1e-6)]
        axis_orders = tuple(all_orders[:, ranking])
        roughness = _sum_mixed_derivatives(
            [[gram[orders][:, orders] for gram in axis] for axis, orders in zip(grams, axis_orders, strict=True)]
        )
        return cls(tuple(knots), axis_coefficients, axis_functions, axis_orders, roughness).truncate(len(ranking))

    def __len__(self) -> int:
        return len(self.axis_orders[0])

    def truncate(self, size: int) -> SplineEigenbasis:
        """Keep the `size` smoothest functions."""
        axis_orders = tuple(orders[:size] for orders in self.axis_orders)
        coefficients, functions = (
            [np.asarray(matrix)[:, : orders.max() + 1] for matrix, orders in zip(matrices, axis_orders, strict=True)]
            for matrices in (self.axis_coefficients, self.axis_functions)
        )
        return SplineEigenbasis(self.knots, coefficients, functions, axis_orders, self.roughness[:size, :size])

    def resample(self, grid: GridIndices) -> SplineEigenbasis:
        """Return the same functions on another grid of the same image."""
        functions = [
            (knots.compute_basis(indices) @ vectors).astype(np.float32)
            for knots, indices, vectors in zip(self.knots, grid, self.axis_coefficients, strict=True)
        ]
        return replace(self, axis_functions=functions)

    @property
    def quadratic_count(self) -> int:
        """The number of leading functions that are polynomials without roughness."""
        return int(np.count_nonzero(sum(self.axis_orders) < PENALTY_ORDER))

    def truncate_to_degree(self, degree: int) -> SplineEigenbasis:
        """Keep as many functions as there are polynomials up to `degree`."""
        return self.truncate(int(np.count_nonzero(sum(self.axis_orders) <= degree)))

    def evaluate(self, coefficients: Float64Array) -> Float32Array:
        """Return the linear combination on the whole grid."""
        return multiply_along_axes(self.axis_functions, self._scatter_to_tensor(coefficients).astype(np.float32))

    def compute_design_matrix(self, grid_indices: list[IndexArray]) -> Float32Array:
        """Evaluate each function at some grid points: (function, point)."""
        z, y, x = (
            functions.T[orders].take(indices, 1)
            for functions, orders, indices in zip(self.axis_functions, self.axis_orders, grid_indices, strict=True)
        )
        return np.asarray(z * y * x)

    def project(self, grid_values: Float32Array) -> Float64Array:
        """Return the inner product of `grid_values` with each function."""
        products = multiply_along_axes([functions.T for functions in self.axis_functions], grid_values)
        return np.asarray(products[self.axis_orders], np.float64)

    def compute_normal_matrix(self, grid_weights: Float32Array) -> Float64Array:
        """Return the weighted inner product of each pair of functions."""
        products = []
        pair_indices = []
        for functions, orders in zip(self.axis_functions, self.axis_orders, strict=True):
            first, second = np.tril_indices(functions.shape[1])
            products.append((functions[:, first] * functions[:, second]).T)
            lookup = np.empty((functions.shape[1],) * 2, np.intp)
            lookup[first, second] = lookup[second, first] = np.arange(len(first))
            pair_indices.append(lookup[orders][:, orders])
        return np.asarray(multiply_along_axes(products, grid_weights)[tuple(pair_indices)], np.float64)

    def create_field(
        self, coefficients: Float64Array, log_scale: float, log_limits: tuple[float, float]
    ) -> BSplineBiasField:
        """Create the field whose logarithm is the linear combination plus `log_scale`."""
        spline_coefficients = multiply_along_axes(self.axis_coefficients, self._scatter_to_tensor(coefficients))
        return BSplineBiasField(self.knots, spline_coefficients + log_scale, log_limits)

    def _scatter_to_tensor(self, coefficients: Float64Array) -> Float64Array:
        tensor = np.zeros([functions.shape[1] for functions in self.axis_functions])
        tensor[self.axis_orders] = coefficients
        return tensor


@cache
def _compute_axis_eigenvectors(span_count: int) -> Float64Array:
    """Return the coefficients of orthogonal 1D splines with a mean square of 1, in order of roughness."""
    mass_matrix = compute_gram_matrix(span_count) / span_count
    # The lower orders only sort the polynomials, all of which have zero roughness.
    penalty = sum(
        compute_gram_matrix(span_count, order) * 1e-3 ** (PENALTY_ORDER - order)
        for order in range(1, PENALTY_ORDER + 1)
    )
    vectors = linalg.eigh(penalty, mass_matrix)[1]
    return np.asarray(vectors * np.sign(vectors[-1]))


def _sum_mixed_derivatives(grams: list[list[Float64Array]]) -> Float64Array:
    """Sum over all mixed derivatives of `PENALTY_ORDER`, given each axis's Gram matrix for each order."""
    terms = (
        math.factorial(PENALTY_ORDER)
        / math.prod(map(math.factorial, orders))
        * grams[0][orders[0]]
        * grams[1][orders[1]]
        * grams[2][orders[2]]
        for orders in itertools.product(range(PENALTY_ORDER + 1), repeat=3)
        if sum(orders) == PENALTY_ORDER
    )
    return np.asarray(sum(terms))
