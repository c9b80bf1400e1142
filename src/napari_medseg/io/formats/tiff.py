"""TIFF, with the spacing that OME or ImageJ give it."""

import math
import struct
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
lazy import zarr

from ...core.affines import FloatArray, create_binning_affine
from ...core.blocks.arrays import Array
from ...core.blocks.views import index_lazily, transpose_lazily
from ...core.color import from_rgb
from ...core.errors import InputError
from ...core.image import Axis, Image, Unit
from ...core.progress import report_progress
from ...core.threads import get_thread_count
from .. import stores, units
from ..block_writer import BlockWriter, permute, transpose_writer
from ..dtypes import select_storage_dtype
from ..embedded_metadata import apply_metadata, parse_metadata, serialize_metadata
from ..errors import suppress_logging
from ..geometry import sort_leading_axes
from ..raw import RawLayout, check_file_size, open_array
from ..raw_writer import Envelope, RawWriter
from ..registry import ImageLoaders

_DESCRIPTION_TAG = 270
_METADATA_TAG = 65000
_IMAGEJ_DTYPES = (np.uint8, np.uint16, np.float32)
_IMAGEJ_UNITS = {"um": "micron", "angstrom": r"\u00C5"}
_IMAGEJ_SPACING_RANGE = (1e-4, 1e4)
"""ImageJ stores a spacing as a ratio of two 32-bit integers."""
_MAX_CLASSIC_FILE_BYTES = 2**32 - 2**28
_PAGE_HEADER_BYTES = 256
_UNNAMED_AXIS_CODES = "IQ"
_COLOR_PHOTOMETRICS = (tifffile.PHOTOMETRIC.RGB, tifffile.PHOTOMETRIC.YCBCR)


@dataclass(frozen=True)
class Calibration:
    unit: Unit | None
    spacing: FloatArray
    """Along z, y and x."""
    frame_seconds: float | None


def read(path: Path) -> Image | ImageLoaders:
    with _open_validated(path) as tiff:
        if len(tiff.series) == 1:
            return _read_series(path, tiff, 0)
        return {f"series {index + 1}": partial(_reopen_series, path, index) for index in range(len(tiff.series))}


def has_geometry_metadata(path: Path) -> bool:
    with suppress_logging("tifffile"), tifffile.TiffFile(path) as tiff:
        return _METADATA_TAG in tiff.pages.first.tags or _get_calibration(tiff, 0).unit is not None


def read_calibration(path: Path) -> Calibration:
    with _open_validated(path) as tiff:
        return _get_calibration(tiff, 0)


def read_plane(path: Path) -> NDArray[Any]:
    with _open_validated(path) as tiff:
        if tiff.series[0].axes not in ("YX", "YXS"):
            raise InputError(f"{path} is itself a stack, so its directory is not one; name the file instead.")
        return np.asarray(tiff.asarray())


@contextmanager
def _open_validated(path: Path) -> Iterator[Any]:
    """tifffile only logs damage, and continues with the pages that it has. Here that is an error."""
    with suppress_logging("tifffile"), tifffile.TiffFile(path) as tiff:
        if reason := _find_damage(tiff):
            raise InputError(f"{path} is truncated or damaged ({reason}); copy it again, with any companion files.")
        yield tiff


def _find_damage(tiff: Any) -> str | None:
    if not tiff.series:
        return "it has no pages"
    tiff.filehandle.seek(tiff.pages.next_page_offset)
    if tiff.filehandle.read(tiff.tiff.offsetsize) != struct.pack(tiff.tiff.offsetformat, 0):
        return f"its chain of pages breaks after page {len(tiff.pages)}"
    if not tiff.pages.first.description and _DESCRIPTION_TAG in _read_unparsed_tag_codes(tiff):
        return "its description is missing"
    series = tiff.series[0]
    expected_count = (tiff.imagej_metadata or {}).get("images", 1)
    if sum(each.size for each in tiff.series) < expected_count * math.prod(series.keyframe.shaped[1:4]):
        return f"it holds fewer than its {expected_count} images"
    return None


def _read_unparsed_tag_codes(tiff: Any) -> set[int]:
    """List the tags of the first page that tifffile dropped, because their values lie outside the file."""
    layout = tiff.tiff
    tiff.filehandle.seek(tiff.pages.first.offset)
    (tag_count,) = struct.unpack(layout.tagnoformat, tiff.filehandle.read(layout.tagnosize))
    entries = struct.iter_unpack(layout.tagheaderformat, tiff.filehandle.read(tag_count * layout.tagsize))
    return {code for code, *_ in entries if code not in tiff.pages.first.tags}


def _reopen_series(path: Path, series_index: int) -> Image:
    with _open_validated(path) as tiff:
        return _read_series(path, tiff, series_index)


def _read_series(path: Path, tiff: Any, series_index: int) -> Image:
    series = tiff.series[series_index]
    calibration = _get_calibration(tiff, series_index)
    order, axes = _arrange_axes(path, series.axes)
    spacing = calibration.spacing[len(axes) - len(order) :]
    levels: list[Image] = []
    for level_index in range(len(series.levels)):
        data = transpose_lazily(_read_level(path, tiff, series_index, level_index), order)
        factors = np.divide(levels[0].spatial_shape, data.shape[-len(spacing) :]) if levels else np.ones(len(spacing))
        affine = np.diag([*spacing, 1]) @ create_binning_affine(factors)
        levels.append(Image(data, affine, axes=axes, unit=calibration.unit, frame_seconds=calibration.frame_seconds))
    photometric = series.keyframe.photometric
    image = levels[0].replace(
        coarser=levels[1:], window=_get_window(tiff), inverted=photometric == tifffile.PHOTOMETRIC.MINISWHITE
    )
    if tag := tiff.pages.first.tags.get(_METADATA_TAG):
        # The header has no geometry but the spacing, which `apply_metadata` takes from `image`.
        return apply_metadata(image, parse_metadata(str(tag.value)))
    is_rgb = series.axes.endswith("S") and photometric in _COLOR_PHOTOMETRICS and "channel" not in axes[:-1]
    return _reduce_colors(image) if is_rgb else image


def _get_window(tiff: Any) -> tuple[float, float] | None:
    """ImageJ's display range, which with several channels is that of only one."""
    metadata = tiff.imagej_metadata or {}
    low, high = metadata.get("min", 0), metadata.get("max", 0)
    return (float(low), float(high)) if metadata.get("channels", 1) == 1 and low < high else None


def _reduce_colors(image: Image) -> Image:
    """Drop alpha, and the channel axis of a gray image. The coarsest level decides, so a large slide is not read."""
    channel_axis = image.axes.index("channel")
    coarsest = (image.coarser or [image])[-1]
    other_axes = [axis for axis in range(len(image.shape)) if axis != channel_axis]
    colors = transpose_lazily(coarsest.source, [*other_axes, channel_axis])
    gray_axes = image.axes[:channel_axis] + image.axes[channel_axis + 1 :]
    is_gray = from_rgb(colors, coarsest.affine, axes=gray_axes).axes == gray_axes
    key = (*[slice(None)] * channel_axis, 0 if is_gray else slice(3))
    return image.map_levels(
        lambda level: level.replace(data=index_lazily(level.source, key), axes=gray_axes if is_gray else image.axes)
    )


def _arrange_axes(path: Path, series_codes: str) -> tuple[list[int], list[Axis]]:
    """Return the order that puts the spatial axes last, and the names of the others, from tifffile's axis codes."""
    codes = list(series_codes)
    unnamed_axes = [axis for axis, code in enumerate(codes) if code in _UNNAMED_AXIS_CODES]
    if unnamed_axes and "Z" not in codes:
        codes[unnamed_axes[-1]] = "Z"
    spatial_axes = [codes.index(code) for code in "ZYX" if code in codes]
    leading_axes = [axis for axis in range(len(codes)) if axis not in spatial_axes]
    names: dict[int, Axis] = {}
    for axis in sorted(leading_axes, key=lambda axis: codes[axis] not in "TCS"):
        choices: tuple[Axis, ...] = ("channel", "image") if codes[axis] in "CS" else ("time", "channel", "image")
        if not (unused_names := [name for name in choices if name not in names.values()]):
            raise InputError(f"{path} has axes={series_codes}; save a subset with no more than TCZYX.")
        names[axis] = unused_names[0]
    return leading_axes + spatial_axes, [names[axis] for axis in leading_axes]


def _read_level(path: Path, tiff: Any, series_index: int, level_index: int) -> Array:
    level = tiff.series[series_index].levels[level_index]
    if level.dataoffset is not None and not level.is_multifile and level.dtype != bool:
        return open_array(RawLayout(path, level.dataoffset, level.shape, level.dtype.newbyteorder(tiff.byteorder)))
    if missing_count := sum(page is None for page in level.pages):
        raise InputError(f"{path} lacks {missing_count} of its planes; copy it again, with any companion files.")
    if not level.is_multifile:
        last_page = level.pages[-1]
        check_file_size(path, max(map(sum, zip(last_page.dataoffsets, last_page.databytecounts, strict=True))))
    if not stores.is_below_lazy_threshold(level.shape, level.dtype):
        return stores.load_or_cache(stores.Store(path, partial(_open_store, path, series_index, level_index)))
    report_progress("Reading")
    return level.asarray(maxworkers=get_thread_count())


def _open_store(path: Path, series_index: int, level_index: int) -> Array:
    tiff = tifffile.TiffFile(stores.ReopeningFile(path))  # type: ignore[arg-type]
    series = tiff.series[series_index]
    # The thousands of strips of a plane would each cost more to fetch than to decode.
    is_chunked_by_page = not series.keyframe.is_tiled and series.keyframe.nbytes < stores.LAZY_BYTES
    store = series.aszarr(level=level_index, chunkmode="page" if is_chunked_by_page else None)
    array = zarr.open_array(store, mode="r")
    weakref.finalize(array, tiff.close)
    return array


def _get_calibration(tiff: Any, series_index: int) -> Calibration:
    sizes: list[Any] = [None] * 3
    unit_names: list[Any] = [None] * 3
    frame_seconds = None
    if tiff.is_ome:
        images = tifffile.xml2dict(tiff.ome_metadata)["OME"].get("Image", [])
        images = images if isinstance(images, list) else [images]
        pixels = images[series_index]["Pixels"] if series_index < len(images) else {}
        sizes = [pixels.get(f"PhysicalSize{axis}") for axis in "ZYX"]
        unit_names = [
            pixels.get(f"PhysicalSize{axis}") and pixels.get(f"PhysicalSize{axis}Unit", "µm") for axis in "ZYX"
        ]
        frame_seconds = units.convert_to_seconds(pixels.get("TimeIncrement"), pixels.get("TimeIncrementUnit", "s"))
    elif metadata := tiff.imagej_metadata:
        resolutions = [tiff.pages.first.tags.valueof(f"{axis}Resolution", (1, 1)) for axis in "YX"]
        sizes = [abs(metadata.get("spacing", 1)), *(count and length / count for count, length in resolutions)]
        unit_names = [metadata.get(key, metadata.get("unit")) for key in ("zunit", "yunit", "unit")]
        frame_seconds = units.convert_to_seconds(metadata.get("finterval"), metadata.get("tunit", "sec"))
    unit, factors = units.find_common_unit(unit_names)
    spacing = np.array([float(size or 0) for size in sizes]) * factors
    return Calibration(unit, np.where(spacing > 0, spacing, spacing[-1] or 1), frame_seconds)


def create_writer(path: Path, suffix: str, image: Image, block_shape: tuple[int, ...]) -> BlockWriter:
    """Write ImageJ's variant, which Fiji opens with no plugin, wherever it can hold the image, and otherwise OME's."""
    dtype = select_storage_dtype(image.dtype)
    if dtype.kind in "iu" and dtype.itemsize == 8:  # neither variant has 64-bit integers
        dtype = np.dtype(f"{dtype.kind}4")
    axis_order, codes = _select_axis_codes(image)
    stored_shape = permute(image.shape, axis_order)
    header_shape = stored_shape
    if len(stored_shape) > len(codes):
        header_shape = (stored_shape[0], math.prod(stored_shape[1 : -image.ndim]), *image.spatial_shape)
    page_bytes = math.prod(image.shape[-2:]) * dtype.itemsize + _PAGE_HEADER_BYTES
    is_bigtiff = math.prod(image.shape[:-2]) * page_bytes > _MAX_CLASSIC_FILE_BYTES
    if not is_bigtiff and not suffix.startswith(".ome") and _fits_imagej(image, dtype, codes):
        options = _create_imagej_options(image)
    else:
        options = _create_ome_options(image) | {"bigtiff": is_bigtiff}
    options["metadata"] = {"axes": codes} | {key: value for key, value in options["metadata"].items() if value}
    text = serialize_metadata(image, header_geometry=(), axis_order=axis_order)
    data_range = tifffile.imwrite(
        path,
        shape=header_shape,
        dtype=dtype,
        photometric="minisblack",
        extratags=[(_METADATA_TAG, "s", 0, text, True)],
        returnoffset=True,
        **options,
    )
    assert data_range is not None
    writer = RawWriter(path, stored_shape, dtype, permute(block_shape, axis_order), offset=data_range[0])
    return transpose_writer(writer.bind(Envelope(b"")), axis_order)


def _select_axis_codes(image: Image) -> tuple[list[int], str]:
    """Return the stored order of the axes, and their codes. Leading axes after the first are merged into C."""
    spatial_codes = "ZYX"[-image.ndim :]
    order = [*sort_leading_axes(image.axes), *range(len(image.axes), len(image.shape))]
    if image.axes == ("image",) and image.ndim == 2:
        return order, "ZYX"
    if len(image.axes) == 1:
        return order, ("C" if image.axes[0] in ("channel", "class") else "T") + spatial_codes
    return order, ("TC" if image.axes else "") + spatial_codes


def _fits_imagej(image: Image, dtype: np.dtype[Any], codes: str) -> bool:
    min_spacing, max_spacing = _IMAGEJ_SPACING_RANGE
    return bool(
        dtype in _IMAGEJ_DTYPES
        and image.shape[-1] > 1  # or tifffile takes the last axis for the samples of a pixel
        and "CZ" not in codes  # ImageJ interleaves channels within slices
        and min_spacing < image.spacing.min() <= image.spacing.max() < max_spacing
    )


def _create_imagej_options(image: Image) -> dict[str, Any]:
    spacing = image.spacing.tolist()
    metadata = {
        "unit": image.unit and _IMAGEJ_UNITS.get(image.unit, image.unit),
        "finterval": image.frame_seconds,
        "spacing": spacing[0] if image.ndim == 3 else None,
    }
    return {"imagej": True, "resolution": (1 / spacing[-1], 1 / spacing[-2]), "metadata": metadata}


def _create_ome_options(image: Image) -> dict[str, Any]:
    metadata: dict[str, Any] = {"TimeIncrement": image.frame_seconds}
    if image.unit or (image.spacing != 1).any():
        for axis, step in zip("XYZ", reversed(image.spacing.tolist()), strict=False):
            metadata[f"PhysicalSize{axis}"] = step
            metadata[f"PhysicalSize{axis}Unit"] = units.OME_TIFF_NAMES[image.unit] if image.unit else "pixel"
    return {"ome": True, "metadata": metadata}
