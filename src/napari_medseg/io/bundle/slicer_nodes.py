"""Converting the nodes of an MRML scene, as Slicer shows them: in 3D, in mm, and under their parent transforms."""

import csv
from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

import numpy as np

from ...core.affines import apply_affine, compute_box_corners, from_matvec
from ...core.errors import InputError
from ...core.image import Image, Label
from ..geometry import reverse_axes
from ..reading import read_all
from . import mrml
from .archive import BundleArchive
from .markups import read_markups
from .nodes import ImageNode, Node, PointsNode, TransformNode
lazy from ...registration import Linear, Transform, apply
lazy from ..transforms import read_transform

_IMAGE_TAGS = ("Volume", "LabelMapVolume", "VectorVolume", "DiffusionWeightedVolume", "Segmentation", "Sequence")
_POINTS_TAGS = ("MarkupsFiducial", "MarkupsLine", "MarkupsAngle", "MarkupsCurve", "MarkupsClosedCurve")
_TRANSFORM_TAGS = ("LinearTransform", "Transform", "BSplineTransform", "GridTransform")
_UNSUPPORTED_TAGS = ("Model", "Table", "MarkupsROI", "MarkupsPlane", "DiffusionTensorVolume", "FiberBundle")
_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def is_data_node(element: Element) -> bool:
    """Whether the user sees `element` in Slicer's list of data."""
    tags = (*_IMAGE_TAGS, *_POINTS_TAGS, *_TRANSFORM_TAGS, *_UNSUPPORTED_TAGS)
    return element.tag in tags and element.get("hideFromEditors") != "true"


def read_nodes(archive: BundleArchive, element: Element) -> list[Node]:
    """Read one data node. A segmentation whose segments overlap gives one node for each of its layers."""
    if element.tag in _IMAGE_TAGS:
        return [*_read_image_nodes(archive, element)]
    if element.tag in _POINTS_TAGS:
        return [*_read_points_nodes(archive, element)]
    if element.tag in _TRANSFORM_TAGS:
        return [TransformNode(element.get("name", ""), _read_transform_from_world(archive, element))]
    raise InputError(f"A {element.tag} node has no equivalent here; open it in 3D Slicer.")


def _read_image_nodes(archive: BundleArchive, element: Element) -> list[ImageNode]:
    images = archive.read_file(archive.scene.get_file_name(element), _load_images)
    display = archive.scene.get_display_attributes(element)
    parent_transform = _read_parent_transform(archive, element)
    nodes = []
    for layer_name, stored in images.items():
        if element.tag == "LabelMapVolume" or display.get("labelMap") == "1":
            image = stored.replace(legend=_read_legend(archive, display.get("colorNodeID"), stored))
        else:
            image = stored.replace(window=_get_window(display), inverted=_is_inverted(display))
        name = element.get("name", "") + (f" {layer_name}" if len(images) > 1 else "")
        image = image if parent_transform is None else _move_image(image, parent_transform)
        nodes.append(ImageNode(name, image, _is_visible(display), float(display.get("opacity", 1))))
    return nodes


def _load_images(path: Path) -> dict[str, Image]:
    return {name: image.load() for name, image in read_all(path).items()}


def _is_visible(display: dict[str, str]) -> bool:
    return display.get("visibility") != "false"


def _get_window(display: dict[str, str]) -> tuple[float, float] | None:
    width = float(display.get("window", 0))
    if display.get("autoWindowLevel") == "1" or width <= 0:
        return None
    level = float(display["level"])
    return level - width / 2, level + width / 2


def _is_inverted(display: dict[str, str]) -> bool:
    return (display.get("colorNodeID") == mrml.INVERTED_GRAY_COLOR_ID) != (
        display.get("invertDisplayScalarRange") == "1"
    )


def _read_legend(archive: BundleArchive, color_node_id: str | None, labels: Image) -> dict[int, Label]:
    """Read the names and colors of the values in `labels`. Slicer's built-in color tables are not in a bundle."""
    color_node = archive.scene.get_element(color_node_id)
    file_name = None if color_node is None else archive.scene.get_file_name(color_node)
    if file_name is None or file_name not in archive:
        return {}
    lines = archive.read_bytes(file_name).decode(errors="replace").splitlines()
    if file_name.lower().endswith(".csv"):
        columns = ("LabelValue", "Name", "Color_R", "Color_G", "Color_B")
        rows = [[row[column] for column in columns] for row in csv.DictReader(lines)]
    else:  # .ctbl, which writes a space in a name as an underscore
        rows = [[field.replace("_", " ") for field in line.split()] for line in lines if line[:1].isdecimal()]
    values = set(np.unique(labels.data).tolist()) - {0}
    return {
        int(value): Label(name, (float(red) / 255, float(green) / 255, float(blue) / 255))
        for value, name, red, green, blue, *_ in rows
        if int(value) in values
    }


def _read_points_nodes(archive: BundleArchive, element: Element) -> list[PointsNode]:
    nodes = archive.read_file(archive.scene.get_file_name(element), read_markups)
    visible = _is_visible(archive.scene.get_display_attributes(element))
    if (parent_transform := _read_parent_transform(archive, element)) is not None:
        nodes = [replace(node, points=parent_transform.inverse()(node.points)) for node in nodes]
    return [replace(node, name=element.get("name", ""), visible=visible) for node in nodes]


def _read_parent_transform(archive: BundleArchive, element: Element) -> Transform | None:
    parent = archive.scene.get_referenced_element(element, "transform")
    return None if parent is None else _read_transform_from_world(archive, parent)


def _read_transform_from_world(archive: BundleArchive, element: Element) -> Transform:
    """Compose a transform node with its ancestors: the map from the world to the coordinates of its children."""
    file_name = archive.scene.get_file_name(element)
    transform: Transform
    if file_name not in archive and (text := element.get("matrixTransformToParent")):
        to_parent = _RAS_TO_LPS @ np.array(text.split(), float).reshape(4, 4) @ _RAS_TO_LPS
        transform = Linear(reverse_axes(to_parent), "mm").inverse()
    else:
        transform = archive.read_file(file_name, read_transform)
    parent_transform = _read_parent_transform(archive, element)
    return transform if parent_transform is None else parent_transform.then(transform)


def _move_image(image: Image, world_to_local: Transform) -> Image:
    """Harden a transform as Slicer does: a linear one changes the affine, and any other resamples the image."""
    local_to_world = world_to_local.inverse()
    if isinstance(local_to_world, Linear):
        return image.replace(affine=local_to_world.matrix @ image.affine)
    corners = apply_affine(image.affine, compute_box_corners(np.zeros(3), np.subtract(image.spatial_shape, 1)))
    indices = apply_affine(np.linalg.inv(image.affine), local_to_world(corners))
    start = np.floor(indices.min(axis=0))
    shape = (np.ceil(indices.max(axis=0)) - start + 1).astype(int)
    grid = Image(np.broadcast_to(np.uint8(0), shape), image.affine @ from_matvec(np.eye(3), start), unit=image.unit)
    return apply(world_to_local, image, like=grid).replace(window=image.window, inverted=image.inverted)
