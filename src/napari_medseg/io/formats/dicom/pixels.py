"""The pixel values of one DICOM file, after the modality transformation (PS3.3 C.11.1)."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import encaps, pixels, uid
lazy import imagecodecs

from ....core.errors import InputError
from ...gzipped import MAX_COMPRESSION_RATIO
from ...raw import check_file_size
from .attributes import FrameAttributes, list_frame_attributes, read_dataset
from .tiles import read_tiling

_PIXEL_DATA_KEYWORDS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_TRANSFORMATION = "PixelValueTransformationSequence"
_MAX_RLE_RATIO = 64
"""Two bytes encode a run of at most 128 (PS3.5 G.3.1)."""
_MAX_UNVERIFIED_BYTES = 2**26
"""A JPEG frame has no maximum compression ratio, so one that claims more than this is decoded to verify the claim."""


def has_pixel_data(path: Path, dataset: Any) -> bool:
    """False for a report, a DICOMDIR and the like. Raises for an image whose file cannot hold its pixels."""
    keyword = next((keyword for keyword in _PIXEL_DATA_KEYWORDS if keyword in dataset), None)
    if keyword is None:
        sop_class = dataset.file_meta.get("MediaStorageSOPClassUID") or dataset.get("SOPClassUID")
        if sop_class is None or "Image Storage" in sop_class.name:
            raise InputError(f"{path} is truncated or damaged: it has no pixel data. Copy it again, or remove it.")
        return False
    syntax = dataset.file_meta.TransferSyntaxUID
    expected_bytes = pixels.utils.get_expected_length(dataset)
    if syntax.is_deflated or syntax == uid.RLELossless:
        check_file_size(path, expected_bytes, MAX_COMPRESSION_RATIO if syntax.is_deflated else _MAX_RLE_RATIO)
    elif not syntax.is_compressed:
        element = dataset.get_item(keyword, keep_deferred=True)
        check_file_size(path, element.value_tell + expected_bytes)
    elif expected_bytes > _MAX_UNVERIFIED_BYTES:
        _decode_jpeg_frame(path, dataset, next(_split_frames(dataset)))
    return True


def get_plane_shape(dataset: Any) -> tuple[int, ...]:
    is_color = dataset.get("SamplesPerPixel", 1) > 1 or _has_palette(dataset)
    return (int(dataset.Rows), int(dataset.Columns), *[3] * is_color)


def get_value_dtype(dataset: Any, frames: Sequence[FrameAttributes]) -> np.dtype[Any]:
    """Return the stored type, the smallest signed one if integers are only shifted, as in CT, or else a float."""
    if _has_palette(dataset):
        return np.dtype(f"u{dataset.RedPaletteColorLookupTableDescriptor[2] // 8}")
    if any(_find_lut_holder(frame) is not None for frame in frames):
        return np.dtype(np.uint16)
    stored = pixels.utils.pixel_dtype(dataset, as_float="PixelData" not in dataset).newbyteorder("=")
    rescales = set(map(_get_rescale, frames))
    if rescales == {(1, 0)}:
        return np.dtype(stored)
    if stored.kind == "f" or any(slope != 1 or intercept % 1 for slope, intercept in rescales):
        return np.result_type(stored, np.float32)
    bit_count = int(dataset.BitsStored)
    low = -(2 ** (bit_count - 1)) if stored.kind == "i" else 0
    limits = [int(intercept) + limit for _, intercept in rescales for limit in (low, low + 2**bit_count - 1)]
    return np.result_type(np.int16, *(np.min_scalar_type(min(limit, ~limit)) for limit in limits))


def decode_planes(path: Path) -> NDArray[Any]:
    """Return all planes of a file, shape (plane_count, rows, columns) or, in color, (plane_count, rows, columns, 3)."""
    dataset = read_dataset(path)
    frames = list_frame_attributes(path, dataset)
    syntax = dataset.file_meta.TransferSyntaxUID
    if syntax.is_compressed and syntax != uid.RLELossless:
        stored = np.stack([_decode_jpeg_frame(path, dataset, frame) for frame in _split_frames(dataset)])
    else:
        stored = dataset.pixel_array
    if _has_palette(dataset):
        stored = pixels.apply_color_lut(stored, dataset)
    stored = stored.reshape(len(frames), *get_plane_shape(dataset))
    values = np.empty(stored.shape, get_value_dtype(dataset, frames))
    for index, frame in enumerate(frames):
        values[index] = _apply_modality_transformation(stored[index], frame)
    tiling = read_tiling(path, dataset)
    return values if tiling is None else values.ravel()[tiling.pixel_indices]


def _has_palette(dataset: Any) -> bool:
    return bool(dataset.get("PhotometricInterpretation") == "PALETTE COLOR")


def _find_lut_holder(frame: FrameAttributes) -> Any:
    holders = [*frame.list_items(_TRANSFORMATION), frame.dataset]
    return next((holder for holder in holders if holder.get("ModalityLUTSequence")), None)


def _get_rescale(frame: FrameAttributes) -> tuple[float, float]:
    slope = frame.get_number("RescaleSlope", _TRANSFORMATION) or frame.get_number("DoseGridScaling") or 1.0
    return slope, frame.get_number("RescaleIntercept", _TRANSFORMATION) or 0.0


def _apply_modality_transformation(stored: NDArray[Any], frame: FrameAttributes) -> NDArray[Any]:
    if (holder := _find_lut_holder(frame)) is not None:
        # pydicom subtracts the first mapped value in the type of the array, which could overflow.
        return pixels.apply_modality_lut(stored.astype(np.int64), holder)
    slope, intercept = _get_rescale(frame)
    return stored if (slope, intercept) == (1, 0) else stored * slope + intercept


def _split_frames(dataset: Any) -> Any:
    return encaps.generate_frames(dataset.PixelData, number_of_frames=int(dataset.get("NumberOfFrames") or 1))


def _decode_jpeg_frame(path: Path, dataset: Any, encoded: bytes) -> NDArray[Any]:
    """Decode with imagecodecs, since pydicom needs further packages for JPEG-LS and lossless JPEG."""
    syntax = dataset.file_meta.TransferSyntaxUID
    is_ybr = dataset.PhotometricInterpretation in ("YBR_FULL", "YBR_FULL_422")
    decoded: NDArray[Any]
    if syntax in uid.JPEG2000TransferSyntaxes:
        decoded = imagecodecs.jpeg2k_decode(encoded)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        decoded = imagecodecs.jpegls_decode(encoded)
    elif syntax in uid.JPEGTransferSyntaxes:
        # The DICOM header, not the JPEG markers, gives the color space (PS3.5 8.2.1).
        color_space = None if dataset.SamplesPerPixel == 1 else "YCBCR" if is_ybr else "RGB"
        decoded = imagecodecs.jpeg_decode(encoded, colorspace=color_space, outcolorspace=color_space)
    else:
        raise InputError(f"{path} has the transfer syntax {syntax.name!r}; export it uncompressed or as JPEG.")
    shape = (dataset.Rows, dataset.Columns, dataset.SamplesPerPixel)
    if decoded.size != math.prod(shape):
        raise InputError(f"{path} holds a frame of shape {decoded.shape}, and its header has {shape}; copy it again.")
    if is_ybr:
        return pixels.convert_color_space(decoded, "YBR_FULL", "RGB")
    # Most codecs know only unsigned samples, so the sign bit is extended here.
    stored = decoded.astype(pixels.utils.pixel_dtype(dataset))
    unused_bit_count = 8 * stored.itemsize - dataset.BitsStored
    return np.asarray((stored << unused_bit_count) >> unused_bit_count)
