"""Lazy views of a stack: aligned, relabelled, reordered, filtered, or with its channels mixed."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.arrays import Array, RegionArray, get_chunks, is_lazy, read_region
from ..core.blocks.computed import ComputedArray
from ..core.blocks.regions import Region, get_region_shape
from ..core.blocks.tasks import BlockInput
from ..core.errors import InputError
from ..core.image import Image
from ..core.jit import as_float32, kernel
from .batches import create_batch_chunks, get_full_image_region, map_images
from .poses import Poses
from .preprocessing.ctf import CtfParameters, compute_ctf
from .preprocessing.fourier import FourierGrid


def wrap_as_image(stack: Image, values: NDArray[Any]) -> Image:
    """Return a few images, such as averages, with the geometry of `stack`."""
    return stack.with_data(values, frame_seconds=None)


def create_aligned_stack(stack: Image, poses: Poses | None) -> Image:
    if poses is None:
        return stack
    return stack.with_data(map_images(partial(_align_batch, poses), stack, "Rotating the images"))


def _align_batch(poses: Poses, region: Region, images: NDArray[Any]) -> NDArray[np.float32]:
    return apply_poses(images, poses[region[0]])


def apply_poses(images: NDArray[Any], poses: Poses) -> NDArray[np.float32]:
    """Shift and rotate each image, with any channels, by cubic convolution (Keys 1981). The edges wrap around."""
    planes = images.reshape(-1, *images.shape[-2:])
    poses = poses[np.arange(len(images)).repeat(len(planes) // len(images))]
    with np.errstate(over="ignore"):
        padded = as_float32(np.pad(planes, ((0, 0), (1, 3), (1, 3)), "wrap"))
    resampled = np.empty(planes.shape, np.float32)
    _resample_cubic(padded, np.radians(poses.angles), np.array(poses.shifts, np.float64), resampled)
    return resampled.reshape(images.shape)


@kernel
def _resample_cubic(
    padded: NDArray[np.float32], angles: NDArray[np.float64], shifts: NDArray[np.float64], out: NDArray[np.float32]
) -> None:
    image_count, height, width = out.shape
    stride = np.uint32(width + 4)
    # Indices and weights are computed for a row at a time, in a loop that can be vectorized.
    starts = np.empty(width, np.uint32)
    weights = np.empty((8, width), np.float32)
    for index in range(image_count):
        cosine = np.cos(angles[index])
        sine = np.sin(angles[index])
        pixels = padded[index].ravel()
        for row in range(height):
            origin_y = height // 2 - sine * (width // 2) + cosine * (row - height // 2) - shifts[index, 0]
            origin_x = width // 2 - cosine * (width // 2) - sine * (row - height // 2) - shifts[index, 1]
            for column in range(width):
                y = origin_y + sine * column
                x = origin_x + cosine * column
                y = min(max(y - height * np.floor(y / height), 0.0), height)
                x = min(max(x - width * np.floor(x / width), 0.0), width)
                starts[column] = np.int32(np.floor(y) * stride + np.floor(x))
                a, b, c, d = _compute_keys_weights(np.float32(x - np.floor(x)))
                weights[0, column], weights[1, column], weights[2, column], weights[3, column] = a, b, c, d
                a, b, c, d = _compute_keys_weights(np.float32(y - np.floor(y)))
                weights[4, column], weights[5, column], weights[6, column], weights[7, column] = a, b, c, d
            for column in range(width):
                value = np.float32(0)
                for tap_row in range(4):
                    start = starts[column] + np.uint32(tap_row) * stride
                    row_value = np.float32(0)
                    for tap in range(4):
                        row_value += weights[tap, column] * pixels[start + np.uint32(tap)]
                    value += weights[4 + tap_row, column] * row_value
                out[index, row, column] = value


@kernel
def _compute_keys_weights(t: np.float32) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    s = np.float32(1) - t
    first = np.float32(-0.5) * t * s * s
    last = np.float32(-0.5) * s * t * t
    return first, s - first - first + last, t - last - last + first, last


def mix_channels(images: NDArray[Any], gains: NDArray[np.float32] | None) -> NDArray[Any]:
    """Return the sum of the channels of each image, weighted by `gains`; without `gains`, there are no channels."""
    if gains is None:
        return images
    with np.errstate(invalid="ignore", over="ignore"):
        return np.asarray(np.einsum("nc...,c->n...", as_float32(images), gains))


def mix_stack_channels(stack: Image, gains: NDArray[np.float32] | None) -> Image:
    if gains is None:
        return stack
    shape = (stack.shape[0], *stack.spatial_shape)
    values = ComputedArray(
        partial(_mix_region, gains),
        BlockInput(stack.source, partial(get_full_image_region, stack.shape)),
        shape=shape,
        dtype=np.float32,
        chunks=create_batch_chunks(shape),
    )
    return stack.with_data(values, axes=["image"])


def _mix_region(gains: NDArray[np.float32], region: Region, images: NDArray[Any]) -> NDArray[np.float32]:
    return mix_channels(images, gains)[:, *region[1:]]


def filter_images(
    stack: Image,
    ctf_parameters: CtfParameters | None,
    poses: Poses | None,
    indices: Sequence[int],
    lowpass: float,
) -> NDArray[np.float32]:
    """Return some images phase-flipped, aligned, and filtered by a Gaussian that halves the period `lowpass`."""
    image_indices = np.asarray(indices, np.intp).reshape(-1)
    if ((image_indices < 0) | (image_indices >= stack.shape[0])).any():
        raise InputError(f"indices={image_indices.tolist()}; choose images from 0 to {stack.shape[0] - 1}.")
    if not image_indices.size:
        return np.empty((0, *stack.shape[1:]), np.float32)
    images = np.concatenate(
        [
            read_region(stack.source, get_full_image_region(stack.shape, (slice(i, i + 1),)))
            for i in image_indices.tolist()
        ]
    )
    grid = FourierGrid(stack.spatial_shape, stack.spatial_shape)
    spectra = grid.compute_spectra(as_float32(images).reshape(-1, *grid.box))
    spectra *= 0.5 ** np.square(grid.radii * lowpass)
    if ctf_parameters is not None and "channel" not in stack.axes:
        spectra *= np.where(compute_ctf(ctf_parameters[image_indices], *grid.frequencies) < 0, -1, 1)
    images = grid.compute_images(spectra).reshape(images.shape)
    return images if poses is None else apply_poses(images, poses[image_indices])


def create_label_image(stack: Image, labels: NDArray[np.int32]) -> Image:
    """Return lazy labels on the grid of `stack`, without its channels, with each image filled with its label."""
    labels = labels.astype(np.min_scalar_type(labels.max()))
    shape = (stack.shape[0], *stack.spatial_shape)
    values = ComputedArray(
        partial(_fill_label_block, labels),
        shape=shape,
        dtype=labels.dtype,
        chunks=create_batch_chunks(shape),
        lazy=stack.lazy,
    )
    return stack.with_data(values, axes=stack.axes[:1], legend={})


def _fill_label_block(labels: NDArray[np.int32], region: Region) -> NDArray[np.int32]:
    return np.broadcast_to(labels[region[0]], get_region_shape(region)[::-1]).T.copy()


def select_images(stack: Image, indices: NDArray[np.intp]) -> Image:
    """Return some images of a stack, in any order, with their rows of its table. Nothing is read."""
    table = stack.table and {**stack.table, "particles": stack.table["particles"].iloc[indices].reset_index(drop=True)}
    return stack.replace(data=_IndexedStack(stack.source, indices), table=table)


class _IndexedStack(RegionArray):
    def __init__(self, stack: Array, indices: NDArray[np.intp]) -> None:
        shape = (len(indices), *stack.shape[1:])
        super().__init__(shape, stack.dtype, create_batch_chunks(shape))
        self.lazy = is_lazy(stack)
        self._stack = stack
        self._indices = indices
        self._chunk_stops = np.cumsum(get_chunks(stack)[0])

    def read(self, region: Region) -> NDArray[Any]:
        indices = self._indices[region[0]]
        values = np.empty(get_region_shape(region), self.dtype)
        chunk_indices = np.searchsorted(self._chunk_stops, indices, "right")
        for chunk_index in np.unique(chunk_indices):
            is_in_chunk = chunk_indices == chunk_index
            span = slice(int(indices[is_in_chunk].min()), int(indices[is_in_chunk].max()) + 1)
            values[is_in_chunk] = read_region(self._stack, (span, *region[1:]))[indices[is_in_chunk] - span.start]
        return values
