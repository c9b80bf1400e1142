"""The montage as a clickable layer, and showing one image of a stack."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer
from numpy.typing import NDArray
from psygnal import Signal

from ...core.affines import FloatArray, apply_affine, compute_box_corners
from ..layers.geometry import DISPLAY_ONLY_KEY, LayerGeometry
from ..layers.sources import LayerSource
from ..layers.view import ViewState
from .montage import MontageGrid, draw_montage
from .summary import ClassSummary

_MAX_CLICK_DISTANCE = 4
"""In screen pixels. A longer movement between press and release is a drag, which pans."""
_LEFT_BUTTON = 1
_CANVAS_FILL_FRACTION = 0.96


class MontageLayer:
    """Keeps one RGBA layer of class averages in the viewer.

    For a stack, the first cell is transparent and lies on the stack, so that the current image appears at the scale
    of the averages. For objects in an image, the montage lies to the right of the image.
    """

    class_clicked = Signal(int, bool)
    """The label, and whether the click toggles the class: a plain left click does."""
    undo_requested = Signal()
    redo_requested = Signal()

    def __init__(self, viewer: Viewer) -> None:
        self.layer: ImageLayer | None = None
        self.grid: MontageGrid | None = None
        self._viewer = viewer
        self._order: Sequence[int] = ()
        self._source: LayerSource | None = None

    def show_classes(
        self, source: LayerSource, summary: ClassSummary, order: Sequence[int], selected: NDArray[np.bool_]
    ) -> None:
        """Draw the montage, and bring it into view if `source` or the number of classes is new."""
        is_new_source = source is not self._source
        is_new_grid = is_new_source or self.grid is None or self.grid.class_count != len(order)
        is_stack = "image" in source.geometry.axes
        source_start, source_size = _get_plane_extent(source.geometry, source.geometry.index_to_world)
        if is_new_grid or self.grid is None:
            height, width = source_size if is_stack else summary.thumbnails.shape[1:3]
            canvas_height, canvas_width = np.maximum(self._viewer.canvas.size, 1)
            aspect = canvas_width / canvas_height if is_stack else 1 / 2
            self.grid = MontageGrid.from_aspect_ratios(len(order), int(is_stack), width / height, aspect)
        self._source = source
        self._order = order
        if is_stack:
            scale = source_size / (self.grid.tile_height, self.grid.tile_width)
            translate = source_start + (0.5 - self.grid.border) * scale
        else:
            scale = np.full(2, source_size[0] / self.grid.shape[0])
            translate = source_start + np.array([0, 1.02 * source_size[1]]) + 0.5 * scale
        arguments = {"scale": scale, "translate": translate, "units": source.geometry.units[-2:]}
        name = f"{source.layer.name} montage"
        is_added = self._set_layer_data(draw_montage(self.grid, summary, order, selected), name, arguments)
        if self.layer is not None and is_new_source and not is_added:
            self.layer.name = name
            self.layer.visible = True
            self._viewer.layers.move(self._viewer.layers.index(self.layer), len(self._viewer.layers))
            self._viewer.layers.selection.active = self.layer
        if is_new_grid or is_added:
            self.fit_camera()

    def fit_camera(self) -> None:
        """Fit the montage and its source into the canvas."""
        if self.layer is None or self._source is None:
            return
        view_state = ViewState.from_viewer(self._viewer)
        corners = []
        for geometry in (LayerGeometry.from_layer(self.layer), self._source.geometry):
            start, size = _get_plane_extent(geometry, view_state.compute_index_to_canvas(geometry))
            corners += [start, start + size]
        camera = self._viewer.scene.camera
        camera.center = (0, *(np.min(corners, axis=0) + np.max(corners, axis=0)) / 2)
        camera.zoom = _CANVAS_FILL_FRACTION * min(self._viewer.canvas.size / np.ptp(corners, axis=0))

    def detach(self) -> None:
        """Stop handling clicks, and leave the layer to the user."""
        if self._on_mouse_press in self._viewer.mouse_drag_callbacks:
            self._viewer.mouse_drag_callbacks.remove(self._on_mouse_press)
        self.layer = None
        self._source = None

    def _set_layer_data(self, pixels: NDArray[np.uint8], name: str, arguments: dict[str, Any]) -> bool:
        """Update the layer, or add it. Returns whether it was added."""
        if self.layer is not None and self.layer in self._viewer.layers:
            self.layer.data = pixels
            for attribute, value in arguments.items():
                if not np.array_equal(getattr(self.layer, attribute), value):
                    setattr(self.layer, attribute, value)
            return False
        self.layer = self._viewer.add_image(
            pixels, name=name, rgb=True, interpolation2d="linear", metadata={DISPLAY_ONLY_KEY: True}, **arguments
        )
        self.layer.bind_key("Control-Z", lambda _: self.undo_requested.emit())
        self.layer.bind_key("Control-Shift-Z", lambda _: self.redo_requested.emit())
        if self._on_mouse_press not in self._viewer.mouse_drag_callbacks:
            self._viewer.mouse_drag_callbacks.append(self._on_mouse_press)
        return True

    def _on_mouse_press(self, _viewer: Viewer, event: Any) -> Iterator[None]:
        """A napari drag callback, which is resumed for each movement and for the release."""
        label = self._find_label(event.position)
        toggles = event.button == _LEFT_BUTTON and not event.modifiers
        press_position = np.array(event.pos)
        yield
        while event.type == "mouse_move":
            if np.abs(event.pos - press_position).max() > _MAX_CLICK_DISTANCE:
                return
            yield
        if label is not None:
            self.class_clicked.emit(label, toggles)

    def _find_label(self, world_position: Sequence[float]) -> int | None:
        viewer = self._viewer
        if self.grid is None or self.layer is None or self.layer not in viewer.layers or not self.layer.visible:
            return None
        active_layer = viewer.layers.selection.active
        is_editing = active_layer is not None and active_layer.mode != "pan_zoom"
        shows_montage_plane = sorted(viewer.dims.displayed) == list(range(viewer.dims.ndim))[-2:]
        if is_editing or not shows_montage_plane:
            return None
        index = ViewState.from_viewer(viewer).get_index_at(LayerGeometry.from_layer(self.layer), tuple(world_position))
        rank = self.grid.find_rank(*(index + 0.5))
        return None if rank is None else self._order[rank]


def show_stack_image(viewer: Viewer, source: LayerSource, image_index: int, overlays: Collection[Layer]) -> None:
    """Move the slider to one image of a stack, and hide the layers that cover the stack, except `overlays`."""
    geometry = source.geometry
    rank = len(geometry.shape)
    source.layer.visible = True
    for layer in viewer.layers[viewer.layers.index(source.layer) + 1 :]:
        if isinstance(layer, ImageLayer | Labels) and layer.ndim >= rank and layer not in overlays:
            layer.visible = False
    index_to_canvas = ViewState.from_viewer(viewer).compute_index_to_canvas(geometry)
    position = apply_affine(index_to_canvas, [image_index] + [0] * (rank - 1))
    viewer.dims.set_point(viewer.dims.ndim - rank, position[0])


def _get_plane_extent(geometry: LayerGeometry, index_to_world: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the lowest corner and the size of a layer's bounding box, along the last two world axes."""
    shape = np.array(geometry.shape)
    corners = apply_affine(index_to_world, compute_box_corners(0 * shape - 0.5, shape - 0.5))[:, -2:]
    return corners.min(axis=0), np.ptp(corners, axis=0)
