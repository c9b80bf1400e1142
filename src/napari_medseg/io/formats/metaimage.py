"""MetaImage, with its header attached or detached.

The header is a list of `name = value` lines. It is not read through ITK, which verifies neither the length nor the
checksum of compressed values, and reports no write errors.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ...core.affines import FloatArray, from_matvec
from ...core.blocks.arrays import Array
from ...core.errors import InputError
from ...core.image import Image
from .. import units
from ..block_writer import BlockWriter, permute, transpose_writer
from ..dtypes import select_storage_dtype
from ..embedded_metadata import KEY, Metadata, apply_metadata, needs_metadata, parse_metadata, serialize_metadata
from ..geometry import reverse_axes, to_volume_affine
from ..raw import RawLayout, check_file_size, create_truncation_error, load_slabs, open_array
from ..raw_writer import Envelope, RawWriter
from . import itk

_DTYPE_BY_NAME = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}
_DATA_FILE_FIELD = "ElementDataFile"
"""Always the last field."""
_MAX_VALUE_LENGTH = 30_000
"""MetaIO reads a value into a buffer of 32,768 bytes."""


@dataclass(frozen=True)
class _Header:
    fields: dict[str, str]
    data_paths: list[Path]
    data_offset: int

    def get_numbers(self, *synonyms: str, default: ArrayLike) -> FloatArray:
        text = next((self.fields[name] for name in synonyms if name in self.fields), None)
        return np.array(default if text is None else text.split(), np.float64)

    def get_flag(self, *synonyms: str, default: bool = False) -> bool:
        return next((self.fields[name][:1] in ("T", "t", "1") for name in synonyms if name in self.fields), default)

    @property
    def metadata(self) -> Metadata | None:
        return parse_metadata("".join(value for name, value in self.fields.items() if name.startswith(KEY)))


def read(path: Path) -> Image:
    header = _read_header(path)
    scalar_shape = tuple(int(length) for length in reversed(header.fields["DimSize"].split()))
    if len(scalar_shape) != int(header.fields["NDims"]) or not 2 <= len(scalar_shape) <= 4:
        raise InputError(f"{path} has NDims={header.fields['NDims']} and shape={scalar_shape}; give 2 to 4 dimensions.")
    component_count = int(header.fields.get("ElementNumberOfChannels", 1))
    data = _read_values(header, scalar_shape + (component_count,) * (component_count != 1))
    unit, (factor,) = units.find_common_unit([header.fields.get("DistanceUnits")])
    affine = _get_affine(header, len(scalar_shape), factor)
    image = itk.create_image(data, len(scalar_shape), affine, header.metadata, unit=unit or "mm")
    return apply_metadata(image, header.metadata, is_unit_implied=unit is None)


def list_source_files(path: Path) -> list[Path]:
    return _read_header(path).data_paths


def read_embedded_metadata(path: Path) -> Metadata | None:
    return _read_header(path).metadata


def _read_header(path: Path) -> _Header:
    fields: dict[str, str] = {}
    with path.open("rb") as file:
        while _DATA_FILE_FIELD not in fields:
            if not (line := file.readline(2**24)):
                raise InputError(f"{path} has no {_DATA_FILE_FIELD} line, so it is truncated; copy it again.")
            name, _, value = line.decode("utf-8-sig", "surrogateescape").partition("=")
            fields[name.strip()] = value.strip()
        if fields[_DATA_FILE_FIELD].upper() == "LOCAL":
            return _Header(fields, [path], file.tell())
        following_lines = file.read().decode(errors="surrogateescape").splitlines()
    return _Header(fields, itk.resolve_data_files(path, fields[_DATA_FILE_FIELD], following_lines), 0)


def _read_values(header: _Header, shape: tuple[int, ...]) -> Array:
    byte_order = ">" if header.get_flag("BinaryDataByteOrderMSB", "ElementByteOrderMSB") else "<"
    stored = np.dtype(byte_order + _DTYPE_BY_NAME[header.fields["ElementType"].removesuffix("_ARRAY")])
    if not header.get_flag("BinaryData", default=True):
        return _read_text_values(header, shape, stored)
    if len(header.data_paths) == 1:
        return open_array(_get_layout(header, header.data_paths[0], shape, stored))
    slab_shape = (math.prod(shape) // len(header.data_paths),)
    return load_slabs([_get_layout(header, path, slab_shape, stored) for path in header.data_paths]).reshape(shape)


def _get_layout(header: _Header, path: Path, shape: tuple[int, ...], stored: np.dtype[Any]) -> RawLayout:
    header_size = int(header.fields.get("HeaderSize", 0))
    offset = header_size if header_size > 0 else header.data_offset
    if header.get_flag("CompressedData"):
        return RawLayout(path, 0, shape, stored, stream=("zlib", offset))
    if header_size == -1:  # the values end where the file ends
        byte_count = math.prod(shape) * stored.itemsize
        check_file_size(path, offset + byte_count)
        offset = path.stat().st_size - byte_count
    return RawLayout(path, offset, shape, stored)


def _read_text_values(header: _Header, shape: tuple[int, ...], stored: np.dtype[Any]) -> Array:
    words = [word for path in header.data_paths for word in path.read_bytes()[header.data_offset :].split()]
    if len(words) < math.prod(shape):
        raise create_truncation_error(header.data_paths[-1], math.prod(shape) * stored.itemsize)
    return np.array(words[: math.prod(shape)], np.float64).astype(stored.newbyteorder("=")).reshape(shape)


def _get_affine(header: _Header, rank: int, unit_factor: float) -> FloatArray:
    spacing = header.get_numbers("ElementSpacing", "ElementSize", default=np.ones(rank))
    origin = header.get_numbers("Offset", "Position", "Origin", default=np.zeros(rank))
    directions = header.get_numbers("TransformMatrix", "Rotation", "Orientation", default=np.eye(rank))
    linear = directions.reshape(rank, rank).T * spacing  # the header lists the direction of one axis after another
    return reverse_axes(from_matvec(linear[:3, :3] * unit_factor, origin[:3] * unit_factor))


def create_writer(
    path: Path, _suffix: str, image: Image, block_shape: tuple[int, ...], *, is_vector_field: bool = False
) -> BlockWriter:
    """Channels and classes become the components of a voxel. Other leading axes become one more dimension."""
    component_axes = [axis for axis, name in enumerate(image.axes) if name in ("channel", "class")]
    frame_axes = [axis for axis in range(len(image.axes)) if axis not in component_axes]
    axis_order = [*frame_axes, *range(len(image.axes), len(image.shape)), *component_axes]
    dtype = select_storage_dtype(image.dtype).newbyteorder("<")
    is_compressed = itk.should_compress(image)
    fields = _create_grid_fields(image, math.prod(permute(image.shape, frame_axes)))
    if needs_metadata(image) and not is_vector_field:
        fields |= _create_metadata_fields(serialize_metadata(image, axis_order=axis_order))
    fields["ElementNumberOfChannels"] = math.prod(permute(image.shape, component_axes))
    fields["ElementType"] = next(name for name, code in _DTYPE_BY_NAME.items() if code == dtype.str[1:])

    def create_envelope(_summaries: list[Any], value_bytes: int) -> Envelope:
        storage_fields: dict[str, Any] = {"BinaryData": True, "BinaryDataByteOrderMSB": False}
        storage_fields["CompressedData"] = is_compressed
        if is_compressed:
            storage_fields["CompressedDataSize"] = value_bytes
        all_fields = fields | storage_fields | {_DATA_FILE_FIELD: "LOCAL"}
        return Envelope("".join(f"{name} = {value}\n" for name, value in all_fields.items()).encode())

    writer = RawWriter(
        path,
        permute(image.shape, axis_order),
        dtype,
        permute(block_shape, axis_order),
        offset=len(create_envelope([], 0).header),
        container="zlib" if is_compressed else None,
        compresses_envelope=False,
    )
    return transpose_writer(writer.bind(create_envelope), axis_order)


def _create_grid_fields(image: Image, frame_count: int) -> dict[str, Any]:
    affine = image.in_unit("mm").affine
    sizes = image.spatial_shape[::-1] + (frame_count,) * (frame_count > 1)
    origin, spacing, directions = itk.decompose_affine(to_volume_affine(affine) if len(sizes) > 2 else affine)
    if len(sizes) > 3:
        origin = np.append(origin, 0)
        spacing = np.append(spacing, image.frame_seconds or 1)
        directions = from_matvec(directions, np.zeros(3))
    vectors: dict[str, ArrayLike] = {
        "TransformMatrix": directions.T,
        "Offset": origin,
        "ElementSpacing": spacing,
        "DimSize": sizes,
    }
    texts = {name: " ".join(map(str, np.ravel(vector).tolist())) for name, vector in vectors.items()}
    return {"ObjectType": "Image", "NDims": len(sizes), **texts}


def _create_metadata_fields(text: str) -> dict[str, str]:
    if len(text) > _MAX_VALUE_LENGTH:
        text = text.replace(" ", r"\u0020")  # a space at the end of a value would be stripped
    starts = range(0, len(text), _MAX_VALUE_LENGTH)
    return {f"{KEY}_{start}" if start else KEY: text[start : start + _MAX_VALUE_LENGTH] for start in starts}
