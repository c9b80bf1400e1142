"""3D Slicer's control points: markups JSON (.mrk.json), and the older fiducial CSV (.fcsv)."""

import csv
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...core.affines import FloatArray
from ...core.errors import InputError
from ...core.image import METERS_PER_UNIT, Unit
from ..errors import translate_read_errors
from ..registry import MARKUPS_SUFFIXES, PathLike, resolve_existing_path
from .nodes import PointsNode

_SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/Modules/Loadable/Markups/Resources/Schema/"
    "markups-schema-v1.0.0.json#"
)
_SIGNS_TO_LPS = {"LPS": (1, 1, 1), "RAS": (-1, -1, 1)}
_FCSV_COORDINATE_SYSTEMS = {"0": "RAS", "1": "LPS", "2": "IJK"}
_FCSV_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
_FCSV_DEFINED_STATUS = "2"
_UNDEFINED_POSITION = (np.nan,) * 3


def read_markups(path: PathLike) -> list[PointsNode]:
    """Read the control points of each markup in a .mrk.json or .fcsv file.

    Returns
    -------
    list of PointsNode
        Points of shape (n, 3), as (superior, posterior, left) in mm. Points without a position are omitted.
    """
    return [_drop_undefined_points(node) for node in read_control_points(path)]


def read_control_points(path: PathLike) -> list[PointsNode]:
    """As `read_markups`, with a row of NaN for each point without a position."""
    path = resolve_existing_path(path)
    suffix = next((suffix for suffix in MARKUPS_SUFFIXES if path.name.lower().endswith(suffix)), path.suffix)
    name = path.name[: len(path.name) - len(suffix)]
    with translate_read_errors(path):
        text = path.read_text(encoding="utf-8-sig", errors="replace")
        if suffix == ".fcsv":
            return [_parse_fcsv(path, name, text)]
        markups = json.loads(text)["markups"]
        names = [name] if len(markups) == 1 else [f"{name} {index + 1}" for index in range(len(markups))]
        return [_parse_markup(path, *pair) for pair in zip(names, markups, strict=True)]


def write_markups(path: Path, node: PointsNode) -> None:
    """Write `node` as a fiducial list in markups JSON. 2D points lie in the plane z = 0."""
    points = np.asarray(node.points, np.float64)
    if points.shape[1:] not in ((2,), (3,)) or not np.isfinite(points).all():
        raise InputError(f"The points of {node.name!r} have shape={points.shape}; give finite (n, 2) or (n, 3) points.")
    if len(node.labels) not in (0, len(points)):
        raise InputError(f"{node.name!r} has {len(node.labels)} labels for {len(points)} points; give one a point.")
    positions = np.pad(points[:, ::-1], [(0, 0), (0, 3 - points.shape[1])]) * get_millimeters_per_unit(node.unit)
    labels = list(node.labels) if len(node.labels) else [str(index + 1) for index in range(len(points))]
    control_points = [
        {"id": str(index + 1), "label": str(label), "position": position, "positionStatus": "defined"}
        for index, (label, position) in enumerate(zip(labels, positions.tolist(), strict=True))
    ]
    display: dict[str, Any] = {"visibility": bool(node.visible)}
    if node.color is not None:
        display["selectedColor"] = [float(component) for component in node.color[:3]]
    markup = {
        "type": "Fiducial",
        "coordinateSystem": "LPS",
        "coordinateUnits": "mm",
        "controlPoints": control_points,
        "display": display,
    }
    path.write_text(json.dumps({"@schema": _SCHEMA, "markups": [markup]}, ensure_ascii=False), encoding="utf-8")


def get_millimeters_per_unit(unit: Unit | None) -> float:
    """Slicer's world is in mm. An unknown unit is taken to be mm."""
    return METERS_PER_UNIT[unit or "mm"] / METERS_PER_UNIT["mm"]


def _parse_markup(path: Path, name: str, markup: dict[str, Any]) -> PointsNode:
    control_points = markup.get("controlPoints", [])
    positions = [
        point["position"] if point.get("positionStatus", "defined") == "defined" else _UNDEFINED_POSITION
        for point in control_points
    ]
    unit = markup.get("coordinateUnits", "mm")
    if isinstance(unit, list):  # a coded entry: value, scheme, meaning
        unit = unit[0]
    if unit not in METERS_PER_UNIT:
        raise InputError(f"{path} has coordinateUnits={unit!r}; save the points in mm.")
    display = markup.get("display", {})
    return PointsNode(
        markup.get("name") or name,
        _convert_to_world(path, positions, markup.get("coordinateSystem", "LPS")) * get_millimeters_per_unit(unit),
        labels=tuple(point.get("label", "") for point in control_points),
        color=tuple(display["selectedColor"]) if "selectedColor" in display else None,
        visible=display.get("visibility", True),
    )


def _parse_fcsv(path: Path, name: str, text: str) -> PointsNode:
    lines = [line for line in text.splitlines() if line.strip(", \t")]
    # A spreadsheet quotes a comment line that holds a comma, or pads it with commas.
    comments = [line.strip('#", \t') for line in lines if line.lstrip('"').startswith("#")]
    header = {key.strip().lower(): value.strip() for key, _, value in (line.partition("=") for line in comments)}
    columns = [column.strip() for column in header.get("columns", _FCSV_COLUMNS).split(",")]
    rows = list(csv.reader(line for line in lines if not line.lstrip('"').startswith("#")))
    positions: list[tuple[float, ...]] = []
    labels = []
    for row_index, row in enumerate(rows):
        values = dict(zip(columns, row, strict=False))
        labels.append(values.get("label", ""))
        # Slicer 5 appends the position status in a column that the header does not name.
        if (
            row[len(columns) : len(columns) + 1] not in ([], [""], [_FCSV_DEFINED_STATUS])
            and "associatedNodeID" in values
        ):
            positions.append(_UNDEFINED_POSITION)
            continue
        try:
            positions.append(tuple(float(values[axis]) for axis in "xyz"))
        except KeyError, ValueError:
            raise InputError(
                f"Point {row_index + 1} of {path} has no numbers for x, y and z: {','.join(row)[:80]!r}; "
                "save it from 3D Slicer again."
            ) from None
    system = header.get("coordinatesystem", "RAS").upper()
    return PointsNode(name, _convert_to_world(path, positions, _FCSV_COORDINATE_SYSTEMS.get(system, system)), labels)


def _convert_to_world(path: Path, positions: list[Any], coordinate_system: str) -> FloatArray:
    if coordinate_system not in _SIGNS_TO_LPS:
        raise InputError(f"{path} has the coordinate system {coordinate_system!r}; save the points in LPS or RAS.")
    lps = np.array(positions, np.float64).reshape(len(positions), 3) * _SIGNS_TO_LPS[coordinate_system]
    return np.ascontiguousarray(lps[:, ::-1])


def _drop_undefined_points(node: PointsNode) -> PointsNode:
    indices = np.flatnonzero(np.isfinite(node.points).all(axis=1)).tolist()
    return replace(node, points=node.points[indices], labels=tuple(node.labels[index] for index in indices))
