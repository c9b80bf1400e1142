"""Images that a bundle refers to instead of holding them."""

import os
import warnings
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ...core.blocks.arrays import read_region
from ...core.errors import InputError
from ...core.image import Image
from ..reading import read

_SAMPLE_SIDE = 32
"""The side of the central block whose checksum tells an image from another of the same name and shape."""


def create_reference(bundle_path: Path, source: Path, series: str | None, image: Image) -> dict[str, Any]:
    """Describe the file `source`, which holds the values of `image`, so that it is found after either file moves."""
    paths = [source.as_posix()]
    with suppress(ValueError):  # there is no relative path between two Windows drives
        paths.insert(0, Path(os.path.relpath(source, bundle_path.parent)).as_posix())
    return {"paths": paths, "series": series, "shape": image.shape, "checksum": _compute_checksum(image)}


def open_reference(bundle_path: Path, reference: dict[str, Any]) -> tuple[Path, Image]:
    """Return the path and the image that `create_reference` described."""
    paths = dict.fromkeys(Path(os.path.normpath(bundle_path.parent / path)) for path in reference["paths"])
    modified = None
    for path in filter(Path.exists, paths):
        image = read(path, series=reference["series"])
        if image.shape == tuple(reference["shape"]):
            if _compute_checksum(image) == reference["checksum"]:
                return path, image
            modified = modified or (path, image)
    if modified is None:
        raise InputError(
            f"There is no image of shape {tuple(reference['shape'])} at {' or '.join(map(str, paths))}; restore it."
        )
    warnings.warn(f"{modified[0]} has been modified since {bundle_path} was saved.", stacklevel=2)
    return modified


def _compute_checksum(image: Image) -> int:
    center = [slice(length // 2, min(length // 2 + _SAMPLE_SIDE, length)) for length in image.spatial_shape]
    sample = read_region(image.source, (*[slice(0, 1)] * len(image.axes), *center))
    return zlib.crc32(np.ascontiguousarray(sample, "<f8"))
