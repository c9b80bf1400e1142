"""Deformations: x -> x + u(x), with u interpolated from vectors on a grid, exactly as ITK does it."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
lazy from scipy import ndimage

from ...core.affines import FloatArray, apply_affine, compute_box_corners, from_matvec, validate_affine
from ...core.blas import limit_blas_threads
from ...core.errors import InputError
from ...core.image import Unit
from ...core.progress import report_progress
from ...core.splines import compute_basis_matrix, multiply_along_axes
from ...core.threads import map_parallel
from .base import Transform, TransformedGrid
from .warp_kernels import interpolate_vectors, invert_vectors

_BATCH_SIZE = 2**14
_MAX_INVERSE_NODE_COUNT = 2**21
_INVERSE_TOLERANCE = 1e-4  # of the control point spacing
_INVERSE_TEST_POINT_COUNT = 2048


class Warp(Transform):
    """`vectors`, (ndim, *grid), are displacements along the world's axes. `affine` maps a grid index to the world."""

    _is_cubic: ClassVar[bool]

    def __init__(self, vectors: ArrayLike, affine: ArrayLike, unit: Unit | None = None) -> None:
        self._affine = validate_affine(affine)
        self._vectors = np.array(vectors, np.float64, order="C")
        self.unit = unit
        shape = self._vectors.shape
        min_length = 4 if self._is_cubic else 1
        if len(shape) != self.ndim + 1 or shape[0] != self.ndim or min(shape[1:]) < min_length:
            raise InputError(
                f"vectors.shape={shape}; give {self.ndim} components first, "
                f"and then {self.ndim} axes of at least {min_length} points."
            )
        if not np.isfinite(self._vectors).all():
            raise InputError("vectors holds displacements that are NaN or infinite; replace them.")

    def __repr__(self) -> str:
        return f"{type(self).__name__}(grid={self.shape}, unit={self.unit!r})"

    @property
    def vectors(self) -> FloatArray:
        return self._vectors

    @property
    def affine(self) -> FloatArray:
        return self._affine

    @property
    def ndim(self) -> int:
        return len(self.affine) - 1

    @property
    def shape(self) -> tuple[int, ...]:
        return self.vectors.shape[1:]

    @cached_property
    def _world_to_grid(self) -> FloatArray:
        return np.asarray(np.linalg.inv(self.affine))

    @cached_property
    def _index_vectors(self) -> FloatArray:
        """`vectors` in units of the grid index."""
        return np.tensordot(self._world_to_grid[:-1, :-1], self.vectors, 1)

    def transform_grid(self, grid: TransformedGrid) -> TransformedGrid:
        to_index = self._world_to_grid @ grid.matrix
        linear = to_index[:-1, :-1]
        grid_axes = np.abs(linear).argmax(axis=1)  # for each axis of the vectors
        steps = linear[range(self.ndim), grid_axes]
        obliquity = np.abs(linear - steps[:, None] * np.eye(self.ndim)[grid_axes]) @ grid.shape
        if grid.displacement is not None or obliquity.max() > 1e-10 or len(set(grid_axes)) < self.ndim:
            return self._transform_grid_points(grid)
        # The two grids are parallel, so the interpolation is separable.
        weights = [
            self._compute_axis_weights(start + step * np.arange(grid.shape[axis]), length)
            for start, step, axis, length in zip(to_index[:-1, -1], steps, grid_axes, self.shape, strict=True)
        ]
        support = [np.flatnonzero(matrix.any(axis=0)) for matrix in weights]
        if not all(map(len, support)):
            return grid
        vectors = self.vectors[np.ix_(np.arange(self.ndim), *support)]
        weights = [matrix[:, nodes] for matrix, nodes in zip(weights, support, strict=True)]
        displacement = multiply_along_axes(weights, vectors).transpose(0, *1 + np.argsort(grid_axes))
        return replace(grid, displacement=displacement)

    def transform_bounds(self, hull_points: FloatArray) -> FloatArray:
        return _add_bounds(hull_points, self._bound_displacements(hull_points))

    @abstractmethod
    def _compute_axis_weights(self, indices: FloatArray, length: int) -> FloatArray:
        """Return the matrix from the `length` vectors along one axis to those at the continuous `indices`."""

    def _transform_grid_points(self, grid: TransformedGrid) -> TransformedGrid:
        points = grid.compute_points()
        displacement = self._compute_displacements(points.reshape(self.ndim, -1).T).T.reshape(points.shape)
        if grid.displacement is not None:
            displacement += grid.displacement
        return replace(grid, displacement=displacement)

    def _bound_displacements(self, hull_points: FloatArray) -> FloatArray:
        """Return the corners of a box that contains every displacement in the convex hull of `hull_points`."""
        indices = apply_affine(self._world_to_grid, hull_points)
        starts = np.clip(np.floor(indices.min(axis=0)) - 1, 0, np.subtract(self.shape, 1)).astype(int)
        stops = np.clip(np.ceil(indices.max(axis=0)) + 2, starts + 1, self.shape).astype(int)
        vectors = self.vectors[:, *map(slice, starts, stops, strict=True)].reshape(self.ndim, -1)
        if not starts.all() or (stops == self.shape).any():
            vectors = np.pad(vectors, ((0, 0), (0, 1)))  # the displacement outside the grid is 0
        return compute_box_corners(vectors.min(axis=1), vectors.max(axis=1))

    def _transform_points(self, points: FloatArray) -> FloatArray:
        return points + self._compute_displacements(points)

    def _compute_displacements(self, points: FloatArray) -> FloatArray:
        return self._run_kernel(interpolate_vectors, self.vectors, points)

    def _compute_inverse_displacements(self, points: FloatArray) -> FloatArray:
        return self._run_kernel(invert_vectors, self._index_vectors, points) @ self.affine[:-1, :-1].T

    def _run_kernel(self, function: Callable[..., None], vectors: FloatArray, points: FloatArray) -> FloatArray:
        out = np.zeros(points.shape)
        vectors = vectors.reshape(self.ndim, -1, *self.shape[-2:])

        def process_batch(start: int) -> None:
            batch = slice(start, start + _BATCH_SIZE)
            indices = np.ascontiguousarray(apply_affine(self._world_to_grid, points[batch]))
            function(vectors, self._is_cubic, indices, out[batch])

        map_parallel(process_batch, range(0, len(points), _BATCH_SIZE))
        return out

    def _scale_world(self, factor: float, unit: Unit) -> Warp:
        return type(self)(factor * self.vectors, np.diag([factor] * self.ndim + [1]) @ self.affine, unit)

    def _sample_inverse(self, shape: tuple[int, ...], affine: FloatArray) -> FloatArray:
        """Return the displacement of the inverse at each node of a grid, shape (ndim, *shape)."""
        points = TransformedGrid(shape, affine).compute_points().reshape(self.ndim, -1).T

        def invert_batch(start: int) -> FloatArray:
            report_progress("Inverting the transform", start / len(points))
            return self._compute_inverse_displacements(points[start : start + _BATCH_SIZE])

        with limit_blas_threads():
            displacements = np.concatenate(map_parallel(invert_batch, range(0, len(points), _BATCH_SIZE)))
        return displacements.T.reshape(self.ndim, *shape)


class BSpline(Warp):
    """A cubic B-spline, whose `vectors` are its coefficients at the control points.

    It acts from control point 1 to control point n - 2 along each axis, and is the identity outside.
    """

    _is_cubic = True

    def inverse(self) -> BSpline:
        """Return the inverse, which is solved at each point to 1e-6 of the control point spacing."""
        return InverseBSpline(self)

    def _compute_axis_weights(self, indices: FloatArray, length: int) -> FloatArray:
        is_inside = (indices >= 1) & (indices <= length - 2)
        return np.asarray(compute_basis_matrix(indices - 1, length - 3) * is_inside[:, None])


class InverseBSpline(BSpline):
    """The exact inverse of a B-spline. `vectors` and `affine`, which files store, describe an approximation of it."""

    def __init__(self, forward: BSpline) -> None:
        self._forward = forward
        self.unit = forward.unit

    def __repr__(self) -> str:
        return f"{self._forward!r}.inverse()"

    @property
    def vectors(self) -> FloatArray:
        return self._approximation.vectors

    @property
    def affine(self) -> FloatArray:
        return self._approximation.affine

    @property
    def ndim(self) -> int:
        return self._forward.ndim

    def inverse(self) -> BSpline:
        return self._forward

    def transform_grid(self, grid: TransformedGrid) -> TransformedGrid:
        return self._transform_grid_points(grid)

    @cached_property
    def _max_displacements(self) -> FloatArray:
        forward = self._forward
        domain = apply_affine(forward.affine, compute_box_corners(np.zeros(self.ndim), forward.shape))
        return forward._bound_displacements(domain)

    def _bound_displacements(self, hull_points: FloatArray) -> FloatArray:
        return -self._forward._bound_displacements(_add_bounds(hull_points, -self._max_displacements))

    def _compute_displacements(self, points: FloatArray) -> FloatArray:
        return self._forward._compute_inverse_displacements(points)

    def _scale_world(self, factor: float, unit: Unit) -> Warp:
        forward = self._forward._scale_world(factor, unit)
        return BSpline(forward.vectors, forward.affine, unit).inverse()

    @cached_property
    def _approximation(self) -> BSpline:
        """A B-spline that interpolates the inverse, subdivided until it meets the tolerance or the size limit."""
        forward = self._forward
        mesh_size = np.subtract(forward.shape, 3)
        test_indices = 1 + np.random.default_rng(0).random((_INVERSE_TEST_POINT_COUNT, self.ndim)) * mesh_size
        test_points = apply_affine(forward.affine, test_indices)
        tolerance = _INVERSE_TOLERANCE * np.linalg.norm(forward.affine[:-1, :-1], axis=0).min()
        max_factor = max(1.0, float(_MAX_INVERSE_NODE_COUNT / mesh_size.prod()) ** (1 / self.ndim))
        factor = min(2.0, max_factor)
        while True:
            fine_mesh_size = np.ceil(mesh_size * factor).astype(int)
            spacing = mesh_size / fine_mesh_size
            affine = forward.affine @ from_matvec(np.diag(spacing), 1 - spacing)
            vectors = forward._sample_inverse(tuple((fine_mesh_size + 3).tolist()), affine)
            spline = BSpline(map_parallel(ndimage.spline_filter, vectors), affine, self.unit)
            error = np.quantile(np.linalg.norm(spline(forward(test_points)) - test_points, axis=1), 0.99)
            if error < tolerance or factor == max_factor:
                return spline
            factor = min(max_factor, math.ceil(factor * (error / tolerance) ** (1 / 3)))


class DisplacementField(Warp):
    """A displacement at each voxel of a grid, interpolated linearly. It is the identity outside the voxels."""

    _is_cubic = False

    def inverse(self) -> DisplacementField:
        """Return the field on the same grid that is the exact inverse at each voxel."""
        return DisplacementField(self._sample_inverse(self.shape, self.affine), self.affine, self.unit)

    def _compute_axis_weights(self, indices: FloatArray, length: int) -> FloatArray:
        is_inside = (indices >= -0.5) & (indices < length - 0.5)
        return np.asarray(compute_linear_weights(indices, length) * is_inside[:, None])


def compute_linear_weights(indices: FloatArray, length: int) -> FloatArray:
    """Return the matrix that interpolates `length` values linearly at the clamped continuous `indices`."""
    return np.asarray(np.maximum(1 - np.abs(np.clip(indices, 0, length - 1)[:, None] - np.arange(length)), 0))


def _add_bounds(hull_points: FloatArray, offsets: FloatArray) -> FloatArray:
    """Return points whose convex hull contains the Minkowski sum of the two hulls."""
    ndim = hull_points.shape[1]
    if len(hull_points) > 2**ndim:
        hull_points = compute_box_corners(hull_points.min(axis=0), hull_points.max(axis=0))
    return np.asarray(hull_points[:, None] + offsets).reshape(-1, ndim)
