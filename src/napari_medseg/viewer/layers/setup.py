"""What a viewer gains once it shows the plugin's layers: reslicing, upright views, letters and abbreviated names."""

import warnings
from typing import Any
from weakref import WeakKeyDictionary, ref

lazy from napari import Viewer
lazy from napari.layers import Layer

from .geometry import METADATA
from .layer_list import enable_name_abbreviation
from .orientation import orient_camera, show_acquired_view, update_letters
from .reslicing import enable_reslicing
from .settings import get_preferences, is_plugin_enabled

_listeners: WeakKeyDictionary[Any, _ViewerListener] = WeakKeyDictionary()


def setup_viewer(viewer: Viewer) -> None:
    """Install the plugin's display features in `viewer`. Further calls change nothing."""
    viewer = getattr(viewer, "__wrapped__", viewer)  # napari hands plugins a proxy
    if viewer not in _listeners and is_plugin_enabled():
        _listeners[viewer] = _ViewerListener(viewer)


def is_viewer_resliced(viewer: Viewer) -> bool:
    return viewer in _listeners and bool(get_preferences().reslice)


class _ViewerListener:
    """Follows the events of one viewer. It refers to the viewer weakly, as napari's events do to its methods."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = ref(viewer)
        warnings.filterwarnings("ignore", "Non-orthogonal slicing is being requested")
        enable_name_abbreviation(viewer)
        viewer.layers.events.inserted.connect(self._on_inserted, position="first")
        viewer.layers.events.inserted.connect(self._after_insertion, position="last")
        viewer.layers.events.removed.connect(self._update_letters)
        viewer.dims.events.order.connect(self._orient_view)
        viewer.dims.events.ndisplay.connect(self._orient_view)
        viewer.scene.camera.events.orientation.connect(self._update_letters)
        get_preferences().events.convention.connect(self._orient_view)
        get_preferences().events.reslice.connect(self._refresh_layers)
        self._is_oriented = False
        for layer in viewer.layers:
            self._add_layer(layer)
        self._refresh_layers()
        self._orient_view()

    def _on_inserted(self, event: Any) -> None:
        self._add_layer(event.value)

    def _after_insertion(self, event: Any) -> None:
        viewer = self._viewer()
        if viewer is not None and len(viewer.layers) == 1:
            self._is_oriented = False
            show_acquired_view(viewer, event.value)
        self._on_layer_changed()

    def _add_layer(self, layer: Layer) -> None:
        enable_reslicing(layer)
        layer.events.visible.connect(self._on_layer_changed)
        layer.events.axis_labels.connect(self._on_layer_changed)
        metadata = layer.metadata.get(METADATA)
        if metadata and (intensity_range := metadata.get("intensity_range")) and hasattr(layer, "contrast_limits"):
            bounds = [*intensity_range, *layer.contrast_limits]
            layer.contrast_limits_range = (min(bounds), max(bounds))

    def _on_layer_changed(self) -> None:
        # Only once, so that a camera that the user has flipped stays flipped when a result is added.
        if self._is_oriented:
            self._update_letters()
        else:
            self._orient_view()

    def _orient_view(self) -> None:
        if (viewer := self._viewer()) is not None:
            self._is_oriented = orient_camera(viewer)
            update_letters(viewer)

    def _update_letters(self) -> None:
        if (viewer := self._viewer()) is not None:
            update_letters(viewer)

    def _refresh_layers(self) -> None:
        if (viewer := self._viewer()) is not None:
            for layer in viewer.layers:
                layer.refresh(extent=False)
