"""Homogeneous matrices, such as those from array indices to world coordinates."""

import itertools
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .errors import InputError

FloatArray = NDArray[np.floating[Any]]

_MIN_DIRECTION_DETERMINANT = 1e-6
"""Below this, two axes are parallel to within float32 precision, in which headers store them."""


def apply_affine(matrix: FloatArray, points: ArrayLike) -> FloatArray:
    """Transform `points`, shape (..., ndim), by a homogeneous matrix."""
    return np.asarray(np.asarray(points) @ matrix[:-1, :-1].T + matrix[:-1, -1])


def from_matvec(linear: ArrayLike, translation: ArrayLike) -> FloatArray:
    """Build the homogeneous matrix of x -> linear @ x + translation. Leading axes broadcast."""
    linear = np.asarray(linear)
    ndim = linear.shape[-1]
    matrix = np.zeros((*np.broadcast_shapes(linear.shape[:-2], np.shape(translation)[:-1]), ndim + 1, ndim + 1))
    matrix[..., :-1, :-1] = linear
    matrix[..., :-1, -1] = translation
    matrix[..., -1, -1] = 1
    return matrix


def validate_affine(affine: ArrayLike, argument_name: str = "affine") -> NDArray[np.float64]:
    """Return a read-only float64 copy of a finite, invertible 3 x 3 or 4 x 4 homogeneous matrix."""
    try:
        matrix = np.array(affine, np.float64)
    except TypeError, ValueError:
        raise InputError(f"{argument_name} is a {type(affine).__name__}; give a 3 x 3 or 4 x 4 matrix.") from None
    if matrix.shape not in ((3, 3), (4, 4)):
        raise InputError(f"{argument_name}.shape={matrix.shape}; give a 3 x 3 matrix in 2D, or 4 x 4 in 3D.")
    if not np.isfinite(matrix).all() or not np.allclose(matrix[-1], np.eye(len(matrix))[-1]):
        raise InputError(f"{argument_name}={matrix.tolist()} must be finite, with a last row of zeros and then 1.")
    spacing = np.linalg.norm(matrix[:-1, :-1], axis=0)
    # Tested on unit vectors, so that a spacing of 1e-6 is not mistaken for a singular matrix.
    if not spacing.all() or abs(np.linalg.det(matrix[:-1, :-1] / spacing)) < _MIN_DIRECTION_DETERMINANT:
        raise InputError(
            f"{argument_name}={matrix.tolist()} is singular: a column is zero or two are parallel. "
            "Give an invertible matrix."
        )
    matrix.flags.writeable = False
    return matrix


def embed_in_3d(matrix: FloatArray, slice_thickness: float = 1.0) -> FloatArray:
    """Extend a 2D homogeneous matrix by a leading axis that is scaled by `slice_thickness`. A 3D one is copied."""
    embedded = np.diag([slice_thickness, 1.0, 1.0, 1.0])
    embedded[-len(matrix) :, -len(matrix) :] = matrix
    return embedded


def create_binning_affine(factors: ArrayLike, starts: ArrayLike = 0) -> FloatArray:
    """Map the index of a bin of `factors` voxels to the continuous index of its center in the unbinned grid."""
    bin_shape = np.asarray(factors)
    return from_matvec(np.diag(bin_shape), np.add(starts, (bin_shape - 1) / 2))


def select_halving_factors(shape: ArrayLike, spacing: ArrayLike) -> NDArray[np.intp]:
    """Return the next pyramid level's factors: 2 for each divisible axis finer than twice the finest, and else 1."""
    divisible_spacing = np.where(np.greater(shape, 1), spacing, np.inf)
    return np.where(divisible_spacing < 2 * divisible_spacing.min(), 2, 1)


def compute_box_corners(low: ArrayLike, high: ArrayLike) -> FloatArray:
    """List the corners of an axis-aligned box, shape (2**ndim, ndim)."""
    axes = np.meshgrid(*np.stack([low, high], axis=1).astype(np.float64), indexing="ij")
    return np.stack(axes, axis=-1).reshape(-1, len(axes))


def find_nearest_world_axes(index_to_world: FloatArray) -> tuple[NDArray[np.intp], FloatArray]:
    """Return the closest world axis for each array axis, and the cosine between the two.

    The result is a permutation, even for a rotation of 45 degrees.
    """
    linear = index_to_world[:-1, :-1]
    cosines = linear / np.linalg.norm(linear, axis=0)
    axes = range(len(linear))
    nearest = np.array(max(itertools.permutations(axes), key=lambda rows: abs(float(cosines[rows, axes].prod()))))
    return nearest, cosines[nearest, axes]
