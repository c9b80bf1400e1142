"""A transform as images on a grid: its displacement and its Jacobian determinant."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.affines import FloatArray, from_matvec
from ...core.blocks.arrays import get_chunks
from ...core.blocks.computed import ComputedArray
from ...core.blocks.regions import Region, get_region_shape, get_region_start
from ...core.image import Axis, Image, create_multiscale
from .base import Transform, TransformedGrid

_FINITE_DIFFERENCE_STEP = 1e-3  # in voxels


def compute_displacement(transform: Transform, grid: Image) -> Image:
    """Return transform(x) - x on `grid`, lazily, with one channel for each world axis."""
    return create_multiscale(partial(_create_field_image, _compute_displacement_block, transform, ("channel",)), grid)


def compute_jacobian(transform: Transform, grid: Image) -> Image:
    """Return the Jacobian determinant of `transform` on `grid`, lazily."""
    return create_multiscale(partial(_create_field_image, _compute_jacobian_block, transform, ()), grid)


def compute_determinants(matrices: Any) -> Any:
    """Return the determinants of 2 x 2 or 3 x 3 matrices whose entries, `matrices[i][j]`, are arrays."""
    return sum(entry * compute_cofactor(matrices, 0, column) for column, entry in enumerate(matrices[0]))


def compute_cofactor(matrices: Any, row: int, column: int) -> Any:
    """Return the derivative of `compute_determinants` by one entry."""
    if len(matrices) == 2:
        return (-1) ** (row + column) * matrices[1 - row][1 - column]
    a, b, left, right = matrices[row - 2], matrices[row - 1], column - 2, column - 1
    return a[left] * b[right] - a[right] * b[left]


def _create_field_image(
    compute_block: Callable[..., NDArray[Any]], transform: Transform, axes: tuple[Axis, ...], grid: Image
) -> Image:
    data = ComputedArray(
        partial(compute_block, transform, grid.affine),
        shape=(grid.ndim,) * len(axes) + grid.spatial_shape,
        dtype=np.float32,
        chunks=((grid.ndim,),) * len(axes) + get_chunks(grid.source)[-grid.ndim :],
        lazy=grid.lazy,
    )
    return Image(data, grid.affine, axes=axes, unit=transform.unit)


def _create_region_grid(affine: FloatArray, region: Region, offset: FloatArray | float = 0.0) -> TransformedGrid:
    return TransformedGrid(
        get_region_shape(region), affine @ from_matvec(np.eye(len(region)), np.add(get_region_start(region), offset))
    )


def _compute_displacement_block(transform: Transform, affine: FloatArray, region: Region) -> NDArray[np.float32]:
    start = _create_region_grid(affine, region[1:])
    end = transform.transform_grid(start)
    return (
        TransformedGrid(end.shape, end.matrix - start.matrix, end.displacement)
        .compute_points()[region[0]]
        .astype(np.float32)
    )


def _compute_jacobian_block(transform: Transform, affine: FloatArray, region: Region) -> NDArray[np.float32]:
    grid = transform.transform_grid(_create_region_grid(affine, region))
    jacobian = []
    for axis, offset in enumerate(_FINITE_DIFFERENCE_STEP * np.eye(len(region))):
        shifted_grid = transform.transform_grid(_create_region_grid(affine, region, offset))
        derivative = (
            0.0
            if grid.displacement is None or shifted_grid.displacement is None
            else (shifted_grid.displacement - grid.displacement) / _FINITE_DIFFERENCE_STEP
        )
        jacobian.append(grid.matrix[:-1, axis].reshape(-1, *[1] * len(region)) + derivative)
    return np.full(grid.shape, compute_determinants(jacobian) / np.linalg.det(affine), np.float32)
