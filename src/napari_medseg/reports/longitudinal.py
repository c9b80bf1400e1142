"""The files and the overview of several visits."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import io
from .base import Report
from .figure import Overview, Panel, Plot, Series
from .plotting import (
    DIVERGING_COLORS,
    apply_colormap,
    compute_contrast_limits,
    extract_orthogonal_slices,
    rescale_intensity,
)
from .tables import write_csv
lazy from ..pipelines import LongitudinalSegmentation  # noqa: F401  # the base class names it
lazy from ..registration import Transform

_IMAGES = ("corrected", "labels", "difference")
_CHANGES = "changes.csv"
_MAX_OVERVIEW_VISITS = 4


class LongitudinalReport(Report["LongitudinalSegmentation"]):
    job = "segment-visits"

    def list_file_names(self) -> list[str]:
        return [*self._get_images(), *self._get_transforms(), _CHANGES]

    def write(self, staging_paths: Mapping[str, Path]) -> None:
        for file_name, image in self._get_images().items():
            io.write(staging_paths[file_name], image)
        for file_name, transform in self._get_transforms().items():
            io.write_transform(staging_paths[file_name], transform)
        write_csv(staging_paths[_CHANGES], self.result.changes)

    def get_metrics(self) -> dict[str, Any]:
        changes = {f"percent_change_{row['class']}": row["percent_change"] for row in self._last_changes}
        return {"visits": len(self.result.transforms), "reference": self.result.reference, **changes}

    def get_details(self) -> dict[str, Any]:
        return {"changes": self.result.changes, "measures": dict(self.result.quality.measures)}

    def list_quality_failures(self) -> list[str]:
        quality = self.result.quality
        return [f"{reason} {advice}" for reason, advice in zip(quality.reasons, quality.advice, strict=True)]

    def format_summary(self) -> str:
        changes = ", ".join(f"{row['name']} {row['percent_change']:+.1f}%" for row in self._last_changes)
        return f"From visit {self.result.reference} to visit {self._last_changes[0]['visit']}: {changes}."

    def create_overview(self) -> Overview:
        result = self.result
        legend = result.labels.legend or {}
        colors = [getattr(legend.get(index + 1), "color", None) or (1, 1, 1) for index in range(len(legend))]
        baseline, _ = extract_orthogonal_slices(result.corrected.frame(result.reference))[0]
        half_range = np.ptp(compute_contrast_limits([baseline])) / 4
        rows = []
        for visit in np.unique(np.linspace(0, len(result.transforms) - 1, _MAX_OVERVIEW_VISITS).round().astype(int)):
            (corrected, aspect), (labels, _), (difference, _) = (
                extract_orthogonal_slices(getattr(result, name).frame(int(visit)))[0] for name in _IMAGES
            )
            planes = {
                f"Visit {visit}": np.nan_to_num(rescale_intensity(corrected, compute_contrast_limits([corrected]))),
                "Classes": np.take([(0, 0, 0), *colors], labels.astype(np.intp), axis=0, mode="clip"),
                f"Minus visit {result.reference} (blue is darker)": apply_colormap(
                    rescale_intensity(difference, (-half_range, half_range)), DIVERGING_COLORS
                ),
            }
            rows.append([Panel(pixels, title, aspect) for title, pixels in planes.items()])
        series = [
            Series([row["percent_change"] for row in result.changes if row["class"] == label], color=color)
            for label, color in enumerate(colors, 1)
        ]
        return Overview(rows, [Plot("Volume change in percent, by visit", series)])

    @property
    def _last_changes(self) -> list[dict[str, Any]]:
        """The rows of the last visit that is not the reference."""
        visit = max(set(range(len(self.result.transforms))) - {self.result.reference})
        return [row for row in self.result.changes if row["visit"] == visit]

    def _get_images(self) -> dict[str, Any]:
        """One file for each visit, since most formats cannot hold both a time and a channel axis."""
        return {
            f"visit_{visit}_{name}{self.suffix}": getattr(self.result, name).frame(visit)
            for visit in range(len(self.result.transforms))
            for name in _IMAGES
            if (name, visit) != ("difference", self.result.reference)
        }

    def _get_transforms(self) -> dict[str, Transform]:
        return {
            f"visit_{visit}_channel_{channel}.tfm": transform
            for visit, transforms in enumerate(self.result.transforms)
            for channel, transform in enumerate(transforms)
        }
