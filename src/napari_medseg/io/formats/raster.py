"""PNG and JPEG, alone, or a directory of them or of TIFF slices as one stack."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import imagecodecs
lazy from PIL.Image import open as open_with_pillow

from ...core.color import from_rgb
from ...core.image import Image
from ..errors import suppress_logging
from ..planes import PlaneArray
from ..registry import TIFF, find_slice_files, get_natural_sort_key, get_suffix
from ..stores import load_or_cache


def read(path: Path) -> Image:
    paths = list_source_files(path)
    first_plane = _decode_file(paths[0])[0]
    affine = np.eye(4)
    unit = None
    if get_suffix(paths[0]) in TIFF.suffixes:
        calibration = TIFF.module.read_calibration(paths[0])
        affine = np.diag([*calibration.spacing, 1])
        unit = calibration.unit
    if len(paths) == 1:
        return (from_rgb if first_plane.ndim == 3 else Image)(first_plane, affine[1:, 1:], unit=unit)
    sources = [(slice_path, 0) for slice_path in paths]
    data = load_or_cache(PlaneArray(_decode_file, sources, (len(paths),), first_plane.shape, first_plane.dtype))
    if first_plane.ndim == 2:
        return Image(data, affine, unit=unit)
    image = from_rgb(data, affine[1:, 1:], axes=("image",), unit=unit)
    return image if "channel" in image.axes else Image(image.source, affine, unit=unit)


def list_source_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(find_slice_files(path), key=lambda file: get_natural_sort_key(file.name.lower()))


def _decode_file(path: Path) -> NDArray[Any]:
    """Return shape (1, y, x), or (1, y, x, color)."""
    if get_suffix(path) in TIFF.suffixes:
        pixels: NDArray[Any] = TIFF.module.read_plane(path)
    elif imagecodecs.png_check(content := path.read_bytes()):
        with suppress_logging("imagecodecs"):
            pixels = imagecodecs.png_decode(content)  # Pillow reduces 16-bit color to 8 bits
    else:
        with open_with_pillow(io.BytesIO(content)) as file:
            pixels = np.array(file.convert("RGB") if file.mode in ("CMYK", "P") else file)
    is_gray_with_alpha = pixels.shape[2:] == (2,)
    return (pixels[..., 0] if is_gray_with_alpha else pixels)[None]
