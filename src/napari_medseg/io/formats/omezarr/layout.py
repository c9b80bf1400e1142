"""The groups and arrays of an OME-Zarr directory."""

from functools import partial
from pathlib import Path
from typing import Any

import zarr

from ...registry import is_zarr
from ...stores import Store

_METADATA_FILES = ("zarr.json", ".zgroup", ".zarray", ".zattrs", ".zmetadata")
_MAX_IMAGE_DEPTH = 3
"""A plate keeps its images in row/column/field."""


def read_attributes(directory: Path) -> dict[str, Any] | None:
    """Return the attributes of a group, with those under version 0.5's "ome" key merged in. None if it is no group."""
    if not is_zarr(directory) or not isinstance(node := zarr.open(directory, mode="r"), zarr.Group):
        return None
    attributes: dict[str, Any] = dict(node.attrs)
    return attributes | dict(attributes.get("ome", {}))


def find_images(directory: Path, max_depth: int = _MAX_IMAGE_DEPTH) -> list[Path]:
    """List the multiscale images in a group. Each is followed by its label images."""
    attributes = read_attributes(directory)
    if attributes is None:
        return []
    if "multiscales" in attributes:
        label_names = (read_attributes(directory / "labels") or {}).get("labels", [])
        return [directory, *(directory / "labels" / name for name in label_names)]
    children = sorted(child for child in directory.iterdir() if child.is_dir()) if max_depth else []
    return [image for child in children for image in find_images(child, max_depth - 1)]


def has_geometry_metadata(path: Path) -> bool:
    return bool(find_images(path))


def open_store(path: Path) -> Store:
    return Store(path, partial(zarr.open_array, path, mode="r"))


def list_image_entries(directory: Path) -> list[Path]:
    """List the metadata files and chunks of the one image or array at `directory`, and nothing else in it."""
    try:
        multiscales = (read_attributes(directory) or {}).get("multiscales", [])
        array_paths = [directory / dataset["path"] for entry in multiscales[:1] for dataset in entry["datasets"]]
    except KeyError, TypeError, ValueError:  # damaged metadata claims nothing
        array_paths = []
    array_paths = [path for path in array_paths if path.is_dir() and path.resolve().is_relative_to(directory.resolve())]
    groups = {parent for path in array_paths for parent in path.parents if parent.is_relative_to(directory)}
    entries = [path / name for path in {directory, *groups, *array_paths} for name in _METADATA_FILES]
    if not array_paths and _is_array(directory):
        array_paths = [directory]
    chunks = [entry for path in array_paths for entry in path.iterdir() if _is_chunk_key(entry.name)]
    return [entry for entry in entries if entry.exists()] + chunks


def _is_array(directory: Path) -> bool:
    try:
        return read_attributes(directory) is None
    except ValueError:
        return False


def _is_chunk_key(name: str) -> bool:
    """Zarr 2 names chunks 0.1.2 or 0/1/2, and Zarr 3 c/0/1/2 or c.0.1.2."""
    return name == "c" or all(index.isdecimal() for index in name.removeprefix("c.").split("."))
