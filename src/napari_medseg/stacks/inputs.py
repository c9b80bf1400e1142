"""Validating the arguments: the stack, the mask, the diameter and the choice of eigenimages."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.arrays import Array, read_region
from ..core.blocks.regions import create_full_region
from ..core.blocks.views import index_lazily
from ..core.errors import InputError
from ..core.image import Image, as_image
from ..core.masks import resample_mask, validate_mask
from .parameters import ClassificationParameters
from .preprocessing.masks import create_soft_circle
from .star_table import get_stack_pixel_sizes

_MIN_ALIGNED_SIDE = 8
_SQUARE_PIXEL_TOLERANCE = 0.02


def as_stack(stack: Image | Array, like: Image | None = None) -> Image:
    """Return `stack` with the leading axes ("image",) or ("image", "channel").

    With `like`, its images must have the shape of those of `like`, and a single image is a stack of one.
    """
    image = as_image(stack, "stack")
    if like is not None and image.shape == like.shape[1:] and "image" not in image.axes:
        affine = image.affine if image.ndim == like.ndim else like.affine
        return image.replace(data=index_lazily(image.source, (None,)), affine=affine, axes=like.axes)
    if like is not None and "channel" in like.axes and image.shape[1:] == like.shape[1:]:
        return image.replace(affine=like.affine, axes=like.axes)
    while len(image.axes) > 1 and 1 in image.shape[: len(image.axes)]:
        axis = len(image.axes) - 1 - image.shape[len(image.axes) - 1 :: -1].index(1)
        if image.axes[axis] == "image":
            break
        data = index_lazily(image.source, (*[slice(None)] * axis, 0))
        image = image.replace(data=data, axes=image.axes[:axis] + image.axes[axis + 1 :])
    if image.axes and image.ndim == 3 and image.spatial_shape[0] == 1:
        data = index_lazily(image.source, (*[slice(None)] * len(image.axes), 0))
        image = image.replace(data=data, affine=_get_plane_affine(image))
    if not image.axes and image.ndim == 3:
        image = image.replace(affine=_get_plane_affine(image), axes=["image"])
    if not image.axes or image.axes[0] == "channel" or image.axes[1:] not in ((), ("channel",)):
        raise InputError(
            f"stack.shape={image.shape} with the leading axes {image.axes}; "
            "give images or volumes one after another along the first axis, and any channels along the second."
        )
    if like is not None and image.shape[1:] != like.shape[1:]:
        raise InputError(f"stack has images of shape {image.shape[1:]}; give images of shape {like.shape[1:]}.")
    if image.table is not None and (row_count := len(image.table["particles"])) != image.shape[0]:
        raise InputError(f"stack.table has {row_count} rows for {image.shape[0]} images; give one row an image.")
    return image.replace(axes=["image", *image.axes[1:]])


def _get_plane_affine(volume: Image) -> NDArray[np.float64]:
    """Return the affine of one plane of a volume. Planes that are tilted in the world keep only their spacing."""
    if np.allclose(volume.affine[0, 1:3] / volume.spacing[1:], 0):
        return volume.affine[1:, 1:]
    return np.diag([*volume.spacing[1:], 1])


def validate_alignable(stack: Image) -> None:
    if stack.ndim != 2:
        raise InputError(
            "Only 2D images can be aligned, and stack holds volumes; align them first, and pass align=False."
        )
    if min(stack.spatial_shape) < _MIN_ALIGNED_SIDE:
        raise InputError(
            f"stack has images of shape {stack.spatial_shape}, too small to align: the minimum side is "
            f"{_MIN_ALIGNED_SIDE}. Pass align=False."
        )
    if not np.isclose(stack.spacing[0], stack.spacing[1], rtol=_SQUARE_PIXEL_TOLERANCE, atol=0):
        raise InputError(
            f"stack.spacing is {stack.spacing[0]:.4g} x {stack.spacing[1]:.4g}: the pixels are not square, so rotation "
            "would distort the images; resample them, or pass align=False."
        )


def resolve_diameter(stack: Image, parameters: ClassificationParameters) -> float | None:
    """Return the requested diameter in pixels, if there is one."""
    angstroms = parameters.diameter_angstroms
    if angstroms is None:
        return parameters.diameter
    if parameters.diameter is not None:
        raise InputError(f"diameter={parameters.diameter} and diameter_angstroms={angstroms} conflict; give only one.")
    pixel_sizes = get_stack_pixel_sizes(stack)
    if pixel_sizes is None:
        raise InputError(f"diameter_angstroms={angstroms}, but stack has no pixel size; give diameter, in pixels.")
    return float(angstroms / pixel_sizes[0])


def create_mask_weights(stack: Image, mask: Image | Array | None, diameter: float | None) -> NDArray[np.float32]:
    """Return the weight of each pixel, from 0 to 1: `mask` times a soft circle of `diameter` pixels."""
    weights = np.ones(stack.spatial_shape, np.float32)
    if diameter is not None:
        weights = create_soft_circle(stack.spatial_shape, diameter)
    if mask is not None:
        frame = stack.frame(0).frame(0) if "channel" in stack.axes else stack.frame(0)
        if isinstance(mask, Image) and mask.shape == stack.shape and mask.shape != frame.shape:
            raise InputError(
                f"mask.shape={mask.shape} is that of the whole stack; give one image of shape {frame.shape}."
            )
        values = read_region(resample_mask(validate_mask(mask, frame), frame), create_full_region(frame.shape))
        values = np.nan_to_num(values.astype(np.float32))
        weights *= values / values.max() if values.min() >= 0 and 0 < values.max() <= 1 else values != 0
    if (mask is not None or diameter is not None) and np.count_nonzero(weights) < 2:
        raise InputError(
            f"mask, with a diameter of {diameter} pixels, covers no part of the images; "
            "give a mask with non-zero pixels on their grid, or a larger diameter."
        )
    return weights


def validate_components(components: int | Sequence[int], available_count: int) -> tuple[int, ...]:
    """Return the indices of the eigenimages that a count or a list stands for."""
    values = np.asarray(components)
    if values.dtype.kind in "iu" and values.size:
        if values.ndim == 0 and 1 <= values <= available_count:
            return tuple(range(int(values)))
        if values.ndim == 1 and values.min() >= 0 and values.max() < available_count:
            return tuple(np.unique(values).tolist())
    raise InputError(
        f"components={components!r}; give a count from 1 to {available_count}, "
        f"or a list of eigenimages from 0 to {available_count - 1}."
    )
