"""Evaluating and inverting a grid of displacement vectors at single points. A 2D grid has a first axis of length 1."""

import numpy as np
from numpy.typing import NDArray

from ...core.affines import FloatArray
from ...core.jit import kernel
from ...core.splines import compute_bspline_derivatives, compute_bspline_weights

_TOLERANCE = 1e-6  # in grid spacings
_MAX_NEWTON_ITERATIONS = 100


@kernel
def _compute_taps(
    vectors: FloatArray, is_cubic: bool, index: FloatArray, taps: FloatArray, bounds: NDArray[np.int64]
) -> bool:
    """Return whether the grid acts at the continuous `index`, and if so describe its support along each axis.

    `taps`, (3, 2, 4), receives the weights and their derivatives, and `bounds`, (3, 2), the first node and the count.
    """
    for axis in range(3 - len(index), 3):
        position = index[axis + len(index) - 3]
        length = vectors.shape[axis + 1]
        if is_cubic and 1 <= position <= length - 2:
            first = min(int(position), length - 3) - 1
            weights = compute_bspline_weights(position - first - 1)
            derivatives = compute_bspline_derivatives(position - first - 1)
            for k in range(4):
                taps[axis, 0, k], taps[axis, 1, k] = weights[k], derivatives[k]
            bounds[axis, 0], bounds[axis, 1] = first, 4
        elif not is_cubic and -0.5 <= position < length - 0.5:
            clamped = min(max(position, 0.0), length - 1.0)
            first = int(clamped)
            derivative = 1.0 if 0 <= position < length - 1 else 0.0
            taps[axis, 0, 0], taps[axis, 0, 1] = 1 - (clamped - first), clamped - first
            taps[axis, 1, 0], taps[axis, 1, 1] = -derivative, derivative
            bounds[axis, 0], bounds[axis, 1] = first, min(2, length - first)
        else:
            return False
    if len(index) == 2:
        taps[0, 0, 0], taps[0, 1, 0] = 1, 0
        bounds[0, 0], bounds[0, 1] = 0, 1
    return True


@kernel
def interpolate_vectors(vectors: FloatArray, is_cubic: bool, indices: FloatArray, out: FloatArray) -> None:
    """Fill `out`, (n, ndim), with the displacement at each of the continuous `indices`. It must start as zeros."""
    ndim = indices.shape[1]
    taps = np.empty((3, 2, 4))
    bounds = np.empty((3, 2), np.int64)
    for point in range(len(indices)):
        if not _compute_taps(vectors, is_cubic, indices[point], taps, bounds):
            continue
        first = second = last = 0.0
        for i in range(bounds[0, 1]):
            for j in range(bounds[1, 1]):
                z, y = np.uint64(bounds[0, 0] + i), np.uint64(bounds[1, 0] + j)
                row_weight = taps[0, 0, i] * taps[1, 0, j]
                for k in range(bounds[2, 1]):
                    x = np.uint64(bounds[2, 0] + k)
                    weight = row_weight * taps[2, 0, k]
                    first += weight * vectors[0, z, y, x]
                    second += weight * vectors[ndim - 2, z, y, x]
                    last += weight * vectors[ndim - 1, z, y, x]
        out[point, 0], out[point, ndim - 2], out[point, ndim - 1] = first, second, last


@kernel
def invert_vectors(vectors: FloatArray, is_cubic: bool, targets: FloatArray, out: FloatArray) -> None:
    """Solve x + u(x) = target for each of `targets`, by Newton's method with step halving. `out` receives x - target.

    `vectors` and `targets` are in units of the grid index.
    """
    ndim = targets.shape[1]
    missing = 3 - ndim
    taps = np.empty((3, 2, 4))
    bounds = np.empty((3, 2), np.int64)
    trial = np.empty(ndim)
    step = np.zeros(3)
    system = np.zeros((3, 4))  # the Jacobian, and then the residual
    system[0, 0] = 1
    for point in range(len(targets)):
        best_error = np.inf
        step_size = 0.0
        for _ in range(_MAX_NEWTON_ITERATIONS):
            for axis in range(ndim):
                trial[axis] = targets[point, axis] + out[point, axis] - step_size * step[axis + missing]
            is_inside = _compute_taps(vectors, is_cubic, trial, taps, bounds)
            error = 0.0
            for axis in range(ndim):
                value = along_z = along_y = along_x = 0.0
                for i in range(bounds[0, 1] if is_inside else 0):
                    for j in range(bounds[1, 1]):
                        z, y = np.uint64(bounds[0, 0] + i), np.uint64(bounds[1, 0] + j)
                        row_value = row_derivative = 0.0
                        for k in range(bounds[2, 1]):
                            coefficient = vectors[axis, z, y, np.uint64(bounds[2, 0] + k)]
                            row_value += taps[2, 0, k] * coefficient
                            row_derivative += taps[2, 1, k] * coefficient
                        value += taps[0, 0, i] * taps[1, 0, j] * row_value
                        along_z += taps[0, 1, i] * taps[1, 0, j] * row_value
                        along_y += taps[0, 0, i] * taps[1, 1, j] * row_value
                        along_x += taps[0, 0, i] * taps[1, 0, j] * row_derivative
                row = axis + missing
                system[row, 0], system[row, 1], system[row, 2] = along_z, along_y, along_x
                system[row, row] += 1
                system[row, 3] = trial[axis] + value - targets[point, axis]
                error += system[row, 3] ** 2
            if not error < best_error:
                step_size /= 2
                if step_size < _TOLERANCE:
                    break
                continue
            best_error = error
            for axis in range(ndim):
                out[point, axis] = trial[axis] - targets[point, axis]
            if error < _TOLERANCE**2:
                break
            determinant = 0.0
            for column in range(3):  # Cramer's rule
                left, right = (column + 1) % 3, (column + 2) % 3
                step[column] = 0
                for row in range(3):
                    upper, lower = (row + 1) % 3, (row + 2) % 3
                    cofactor = system[upper, left] * system[lower, right] - system[upper, right] * system[lower, left]
                    step[column] += cofactor * system[row, 3]
                    determinant += cofactor * system[row, column] / 3
            length = 0.0
            for axis in range(3):
                step[axis] = step[axis] / determinant if determinant > _TOLERANCE else system[axis, 3]
                length += step[axis] ** 2
            # Where the grid is compressed, a full step would leave the range of the linearization.
            step_size = min(1.0, max(1.0, np.sqrt(error)) / np.sqrt(length))
