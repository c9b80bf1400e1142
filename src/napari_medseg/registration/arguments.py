"""Interpreting the axes of plain arrays."""

import numpy as np

from ..core.blocks.arrays import Array, read_region
from ..core.color import from_rgb
from ..core.image import Image, as_image


def interpret_color(image: Image | Array, argument_name: str) -> Image:
    """Wrap a plain array as an `Image`, taking a last axis of length 3 or 4 for RGB or RGBA, as napari does."""
    shape: tuple[int, ...] = () if isinstance(image, Image) else getattr(image, "shape", ())
    if len(shape) in (3, 4) and shape[-1] in (3, 4) and min(shape[-3:-1]) > 4:
        return from_rgb(image)
    return as_image(image, argument_name)


def interpret_arrays(fixed: Image | Array, moving: Image | Array, may_be_series: bool) -> tuple[Image, Image]:
    """Wrap both arguments of `register`.

    One 3D array without geometry, given as both, is a time series of 2D frames: a volume needs no registration to
    itself.
    """
    images = interpret_color(fixed, "fixed"), interpret_color(moving, "moving")
    first, second = images
    has_geometry = first.unit is not None or not np.array_equal(first.affine, np.eye(4))
    is_plain_volume = not has_geometry and "time" not in first.axes and first.shape[-3] > 1
    if may_be_series and is_plain_volume and is_same_image(first, second):
        series = first.replace(affine=np.eye(3), axes=(*first.axes, "time"))
        return series, series
    return images


def is_same_image(first: Image, second: Image) -> bool:
    """Whether two images have the same geometry and values. Of a lazy image, one plane is compared."""
    if (first.shape, first.axes, first.unit) != (second.shape, second.axes, second.unit):
        return False
    if not np.array_equal(first.affine, second.affine):
        return False
    if first.source is second.source:
        return True
    region = tuple(slice(0, length) for length in first.shape)
    plane = (*(slice(length // 2, length // 2 + 1) for length in first.shape[:-2]), *region[-2:])
    is_lazy = first.lazy or second.lazy
    first_values, second_values = (read_region(image.source, plane if is_lazy else region) for image in (first, second))
    is_informative = not is_lazy or first_values.min() != first_values.max()
    return is_informative and np.array_equal(first_values, second_values, equal_nan=True)
