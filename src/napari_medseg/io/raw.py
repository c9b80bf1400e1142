"""Reading values that a file stores contiguously in C order, as NIfTI, NRRD, MRC and uncompressed TIFF do."""

import math
import mmap
import tempfile
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from ..core.blocks.arrays import Array, RegionArray
from ..core.blocks.regions import (
    ChunkGrid,
    Region,
    compute_block_shape,
    create_regular_chunks,
    get_region_shape,
    get_region_start,
    get_relative_region,
    intersect_regions,
)
from ..core.errors import InputError
from ..core.progress import report_progress
from ..core.threads import map_parallel
from . import gzipped, stores
from .errors import translate_read_errors

_MAPPED_BYTES = 32 * 2**20
_READ_BYTES = 8 * 2**20
"""One read call: short enough for prompt cancellation."""
_BLOCK_THICKNESS = 32
"""Thick enough for a halo to cost little."""
_CACHED_COPY_COUNT = 4
"""Decompressed files that a worker process keeps: the images and masks of one job."""


@dataclass(frozen=True)
class RawLayout:
    """The position of an array in a file, and the conversion value = slope * stored + intercept.

    Parameters
    ----------
    offset
        Of the first value, in the decompressed bytes if the file or `stream` is compressed.
    stored
        The data type in the file, with its byte order.
    stream
        The container and file offset of a compressed stream that follows an uncompressed header. Without it, the
        suffix of `path` says whether the whole file is compressed.
    is_offset_binary
        Whether signed bytes stand for the values 0 to 255.
    """

    path: Path
    offset: int
    shape: tuple[int, ...]
    stored: np.dtype[Any]
    slope: float = 1.0
    intercept: float = 0.0
    stream: tuple[gzipped.Container, int] | None = None
    is_offset_binary: bool = False

    @property
    def byte_count(self) -> int:
        return math.prod(self.shape) * self.stored.itemsize

    @property
    def end(self) -> int:
        return self.offset + self.byte_count

    @property
    def is_scaled(self) -> bool:
        return (self.slope, self.intercept) != (1, 0)

    @property
    def is_compressed(self) -> bool:
        return self.stream is not None or gzipped.is_gzipped(self.path)

    @property
    def dtype(self) -> np.dtype[Any]:
        if self.is_offset_binary:
            return np.dtype(np.uint8)
        return np.result_type(self.stored, np.float32) if self.is_scaled else self.stored.newbyteorder("=")

    def decode(self, stored: NDArray[Any]) -> NDArray[Any]:
        """Convert stored numbers to values. `stored` may be overwritten."""
        values = stored.astype(self.dtype, copy=False)
        if self.is_offset_binary:
            values += 128
        if self.is_scaled:
            values *= self.slope
            values += self.intercept
        return values

    def check(self) -> None:
        """Refuse a header that claims more than the file can hold, before anything is allocated."""
        if min(self.shape, default=0) < 1 or self.offset < 0:
            raise InputError(
                f"The header of {self.path} is damaged (shape={self.shape}, offset={self.offset}); replace the file."
            )
        check_file_size(self.path, self.end, gzipped.MAX_COMPRESSION_RATIO if self.is_compressed else 1)


def check_file_size(path: Path, expected_bytes: int, compression_ratio: float = 1) -> None:
    if path.stat().st_size * compression_ratio < expected_bytes:
        raise create_truncation_error(path, expected_bytes)


def create_truncation_error(path: Path, expected_bytes: int) -> InputError:
    return InputError(
        f"{path} is truncated: it holds less than the {expected_bytes:,} bytes that its header claims. Copy it again."
    )


def compute_io_block_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Choose a block of complete rows, which a file reads and writes quickly."""
    return compute_block_shape(shape, (*[1] * len(shape), _BLOCK_THICKNESS, _BLOCK_THICKNESS, 1)[-len(shape) :])


def open_array(layout: RawLayout) -> Array:
    """Return the values in memory if they are below the lazy threshold, and otherwise a lazy array."""
    layout.check()
    if stores.is_below_lazy_threshold(layout.shape, layout.dtype):
        return _load_values(layout)
    return _DecompressedArray(layout) if layout.is_compressed else RawArray(layout)


def load_slabs(layouts: Sequence[RawLayout]) -> NDArray[Any]:
    """Load an array that is split over several files, as a flat array."""
    for layout in layouts:
        layout.check()
    return np.concatenate(map_parallel(_load_values, layouts), axis=None)


def _load_values(layout: RawLayout) -> NDArray[Any]:
    stored = np.empty(layout.shape, layout.stored)
    buffer = stored.reshape(-1).view(np.uint8).data

    def read_range(start: int) -> None:
        report_progress("Reading", start / len(buffer))
        with layout.path.open("rb") as file:
            file.seek(layout.offset + start)
            _fill_buffer(file, buffer[start : start + _READ_BYTES], layout)

    if layout.is_compressed:
        with _open_decompressed(layout) as stream:
            for start in range(0, len(buffer), _READ_BYTES):
                report_progress("Reading", start / len(buffer))
                _fill_buffer(stream, buffer[start : start + _READ_BYTES], layout)
    else:
        map_parallel(read_range, range(0, len(buffer), _READ_BYTES))
    return layout.decode(stored)


def _fill_buffer(file: IO[bytes], buffer: memoryview, layout: RawLayout) -> None:
    if file.readinto(buffer) < len(buffer):  # type: ignore[attr-defined]
        raise create_truncation_error(layout.path, layout.end)


@contextmanager
def _open_decompressed(layout: RawLayout) -> Iterator[IO[bytes]]:
    """Open the stream at the first value. On exit, read it to its end, where the checksum is verified."""
    container, stream_offset = layout.stream or ("gzip", 0)
    try:
        with layout.path.open("rb") as file:
            file.seek(stream_offset)
            with gzipped.open_stream(file, container) as stream:
                if layout.offset:
                    stream.seek(layout.offset)
                yield stream
                while stream.read(2**16):
                    pass
    except EOFError:
        raise create_truncation_error(layout.path, layout.end) from None


class RawArray(RegionArray):
    """Reads any region through short-lived memory maps: pages that stayed mapped would count as the process's own.

    The file is open only during a read, since Windows cannot replace an open file.
    """

    def __init__(self, layout: RawLayout) -> None:
        chunks = create_regular_chunks(layout.shape, compute_io_block_shape(layout.shape))
        super().__init__(layout.shape, layout.dtype, chunks)
        self.layout = layout
        self.fingerprint = stores.FileFingerprint(layout.path)
        span_shape = compute_block_shape(layout.shape, voxel_count=_MAPPED_BYTES // layout.stored.itemsize)
        self._spans = ChunkGrid(create_regular_chunks(layout.shape, span_shape))

    def read(self, region: Region) -> NDArray[Any]:
        stored = np.empty(get_region_shape(region), self.layout.stored)
        with self._open_file() as file:
            for _, span in self._spans.find_intersecting_chunks(region):
                overlap = intersect_regions(region, span)
                mapped = self._map_span(file, span)
                stored[get_relative_region(overlap, region)] = mapped[get_relative_region(overlap, span)]
        return self.layout.decode(stored)

    def _open_file(self) -> AbstractContextManager[IO[bytes]]:
        self.fingerprint.check()
        return self.layout.path.open("rb")

    def _map_span(self, file: IO[bytes], span: Region) -> NDArray[Any]:
        layout = self.layout
        start = layout.offset + int(np.ravel_multi_index(get_region_start(span), self.shape)) * layout.stored.itemsize
        padding = start % mmap.ALLOCATIONGRANULARITY
        length = padding + math.prod(get_region_shape(span)) * layout.stored.itemsize
        try:
            pages = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ, offset=start - padding)
        except ValueError:
            raise create_truncation_error(layout.path, layout.end) from None
        return np.ndarray(get_region_shape(span), layout.stored, pages, padding)


class _DecompressedCopy:
    """The values of a compressed file in an anonymous temporary file, which cannot outlive the process."""

    def __init__(self, layout: RawLayout) -> None:
        self.file = tempfile.TemporaryFile(prefix="napari-medseg-")  # noqa: SIM115
        weakref.finalize(self, self.file.close)
        buffer = memoryview(bytearray(_READ_BYTES))
        with _open_decompressed(layout) as stream:
            for start in range(0, layout.byte_count, _READ_BYTES):
                report_progress("Reading", start / layout.byte_count)
                _fill_buffer(stream, data := buffer[: layout.byte_count - start], layout)
                self.file.write(data)
        self.file.flush()


class _DecompressedArray(RawArray):
    """A large compressed array. Each process that unpickles it decompresses its own copy, once."""

    def __init__(self, layout: RawLayout) -> None:
        super().__init__(replace(layout, offset=0))
        self._compressed_layout = layout
        self._copy: _DecompressedCopy | None = _DecompressedCopy(layout)

    def _open_file(self) -> AbstractContextManager[IO[bytes]]:
        self._copy = self._copy or self._decompress_after_unpickling()
        return nullcontext(self._copy.file)

    @cached(LRUCache(_CACHED_COPY_COUNT), key=lambda self: self.name, condition=threading.Condition())
    def _decompress_after_unpickling(self) -> _DecompressedCopy:
        self.fingerprint.check()
        with translate_read_errors(self.layout.path):
            return _DecompressedCopy(self._compressed_layout)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_copy": None}
