"""What a format has no header field for, as JSON in a comment or tag that other programs ignore.

Other programs also copy it unchanged while they edit the header, so the header takes precedence wherever they differ.
The keys are stored in users' files, and never change.
"""

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..core.affines import FloatArray
from ..core.blocks.arrays import Array
from ..core.blocks.views import transpose_lazily
from ..core.image import Image, Label, Unit
from .block_writer import permute
from .geometry import is_planar, to_volume_affine
from .reshaping import find_merged_axes, flip_lazily, reshape_lazily

KEY = "napari_medseg"

Metadata = Mapping[str, Any]

_HEADER_TOLERANCE = 1e-5
"""Relative: headers store float32, or ratios of 32-bit integers."""


def serialize_metadata(
    image: Image,
    *,
    header_geometry: ArrayLike | None = None,
    axis_order: Sequence[int] | None = None,
    flipped_axes: Sequence[int] = (),
) -> str:
    """Return the metadata of `image` as ASCII JSON.

    Parameters
    ----------
    header_geometry
        For a format that cannot store every affine, the geometric fields of its header. The affine is then embedded
        too, and is valid while those fields are unchanged.
    axis_order, flipped_axes
        The file stores `np.flip(array, flipped_axes).transpose(axis_order)`.
    """
    metadata: dict[str, Any] = {
        "shape": image.shape,
        "axes": image.axes,
        "unit": image.unit,
        "particles": image.particles,
        "frame_seconds": image.frame_seconds,
    }
    if image.legend is not None:
        metadata["legend"] = {
            int(value): [label.name, None if label.color is None else [float(component) for component in label.color]]
            for value, label in image.legend.items()
        }
    if header_geometry is not None:
        metadata["affine"] = image.affine[:-1].tolist()
        metadata["stated"] = [float(f"{number:.7g}") for number in np.ravel(header_geometry)]
    if axis_order is not None:
        metadata["axis_order"] = [int(axis) for axis in axis_order]
    if flipped_axes:
        metadata["flipped_axes"] = [int(axis) for axis in flipped_axes]
    return json.dumps({KEY: metadata}, separators=(",", ":"), default=float)


def needs_metadata(image: Image) -> bool:
    """Whether a header that states an affine in mm, and no more, would lose anything of `image`."""
    return bool(image.axes) or image.legend is not None or image.unit != "mm" or image.particles


def parse_metadata(text: str | None) -> Metadata | None:
    """Return the metadata that `text` starts with. Another program's comment, or a truncated one, gives None."""
    if not text or not text.startswith(f'{{"{KEY}":'):
        return None
    try:
        metadata: Metadata = json.JSONDecoder().raw_decode(text)[0][KEY]
    except ValueError:
        return None
    return metadata


def parse_legend(metadata: Metadata) -> dict[int, Label] | None:
    if "legend" not in metadata:
        return None
    return {int(value): Label(name, color and tuple(color)) for value, (name, color) in metadata["legend"].items()}


def apply_metadata(
    image: Image, metadata: Metadata | None, *, header_geometry: ArrayLike = (), is_unit_implied: bool = False
) -> Image:
    """Restore an image as it was before it was written, except for what another program has since changed.

    Parameters
    ----------
    image
        The image as the header describes it. It is returned itself if `metadata` describes another array.
    header_geometry
        The present values of the fields that `serialize_metadata` was given.
    is_unit_implied
        Whether `image.unit` is only the format's default.
    """
    if metadata is None:
        return image
    shape = tuple(metadata["shape"])
    axis_order = metadata.get("axis_order", range(len(shape)))
    stored_shape = permute(shape, axis_order)
    ndim = len(shape) - len(metadata["axes"])
    if not _is_same_array(image, metadata) or (ndim < image.ndim and not is_planar(image.affine)):
        return image
    data = transpose_lazily(
        reshape_lazily(_get_stored_array(image, metadata), stored_shape), np.argsort(axis_order).tolist()
    )
    unit = metadata["unit"] if is_unit_implied else image.unit
    if _is_geometry_unchanged(metadata, header_geometry):
        affine = _rescale_axes(np.vstack([metadata["affine"], np.eye(ndim + 1)[-1]]), image.in_unit(unit).spacing)
        data = flip_lazily(data, tuple(metadata.get("flipped_axes", ())))
    else:
        unit = _select_unit(metadata, image.unit, is_unit_implied)
        affine = to_volume_affine(image.in_unit(unit).affine)[-ndim - 1 :, -ndim - 1 :]
    frame_seconds = metadata["frame_seconds"]
    if image.frame_seconds and not math.isclose(image.frame_seconds, frame_seconds or 0, rel_tol=_HEADER_TOLERANCE):
        frame_seconds = image.frame_seconds
    return image.replace(
        data=data,
        affine=affine,
        axes=metadata["axes"],
        unit=unit,
        legend=None if image.dtype.kind == "f" else image.legend or parse_legend(metadata),
        particles=metadata["particles"],
        frame_seconds=frame_seconds,
    )


def _has_interleaved_channels(metadata: Metadata) -> bool:
    axis_order = metadata.get("axis_order", [len(metadata["shape"]) - 1])
    return bool(axis_order[-1] < len(metadata["axes"]))


def _get_stored_array(image: Image, metadata: Metadata) -> Array:
    """Undo the transposition by which a reader moves interleaved channels to the front."""
    if _has_interleaved_channels(metadata) and "channel" in image.axes:
        return transpose_lazily(image.source, [*range(1, len(image.shape)), 0])
    return image.source


def _is_same_array(image: Image, metadata: Metadata) -> bool:
    """Whether the shapes differ only by singleton axes, or by leading axes that are merged into one."""
    expected = permute(metadata["shape"], metadata.get("axis_order", range(len(metadata["shape"]))))
    return find_merged_axes(_get_stored_array(image, metadata).shape, expected) is not None


def _select_unit(metadata: Metadata, header_unit: Unit | None, is_unit_implied: bool) -> Unit | None:
    embedded_unit: Unit | None = metadata["unit"]
    return embedded_unit if is_unit_implied else header_unit and (embedded_unit or header_unit)


def _is_geometry_unchanged(metadata: Metadata, header_geometry: ArrayLike) -> bool:
    """Earlier releases embedded fewer fields, so only the common ones are compared."""
    return "affine" in metadata and all(
        math.isclose(embedded, actual, rel_tol=_HEADER_TOLERANCE)
        for embedded, actual in zip(metadata["stated"], np.ravel(header_geometry), strict=False)
    )


def _rescale_axes(affine: FloatArray, header_spacing: FloatArray) -> FloatArray:
    """Give the last axes of `affine` the header's spacing, where it differs."""
    count = min(len(affine) - 1, len(header_spacing))
    ratios = header_spacing[-count:] / np.linalg.norm(affine[:-1, -count - 1 : -1], axis=0)
    affine[:-1, -count - 1 : -1] *= np.where(np.isclose(ratios, 1, rtol=_HEADER_TOLERANCE), 1, ratios)
    return affine
