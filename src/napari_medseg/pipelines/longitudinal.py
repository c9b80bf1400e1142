"""Several visits of one subject: registration to a common grid, and one segmentation of them as a time series."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from ..core.blocks.arrays import Array
from ..core.errors import InputError
from ..core.image import Image, as_image
from ..core.progress import track_stage
from ..core.quality import Quality
from ..registration import Transform
from ..tissue import Segmentation, SegmentationParameters
from .atlas.definition import Atlas
from .channels import RigidAlignment, register_channels, resample_channel
from .difference import compute_differences
from .segmentation import run_segmentation

Visit = Image | Array | Sequence[Image]


@dataclass(frozen=True, eq=False)
class LongitudinalSegmentation:
    """The classes of each visit, on the grid of the reference visit's first image. Visits are counted from 0.

    Attributes
    ----------
    segmentation
        That of the registered visits, as the frames of a time series. Voxels that any image lacks are NaN in all.
    transforms
        For each visit and channel, the map from the common world to that image's.
    reference
        The visit from which changes are measured.
    quality
        The failed checks of all registrations, and of `segmentation`.
    """

    segmentation: Segmentation = field(repr=False)
    transforms: tuple[tuple[Transform, ...], ...] = field(repr=False)
    reference: int
    quality: Quality

    @property
    def corrected(self) -> Image:
        """The registered visits without their bias fields, on a "time" axis."""
        return self.segmentation.corrected

    @property
    def labels(self) -> Image:
        """On a "time" axis. A label means the same class at each visit."""
        return self.segmentation.labels

    @cached_property
    def difference(self) -> Image:
        """Each corrected visit minus the reference, in the reference's intensities, and 0 outside the mask."""
        has_bias = self.segmentation.stiffness is not None
        return compute_differences(self.corrected, self.labels, self.reference, match_intensities=has_bias)

    @cached_property
    def changes(self) -> list[dict[str, Any]]:
        """A row for each visit and class: its membership-weighted volume, and the change from the reference."""
        is_milliliters = "fuzzy_volume_ml" in self.segmentation.volumes[0]
        key = "fuzzy_volume_ml" if is_milliliters else "fuzzy_volume"
        baseline = {row["class"]: row[key] for row in self.segmentation.volumes if row["frame"] == self.reference}
        rows = []
        for row in self.segmentation.volumes:
            before = baseline.get(row["class"], 0.0)
            rows.append(
                {
                    "visit": row["frame"],
                    "class": row["class"],
                    "name": row["name"],
                    "volume": row[key],
                    "change": row[key] - before,
                    "percent_change": 100 * (row[key] / before - 1) if before else np.nan,
                    "unit": "mL" if is_milliliters else row["unit"],
                }
            )
        return rows

    def with_labels(self, labels: Image | Array) -> Self:
        """Replace `labels` by a manually edited copy, which `changes` then follows."""
        return replace(self, segmentation=self.segmentation.with_labels(labels))


def run_longitudinal_segmentation(
    visits: Sequence[Visit],
    reference: int,
    mask: Image | Array | None,
    atlas: str | Atlas | None,
    parameters: SegmentationParameters,
) -> LongitudinalSegmentation:
    """Register each image rigidly, interpolate it once, and segment the visits with one mask and one set of priors."""
    visit_channels = _validate_visits(visits, reference)
    grid = visit_channels[reference][0]
    values = np.empty((len(visits), len(visit_channels[0]), *grid.spatial_shape), np.float32)
    transforms = []
    failed_checks: list[tuple[str, str]] = []
    with track_stage("Registering the visits") as set_fraction:
        for index, channels in enumerate(visit_channels):
            set_fraction(index / len(visits))
            is_reference = index == reference
            visit = (
                RigidAlignment.from_identity(grid) if is_reference else RigidAlignment.from_images(grid, channels[0])
            )
            alignments = register_channels(channels)
            transforms.append(tuple(visit.transform.then(alignment.transform) for alignment in alignments))
            for target, channel, transform in zip(values[index], channels, transforms[-1], strict=True):
                target[...] = resample_channel(channel, transform, grid).data
            failed_checks += _list_failed_checks(visit.quality, f"Visit {index}: ")
            for channel_index, alignment in enumerate(alignments):
                failed_checks += _list_failed_checks(alignment.quality, f"Visit {index}, channel {channel_index}: ")
    # Volumes are comparable only over the region that all visits cover.
    is_covered = np.isfinite(values).all(axis=(0, 1))
    if not is_covered.any():
        raise InputError("The registered visits have no voxel in common; give scans of the same region of one subject.")
    values[..., ~is_covered] = np.nan
    if values.shape[1] == 1:
        series = grid.with_data(values[:, 0], axes=("time",))
    else:
        series = grid.with_data(values, axes=("time", "channel"))
    segmentation = run_segmentation(series, mask, None, atlas, None, parameters)
    failed_checks += _list_failed_checks(segmentation.quality, "")
    reasons = tuple(reason for reason, _ in failed_checks)
    quality = Quality(reasons, tuple(advice for _, advice in failed_checks), segmentation.quality.measures)
    return LongitudinalSegmentation(segmentation, tuple(transforms), reference, quality)


def _list_failed_checks(quality: Quality, prefix: str) -> list[tuple[str, str]]:
    return [(prefix + reason, advice) for reason, advice in zip(quality.reasons, quality.advice, strict=True)]


def _validate_visits(visits: Sequence[Visit], reference: int) -> list[list[Image]]:
    """Return the channels of each visit as single images."""
    if not isinstance(visits, list | tuple) or len(visits) < 2:
        actual = f"has {len(visits)} entries" if isinstance(visits, list | tuple) else f"is a {type(visits).__name__}"
        raise InputError(f"visits {actual}; give a list of at least 2 visits.")
    if reference >= len(visits):
        raise InputError(f"reference={reference}; choose a visit from 0 to {len(visits) - 1}.")
    visit_channels: list[list[Image]] = []
    for index, visit in enumerate(visits):
        channels = []
        for entry in visit if isinstance(visit, list | tuple) else [visit]:
            image = as_image(entry, f"visits[{index}]")
            if image.axes not in ((), ("channel",)):
                raise InputError(f"visits[{index}] has the axes {image.axes}; give each frame as a visit of its own.")
            channels += [image.frame(channel) for channel in range(image.shape[0])] if image.axes else [image]
        visit_channels.append(channels)
    counts = [len(channels) for channels in visit_channels]
    if len(set(counts)) > 1 or not counts[0]:
        raise InputError(f"visits have {counts} channels; give the same contrasts, in the same order, for each.")
    return visit_channels
