"""napari's reader hook. napari loads this module for every dropped file, so it imports little."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

lazy import npe2
lazy from napari import current_viewer

from ... import io
from ...io.registry import DICOM, detect_format
from .directories import list_directory_images
lazy from ..layers.display import create_layer_data
lazy from ..layers.files import create_file_layer
lazy from ..layers.setup import setup_viewer
lazy from ..scene.reading import read_markups_layers, read_scene_layers

type Paths = str | Sequence[str]


def get_reader(path: Paths) -> Callable[[Paths], list[Any]] | None:
    """Return the reader, or None for a file that napari opens well by itself, such as PNG and plain TIFF."""
    paths = _list_paths(path)
    if all(map(_is_readable, paths)):
        return read_layers
    # Directories come here without a prompt, so napari gets back those of plain images.
    is_plain_directory = len(paths) == 1 and paths[0].is_dir() and paths[0].suffix != ".zarr"
    return _read_with_napari if is_plain_directory else None


def read_layers(path: Paths) -> list[Any]:
    """Return a layer for each image in the files, and so for each series in a DICOM directory."""
    if (viewer := current_viewer()) is not None:
        setup_viewer(viewer)
    paths = _list_paths(path)
    if len(paths) > 1 and all(map(_is_dicom_file, paths)):  # opened as a stack
        images = io.read_dicom_files(paths)
        return [tuple(create_layer_data(image, name=name)) for name, image in images.items()]
    return [layer for file in paths for layer in _read_path(file)]


def _is_readable(path: Path) -> bool:
    if path.name.lower().endswith(io.MARKUPS_SUFFIXES):
        return True
    return bool(list_directory_images(path)) or io.is_viewer_format(path)


def _is_dicom_file(path: Path) -> bool:
    return path.is_file() and io.is_viewer_format(path) and detect_format(path) is DICOM


def _read_path(path: Path) -> list[Any]:
    if path.name.lower().endswith(io.BUNDLE_SUFFIX):
        return read_scene_layers(path)
    if path.name.lower().endswith(io.MARKUPS_SUFFIXES):
        return read_markups_layers(path)
    if entries := list_directory_images(path):
        return [layer for entry in entries for layer in _read_images(entry.path, entry.name_prefix, **entry.style)]
    return _read_images(path)


def _read_images(path: Path, name_prefix: str = "", **style: Any) -> list[Any]:
    images = io.read_all(path)
    return [
        tuple(create_file_layer(image, path, name if len(images) > 1 else None, name=name_prefix + name, **style))
        for name, image in images.items()
    ]


def _read_with_napari(path: Paths) -> list[Any]:
    return npe2.read([str(file) for file in _list_paths(path)], stack=False, plugin_name="napari")


def _list_paths(path: Paths) -> list[Path]:
    return [Path(file).absolute() for file in ([path] if isinstance(path, str | Path) else path)]
