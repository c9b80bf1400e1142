"""The names and colors of a Labels layer's regions."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
lazy from napari.layers import Labels

from ...core.image import Label
from .geometry import METADATA, get_layer_metadata, get_layer_shape
from .styles import create_label_features


def get_legend(layer: Labels) -> dict[int, Label]:
    """Return the layer's legend. A layer from elsewhere has the names in the "name" column of its features."""
    legend = get_layer_metadata(layer).get("legend")
    if legend or "name" not in layer.features:
        return dict(legend or {})
    features = layer.features
    labels = features["index"] if "index" in features else range(len(features))
    pairs = zip(labels, features["name"], strict=True)
    return {int(label): Label(name) for label, name in pairs if label and isinstance(name, str)}


def get_displayed_colors(layer: Labels, labels: Iterable[int]) -> list[tuple[float, float, float]]:
    """Return the red, green and blue, from 0 to 1, in which the layer draws each of `labels`."""
    colormap = layer.colormap.model_copy(update={"use_selection": False})
    values = np.array(list(labels), np.int64).astype(layer.data.dtype)
    return [(red, green, blue) for red, green, blue, _ in colormap.map(values).tolist()] if values.size else []


def rename_label(layer: Labels, label: int, name: str) -> None:
    """Name one region, for the status bar, the measurements and every file that is saved from the layer."""
    legend = get_legend(layer)
    legend[label] = replace(legend.get(label, Label(name)), name=name)
    legend = dict(sorted(legend.items()))
    # A new dictionary, since a duplicated layer may share the old one.
    layer.metadata[METADATA] = get_layer_metadata(layer) | {"shape": get_layer_shape(layer), "legend": legend}
    features = layer.features.drop(columns="name", errors="ignore")
    if "index" not in features:
        features = features.assign(index=range(len(features)))
    layer.features = features.astype({"index": "int64"}).merge(create_label_features(legend), "outer", on="index")
