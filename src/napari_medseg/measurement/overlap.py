"""Overlap and surface distances between two label images."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from pandas import DataFrame
lazy from scipy.spatial import KDTree

from ..core.affines import FloatArray, apply_affine, compute_box_corners, from_matvec
from ..core.blocks.arrays import Array, get_chunks
from ..core.blocks.regions import Region, get_region_start, list_block_regions, pad_and_clip_region, pad_region
from ..core.blocks.tasks import BlockInput, map_regions
from ..core.errors import InputError
from ..core.image import Image
from ..core.masks import resample_mask
from ..core.progress import report_progress
from ..core.threads import map_parallel
from .inputs import as_integer_labels, get_label_names, pair_frames, pair_images, validate_label_frame
from .tables import create_table

_Surface = tuple[NDArray[np.int64], NDArray[np.intp]]
"""The label and the array index of each surface voxel."""

_DISTANCE_COLUMNS = ("mean_surface_distance", "hausdorff_95", "hausdorff")


def compare_labels(labels: Image | Array, reference: Image | Array) -> DataFrame:
    """Compare the regions that have equal values in two label images.

    Parameters
    ----------
    labels, reference
        2D or 3D images of integers, or time series of them, on any grids. 0 is the background. `reference` is
        resampled by nearest neighbor to the grid of `labels`, which is extended to cover both.

    Returns
    -------
    pandas.DataFrame
        One row for each label that occurs in either image: `label`, `name`, `dice`, `mean_surface_distance`,
        `hausdorff_95` and `hausdorff`. A surface consists of the voxels that share a face with another label or with
        the image border. The distances from each surface to the other are pooled, in the unit of `labels`. They are
        NaN for a label that only one image has.
    """
    labels, reference = pair_images(labels, reference, "reference")
    return create_table([_compare_frame(*pair) for pair in pair_frames(labels, reference, "reference")], labels.unit)


def _compare_frame(labels: Image, reference: Image) -> dict[str, Any]:
    labels, reference = validate_label_frame(labels, "labels"), validate_label_frame(reference, "reference")
    grid = labels if labels.shares_grid(reference) else _create_covering_grid(labels, reference)
    with_halo = partial(pad_and_clip_region, halo=[1] * grid.ndim, shape=grid.shape)
    inputs = [BlockInput(resample_mask(image, grid), with_halo) for image in (labels, reference)]
    regions = list_block_regions(get_chunks(grid.source))
    blocks = map_regions(partial(_compare_block, grid.shape), regions, *inputs, stage="Comparing labels")

    block_totals, block_overlaps, *surfaces = zip(*blocks, strict=True)
    total_counts, overlap_counts = sum(block_totals, Counter[int]()), sum(block_overlaps, Counter[int]())
    values = np.array(sorted(total_counts), np.int64)
    first, second = (_group_points(per_block, values, grid.affine) for per_block in surfaces)
    distances = np.reshape(map_parallel(_compute_surface_distances, zip(first, second, strict=True)), (-1, 3))
    names = zip(get_label_names(labels, values), get_label_names(reference, values), strict=True)
    return {
        "label": values,
        "name": [name or reference_name for name, reference_name in names],
        "dice": np.array([2 * overlap_counts[value] / total_counts[value] for value in values.tolist()]),
        **dict(zip(_DISTANCE_COLUMNS, distances.T, strict=True)),
    }


def _create_covering_grid(labels: Image, reference: Image) -> Image:
    corners = compute_box_corners(np.full(labels.ndim, -0.5), np.subtract(reference.shape, 0.5))
    corners = apply_affine(np.linalg.solve(labels.affine, reference.affine), corners)
    low, high = np.floor(corners.min(axis=0)), np.ceil(corners.max(axis=0))
    if (high < 0).any() or (low > labels.shape).any():
        raise InputError("labels and reference do not overlap in world coordinates; register them first.")
    start = np.minimum(low, 0)
    shape = tuple((np.maximum(high, labels.shape) - start).astype(int).tolist())
    return Image(np.broadcast_to(0, shape), labels.affine @ from_matvec(np.eye(labels.ndim), start), unit=labels.unit)


def _compare_block(
    shape: tuple[int, ...], region: Region, label_block: NDArray[Any], reference_block: NDArray[Any]
) -> tuple[Counter[int], Counter[int], _Surface, _Surface]:
    """Return the summed voxel counts of both images, the counts where they agree, and both surfaces."""
    padded_region = pad_region(region, [1] * len(shape))
    widths = [(int(axis.start < 0), int(axis.stop > length)) for axis, length in zip(padded_region, shape, strict=True)]
    first = np.pad(as_integer_labels(label_block, "labels"), widths)
    second = np.pad(as_integer_labels(reference_block, "reference"), widths)
    interior = (slice(1, -1),) * len(shape)
    total_counts = _count_labels(first[interior]) + _count_labels(second[interior])
    overlap_counts = _count_labels(first[interior][first[interior] == second[interior]])
    return total_counts, overlap_counts, _extract_surface(first, region, shape), _extract_surface(second, region, shape)


def _count_labels(values: NDArray[Any]) -> Counter[int]:
    labels, counts = np.unique(values[values != 0], return_counts=True)
    return Counter(dict(zip(labels.tolist(), counts.tolist(), strict=True)))


def _extract_surface(padded_block: NDArray[Any], region: Region, shape: tuple[int, ...]) -> _Surface:
    interior = (slice(1, -1),) * len(shape)
    block = padded_block[interior]
    is_surface = np.zeros(block.shape, bool)
    for axis in np.flatnonzero(np.greater(shape, 1)):  # a single slice has no surface along its normal
        for neighbors in (slice(None, -2), slice(2, None)):
            is_surface |= block != padded_block[(*interior[:axis], neighbors, *interior[axis + 1 :])]
    is_surface &= block != 0
    return block[is_surface].astype(np.int64), np.argwhere(is_surface) + get_region_start(region)


def _group_points(surfaces: Sequence[_Surface], values: NDArray[np.int64], affine: FloatArray) -> list[FloatArray]:
    """Return the world coordinates of the surface voxels of each label in `values`."""
    labels, indices = (np.concatenate(column) for column in zip(*surfaces, strict=True))
    order = np.argsort(labels, kind="stable")
    return np.split(apply_affine(affine, indices[order]), np.searchsorted(labels[order], values))[1:]


def _compute_surface_distances(surfaces: tuple[FloatArray, FloatArray]) -> tuple[float, float, float]:
    report_progress("Measuring surface distances")
    first, second = surfaces
    if not len(first) or not len(second):
        return np.nan, np.nan, np.nan
    distances = np.concatenate([KDTree(second).query(first)[0], KDTree(first).query(second)[0]])
    return float(distances.mean()), float(np.percentile(distances, 95)), float(distances.max())
