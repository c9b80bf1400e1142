"""Controls that select open layers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Image, Labels, Layer, Shapes
from qtpy.QtCore import Qt, Signal
from qtpy.QtWidgets import QComboBox, QMenu, QStyle, QStyleOptionComboBox, QStylePainter

from ...core.errors import InputError
from ...core.image import Axis
from ..jobs.invocation import LayerArgument
from ..layers.geometry import DISPLAY_ONLY_KEY
from ..layers.names import abbreviate_name
from ..layers.shapes import ShapesSource
from ..layers.sources import LayerSource
from .controls import limit_combo_width, set_tooltip

_MAX_PAINTED_VOXELS = 2**27
_MAX_POPUP_WIDTH = 700


class _ElidingComboBox(QComboBox):
    """Abbreviates a long entry, and keeps the words that distinguish it from the others."""

    changed = Signal()

    def __init__(self, tooltip: str) -> None:
        super().__init__()
        set_tooltip(limit_combo_width(self), tooltip)

    def get_displayed_text(self) -> str:
        option = QStyleOptionComboBox()
        self.initStyleOption(option)
        style = self.style()
        assert style is not None
        field = style.subControlRect(
            QStyle.ComplexControl.CC_ComboBox, option, QStyle.SubControl.SC_ComboBoxEditField, self
        )
        metrics = self.fontMetrics()
        entries = [self.itemText(index) for index in range(self.count())]
        text = abbreviate_name(
            self.currentText(), entries, lambda text: metrics.horizontalAdvance(text) <= field.width()
        )
        return metrics.elidedText(text, Qt.TextElideMode.ElideMiddle, field.width())

    def paintEvent(self, event: Any) -> None:
        option = QStyleOptionComboBox()
        self.initStyleOption(option)
        option.currentText = self.get_displayed_text()
        painter = QStylePainter(self)
        painter.drawComplexControl(QStyle.ComplexControl.CC_ComboBox, option)
        painter.drawControl(QStyle.ControlElement.CE_ComboBoxLabel, option)

    def showPopup(self) -> None:
        if view := self.view():
            view.setMinimumWidth(min(view.sizeHintForColumn(0) + 30, _MAX_POPUP_WIDTH))
        super().showPopup()


class LayerComboBox(_ElidingComboBox):
    """Selects one layer, and keeps it when layers are renamed, moved or added.

    Parameters
    ----------
    none_text
        The entry for no layer. Without it, a layer is selected whenever there is one.
    distinct_from
        Until the user selects a layer, avoid the layer of this other box.
    prefer_oldest
        Default to the bottom layer instead of the active one.
    required_metadata
        Offer only layers that have this key in `layer.metadata`.
    """

    replaced = Signal()
    """A layer that the user had selected or used, not merely the default, has been replaced."""

    def __init__(
        self,
        viewer: Viewer,
        layer_types: tuple[type, ...],
        tooltip: str,
        *,
        none_text: str | None = None,
        distinct_from: LayerComboBox | None = None,
        prefer_oldest: bool = False,
        required_metadata: str | None = None,
    ) -> None:
        super().__init__(tooltip)
        self._viewer = viewer
        self._layer_types = layer_types
        self._none_text = none_text
        self._distinct_from = distinct_from
        self._prefer_oldest = prefer_oldest
        self._required_metadata = required_metadata
        self._is_confirmed = False
        self._entries: list[Layer | None] = []
        self._layer: Layer | None = None
        self.currentIndexChanged.connect(self._on_index_changed)
        self.activated.connect(self._confirm_layer)
        _connect_layer_list(viewer, self.update_entries)
        self.update_entries()

    @property
    def layer(self) -> Layer | None:
        return self._layer

    @layer.setter
    def layer(self, layer: Layer | None) -> None:
        self.setCurrentIndex(self._entries.index(layer))
        self._confirm_layer()

    def create_source(self, argument_name: str, axes: Sequence[Axis] | None = None) -> LayerSource:
        if self._layer is None:
            raise InputError(f"There is no {argument_name}. Open one with File > Open File or File > Open Sample.")
        self._confirm_layer()
        return LayerSource(self._layer, axes)

    def get_state(self) -> str | None:
        return None if self._layer is None else self._layer.name

    def set_state(self, layer_name: str | None) -> None:
        layer = next((entry for entry in self._entries if entry is not None and entry.name == layer_name), None)
        if layer in self._entries:
            self.layer = layer

    def set_none_text(self, text: str) -> None:
        self._none_text = text
        self.update_entries()

    def update_entries(self) -> None:
        layers = _list_layers(self._viewer, self._layer_types)
        if self._required_metadata is not None:
            layers = [layer for layer in layers if self._required_metadata in layer.metadata]
        for layer in layers:
            layer.events.name.connect(self.update_entries)
        self._entries = [*[None] * (self._none_text is not None), *layers]
        defaults = self._rank_default_layers(layers)
        index = next((self._entries.index(layer) for layer in defaults if layer in self._entries), -1)
        self.blockSignals(True)
        self.clear()
        self.addItems([self._none_text or "" if layer is None else layer.name for layer in self._entries])
        self.setCurrentIndex(index)
        self.blockSignals(False)
        self._on_index_changed(index)

    def _confirm_layer(self) -> None:
        self._is_confirmed = True

    def _rank_default_layers(self, layers: list[Layer]) -> list[Layer | None]:
        """Rank the current layer; no layer; the active image; the topmost visible image; any other layer."""
        candidates = layers[::-1] if self._prefer_oldest else [self._viewer.layers.selection.active, *layers]
        images = [layer for layer in candidates if isinstance(layer, Image)]
        images.sort(key=lambda layer: not layer.visible)
        keeps_layer = self._is_confirmed or (self._layer is not None and self._layer.visible)
        ranking = [self._layer if keeps_layer else None, None, *images, *layers]
        if (other_box := self._distinct_from) is not None and not self._is_confirmed:
            ranking.sort(key=lambda layer: layer is other_box.layer)
        return ranking

    def _on_index_changed(self, index: int) -> None:
        previous_layer = self._layer
        self._layer = self._entries[index] if index >= 0 else None
        if self._layer is not previous_layer:
            if self._is_confirmed and previous_layer is not None:
                self.replaced.emit()
            self.changed.emit()


class MaskComboBox(LayerComboBox):
    """Selects an optional layer that marks part of an image."""

    def __init__(
        self, viewer: Viewer, tooltip: str, none_text: str, layer_types: tuple[type, ...] = (Labels, Shapes, Image)
    ) -> None:
        super().__init__(viewer, layer_types, tooltip, none_text=none_text)

    def create_argument(self, reference: LayerSource) -> LayerArgument | None:
        if isinstance(self.layer, Shapes):
            return ShapesSource(self.layer, reference.geometry, reference.layer)
        return None if self.layer is None else LayerSource(self.layer)

    def add_empty_layer(self, name_suffix: str, reference: LayerSource) -> None:
        """Add and select a Labels layer to paint in, on the grid of `reference`."""
        geometry = reference.geometry.with_axes((), ())
        # A huge image is painted on a coarser grid, which the jobs match through world coordinates.
        step = int(np.ceil((np.prod(geometry.shape, dtype=float) / _MAX_PAINTED_VOXELS) ** (1 / geometry.ndim)))
        geometry = geometry.downsample(step)
        layer = self._viewer.add_labels(
            np.zeros(geometry.shape, np.uint8),
            name=f"{reference.layer.name} {name_suffix}",
            **geometry.get_layer_arguments(),
        )
        layer.mode = "paint"
        self.layer = layer


class MultiLayerComboBox(_ElidingComboBox):
    """Selects any number of Image layers, in the order in which they are checked."""

    def __init__(self, viewer: Viewer, tooltip: str, main_box: LayerComboBox | None = None) -> None:
        """The layer of `main_box` is not offered."""
        super().__init__(tooltip)
        self._viewer = viewer
        self._main_box = main_box
        self._layers: list[Layer] = []
        self.addItem("none")
        _connect_layer_list(viewer, self._refresh)
        if main_box is not None:
            main_box.changed.connect(self._refresh)

    @property
    def layers(self) -> list[Layer]:
        return list(self._layers)

    @layers.setter
    def layers(self, layers: Sequence[Layer]) -> None:
        previous_layers = self._layers
        available_layers = self._list_available_layers()
        self._layers = [layer for layer in dict.fromkeys(layers) if layer in available_layers]
        for layer in self._layers:
            layer.events.name.connect(self._refresh)
        self.setItemText(0, ", ".join(layer.name for layer in self._layers) or "none")
        if self._layers != previous_layers:
            self.changed.emit()

    def get_state(self) -> list[str] | None:
        return [layer.name for layer in self._layers] or None

    def set_state(self, layer_names: Sequence[str] | None) -> None:
        self.layers = [self._viewer.layers[name] for name in layer_names or () if name in self._viewer.layers]

    def create_menu(self) -> QMenu:
        menu = QMenu(self)
        menu.aboutToHide.connect(menu.deleteLater)
        for layer in self._list_available_layers()[::-1]:
            if action := menu.addAction(layer.name.replace("&", "&&")):
                action.setCheckable(True)
                action.setChecked(layer in self._layers)
                action.toggled.connect(lambda checked, layer=layer: self._set_checked(layer, checked))
        return menu

    def showPopup(self) -> None:
        self.create_menu().popup(self.mapToGlobal(self.rect().bottomLeft()))

    def _list_available_layers(self) -> list[Layer]:
        main_layer = None if self._main_box is None else self._main_box.layer
        return [layer for layer in _list_layers(self._viewer, (Image,)) if layer is not main_layer]

    def _set_checked(self, layer: Layer, checked: bool) -> None:
        self.layers = [*self._layers, layer] if checked else [other for other in self._layers if other is not layer]

    def _refresh(self) -> None:
        self.layers = self._layers


class ChoiceComboBox(_ElidingComboBox):
    """An input with fixed choices, of which the first is the default."""

    def __init__(self, choices: Sequence[str], tooltip: str) -> None:
        super().__init__(tooltip)
        self.addItems(choices)
        self.currentIndexChanged.connect(self.changed)

    def get_state(self) -> str | None:
        return self.currentText() if self.currentIndex() else None

    def set_state(self, choice: str | None) -> None:
        self.setCurrentText(choice or self.itemText(0))


class FirstAxisComboBox(ChoiceComboBox):
    """States what the first axis of a layer is, where its shape is ambiguous."""

    def __init__(self) -> None:
        tooltip = "What the first axis of the layer is. Choose time or channel for a series of 2D images."
        super().__init__(["auto", "time", "channel"], tooltip)

    def get_axes(self, layer: Layer | None) -> tuple[Axis, ...] | None:
        """Return the non-spatial axes of `layer`, or None to infer them."""
        if layer is None or layer.ndim == 2 or not self.currentIndex():
            return None
        axes: tuple[Axis, ...] = ("time", "channel") if self.currentText() == "time" else ("channel", "time")
        return axes[: max(layer.ndim - 3, 1)]


def _list_layers(viewer: Viewer, layer_types: tuple[type, ...]) -> list[Layer]:
    """List the input layers of these types, topmost first."""
    layers: list[Layer] = [layer for layer in reversed(viewer.layers) if isinstance(layer, layer_types)]
    return [layer for layer in layers if not layer.metadata.get(DISPLAY_ONLY_KEY)]


def _connect_layer_list(viewer: Viewer, callback: Callable[[], None]) -> None:
    events = viewer.layers.events
    for event in (events.inserted, events.removed, events.reordered):
        event.connect(callback)
