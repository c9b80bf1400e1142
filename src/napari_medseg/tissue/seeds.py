"""Seed labels, which give the classes their numbers and initial centers."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import linear_sum_assignment

from ..core.blocks.regions import ChunkGrid, Region, intersect_regions
from ..core.blocks.tasks import BlockInput, reduce_regions
from ..core.errors import InputError
from ..core.image import Image
from ..core.masks import compute_mask_bounding_box
from .arrays import Float64Array, IndexArray
from .bias.correction import IntensityCorrection
from .inputs import CanonicalImage, compute_valid_mask


def compute_seed_means(
    inputs: CanonicalImage, seeds: Image, correction: IntensityCorrection, class_count: int
) -> Float64Array:
    """Return the first frame's mean corrected intensity under each seed label: (class, channel), NaN if unused."""
    seed_labels = inputs.resample_labels(seeds)
    box, voxel_count = compute_mask_bounding_box(seed_labels)
    if not voxel_count:
        raise InputError("seeds marks no voxel of the image; paint a stroke in each tissue, or leave the seeds out.")
    sums = reduce_regions(
        partial(_sum_seed_block, correction, class_count),
        [intersect_regions(box, chunk) for _, chunk in ChunkGrid(inputs.chunks).find_intersecting_chunks(box)],
        BlockInput(seed_labels),
        BlockInput(inputs.values, partial(_get_first_frame_region, inputs.channel_count)),
        stage="Reading the seeds",
    )
    return np.asarray((sums[1:] / np.where(sums[0] > 0, sums[0], np.nan)).T)


def _get_first_frame_region(channel_count: int, region: Region) -> Region:
    return (slice(0, 1), slice(0, channel_count), *region)


def _sum_seed_block(
    correction: IntensityCorrection, class_count: int, region: Region, seed_labels: NDArray[Any], block: NDArray[Any]
) -> Float64Array:
    """For each class, count the seed voxels and sum each channel over them."""
    mask = compute_valid_mask(block[0], seed_labels)
    labels = seed_labels[mask]
    if (is_invalid := ~np.isin(labels, np.arange(1, class_count + 1))).any():
        raise InputError(
            f"seeds has the value {labels[is_invalid][0]}, but classes={class_count}; "
            f"paint with 1 to {class_count}, or ask for more classes."
        )
    values = correction.correct_block(region, block[0])[:, mask]
    class_indices = labels.astype(np.intp) - 1
    return np.array([np.bincount(class_indices, weights, class_count) for weights in (None, *values)], float)


def match_centers_to_seeds(centers: Float64Array, seed_means: Float64Array) -> IndexArray:
    """Return the order of `centers` that matches the seeded classes best. The other centers keep their order."""
    is_seeded = np.isfinite(seed_means[:, 0])
    _, matches = linear_sum_assignment(np.square(seed_means[is_seeded, None] - centers).sum(axis=2))
    order = np.empty(len(centers), np.intp)
    order[is_seeded] = matches
    order[~is_seeded] = np.setdiff1d(np.arange(len(centers)), matches)
    return order
