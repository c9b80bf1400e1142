"""Uniform cubic B-splines.

Positions are in units of the knot spacing. A spline with `span_count` intervals covers 0 to `span_count` and has
`span_count + 3` coefficients; at the position `i + t`, with t in [0, 1], coefficients i to i + 3 contribute.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import ArrayLike, NDArray

BasisValues = tuple[Any, Any, Any, Any]

# float32 constants, so that kernels in float32 stay there. Both are exact, and the sixth is applied by division.
_HALF, _ONE, _THREE, _FOUR, _SIX = map(np.float32, (0.5, 1, 3, 4, 6))


@register_jitable  # type: ignore[untyped-decorator]
def compute_bspline_weights(t: Any) -> BasisValues:
    """Evaluate the four basis functions at `t`, a scalar in a kernel or an array."""
    s = _ONE - t
    return (
        s * s * s / _SIX,
        (_FOUR + t * t * (_THREE * t - _SIX)) / _SIX,
        (_FOUR + s * s * (_THREE * s - _SIX)) / _SIX,
        t * t * t / _SIX,
    )


@register_jitable  # type: ignore[untyped-decorator]
def compute_bspline_derivatives(t: Any) -> BasisValues:
    """Evaluate the derivatives of `compute_bspline_weights`."""
    s = _ONE - t
    return -_HALF * s * s, _HALF * t * (_THREE * t - _FOUR), -_HALF * s * (_THREE * s - _FOUR), _HALF * t * t


def _compute_second_derivatives(t: Any) -> BasisValues:
    return 1 - t, 3 * t - 2, 1 - 3 * t, t


def _compute_third_derivatives(t: Any) -> BasisValues:
    return 0 * t - 1, 0 * t + 3, 0 * t - 3, 0 * t + 1


def compute_basis_matrix(positions: ArrayLike, span_count: int, derivative: int = 0) -> NDArray[np.float64]:
    """Return the matrix from coefficients to values or derivatives at the clamped `positions`."""
    clamped = np.clip(np.asarray(positions, np.float64), 0, span_count)
    first = np.minimum(clamped.astype(np.intp), span_count - 1)
    matrix = np.zeros((len(clamped), span_count + 3))
    weights = (
        compute_bspline_weights,
        compute_bspline_derivatives,
        _compute_second_derivatives,
        _compute_third_derivatives,
    )[derivative](clamped - first)
    np.put_along_axis(matrix, first[:, None] + np.arange(4), np.stack(weights, axis=1), axis=1)
    return matrix


@cache
def compute_gram_matrix(span_count: int, derivative: int = 0) -> NDArray[np.float64]:
    """Return G such that c @ G @ c is the integral of the squared derivative of the spline with coefficients c."""
    nodes, weights = np.polynomial.legendre.leggauss(4)  # exact for these polynomials of degree 6
    matrix = compute_basis_matrix((np.arange(span_count)[:, None] + (nodes + 1) / 2).ravel(), span_count, derivative)
    return np.asarray(matrix.T @ (np.tile(weights / 2, span_count)[:, None] * matrix))


def multiply_along_axes(matrices: Sequence[NDArray[Any]], values: NDArray[Any]) -> NDArray[Any]:
    """Multiply each of the last axes of `values` by its matrix, starting with the one that shrinks it most."""
    axis_matrices = enumerate(matrices, values.ndim - len(matrices))
    for axis, matrix in sorted(axis_matrices, key=lambda entry: len(entry[1]) / entry[1].shape[1]):
        shape = (*values.shape[:axis], len(matrix), *values.shape[axis + 1 :])
        if axis == values.ndim - 1:
            values = values.reshape(-1, values.shape[axis]) @ matrix.T
        else:
            values = matrix @ values.reshape(math.prod(shape[:axis]), values.shape[axis], -1)
        values = values.reshape(shape)
    return values
