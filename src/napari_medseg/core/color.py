"""Images whose last axis holds color components."""

from typing import Any

import numpy as np

from .blocks.arrays import Array, get_chunks
from .blocks.regions import Region, create_full_region, list_block_regions
from .blocks.tasks import BlockInput, map_regions
from .blocks.views import index_lazily, transpose_lazily
from .image import Image


def from_rgb(data: Array, affine: Any = None, **metadata: Any) -> Image:
    """Convert an RGB or RGBA array to an `Image`: gray if its components are all equal, and else with 3 channels.

    `metadata` are further arguments of `Image`, where `axes` names the leading axes that `data` already has.
    """
    color_axis = len(data.shape) - 1
    all_pixels = (slice(None),) * color_axis
    gray = Image(index_lazily(data, (*all_pixels, 0)), affine, **metadata)
    regions = [region + create_full_region([3]) for region in list_block_regions(get_chunks(data)[:-1])]
    if all(map_regions(_is_gray, regions, BlockInput(data), stage="Checking colors")):
        return gray
    leading_count = len(gray.axes)
    order = [*range(leading_count), color_axis, *range(leading_count, color_axis)]
    channels = transpose_lazily(index_lazily(data, (*all_pixels, slice(3))), order)
    return gray.replace(data=channels, axes=(*gray.axes, "channel"))


def _is_gray(_region: Region, colors: Array) -> bool:
    return bool(np.all(colors[..., 1:] == colors[..., :1]))
