"""The files of a segmentation with an atlas."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

from .. import io
from .tissue import SegmentationReport
lazy from ..pipelines import AtlasSegmentation

_TRANSFORM = "atlas_transform.tfm"
_ATLAS_SPACE_IMAGES = ("corrected", "labels", "memberships")


class AtlasSegmentationReport(SegmentationReport):
    """Adds the mask, the transform and volumes in mL. With `fields`, it adds the images in atlas space."""

    def list_file_names(self) -> list[str]:
        return [*super().list_file_names(), "brain_mask" + self.suffix, _TRANSFORM, *self._atlas_space_files]

    def write(self, staging_paths: Mapping[str, Path]) -> None:
        super().write(staging_paths)
        result = cast("AtlasSegmentation", self.result)
        io.write(staging_paths["brain_mask" + self.suffix], result.mask)
        io.write_transform(staging_paths[_TRANSFORM], result.atlas_transform)
        for file_name, attribute in self._atlas_space_files.items():
            io.write(staging_paths[file_name], result.to_atlas_space(getattr(result, attribute)))

    def get_metrics(self) -> dict[str, Any]:
        metrics = super().get_metrics()
        if rows := self._milliliter_rows:
            metrics |= {f"fuzzy_volume_ml_{row['class']}": row["fuzzy_volume_ml"] for row in rows}
            metrics["intracranial_volume_ml"] = rows[0]["intracranial_volume_ml"]
        return metrics | {f"atlas_{name}": self.result.quality.measures[name] for name in ("match", "coverage")}

    def format_summary(self) -> str:
        if not (rows := self._milliliter_rows):
            return super().format_summary()
        volumes = ", ".join(f"{row['name']} {row['fuzzy_volume_ml']:.4g} mL" for row in rows)
        return f"{volumes}; intracranial volume {rows[0]['intracranial_volume_ml']:.4g} mL."

    @property
    def _milliliter_rows(self) -> list[dict[str, Any]]:
        """Those of the first frame, or none if the image has no unit."""
        return [row for row in self._volumes[: self.result.classes] if "fuzzy_volume_ml" in row]

    @property
    def _atlas_space_files(self) -> dict[str, str]:
        return {f"{name}_in_atlas{self.suffix}": name for name in _ATLAS_SPACE_IMAGES if self.fields}
