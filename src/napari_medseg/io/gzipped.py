"""gzip and zlib streams through ISA-L, which is several times faster than zlib."""

import io
import struct
import zlib
from collections.abc import Buffer, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

from isal import igzip, isal_zlib

Container = Literal["gzip", "zlib"]

MAX_COMPRESSION_RATIO = 1032
"""The limit of the deflate format."""

_LEVEL = 1
_INPUT_BUFFER_BYTES = 2**17
_STREAM_HEADERS = {"gzip": b"\x1f\x8b\x08\0\0\0\0\0\x04\xff", "zlib": b"\x78\x01"}
_FINAL_EMPTY_BLOCK = b"\x03\0"


def is_gzipped(path: Path) -> bool:
    return path.name.lower().endswith((".gz", ".mgz"))


def open_binary(path: Path) -> IO[bytes]:
    """Open a file for reading, and decompress it if its suffix says that it is compressed."""
    return igzip.open(path, "rb") if is_gzipped(path) else path.open("rb")


def open_stream(file: IO[bytes], container: Container) -> IO[bytes]:
    """Decompress the stream that starts at the current position of `file`."""
    return igzip.open(file, "rb") if container == "gzip" else io.BufferedReader(_ZlibReader(file))


class _ZlibReader(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._decompressor = isal_zlib.decompressobj(zlib.MAX_WBITS + 32)  # also accepts gzip, as MetaIO does

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer)
        while not self._decompressor.eof:
            compressed = self._decompressor.unconsumed_tail or self._file.read(_INPUT_BUFFER_BYTES)
            if data := self._decompressor.decompress(compressed, len(view)):
                view[: len(data)] = data
                return len(data)
            if not compressed and not self._decompressor.eof:
                raise EOFError
        return 0


@dataclass(frozen=True)
class Checksum:
    """The CRC-32 (gzip) or Adler-32 (zlib) of `byte_count` uncompressed bytes."""

    value: int
    byte_count: int


def compress_segment(data: Buffer, container: Container) -> tuple[bytes, Checksum]:
    """Compress `data` to deflate blocks that end on a byte boundary and refer to no earlier data.

    Such segments are compressed in parallel and concatenated into one ordinary stream, as pigz does.
    """
    compressor = isal_zlib.compressobj(_LEVEL, zlib.DEFLATED, -zlib.MAX_WBITS)
    compressed = compressor.compress(data) + compressor.flush(zlib.Z_SYNC_FLUSH)
    value = isal_zlib.crc32(data) if container == "gzip" else isal_zlib.adler32(data)
    return compressed, Checksum(value, memoryview(data).nbytes)


def create_stream_delimiters(checksums: Iterable[Checksum], container: Container) -> tuple[bytes, bytes]:
    """Return the bytes that precede and follow the concatenated segments with these checksums."""
    combine, value = (zlib.crc32_combine, 0) if container == "gzip" else (zlib.adler32_combine, 1)
    byte_count = 0
    for checksum in checksums:
        value = combine(value, checksum.value, checksum.byte_count)
        byte_count += checksum.byte_count
    trailer = struct.pack("<II", value, byte_count % 2**32) if container == "gzip" else struct.pack(">I", value)
    return _STREAM_HEADERS[container], _FINAL_EMPTY_BLOCK + trailer
