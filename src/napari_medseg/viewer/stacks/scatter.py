"""The images as points on two eigenimages. They are rasterized, which stays fast for a million points."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from napari import Viewer
from numpy.typing import NDArray
from qtpy.QtCore import Signal

from ...stacks import Classification
from ..components.plots import ImagePlot
from ..layers.styles import PALETTE, compute_contrast_limits

_RASTER_SIZE = 300
_MAX_MARKER_SIZE = 5


@dataclass(frozen=True, eq=False)
class ScatterData:
    image_indices: NDArray[np.intp]
    points: NDArray[np.float32]
    """(2, images), from 0 to 1 between `limits`."""
    limits: NDArray[np.float64]
    raster: NDArray[np.uint8]

    @classmethod
    def from_result(cls, result: Classification, x_component: int, y_component: int) -> ScatterData:
        image_indices = np.flatnonzero(result.labels)
        coordinates = result.coordinates[:, [x_component, y_component]][image_indices].T
        limits = np.array([compute_contrast_limits(values, 0) for values in coordinates])
        points = ((coordinates - limits[:, :1]) / np.diff(limits)).astype(np.float32)
        marker_size = int(np.clip(200 / np.sqrt(len(image_indices)), 1, _MAX_MARKER_SIZE))
        columns, rows = (points * (_RASTER_SIZE - marker_size)).astype(np.intp)
        opaque_palette = np.pad(PALETTE, [(0, 0), (0, 1)], constant_values=255)
        colors = opaque_palette[(result.labels[image_indices] - 1) % len(PALETTE)]
        raster = np.zeros((_RASTER_SIZE, _RASTER_SIZE, 4), np.uint8)
        for row_offset, column_offset in np.ndindex(marker_size, marker_size):
            raster[rows + row_offset, columns + column_offset] = colors
        return cls(image_indices, points, limits, raster)

    def find_nearest_image(self, x: float, y: float) -> int:
        point = (np.array([[x], [y]]) - self.limits[:, :1]) / np.diff(self.limits)
        return int(self.image_indices[np.square(self.points - point).sum(axis=0).argmin()])


class ScatterPlot(ImagePlot):
    image_clicked = Signal(int)

    def __init__(self, viewer: Viewer) -> None:
        tooltip = "Each point is an image, in the color of its class. Click one to show that image."
        super().__init__(viewer, tooltip, "", "", 240)
        self._scatter_data: ScatterData | None = None
        self.scene().sigMouseClicked.connect(self._on_click)

    def show_points(self, scatter_data: ScatterData) -> None:
        self._scatter_data = scatter_data
        self.show_image(scatter_data.raster, *scatter_data.limits)

    def _on_click(self, event: Any) -> None:
        if self._scatter_data is not None:
            point = self.getViewBox().mapSceneToView(event.scenePos())
            self.image_clicked.emit(self._scatter_data.find_nearest_image(point.x(), point.y()))
