"""The entries of the manifest: what MRML does not record of a node. Their keys are stored in users' files."""

import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from ...core.image import Image, Label

VERSION = 1

Entry = dict[str, Any]


def encode_manifest(entries: list[Entry], state: Mapping[str, Any]) -> str:
    return json.dumps({"version": VERSION, "state": state, "nodes": entries}, default=_to_json_value)


def describe_image(image: Image) -> Entry:
    """Return everything about `image` but its values and its table."""
    legend = {int(value): (label.name, label.color) for value, label in (image.legend or {}).items()}
    return {
        "shape": image.shape,
        "dtype": image.dtype.name,
        "affine": image.affine,
        "axes": image.axes,
        "unit": image.unit,
        "legend": None if image.legend is None else legend,
        "particles": image.particles,
        "frame_seconds": image.frame_seconds,
        "window": image.window,
        "inverted": image.inverted,
    }


def restore_image(image: Image, entry: Entry) -> Image:
    """Apply the result of `describe_image` to an image with the same values, and move its pyramid levels with it."""
    legend = entry["legend"] and {
        int(value): Label(name, color and tuple(color)) for value, (name, color) in entry["legend"].items()
    }
    affine = np.array(entry["affine"])
    metadata = {"axes": entry["axes"], "unit": entry["unit"], "legend": legend}
    levels = [
        level.replace(affine=affine @ np.linalg.solve(image.affine, level.in_unit(image.unit).affine), **metadata)
        for level in image.coarser
        if affine.shape == image.affine.shape
    ]
    return image.replace(
        affine=affine,
        coarser=levels,
        particles=entry["particles"],
        frame_seconds=entry["frame_seconds"],
        window=entry["window"] and tuple(entry["window"]),
        inverted=entry["inverted"],
        **metadata,
    )


def _to_json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, PurePath):
        return str(value)
    raise TypeError(f"state holds a {type(value).__name__}, which is not a JSON value.")
