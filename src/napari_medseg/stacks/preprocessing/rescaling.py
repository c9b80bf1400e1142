"""Bringing images with different pixel sizes to one."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.blocks.regions import Region
from ...core.errors import InputError
from ...core.image import Image
from ..batches import map_images
from ..parameters import PREPROCESSING

_LANCZOS_LOBES = 4
_MAX_ZOOM = 8


def rescale_stack(stack: Image, pixel_sizes: NDArray[np.float64] | None, pixel_size: float | None) -> Image:
    """Return `stack` lazily magnified about pixel `box // 2`, from each image's own pixel size to `pixel_size`."""
    if pixel_sizes is None or pixel_size is None or stack.ndim != 2:
        return stack
    zooms = pixel_sizes / pixel_size
    if np.abs(zooms - 1).max() <= PREPROCESSING.pixel_size_tolerance:
        return stack
    if not 1 / _MAX_ZOOM <= zooms.min() <= zooms.max() <= _MAX_ZOOM:
        raise InputError(
            f"The pixel sizes, {pixel_sizes.min():g} to {pixel_sizes.max():g} angstroms, differ from {pixel_size:g} by "
            f"more than a factor of {_MAX_ZOOM}; correct rlnImagePixelSize, or classify the optics groups separately."
        )
    return stack.replace(data=map_images(partial(_zoom_images, zooms), stack, "Rescaling the images"))


def _zoom_images(zooms: NDArray[np.float64], region: Region, images: NDArray[Any]) -> NDArray[np.float32]:
    """Resample by Lanczos interpolation. What lies outside an image takes its mean."""
    values = images.astype(np.float32)
    for zoom in np.unique(zooms[region[0]]):
        if abs(zoom - 1) > PREPROCESSING.pixel_size_tolerance:
            indices = np.flatnonzero(zooms[region[0]] == zoom)
            means = values[indices].mean(axis=(-2, -1), keepdims=True)
            rows, columns = (_create_zoom_matrix(length, zoom) for length in images.shape[-2:])
            with np.errstate(invalid="ignore"):  # an image that is not finite stays so
                values[indices] = rows @ (values[indices] - means) @ columns.T + means
    return values


def _create_zoom_matrix(length: int, zoom: float) -> NDArray[np.float32]:
    offsets = np.arange(length) - length // 2
    bandwidth = min(zoom, 1)  # shrinking must not alias
    distances = bandwidth * (offsets[:, None] / zoom - offsets)
    window = np.sinc(distances / _LANCZOS_LOBES) * (np.abs(distances) < _LANCZOS_LOBES)
    return np.asarray(bandwidth * np.sinc(distances) * window, np.float32)
