"""Per-label counts, centroids and intensity moments, accumulated block by block."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.arrays import Array, get_chunks
from ..core.blocks.regions import Region, get_region_start, list_block_regions
from ..core.blocks.tasks import BlockInput, reduce_regions
from ..core.jit import kernel
from .inputs import as_integer_labels

_MAX_DIRECT_LABEL = 2**16
"""Smaller labels index the accumulators directly. Larger or negative ones are renumbered, which needs a sort."""


@dataclass(frozen=True)
class LabelMoments:
    """One row for each non-zero label, in ascending order. The intensity arrays have shape (labels, channels)."""

    labels: NDArray[Any]
    voxel_counts: NDArray[np.float64]
    index_sums: NDArray[np.float64]
    finite_counts: NDArray[np.float64]
    means: NDArray[np.float64]
    squared_deviations: NDArray[np.float64]
    minima: NDArray[np.float64]
    maxima: NDArray[np.float64]

    def __add__(self, other: LabelMoments) -> LabelMoments:
        """Merge by the pairwise update of Chan, Golub and LeVeque, which does not cancel for a large mean."""
        labels = np.union1d(self.labels, other.labels)
        first, second = self.reindex(labels), other.reindex(labels)
        finite_counts = first.finite_counts + second.finite_counts
        second_fraction = second.finite_counts / np.maximum(finite_counts, 1)
        difference = second.means - first.means
        between = difference**2 * first.finite_counts * second_fraction
        return LabelMoments(
            labels,
            first.voxel_counts + second.voxel_counts,
            first.index_sums + second.index_sums,
            finite_counts,
            first.means + difference * second_fraction,
            first.squared_deviations + second.squared_deviations + between,
            np.minimum(first.minima, second.minima),
            np.maximum(first.maxima, second.maxima),
        )

    def reindex(self, labels: NDArray[Any]) -> LabelMoments:
        """Return the rows of `labels`, with empty statistics for those that are absent."""
        _, source_rows, target_rows = np.intersect1d(self.labels, labels, assume_unique=True, return_indices=True)

        def reindex_array(values: NDArray[np.float64], fill: float = 0) -> NDArray[np.float64]:
            out = np.full((len(labels), *values.shape[1:]), fill, np.float64)
            out[target_rows] = values[source_rows]
            return out

        sums = (self.voxel_counts, self.index_sums, self.finite_counts, self.means, self.squared_deviations)
        counts, index_sums, finite_counts, means, squared_deviations = map(reindex_array, sums)
        minima, maxima = reindex_array(self.minima, np.inf), reindex_array(self.maxima, -np.inf)
        return LabelMoments(labels, counts, index_sums, finite_counts, means, squared_deviations, minima, maxima)


def compute_label_moments(labels: Array, channels: list[Array]) -> LabelMoments:
    """Accumulate over a 2D or 3D label array and any number of intensity arrays of the same shape."""
    regions = list_block_regions(get_chunks(labels))
    return reduce_regions(_compute_block_moments, regions, *map(BlockInput, [labels, *channels]), stage="Measuring")


def _compute_block_moments(region: Region, label_block: NDArray[Any], *channel_blocks: NDArray[Any]) -> LabelMoments:
    label_block = as_integer_labels(label_block, "labels")
    if label_block.min() >= 0 and (max_label := int(label_block.max())) < _MAX_DIRECT_LABEL:
        labels, rows = np.arange(max_label + 1, dtype=label_block.dtype), label_block
    else:
        labels, rows = np.unique(label_block, return_inverse=True)
    rows = np.array(rows, np.int32, order="C", ndmin=3)

    geometry = np.zeros((len(labels), 4))
    _accumulate_geometry(rows, geometry)
    intensity = np.zeros((len(channel_blocks), len(labels), 6))
    for block, out in zip(channel_blocks, intensity, strict=True):
        _accumulate_intensity(rows.ravel(), np.array(block, np.float64, order="C").ravel(), labels == 0, out)

    selected = (labels != 0) & (geometry[:, 0] > 0)
    voxel_counts = geometry[selected, 0]
    index_sums = geometry[selected, -len(region) :] + np.outer(voxel_counts, get_region_start(region))
    counts, offsets, sums, squares, minima, maxima = intensity[:, selected].T
    mean_shifts = sums / np.maximum(counts, 1)
    return LabelMoments(
        labels[selected],
        voxel_counts,
        index_sums,
        counts,
        offsets + mean_shifts,
        np.maximum(squares - sums * mean_shifts, 0),
        np.where(counts > 0, minima, np.inf),
        np.where(counts > 0, maxima, -np.inf),
    )


@kernel
def _accumulate_geometry(rows: NDArray[np.int32], out: NDArray[np.float64]) -> None:
    """Add the voxel count and the sums of z, y and x of each run of equal labels to `out[row]`."""
    width = rows.shape[2]
    for z in range(rows.shape[0]):
        for y in range(rows.shape[1]):
            line = rows[z, y]
            start = 0
            for stop in range(1, width + 1):
                if stop == width or line[stop] != line[stop - 1]:
                    row, length = line[start], stop - start
                    out[row, 0] += length
                    out[row, 1] += length * z
                    out[row, 2] += length * y
                    out[row, 3] += length * (start + stop - 1) / 2
                    start = stop


@kernel
def _accumulate_intensity(
    rows: NDArray[np.int32], values: NDArray[np.float64], is_background: NDArray[np.bool_], out: NDArray[np.float64]
) -> None:
    """Fill `out[row]` with the count, first value, shifted sum and sum of squares, minimum and maximum."""
    for index in range(len(rows)):
        row = np.uint32(rows[index])  # unsigned, so that Numba omits the test for a negative index
        value = values[index]
        if is_background[row] or not abs(value) < np.inf:
            continue
        if out[row, 0] == 0:
            out[row, 1] = out[row, 4] = out[row, 5] = value
        shifted = value - out[row, 1]
        out[row, 0] += 1
        out[row, 2] += shifted
        out[row, 3] += shifted * shifted
        if value < out[row, 4]:
            out[row, 4] = value
        elif value > out[row, 5]:
            out[row, 5] = value
