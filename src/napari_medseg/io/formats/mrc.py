"""MRC maps and stacks. mrcfile supplies the header's layout and modes, and `raw` handles the values."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import mrcfile.utils
import numpy as np
from mrcfile.dtypes import HEADER_DTYPE
from numpy.typing import NDArray

from ...core.affines import FloatArray, find_nearest_world_axes, from_matvec
from ...core.image import Axis, Image
from .. import gzipped
from ..block_writer import BlockWriter, flip_writer
from ..dtypes import select_storage_dtype
from ..embedded_metadata import Metadata, apply_metadata, parse_metadata, serialize_metadata
from ..geometry import reverse_axes, to_volume_affine
from ..raw import RawLayout, create_truncation_error, open_array
from ..raw_writer import Envelope, RawWriter, get_file_container
from ..registry import get_suffix

_HEADER_BYTES = HEADER_DTYPE.itemsize
_LABEL_LENGTH = 80
_METADATA_LABEL_COUNT = 9
"""The first of the ten labels names the program."""
_EXTENDED_HEADER_TYPE = b"MRCO"
_VERSION = 20141

# Space groups.
_IMAGE_STACK = 0
_VOLUME = 1
_VOLUME_STACK = 401

# IMOD's mrc_format.txt.
_IMOD_STAMP_OFFSET = 152
_IMOD_STAMP = 1146047817
_IMOD_SIGNED_BYTES = 1
_IMOD_STANDARD_ORIGIN = 4


def read(path: Path) -> Image:
    header = read_header(path)
    layout = get_layout(path, header)
    data = open_array(layout)
    affine = _get_affine(header)
    axes: tuple[Axis, ...] = ()
    is_stack = get_suffix(path).startswith(".mrcs") or (header.ispg == _IMAGE_STACK and header.mz <= 1)
    if len(layout.shape) == 4:
        axes = ("image",)
    elif is_stack or len(layout.shape) == 2:
        axes = ("image",) if len(layout.shape) == 3 else ()
        affine = affine[1:, 1:] if header.maps in (0, 3) else np.diag([*np.linalg.norm(affine[:3, 1:3], axis=0), 1])
    image = Image(data, affine, axes=axes, unit="angstrom" if header.cella.x > 0 else None)
    metadata = _read_metadata(path, header)
    image = apply_metadata(image, metadata, header_geometry=_list_geometry_fields(header), is_unit_implied=True)
    return image.replace(particles=True)


def read_header(path: Path) -> Any:
    """Return the fixed header as a record. `mrcfile.open` would allocate any length that a damaged one claims."""
    with gzipped.open_binary(path) as file:
        content = file.read(_HEADER_BYTES)
    if len(content) < _HEADER_BYTES:
        raise create_truncation_error(path, _HEADER_BYTES)
    # Many programs omit the machine stamp or get it wrong. In the wrong byte order, small numbers are huge.
    headers = [np.rec.fromstring(content, HEADER_DTYPE.newbyteorder(order), shape=()) for order in "<>"]
    return min(headers, key=lambda header: sum(abs(int(header[name])) for name in ("nx", "ny", "nz", "mode", "mapc")))


def get_layout(path: Path, header: Any) -> RawLayout:
    stored = mrcfile.utils.data_dtype_from_header(header)
    is_offset_binary = False
    if stored == np.int8:
        imod_flags = _get_imod_flags(header)
        if imod_flags is not None and imod_flags & _IMOD_SIGNED_BYTES:
            is_offset_binary = True  # IMOD's bytes are 0 to 255, and it subtracts 128 to store them
        elif imod_flags is not None or (header.dmin >= 0 and header.dmax > 127):
            stored = np.dtype(np.uint8)
    shape = tuple(int(length) for length in mrcfile.utils.data_shape_from_header(header))
    if len(shape) == 2 and get_suffix(path).startswith(".mrcs"):
        shape = (1, *shape)
    return RawLayout(path, _HEADER_BYTES + int(header.nsymbt), shape, stored, is_offset_binary=is_offset_binary)


def _get_imod_flags(header: Any) -> int | None:
    stamp, flags = np.frombuffer(header.tobytes(), header.dtype["mode"], 2, _IMOD_STAMP_OFFSET)
    return int(flags) if stamp == _IMOD_STAMP else None


def _read_metadata(path: Path, header: Any) -> Metadata | None:
    content = b"".join(header.label[1:])
    if header.exttyp == _EXTENDED_HEADER_TYPE and header.nsymbt > 0:
        with gzipped.open_binary(path) as file:
            file.seek(_HEADER_BYTES)
            content = file.read(int(header.nsymbt))
    return parse_metadata(content.decode("latin-1"))


def _get_affine(header: Any) -> FloatArray:
    """By MRC2014: columns, rows and sections each run along one edge of the cell, with a along x and b in x, y."""
    edges = [int(header[name]) - 1 for name in ("mapc", "mapr", "maps")]
    edges = edges if sorted(edges) == [0, 1, 2] else [0, 1, 2]
    sample_counts = [
        max(int(header[name]), 0) or int(header[f"n{'xyz'[edges.index(edge)]}"])
        for edge, name in enumerate(["mx", "my", "mz"])
    ]
    spacing = np.array(header.cella.item()) / sample_counts
    spacing = np.where(spacing > 0, spacing, spacing[0] if spacing[0] > 0 else 1)
    angles = np.array(header.cellb.item())
    alpha, beta, gamma = np.where((angles > 0) & (angles < 180) & (angles != 90), np.cos(np.radians(angles)), 0)
    cell = np.linalg.cholesky([[1, gamma, beta], [gamma, 1, alpha], [beta, alpha, 1]]).T * spacing
    linear = cell[:, edges]
    origin = np.array(header.origin.item())
    imod_flags = _get_imod_flags(header)
    if imod_flags is not None and not imod_flags & _IMOD_STANDARD_ORIGIN and header.nversion // 10 != _VERSION // 10:
        origin = -origin
    if not origin.any():
        origin = linear @ [header.nxstart, header.nystart, header.nzstart]
    return reverse_axes(from_matvec(linear, origin))


def _list_geometry_fields(header: Any) -> list[float]:
    names = ("nxstart", "nystart", "nzstart", "mapc", "mapr", "maps", "mx", "my", "mz")
    return [*header.cella.item(), *header.origin.item(), *header.cellb.item(), *(int(header[name]) for name in names)]


def create_writer(path: Path, suffix: str, image: Image, block_shape: tuple[int, ...]) -> BlockWriter:
    dtype = select_storage_dtype(image.dtype, ["i1", "i2", "u2", "f2", "f4"])
    is_stack = image.ndim == 2 or (suffix.startswith(".mrcs") and not image.axes)
    header = _create_header(image.shape, dtype, _IMAGE_STACK if is_stack else _VOLUME_STACK if image.axes else _VOLUME)
    flipped_axes = _set_geometry(header, image)
    text = serialize_metadata(image, header_geometry=_list_geometry_fields(header), flipped_axes=flipped_axes)
    extended_header = _store_metadata(header, text.encode())
    offset = _HEADER_BYTES + len(extended_header)
    writer = RawWriter(path, image.shape, dtype, block_shape, offset, get_file_container(suffix))
    create_envelope = partial(_create_envelope, header, extended_header)
    return flip_writer(writer.bind(create_envelope, _compute_statistics), image.shape, flipped_axes)


def _create_header(shape: tuple[int, ...], dtype: np.dtype[Any], space_group: int) -> Any:
    header = np.rec.fromstring(bytearray(_HEADER_BYTES), HEADER_DTYPE, shape=())
    header.map = b"MAP "
    header.machst = mrcfile.utils.machine_stamp_from_byte_order("=")
    header.nversion = _VERSION
    header.mode = mrcfile.utils.mode_from_dtype(dtype)
    header.ispg = space_group
    header.nz, header.ny, header.nx = math.prod(shape[:-2]), *shape[-2:]
    header.dmin, header.dmax, header.dmean, header.rms = 0, -1, -2, -1  # MRC2014's marks of unknown statistics
    header.label[0] = b"Created by napari-medseg"
    header.nlabl = 1
    return header


def _store_metadata(header: Any, content: bytes) -> bytes:
    """Put the metadata in the header's labels if it fits, and otherwise return it as the extended header."""
    labels = [content[start : start + _LABEL_LENGTH] for start in range(0, len(content), _LABEL_LENGTH)]
    if len(labels) <= _METADATA_LABEL_COUNT:
        header.label[1 : len(labels) + 1] = labels
        header.nlabl += len(labels)
        return b""
    header.exttyp = _EXTENDED_HEADER_TYPE
    header.nsymbt = len(labels) * _LABEL_LENGTH
    return content.ljust(int(header.nsymbt))


def _set_geometry(header: Any, image: Image) -> list[int]:
    """Return the array axes to store in reverse: the axes of a cell all point forward, and are right-handed."""
    affine = reverse_axes(to_volume_affine(image.in_unit("angstrom").affine))
    nearest_edges, cosines = find_nearest_world_axes(affine)
    edges = nearest_edges if header.ispg == _VOLUME else np.arange(3)
    signs = np.where((cosines < 0) & (header.ispg != _IMAGE_STACK), -1, 1)
    if header.ispg == _VOLUME_STACK and np.linalg.det(affine[:3, :3] * signs) < 0:
        signs[0] *= -1
    sizes = np.array([header.nx, header.ny, 1 if header.ispg == _IMAGE_STACK else image.shape[-3]])
    linear = affine[:3, :3] * signs
    origin = affine[:3, 3] + affine[:3, :3] @ ((sizes - 1) * (signs < 0))
    spacing = np.linalg.norm(linear, axis=0)
    axis_by_edge = np.argsort(edges)
    header.mapc, header.mapr, header.maps = edges + 1
    header.mx, header.my, header.mz = sizes[axis_by_edge]
    header.cella = tuple((spacing * sizes)[axis_by_edge])
    a, b, c = (linear / spacing).T[axis_by_edge]
    header.cellb = tuple(np.degrees(np.arccos([b @ c, a @ c, a @ b])).round(4))
    _set_origin(header, linear, origin)
    return [len(image.shape) - 1 - axis for axis in np.flatnonzero(signs < 0).tolist()]


def _set_origin(header: Any, linear: FloatArray, origin: FloatArray) -> None:
    """Crystallographic programs read only the start indices, so the origin field is for fractional ones."""
    start = np.linalg.solve(linear, origin)
    if np.allclose(start, start.round(), 0, 1e-4) and np.abs(start).max() < 2**31:
        header.nxstart, header.nystart, header.nzstart = start.round()
        if np.allclose(_get_affine(header)[:3, 3], origin[::-1]):
            return
        header.nxstart = header.nystart = header.nzstart = 0
    header.origin = tuple(origin)


def _compute_statistics(block: NDArray[Any]) -> list[float]:
    with np.errstate(all="ignore"):
        values = block.astype(np.float32, copy=False)
        return [block.size, float(block.min()), float(block.max()), float(values.mean()), float(values.var())]


def _create_envelope(header: Any, extended_header: bytes, statistics: list[list[float]], _value_bytes: int) -> Envelope:
    sizes, minima, maxima, means, variances = np.transpose(statistics)
    if np.isfinite(statistics).all():
        mean = np.average(means, weights=sizes)
        header.dmin = minima.min()
        header.dmax = maxima.max()
        header.dmean = mean
        header.rms = np.sqrt(np.average(variances + (means - mean) ** 2, weights=sizes))
    return Envelope(header.tobytes() + extended_header)
