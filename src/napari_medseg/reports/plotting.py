"""Turning images into the panels of an overview: slices, contrast, colormaps and montages."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.arrays import read_region
from ..core.image import Image
from .figure import Caption, Color, Panel

Plane = NDArray[np.float32]

DIVERGING_COLORS = ((0.13, 0.4, 0.67), (0.97, 0.97, 0.97), (0.7, 0.09, 0.17))
SEQUENTIAL_COLORS = ((0.0, 0.0, 0.02), (0.35, 0.08, 0.5), (0.9, 0.3, 0.38), (1.0, 0.98, 0.75))

_PANEL_PIXELS = 256
"""The resolution of a panel along its longer side."""
_MIN_AREA_FRACTION = 0.05
"""A slice with less than this fraction of the largest slice's area shows nothing useful."""
_MONTAGE_ASPECT = 3.0
"""The width of a montage's panel over its height."""


def extract_orthogonal_slices(image: Image) -> list[tuple[Plane, float]]:
    """Return the first frame's central slice across each world axis, upright, with its pixel aspect."""
    while image.axes:
        image = image.frame(0)
    image = next((level for level in image.coarser[::-1] if max(level.shape) >= _PANEL_PIXELS), image)
    order = image.canonical_axis_order
    extent = image.spacing * image.shape
    # Superior is at the top; posterior and left, as in napari, are down and to the right.
    signs = np.sign(image.affine[range(image.ndim), order]).astype(int) * [-1, 1, 1][-image.ndim :]
    slices = []
    for vertical, horizontal in [(0, 1)] if image.ndim == 2 else [(1, 2), (0, 2), (0, 1)]:
        plane_axes = [order[vertical], order[horizontal]]
        if extent[plane_axes].prod() < _MIN_AREA_FRACTION * np.sort(extent)[-2:].prod():
            continue
        region = tuple(
            slice(0, length) if axis in plane_axes else slice(length // 2, length // 2 + 1)
            for axis, length in enumerate(image.shape)
        )
        plane = np.moveaxis(read_region(image.source, region), plane_axes, [0, 1])
        plane = plane.reshape(plane.shape[:2])
        step = max(max(plane.shape) // (2 * _PANEL_PIXELS), 1)
        plane = plane[:: signs[vertical] * step, :: signs[horizontal] * step].astype(np.float32)
        slices.append((plane, float(image.spacing[plane_axes[0]] / image.spacing[plane_axes[1]])))
    return slices


def compute_contrast_limits(planes: Sequence[NDArray[Any]]) -> tuple[float, float]:
    """Return display limits that are robust to outliers."""
    values = np.concatenate([plane[np.isfinite(plane)] for plane in planes] + [[]])
    if not values.size or values.min() == values.max():
        return 0.0, 1.0
    # The background is excluded, so that a small object in a large field of view keeps its contrast.
    high = np.percentile(values[values > values.min()], 99.5)
    return float(min(np.percentile(values, 0.5), np.nextafter(high, -np.inf))), float(high)


def rescale_intensity(plane: NDArray[Any], limits: tuple[float, float]) -> Plane:
    """Map `limits` to 0 and 1, and clip. NaN stays NaN."""
    return np.asarray((plane.astype(np.float64) - limits[0]) / (limits[1] - limits[0]), np.float32).clip(0, 1)


def apply_colormap(values: NDArray[Any], colors: Sequence[Sequence[float]]) -> NDArray[np.float64]:
    """Interpolate evenly spaced RGB `colors` at `values` from 0 to 1. NaN stays NaN."""
    positions = np.linspace(0, 1, len(colors))
    return np.dstack([np.interp(values, positions, component) for component in np.transpose(colors)])


def create_montage(
    stack: Image, max_count: int, title: str, captions: Sequence[str], caption_colors: Sequence[Color] = ()
) -> Panel:
    """Tile the first `max_count` images of a stack, or the central slices of its volumes, each at its own contrast."""
    count = min(stack.shape[0], max_count)
    tiles = [extract_orthogonal_slices(stack.frame(index))[0][0] for index in range(count)]
    height, width = np.add(tiles[0].shape, 1).tolist()  # one pixel of spacing
    column_count = max(
        range(1, count + 1), key=lambda n: min(_MONTAGE_ASPECT / (n * width), 1 / (math.ceil(count / n) * height))
    )
    pixels = np.full((math.ceil(count / column_count) * height, column_count * width), np.nan, np.float32)
    corners = [(index // column_count * height, index % column_count * width) for index in range(count)]
    for tile, (top, left) in zip(tiles, corners, strict=True):
        pixels[top : top + height - 1, left : left + width - 1] = rescale_intensity(
            tile, compute_contrast_limits([tile])
        )
    colors = caption_colors or [Caption.color] * count
    return Panel(
        pixels,
        title if count == stack.shape[0] else f"{title}: the first {count} of {stack.shape[0]}",
        captions=[
            Caption(*corner, text, color) for corner, text, color in zip(corners, captions, colors, strict=False)
        ],
    )
