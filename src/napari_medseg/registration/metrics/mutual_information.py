"""Mutual information between sample points of one image and another image, with its analytic gradient.

The joint density is a Parzen estimate (Mattes et al. 2003): a point adds to the one row of its own intensity, and to
four columns by the cubic B-spline about the other image's intensity m. So the metric S is smooth in m, and
dS/dm at a point is the sum over those four columns of dS/dp times the spline's derivative.
"""

import numpy as np
from numpy.typing import NDArray

from ...core.affines import FloatArray
from ...core.jit import kernel
from ...core.splines import compute_bspline_derivatives, compute_bspline_weights
from ..preprocessing.binning import Volume

BinIndices = NDArray[np.uint8]


def compute_bin_indices(values: Volume, bin_count: int) -> BinIndices:
    """Return the histogram row of each intensity from 0 to 1."""
    return np.clip(values * bin_count, 0, bin_count - 1).astype(np.uint8)


def create_histogram(bin_count: int) -> FloatArray:
    """The Parzen window extends beyond the intensity range, so there are three more columns than rows."""
    return np.zeros((bin_count, bin_count + 3))


@kernel
def interpolate_with_gradient(volume: Volume, matrix: FloatArray, points: Volume, samples: Volume) -> None:
    """Fill `samples`, (4, n), with the volume at the indices `matrix` @ `points`, and its derivative along each axis.

    Interpolation is linear. Outside the volume, and next to a NaN voxel, the value is NaN.
    """
    depth, height, width = volume.shape
    flat = volume.reshape(volume.size)
    count = points.shape[1]
    offsets = np.empty(count, np.int32)
    zs, ys, xs, values = points[0], points[1], points[2], samples[0]
    for n in range(count):
        offsets[n], values[n] = 0, 0
    for axis in range(3):
        length = volume.shape[axis]
        a, b, c, d = matrix[axis, 0], matrix[axis, 1], matrix[axis, 2], matrix[axis, 3]
        a, b, c, d = np.float32(a), np.float32(b), np.float32(c), np.float32(d)
        low, high = np.float32(-0.5 if length == 1 else 0), np.float32(max(length - 1, 0.5))
        fractions = samples[axis + 1]
        last = np.float32(max(length - 2, 0))
        for n in range(count):
            index = a * zs[n] + b * ys[n] + c * xs[n] + d
            is_inside = (index >= low) & (index <= high)
            cell = min(np.floor(index), last) if is_inside & (index > 0) else np.float32(0)
            offsets[n] = offsets[n] * np.int32(length) + np.int32(cell)
            fractions[n] = index - cell
            values[n] = values[n] if is_inside else np.float32(np.nan)
    dz, dy, dx = np.uint64(height * width * (depth > 1)), np.uint64(width * (height > 1)), np.uint64(width > 1)
    us, vs, ws = samples[1], samples[2], samples[3]
    for n in range(count):
        i = np.uint64(offsets[n])
        u, v, w = us[n], vs[n], ws[n]
        e, f, g, h = flat[i], flat[i + dy], flat[i + dz], flat[i + dz + dy]
        de, df, dg, dh = flat[i + dx] - e, flat[i + dy + dx] - f, flat[i + dz + dx] - g, flat[i + dz + dy + dx] - h
        e, f, g, h = e + w * de, f + w * df, g + w * dg, h + w * dh
        near, far = e + v * (f - e), g + v * (h - g)
        near_x, far_x = de + v * (df - de), dg + v * (dh - dg)
        values[n] += near + u * (far - near)
        us[n], vs[n], ws[n] = far - near, (f - e) + u * ((h - g) - (f - e)), near_x + u * (far_x - near_x)


@kernel
def add_to_histogram(bin_indices: BinIndices, values: Volume, histogram: FloatArray) -> None:
    bin_count = len(histogram)
    for n in range(len(bin_indices)):
        if values[n] == values[n]:
            index = min(max(values[n], np.float32(0)), np.float32(0.999999)) * np.float32(bin_count)
            row, first = bin_indices[n], np.uint32(index)
            weights = compute_bspline_weights(index - np.float32(first))
            for k in range(4):
                histogram[row, first + np.uint32(k)] += weights[k]


@kernel
def compute_mutual_information(
    histogram: FloatArray, is_normalized: bool, derivatives: FloatArray
) -> tuple[float, float]:
    """Return the metric and the point count, and fill `derivatives` with the derivative by each histogram entry.

    Mutual information is H(rows) + H(columns) - H(joint); the normalized form divides instead of subtracting.
    Terms that are the same along a row are left out of `derivatives`, since a point never leaves its row.
    """
    row_count, column_count = histogram.shape
    row_sums = np.zeros(row_count)
    column_sums = np.zeros(column_count)
    count = 0.0
    for i in range(row_count):
        for j in range(column_count):
            row_sums[i] += histogram[i, j]
            column_sums[j] += histogram[i, j]
            derivatives[i, j] = 0
        count += row_sums[i]
    if count < 0.5:
        return 1.0 if is_normalized else 0.0, 0.0
    marginal = joint = 0.0
    for j in range(column_count):
        probability = column_sums[j] / count
        column_sums[j] = np.log(probability + 1e-12)
        marginal -= probability * column_sums[j]
    for i in range(row_count):
        marginal -= row_sums[i] / count * np.log(row_sums[i] / count + 1e-12)
        for j in range(column_count):
            derivatives[i, j] = np.log(histogram[i, j] / count + 1e-12) if histogram[i, j] else np.log(1e-12)
            joint -= histogram[i, j] / count * derivatives[i, j]
    joint_weight, marginal_weight = (marginal / joint**2, 1 / joint) if is_normalized else (1.0, 1.0)
    for i in range(row_count):
        for j in range(column_count):
            derivatives[i, j] = (joint_weight * derivatives[i, j] - marginal_weight * column_sums[j]) / count
    return marginal / joint if is_normalized else marginal - joint, count


@kernel
def compute_point_gradients(bin_indices: BinIndices, derivatives: FloatArray, samples: Volume) -> None:
    """Convert the image gradients in `samples` to the metric's gradient by each point, which is 0 outside."""
    bin_count = len(derivatives)
    values, along_z, along_y, along_x = samples[0], samples[1], samples[2], samples[3]
    for n in range(len(bin_indices)):
        if values[n] == values[n]:
            index = min(max(values[n], np.float32(0)), np.float32(0.999999)) * np.float32(bin_count)
            row, first = bin_indices[n], np.uint32(index)
            window = compute_bspline_derivatives(index - np.float32(first))
            total = 0.0
            for k in range(4):
                total += window[k] * derivatives[row, first + np.uint32(k)]
            derivative = np.float32(total * bin_count)
            along_z[n], along_y[n], along_x[n] = (
                derivative * along_z[n],
                derivative * along_y[n],
                derivative * along_x[n],
            )
        else:
            along_z[n] = along_y[n] = along_x[n] = 0


@kernel
def evaluate_matrices(
    volume: Volume,
    matrices: FloatArray,
    points: Volume,
    bin_indices: BinIndices,
    histogram: FloatArray,
    is_normalized: bool,
    results: FloatArray,
) -> None:
    """Fill `results`, (k, 4, 4), with the gradient by the first three rows of each matrix, the metric and the count."""
    samples = np.empty((4, len(bin_indices)), np.float32)
    derivatives = np.empty(histogram.shape)
    zs, ys, xs = points[0], points[1], points[2]
    counts = histogram.reshape(histogram.size)
    for k in range(len(matrices)):
        for n in range(len(counts)):
            counts[n] = 0
        interpolate_with_gradient(volume, matrices[k], points, samples)
        add_to_histogram(bin_indices, samples[0], histogram)
        results[k, 3, 0], results[k, 3, 1] = compute_mutual_information(histogram, is_normalized, derivatives)
        compute_point_gradients(bin_indices, derivatives, samples)
        for axis in range(3):
            gradients = samples[axis + 1]
            a = b = c = d = 0.0
            for n in range(len(bin_indices)):
                a, b, c, d = (
                    a + gradients[n] * zs[n],
                    b + gradients[n] * ys[n],
                    c + gradients[n] * xs[n],
                    d + gradients[n],
                )
            results[k, axis, 0], results[k, axis, 1], results[k, axis, 2], results[k, axis, 3] = a, b, c, d
