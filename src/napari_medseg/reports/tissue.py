"""The files and the overview of a segmentation."""

from collections.abc import Callable, Mapping
from functools import partial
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
lazy from ..tissue import Segmentation, create_volume_accumulator  # noqa: F401  # the base class names the first

_IMAGES = ("corrected", "labels", "memberships", "bias")
_VOLUMES = "volumes.csv"
_BIAS_MARGIN = 1.001
"""Covers the rounding error of the bias field at its limits."""
_WHITE = (1.0, 1.0, 1.0)


class SegmentationReport(Report["Segmentation"]):
    job = "segment"
    _written_volumes: list[dict[str, Any]] | None = None

    @property
    def _volumes(self) -> list[dict[str, Any]]:
        return self._written_volumes or self.result.volumes

    def list_file_names(self) -> list[str]:
        return [*(image + self.suffix for image in _IMAGES), _VOLUMES]

    def write(self, staging_paths: Mapping[str, Path]) -> None:
        images = {staging_paths[image + self.suffix]: getattr(self.result, image) for image in _IMAGES}
        low, high = self.result.model.bias_limits
        scalings = {
            staging_paths["memberships" + self.suffix]: io.ScaledIntegers(np.uint8, 0, 1),
            staging_paths["bias" + self.suffix]: io.ScaledIntegers(np.uint16, low / _BIAS_MARGIN, high * _BIAS_MARGIN),
        }
        # Summing the blocks as they are written spares a second pass over the input.
        accumulator = create_volume_accumulator(self.result)
        block_sums = io.write_with_callback(images, partial(_sum_block, accumulator.sum_block), scalings=scalings)
        self._written_volumes = accumulator.create_rows(block_sums, self.result.labels)
        write_csv(staging_paths[_VOLUMES], self._volumes)

    def get_metrics(self) -> dict[str, Any]:
        first_frame = self._volumes[: self.result.classes]
        return {
            "converged": self.result.converged,
            "iterations": len(self.result.objective),
            "stiffness": self.result.stiffness,
            "smoothing": self.result.smoothing,
            "unit": first_frame[0]["unit"],
            **{f"{key}_{row['class']}": row[key] for key in ("volume", "fuzzy_volume") for row in first_frame},
        }

    def get_details(self) -> dict[str, Any]:
        return {
            "centers": self.result.centers,
            "offset": self.result.offset,
            "measures": dict(self.result.quality.measures),
            "volumes": self._volumes,
            "objective": self.result.objective,
            "field_objective": self.result.field_objective,
        }

    def list_quality_failures(self) -> list[str]:
        quality = self.result.quality
        return [f"{reason} {advice}" for reason, advice in zip(quality.reasons, quality.advice, strict=True)]

    def format_summary(self) -> str:
        volumes = np.array([row["volume"] for row in self._volumes[: self.result.classes]])
        fractions = ", ".join(f"{fraction:.0%}" for fraction in volumes / (volumes.sum() or 1))
        ending = "converged" if self.result.converged else "stopped before it converged"
        return f"{self.result.classes} classes, with {fractions} of the volume; the fit {ending}."

    def create_overview(self) -> Overview:
        result = self.result
        images = [result.image, result.corrected, result.labels, result.bias]
        before, after, labels, bias = (extract_orthogonal_slices(image) for image in images)
        legend = result.labels.legend or {}
        colors = [getattr(legend.get(index + 1), "color", None) or _WHITE for index in range(result.classes)]
        log_bias = [
            np.log(np.where(mask > 0, plane, np.nan)) for (plane, _), (mask, _) in zip(bias, labels, strict=True)
        ]
        deviation = max(float(np.nanmax(np.abs(plane), initial=0.05)) for plane in log_bias)
        limits = compute_contrast_limits([plane for plane, _ in before])
        titles = [
            "Input",
            "Corrected",
            "Classes",
            f"Bias field: {np.exp(-deviation):.2f} (blue) to {np.exp(deviation):.2f}",
        ]
        rows = []
        for index, (plane, aspect) in enumerate(before):
            planes = [
                rescale_intensity(plane, limits),
                rescale_intensity(after[index][0], limits),
                np.take([(0, 0, 0), *colors, _WHITE], labels[index][0].astype(np.intp), axis=0, mode="clip"),
                apply_colormap(rescale_intensity(log_bias[index], (-deviation, deviation)), DIVERGING_COLORS),
            ]
            rows.append(
                [Panel(pixels, "" if index else title, aspect) for pixels, title in zip(planes, titles, strict=True)]
            )

        histogram = result.histograms[0]
        bin_centers = (histogram.edges[:-1] + histogram.edges[1:]) / 2
        counts = [Series(histogram.before, bin_centers, "silver", "area"), Series(histogram.after, bin_centers)]
        means = [row["mean" if "mean" in row else "mean_1"] for row in self._volumes]
        plots = [
            Plot("Before (gray), after, class means", counts, list(zip(means, colors, strict=False))),
            Plot("Objective at each iteration", [Series(result.objective)]),
        ]
        return Overview(rows, plots)


def _sum_block(
    sum_block: Callable[..., Any], region: Any, corrected: Any, labels: Any, memberships: Any, *_: Any
) -> Any:
    return sum_block(region, corrected, labels, memberships)
