"""Writing values in C order after a header, uncompressed or as one deflate stream that is compressed in parallel.

A block occupies one or more *runs*: contiguous byte ranges of the uncompressed values.
"""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.regions import Region, get_region_start
from ..core.progress import report_progress
from ..core.threads import map_parallel
from . import gzipped, stores
from .block_writer import BlockWriter
from .dtypes import cast_for_storage

_MIN_RUN_BYTES = 2**14
"""Shorter runs compress poorly and cost a call each, so their blocks are first assembled in an uncompressed file."""
_SEGMENT_BYTES = 2**22
"""The share of an uncompressed file that one thread compresses at a time."""


@dataclass(frozen=True)
class Envelope:
    """The bytes of a file other than its values."""

    header: bytes
    footer: bytes = b""


@dataclass(frozen=True)
class _Segment:
    """One compressed run. Its bytes are in memory, or start at an offset of a spill file."""

    run_offset: int
    checksum: gzipped.Checksum
    size: int
    location: bytes | tuple[Path, int]

    def read(self) -> bytes:
        if isinstance(self.location, bytes):
            return self.location
        path, offset = self.location
        with path.open("rb") as file:
            file.seek(offset)
            return file.read(self.size)


@dataclass(frozen=True)
class RawWriter:
    """Where and how the values of an array are written. It is picklable.

    Parameters
    ----------
    shape, dtype
        Of the stored array.
    block_shape
        Of the blocks that will be written.
    offset
        The size of the header. It is needed only without compression.
    container
        The format of the compressed stream, or None for no compression.
    compresses_envelope
        Whether the stream holds the header too (.nii.gz), or only follows it (NRRD).
    """

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    block_shape: tuple[int, ...]
    offset: int = 0
    container: gzipped.Container | None = None
    compresses_envelope: bool = True

    def bind(
        self,
        envelope: Envelope | Callable[[list[Any], int], Envelope],
        summarize_block: Callable[[NDArray[Any]], Any] | None = None,
    ) -> BlockWriter:
        """Create the block writer.

        A callable `envelope` receives the result of `summarize_block` for each stored block, and the number of bytes
        that the values take in the file.
        """
        if not self._compresses_blocks:
            self._create_uncompressed_file()
        return BlockWriter(partial(self._write_block, summarize_block), partial(self._finalize, envelope))

    @property
    def _byte_count(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @property
    def _compresses_blocks(self) -> bool:
        run_axis = self._find_run_axis(self.block_shape)
        run_bytes = math.prod(self.block_shape[run_axis:]) * self.dtype.itemsize
        return self.container is not None and (run_axis == 0 or run_bytes >= _MIN_RUN_BYTES)

    @property
    def _uncompressed_path(self) -> Path:
        return self.path.with_name("uncompressed") if self.container else self.path

    @property
    def _uncompressed_offset(self) -> int:
        return 0 if self.container else self.offset

    def _create_uncompressed_file(self) -> None:
        with self._uncompressed_path.open("ab") as file:
            # Reserved blocks are written faster. A network file system may emulate the reservation by writing,
            # so a large file goes without. If it fails, the writes report the cause.
            if hasattr(os, "posix_fallocate") and stores.is_below_lazy_threshold(self.shape, self.dtype):
                with suppress(OSError):
                    os.posix_fallocate(file.fileno(), 0, self._uncompressed_offset + self._byte_count)

    def _find_run_axis(self, block_shape: tuple[int, ...]) -> int:
        """Return the first axis of a run: the last one that the block does not span."""
        return max((axis for axis, length in enumerate(self.shape) if block_shape[axis] != length), default=0)

    def _split_into_runs(self, region: Region, stored: NDArray[Any]) -> Iterator[tuple[int, memoryview]]:
        strides = [math.prod(self.shape[axis + 1 :]) * self.dtype.itemsize for axis in range(len(self.shape))]
        offsets = np.array([np.dot(get_region_start(region), strides)], np.int64)
        for length, stride in zip(stored.shape[: self._find_run_axis(stored.shape)], strides, strict=False):
            offsets = np.add.outer(offsets, np.arange(length) * stride).ravel()
        runs = stored.reshape(len(offsets), -1).view(np.uint8)
        return zip(offsets.tolist(), (run.data for run in runs), strict=True)

    def _write_block(
        self, summarize_block: Callable[[NDArray[Any]], Any] | None, region: Region, block: NDArray[Any]
    ) -> tuple[Any, list[_Segment]]:
        stored = cast_for_storage(block, self.dtype)
        summary = summarize_block and summarize_block(stored)
        runs = self._split_into_runs(region, stored)
        if self._compresses_blocks:
            return summary, self._compress_runs(list(runs))
        # Not a memory map: a full disk is then an exception, not a signal, and no pages stay resident.
        with self._uncompressed_path.open("r+b") as file:
            for run_offset, run in runs:
                file.seek(run_offset + self._uncompressed_offset)
                file.write(run)
        return summary, []

    def _compress_runs(self, runs: Sequence[tuple[int, memoryview]]) -> list[_Segment]:
        """Compress the runs of one block. Those of a large image go to a spill file, which bounds the memory."""
        assert self.container is not None
        compressed = [(run_offset, *gzipped.compress_segment(run, self.container)) for run_offset, run in runs]
        if stores.is_below_lazy_threshold(self.shape, self.dtype):
            return [_Segment(run_offset, checksum, len(data), data) for run_offset, data, checksum in compressed]
        segments = []
        spill_path = self.path.with_name(f"segments-{runs[0][0]}")
        with spill_path.open("wb") as file:
            for run_offset, data, checksum in compressed:
                segments.append(_Segment(run_offset, checksum, len(data), (spill_path, file.tell())))
                file.write(data)
        return segments

    def _compress_file_range(self, start: int) -> list[_Segment]:
        report_progress("Compressing", start / self._byte_count)
        with self._uncompressed_path.open("rb") as file:
            file.seek(start)
            return self._compress_runs([(start, memoryview(file.read(_SEGMENT_BYTES)))])

    def _finalize(
        self,
        envelope: Envelope | Callable[[list[Any], int], Envelope],
        block_results: Sequence[tuple[Any, list[_Segment]]],
    ) -> None:
        def create_envelope(value_bytes: int) -> Envelope:
            summaries = [summary for summary, _ in block_results]
            return envelope if isinstance(envelope, Envelope) else envelope(summaries, value_bytes)

        if self.container is None:
            self._write_envelope(create_envelope(self._byte_count))
            return
        segment_lists = [segments for _, segments in block_results]
        if not self._compresses_blocks:
            segment_lists = map_parallel(self._compress_file_range, range(0, self._byte_count, _SEGMENT_BYTES))
            self._uncompressed_path.unlink()
        segments = [segment for segments in segment_lists for segment in segments]
        segments.sort(key=lambda segment: segment.run_offset)
        self._write_stream(segments, create_envelope)

    def _write_envelope(self, envelope: Envelope) -> None:
        with self.path.open("r+b") as file:
            file.write(envelope.header)
            file.seek(self.offset + self._byte_count)
            file.write(envelope.footer)

    def _write_stream(self, segments: list[_Segment], create_envelope: Callable[[int], Envelope]) -> None:
        assert self.container is not None
        checksums = [segment.checksum for segment in segments]
        start, end = gzipped.create_stream_delimiters(checksums, self.container)
        envelope = create_envelope(len(start) + sum(segment.size for segment in segments) + len(end))
        if self.compresses_envelope:
            header, header_checksum = gzipped.compress_segment(envelope.header, self.container)
            footer, footer_checksum = gzipped.compress_segment(envelope.footer, self.container)
            checksums = [header_checksum, *checksums, footer_checksum]
            start, end = gzipped.create_stream_delimiters(checksums, self.container)
            envelope = Envelope(start + header, footer + end)
        else:
            envelope = Envelope(envelope.header + start, end + envelope.footer)
        with self.path.open("wb") as file:
            file.write(envelope.header)
            for segment in segments:
                report_progress("Compressing", segment.run_offset / self._byte_count)
                file.write(segment.read())
            file.write(envelope.footer)


def get_file_container(suffix: str) -> gzipped.Container | None:
    """Return the container of a format whose suffix says whether the whole file is compressed."""
    return "gzip" if gzipped.is_gzipped(Path(suffix)) else None
