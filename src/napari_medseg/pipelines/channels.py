"""Bringing the scans of one subject onto one grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..core.errors import InputError
from ..core.image import Image, as_image
from ..core.quality import Quality
from ..registration import Linear, Transform, register, resample_image
from .volumes import cast_to_float32


@dataclass(frozen=True)
class RigidAlignment:
    """A transform from the world of a fixed image to that of a moving one."""

    transform: Transform
    quality: Quality

    @classmethod
    def from_identity(cls, image: Image) -> RigidAlignment:
        return cls(Linear(np.eye(image.ndim + 1), image.unit), Quality())

    @classmethod
    def from_images(cls, fixed: Image, moving: Image) -> RigidAlignment:
        registration = register(fixed, moving)
        return cls(registration.transform, registration.quality)


def align_channels(images: Sequence[Image]) -> list[Image]:
    """Rigidly register to the first image each other one that does not share its grid.

    Returns
    -------
    list of Image
        On the grid of the first. Resampled ones are float32, and NaN where they have no data, which `segment` skips.
    """
    channels = [as_image(image, f"images[{index}]") for index, image in enumerate(images)]
    aligned = []
    for index, (channel, alignment) in enumerate(zip(channels, register_channels(channels), strict=True)):
        if not alignment.quality.ok:
            raise InputError(
                f"images[{index}] could not be registered to images[0]. {alignment.quality.reasons[0]} "
                "Register it yourself, with landmarks if needed, and give the resampled image."
            )
        aligned.append(resample_channel(channel, alignment.transform, channels[0]))
    return aligned


def register_channels(channels: Sequence[Image]) -> list[RigidAlignment]:
    """Channels that share the grid of the first are taken to be aligned with it already."""
    return [
        RigidAlignment.from_identity(channels[0])
        if channels[0].shares_grid(channel)
        else RigidAlignment.from_images(channels[0], channel)
        for channel in channels
    ]


def resample_channel(channel: Image, transform: Transform, grid: Image) -> Image:
    """Interpolate cubically, since the blur of linear interpolation changes the volumes of the classes."""
    is_identity = isinstance(transform, Linear) and np.array_equal(transform.matrix, np.eye(grid.ndim + 1))
    if is_identity and grid.shares_grid(channel):
        return channel
    return resample_image([transform], cast_to_float32(channel), grid, "cubic", np.nan)
