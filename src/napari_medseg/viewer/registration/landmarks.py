"""Pairs of landmarks: picking them, and passing them to a run."""

from collections.abc import Callable
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Layer, Points
from numpy.typing import NDArray

from ..jobs.points import add_points_layer, get_world_points
from ..layers.sources import LayerSource

_POINT_COLORS = ("magenta", "lime")


class LandmarksArgument:
    """The points of a layer when a run began, in the world coordinates of `reference`."""

    def __init__(self, layer: Points, reference: LayerSource) -> None:
        self.layers = [layer]
        self._points = get_world_points(layer, reference.geometry)

    def is_current(self) -> bool:
        return True

    def value(self) -> NDArray[np.float64]:
        return self._points

    def to_code(self) -> str:
        return repr(self._points.tolist())


class LandmarkPicker:
    """Shows the fixed and the moving image alternately, and waits for a click on each.

    `sources` and `point_layers` each hold the fixed side first. A new Points layer is added for each None.
    """

    def __init__(
        self,
        viewer: Viewer,
        sources: list[LayerSource],
        point_layers: list[Layer | None],
        show_message: Callable[[str], object],
    ) -> None:
        self._viewer = viewer
        self._sources = sources
        self._show_message = show_message
        self._previous_visibility = {layer: layer.visible for layer in viewer.layers}
        self.point_layers = [
            self._add_points_layer(source, color) if layer is None else layer
            for source, color, layer in zip(sources, _POINT_COLORS, point_layers, strict=True)
        ]
        for layer in self.point_layers:
            layer.events.data.connect(self._on_points_changed)
        self._prompt_for_point()

    def close(self) -> None:
        for layer in self.point_layers:
            layer.events.data.disconnect(self._on_points_changed)
            layer.mode = "pan_zoom"
            layer.visible = True
        for layer, visible in self._previous_visibility.items():
            layer.visible = visible

    def _add_points_layer(self, source: LayerSource, color: str) -> Points:
        geometry = source.geometry.with_axes((), ())
        return add_points_layer(
            self._viewer,
            geometry,
            np.empty((0, geometry.ndim)),
            name=f"{source.layer.name} landmarks",
            face_color=color,
            features={"number": np.empty(0, int)},
            text={"string": "{number}", "color": color, "anchor": "upper_left"},
        )

    def _on_points_changed(self, event: Any) -> None:
        if event.action not in ("added", "removed"):
            return
        layer = event.source
        if "number" in layer.features:
            layer.features = {"number": np.arange(1, len(layer.data) + 1)}
        layer.refresh()
        self._prompt_for_point()

    def _prompt_for_point(self) -> None:
        point_counts = [len(layer.data) for layer in self.point_layers]
        side = int(point_counts[1] < point_counts[0])
        image_layer = self._sources[side].layer
        points_layer = self.point_layers[side]
        for layer in self._viewer.layers:
            layer.visible = layer in (image_layer, points_layer)
        self._viewer.layers.selection.active = points_layer
        points_layer.mode = "add"
        target = "the same feature" if side else "a feature that both images show"
        hint = " Press Run when you have enough." if min(point_counts) >= points_layer.ndim else ""
        self._show_message(f"Pair {min(point_counts) + 1}: click {target} in '{image_layer.name}'.{hint}")
