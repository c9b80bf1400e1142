"""Separable symmetric filters, for smoothing and for the coefficients of a cubic spline."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.jit import kernel


def convolve_separable(volume: NDArray[Any], taps: Sequence[NDArray[Any]]) -> NDArray[Any]:
    """Convolve a 3D `volume` along each axis, mirrored at its borders. `taps` run from the center outwards."""
    result = np.empty_like(volume)
    mirror_indices = [
        _compute_mirror_indices(n, len(axis_taps) - 1) for n, axis_taps in zip(volume.shape, taps, strict=True)
    ]
    taps_z, taps_y, taps_x = (axis_taps.astype(volume.dtype) for axis_taps in taps)
    _convolve(volume, taps_z, taps_y, taps_x, mirror_indices[0], mirror_indices[1], mirror_indices[2], result)
    return result


@lru_cache(256)
def _compute_mirror_indices(length: int, radius: int) -> NDArray[np.intp]:
    return np.pad(np.arange(length), radius, "reflect")


@lru_cache(256)
def compute_gaussian_taps(sigma: float) -> NDArray[np.float64]:
    """Sample the discrete Gaussian, whose variance is exact even where `sigma` is below one voxel."""
    radius = int(2.5 * sigma + 0.8)
    frequencies = 2 * np.pi * np.fft.rfftfreq(4 * radius + 16)
    taps = np.fft.irfft(np.exp(sigma**2 * (np.cos(frequencies) - 1)))[: radius + 1]
    return np.asarray(taps / (2 * taps.sum() - taps[0]))


@kernel
def _convolve(
    volume: NDArray[Any],
    taps_z: NDArray[Any],
    taps_y: NDArray[Any],
    taps_x: NDArray[Any],
    mirror_z: NDArray[np.intp],
    mirror_y: NDArray[np.intp],
    mirror_x: NDArray[np.intp],
    result: NDArray[Any],
) -> None:
    depth, height, width = volume.shape
    radius_z, radius_y, radius_x = len(taps_z) - 1, len(taps_y) - 1, len(taps_x) - 1
    planes = volume.reshape(depth, height * width)
    plane, padded = np.empty(height * width, volume.dtype), np.empty(width + 2 * radius_x, volume.dtype)
    rows, row = plane.reshape(height, width), padded[radius_x : radius_x + width]
    for z in range(depth):
        _scale_row(plane, taps_z[0], planes[z])
        for k in range(1, radius_z + 1):
            _add_row_pair(plane, taps_z[k], planes[mirror_z[radius_z + z - k]], planes[mirror_z[radius_z + z + k]])
        for y in range(height):
            _scale_row(row, taps_y[0], rows[y])
            for k in range(1, radius_y + 1):
                _add_row_pair(row, taps_y[k], rows[mirror_y[radius_y + y - k]], rows[mirror_y[radius_y + y + k]])
            for k in range(radius_x):
                padded[k] = row[mirror_x[k]]
                padded[radius_x + width + k] = row[mirror_x[radius_x + width + k]]
            target = result[z, y]
            _scale_row(target, taps_x[0], row)
            for k in range(1, radius_x + 1):
                _add_row_pair(target, taps_x[k], padded[radius_x - k :], padded[radius_x + k :])


@kernel
def _scale_row(target: NDArray[Any], tap: float, values: NDArray[Any]) -> None:
    for x in range(len(target)):
        target[x] = tap * values[x]


@kernel
def _add_row_pair(target: NDArray[Any], tap: float, before: NDArray[Any], after: NDArray[Any]) -> None:
    for x in range(len(target)):
        target[x] += tap * (before[x] + after[x])
