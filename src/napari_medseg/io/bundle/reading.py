"""Reading a bundle, whether it was last saved here or by 3D Slicer."""

import json
import math
import warnings
import zipfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from ...core.errors import InputError
from ...core.image import Image
from ...core.progress import scale_progress
from ..errors import translate_read_errors
from ..geometry import is_planar, to_volume_affine
from ..reading import read
from ..registry import PathLike, resolve_existing_path
from . import mrml
from .archive import BundleArchive
from .manifest import VERSION, Entry, restore_image
from .markups import get_millimeters_per_unit
from .nodes import Bundle, ImageNode, Node, PointsNode, TransformNode
from .references import open_reference
from .slicer_nodes import is_data_node, read_nodes
lazy from ...registration import Linear
lazy from ..formats.star.text import read_blocks
lazy from ..transforms import read_transform

_AFFINE_TOLERANCE = 1e-6
"""Relative to the largest entry of an affine. NIfTI stores it in float32."""

_NodeLoader = Callable[[], list[Node]]


def read_bundle(path: PathLike) -> Bundle:
    """Read the images, segmentations, points and transforms of a 3D Slicer bundle (.mrb).

    Parent transforms are applied, so each node lies where Slicer shows it. A node that cannot be read, such as a
    surface model or a reference to a missing file, is omitted with a warning.
    """
    path = resolve_existing_path(path)
    with translate_read_errors(path), zipfile.ZipFile(path) as zip_file:
        archive = BundleArchive(path, zip_file)
        manifest = _read_manifest(archive)
        loaders = _list_loaders(archive, manifest["nodes"])
        nodes: list[Node] = []
        failures = []
        for index, (name, load) in enumerate(loaders):
            try:
                with scale_progress("Opening the scene", index / len(loaders), (index + 1) / len(loaders)):
                    nodes += load()
            except InputError as error:
                failures.append(f"{name!r} in {path} was not opened. {error}")
    if failures and not nodes:
        raise InputError(failures[0])
    for message in failures:
        warnings.warn(message, stacklevel=2)
    return Bundle(tuple(nodes), manifest["state"])


def _read_manifest(archive: BundleArchive) -> dict[str, Any]:
    element = next((element for element in archive.scene.elements if mrml.get_key(element) == mrml.MANIFEST_KEY), None)
    if element is None:
        return {"nodes": [], "state": {}}
    file_name = archive.scene.get_file_name(element)
    # Slicer keeps a short text in the scene itself.
    manifest: dict[str, Any] = json.loads(archive.read_bytes(file_name) if file_name else element.get("text", ""))
    if manifest["version"] > VERSION:
        raise InputError(f"{archive.path} has manifest version {manifest['version']}; upgrade napari-medseg.")
    return manifest


def _list_loaders(archive: BundleArchive, entries: list[Entry]) -> list[tuple[str, _NodeLoader]]:
    """List the entries of the manifest in order, and then the nodes that were added in Slicer."""
    unclaimed = [element for element in archive.scene.elements if is_data_node(element)]
    elements_by_key = {mrml.get_key(element): element for element in reversed(unclaimed)}  # a clone repeats its key
    loaders: list[tuple[str, _NodeLoader]] = []
    for index, entry in enumerate(entries):
        volume_count = math.prod(entry["shape"][: len(entry["axes"])]) if entry["type"] == "image" else 1
        is_in_scene = "file" not in entry and "reference" not in entry
        keys = [f"{index}.{volume_index}" for volume_index in range(volume_count if is_in_scene else 1)]
        elements = [elements_by_key[key] for key in keys if key in elements_by_key]
        unclaimed = [element for element in unclaimed if element not in elements]
        # Slicer copies a referenced volume into the bundle when it saves.
        if is_in_scene or (elements and archive.scene.get_file_name(elements[0]) in archive):
            loaders.append((entry["name"], partial(_read_scene_entry, archive, entry, elements)))
        else:
            loaders.append((entry["name"], partial(_read_private_entry, archive, entry)))
    return loaders + [(element.get("name", ""), partial(read_nodes, archive, element)) for element in unclaimed]


def _read_private_entry(archive: BundleArchive, entry: Entry) -> list[Node]:
    """Read a node that is not in the MRML scene."""
    if entry["type"] == "transform":
        transform = archive.read_file(entry["file"], read_transform).in_unit(entry["unit"])
        return [TransformNode(entry["name"], transform, entry["state"])]
    source: Path | None = None
    series = None
    if "reference" in entry:
        source, image = open_reference(archive.path, entry["reference"])
        series = entry["reference"]["series"]
    else:
        image = archive.read_file(entry["file"], lambda path: read(path).load())
        image = image.replace(data=image.data.astype(entry["dtype"], copy=False))
    image = _restore_table(archive, restore_image(image, entry), entry)
    return [ImageNode(entry["name"], image, entry["visible"], entry["opacity"], source, series, entry["state"])]


def _restore_table(archive: BundleArchive, image: Image, entry: Entry) -> Image:
    if "table" not in entry or entry["table"]["file"] not in archive:
        return image
    table = archive.read_file(entry["table"]["file"], read_blocks)
    table["particles"].attrs.update(entry["table"]["attrs"])
    return image.replace(table=table)


def _read_scene_entry(archive: BundleArchive, entry: Entry, elements: list[Element]) -> list[Node]:
    """Read the scene's nodes of one entry, and undo their conversion to 3D and mm where no edit prevents it."""
    nodes = [node for element in elements for node in read_nodes(archive, element)]
    match nodes:
        case [PointsNode() as points]:
            node: Node = _restore_points(points, entry)
        case [TransformNode() as transform]:
            node = _restore_transform(transform, entry)
        case [ImageNode() as first, *_] if (image := _stack_volumes(nodes, entry)) is not None:
            node = replace(first, image=_restore_table(archive, image, entry))
        case _:
            return nodes
    is_renamed = not entry.get("axes") and node.name != mrml.sanitize_name(entry["name"])
    return [replace(node, name=node.name if is_renamed else entry["name"], state=entry["state"])]


def _restore_points(node: PointsNode, entry: Entry) -> PointsNode:
    points = node.points / get_millimeters_per_unit(entry["unit"])
    is_2d = entry["ndim"] == 2 and not points[:, 0].any()
    return replace(node, points=points[:, 1:] if is_2d else points, unit=entry["unit"])


def _restore_transform(node: TransformNode, entry: Entry) -> TransformNode:
    transform = node.transform.in_unit(entry["unit"])
    if isinstance(transform, Linear):
        is_2d = entry["ndim"] == 2 and is_planar(transform.matrix)
        transform = Linear(transform.matrix[1:, 1:] if is_2d else transform.matrix, entry["unit"])
    return replace(node, transform=transform)


def _stack_volumes(nodes: list[Node], entry: Entry) -> Image | None:
    """Reassemble an image from its frames, channels or classes. None if some were removed or moved in Slicer."""
    volumes = [node.image.in_unit(entry["unit"]) for node in nodes if isinstance(node, ImageNode)]
    first = volumes[0]
    leading_shape = tuple(entry["shape"][: len(entry["axes"])])
    if len(volumes) != math.prod(leading_shape) or first.axes or not all(map(first.shares_grid, volumes)):
        return None
    data = np.stack([volume.data for volume in volumes]) if len(volumes) > 1 else np.asarray(first.data)
    original_affine = np.array(entry["affine"])
    affine = to_volume_affine(first.affine)
    spatial_shape = (1, *first.shape)[-3:]
    if len(original_affine) == 3 and spatial_shape[0] == 1 and is_planar(affine):
        affine = affine[1:, 1:]
        spatial_shape = spatial_shape[1:]
    if _are_close(affine, original_affine):
        affine = original_affine
    legends = [volume.legend for volume in volumes if volume.legend is not None]
    return first.replace(
        data=_cast_losslessly(data, np.dtype(entry["dtype"])).reshape(*leading_shape, *spatial_shape),
        affine=affine,
        axes=entry["axes"],
        unit=entry["unit"],
        legend={value: label for legend in legends for value, label in legend.items()} if legends else None,
        particles=entry["particles"],
        frame_seconds=entry["frame_seconds"],
    )


def _are_close(first: Any, second: Any) -> bool:
    tolerance = _AFFINE_TOLERANCE * np.abs(second[:-1]).max()
    return first.shape == second.shape and bool(np.allclose(first, second, rtol=0, atol=tolerance))


def _cast_losslessly(values: Any, dtype: np.dtype[Any]) -> Any:
    """Return `values` as `dtype`, or unchanged if an edit gave them a value that `dtype` cannot hold."""
    if values.dtype == dtype:
        return values
    with np.errstate(all="ignore"):
        converted = values.astype(dtype)
    return converted if np.array_equal(converted, values, equal_nan=True) else values
