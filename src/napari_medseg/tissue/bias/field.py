"""A bias field whose logarithm is a cubic B-spline."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from ...core.affines import apply_affine
from ...core.blocks.regions import Region
from ...core.jit import as_float32, kernel
from ...core.splines import compute_basis_matrix, multiply_along_axes
from ..parameters import BIAS
from ..sampling.grid import GridIndices, create_dense_grid

_EXP_SERIES = tuple(np.float32(1 / (math.factorial(power) * 16**power)) for power in range(7, -1, -1))


@dataclass(frozen=True)
class Knots:
    """The knots along one image axis: `span_count` intervals over `length` voxels, from the index `start`."""

    start: float
    length: float
    span_count: int

    @classmethod
    def from_slice(cls, span: slice, span_count: int) -> Knots:
        return cls(span.start - 0.5, span.stop - span.start, span_count)

    def compute_basis(self, indices: NDArray[Any]) -> NDArray[np.float64]:
        """Evaluate the B-splines at continuous indices: (index, coefficient)."""
        return compute_basis_matrix((indices - self.start) * (self.span_count / self.length), self.span_count)


@dataclass(frozen=True)
class BSplineBiasField:
    knots: tuple[Knots, ...]
    coefficients: NDArray[np.float64]
    log_limits: tuple[float, float]
    """The range of the logarithm in the foreground. The field is clipped to it where no data constrain it."""

    def evaluate(self, region: Region) -> NDArray[np.float32]:
        """Return the field in a (z, y, x) region of the image."""
        return self.evaluate_grid(create_dense_grid(region))

    def evaluate_grid(self, grid: GridIndices) -> NDArray[np.float32]:
        """Return the field at the points of `grid`."""
        z, y, x = (knots.compute_basis(indices) for knots, indices in zip(self.knots, grid, strict=True))
        rows = np.tensordot(z, self.coefficients, 1) @ x.T
        values = np.empty([len(indices) for indices in grid], np.float32)
        low, high = map(np.float32, self.log_limits)
        _combine_rows(as_float32(y), as_float32(rows), low, high, values)
        return values

    def scale(self, factor: float) -> BSplineBiasField:
        """Multiply the field by `factor`."""
        shift = math.log(factor)
        low, high = self.log_limits
        return BSplineBiasField(self.knots, self.coefficients + shift, (low + shift, high + shift))

    def transform_grid(self, new_to_old_index: NDArray[Any], shape: tuple[int, ...]) -> BSplineBiasField:
        """Express the same field on another grid, which has `shape`."""
        if _is_axis_aligned(new_to_old_index, shape):
            knots = tuple(
                Knots((old.start - shift) / scale, old.length / scale, old.span_count)
                for old, scale, shift in zip(
                    self.knots, np.diag(new_to_old_index), new_to_old_index[:, 3], strict=False
                )
            )
            return BSplineBiasField(knots, self.coefficients, self.log_limits)
        # A rotated spline is not a tensor product, so a much finer tensor product approximates it.
        knots = tuple(Knots.from_slice(slice(0, length), min(length, BIAS.rotated_span_count)) for length in shape)
        axes = [np.linspace(-0.5, axis.length - 0.5, axis.span_count + 9) for axis in knots]
        points = apply_affine(new_to_old_index, np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, 3))
        z, y, x = (old.compute_basis(indices) for old, indices in zip(self.knots, points.T, strict=True))
        values = np.einsum("pjk,pj,pk->p", np.tensordot(z, self.coefficients, 1), y, x).reshape([*map(len, axes)])
        inverses = [np.linalg.pinv(axis.compute_basis(indices)) for axis, indices in zip(knots, axes, strict=True)]
        return BSplineBiasField(knots, multiply_along_axes(inverses, values), self.log_limits)


def _is_axis_aligned(matrix: NDArray[np.float64], shape: tuple[int, ...]) -> bool:
    """Whether a matrix between two grids only scales and shifts each axis, to a hundredth of a voxel."""
    linear = matrix[:3, :3]
    return bool(np.max(np.abs(linear - np.diag(np.diag(linear))) @ shape) < 0.01)


@kernel
def _combine_rows(
    weights: NDArray[np.float32], rows: NDArray[np.float32], low: np.float32, high: np.float32, out: NDArray[np.float32]
) -> None:
    """`exp(clip(weights @ rows))`. Unlike BLAS it adds in one order, so a value does not depend on its block."""
    for z in range(len(out)):
        for y in range(len(weights)):
            target = out[z, y]
            for x in range(len(target)):
                target[x] = 0
            for knot in range(weights.shape[1]):
                weight, row = weights[y, knot], rows[z, knot]
                if weight:
                    for x in range(len(target)):
                        target[x] += weight * row[x]
            for x in range(len(target)):
                value = target[x] if target[x] > low else low
                target[x] = _approximate_exp(value if value < high else high)


@register_jitable  # type: ignore[untyped-decorator]
def _approximate_exp(value: np.float32) -> np.float32:
    """The series of exp(value / 16), squared four times. Unlike the library's exp, it is vectorized."""
    result = np.float32(0)
    for term in _EXP_SERIES:
        result = result * value + term
    for _ in range(4):
        result *= result
    return result
