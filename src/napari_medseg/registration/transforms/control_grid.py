"""The control points of a B-spline fit, and the two penalties on its coefficients, each with its gradient."""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray
lazy from scipy.linalg import eigh

from ...core.affines import FloatArray, from_matvec
from ...core.jit import as_float32
from ...core.splines import compute_basis_matrix, compute_gram_matrix, multiply_along_axes
from ..parameters import BSPLINE
from .fields import compute_cofactor, compute_determinants

_ROW_BATCH_SIZE = 8

DerivativeMatrices = list[list[NDArray[np.float32]]]
"""Entry [i][j] is the matrix to apply along axis j, for the derivative along axis i."""


class ControlPointGrid:
    """Control points `spacing` apart, over the box from `low` to `high`. A planar grid has one along its first axis."""

    def __init__(self, low: FloatArray, high: FloatArray, spacing: float, is_planar: bool) -> None:
        self.low = low
        self.high = high
        self.spacing = spacing
        self.axes = range(int(is_planar), 3)
        self.mesh_size = np.ceil((high - low) / spacing).clip(1).astype(int)
        self.origin = (low + high - self.mesh_size * spacing) / 2
        self.shape = tuple(int(self.mesh_size[axis]) + 3 if axis in self.axes else 1 for axis in range(3))
        # Means over the box rather than integrals, so that the weight of a penalty does not depend on its size.
        self._gram_matrices = [
            [compute_gram_matrix(span_count, order) / span_count / spacing ** (2 * order) for order in range(3)]
            for span_count in self.mesh_size[self.axes].tolist()
        ]

    @property
    def affine(self) -> FloatArray:
        """From the index of a coefficient to the normalized space."""
        return from_matvec(self.spacing * np.eye(3), self.origin - self.spacing)

    def compute_bases(self, axis_positions: Sequence[FloatArray]) -> list[FloatArray]:
        """Return for each axis the matrix from the coefficients to the values at its positions."""
        return [
            compute_basis_matrix((positions - self.origin[axis]) / self.spacing, self.mesh_size[axis])
            if axis in self.axes
            else np.ones((1, 1))
            for axis, positions in enumerate(axis_positions)
        ]

    def compute_bending_energy(self, coefficients: FloatArray) -> tuple[float, FloatArray]:
        """Return the mean over the box of the sum of all squared second derivatives, and its gradient."""
        half_gradient = np.zeros_like(coefficients)
        for axes in itertools.combinations_with_replacement(range(len(self.axes)), 2):
            matrices = [by_order[axes.count(axis)] for axis, by_order in enumerate(self._gram_matrices)]
            half_gradient += len(set(axes)) * multiply_along_axes(matrices, coefficients)
        return float(np.vdot(coefficients, half_gradient)), 2 * half_gradient

    def compute_jacobian_penalty(self, coefficients: FloatArray) -> tuple[float, FloatArray]:
        """Return the mean squared violation of the determinant's bound, at two points a span, and its gradient."""
        gradient = np.zeros_like(coefficients)
        active = coefficients[self.axes]
        ndim = len(self.axes)
        # Derivatives are averages of these differences, so they bound the smallest singular value of the Jacobian.
        bounds = [np.abs(np.diff(active, axis=axis + 1)).max() / self.spacing for axis in self.axes]
        if 1 - sum(bounds) / np.sqrt(ndim) > BSPLINE.barrier_jacobian ** (1 / ndim):
            return 0.0, gradient
        derivatives = _create_derivative_matrices(active.shape[-ndim:], self.spacing, 2)
        jacobians = _compute_jacobians(derivatives, active)
        violation = np.maximum(BSPLINE.barrier_jacobian - compute_determinants(jacobians), 0)
        if violation.any():
            by_determinant = violation * np.float32(-2 * BSPLINE.barrier_weight / violation.size)
            for column, matrices in enumerate(derivatives):
                by_entry = np.stack([by_determinant * compute_cofactor(jacobians, column, row) for row in range(ndim)])
                gradient[self.axes] += multiply_along_axes([matrix.T for matrix in matrices], by_entry)
        return BSPLINE.barrier_weight * float(np.mean(violation**2, dtype=np.float64)), gradient

    def create_preconditioner(self, curvature: float, weight: float) -> Callable[[FloatArray], FloatArray]:
        """Approximate the inverse Hessian of `curvature` / 2 * mean(u ** 2) + `weight` * bending energy."""
        # The multiple of the identity damps the outermost coefficients, which have little support in the box.
        modes = [eigh(second, mass + 0.1 * np.eye(len(mass)) / len(mass)) for mass, _, second in self._gram_matrices]
        squared_frequencies = reduce(np.add.outer, [np.sqrt(np.abs(values)) for values, _ in modes])
        gains = 1 / (curvature + 2 * weight * squared_frequencies**2)
        synthesis = [vectors for _, vectors in modes]
        analysis = [vectors.T for vectors in synthesis]
        return lambda gradient: multiply_along_axes(synthesis, gains * multiply_along_axes(analysis, gradient))

    def compute_min_jacobian(self, coefficients: FloatArray) -> float:
        """Return the least determinant, at three points a span, of a spline of any extent with this spacing."""
        active = coefficients[self.axes]
        derivatives = _create_derivative_matrices(active.shape[-len(self.axes) :], self.spacing, 3)
        batches = (
            [[first[row : row + _ROW_BATCH_SIZE], *others] for first, *others in derivatives]
            for row in range(0, len(derivatives[0][0]), _ROW_BATCH_SIZE)
        )
        return min(float(compute_determinants(_compute_jacobians(batch, active)).min()) for batch in batches)


def _create_derivative_matrices(shape: Sequence[int], spacing: float, points_per_span: int) -> DerivativeMatrices:
    by_axis = []
    for length in shape:
        positions = np.linspace(0, length - 3, points_per_span * (length - 3) + 1)
        by_axis.append([as_float32(compute_basis_matrix(positions, length - 3, n) / spacing**n) for n in (0, 1)])
    return [[orders[axis == derivative] for axis, orders in enumerate(by_axis)] for derivative in range(len(shape))]


def _compute_jacobians(derivatives: DerivativeMatrices, coefficients: FloatArray) -> list[NDArray[np.float32]]:
    """Entry [j][i] is the derivative of x_i + u_i along axis j."""
    jacobians = [multiply_along_axes(matrices, as_float32(coefficients)) for matrices in derivatives]
    for axis, column in enumerate(jacobians):
        column[axis] += 1
    return jacobians
