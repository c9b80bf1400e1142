"""Reading any image as a collection of 2D tiles."""

from collections.abc import Sequence

import numpy as np

from ...core.affines import from_matvec
from ...core.blocks.arrays import Array
from ...core.blocks.views import index_lazily
from ...core.errors import InputError
from ...core.image import Axis, Image, as_image
from ..inputs import interpret_color_axis
from ..parameters import INPUT


def as_tile_image(image: Image | Array, argument_name: str) -> Image:
    """Wrap a plain array, whose last axis may hold RGB components."""
    return image if isinstance(image, Image) else interpret_color_axis(as_image(image, argument_name), None)


def get_tile_shape(image: Image) -> tuple[int, ...]:
    """Return (channel, y, x)."""
    return (image.get_axis_length("channel"), *image.shape[-2:])


def select_tiles(images: Image | Array | Sequence[Image | Array], max_count: int) -> list[Image]:
    """Lazily select the (y, x) planes of `images`, each with all channels. Beyond `max_count`, a seeded subset."""
    if isinstance(images, list | tuple):
        sources = [as_tile_image(image, f"images[{index}]") for index, image in enumerate(images)]
    else:
        sources = [as_tile_image(images, "images")]
    if not sources:
        raise InputError("images is empty; give at least one image.")
    tile_shape = get_tile_shape(sources[0])
    if tile_shape[0] > INPUT.max_channel_count:
        raise InputError(f"images has {tile_shape[0]} channels; choose at most {INPUT.max_channel_count} of them.")
    if min(tile_shape[1:]) < INPUT.min_tile_length:
        raise InputError(
            f"images has tiles of shape {tile_shape[1:]}; give tiles of at least {INPUT.min_tile_length} pixels along "
            "each of the last two axes."
        )
    for index, source in enumerate(sources):
        if get_tile_shape(source) != tile_shape:
            raise InputError(
                f"images[{index}] has tiles of (channel, y, x) shape {get_tile_shape(source)}, but images[0] has "
                f"{tile_shape}; give images from one camera setting."
            )
    ends = np.cumsum([np.prod(_get_plane_counts(source), dtype=int) for source in sources])
    tile_indices = np.sort(np.random.default_rng(0).choice(ends[-1], min(ends[-1], max_count), replace=False))
    starts = np.r_[0, ends]
    return [
        _get_tile(sources[source_index], int(tile_index - starts[source_index]))
        for tile_index, source_index in zip(tile_indices, np.searchsorted(ends, tile_indices, "right"), strict=True)
    ]


def get_channel_axis(image: Image) -> int | None:
    return image.axes.index("channel") if "channel" in image.axes else None


def _get_plane_counts(image: Image) -> list[int]:
    return [1 if axis == get_channel_axis(image) else length for axis, length in enumerate(image.shape[:-2])]


def _get_tile(image: Image, tile_index: int) -> Image:
    channel_axis = get_channel_axis(image)
    indices = np.unravel_index(tile_index, _get_plane_counts(image))
    key = tuple(slice(None) if axis == channel_axis else int(index) for axis, index in enumerate(indices))
    affine = image.affine if image.ndim == 2 else from_matvec(np.diag(image.spacing[-2:]), np.zeros(2))
    axes: tuple[Axis, ...] = () if channel_axis is None else ("channel",)
    return Image(index_lazily(image.source, key), affine, axes=axes, unit=image.unit)
