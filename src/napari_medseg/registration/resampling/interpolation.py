"""Interpolating one block of an image at the points of a transformed grid, by ITK's rules.

A point is inside the image if it lies within half a voxel of a voxel's center. Linear interpolation repeats the
edge, and cubic interpolation mirrors it. Where either meets NaN or infinity, the next lower order is used, so
that such voxels do not spread.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.affines import FloatArray
from ...core.jit import kernel
from ...core.splines import compute_bspline_weights
from ..filters import convolve_separable
from ..parameters import Interpolation
from ..transforms.base import TransformedGrid

# The inverse of the cubic B-spline's filter, truncated where it is below float32's precision. Unlike the usual
# recursion it has a finite radius, so the coefficients do not depend on how the image is divided into blocks.
_PREFILTER = (np.sqrt(3) - 2) ** np.arange(13)
_PREFILTER /= 2 * _PREFILTER.sum() - 1

HALOS: dict[Interpolation, int] = {"nearest": 0, "linear": 0, "cubic": len(_PREFILTER)}
"""How many voxels an input block needs beyond the two that enclose a point."""

_COMPILED_DTYPES = [np.dtype(name) for name in ("uint8", "int16", "uint16", "float32", "float64")]
_NO_DISPLACEMENT = np.empty((0, 0, 0, 0))
_TIE_BREAK_OFFSET = (
    1e-9  # a point halfway between two voxels takes the higher index, whatever the rounding of its position
)


def interpolate_block(
    input_block: NDArray[Any], grid: TransformedGrid, interpolation: Interpolation, fill: Any, shape: tuple[int, ...]
) -> NDArray[Any]:
    """Interpolate `input_block` at the indices in `grid`, with `fill` outside. The result has the type of `fill`."""
    missing_axes = 3 - input_block.ndim
    volume = input_block.reshape((1,) * missing_axes + input_block.shape)
    matrix = np.zeros((3, 4))
    matrix[missing_axes:, missing_axes:] = grid.matrix[:-1]
    matrix[:, -1] += _TIE_BREAK_OFFSET
    block_shape = (1,) * missing_axes + grid.shape
    displacement = (
        _NO_DISPLACEMENT
        if grid.displacement is None
        else np.ascontiguousarray(grid.displacement).reshape(-1, *block_shape)
    )

    if interpolation == "nearest":
        values = np.empty(block_shape, fill.dtype)
        bits = f"u{fill.dtype.itemsize}"
        flat_bits, layout = _flatten_volume(volume.astype(fill.dtype, copy=False).view(bits))
        _interpolate_nearest(flat_bits, layout, matrix, displacement, fill.view(bits), values.view(bits))
        return values.reshape(shape)

    working_dtype = np.result_type(volume.dtype, np.float32)
    values = np.empty(block_shape, working_dtype)
    _interpolate_linear(
        *_flatten_volume(volume if volume.dtype in _COMPILED_DTYPES else volume.astype(working_dtype)),
        matrix,
        displacement,
        float(fill),
        values,
    )
    if interpolation == "cubic":
        taps = [_PREFILTER if length > 1 else np.ones(1) for length in volume.shape]
        _interpolate_cubic(
            convolve_separable(np.require(volume, working_dtype, ["C", "A", "W", "E"]), taps),
            matrix,
            displacement,
            values,
        )
    if fill.dtype.kind != "f":
        np.rint(values, out=values)
        if interpolation == "cubic" or fill.dtype.itemsize == 8:
            limits = np.iinfo(fill.dtype)
            highest = limits.max if limits.bits < 64 else np.nextafter(float(limits.max), 0)
            np.clip(values, limits.min, highest, out=values)
    return values.astype(fill.dtype, copy=False).reshape(shape)


def _flatten_volume(volume: NDArray[Any]) -> tuple[NDArray[Any], FloatArray]:
    """Return the memory that `volume` spans, with its shape and strides. A rotated block reads too little to copy."""
    if min(volume.strides) < 0 or not volume.flags.aligned:
        volume = volume.copy()
    strides = np.floor_divide(volume.strides, volume.itemsize) * np.greater(volume.shape, 1)
    span = int(strides @ np.subtract(volume.shape, 1)) + 1
    flat = np.lib.stride_tricks.as_strided(volume, (span,), (volume.itemsize,), writeable=False)
    return flat, np.array([volume.shape, strides], np.float64)


@kernel
def _compute_row_indices(matrix: FloatArray, displacement: FloatArray, i: int, j: int, indices: FloatArray) -> None:
    """Fill `indices`, (3, n), with the continuous index in the image of each point in one row of the grid."""
    for axis in range(3):
        start, step = matrix[axis, 0] * i + matrix[axis, 1] * j + matrix[axis, 3], matrix[axis, 2]
        for k in range(indices.shape[1]):
            indices[axis, k] = start + step * np.int32(k)
        if axis >= 3 - len(displacement):
            for k in range(indices.shape[1]):
                indices[axis, k] += displacement[axis + len(displacement) - 3, i, j, k]


@kernel
def _is_inside(z: float, y: float, x: float, planes: float, rows: float, columns: float) -> bool:
    return (min(z, y, x) >= -0.5) & (z < planes - 0.5) & (y < rows - 0.5) & (x < columns - 0.5)


@kernel
def _interpolate_nearest(
    flat: NDArray[Any],
    layout: FloatArray,
    matrix: FloatArray,
    displacement: FloatArray,
    fill: Any,
    values: NDArray[Any],
) -> None:
    depth, height, width = values.shape
    indices = np.empty((3, width))
    offsets = np.empty(width)
    planes, rows, columns = layout[0, 0], layout[0, 1], layout[0, 2]
    stride_z, stride_y, stride_x = layout[1, 0], layout[1, 1], layout[1, 2]
    for i in range(depth):
        for j in range(height):
            _compute_row_indices(matrix, displacement, i, j, indices)
            for k in range(width):  # separate from the lookup, so that it is vectorized
                z, y, x = indices[0, k], indices[1, k], indices[2, k]
                nearest = np.floor(z + 0.5) * stride_z + np.floor(y + 0.5) * stride_y + np.floor(x + 0.5) * stride_x
                offsets[k] = nearest if _is_inside(z, y, x, planes, rows, columns) else -1
            for k in range(width):
                offset = np.int64(offsets[k])
                values[i, j, k] = flat[np.uint64(offset)] if 0 <= offset < len(flat) else fill


@kernel
def _interpolate_linear(
    flat: NDArray[Any],
    layout: FloatArray,
    matrix: FloatArray,
    displacement: FloatArray,
    fill: float,
    values: NDArray[Any],
) -> None:
    depth, height, width = values.shape
    indices = np.empty((3, width))
    offsets = np.empty(width)
    fractions = np.empty((3, width), values.dtype)
    planes, rows, columns = layout[0, 0], layout[0, 1], layout[0, 2]
    dz, dy, dx = np.uint64(layout[1, 0]), np.uint64(layout[1, 1]), np.uint64(layout[1, 2])
    real = values.dtype.type
    for i in range(depth):
        for j in range(height):
            _compute_row_indices(matrix, displacement, i, j, indices)
            for k in range(width):
                offsets[k] = (
                    0 if _is_inside(indices[0, k], indices[1, k], indices[2, k], planes, rows, columns) else -np.inf
                )
            for axis in range(3):
                end, last, stride = layout[0, axis] - 1, max(layout[0, axis] - 2, 0), layout[1, axis]
                for k in range(width):
                    index = min(max(indices[axis, k], 0.0), end)
                    cell = min(np.floor(index), last)
                    offsets[k] += cell * stride
                    fractions[axis, k] = index - cell
            for k in range(width):
                if not offsets[k] >= 0:
                    values[i, j, k] = fill
                    continue
                n = np.uint64(np.int64(offsets[k]))
                u, v, w = fractions[0, k], fractions[1, k], fractions[2, k]
                a, b, c, d = real(flat[n]), real(flat[n + dy]), real(flat[n + dz]), real(flat[n + dz + dy])
                a, b = a + w * (real(flat[n + dx]) - a), b + w * (real(flat[n + dy + dx]) - b)
                c, d = c + w * (real(flat[n + dz + dx]) - c), d + w * (real(flat[n + dz + dy + dx]) - d)
                near, far = a + v * (b - a), c + v * (d - c)
                value = near + u * (far - near)
                if not abs(value) < real(np.inf):
                    n += dz * np.uint64(u >= 0.5) + dy * np.uint64(v >= 0.5) + dx * np.uint64(w >= 0.5)
                    value = real(flat[n])
                values[i, j, k] = value


@kernel
def _compute_mirrored_offsets(index: float, length: int, stride: Any) -> tuple[Any, Any, Any, Any]:
    """Return the offsets of the four voxels around a continuous index, mirrored at the borders."""
    cell = int(np.floor(index))
    a, b, c, d = cell - 1, cell, cell + 1, cell + 2
    if a < 0 or d >= length:
        period = max(2 * length - 2, 1)
        a, b, c, d = a % period, b % period, c % period, d % period
        a, b, c, d = min(a, period - a), min(b, period - b), min(c, period - c), min(d, period - d)
    return np.uint64(a * stride), np.uint64(b * stride), np.uint64(c * stride), np.uint64(d * stride)


@kernel
def _interpolate_cubic(
    coefficients: NDArray[Any], matrix: FloatArray, displacement: FloatArray, values: NDArray[Any]
) -> None:
    """Replace `values` inside the image, wherever the spline is finite."""
    depth, height, width = values.shape
    indices = np.empty((3, width))
    planes, rows, columns = coefficients.shape
    flat = coefficients.reshape(coefficients.size)
    for i in range(depth):
        for j in range(height):
            _compute_row_indices(matrix, displacement, i, j, indices)
            for k in range(width):
                z, y, x = indices[0, k], indices[1, k], indices[2, k]
                if not _is_inside(z, y, x, float(planes), float(rows), float(columns)):
                    continue
                zs, ys = (
                    _compute_mirrored_offsets(z, planes, rows * columns),
                    _compute_mirrored_offsets(y, rows, columns),
                )
                x0, x1, x2, x3 = _compute_mirrored_offsets(x, columns, np.intp(1))
                us = compute_bspline_weights(z - np.floor(z)) if planes > 1 else (1.0, 0.0, 0.0, 0.0)
                vs = compute_bspline_weights(y - np.floor(y))
                w0, w1, w2, w3 = compute_bspline_weights(x - np.floor(x))
                value = 0.0
                for a in range(4 if planes > 1 else 1):
                    for b in range(4):
                        n = zs[a] + ys[b]
                        line = w0 * flat[n + x0] + w1 * flat[n + x1] + w2 * flat[n + x2] + w3 * flat[n + x3]
                        value += us[a] * vs[b] * line
                if abs(value) < np.inf:
                    values[i, j, k] = value
