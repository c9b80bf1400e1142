"""The output files and the overview of a registration."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .. import io
from ..core.image import Image
from .base import Report
from .figure import Overview, Panel, Plot, Series
from .plotting import (
    SEQUENTIAL_COLORS,
    Plane,
    apply_colormap,
    compute_contrast_limits,
    extract_orthogonal_slices,
    rescale_intensity,
)
from .tables import write_csv
lazy from ..registration import Registration

_MOTION_FILE_NAME = "motion.csv"
_CHECKERBOARD_SIZE = 8


class RegistrationReport(Report["Registration"]):
    job = "register"

    @property
    def _frames(self) -> dict[str, Registration]:
        """Each frame, by the suffix of its files' stems."""
        count = len(self.result.transforms)
        return {f"_{index:04}" if count > 1 else "": self.result.frame(index) for index in range(count)}

    def list_file_names(self) -> list[str]:
        names = [f"resampled{self.suffix}"]
        patterns = ["transform{}.tfm"]
        if self.result.is_series:
            names.append(_MOTION_FILE_NAME)
        if self.fields:
            names.append(f"coverage{self.suffix}")
            patterns += [f"jacobian{{}}{self.suffix}", f"mismatch{{}}{self.suffix}", "displacement{}.nii.gz"]
        return names + [pattern.format(label) for label in self._frames for pattern in patterns]

    def write(self, staging_paths: Mapping[str, Path]) -> None:
        io.write(staging_paths[f"resampled{self.suffix}"], self.result.resampled)
        if self.fields:
            io.write(staging_paths[f"coverage{self.suffix}"], self.result.coverage)
        for label, frame in self._frames.items():
            io.write_transform(staging_paths[f"transform{label}.tfm"], frame.transform)
            if self.fields:
                io.write(staging_paths[f"jacobian{label}{self.suffix}"], frame.jacobian)
                io.write(staging_paths[f"mismatch{label}{self.suffix}"], frame.mismatch)
                io.write_transform(staging_paths[f"displacement{label}.nii.gz"], frame.displacement)
        if self.result.is_series:
            write_csv(staging_paths[_MOTION_FILE_NAME], self.result.motion)

    def get_metrics(self) -> dict[str, Any]:
        result = self.result
        frames = self._frames.values()
        metrics = {
            "information_before": np.mean([frame.information_before for frame in frames]),
            "information_after": np.mean([frame.information_after for frame in frames]),
            "unit": result.transforms[0].unit,
        }
        if result.is_series:
            displacement = max(row["displacement"] for row in result.motion)
            return metrics | {"frames": len(frames), "reference": result.reference, "displacement": displacement}
        series_keys = ("frame", "framewise_displacement", "information", "ok")
        return metrics | {key: value for key, value in result.motion[0].items() if key not in series_keys}

    def get_details(self) -> dict[str, Any]:
        return {"measures": self.result.quality.measures}

    def list_quality_failures(self) -> list[str]:
        return [*self.result.quality.reasons, *dict.fromkeys(self.result.quality.advice)]

    def format_summary(self) -> str:
        metrics = self.get_metrics()
        return (
            f"{self.result.model.capitalize()} registration, {'ok' if self.result.quality.ok else 'not ok'}: "
            f"{self.result.metric_name} from {metrics['information_before']:.3f} to {metrics['information_after']:.3f}."
        )

    def create_overview(self) -> Overview:
        frame = self.result.frame(self.result.worst_frame)
        images = (frame.fixed, frame.unregistered, frame.resampled)
        resampled_title = f"Resampled, frame {self.result.worst_frame}" if self.result.is_series else "Resampled"
        titles = ["Before (fixed is magenta)", "After", "Checkerboard", resampled_title]
        rows: list[list[Panel]] = []
        for (fixed, aspect), (before, _), (after, _) in zip(*map(_extract_rescaled_slices, images), strict=True):
            checkerboard = (
                sum(np.indices(fixed.shape)[axis] * _CHECKERBOARD_SIZE // fixed.shape[axis] for axis in range(2)) % 2
            )
            planes = [
                np.dstack([fixed, before, fixed]),
                np.dstack([fixed, after, fixed]),
                np.where(checkerboard, fixed, after),
                after,
            ]
            rows.append(
                [Panel(pixels, "" if rows else title, aspect) for pixels, title in zip(planes, titles, strict=True)]
            )

        if self.result.is_series:
            history = Plot("Displacement of each frame", [Series([row["displacement"] for row in self.result.motion])])
        else:
            iterations = [np.flatnonzero(frame.history_levels == level) for level in np.unique(frame.history_levels)]
            history = Plot(
                f"{frame.metric_name.capitalize()}, by level", [Series(frame.history[x], x) for x in iterations]
            )
        density = frame.histogram_after[::-1] ** 0.25
        joint_histogram = apply_colormap(density / (density.max() or 1), SEQUENTIAL_COLORS)
        return Overview(rows, [history, Panel(joint_histogram, "Fixed (up) against moving")])


def _extract_rescaled_slices(image: Image) -> list[tuple[Plane, float]]:
    slices = extract_orthogonal_slices(image)
    limits = compute_contrast_limits([plane for plane, _ in slices])
    return [(np.nan_to_num(rescale_intensity(plane, limits)), aspect) for plane, aspect in slices]
