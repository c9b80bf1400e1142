"""The slices of a layer for the side-by-side views."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from napari import Viewer
lazy from napari.layers import Labels, Layer

from ...core.affines import FloatArray, create_binning_affine
from ..layers.geometry import compute_unit_factors, get_data_to_world, get_layer_shape
from ..layers.legends import get_displayed_colors
from ..layers.planes import SlicePlane

_MAX_SLICE_PIXELS = 2**20
"""The views are small, so a multiscale layer is drawn from the finest level whose slice has at most this many."""
_COLOR_COUNT = 256


@dataclass(frozen=True, eq=False)
class LayerSlice:
    layer: Layer
    values: NDArray[Any]
    valid_mask: NDArray[np.bool_]
    pixel_to_world: FloatArray
    """Shape (2, 3): maps (row, column, 1) to the vertical and the horizontal world coordinate."""

    def compute_colors(self) -> NDArray[np.uint8]:
        """Color the slice as napari does, shape (rows, columns, 4). Only for the main thread."""
        colors = self._color_labels() if isinstance(self.layer, Labels) else self._color_intensities()
        colors[~self.valid_mask] = 0
        return colors

    def _color_intensities(self) -> NDArray[np.uint8]:
        low, high = self.layer.contrast_limits
        fractions = np.clip(np.nan_to_num((self.values.astype(np.float32) - low) / (high - low)), 0, 1)
        fractions **= self.layer.gamma
        if self.layer.rgb:
            return np.dstack([255 * fractions[..., :3], np.full(self.valid_mask.shape, 255)]).astype(np.uint8)
        table = np.rint(255 * self.layer.colormap.map(np.linspace(0, 1, _COLOR_COUNT))).astype(np.uint8)
        return np.asarray(table[np.rint(fractions * (_COLOR_COUNT - 1)).astype(np.intp)])

    def _color_labels(self) -> NDArray[np.uint8]:
        labels, indices = np.unique(self.values, return_inverse=True)
        is_drawn = labels != 0
        if self.layer.show_selected_label:
            is_drawn &= labels == self.layer.selected_label
        table = np.column_stack([get_displayed_colors(self.layer, labels.tolist()), is_drawn])
        colors: NDArray[np.uint8] = np.rint(255 * table).astype(np.uint8)[indices]
        if self.layer.contour:
            padded = np.pad(self.values, 1)
            neighbors = (padded[:-2, 1:-1], padded[2:, 1:-1], padded[1:-1, :-2], padded[1:-1, 2:])
            colors[np.all([neighbor == self.values for neighbor in neighbors], axis=0)] = 0
        return colors


class SliceSource:
    """A snapshot of a layer with 3 or more axes, and of the viewer's point. `read_slice` is safe on any thread."""

    def __init__(self, viewer: Viewer, layer: Layer) -> None:
        self._layer = layer
        self._levels = list(layer.data) if layer.multiscale else [layer.data]
        self._shape = get_layer_shape(layer)
        self._point = viewer.dims.point[-layer.ndim :]
        self._interpolate = not isinstance(layer, Labels)
        unit_factors = compute_unit_factors(layer.units, viewer.layers.units)
        self._index_to_world = np.diag([*unit_factors, 1]) @ get_data_to_world(layer)

    def read_slice(self, vertical_axis: int, horizontal_axis: int) -> LayerSlice:
        """Read the plane along two of the three last world axes, which count from 0."""
        rank = len(self._shape)
        axes = [rank - 3 + vertical_axis, rank - 3 + horizontal_axis]
        small_levels = (
            level for level in self._levels if math.prod(level.shape[axis] for axis in axes) <= _MAX_SLICE_PIXELS
        )
        level = next(small_levels, self._levels[-1])
        level_to_world = self._index_to_world @ create_binning_affine(np.divide(self._shape, level.shape[:rank]))
        plane = SlicePlane.from_point(level_to_world, level.shape[:rank], axes, self._point)
        rows, columns = (slice(0, level.shape[axis]) for axis in plane.displayed_axes)
        values, valid_mask = plane.sample(level, rows, columns, interpolate=self._interpolate)
        pixel_to_world = (level_to_world @ plane.plane_to_index)[np.ix_(axes, [*plane.displayed_axes, rank])]
        return LayerSlice(self._layer, np.array(values), valid_mask, pixel_to_world)
