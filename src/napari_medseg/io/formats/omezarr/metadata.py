"""The attributes of the OME-NGFF specification: axes, coordinate transformations and labels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ....core.affines import FloatArray
from ....core.image import Label

DIRECTION_BY_ORIENTATION = {
    "inferior-to-superior": (1, 0, 0),
    "superior-to-inferior": (-1, 0, 0),
    "anterior-to-posterior": (0, 1, 0),
    "posterior-to-anterior": (0, -1, 0),
    "right-to-left": (0, 0, 1),
    "left-to-right": (0, 0, -1),
}
"""The anatomical orientations of RFC 4, in our world."""

_TYPE_BY_NAME = {"t": "time", "c": "channel", "z": "space", "y": "space", "x": "space"}


@dataclass(frozen=True)
class AxisMetadata:
    name: str
    type: str | None
    unit: str | None = None
    orientation: str | None = None

    def to_json(self) -> dict[str, Any]:
        orientation = self.orientation and {"type": "anatomical", "value": self.orientation}
        entry = {"name": self.name, "type": self.type, "unit": self.unit, "orientation": orientation}
        return {key: value for key, value in entry.items() if value}


@dataclass(frozen=True)
class Dataset:
    """One pyramid level, with coordinate = scale * index + translation on every axis."""

    path: str
    scale: FloatArray
    translation: FloatArray

    def to_json(self) -> dict[str, Any]:
        transformations = [
            {"type": "scale", "scale": self.scale.tolist()},
            {"type": "translation", "translation": self.translation.tolist()},
        ]
        return {"path": self.path, "coordinateTransformations": transformations}


def parse_axes(multiscale: Mapping[str, Any]) -> list[AxisMetadata]:
    """Versions 0.1 and 0.2 always have five axes, 0.3 lists their names, and 0.6 has coordinate systems."""
    entries = multiscale.get("coordinateSystems", [multiscale])[0].get("axes", "tczyx")
    axes = []
    for entry in entries:
        fields: Mapping[str, Any] = {"name": entry} if isinstance(entry, str) else entry
        name = fields["name"].lower()
        orientation = (fields.get("orientation") or {}).get("value")
        axes.append(AxisMetadata(name, fields.get("type") or _TYPE_BY_NAME.get(name), fields.get("unit"), orientation))
    return axes


def parse_datasets(multiscale: Mapping[str, Any], rank: int) -> list[Dataset]:
    """The transformations of the multiscale entry itself apply after those of each dataset."""
    shared = multiscale.get("coordinateTransformations") or []
    return [
        Dataset(entry["path"], *_compose_transformations([*entry.get("coordinateTransformations", []), *shared], rank))
        for entry in multiscale["datasets"]
    ]


def _compose_transformations(transformations: Sequence[Mapping[str, Any]], rank: int) -> tuple[FloatArray, FloatArray]:
    scale: FloatArray = np.ones(rank)
    translation: FloatArray = np.zeros(rank)
    step: tuple[FloatArray, FloatArray]
    for transformation in transformations:
        match transformation:
            case {"type": "scale", "scale": factors}:
                step = (np.array(factors, np.float64), np.zeros(rank))
            case {"type": "translation", "translation": shifts}:
                step = (np.ones(rank), np.array(shifts, np.float64))
            case {"type": "sequence", "transformations": nested}:
                step = _compose_transformations(nested, rank)
            case {"type": "identity"}:
                continue
            case _:
                raise ValueError(f"only inline scales and translations are supported, not {dict(transformation)}")
        scale = step[0] * scale
        translation = step[0] * translation + step[1]
    return scale, translation


def list_geometry_fields(axes: Sequence[AxisMetadata], finest: Dataset) -> list[float]:
    """List the numbers that locate the finest level, to detect that another program has changed them."""
    spatial_axes = [index for index, axis in enumerate(axes) if axis.type == "space"]
    directions = [DIRECTION_BY_ORIENTATION.get(axes[index].orientation or "", (0, 0, 0)) for index in spatial_axes]
    return [*finest.scale[spatial_axes], *finest.translation[spatial_axes], *np.ravel(directions)]


def parse_image_label(image_label: Mapping[str, Any]) -> dict[int, Label]:
    names = {int(entry["label-value"]): entry.get("name") for entry in image_label.get("properties") or []}
    colors = {
        int(entry["label-value"]): (entry["rgba"][0] / 255, entry["rgba"][1] / 255, entry["rgba"][2] / 255)
        for entry in image_label.get("colors") or []
        if entry.get("rgba")
    }
    named_values = {value for value, name in names.items() if name is not None}
    return {
        value: Label(str(names.get(value) or value), colors.get(value))
        for value in sorted((named_values | set(colors)) - {0})
    }


def create_image_label(legend: Mapping[int, Label]) -> dict[str, Any]:
    properties = [{"label-value": int(value), "name": label.name} for value, label in legend.items()]
    colors = [
        {"label-value": int(value), "rgba": [*(round(255 * float(component)) for component in label.color), 255]}
        for value, label in legend.items()
        if label.color is not None
    ]
    return {key: entries for key, entries in {"colors": colors, "properties": properties}.items() if entries}
