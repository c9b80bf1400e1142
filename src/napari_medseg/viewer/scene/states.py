"""The attributes of a layer that 3D Slicer has no place for, as JSON values. Users' scenes store these keys."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
lazy import pandas as pd
lazy from napari.layers import Layer
lazy from napari.utils import Colormap
lazy from napari.utils.colormaps import AVAILABLE_COLORMAPS

from ..layers.geometry import LayerGeometry

_TRANSFORM_ATTRIBUTES = ("scale", "translate", "rotate", "shear", "affine", "axis_labels")
_ANNOTATION_ATTRIBUTES = {
    "points": ("size", "face_color", "border_color", "border_width", "border_width_is_relative", "projection_mode"),
    "shapes": ("shape_type", "edge_width", "edge_color", "face_color"),
    "vectors": ("edge_width", "edge_color", "length"),
}
_DISPLAY_ATTRIBUTES = {"image": ("blending", "contrast_limits", "gamma", "interpolation2d"), "labels": ("blending",)}
ANNOTATION_TYPES = tuple(_ANNOTATION_ATTRIBUTES)


def encode_geometry(geometry: LayerGeometry) -> dict[str, Any]:
    return {
        "shape": geometry.shape,
        "index_to_world": geometry.index_to_world,
        "units": [str(unit) for unit in geometry.units],
        "axes": geometry.axes,
        "order": geometry.order,
        "multiscale": geometry.multiscale,
        "axis_labels": geometry.spatial_axis_labels,
    }


def decode_geometry(state: Mapping[str, Any]) -> LayerGeometry:
    return LayerGeometry(
        shape=tuple(state["shape"]),
        index_to_world=np.array(state["index_to_world"], np.float64),
        units=tuple(state["units"]),
        axes=tuple(state["axes"]),
        order=tuple(state["order"]),
        multiscale=state["multiscale"],
        spatial_axis_labels=tuple(state["axis_labels"]),
    )


def encode_display(layer: Layer, layer_type: str) -> dict[str, Any]:
    """Return the display settings of an Image or Labels layer."""
    state = {name: getattr(layer, name) for name in _DISPLAY_ATTRIBUTES[layer_type]}
    if layer_type == "image":
        colormap = layer.colormap
        state["colormap"] = {"name": colormap.name, "colors": colormap.colors, "controls": colormap.controls}
        state["colormap"]["interpolation"] = str(colormap.interpolation)
    return state


def decode_display(state: Mapping[str, Any], layer_type: str) -> dict[str, Any]:
    arguments = {name: state[name] for name in _DISPLAY_ATTRIBUTES[layer_type] if name in state}
    if layer_type == "image" and (fields := state.get("colormap")):
        colormap = Colormap(**fields)
        builtin = AVAILABLE_COLORMAPS.get(colormap.name)
        is_builtin = builtin is not None and np.array_equal(builtin.colors, colormap.colors)
        arguments["colormap"] = colormap.name if is_builtin else colormap
    return arguments


def encode_annotation(layer: Layer, is_visible: bool) -> dict[str, Any]:
    """Return the data and the style of a Points, Shapes or Vectors layer."""
    data, arguments, layer_type = layer.as_layer_data_tuple()
    names = ["name", "opacity", "blending", *_TRANSFORM_ATTRIBUTES]
    if len(data):
        names += _ANNOTATION_ATTRIBUTES[layer_type]
    state = {
        "type": layer_type,
        "data": [np.array(entry).tolist() for entry in data],
        "arguments": {name: np.array(arguments[name]).tolist() for name in names},
        "features": json.loads(layer.features.to_json(orient="split", index=False, double_precision=15)),
        "ndim": layer.ndim,
        "units": [str(unit) for unit in layer.units],
        "visible": is_visible,
    }
    if layer_type != "vectors":
        encoding = layer.text.string
        state["text"] = getattr(encoding, "format", None) or getattr(encoding, "feature", None)
    return state


def decode_annotation(state: Mapping[str, Any]) -> tuple[Any, dict[str, Any], str]:
    layer_type = state["type"]
    names = ("name", "opacity", "blending", *_TRANSFORM_ATTRIBUTES, *_ANNOTATION_ATTRIBUTES[layer_type])
    arguments = {name: value for name, value in state["arguments"].items() if name in names}
    arguments |= {name: np.array(arguments[name]) for name in ("rotate", "affine")}
    arguments |= {name: state[name] for name in ("ndim", "units", "visible")}
    if state["features"]["columns"]:
        arguments["features"] = pd.DataFrame(**state["features"])
    if state.get("text"):
        arguments["text"] = state["text"]
    entries = [np.array(entry, np.float64) for entry in state["data"]]
    data = entries if layer_type == "shapes" else np.array(entries)
    return data if entries else None, arguments, layer_type
