"""The state of the plugin's widgets and of the view."""

import warnings
from collections.abc import Mapping
from typing import Any

lazy from napari import Viewer

from ..layers.settings import PLUGIN_NAME


def capture_window_state(viewer: Viewer) -> dict[str, Any]:
    camera = viewer.scene.camera
    return {
        "panels": {title: panel.get_state() for title, panel in _find_panels(viewer).items()},
        "view": {"point": viewer.dims.point, "order": viewer.dims.order, "center": camera.center, "zoom": camera.zoom},
    }


def restore_window_state(viewer: Viewer, state: Mapping[str, Any], new_names: Mapping[str, str]) -> None:
    """Open and restore the widgets. `new_names` maps a saved layer name to the one that napari has made unique."""
    open_panels = _find_panels(viewer)
    for title, panel_state in state.get("panels", {}).items():
        try:
            panel = open_panels.get(title)
            if panel is None:
                panel = viewer.window.add_plugin_dock_widget(PLUGIN_NAME, title, tabify=True)[1].panel
            panel.set_state(panel_state | {"inputs": _rename_layers(panel_state.get("inputs", {}), new_names)})
        except (KeyError, TypeError, ValueError) as error:
            warnings.warn(f"The widget {title!r} of the scene was not restored: {error}", stacklevel=2)
    view = state.get("view")
    if view and len(view["order"]) == viewer.dims.ndim:
        viewer.dims.order = view["order"]
        viewer.dims.point = view["point"]
        viewer.scene.camera.center = view["center"]
        viewer.scene.camera.zoom = view["zoom"]


def _find_panels(viewer: Viewer) -> dict[str, Any]:
    """Return the open panels that have a state, by their title in napari.yaml. A dock appends the plugin's name."""
    panels = {
        dock_name.rpartition(" (")[0]: getattr(widget, "panel", None)
        for dock_name, widget in viewer.window.dock_widgets.items()
        if type(widget).__module__.startswith("napari_medseg.")
    }
    return {title: panel for title, panel in panels.items() if hasattr(panel, "get_state")}


def _rename_layers(value: Any, new_names: Mapping[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _rename_layers(entry, new_names) for key, entry in value.items()}
    if isinstance(value, list):
        return [_rename_layers(entry, new_names) for entry in value]
    return new_names.get(value, value) if isinstance(value, str) else value
