"""NRRD, with its header attached or detached. pynrrd handles the header's fields, and `raw` the binary values."""

import io
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
from numpy.typing import NDArray

from ...core.affines import FloatArray, from_matvec
from ...core.blocks.arrays import Array
from ...core.blocks.views import index_lazily, transpose_lazily
from ...core.color import from_rgb
from ...core.errors import InputError
from ...core.image import Axis, Image, Unit
from .. import units
from ..block_writer import BlockWriter
from ..dtypes import select_storage_dtype
from ..embedded_metadata import KEY, Metadata, apply_metadata, needs_metadata, parse_metadata, serialize_metadata
from ..geometry import is_planar, reverse_axes
from ..raw import RawLayout, check_file_size, load_slabs, open_array
from ..raw_writer import Envelope, RawWriter
from . import itk

_SPATIAL_KINDS = {"domain", "space", "none", "???"}
_FRAME_KINDS = {*_SPATIAL_KINDS, "time", "list"}
_COLOR_KINDS = {"rgb-color", "rgba-color"}
_LPS_SIGNS_BY_SPACE = {
    **dict.fromkeys(["ras", "rast", "right-anterior-superior", "right-anterior-superior-time"], (-1, -1, 1)),
    **dict.fromkeys(["las", "last", "left-anterior-superior", "left-anterior-superior-time"], (1, -1, 1)),
}
"""Every other space is taken as it is, as ITK does."""
_FIELD_SYNONYMS = {
    "datafile": "data file",
    "lineskip": "line skip",
    "byteskip": "byte skip",
    "axismins": "axis mins",
    "axismaxs": "axis maxs",
    "centers": "centerings",
}


@dataclass(frozen=True)
class Header:
    fields: dict[str, Any]
    """As pynrrd parses them. Per-axis values list the fastest axis first."""
    key_values: dict[str, str]
    data_paths: list[Path]
    data_offset: int

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(int(length) for length in self.fields["sizes"][::-1])

    def get_per_axis(self, name: str, default: Any) -> list[Any]:
        return list(self.fields.get(name, [default] * len(self.shape)))


def read(path: Path) -> Image:
    return read_image(path, read_header(path))


def list_source_files(path: Path) -> list[Path]:
    return read_header(path).data_paths


def read_embedded_metadata(path: Path) -> Metadata | None:
    return parse_metadata(read_header(path).key_values.get(KEY))


def read_vector_basis(path: Path, ndim: int) -> FloatArray:
    """Return the matrix that converts the components of the file's vectors to LPS."""
    header = read_header(path)
    measurement_frame = np.transpose(header.fields.get("measurement frame", np.eye(ndim)))
    return np.asarray(np.diag(_get_lps_signs(header)[:ndim]) @ measurement_frame)


def _get_lps_signs(header: Header) -> tuple[int, ...]:
    return _LPS_SIGNS_BY_SPACE.get(header.fields.get("space", "").lower(), (1, 1, 1))


def read_header(path: Path) -> Header:
    """pynrrd would drop non-ASCII text, keep escapes, and fail on a list of data files, so it gets only the fields."""
    lines = []
    with path.open("rb") as file:
        while line := file.readline(2**24).decode(errors="surrogateescape").rstrip("\r\n"):
            lines.append(line)
        header_size = file.tell()
    field_lines = lines[:1]
    key_values = {}
    following_lines = []
    for index, line in enumerate(lines[1:], 1):
        name, _, value = line.partition(": ")
        if line.startswith("#"):
            continue
        if ":=" in name:
            key, _, value = line.partition(":=")
            key_values[key] = "\\".join(text.replace(r"\n", "\n") for text in value.split("\\\\"))
            continue
        name = _FIELD_SYNONYMS.get(name.lower(), name.lower())
        field_lines.append(f"{name}: {value}")
        if name == "data file" and value.split()[0] == "LIST":
            following_lines = lines[index + 1 :]
            break
    fields = nrrd.read_header(field_lines or [""])
    if "data file" not in fields:
        return Header(fields, key_values, [path], header_size)
    return Header(fields, key_values, itk.resolve_data_files(path, fields["data file"], following_lines), 0)


def read_image(path: Path, header: Header) -> Image:
    kinds = [kind.lower() for kind in header.get_per_axis("kinds", "domain")]
    spatial_axes = _find_spatial_axes(header, kinds)
    other_axes = [axis for axis in reversed(range(len(kinds))) if axis not in spatial_axes]
    if len(spatial_axes) < 2 or len(other_axes) > 2 or "complex" in kinds:
        raise InputError(f"{path} has kinds={kinds}; give real values with 2 or 3 spatial axes, and at most 2 others.")
    # A header lists the fastest axis first, and an array last.
    data = transpose_lazily(_read_values(header), [len(kinds) - 1 - axis for axis in other_axes + spatial_axes[::-1]])
    affine, unit = _get_geometry(header, spatial_axes)
    if len(affine) > len(spatial_axes) + 1:
        data = index_lazily(data, (*[slice(None)] * len(other_axes), None))
    axes: list[Axis] = ["time" if kinds[axis] in _FRAME_KINDS else "channel" for axis in other_axes]
    if len(set(axes)) < len(axes):
        axes = ["channel", "time"] if kinds[other_axes[1]] == "time" else ["time", "channel"]
    attributes: dict[str, Any] = {"unit": unit or "mm"}
    if "time" in axes:
        attributes["frame_seconds"] = _get_frame_seconds(header, other_axes[axes.index("time")])
    metadata = parse_metadata(header.key_values.get(KEY))
    if metadata is None and axes[-1:] == ["channel"] and _is_color(kinds[other_axes[-1]], data, len(axes) - 1):
        order = [*range(len(axes) - 1), *range(len(axes), len(data.shape)), len(axes) - 1]
        return from_rgb(transpose_lazily(data, order), affine, axes=axes[:-1], **attributes)
    return apply_metadata(Image(data, affine, axes=axes, **attributes), metadata, is_unit_implied=unit is None)


def _is_color(kind: str, data: Array, axis: int) -> bool:
    return kind in _COLOR_KINDS or (data.dtype == np.uint8 and data.shape[axis] == 3)


def _find_spatial_axes(header: Header, kinds: list[str]) -> list[int]:
    if "space directions" in header.fields:
        directions = header.fields["space directions"]
        is_spatial = [direction is not None and np.isfinite(direction).all() for direction in directions]
    else:
        is_spatial = [kind in _SPATIAL_KINDS for kind in kinds]
    return [axis for axis, kind in enumerate(kinds) if is_spatial[axis] and kind != "time"][:3]


def _get_geometry(header: Header, spatial_axes: list[int]) -> tuple[FloatArray, Unit | None]:
    """Return the affine and the unit that the header states. A plane in 3D space becomes a volume of one slice."""
    if "space directions" in header.fields:
        linear = np.transpose([header.fields["space directions"][axis] for axis in spatial_axes])[:3]
        origin = np.nan_to_num(header.fields.get("space origin", np.zeros(3)))[: len(linear)]
        unit_names = header.fields.get("space units", [None] * 3)[: len(linear)]
    else:
        spacing, origin = np.transpose([_get_axis_geometry(header, axis) for axis in spatial_axes])
        linear = np.diag(spacing)
        unit_names = [header.get_per_axis("units", None)[axis] for axis in spatial_axes]
    unit, factors = units.find_common_unit(unit_names)
    to_lps = np.multiply(factors, _get_lps_signs(header)[: len(linear)])
    linear = linear * to_lps[:, None]
    if linear.shape == (3, 2):
        normal = np.cross(*linear.T)
        linear = np.column_stack([linear, normal / np.linalg.norm(normal)])
    affine = reverse_axes(from_matvec(linear, origin * to_lps))
    return (affine[1:, 1:] if len(spatial_axes) < len(linear) and is_planar(affine) else affine), unit


def _get_axis_geometry(header: Header, axis: int) -> tuple[float, float]:
    """Return the spacing and the position of the first sample, in a header without a space."""
    spacing, low, high = (header.get_per_axis(name, math.nan)[axis] for name in ("spacings", "axis mins", "axis maxs"))
    is_cell_centered = header.get_per_axis("centerings", "cell")[axis] != "node"
    if math.isnan(spacing):
        spacing = (high - low) / max(header.fields["sizes"][axis] - (not is_cell_centered), 1)
    spacing = 1.0 if math.isnan(spacing) else spacing
    return spacing, 0.0 if math.isnan(low) else low + is_cell_centered * spacing / 2


def _get_frame_seconds(header: Header, axis: int) -> float | None:
    directions = header.get_per_axis("space directions", [])
    if len(space_units := header.fields.get("space units", [])) == np.size(directions[axis]) == 4:
        return units.convert_to_seconds(directions[axis][3], space_units[3])
    return units.convert_to_seconds(header.get_per_axis("spacings", 0)[axis], header.get_per_axis("units", None)[axis])


def _read_values(header: Header) -> Array:
    encoding = header.fields["encoding"].lower()
    is_single_file = len(header.data_paths) == 1
    shape = header.shape if is_single_file else (math.prod(header.shape) // len(header.data_paths),)
    if encoding not in ("raw", "gzip", "gz"):
        slabs = [_decode_values(header, path, math.prod(shape)) for path in header.data_paths]
        return np.concatenate(slabs, dtype=slabs[0].dtype.newbyteorder("=")).reshape(header.shape)
    layouts = [_get_layout(header, path, shape, encoding != "raw") for path in header.data_paths]
    return open_array(layouts[0]) if is_single_file else load_slabs(layouts).reshape(header.shape)


def _parse_values(header: Header, content: bytes, value_count: int, encoding: str) -> NDArray[Any]:
    fields: dict[str, Any] = {name: header.fields[name].lower() for name in ("type", "endian") if name in header.fields}
    fields |= {"dimension": 1, "sizes": np.array([value_count]), "encoding": encoding}
    values: NDArray[Any] = nrrd.read_data(fields, io.BytesIO(content))
    return values


def _decode_values(header: Header, path: Path, value_count: int) -> NDArray[Any]:
    """Decode text or bzip2. The memory follows the size of the file, not what its header claims."""
    content = path.read_bytes()[_find_data_start(header, path) :]
    encoding = header.fields["encoding"].lower()
    if encoding == "hex":
        return _parse_values(header, bytes.fromhex(content.decode()), value_count, "raw")
    return _parse_values(header, content, value_count, encoding)


def _find_data_start(header: Header, path: Path) -> int:
    with path.open("rb") as file:
        file.seek(header.data_offset)
        for _ in range(header.fields.get("line skip", 0)):
            if not file.readline():
                break
        return file.tell()


def _get_layout(header: Header, path: Path, shape: tuple[int, ...], is_compressed: bool) -> RawLayout:
    stored = _parse_values(header, bytes(8), 1, "raw").dtype  # pynrrd's table of type names is private
    start = _find_data_start(header, path)
    byte_skip = header.fields.get("byte skip", 0)
    if is_compressed:
        return RawLayout(path, byte_skip, shape, stored, stream=("gzip", start))
    if byte_skip == -1:  # the values end where the file ends
        byte_count = math.prod(shape) * stored.itemsize
        check_file_size(path, start + byte_count)
        return RawLayout(path, path.stat().st_size - byte_count, shape, stored)
    return RawLayout(path, start + byte_skip, shape, stored)


def create_writer(
    path: Path, _suffix: str, image: Image, block_shape: tuple[int, ...], *, is_vector_field: bool = False
) -> BlockWriter:
    key_values = {KEY: serialize_metadata(image)} if needs_metadata(image) and not is_vector_field else {}
    return create_keyed_writer(path, image, block_shape, lambda _: key_values, is_compressed=itk.should_compress(image))


def create_keyed_writer(
    path: Path,
    image: Image,
    block_shape: tuple[int, ...],
    create_key_values: Callable[[list[Any]], Mapping[str, str]],
    *,
    is_compressed: bool,
    summarize_block: Callable[[NDArray[Any]], Any] | None = None,
    header_image: Image | None = None,
) -> BlockWriter:
    """Create a writer whose key/value pairs may depend on `summarize_block` of each block, if it compresses.

    `header_image` has the same values as `image`, with the axes that the header is to state.
    """
    dtype = select_storage_dtype(image.dtype).newbyteorder("<")
    fields = _create_fields(image if header_image is None else header_image, dtype)
    fields["encoding"] = "gzip" if is_compressed else "raw"

    def create_envelope(summaries: list[Any], _value_bytes: int) -> Envelope:
        lines = ["NRRD0004", *(f"{name}: {value}" for name, value in fields.items())]
        for key, value in create_key_values(summaries).items():
            lines.append(f"{key}:={value.replace('\\', r'\\').replace('\n', r'\n')}")
        return Envelope("\n".join([*lines, "\n"]).encode(errors="surrogateescape"))

    offset = 0 if is_compressed else len(create_envelope([], 0).header)
    container: Any = "gzip" if is_compressed else None
    writer = RawWriter(path, image.shape, dtype, block_shape, offset, container, compresses_envelope=False)
    return writer.bind(create_envelope, summarize_block)


def _create_fields(image: Image, dtype: np.dtype[Any]) -> dict[str, Any]:
    """All leading axes are merged into one, since ITK reads no more. Lengths are in mm, since it ignores their unit."""
    index_to_lps = reverse_axes(image.in_unit("mm").affine)
    sizes = list(image.spatial_shape[::-1])
    kinds = ["domain"] * image.ndim
    directions = list(index_to_lps[:-1, :-1].T)
    if (leading_length := math.prod(image.shape[: -image.ndim])) > 1:
        sizes.append(leading_length)
        kinds.append("list" if image.axes in [("time",), ("image",)] else "vector")
        directions.append(np.full(image.ndim, np.nan))
    fields = {
        "type": {"float32": "float", "float64": "double"}.get(dtype.name, dtype.name),
        "dimension": len(sizes),
        **({"space": "left-posterior-superior"} if image.ndim == 3 else {"space dimension": 2}),
        "sizes": nrrd.format_number_list(sizes),
        "space directions": nrrd.format_optional_matrix(directions),
        "space origin": nrrd.format_vector(index_to_lps[:-1, -1]),
        "kinds": " ".join(kinds),
        "endian": "little",
    }
    if image.unit is not None:
        fields["space units"] = " ".join(['"mm"'] * image.ndim)
    return fields
