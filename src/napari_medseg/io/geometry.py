"""Between the coordinate systems of files, which put x first, and our world of (superior, posterior, left)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.affines import FloatArray, embed_in_3d
from ..core.image import Axis, Image

_RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])


def reverse_axes(affine: FloatArray) -> FloatArray:
    """Reverse the axis order of both spaces of a mapping, which converts between our affines and ITK's."""
    order = [*reversed(range(len(affine) - 1)), len(affine) - 1]
    return affine[np.ix_(order, order)]


def from_ras(index_to_ras: NDArray[Any]) -> FloatArray:
    return reverse_axes(_RAS_TO_LPS @ index_to_ras)


def to_ras(index_to_world: FloatArray) -> FloatArray:
    return _RAS_TO_LPS @ reverse_axes(to_volume_affine(index_to_world))


def to_volume_affine(affine: FloatArray) -> FloatArray:
    """Make a 2D affine that of the axial plane through the origin, one pixel thick. A 3D one is copied."""
    return embed_in_3d(affine, float(np.linalg.norm(affine[:-1, -2])))


def is_planar(affine: FloatArray) -> bool:
    """Whether the first slice of a 3D grid is the axial plane through the origin, so that a 2D affine describes it."""
    return not affine[0, 1:].any()


def get_volume_shape(image: Image) -> tuple[int, ...]:
    """Return the shape in a format that always has 3 spatial axes. A stack of 2D images takes the third."""
    if image.ndim == 3 or image.axes == ("image",):
        return image.shape
    return (*image.shape[:-2], 1, *image.shape[-2:])


def sort_leading_axes(axes: Sequence[Axis]) -> list[int]:
    """Order the indices of `axes` for a format with one axis of time and one of channels: the most time-like first."""
    return sorted(range(len(axes)), key=lambda axis: (axes[axis] != "time", axes[axis] != "image"))
