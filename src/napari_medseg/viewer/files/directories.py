"""Directories of separate images: the output of a job, or saved layers."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ... import io, reports
from ...core.errors import InputError

_MAX_IMAGE_COUNT = 64
"""More files than this are the slices of one image or a whole study, and not a set of layers."""
_SEPARATE_SUFFIXES = (".nii.gz", ".nii", ".mgz", ".mgh", ".nrrd", ".mha", ".mrc", ".mrcs", ".ome.tif", ".ome.zarr")
_LABEL_OPACITY = 0.45
_MAIN_OUTPUTS: dict[str, dict[str, Any]] = {
    "corrected": {},
    "resampled": {},
    "averages": {},
    "labels": {"opacity": _LABEL_OPACITY},
}
"""The outputs that open visible, bottom first, with their style. The others open hidden beneath them."""


@dataclass(frozen=True)
class DirectoryImage:
    path: Path
    name_prefix: str = ""
    style: dict[str, Any] = field(default_factory=dict)


def list_directory_images(directory: Path) -> list[DirectoryImage]:
    """List the files to open as layers, bottom first. There are none for a file, or a directory that is one image."""
    if not directory.is_dir():
        return []
    return _list_outputs(directory) or _list_batch_outputs(directory) or _list_separate_images(directory)


def _list_outputs(directory: Path) -> list[DirectoryImage]:
    report = reports.read_report(directory) or {"files": []}
    names = [Path(str(name)).name for name in report["files"]]
    # A STAR file lists the input's particles, which need not be reachable from here.
    paths = [directory / name for name in names if name.endswith(io.VIEWER_SUFFIXES) and not name.endswith(".star")]
    ranks = {stem: rank for rank, stem in enumerate(_MAIN_OUTPUTS)}
    paths = sorted(filter(Path.exists, paths), key=lambda path: ranks.get(io.get_stem(path), -1))
    prefix = f"{directory.name} "
    other_style = {"visible": not any(io.get_stem(path) in _MAIN_OUTPUTS for path in paths)}
    return [DirectoryImage(path, prefix, _MAIN_OUTPUTS.get(io.get_stem(path), other_style)) for path in paths]


def _list_batch_outputs(directory: Path) -> list[DirectoryImage]:
    if not (directory / reports.SUMMARY).is_file():
        return []
    entries = [entry for path in sorted(directory.iterdir()) if path.is_dir() for entry in _list_outputs(path)]
    if len(entries) > _MAX_IMAGE_COUNT:
        raise InputError(
            f"{directory} holds a batch of {len(entries)} images; open the directory of one input, "
            f"or review them all in {reports.PAGE}."
        )
    return entries


def _list_separate_images(directory: Path) -> list[DirectoryImage]:
    paths = sorted(path for path in directory.iterdir() if not path.name.startswith("."))
    images = [path for path in paths if path.name.lower().endswith(_SEPARATE_SUFFIXES)]
    # A DICOM directory often holds its own conversion to NIfTI as well.
    if not 0 < len(images) <= _MAX_IMAGE_COUNT or io.is_viewer_format(directory):
        return []
    is_numbered_series = len(images) > 1 and len({re.sub(r"\d+", "", path.name) for path in images}) == 1
    if is_numbered_series and images[0].suffix == ".tif":  # the slices of one image
        return []
    return [DirectoryImage(path) for path in images]
