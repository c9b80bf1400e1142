"""Axial, coronal and sagittal slices side by side, with one crosshair: the viewer's current point."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyqtgraph as pg
from napari import Viewer
from napari.layers import Image as ImageLayer
from napari.layers import Labels
from qtpy.QtCore import QPointF, QSize, Qt, QTimer, Signal
from qtpy.QtGui import QPainter, QTransform
from qtpy.QtWidgets import QHBoxLayout, QWidget

from ..components.controls import set_tooltip
from ..components.task_timer import create_task_runner
from ..jobs.errors import describe_error
from ..layers.geometry import TRANSFORM_EVENTS
from ..layers.orientation import LETTER_COLOR, VIEW_AXES, get_side_letters, get_upright_directions, has_anatomical_layer
from ..layers.settings import get_preferences
from .slices import LayerSlice, SliceSource

_REDRAW_INTERVAL_MS = 15
_MIN_HEIGHT = 120
_DEFAULT_SIZE = QSize(750, 250)
_CROSSHAIR_COLOR = (80, 220, 255, 170)
_LETTER_ANCHORS = ((0.5, 0), (0.5, 1), (0, 0.5), (1, 0.5))
"""The top, bottom, left and right edge, as fractions of a view's width and height."""
_REDRAW_EVENTS = {
    *("inserted", "removed", "reordered", "visible", "set_data", "data", "paint", "labels_update"),
    *("opacity", "blending", "contrast_limits", "gamma", "colormap", "contour", "show_selected_label"),
    *TRANSFORM_EVENTS,
}
_WHEEL_STEP = 120


class _SliceBox(pg.ViewBox):  # type: ignore[misc]
    """The left button moves the crosshair and the wheel scrolls. Ctrl with the wheel zooms; the middle button pans."""

    picked = Signal(float, float)
    scrolled = Signal(int)

    def __init__(self) -> None:
        super().__init__(lockAspect=True, enableMenu=False)
        self._wheel_delta = 0

    def mouseClickEvent(self, event: Any) -> None:
        event.accept()
        if event.button() == Qt.MouseButton.LeftButton:
            position = self.mapSceneToView(event.scenePos())
            self.picked.emit(position.y(), position.x())
        else:
            self.enableAutoRange()

    def mouseDragEvent(self, event: Any, axis: int | None = None) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self.mouseClickEvent(event)
        else:
            super().mouseDragEvent(event, axis)

    def wheelEvent(self, event: Any, axis: int | None = None) -> None:
        if event.modifiers() & Qt.KeyboardModifier.ControlModifier:
            super().wheelEvent(event, axis)
            return
        event.accept()
        self._wheel_delta += event.delta()  # a touchpad sends fractions of a step
        if step_count := int(self._wheel_delta / _WHEEL_STEP):
            self._wheel_delta -= step_count * _WHEEL_STEP
            self.scrolled.emit(step_count)


class SliceView(pg.GraphicsView):  # type: ignore[misc]
    """One of the three views. Its coordinates are those of the world."""

    def __init__(self, name: str) -> None:
        super().__init__(background="black")
        self.sliced_axis, self.vertical_axis, self.horizontal_axis = VIEW_AXES[name]
        self.box = _SliceBox()
        self.setCentralItem(self.box)
        self.image_items: list[Any] = []
        self.lines = [pg.InfiniteLine(angle=angle, pen=_CROSSHAIR_COLOR) for angle in (0, 90)]
        for line in self.lines:
            line.setZValue(1000)
            self.box.addItem(line, ignoreBounds=True)
        self.letters = [pg.TextItem(color=LETTER_COLOR, anchor=anchor) for anchor in _LETTER_ANCHORS]
        for letter in self.letters:
            letter.setParentItem(self.box)
        self.box.sigResized.connect(self._position_letters)
        set_tooltip(self, f"The {name} slice. Click to move the crosshair, scroll through slices, Ctrl+scroll to zoom.")

    def set_crosshair(self, point: Sequence[float]) -> None:
        for line in self.lines:
            line.setPos(QPointF(point[self.horizontal_axis], point[self.vertical_axis]))

    def set_orientation(self, is_anatomical: bool) -> None:
        axes = (self.vertical_axis, self.horizontal_axis)
        vertical, horizontal = get_upright_directions(*axes) if is_anatomical else ("down", "right")
        self.box.invertY(vertical == "down")
        self.box.invertX(horizontal == "left")
        for item, letter in zip(self.letters, get_side_letters(*axes, vertical, horizontal), strict=True):
            item.setText(letter if is_anatomical else "")

    def set_slices(self, slices: Sequence[LayerSlice]) -> None:
        while len(self.image_items) > len(slices):
            self.box.removeItem(self.image_items.pop())
        while len(self.image_items) < len(slices):
            self.image_items.append(pg.ImageItem(axisOrder="row-major"))
            self.box.addItem(self.image_items[-1])
        modes = QPainter.CompositionMode
        for index, (item, layer_slice) in enumerate(zip(self.image_items, slices, strict=True)):
            item.setImage(layer_slice.compute_colors(), autoLevels=False, opacity=layer_slice.layer.opacity)
            is_additive = layer_slice.layer.blending == "additive"
            item.setCompositionMode(modes.CompositionMode_Plus if is_additive else modes.CompositionMode_SourceOver)
            item.setZValue(index)
            vertical, horizontal = layer_slice.pixel_to_world
            transform = QTransform(horizontal[1], vertical[1], horizontal[0], vertical[0], horizontal[2], vertical[2])
            item.setTransform(transform.translate(-0.5, -0.5))  # Qt counts from a pixel's corner

    def _position_letters(self) -> None:
        for letter, (x_fraction, y_fraction) in zip(self.letters, _LETTER_ANCHORS, strict=True):
            letter.setPos(x_fraction * self.box.width(), y_fraction * self.box.height())


class ThreeViews(QWidget):
    """Draws the visible Image and Labels layers. Slices are read in the background, so a lazy layer blocks nothing."""

    failed = Signal(str)

    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        self._viewer = viewer
        self.views = {name: SliceView(name) for name in VIEW_AXES}
        self.tasks = create_task_runner(self)
        self.tasks.failed.connect(self._on_error)
        self._timer = QTimer(self, singleShot=True, interval=_REDRAW_INTERVAL_MS)  # type: ignore[call-arg]
        self._timer.timeout.connect(self._read_slices)
        self.setMinimumHeight(_MIN_HEIGHT)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        for view in self.views.values():
            layout.addWidget(view)
            view.box.picked.connect(lambda *position, view=view: self._move_crosshair(view, *position))
            view.box.scrolled.connect(lambda step_count, view=view: self._scroll_slices(view, step_count))
        viewer.layers.events.connect(self._on_layer_event)
        viewer.dims.events.point.connect(self._schedule_redraw)
        get_preferences().events.convention.connect(self._schedule_redraw)
        viewer.mouse_drag_callbacks.append(self._follow_click)
        self._schedule_redraw()

    @property
    def is_up_to_date(self) -> bool:
        return not self._timer.isActive() and not self.tasks.is_working

    def sizeHint(self) -> QSize:
        return _DEFAULT_SIZE

    def stop(self) -> None:
        self._viewer.layers.events.disconnect(self)
        self._viewer.dims.events.point.disconnect(self._schedule_redraw)
        get_preferences().events.convention.disconnect(self._schedule_redraw)
        if self._follow_click in self._viewer.mouse_drag_callbacks:
            self._viewer.mouse_drag_callbacks.remove(self._follow_click)
        self._timer.stop()
        self.tasks.cancel_and_discard()

    def _on_error(self, error: Exception) -> None:
        self.failed.emit(describe_error(error))

    def _on_layer_event(self, event: Any) -> None:
        if event.type in _REDRAW_EVENTS:
            self._schedule_redraw()

    def _schedule_redraw(self) -> None:
        if not self._timer.isActive():
            self._timer.start()

    def _read_slices(self) -> None:
        viewer = self._viewer
        is_anatomical = has_anatomical_layer(viewer)
        for view in self.views.values():
            view.set_orientation(is_anatomical)
            view.set_crosshair((0, *viewer.dims.point)[-3:])
        if self.tasks.is_working:  # cancelling instead would draw nothing until a drag ends
            self._timer.start()
            return
        layers = [layer for layer in viewer.layers if isinstance(layer, ImageLayer | Labels)]
        sources = [SliceSource(viewer, layer) for layer in layers if layer.visible and layer.ndim >= 3]
        axes = [(view.vertical_axis, view.horizontal_axis) for view in self.views.values()]
        self.tasks.submit(
            "Slicing", lambda: [[source.read_slice(*pair) for source in sources] for pair in axes], self._draw_slices
        )

    def _draw_slices(self, slices_by_view: list[list[LayerSlice]]) -> None:
        for view, slices in zip(self.views.values(), slices_by_view, strict=True):
            view.set_slices(slices)

    def _move_crosshair(self, view: SliceView, vertical: float, horizontal: float) -> None:
        if self._viewer.dims.ndim >= 3:
            self._viewer.dims.set_point([view.vertical_axis - 3, view.horizontal_axis - 3], [vertical, horizontal])

    def _scroll_slices(self, view: SliceView, step_count: int) -> None:
        dims = self._viewer.dims
        if dims.ndim >= 3:
            axis = view.sliced_axis - 3
            dims.set_current_step(axis, dims.current_step[axis] + step_count)

    def _follow_click(self, viewer: Viewer, event: Any) -> Iterator[None]:
        """A click on the main canvas moves the crosshair. A drag, which pans or paints, does not."""
        press_position = np.array(event.pos)
        yield
        while event.type == "mouse_move":
            yield
        if viewer.dims.ndisplay == 2 and np.abs(event.pos - press_position).max() <= 2:
            viewer.dims.set_point(viewer.dims.displayed, [event.position[axis] for axis in viewer.dims.displayed])
