"""Reading a stack in batches of whole images. The batches depend on its shape alone, never on its chunks."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.computed import ComputedArray
from ..core.blocks.regions import (
    BLOCK_VOXELS,
    Chunks,
    Region,
    create_full_region,
    create_regular_chunks,
    list_block_regions,
)
from ..core.blocks.tasks import BlockInput
from ..core.image import Image

_MAX_BATCH_SIZE = 1024

BatchFunction = Callable[[Region, NDArray[Any]], NDArray[np.float32]]


def create_batch_chunks(shape: tuple[int, ...]) -> Chunks:
    return create_regular_chunks(shape, (_compute_batch_size(shape), *shape[1:]))


def list_batches(shape: tuple[int, ...], max_count: int | None = None, min_batch_count: int = 512) -> list[Region]:
    """Return regions with every image, or with about `max_count` in `min_batch_count` batches across the stack."""
    if max_count is None or shape[0] <= max_count:
        return list_block_regions(create_batch_chunks(shape))
    batch_size = min(max(max_count // min_batch_count, 1), _compute_batch_size(shape))
    starts = batch_size * sample_stratified(shape[0] // batch_size, max_count // batch_size)
    return [(slice(start, start + batch_size), *create_full_region(shape[1:])) for start in starts.tolist()]


def sample_stratified(count: int, max_count: int) -> NDArray[np.intp]:
    """Return at most `max_count` indices below `count`, one at random from each stratum, so none follows a period."""
    edges = np.linspace(0, count, min(count, max_count) + 1).astype(np.intp)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:], dtype=np.intp)


def map_images(function: BatchFunction, stack: Image, stage: str) -> ComputedArray:
    """Return a lazy array of the shape of `stack`, for a `function(region, images)` that needs whole images."""
    return ComputedArray(
        partial(_compute_region, function),
        BlockInput(stack.source, partial(get_full_image_region, stack.shape)),
        shape=stack.shape,
        dtype=np.float32,
        chunks=create_batch_chunks(stack.shape),
        stage=stage,
    )


def _compute_region(function: BatchFunction, region: Region, images: NDArray[Any]) -> NDArray[np.float32]:
    return function(region, images)[:, *region[1:]]


def get_full_image_region(shape: tuple[int, ...], region: Region) -> Region:
    return (region[0], *create_full_region(shape[1:]))


def _compute_batch_size(shape: tuple[int, ...]) -> int:
    return min(max(BLOCK_VOXELS // math.prod(shape[1:]), 1), _MAX_BATCH_SIZE)
