"""Validating label images, and pairing their frames with those of a second image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.arrays import Array
from ..core.errors import InputError
from ..core.image import Image, as_image


def pair_images(labels: Image | Array, other: Image | Array, other_name: str) -> tuple[Image, Image]:
    """Return both in the unit of `labels`. A plain array takes the geometry of the other argument."""
    first, second = as_image(labels, "labels"), as_image(other, other_name)
    if not isinstance(labels, Image):
        first = _adopt_geometry(first, "labels", second)
    elif not isinstance(other, Image):
        second = _adopt_geometry(second, other_name, first)
    if first.ndim != second.ndim:
        raise InputError(
            f"labels has {first.ndim} spatial axes and {other_name} has {second.ndim}; give images of one dimension."
        )
    return first, second.in_unit(first.unit)


def _adopt_geometry(image: Image, argument_name: str, reference: Image) -> Image:
    if image.shape[-reference.ndim :] != reference.spatial_shape:
        raise InputError(
            f"{argument_name}.shape={image.shape} does not end in the other image's shape, {reference.spatial_shape}; "
            "give an array of that shape, or an Image with its own affine."
        )
    axes = reference.axes if image.shape == reference.shape else None
    return Image(image.source, reference.affine, axes=axes, unit=reference.unit)


def split_frames(image: Image) -> list[Image]:
    """Split along the time axis, or along the image axis of a stack."""
    axis = next((axis for axis in image.axes if axis in ("time", "image")), None)
    return [image.select_index(axis, index) for index in range(image.get_axis_length(axis))] if axis else [image]


def pair_frames(labels: Image, other: Image, other_name: str) -> list[tuple[Image, Image]]:
    """Pair the frames in order. A single frame is paired with each frame of the other image."""
    first, second = split_frames(labels), split_frames(other)
    frame_count = max(len(first), len(second))
    if min(len(first), len(second)) not in (1, frame_count):
        raise InputError(
            f"labels has {len(first)} frames and {other_name} has {len(second)}; give equal counts, or a single frame."
        )
    return [(first[index % len(first)], second[index % len(second)]) for index in range(frame_count)]


def validate_label_frame(labels: Image, argument_name: str) -> Image:
    """Drop singleton leading axes, and refuse any other."""
    while labels.axes and labels.shape[0] == 1:
        labels = labels.frame(0)
    if labels.axes:
        raise InputError(f"{argument_name} has a {labels.axes[0]} axis of length {labels.shape[0]}; select one entry.")
    return labels


def as_integer_labels(block: NDArray[Any], argument_name: str) -> NDArray[Any]:
    """Convert a block of labels to an integer type. NaN is background."""
    if block.dtype.kind != "f":
        return block.view(np.uint8) if block.dtype.kind == "b" else block
    values = np.nan_to_num(block, posinf=0, neginf=0)
    if (is_fractional := values != np.rint(values)).any():
        raise InputError(f"{argument_name} holds the value {values[is_fractional][0]}; give an image of integers.")
    return np.asarray(values, np.int64)


def get_label_names(labels: Image, values: NDArray[Any]) -> list[str]:
    legend = labels.legend or {}
    return [legend[value].name if value in legend else "" for value in values.tolist()]
