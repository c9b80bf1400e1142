"""The result of `estimate_illumination`."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.blocks.arrays import Array, get_chunks
from ...core.blocks.computed import ComputedArray
from ...core.blocks.regions import Region
from ...core.blocks.tasks import BlockInput
from ...core.errors import InputError
from ...core.image import Image
from ..arrays import Float32Array, Float64Array
from .tiles import as_tile_image, get_channel_axis, get_tile_shape


@dataclass(frozen=True, eq=False)
class Illumination:
    """The illumination that many images share: `image = offset + field * signal`.

    Attributes
    ----------
    field
        ([channel,] y, x), with a mean of 1.
    offset
        ([channel],): the camera's dark level, in the unit of the images.
    """

    field: Image
    offset: Float64Array

    def apply(self, image: Image | Array) -> Image:
        """Return `(image - offset) / field + offset` as float32, lazily for lazy input.

        Parameters
        ----------
        image
            Any number of tiles, frames or slices, whose channels and last two axes match `field`.
        """
        image = as_tile_image(image, "image").create_snapshot()
        if (tile_shape := get_tile_shape(image)) != get_tile_shape(self.field):
            raise InputError(
                f"image has tiles of (channel, y, x) shape {tile_shape}, but the illumination field has "
                f"{get_tile_shape(self.field)}; give images from the same camera setting."
            )
        field = np.asarray(self.field.data, np.float32).reshape(tile_shape)
        offsets = np.reshape(self.offset, (-1, 1, 1)).astype(np.float32)
        corrected = ComputedArray(
            partial(_correct_block, field, offsets, get_channel_axis(image)),
            BlockInput(image.source),
            shape=image.shape,
            dtype=np.float32,
            chunks=get_chunks(image.source),
            stage="Correcting the illumination",
        )
        return image.with_data(corrected)

    def to_image(self) -> Image:
        """Stack the field and the offset along a leading axis, as one image for `write`."""
        field = np.asarray(self.field.data, np.float32)
        offset = np.broadcast_to(self.offset[..., None, None], field.shape)
        return self.field.with_data(np.stack([field, offset], dtype=np.float32), axes=("image", *self.field.axes))

    @classmethod
    def from_image(cls, image: Image) -> Illumination:
        """Invert `to_image`, as for a file that `read` has opened."""
        remedy = "give a file that was written from Illumination.to_image()"
        if image.ndim != 2 or image.axes not in (("image",), ("image", "channel")) or image.shape[0] != 2:
            raise InputError(f"image.shape={image.shape} and image.axes={image.axes} are no illumination; {remedy}.")
        field, offset = np.asarray(image.data, np.float32)
        if not ((field > 0) & (field < np.inf) & (offset == offset[..., :1, :1])).all():
            raise InputError(f"image does not hold a positive field and a constant offset; {remedy}.")
        return cls(image.with_data(field, axes=image.axes[1:]), np.asarray(offset[..., 0, 0], float))


def _correct_block(
    field: Float32Array, offsets: Float32Array, channel_axis: int | None, region: Region, block: NDArray[Any]
) -> Float32Array:
    channels = slice(None) if channel_axis is None else region[channel_axis]
    corrected = block.astype(np.float32)
    view = corrected[..., None, :, :] if channel_axis is None else np.moveaxis(corrected, channel_axis, -3)
    view -= offsets[channels]
    view /= field[channels, *region[-2:]]
    view += offsets[channels]
    return corrected
