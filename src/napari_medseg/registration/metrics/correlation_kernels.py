"""The kernels of local correlation. Each processes the node planes from `start` to `stop`, so slabs run on threads.

A node lies at the center of a cell of 2 x 2 x 2 voxels (1 x 2 x 2 in 2D). Displacements are in units of the node
spacing. Windowed sums are taken over cells, so that only two passes in an iteration visit every voxel.
"""

import numpy as np

from ...core.jit import kernel
from ..preprocessing.binning import Volume

_ZERO, _QUARTER, _HALF, _ONE, _NAN = map(np.float32, (0, 0.25, 0.5, 1, np.nan))


@kernel
def warp_and_sum_moments(
    start: int, stop: int, fixed: Volume, moving: Volume, matrix: Volume, field: Volume, warped: Volume, sums: Volume
) -> None:
    """Interpolate `moving` at `matrix` @ (node index + `field`) into `warped`, and sum its moments over each cell.

    `warped` is NaN where either image is undefined. `sums` receives the sums of 1, f, m, f f, m m and f m.
    The last axis of `moving` has a length of at least 2.
    """
    _, depth, height, width = field.shape
    cell_depth = len(fixed) // depth
    values = moving.reshape(moving.size)
    dz = np.uint64(moving.shape[1] * moving.shape[2] * (moving.shape[0] > 1))
    dy = np.uint64(moving.shape[2] * (moving.shape[1] > 1))
    corners = (np.uint64(0), dy, dz, dy + dz)
    pairs = np.empty((4, 4 * width), np.float32)
    nodes = np.empty((3, width), np.float32)
    indices = np.empty(width + 2, np.float32)
    fractions = np.empty((3, 2 * width), np.float32)
    offsets = np.empty(2 * width, np.int32)
    columns = np.empty((6, 2 * width), np.float32)
    flat_columns = columns.reshape(columns.size)
    for z in range(start, stop):
        for y in range(height):
            for x in range(len(flat_columns)):
                flat_columns[x] = _ZERO
            for row in range(2 * cell_depth):
                sign_z = (row // 2 * 2 - 1) * (cell_depth - 1)
                sign_y = row % 2 * 2 - 1
                other_z = min(max(z + sign_z, 0), depth - 1)
                other_y = min(max(y + sign_y, 0), height - 1)
                for axis in range(3):
                    for x in range(width):
                        near = field[axis, z, y, x] + _QUARTER * (field[axis, z, other_y, x] - field[axis, z, y, x])
                        far = field[axis, other_z, y, x]
                        far += _QUARTER * (field[axis, other_z, other_y, x] - far)
                        nodes[axis, x] = near + _QUARTER * (far - near)
                fixed_row = fixed[cell_depth * z + row // 2, 2 * y + row % 2]
                warped_row = warped[cell_depth * z + row // 2, 2 * y + row % 2]
                for x in range(2 * width):
                    offsets[x] = 0
                    warped_row[x] = _ZERO if fixed_row[x] == fixed_row[x] else _NAN
                for axis in range(3):
                    a, b, c = matrix[axis, 0], matrix[axis, 1], matrix[axis, 2]
                    origin = np.float32(a * (z + 0.25 * sign_z) + b * (y + 0.25 * sign_y) + matrix[axis, 3])
                    for x in range(width):
                        indices[x + 1] = (
                            origin + a * nodes[0, x] + b * nodes[1, x] + c * (nodes[2, x] + np.float32(np.int32(x)))
                        )
                    indices[0] = indices[1] - c
                    indices[width + 1] = indices[width] + c
                    for x in range(width):
                        fractions[axis, 2 * x] = indices[x + 1] + _QUARTER * (indices[x] - indices[x + 1])
                        fractions[axis, 2 * x + 1] = indices[x + 1] + _QUARTER * (indices[x + 2] - indices[x + 1])
                    length = np.int32(moving.shape[axis])
                    high = np.float32(length - 1)
                    last = np.float32(max(moving.shape[axis] - 2, 0))
                    for x in range(2 * width):
                        index = min(max(fractions[axis, x], _ZERO), high)
                        warped_row[x] = warped_row[x] if abs(index - fractions[axis, x]) <= _HALF else _NAN
                        cell = min(np.floor(index), last)
                        offsets[x] = offsets[x] * length + np.int32(cell)
                        fractions[axis, x] = index - cell
                for x in range(2 * width):  # only the lookups, so that the interpolation below is vectorized
                    for corner in range(4):
                        offset = np.uint64(offsets[x]) + corners[corner]
                        left, right = values[offset], values[offset + np.uint64(1)]
                        pairs[corner, 2 * x], pairs[corner, 2 * x + 1] = left, right
                for x in range(2 * width):
                    w = fractions[2, x]
                    e = pairs[0, 2 * x] + w * (pairs[0, 2 * x + 1] - pairs[0, 2 * x])
                    f = pairs[1, 2 * x] + w * (pairs[1, 2 * x + 1] - pairs[1, 2 * x])
                    g = pairs[2, 2 * x] + w * (pairs[2, 2 * x + 1] - pairs[2, 2 * x])
                    h = pairs[3, 2 * x] + w * (pairs[3, 2 * x + 1] - pairs[3, 2 * x])
                    e += fractions[1, x] * (f - e)
                    g += fractions[1, x] * (h - g)
                    warped_row[x] += e + fractions[0, x] * (g - e)
                for x in range(2 * width):
                    is_valid = warped_row[x] == warped_row[x]
                    f = fixed_row[x] - _HALF if is_valid else _ZERO
                    m = warped_row[x] - _HALF if is_valid else _ZERO
                    columns[0, x] += _ONE if is_valid else _ZERO
                    columns[1, x] += f
                    columns[2, x] += m
                    columns[3, x] += f * f
                    columns[4, x] += m * m
                    columns[5, x] += f * m
            for moment in range(6):
                for x in range(width):
                    sums[moment, z, y, x] = columns[moment, 2 * x] + columns[moment, 2 * x + 1]


@kernel
def smooth_channels(start: int, stop: int, channels: Volume, weights: Volume, out: Volume) -> None:
    """Convolve each channel with the taps (w, 1 - 2 w, w) along each axis, repeating the border."""
    _, depth, height, width = channels.shape
    size = height * width
    planes = channels.reshape(len(channels), depth, size)
    out_planes = out.reshape(len(out), depth, size)
    first = np.empty(size + 2 * width, np.float32)
    second = np.zeros(size + 2, np.float32)
    center, below = first[width:], first[2 * width :]
    weight_z, weight_y, weight_x = weights[0], weights[1], weights[2]
    for channel in range(len(channels)):
        for z in range(start, stop):
            before, plane, after = (
                planes[channel, max(z - 1, 0)],
                planes[channel, z],
                planes[channel, min(z + 1, depth - 1)],
            )
            for n in range(size):
                center[n] = plane[n] + weight_z * (before[n] + after[n] - plane[n] - plane[n])
            for x in range(width):
                first[x] = center[x]
                center[size + x] = first[size + x]
            for n in range(size):
                second[n + 1] = center[n] + weight_y * (first[n] + below[n] - center[n] - center[n])
            target = out_planes[channel, z]
            for n in range(size):
                target[n] = second[n + 1] + weight_x * (second[n] + second[n + 2] - second[n + 1] - second[n + 1])
            for n in range(0, size, width):
                target[n] += weight_x * (second[n + 1] - second[n])
                target[n + width - 1] += weight_x * (second[n + width] - second[n + width + 1])


@kernel
def compute_correlation_terms(
    start: int,
    stop: int,
    sums: Volume,
    variance_floor: np.float32,
    terms: Volume,
    correlation: Volume,
) -> None:
    """From the windowed `sums`, compute the correlation r and the terms of its derivative.

    The derivative by a warped intensity m in the window is a f + b m + c, and the Gauss-Newton curvature is d.
    `terms` receives a, b, c and d.
    """
    size = correlation[0].size
    moments = sums.reshape(6, correlation.size)
    flat_terms = terms.reshape(4, correlation.size)
    flat_correlation = correlation.reshape(correlation.size)
    for n in range(np.uint64(start * size), np.uint64(stop * size)):
        scale = _ONE / (moments[0, n] + np.float32(1e-6))
        fixed_mean = moments[1, n] * scale
        moving_mean = moments[2, n] * scale
        fixed_variance = max(moments[3, n] * scale - fixed_mean * fixed_mean, _ZERO) + variance_floor
        precision = _ONE / (max(moments[4, n] * scale - moving_mean * moving_mean, _ZERO) + variance_floor)
        a = np.sqrt(precision / fixed_variance)
        r = a * (moments[5, n] * scale - fixed_mean * moving_mean)
        b = -r * precision
        flat_terms[0, n] = a
        flat_terms[1, n] = b
        flat_terms[2, n] = -(a * fixed_mean + b * moving_mean)
        flat_terms[3, n] = precision
        flat_correlation[n] = r


@kernel
def sum_cell_gradients(
    start: int, stop: int, fixed: Volume, warped: Volume, terms: Volume, axis_weights: Volume, out: Volume
) -> None:
    """Sum over each cell the metric's gradient by a displacement, in `out[:3]`, and its curvature, in `out[3]`."""
    _, depth, height, width = terms.shape
    cell_depth = len(fixed) // depth
    row_terms = np.empty((3, 2 * width), np.float32)
    columns = np.empty((4, 2 * width), np.float32)
    flat_columns = columns.reshape(columns.size)
    padded = np.empty(2 * width + 2, np.float32)
    weight_z, weight_y, weight_x = axis_weights[0], axis_weights[1], axis_weights[2]
    for z in range(start, stop):
        for y in range(height):
            for x in range(len(flat_columns)):
                flat_columns[x] = _ZERO
            for term in range(3):
                for x in range(width):
                    row_terms[term, 2 * x] = row_terms[term, 2 * x + 1] = terms[term, z, y, x]
            for row in range(2 * cell_depth):
                i, j = cell_depth * z + row // 2, 2 * y + row % 2
                fixed_row = fixed[i, j]
                before_z, after_z = warped[max(i - 1, 0), j], warped[min(i + 1, len(warped) - 1), j]
                before_y, after_y = warped[i, max(j - 1, 0)], warped[i, min(j + 1, 2 * height - 1)]
                for x in range(2 * width):
                    padded[x + 1] = warped[i, j, x]
                padded[0] = padded[1]
                padded[2 * width + 1] = padded[2 * width]
                for x in range(2 * width):
                    derivative = row_terms[0, x] * (fixed_row[x] - _HALF) + row_terms[1, x] * (padded[x + 1] - _HALF)
                    derivative += row_terms[2, x]
                    along_z, along_y, along_x = (
                        after_z[x] - before_z[x],
                        after_y[x] - before_y[x],
                        padded[x + 2] - padded[x],
                    )
                    energy = weight_z * along_z * along_z + weight_y * along_y * along_y + weight_x * along_x * along_x
                    is_valid = derivative + energy < np.float32(np.inf)
                    columns[0, x] += derivative * along_z if is_valid else _ZERO
                    columns[1, x] += derivative * along_y if is_valid else _ZERO
                    columns[2, x] += derivative * along_x if is_valid else _ZERO
                    columns[3, x] += energy if is_valid else _ZERO
            for channel in range(4):
                for x in range(width):
                    factor = terms[3, z, y, x] if channel == 3 else axis_weights[channel]
                    out[channel, z, y, x] = factor * (columns[channel, 2 * x] + columns[channel, 2 * x + 1])
