"""Making fitted B-spline coefficients, (3, *grid) in units of the grid index, a continuous and invertible map."""

import itertools
import math

import numpy as np
from numpy.typing import NDArray

from ...core.affines import FloatArray
from ...core.threads import map_parallel
from ..parameters import BSPLINE
from .fields import compute_determinants

_SUPPORT_WIDTH = 3
"""With this many outer coefficients at 0, a cubic B-spline joins the identity smoothly."""
_FADE_PER_DISPLACEMENT = 2.0
"""A fade compresses space by at most the reciprocal of this."""
_SAFE_DIFFERENCE = 0.25
"""If no difference between neighbors is larger, the Jacobian is diagonally dominant."""
_BATCH_SIZE = 2**14
_MAX_SMOOTHING_PASSES = 200


def fade_to_identity(coefficients: FloatArray) -> tuple[FloatArray, NDArray[np.intp]]:
    """Pad `coefficients` with a ramp to 0 on each side. Return them, and the padding before each axis."""
    padding = np.zeros(3, np.intp)
    for axis in np.flatnonzero(np.array(coefficients.shape[1:]) > 1).tolist():
        sides = []
        for index, sign in ((0, -1), (-1, 1)):
            face = coefficients.take([index], axis + 1)
            # Outward displacement is compressed by the ramp. Any other only needs a limited gradient.
            displacement = max(_FADE_PER_DISPLACEMENT * (sign * face[axis]).max(), np.abs(face).max())
            width = min(math.ceil(displacement), BSPLINE.max_fade_width)
            ramp = np.append(np.arange(width, 0, -1) / (width + 1), np.zeros(_SUPPORT_WIDTH))[::sign]
            sides.append(face * ramp.astype(face.dtype).reshape(-1, *[1] * (2 - axis)))
        padding[axis] = sides[0].shape[axis + 1]
        coefficients = np.concatenate([sides[0], coefficients, sides[1]], axis + 1)
    return coefficients, padding


def remove_folds(coefficients: FloatArray) -> bool:
    """Smooth faded `coefficients` in place, only where a determinant is too low. Return whether none is left.

    The determinants are those of all one-sided differences at each node, which the spline's derivatives average.
    """
    shape = coefficients.shape[1:]
    axes = np.flatnonzero(np.array(shape) > 1).tolist()
    strides = np.array([math.prod(shape[axis + 1 :]) for axis in axes])
    vectors = coefficients[axes[0] :].reshape(len(axes), -1)
    neighbor_offsets = np.concatenate([strides, -strides])

    def select_interior(margin: int) -> NDArray[np.bool_]:
        mask = np.zeros(shape, bool)
        mask[tuple(slice(margin, -margin) if axis in axes else slice(None) for axis in range(3))] = True
        return mask.ravel()

    def find_folds(nodes: NDArray[np.intp]) -> NDArray[np.intp]:
        center = vectors.take(nodes, axis=1)
        columns = [
            [unit + sign * (vectors.take(nodes + sign * stride, axis=1) - center) for sign in (1, -1)]
            for stride, unit in zip(strides, np.eye(len(axes), dtype=vectors.dtype)[..., None], strict=True)
        ]
        determinants = np.min([compute_determinants(jacobian) for jacobian in itertools.product(*columns)], axis=0)
        return np.asarray(nodes[determinants < BSPLINE.min_jacobian])

    def add_neighbors(nodes: NDArray[np.intp]) -> NDArray[np.intp]:
        return np.unique(nodes[:, None] + np.append(neighbor_offsets, 0))

    steep_mask = np.zeros(vectors.shape[1], bool)
    for stride in strides:
        is_steep = (np.abs(vectors[:, stride:] - vectors[:, :-stride]) > _SAFE_DIFFERENCE).any(axis=0)
        steep_mask[stride:] |= is_steep
        steep_mask[:-stride] |= is_steep
    free_mask = select_interior(_SUPPORT_WIDTH)
    candidates = np.flatnonzero(steep_mask & select_interior(1))
    for _ in range(_MAX_SMOOTHING_PASSES):
        batches = np.array_split(candidates, len(candidates) // _BATCH_SIZE + 1)
        folds = np.concatenate(map_parallel(find_folds, batches))
        if not len(folds):
            return True
        nodes = add_neighbors(folds)
        nodes = nodes[free_mask[nodes]]
        neighbor_mean = vectors[:, nodes[:, None] + neighbor_offsets].mean(axis=2)
        vectors[:, nodes] += 0.25 * (neighbor_mean - vectors[:, nodes])
        candidates = np.union1d(folds, add_neighbors(nodes))
    return False
