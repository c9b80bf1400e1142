"""The files and the overview figure of a classification."""

from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .. import io
from ..core.image import Image
from .base import Report
from .figure import Overview, Plot, Series
from .plotting import create_montage
from .tables import write_csv
lazy from ..stacks import Classification, is_crop_stack  # noqa: F401  # the base class names Classification

_IMAGE_NAMES = ("averages", "variances", "eigenimages")
_IMAGE_TABLE = "classes.csv"
_CLASS_TABLE = "class_statistics.csv"
_MAX_AVERAGE_COUNT = 60
_MAX_EIGENIMAGE_COUNT = 24


class ClassificationReport(Report["Classification"]):
    job = "classify"

    def list_file_names(self) -> list[str]:
        return [*(name + self.suffix for name in _IMAGE_NAMES), _IMAGE_TABLE, _CLASS_TABLE]

    def write(self, staging_paths: Mapping[str, Path]) -> None:
        result = self.result
        for name in _IMAGE_NAMES:
            io.write(staging_paths[name + self.suffix], getattr(result, name))
        _write_columns(staging_paths[_IMAGE_TABLE], self._get_image_columns())
        class_columns = {
            "class": np.arange(1, result.classes + 1),
            "size": result.sizes,
            "resolution": result.resolution,
            "score": result.scores,
            "accepted": result.accepted,
        }
        _write_columns(staging_paths[_CLASS_TABLE], class_columns)

    def get_dependent_files(self) -> dict[str, Callable[..., None]]:
        result = self.result
        if is_crop_stack(result.stack) or (not result.stack.particles and result.stack.table is None):
            return {}
        writers = {"classified.star": partial(io.write, image=result.stack.replace(table=result.table))}
        if self._selected_count:
            selection = result.subset(self._accepted_labels, keep_rejected=False)
            writers["accepted.star"] = partial(io.write, image=selection)
        return dict(writers)

    @property
    def _accepted_labels(self) -> list[int]:
        return [index + 1 for index in np.flatnonzero(self.result.accepted).tolist()]

    @property
    def _selected_count(self) -> int:
        return len(self.result.select_members(self._accepted_labels))

    def _get_image_columns(self) -> dict[str, Any]:
        result = self.result
        columns = {
            "image": np.arange(len(result.labels)),
            "class": result.labels,
            "distance": result.distances,
            "averaged": result.averaged,
        }
        if poses := result.poses:
            columns |= {"angle": poses.angles, "shift_y": poses.shifts[:, 0], "shift_x": poses.shifts[:, 1]}
            columns["rejected"] = result.rejected
        if is_crop_stack(result.stack):
            columns["object"] = result.table["particles"]["object"].to_numpy()
        return columns

    def get_metrics(self) -> dict[str, Any]:
        result = self.result
        return {
            "images": len(result.labels),
            "classes": result.classes,
            "excluded": len(result.excluded),
            "classes_with_signal": np.count_nonzero(result.signal > 1),
            "accepted_classes": len(self._accepted_labels),
            "accepted_images": self._selected_count,
            "eigenimages_used": len(result.components),
            "normalized": result.normalized,
            "aligned": result.poses is not None,
            "preclustered": result.preclustered,
        }

    def get_details(self) -> dict[str, Any]:
        keys = ("sizes", "signal", "resolution", "scores", "accepted", "diameter", "components", "eigenvalues")
        return {key: getattr(self.result, key) for key in keys}

    def list_quality_failures(self) -> list[str]:
        return []

    def format_summary(self) -> str:
        metrics = self.get_metrics()
        text = "{images} images in {classes} classes; accepted: {accepted_images} in {accepted_classes}."
        if metrics["excluded"]:
            text += " Blank or not finite, and so in class 0: {excluded}."
        return text.format_map(metrics)

    def create_overview(self) -> Overview:
        result = self.result
        sizes = [f"{label}: {size}" for label, size in enumerate(result.sizes[:_MAX_AVERAGE_COUNT], 1)]
        colors = ["lime" if is_accepted else "tomato" for is_accepted in result.accepted]
        title = "Class averages, with their sizes (green: accepted)"
        averages = create_montage(_get_first_channel(result.averages), _MAX_AVERAGE_COUNT, title, sizes, colors)
        indices = [str(index) for index in range(_MAX_EIGENIMAGE_COUNT)]
        eigenimages = create_montage(
            _get_first_channel(result.eigenimages), _MAX_EIGENIMAGE_COUNT, "Eigenimages", indices
        )
        components = list(result.components)
        spectrum = [
            Series(result.eigenvalues, color="silver", style="points"),
            Series(result.eigenvalues[components], components, style="points"),
        ]
        variances = result.variance_within[: max(3 * result.classes, 20)]
        curve = Series(variances, np.arange(1, len(variances) + 1))
        plots = [
            Plot("Eigenvalues (black: used)", spectrum),
            Plot("Variance within, by class count", [curve], [(result.classes, "crimson")]),
        ]
        return Overview([[averages], [eigenimages]], plots)


def _write_columns(path: Path, columns: Mapping[str, Any]) -> None:
    """Write arrays as a table, with booleans as 0 and 1, and floats in single precision."""
    dtypes = {"b": np.uint8, "f": np.float32}
    arrays = [values.astype(dtypes.get(values.dtype.kind, values.dtype)) for values in columns.values()]
    write_csv(path, (dict(zip(columns, row, strict=True)) for row in zip(*arrays, strict=True)))


def _get_first_channel(images: Image) -> Image:
    return images.select_index("channel", 0) if "channel" in images.axes else images
