"""Conversion of a bundle, or of 3D Slicer's markups, to layers."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
lazy from napari import Viewer, current_viewer

from ... import io
from ...core.errors import InputError
from ..layers.display import create_layer_data, load_for_painting
from ..layers.files import create_file_layer
from ..layers.geometry import ANATOMICAL_AXIS_LABELS, PLAIN_AXIS_LABELS, TRANSFORMS_KEY, LayerGeometry
from .states import decode_annotation, decode_display, decode_geometry
from .window import restore_window_state

type LayerTuple = tuple[Any, dict[str, Any], str]

_PENDING_KEY = "medseg_pending"
_MARKUP_SIZE = 4.0
"""The diameter of a markup in world units; at Slicer's default zoom, its glyphs have about this many millimeters."""


def read_scene_layers(path: Path) -> list[LayerTuple]:
    """Return the layers of a bundle. Once napari has added them to the current viewer, its widgets are restored."""
    bundle = io.read_bundle(path)
    transform_nodes = [node for node in bundle.nodes if isinstance(node, io.TransformNode)]
    entries = [
        (entry["index"], decode_annotation(entry["annotation"])) for entry in bundle.state.get("annotations", ())
    ]
    contours = {}
    for node in bundle.nodes:
        index = node.state.get("index", math.inf)
        if isinstance(node, io.PointsNode):
            entries.append((index, _create_points_layer(node)))
        elif isinstance(node, io.ImageNode):
            transforms = tuple(other.transform for other in transform_nodes if other.state.get("layer_index") == index)
            entries.append((index, _create_image_layer(node, {TRANSFORMS_KEY: transforms} if transforms else {})))
            contours[node.name] = node.state.get("contour", 0)
    if not entries:
        raise InputError(f"{path} holds no volume, segmentation or markups; choose another scene.")
    layers = [layer for _, layer in sorted(entries, key=lambda entry: entry[0])]
    if (viewer := current_viewer()) is not None:
        _restore_after_insertion(viewer, layers, contours, bundle.state.get("window", {}))
    return layers


def read_markups_layers(path: Path) -> list[LayerTuple]:
    return [_create_points_layer(node) for node in io.read_markups(path)]


def _create_image_layer(node: io.ImageNode, metadata: dict[str, Any]) -> LayerTuple:
    image = node.image
    layer_type = "image" if image.legend is None else "labels"
    style: dict[str, Any] = {"name": node.name, "visible": node.visible, "opacity": node.opacity, "metadata": metadata}
    style |= decode_display(node.state.get("display", {}), layer_type) | {"rgb": node.state.get("rgb", False)}
    # 3D Slicer keeps a node's state while it crops, moves or windows the node, so the node itself takes precedence.
    if image.window is not None and not np.allclose(style.get("contrast_limits", np.nan), image.window, atol=0):
        style["contrast_limits"] = image.window
    geometry = decode_geometry(node.state["geometry"]) if "geometry" in node.state else None
    if geometry is None or not geometry.describes(image):
        geometry = LayerGeometry.from_image(image)
    if node.source is None:
        return create_layer_data(load_for_painting(image), geometry, **style)
    return create_file_layer(image, node.source, node.series, geometry, **style)


def _create_points_layer(node: io.PointsNode) -> LayerTuple:
    if "annotation" in node.state and not _is_edited(node):
        data, arguments, layer_type = decode_annotation(node.state["annotation"])
        return data, arguments | {"name": node.name, "visible": node.visible}, layer_type
    ndim = node.points.shape[1]
    arguments = {
        "name": node.name,
        "ndim": ndim,
        "units": (node.unit or "pixel",) * ndim,
        "axis_labels": ANATOMICAL_AXIS_LABELS if ndim == 3 else PLAIN_AXIS_LABELS[-ndim:],
        "size": _MARKUP_SIZE,
        "face_color": [*(node.color or (1, 0.5, 0.5)), 1],
        "visible": node.visible,
    }
    if len(node.labels):
        arguments["features"] = {"label": list(node.labels)}
        arguments["text"] = {"string": "{label}", "color": "white", "anchor": "upper_left"}
    return np.array(node.points), arguments, "points"


def _is_edited(node: io.PointsNode) -> bool:
    """Whether the points have been moved, added or renamed in 3D Slicer since they were saved."""
    saved_points = np.reshape(node.state["points"], (-1, node.points.shape[1]))
    if saved_points.shape != node.points.shape or not np.allclose(saved_points, node.points):
        return True
    return bool(node.state["labels"]) and node.state["labels"] != list(node.labels)


def _restore_after_insertion(
    viewer: Viewer, layers: list[LayerTuple], contours: Mapping[str, int], window_state: Mapping[str, Any]
) -> None:
    """A reader only returns layers, so each carries a token by which it is recognized when napari inserts it."""
    token = object()
    new_names = []
    for _, arguments, _ in layers:
        arguments.setdefault("metadata", {})[_PENDING_KEY] = (token, arguments["name"])
    layer_count = len(layers)

    def restore_layer(event: Any) -> None:
        layer = event.value
        if layer.metadata.get(_PENDING_KEY, [None])[0] is not token:
            return
        _, saved_name = layer.metadata.pop(_PENDING_KEY)
        new_names.append((saved_name, layer.name))
        if contour := contours.get(saved_name):
            layer.contour = contour  # not an argument of the constructor
        if len(new_names) == layer_count:
            viewer.layers.events.inserted.disconnect(restore_layer)
            restore_window_state(viewer, window_state, dict(new_names))

    viewer.layers.events.inserted.connect(restore_layer, position="last")
