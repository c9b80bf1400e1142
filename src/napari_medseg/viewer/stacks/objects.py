"""The objects of a Labels or Points layer, as the input of a classification."""

import numpy as np
from napari import Viewer
from napari.layers import Layer, Points

from ...core.affines import FloatArray, apply_affine
from ...core.image import Image
from ..jobs.points import add_points_layer, get_world_points
from ..layers.geometry import DISPLAY_ONLY_KEY
from ..layers.sources import LayerSource
from ..layers.view import ViewState


class LabelObjects:
    """The labels of a layer when a run began. Later painting does not renumber them."""

    def __init__(self, layer: Layer) -> None:
        self.layers = [layer]
        self._source = LayerSource(layer)
        self._labels = self._source.value().create_snapshot()

    def is_current(self) -> bool:
        return self._source.is_current()

    def value(self) -> Image:
        return self._labels

    def to_code(self) -> str:
        return self._source.to_code()


class PointObjects:
    """The points of a layer when a run began, as array indices of an image."""

    def __init__(self, layer: Points, image_source: LayerSource) -> None:
        self.layers = [layer]
        geometry = image_source.geometry
        world_to_index = np.linalg.inv(geometry.get_spatial_affine()[0])
        layer_indices = apply_affine(world_to_index, get_world_points(layer, geometry))
        self._image_indices = layer_indices[:, np.argsort(geometry.order)]

    def is_current(self) -> bool:
        return True

    def value(self) -> FloatArray:
        return self._image_indices

    def to_code(self) -> str:
        return repr(self._image_indices.tolist())


class ObjectMarker:
    """Keeps one Points layer that circles the object that was clicked last."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self.layer: Points | None = None

    def mark_object(self, image_source: LayerSource, crops: Image, crop_index: int) -> None:
        """Circle the object of one of `crops`, and move the sliders to it."""
        assert crops.table is not None
        geometry = image_source.geometry.with_axes((), ())
        row = crops.table["particles"].iloc[crop_index]
        index = np.array([row["zyx"[axis - geometry.ndim]] for axis in geometry.order], float)
        viewer = self._viewer
        active_layer = viewer.layers.selection.active
        if self.layer is not None and self.layer in viewer.layers:
            viewer.layers.remove(self.layer)
        self.layer = add_points_layer(
            viewer,
            geometry,
            [index],
            name="clicked object",
            size=crops.shape[-1],
            face_color="transparent",
            border_color="yellow",
            border_width=0.08,
            metadata={DISPLAY_ONLY_KEY: True},
        )
        if active_layer in viewer.layers:
            viewer.layers.selection.active = active_layer
        position = apply_affine(ViewState.from_viewer(viewer).compute_index_to_canvas(geometry), index)
        viewer.dims.set_point(range(viewer.dims.ndim - len(position), viewer.dims.ndim), position.tolist())
