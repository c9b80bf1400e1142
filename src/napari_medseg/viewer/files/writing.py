"""napari's writer hooks. The file name decides the format, whichever file type is selected in the dialog."""

import re
from pathlib import Path
from typing import Any

import numpy as np
lazy import npe2
lazy from napari import current_viewer
lazy from napari.layers import Layer

from ... import io
from ...core.affines import apply_affine
from ...core.errors import InputError
lazy from ..layers.geometry import METADATA, get_data_to_world, is_anatomical
lazy from ..layers.sources import image_of
lazy from ..scene.writing import capture_scene

type LayerTuple = tuple[Any, dict[str, Any], str]

_TIFF_SUFFIXES = (".tif", ".tiff")
_BUILTIN_COMMAND_PREFIX = "napari."
"""npe2 selects a plugin's writers by the prefix of their commands, and "napari" would match this plugin's too."""
_UNSAFE_CHARACTERS = re.compile(r'[\x00-\x1f<>:"/\\|?*]|^\.')


def write_image(path: str, data: Any, arguments: dict[str, Any]) -> list[str]:
    return _write_layer(Path(path), (data, arguments, "image"))


def write_labels(path: str, data: Any, arguments: dict[str, Any]) -> list[str]:
    return _write_layer(Path(path), (data, arguments, "labels"))


def write_scene(path: str, layer_tuples: list[LayerTuple]) -> list[str]:
    """Write the layers, and the state of the plugin's widgets, as one 3D Slicer bundle."""
    name = Path(path).name
    if name.lower().endswith(io.WRITE_SUFFIXES) and not name.lower().endswith(io.BUNDLE_SUFFIX):
        if len(layer_tuples) == 1 and layer_tuples[0][2] in ("image", "labels"):
            return _write_layer(Path(path), layer_tuples[0])
        raise InputError(f"{name} holds one image, not these {len(layer_tuples)} layers; end the name in .mrb.")
    # napari's dialog has asked before replacing the name that was typed, but not a name with a suffix added.
    has_suffix = name.lower().endswith(io.BUNDLE_SUFFIX)
    scene_path = path if has_suffix else path + io.BUNDLE_SUFFIX
    layers = {_create_layer(layer_tuple): layer_tuple[1].get("visible", True) for layer_tuple in layer_tuples}
    io.write_bundle(scene_path, capture_scene(layers, current_viewer()), overwrite=has_suffix)
    return [scene_path]


def write_directory(path: str, layer_tuples: list[LayerTuple]) -> list[str]:
    """Write one file for each layer into a directory. No existing file is replaced."""
    layers = {}
    used_stems = set()
    for layer_tuple in layer_tuples:
        layer = _create_layer(layer_tuple)
        stem = _UNSAFE_CHARACTERS.sub("_", layer.name)
        while stem.casefold() in used_stems:
            stem += "_"
        used_stems.add(stem.casefold())
        layers[Path(path, stem + _select_suffix(layer, layer_tuple[2]))] = (layer, layer_tuple)
    for file in layers:
        io.check_output_path(file, overwrite=False)
    Path(path).mkdir(parents=True, exist_ok=True)
    for file, (layer, layer_tuple) in layers.items():
        _write_layer(file, _convert_to_world(layer, layer_tuple) if file.suffix == ".csv" else layer_tuple)
    return [str(file) for file in layers]


def _write_layer(path: Path, layer_tuple: LayerTuple) -> list[str]:
    name = path.name.lower()
    if name.endswith(io.BUNDLE_SUFFIX):
        return write_scene(str(path), [layer_tuple])
    layer = _create_layer(layer_tuple)
    is_plain_tiff = name.endswith(_TIFF_SUFFIXES) and ".ome." not in name and not _has_geometry(layer)
    if name.endswith(io.WRITE_SUFFIXES) and not is_plain_tiff:
        io.write(path, image_of(layer), overwrite=True)  # napari's dialog has already asked
        return [str(path)]
    builtin_writer, _ = npe2.PluginManager.instance().get_writer(path, [layer_tuple[2]], _BUILTIN_COMMAND_PREFIX)
    if path.suffix and builtin_writer is not None:
        return npe2.write(path, [layer_tuple], plugin_name=_BUILTIN_COMMAND_PREFIX)
    path = path.with_name(path.name + _select_suffix(layer, layer_tuple[2]))
    io.check_output_path(path, overwrite=False)
    return _write_layer(path, layer_tuple)


def _create_layer(layer_tuple: LayerTuple) -> Layer:
    """Create a layer outside the viewer. It is hidden, or it would compute a slice."""
    data, arguments, layer_type = layer_tuple
    return Layer.create(data, dict(arguments) | {"visible": False}, layer_type)


def _has_geometry(layer: Layer) -> bool:
    return METADATA in layer.metadata or not np.array_equal(get_data_to_world(layer), np.eye(layer.ndim + 1))


def _select_suffix(layer: Layer, layer_type: str) -> str:
    if layer_type not in ("image", "labels"):
        return ".csv"
    if is_anatomical(layer):
        return ".nii.gz"
    return ".ome.tif" if _has_geometry(layer) else ".tif"


def _convert_to_world(layer: Layer, layer_tuple: LayerTuple) -> LayerTuple:
    """napari's CSV files have no transform, so they are given world coordinates."""
    data, arguments, layer_type = layer_tuple
    matrix = get_data_to_world(layer)
    if layer_type == "points":
        return apply_affine(matrix, data), arguments, layer_type
    return [apply_affine(matrix, vertices) for vertices in data], arguments, layer_type
