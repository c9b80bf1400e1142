"""The command that describes a file."""

from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from .. import io
from ..core.affines import find_nearest_world_axes
from ..core.image import Image
from .status import ExitStatus

_ANATOMICAL_DIRECTIONS = [("inferior", "superior"), ("anterior", "posterior"), ("right", "left")]
_MIN_OBLIQUE_DEGREES = 0.05


def info(path: Annotated[Path, typer.Argument(metavar="FILE", help="A file, or a DICOM directory.")]) -> ExitStatus:
    """Show the shape, spacing and orientation of each image in a file."""
    for name, image in io.read_all(path).items():
        print(name)
        for label, text in _describe_image(image).items():
            print(f"  {label:<12}{text}")
    return ExitStatus.OK


def _describe_image(image: Image) -> dict[str, str]:
    leading = f" ({', '.join(image.axes)}, then {image.ndim} spatial axes)" if image.axes else ""
    description = {
        "shape": " x ".join(map(str, image.shape)) + leading,
        "type": image.dtype.name,
        "spacing": " x ".join(f"{step:.6g}" for step in image.spacing) + f" {image.unit or '(no unit)'}",
        "orientation": _describe_orientation(image),
        "origin": ", ".join(
            f"{axis} {coordinate + 0:.6g}"
            for axis, coordinate in zip("zyx"[-image.ndim :], image.affine[:-1, -1], strict=True)
        ),
        "frame time": f"{image.frame_seconds:.6g} s" if image.frame_seconds else "",
        "levels": ", ".join(" x ".join(map(str, level.spatial_shape)) for level in image.coarser),
        "labels": ", ".join(f"{value} {label.name}" for value, label in (image.legend or {}).items()),
        "table": ", ".join(image.table["particles"].columns) if image.table else "",
    }
    return {label: text for label, text in description.items() if text}


def _describe_orientation(image: Image) -> str:
    """Name the world direction of each spatial axis of the array."""
    rows, cosines = find_nearest_world_axes(image.affine)
    directions = []
    for row, cosine in zip(rows + 3 - image.ndim, cosines, strict=True):
        anatomy = f" ({_ANATOMICAL_DIRECTIONS[row][int(cosine > 0)]})" if image.unit == "mm" and image.ndim == 3 else ""
        directions.append(f"{'+' if cosine > 0 else '-'}{'zyx'[row]}{anatomy}")
    tilt = np.degrees(np.arccos(min(np.abs(cosines).min(), 1)))
    return ", ".join(directions) + (f"; oblique by up to {tilt:.1f} degrees" if tilt >= _MIN_OBLIQUE_DEGREES else "")
