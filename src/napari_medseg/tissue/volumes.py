"""The table of class volumes, accumulated block by block."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.regions import Region
from ..core.image import METERS_PER_UNIT, Image, Label
from .arrays import Float64Array

VolumeRow = dict[str, Any]
ClassStatistics = dict[tuple[int, int], Float64Array]
"""By (frame, label): the voxel count, the membership sum, and each channel's sum and then sum of squares."""

_MILLILITERS_PER_CUBIC_METER = 1e6


@dataclass(frozen=True)
class VolumeAccumulator:
    """Sums blocks of a segmentation's images. It holds no image, so it is cheap to send to a cluster."""

    centers: Float64Array
    """(frame, class, channel). Sums are taken about these, which keeps a small variance on a large offset."""
    has_frame_axis: bool
    channel_axis: int | None
    is_intracranial: bool

    def sum_block(
        self, region: Region, corrected: NDArray[Any], labels: NDArray[Any], memberships: NDArray[Any]
    ) -> ClassStatistics:
        """Return the statistics of one block of the three images."""
        class_count, channel_count = self.centers.shape[1:]
        frame_indices = range(region[0].start, region[0].stop) if self.has_frame_axis else range(1)
        if self.channel_axis is not None:
            corrected = np.moveaxis(corrected, self.channel_axis, 0)
        frames = zip(
            frame_indices,
            corrected.reshape(channel_count, len(frame_indices), -1).swapaxes(0, 1),
            labels.reshape(len(frame_indices), -1),
            memberships.reshape(len(frame_indices), class_count, -1),
            strict=True,
        )
        statistics = {}
        for frame_index, channels, frame_labels, frame_memberships in frames:
            mask = frame_labels > 0
            voxel_labels = frame_labels[mask]
            label_values = np.arange(1, class_count + 1)
            indices = voxel_labels.astype(np.intp) - 1
            if voxel_labels.max(initial=0) > class_count:  # painted by the user
                label_values = np.union1d(label_values, voxel_labels).astype(np.intp)
                indices = np.searchsorted(label_values, voxel_labels)
            centers = np.pad(self.centers[frame_index], [(0, len(label_values) - class_count), (0, 0)])
            residuals = [
                values[mask] - center.take(indices) for values, center in zip(channels, centers.T, strict=True)
            ]
            counts, *moments = (
                np.bincount(indices, weights, len(label_values))
                for weights in (None, *residuals, *map(np.square, residuals))
            )
            membership_sums = np.r_[frame_memberships.sum(axis=1), counts[class_count:]]
            for label, sums in zip(
                label_values.tolist(), np.transpose([counts, membership_sums, *moments]), strict=True
            ):
                statistics[frame_index, label] = sums
        return statistics

    def create_rows(self, blocks: Iterable[ClassStatistics], labels: Image) -> list[VolumeRow]:
        """Add the statistics of all blocks in order. `labels` gives the class names and the voxel volume."""
        _, class_count, channel_count = self.centers.shape
        totals: ClassStatistics = defaultdict(lambda: np.zeros(2 + 2 * channel_count))
        for block in blocks:
            for key, sums in block.items():
                totals[key] += sums
        unit = f"{labels.unit}^{labels.ndim}" if labels.unit else "voxel" if labels.voxel_volume == 1 else "unknown"
        rows = []
        for (frame_index, label), sums in sorted(totals.items()):
            voxel_count, membership_sum, *moments = sums.tolist()
            row: VolumeRow = {"frame": frame_index} if self.has_frame_axis else {}
            row |= {
                "class": label,
                "name": (labels.legend or {}).get(label, Label(f"Class {label}")).name,
                "voxels": int(voxel_count),
                "volume": voxel_count * labels.voxel_volume,
                "fuzzy_volume": membership_sum * labels.voxel_volume,
                "unit": unit,
            }
            centers = self.centers[frame_index, label - 1] if label <= class_count else np.zeros(channel_count)
            for channel, (mean, mean_square) in enumerate(np.reshape(moments, (2, -1)).T / (voxel_count or np.nan)):
                suffix = f"_{channel + 1}" if channel_count > 1 else ""
                row["mean" + suffix] = float(centers[channel] + mean)
                row["std" + suffix] = float(np.sqrt(np.maximum(mean_square - mean**2, 0)))
            rows.append(row)
        if self.is_intracranial and labels.unit and labels.ndim == 3:
            _add_milliliter_columns(rows, METERS_PER_UNIT[labels.unit] ** 3 * _MILLILITERS_PER_CUBIC_METER)
        return rows


def _add_milliliter_columns(rows: list[VolumeRow], milliliters_per_unit: float) -> None:
    frame_volumes: dict[int | None, float] = defaultdict(float)
    for row in rows:
        frame_volumes[row.get("frame")] += row["volume"]
    for row in rows:
        row["volume_ml"] = row["volume"] * milliliters_per_unit
        row["fuzzy_volume_ml"] = row["fuzzy_volume"] * milliliters_per_unit
        row["intracranial_volume_ml"] = frame_volumes[row.get("frame")] * milliliters_per_unit
