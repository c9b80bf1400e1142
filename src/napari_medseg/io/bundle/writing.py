"""Writing a bundle."""

import itertools
import math
import re
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ...core.affines import embed_in_3d
from ...core.blocks.views import index_lazily
from ...core.errors import InputError
from ...core.image import Image
from ...core.progress import scale_progress
from ..atomic import write_atomically
from ..geometry import to_volume_affine
from ..reading import read
from ..registry import BUNDLE_SUFFIX, PathLike, get_suffix
from ..stores import is_below_lazy_threshold
from ..writing import write
from . import mrml
from .manifest import Entry, describe_image, encode_manifest
from .markups import write_markups
from .nodes import Bundle, ImageNode, Node, PointsNode, TransformNode
from .references import create_reference
lazy from ...registration import Linear
lazy from ..formats.star.text import write_blocks
lazy from ..transforms import write_transform

_ROOT_DIRECTORY = "Scene"
_MAX_VOLUME_COUNT = 32
"""An image with more frames, channels or classes would flood Slicer's node list, and is stored outside the scene."""
_MAX_NIFTI_LENGTH = 2**15 - 1
_MAX_FILE_STEM_LENGTH = 40
_SLICER_VOLUME_SUFFIXES = (".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".mgz", ".mgh")


def write_bundle(path: PathLike, bundle: Bundle, *, overwrite: bool = False) -> None:
    """Write images, segmentations, points and transforms as one 3D Slicer bundle, atomically.

    Parameters
    ----------
    path
        A file name that ends with .mrb.
    bundle
        The nodes. A lazy image with a `source` is referenced. A large lazy image without one is written to an
        OME-Zarr in the directory ``<stem>_images`` beside the bundle, and referenced.
    overwrite
        Whether to replace an existing bundle.
    """
    path = Path(path).expanduser().absolute()
    if path.suffix.lower() != BUNDLE_SUFFIX:
        raise InputError(f"path={str(path)!r} is not the name of a bundle; end it with {BUNDLE_SUFFIX}.")
    with ExitStack() as rollback:
        with (
            write_atomically(path, overwrite=overwrite) as staging_path,
            tempfile.TemporaryDirectory(prefix=".", dir=staging_path.parent) as directory,
            zipfile.ZipFile(staging_path, "w", compresslevel=1) as archive,
        ):
            _BundleWriter(path, archive, Path(directory), rollback).write(bundle)
        rollback.pop_all()


class _BundleWriter:
    def __init__(self, path: Path, archive: zipfile.ZipFile, staging_directory: Path, rollback: ExitStack) -> None:
        self._path = path
        self._archive = archive
        self._staging_directory = staging_directory
        self._rollback = rollback
        self._scene = mrml.SceneBuilder()
        self._visible_volume_ids: list[str] = []

    def write(self, bundle: Bundle) -> None:
        entries = []
        for index, node in enumerate(bundle.nodes):
            with scale_progress("Saving the scene", index / len(bundle.nodes), (index + 1) / len(bundle.nodes)):
                entries.append({"name": node.name, "state": node.state, **self._add_node(node, index)})
        with self._add_file("napari-medseg.txt") as (manifest_path, file_name):
            manifest_path.write_text(encode_manifest(entries, bundle.state), encoding="ascii")
        self._scene.add_node("Text", "napari-medseg", mrml.MANIFEST_KEY, file_name)
        if self._visible_volume_ids:
            self._scene.set_background_volume(self._visible_volume_ids[-1])
        self._archive.writestr(f"{_ROOT_DIRECTORY}/{_ROOT_DIRECTORY}.mrml", self._scene.to_bytes())

    def _add_node(self, node: Node, index: int) -> Entry:
        # The index keeps file names distinct, and ASCII keeps them valid on every system.
        stem = f"{index}_{re.sub('[^A-Za-z0-9]+', '_', node.name)[:_MAX_FILE_STEM_LENGTH]}"
        match node:
            case ImageNode():
                return {"type": "image", **self._add_image(node, index, stem)}
            case PointsNode():
                return {"type": "points", **self._add_points(node, index, stem)}
            case TransformNode():
                return {"type": "transform", **self._add_transform(node, index, stem)}

    @contextmanager
    def _add_file(self, name: str) -> Iterator[tuple[Path, str]]:
        """Yield the path at which to write a file, and its name in the scene. Then move it into the archive."""
        staging_path = self._staging_directory / name
        yield staging_path, f"Data/{name}"
        compression = zipfile.ZIP_STORED if name.endswith(".gz") else zipfile.ZIP_DEFLATED
        self._archive.write(staging_path, f"{_ROOT_DIRECTORY}/Data/{name}", compression)
        staging_path.unlink()

    def _add_image(self, node: ImageNode, index: int, stem: str) -> Entry:
        image = node.image
        entry: Entry = {"visible": node.visible, "opacity": node.opacity, **describe_image(image)}
        if image.table is not None:
            with self._add_file(f"{stem}.star") as (path, file_name):
                write_blocks(path, image.table)
            entry["table"] = {"file": file_name, "attrs": image.table["particles"].attrs}
        if image.lazy and node.source is not None:
            source = Path(node.source).absolute()
            if _is_readable_by_slicer(source, image):
                self._add_volume_node(node, node.name, f"{index}.0", source.as_posix())
            return entry | {"reference": create_reference(self._path, source, node.series, image)}
        if image.lazy and not is_below_lazy_threshold(image.shape, image.dtype):
            source = self._write_external_image(stem, image)
            return entry | {"reference": create_reference(self._path, source, None, image)}
        leading_shape = image.shape[: len(image.axes)]
        if math.prod(leading_shape) > _MAX_VOLUME_COUNT or "image" in image.axes:
            with self._add_file(f"{stem}.nii.gz") as (path, file_name):
                write(path, Image(image.source, image.affine, axes=image.axes))
            return entry | {"file": file_name}
        for volume_index, leading_index in enumerate(np.ndindex(leading_shape)):
            volume = _extract_volume(image, leading_index)
            with self._add_file(f"{stem}_{volume_index}{_select_volume_suffix(volume)}") as (path, file_name):
                write(path, volume)
            qualifiers = [f"{axis} {position + 1}" for axis, position in zip(image.axes, leading_index, strict=True)]
            name = f"{node.name} [{', '.join(qualifiers)}]" if qualifiers else node.name
            self._add_volume_node(node, name, f"{index}.{volume_index}", file_name, is_first=volume_index == 0)
        return entry

    def _add_volume_node(self, node: ImageNode, name: str, key: str, file_name: str, is_first: bool = True) -> None:
        image = node.image
        visible = node.visible and is_first
        display = {"visibility": _format_boolean(visible), "opacity": str(float(node.opacity))}
        if image.legend is not None:
            self._scene.add_node("Segmentation", name, key, file_name, display)
            return
        display["colorNodeID"] = mrml.INVERTED_GRAY_COLOR_ID if image.inverted else mrml.GRAY_COLOR_ID
        display["autoWindowLevel"] = str(int(image.window is None))
        if image.window is not None:
            low, high = map(float, image.window)
            display |= {"window": str(high - low), "level": str((low + high) / 2)}
        volume_id = self._scene.add_node("Volume", name, key, file_name, display)
        if visible:
            self._visible_volume_ids.append(volume_id)

    def _write_external_image(self, stem: str, image: Image) -> Path:
        """Write under an unused name, since an open layer or another bundle may refer to an earlier store."""
        directory = self._path.with_name(f"{self._path.stem}_images")
        paths = (directory / f"{stem}_{number}.ome.zarr" for number in itertools.count(1))
        path = next(path for path in paths if not path.exists())
        write(path, image.replace(table=None))
        self._rollback.callback(shutil.rmtree, path, ignore_errors=True)
        return path

    def _add_points(self, node: PointsNode, index: int, stem: str) -> Entry:
        with self._add_file(f"{stem}.mrk.json") as (path, file_name):
            write_markups(path, node)
        display = {"visibility": _format_boolean(node.visible)}
        self._scene.add_node("MarkupsFiducial", node.name, f"{index}.0", file_name, display)
        return {"ndim": np.shape(node.points)[1], "unit": node.unit}

    def _add_transform(self, node: TransformNode, index: int, stem: str) -> Entry:
        transform = node.transform
        entry: Entry = {"ndim": transform.ndim, "unit": transform.unit}
        if isinstance(transform, Linear):
            transform = Linear(embed_in_3d(transform.matrix), transform.unit)
        is_linear = isinstance(transform, Linear)
        with self._add_file(stem + (".tfm" if is_linear else ".h5")) as (path, file_name):
            write_transform(path, transform)
        if transform.ndim == 2:  # Slicer has no 2D deformations
            return entry | {"file": file_name}
        self._scene.add_node("LinearTransform" if is_linear else "Transform", node.name, f"{index}.0", file_name)
        return entry


def _extract_volume(image: Image, leading_index: tuple[int, ...]) -> Image:
    """Select one frame, channel or class as a 3D image in mm, which is what Slicer reads."""
    key: tuple[Any, ...] = (*leading_index, *[None] * (3 - image.ndim), *[slice(None)] * image.ndim)
    return Image(
        index_lazily(image.source, key), to_volume_affine(image.in_unit("mm").affine), unit="mm", legend=image.legend
    )


def _select_volume_suffix(volume: Image) -> str:
    """NIfTI is compressed fastest, but ITK reads neither a sheared grid nor NIfTI-2 from it."""
    if volume.legend is not None:
        return ".seg.nrrd"
    return ".nii.gz" if _is_orthogonal(volume) and max(volume.shape) <= _MAX_NIFTI_LENGTH else ".nrrd"


def _is_orthogonal(volume: Image) -> bool:
    directions = volume.affine[:-1, :-1] / volume.spacing
    return bool(np.allclose(directions.T @ directions, np.eye(volume.ndim), atol=1e-6))


def _is_readable_by_slicer(source: Path, image: Image) -> bool:
    """Whether Slicer, which takes the geometry from the file, would show `image` at the right position."""
    if get_suffix(source) not in _SLICER_VOLUME_SUFFIXES or image.axes or image.legend is not None:
        return False
    stored = read(source)
    return stored.unit in ("mm", None) and stored.ndim == image.ndim and stored.shares_grid(image)


def _format_boolean(value: bool) -> str:
    return "true" if value else "false"
