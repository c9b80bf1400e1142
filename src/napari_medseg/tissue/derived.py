"""Images that are derived from labels: the mask, the quantized image, and memberships after manual edits."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.arrays import Array
from ..core.blocks.regions import Region
from ..core.blocks.tasks import BlockInput
from .arrays import Float32Array, Float64Array
from .inputs import CanonicalImage


def create_mask_array(inputs: CanonicalImage, labels: Array) -> Array:
    """Create the canonical array that is 1 where `labels` is not 0."""
    return inputs.create_array(_binarize_block, [BlockInput(labels)], 1, np.uint8)


def create_quantized_array(inputs: CanonicalImage, labels: Array, centers: Float64Array) -> Array:
    """Create the canonical array of each voxel's center. `centers` is (frame, class, channel)."""
    block_inputs = [BlockInput(labels, _get_label_region)]
    return inputs.create_array(partial(_look_up_centers, centers), block_inputs, inputs.channel_count, np.float32)


def create_edited_memberships(inputs: CanonicalImage, memberships: Array, labels: Array, edited_labels: Array) -> Array:
    """Create memberships that are one-hot wherever `edited_labels` differs from `labels`."""
    label_inputs = [BlockInput(array, _get_label_region) for array in (labels, edited_labels)]
    return inputs.create_array(_apply_edits, [BlockInput(memberships), *label_inputs], memberships.shape[1], np.float32)


def _get_label_region(region: Region) -> Region:
    return (region[0], slice(0, 1), *region[2:])


def _binarize_block(_region: Region, labels: NDArray[Any]) -> NDArray[np.uint8]:
    return np.asarray(labels != 0).view(np.uint8)


def _look_up_centers(centers: Float64Array, region: Region, labels: NDArray[Any]) -> Float32Array:
    table = np.pad(centers[region[0].start], [(1, 1), (0, 0)]).T[region[1]]  # 0 for a label without a center
    return np.asarray(table.astype(np.float32).take(labels[0, 0], 1, mode="clip")[None])


def _apply_edits(
    region: Region, memberships: Float32Array, labels: NDArray[Any], edited_labels: NDArray[Any]
) -> Float32Array:
    class_labels = np.arange(region[1].start, region[1].stop).reshape(-1, 1, 1, 1) + 1
    return np.where(labels == edited_labels, memberships, edited_labels == class_labels)
