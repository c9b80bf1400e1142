"""A viewer in which the three jobs have run on the samples."""

import os
import sys
from functools import partial
from importlib.util import find_spec
from typing import Any

lazy import napari
lazy from napari import Viewer
lazy from qtpy.QtCore import QTimer

lazy from . import samples
lazy from .layers.display import add_layer

_CANVAS_FILL_FRACTION = 0.9


def has_display() -> bool:
    has_screen = sys.platform in ("darwin", "win32") or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}
    return bool(has_screen) and any(find_spec(binding) for binding in ("PyQt6", "PySide6", "PyQt5"))


def show_demo() -> None:
    viewer = napari.Viewer(title="napari-medseg demo")
    run_jobs(viewer)
    napari.run()


def run_jobs(viewer: Viewer) -> list[Any]:
    """Add the samples, start a widget on each, and return the panels."""
    jobs = {
        "Tissue classes": (samples.create_head_layers, {"image_box": "head"}),
        "Registration": (samples.create_pair_layers, {"fixed_box": "T1", "moving_box": "T2"}),
        "Stack classification": (samples.create_particle_layers, {"stack_box": "particles"}),
    }
    switcher = _LayerSwitcher(viewer)
    for title, (create_sample, layer_names) in jobs.items():
        for layer_data in create_sample():
            # Millimeters and angstroms cannot share a canvas. The results still know their unit.
            arguments = layer_data.arguments | {"units": None}
            add_layer(viewer, layer_data.arguments["name"], layer_data._replace(arguments=arguments))
        dock, widget = viewer.window.add_plugin_dock_widget("napari-medseg", title, tabify=True)
        for box_name, layer_name in layer_names.items():
            getattr(widget.panel, box_name).layer = viewer.layers[layer_name]
        switcher.docks[widget.panel] = dock
    panels = list(switcher.docks)
    panels[-1].form.set_values_without_signals({"classes": len(viewer.layers["true views"].data)})
    for panel in panels:
        panel.run()
    switcher.start()
    return panels


class _LayerSwitcher:
    """Shows only the layers of the job whose dock is in front."""

    def __init__(self, viewer: Viewer) -> None:
        self.docks: dict[Any, Any] = {}
        self._viewer = viewer
        self._hidden_layers: set[Any] = set()
        self._front_panel: Any = None

    def start(self) -> None:
        for panel, dock in self.docks.items():
            dock.visibilityChanged.connect(partial(self._on_visibility_changed, panel))
            panel.tasks.busy_changed.connect(partial(self._on_busy_changed, panel))
        first_panel, first_dock = next(iter(self.docks.items()))
        QTimer.singleShot(0, first_dock.raise_)  # after Qt has laid out the tabs
        self._on_visibility_changed(first_panel, True)

    def _on_visibility_changed(self, panel: Any, is_in_front: bool) -> None:
        if is_in_front:
            self._front_panel = panel
            self._update_layer_visibility()
            self._fit_camera()

    def _on_busy_changed(self, panel: Any, is_busy: bool) -> None:
        self._update_layer_visibility()
        if not is_busy and panel is not self._front_panel:
            self._fit_camera()  # a montage has moved the camera to itself

    def _fit_camera(self) -> None:
        if layers := [layer for layer in self._front_panel.list_layers() if layer.visible]:
            extent = layers[-1].extent.world
            center = extent.mean(axis=0)
            if len(center) == self._viewer.dims.ndim:
                self._viewer.dims.point = tuple(center)
            camera = self._viewer.scene.camera
            camera.center = tuple(center)
            camera.zoom = _CANVAS_FILL_FRACTION * min(self._viewer.canvas.size / (extent[1] - extent[0])[-2:])

    def _update_layer_visibility(self) -> None:
        for panel in self.docks:
            for layer in panel.list_layers():
                if panel is not self._front_panel and layer.visible:
                    self._hidden_layers.add(layer)
                    layer.visible = False
                elif panel is self._front_panel and layer in self._hidden_layers:
                    self._hidden_layers.remove(layer)
                    layer.visible = True
