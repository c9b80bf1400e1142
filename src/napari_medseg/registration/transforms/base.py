"""Maps from the fixed image's world to the moving image's: the common interface, matrices, and composition.

That is the direction in which resampling needs them, and the one that ITK uses.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.affines import FloatArray, apply_affine, from_matvec, validate_affine
from ...core.errors import InputError
from ...core.image import METERS_PER_UNIT, Unit


@dataclass(frozen=True)
class TransformedGrid:
    """The transformed voxels of a block: `matrix` applied to their index, plus `displacement`, (ndim, *shape)."""

    shape: tuple[int, ...]
    matrix: FloatArray
    displacement: FloatArray | None = None

    def compute_points(self) -> FloatArray:
        """Return the coordinates of each voxel, shape (ndim, *shape)."""
        points = np.zeros((len(self.shape), *self.shape)) if self.displacement is None else self.displacement.copy()
        *leading_indices, last_indices = np.indices(self.shape, sparse=True)
        for component, row in zip(points, self.matrix, strict=False):
            component += sum(index * step for index, step in zip(leading_indices, row, strict=False)) + row[-1]
            component += last_indices * row[-2]
        return points


class Transform(ABC):
    """A map between two worlds. Call it on points, (n, ndim), of the fixed world to get those of the moving one.

    `a @ b` applies b and then a, as with matrices. `unit` is the unit of both worlds, or None where it is unknown.
    """

    unit: Unit | None

    @property
    @abstractmethod
    def ndim(self) -> int: ...

    @property
    def steps(self) -> tuple[Transform, ...]:
        """The elementary transforms of this one, in the order in which they are applied."""
        return (self,)

    def __call__(self, points: ArrayLike) -> FloatArray:
        coordinates = np.asarray(points, np.float64)
        if coordinates.shape[-1:] != (self.ndim,):
            raise InputError(f"points.shape={coordinates.shape}; give an array of shape (n, {self.ndim}).")
        return self._transform_points(coordinates.reshape(-1, self.ndim)).reshape(coordinates.shape)

    def __matmul__(self, first: Transform) -> Transform:
        return first.then(self)

    def then(self, second: Transform) -> Transform:
        """Apply this transform and then `second`. Adjacent matrices are multiplied into one."""
        steps: list[Transform] = []
        for step in Composite([self, second]).steps:
            if steps and isinstance(last := steps[-1], Linear) and isinstance(step, Linear):
                steps[-1] = Linear(step.matrix @ last.matrix, step.unit)
            else:
                steps.append(step)
        return steps[0] if len(steps) == 1 else Composite(steps)

    def in_unit(self, unit: Unit | None) -> Transform:
        """Convert both worlds to `unit`. A transform whose unit is unknown is assumed to be in `unit` already."""
        if unit is None or unit == self.unit:
            return self
        return self._scale_world(METERS_PER_UNIT[self.unit or unit] / METERS_PER_UNIT[unit], unit)

    @abstractmethod
    def inverse(self) -> Transform:
        """Return the map from the moving world to the fixed one."""

    @abstractmethod
    def transform_grid(self, grid: TransformedGrid) -> TransformedGrid:
        """Transform all the voxels of a block, which is much faster than transforming them as points."""

    @abstractmethod
    def transform_bounds(self, hull_points: FloatArray) -> FloatArray:
        """Return points whose convex hull contains the image of the convex hull of `hull_points`."""

    @abstractmethod
    def _transform_points(self, points: FloatArray) -> FloatArray: ...

    @abstractmethod
    def _scale_world(self, factor: float, unit: Unit) -> Transform: ...


class Linear(Transform):
    """A translation, rigid, similarity or affine transform. `matrix` is homogeneous: 3 x 3 in 2D, 4 x 4 in 3D."""

    def __init__(self, matrix: ArrayLike, unit: Unit | None = None) -> None:
        self.matrix = validate_affine(matrix, "matrix")
        self.unit = unit

    def __repr__(self) -> str:
        return f"Linear({self.matrix.tolist()}, unit={self.unit!r})"

    @property
    def ndim(self) -> int:
        return len(self.matrix) - 1

    def inverse(self) -> Linear:
        return Linear(np.linalg.inv(self.matrix), self.unit)

    def transform_grid(self, grid: TransformedGrid) -> TransformedGrid:
        displacement = None if grid.displacement is None else np.tensordot(self.matrix[:-1, :-1], grid.displacement, 1)
        return replace(grid, matrix=self.matrix @ grid.matrix, displacement=displacement)

    def transform_bounds(self, hull_points: FloatArray) -> FloatArray:
        return self._transform_points(hull_points)

    def _transform_points(self, points: FloatArray) -> FloatArray:
        return apply_affine(self.matrix, points)

    def _scale_world(self, factor: float, unit: Unit) -> Linear:
        return Linear(from_matvec(self.matrix[:-1, :-1], factor * self.matrix[:-1, -1]), unit)


class Composite(Transform):
    """A sequence of transforms, in the order in which they are applied. ITK lists them in reverse."""

    def __init__(self, steps: Sequence[Transform]) -> None:
        dimensions = sorted({step.ndim for step in steps})
        if len(dimensions) != 1:
            raise InputError(f"steps have ndim={dimensions}; compose only 2D transforms, or only 3D ones.")
        self.unit = next((step.unit for step in steps if step.unit), None)
        self._steps = tuple(elementary.in_unit(self.unit) for step in steps for elementary in step.steps)

    def __repr__(self) -> str:
        return f"Composite({list(self.steps)})"

    @property
    def steps(self) -> tuple[Transform, ...]:
        return self._steps

    @property
    def ndim(self) -> int:
        return self.steps[0].ndim

    def inverse(self) -> Composite:
        return Composite([step.inverse() for step in reversed(self.steps)])

    def transform_grid(self, grid: TransformedGrid) -> TransformedGrid:
        for step in self.steps:
            grid = step.transform_grid(grid)
        return grid

    def transform_bounds(self, hull_points: FloatArray) -> FloatArray:
        for step in self.steps:
            hull_points = step.transform_bounds(hull_points)
        return hull_points

    def _transform_points(self, points: FloatArray) -> FloatArray:
        for step in self.steps:
            points = step(points)
        return points

    def _scale_world(self, factor: float, unit: Unit) -> Composite:
        return Composite([step._scale_world(factor, unit) for step in self.steps])


def as_transform(transform: Any, argument_name: str = "transform") -> Transform:
    """Return `transform` itself, or a homogeneous matrix as a `Linear`."""
    if isinstance(transform, Transform):
        return transform
    if not isinstance(transform, np.ndarray | list | tuple):
        raise InputError(f"{argument_name} is a {type(transform).__name__}; give a Transform or a homogeneous matrix.")
    return Linear(validate_affine(transform, argument_name))
