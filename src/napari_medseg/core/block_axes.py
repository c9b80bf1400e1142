"""Sharing one block grid among the results of a job, of which only some have a class or channel axis."""

from collections.abc import Sequence

from .blocks.regions import Region, create_full_region
from .image import Axis

_UNCHUNKED_AXES = ("class", "channel")
"""A job computes all entries of these axes for a voxel at once."""


def drop_unchunked_axes[Item](axes: Sequence[Axis], per_axis: Sequence[Item]) -> tuple[Item, ...]:
    """From one entry per image axis, keep those of the axes that are split into blocks."""
    names = (*axes, *[None] * len(per_axis))
    return tuple(entry for name, entry in zip(names, per_axis, strict=False) if name not in _UNCHUNKED_AXES)


def restore_unchunked_axes[Item](
    axes: Sequence[Axis], per_chunked_axis: Sequence[Item], defaults: Sequence[Item]
) -> tuple[Item, ...]:
    """Invert `drop_unchunked_axes`. The unchunked axes take their entries from `defaults`."""
    names = (*axes, *[None] * len(defaults))
    entries = iter(per_chunked_axis)
    return tuple(
        default if name in _UNCHUNKED_AXES else next(entries) for name, default in zip(names, defaults, strict=False)
    )


def get_image_region(axes: Sequence[Axis], shape: Sequence[int], block_region: Region) -> Region:
    """Extend a region of the block grid over the unchunked axes of an image."""
    return restore_unchunked_axes(axes, block_region, create_full_region(shape))
