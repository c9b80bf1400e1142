"""NIfTI 1 and 2, and what all of nibabel's formats share. nibabel handles the headers, and `raw` the values."""

import io
import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from numpy.typing import NDArray

from ...core.affines import FloatArray
from ...core.blocks.arrays import Array
from ...core.blocks.regions import Region
from ...core.blocks.views import index_lazily
from ...core.color import from_rgb
from ...core.errors import InputError
from ...core.image import Axis, Image, Unit
from .. import gzipped
from ..block_writer import BlockWriter, WriteBlock, permute, transpose_writer
from ..dtypes import ScaledIntegers, select_storage_dtype
from ..embedded_metadata import Metadata, apply_metadata, parse_metadata, serialize_metadata
from ..errors import suppress_logging
from ..geometry import from_ras, get_volume_shape, is_planar, reverse_axes, sort_leading_axes, to_ras
from ..raw import RawLayout, open_array
from ..raw_writer import Envelope, RawWriter, get_file_container

# The codes of nifti1.h.
_UNIT_BY_CODE: dict[int, Unit] = {1: "m", 2: "mm", 3: "um"}
_SECOND_CODE = 8
_SECONDS_BY_CODE = {_SECOND_CODE: 1.0, 16: 1e-3, 24: 1e-6}
_SPACE_UNIT_BITS = 0x07
_TIME_UNIT_BITS = 0x38
_SPACE_BY_CODE = dict(enumerate(["unknown", "scanner", "aligned", "talairach", "mni", "template"]))
_LABEL_INTENT = 1002
_VECTOR_INTENT = 1007
_COMMENT_EXTENSION = 6
_MAX_NIFTI1_LENGTH = 2**15 - 1
_TIME_DIMENSION = 3


def read(path: Path) -> Image:
    return convert_proxy(open_proxy(path), path)


def open_proxy(path: Path) -> Any:
    """Return nibabel's image of a single-file NIfTI, of which only the header has been read."""
    return open_files([nib.Nifti1Image, nib.Nifti2Image], {"image": path})


def open_files(image_classes: list[Any], paths: dict[str, Path]) -> Any:
    """Open the files that nibabel calls image, header and mat, as the first class whose header they have."""
    header_path = paths.get("header", paths["image"])
    with gzipped.open_binary(header_path) as file:
        header_bytes = file.read(1024)
    for image_class in image_classes:
        if image_class.header_class.may_contain_header(header_bytes):
            with suppress_logging("nibabel.global"):
                return image_class.from_file_map(image_class.make_file_map({key: str(paths[key]) for key in paths}))
    raise InputError(f"{header_path} has no valid header; check that it is complete, and in its suffix's format.")


def get_layout(volume: Any, path: Path) -> RawLayout:
    proxy = volume.dataobj
    shape = tuple(int(length) for length in reversed(proxy.shape))
    stored = np.dtype(proxy.dtype)
    offset = int(proxy.offset)
    if isinstance(volume, nib.Nifti1Image):  # nifti1.h: a smaller vox_offset stands for the end of the header
        offset = max(offset, volume.header.single_vox_offset)
    if stored.names:
        return RawLayout(path, offset, (*shape, len(stored.names)), np.dtype(np.uint8))
    return RawLayout(path, offset, shape, stored, float(proxy.slope), float(proxy.inter))


def convert_proxy(volume: Any, path: Path) -> Image:
    return create_image(volume, open_array(get_layout(volume, path)))


def from_nibabel(volume: Any) -> Image:
    data = np.asarray(volume.dataobj).T
    return create_image(volume, np.stack([data[name] for name in data.dtype.names], -1) if data.dtype.names else data)


def read_embedded_metadata(path: Path) -> Metadata | None:
    return _get_embedded_metadata(open_proxy(path).header)


def _get_embedded_metadata(header: Any) -> Metadata | None:
    comments = [extension.content for extension in header.extensions if extension.get_code() == _COMMENT_EXTENSION]
    return next(filter(None, (parse_metadata(comment.decode("latin-1")) for comment in comments)), None)


def create_image(volume: Any, data: Array) -> Image:
    """Combine a nibabel image's header with `data`, which has nibabel's axes reversed, and then any colors."""
    header = volume.header
    rank = len(volume.shape)
    affine = _get_affine(volume)
    leading_dimensions = [dimension for dimension in range(3, rank) if volume.shape[dimension] > 1]
    if rank < 2 or len(leading_dimensions) > 2:
        raise InputError(f"The image has shape={volume.shape}; give one with 2 to 5 axes.")
    axes: list[Axis] = ["time" if dimension == _TIME_DIMENSION else "channel" for dimension in leading_dimensions]
    axes = ["channel", "time"] if len(axes) == 2 else axes
    if rank > 3 + len(axes):
        key = tuple(slice(None) if dimension in leading_dimensions else 0 for dimension in reversed(range(3, rank)))
        data = index_lazily(data, key)
    elif rank == 2 and is_planar(affine):
        affine = affine[1:, 1:]
    elif rank == 2:
        data = index_lazily(data, (None,))
    is_nifti = isinstance(header, nib.Nifti1Header)
    attributes = {"axes": axes, "unit": "mm"} | (_read_attributes(header, axes, data.dtype) if is_nifti else {})
    if len(data.shape) > len(axes) + len(affine) - 1:
        return from_rgb(data, affine, **attributes)
    image = Image(data, affine, **attributes)  # type: ignore[arg-type]
    if not is_nifti:
        return image
    is_unit_implied = int(header["xyzt_units"]) & _SPACE_UNIT_BITS not in _UNIT_BY_CODE
    return apply_metadata(image, _get_embedded_metadata(header), is_unit_implied=is_unit_implied)


def _get_affine(volume: Any) -> FloatArray:
    header = volume.header
    index_to_ras = header.get_best_affine() if volume.affine is None else volume.affine
    if _has_no_orientation(header) and np.allclose(index_to_ras, header.get_best_affine()):
        # Method 1 of nifti1.h, as ITK applies it. nibabel would flip x and center the grid.
        spacing = np.abs(header["pixdim"][1:4])
        return reverse_axes(np.diag([*np.where(spacing > 0, spacing, 1), 1.0]))
    return from_ras(index_to_ras)


def _has_no_orientation(header: Any) -> bool:
    return isinstance(header, nib.Nifti1Header) and not header["sform_code"] and not header["qform_code"]


def _read_attributes(header: Any, axes: list[Axis], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return the arguments of `Image` that a NIfTI header has fields for."""
    unit_codes = int(header["xyzt_units"])
    attributes: dict[str, Any] = {
        "unit": _UNIT_BY_CODE.get(unit_codes & _SPACE_UNIT_BITS, "mm"),
        "space": _SPACE_BY_CODE.get(int(header["sform_code"] or header["qform_code"])),
    }
    if "time" in axes and unit_codes & _TIME_UNIT_BITS in _SECONDS_BY_CODE and header["pixdim"][4] > 0:
        attributes["frame_seconds"] = float(header["pixdim"][4]) * _SECONDS_BY_CODE[unit_codes & _TIME_UNIT_BITS]
    if header["intent_code"] == _LABEL_INTENT and dtype.kind != "f":
        attributes["legend"] = {}
    if -np.inf < header["cal_min"] < header["cal_max"] < np.inf:
        attributes["window"] = (float(header["cal_min"]), float(header["cal_max"]))
    return attributes


def create_writer(
    path: Path,
    suffix: str,
    image: Image,
    block_shape: tuple[int, ...],
    *,
    scaling: ScaledIntegers | None = None,
    is_vector_field: bool = False,
) -> BlockWriter:
    """`is_vector_field` stores the only leading axis as ITK stores the components of a vector, without metadata."""
    axis_order = _select_axis_order(image)
    stored_shape = permute(image.shape, axis_order)
    header_shape = image.shape if len(image.shape) == 2 else get_volume_shape(image)
    if is_vector_field:
        header_shape = (header_shape[0], 1, *header_shape[1:])
    elif len(image.axes) > 1:
        *channel_lengths, frame_count = stored_shape[: len(image.axes)]
        header_shape = (math.prod(channel_lengths), frame_count, *header_shape[-3:])
    header = nib.Nifti1Header() if max(header_shape) <= _MAX_NIFTI1_LENGTH else nib.Nifti2Header()
    header.set_data_shape(header_shape[::-1])
    header.set_data_dtype(scaling.dtype if scaling else select_storage_dtype(image.dtype))
    header.set_slope_inter(*((scaling.slope, scaling.low) if scaling else (1, 0)))
    _set_geometry(header, image if image.unit in _UNIT_BY_CODE.values() else image.in_unit("um"))
    _set_attributes(header, image)
    if is_vector_field:
        header.set_intent(_VECTOR_INTENT)
    elif not _is_fully_described_by_header(image):
        text = serialize_metadata(image, axis_order=axis_order)
        header.extensions.append(nib.nifti1.Nifti1Extension(_COMMENT_EXTENSION, text.encode()))
    header.write_to(buffer := io.BytesIO())
    offset = int(header["vox_offset"])
    stored_block_shape = permute(block_shape, axis_order)
    writer = RawWriter(
        path, stored_shape, header.get_data_dtype(), stored_block_shape, offset, get_file_container(suffix)
    ).bind(Envelope(buffer.getvalue().ljust(offset, b"\0")))
    writer = transpose_writer(writer, axis_order)
    if scaling and writer.write_block:
        return replace(writer, write_block=partial(_write_quantized, writer.write_block, scaling))
    return writer


def _select_axis_order(image: Image) -> list[int]:
    """NIfTI's fourth dimension is time, and its fifth, the slowest, holds the values of one voxel."""
    return [*sort_leading_axes(image.axes)[::-1], *range(len(image.axes), len(image.shape))]


def _is_fully_described_by_header(image: Image) -> bool:
    has_plain_axes = not image.axes or (image.axes == ("time",) and image.ndim == 3 and image.shape[0] > 1)
    return has_plain_axes and image.unit in _UNIT_BY_CODE.values() and not image.legend and not image.particles


def _set_geometry(header: Any, image: Image) -> None:
    header["xyzt_units"] = next((code for code, unit in _UNIT_BY_CODE.items() if unit == image.unit), 0)
    if image.space == "unknown" and np.array_equal(image.affine, np.diag([*image.spacing, 1])):
        # Programs disagree on a file without orientation, so a result overlays its input only if it has none either.
        header["pixdim"][1 : image.ndim + 1] = image.spacing[::-1]
        return
    space_code = next((code for code, space in _SPACE_BY_CODE.items() if code and space == image.space), 1)
    index_to_ras = to_ras(image.affine)
    header.set_sform(index_to_ras, space_code)
    directions = index_to_ras[:3, :3] / np.linalg.norm(index_to_ras[:3, :3], axis=0)
    # A qform cannot shear. ITK would prefer a valid one to the sform, and misplace the voxels.
    header.set_qform(index_to_ras, space_code if np.allclose(directions.T @ directions, np.eye(3), atol=1e-4) else 0)


def _set_attributes(header: Any, image: Image) -> None:
    if image.frame_seconds and "time" in image.axes:
        header["xyzt_units"] |= _SECOND_CODE
        header["pixdim"][4] = image.frame_seconds
    if image.legend is not None:
        header.set_intent(_LABEL_INTENT)
    if image.window is not None:
        header["cal_min"], header["cal_max"] = image.window


def _write_quantized(write_block: WriteBlock, scaling: ScaledIntegers, region: Region, block: NDArray[Any]) -> Any:
    return write_block(region, scaling.quantize(block))
