"""Conversion of layers to the nodes of a bundle."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
lazy from napari import Viewer
lazy from napari.layers import Labels, Layer, Points

from ... import io
from ...core.affines import apply_affine
from ...core.image import Image, Label
from ..layers.geometry import DISPLAY_ONLY_KEY, TRANSFORMS_KEY, find_common_unit, get_data_to_world
from ..layers.legends import get_displayed_colors
from ..layers.sources import LayerSource
from .states import ANNOTATION_TYPES, encode_annotation, encode_display, encode_geometry
from .window import capture_window_state

_MAX_SEGMENT_COUNT = 1000
"""A layer with more regions than this is an instance segmentation, whose colors carry no meaning."""


def capture_scene(visibility: Mapping[Layer, bool], viewer: Viewer | None) -> io.Bundle:
    """Take a snapshot of some layers on the main thread. Writing the bundle is then safe on any thread.

    Parameters
    ----------
    visibility
        The layers, bottom first, and whether each is visible.
    viewer
        The viewer whose widgets and view are saved with them.
    """
    nodes: list[Any] = []
    annotations = []
    for index, (layer, is_visible) in enumerate(visibility.items()):
        layer_type = layer.as_layer_data_tuple()[2]
        if layer.metadata.get(DISPLAY_ONLY_KEY):
            continue
        if layer_type in ("image", "labels"):
            nodes.append(_create_image_node(layer, layer_type, is_visible, index))
            nodes += _create_transform_nodes(layer, index)
        elif layer_type == "points":
            nodes.append(_create_points_node(layer, is_visible, index))
        elif layer_type in ANNOTATION_TYPES:
            annotations.append({"index": index, "annotation": encode_annotation(layer, is_visible)})
        else:
            warnings.warn(f"'{layer.name}' is not saved: a scene holds no {layer_type} layer.", stacklevel=2)
    return io.Bundle(
        nodes, {"annotations": annotations, "window": {} if viewer is None else capture_window_state(viewer)}
    )


def _create_image_node(layer: Layer, layer_type: str, is_visible: bool, index: int) -> io.ImageNode:
    source = LayerSource(layer)
    image = source.value()
    state = {"index": index, "geometry": encode_geometry(source.geometry), "display": encode_display(layer, layer_type)}
    if isinstance(layer, Labels):
        state["contour"] = layer.contour
        image = _add_displayed_colors(image.create_snapshot() if not image.lazy else image, layer)
    else:
        state["rgb"] = layer.rgb
        low, high = layer.contrast_limits
        image = image.replace(window=(low, high), inverted=layer.colormap.name == "gray_r")
    file = Path(source.file) if source.file and source.has_file_data() else None
    return io.ImageNode(layer.name, image, is_visible, layer.opacity, file, source.series if file else None, state)


def _add_displayed_colors(image: Image, layer: Labels) -> Image:
    """Give every region the color in which it is drawn, including those that were painted with a new label."""
    legend = dict(image.legend or {})
    if isinstance(layer.data, np.ndarray) and len(labels := np.unique_values(layer.data)) <= _MAX_SEGMENT_COUNT:
        legend = {label: Label(f"Label {label}") for label in map(int, labels) if label} | legend
    colors = zip(sorted(legend), get_displayed_colors(layer, sorted(legend)), strict=True)
    return image.replace(legend={label: replace(legend[label], color=color) for label, color in colors})


def _create_transform_nodes(layer: Layer, index: int) -> list[io.TransformNode]:
    transforms = layer.metadata.get(TRANSFORMS_KEY, ())
    suffixes = [f" {frame}" if len(transforms) > 1 else "" for frame in range(len(transforms))]
    return [
        io.TransformNode(f"{layer.name} transform{suffix}", transform, {"layer_index": index})
        for transform, suffix in zip(transforms, suffixes, strict=True)
    ]


def _create_points_node(layer: Points, is_visible: bool, index: int) -> io.PointsNode:
    ndim = min(layer.ndim, 3)
    unit, factors = find_common_unit(layer.units[-ndim:])
    points = apply_affine(get_data_to_world(layer), layer.data)[:, -ndim:] * factors
    labels = [str(name) for name in layer.features.get("label", ())]
    color = tuple(layer.face_color[0, :3].tolist()) if len(points) else None
    state = {"index": index, "annotation": encode_annotation(layer, is_visible), "points": points, "labels": labels}
    return io.PointsNode(layer.name, points, labels, unit, color, is_visible, state)
