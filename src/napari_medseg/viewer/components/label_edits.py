"""Detecting edits of Labels layers."""

from collections.abc import Iterable
from typing import Any

from napari import Viewer
from napari.layers import Labels
from qtpy.QtCore import QObject, QTimer, Signal

_DEBOUNCE_MS = 150


class LabelEditWatcher(QObject):
    """Emits `edited` once after a burst of strokes, fills, undos, redos or data changes, or after a removal."""

    edited = Signal()

    def __init__(self, viewer: Viewer, parent: QObject) -> None:
        super().__init__(parent)
        self._viewer = viewer
        self._slice_positions: dict[Labels, tuple[Any, ...]] = {}
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.setInterval(_DEBOUNCE_MS)
        self._timer.timeout.connect(self.edited)
        viewer.layers.events.removed.connect(self._on_layer_removed)

    def watch(self, layers: Iterable[Labels]) -> None:
        """Watch `layers` instead of the previous ones."""
        for layer in self._slice_positions:
            layer.events.disconnect(self)
        self._slice_positions = dict.fromkeys(layers, self._get_slice_position())
        for layer in self._slice_positions:
            layer.events.paint.connect(self._on_edit)
            layer.events.data.connect(self._on_edit)
            layer.events.features.connect(self._on_edit)
            layer.events.set_data.connect(self._on_refresh)

    def _get_slice_position(self) -> tuple[Any, ...]:
        dims = self._viewer.dims
        return dims.point, dims.order, dims.ndisplay

    def _on_edit(self) -> None:
        self._timer.start()

    def _on_layer_removed(self, event: Any) -> None:
        if event.value in self._slice_positions:
            self._timer.start()

    def _on_refresh(self, event: Any) -> None:
        # Undo and redo have no event of their own: they refresh the layer without a change of slice.
        position = self._get_slice_position()
        if self._slice_positions[event.source] == position:
            self._timer.start()
        self._slice_positions[event.source] = position
