"""FreeSurfer's MGH and MGZ."""

import io
import math
from pathlib import Path

import nibabel as nib
import numpy as np

from ...core.image import Image
from .. import gzipped
from ..block_writer import BlockWriter
from ..dtypes import select_storage_dtype
from ..errors import suppress_logging
from ..geometry import get_volume_shape, to_ras
from ..raw_writer import Envelope, RawWriter, get_file_container
from .nifti import convert_proxy


def read(path: Path) -> Image:
    with gzipped.open_binary(path) as file, suppress_logging("nibabel.global"):
        volume = nib.MGHImage.from_stream(file)  # type: ignore[arg-type]
    image = convert_proxy(volume, path)
    milliseconds = float(volume.header["tr"])
    return image.replace(frame_seconds=milliseconds / 1000) if image.axes and milliseconds > 0 else image


def create_writer(path: Path, suffix: str, image: Image, block_shape: tuple[int, ...]) -> BlockWriter:
    shape = get_volume_shape(image)
    shape = (math.prod(shape[:-3]), *shape[-3:]) if len(shape) > 4 else shape
    dtype = select_storage_dtype(image.dtype, ["u1", "i2", "i4", "f4"])
    header = nib.MGHImage(np.broadcast_to(dtype.type(0), shape[::-1]), to_ras(image.in_unit("mm").affine)).header
    header["tr"] = 1000 * (image.frame_seconds or 0)
    header.writehdr_to(buffer := io.BytesIO())
    header_bytes = buffer.getvalue()
    offset = header.get_data_offset()
    envelope = Envelope(header_bytes.ljust(offset, b"\0"), footer=header.binaryblock[len(header_bytes) :])
    writer = RawWriter(path, image.shape, header.get_data_dtype(), block_shape, offset, get_file_container(suffix))
    return writer.bind(envelope)
