"""The features that are timed, and their generated inputs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import napari_medseg as ms
from napari_medseg.pipelines import create_atlas_head
from napari_medseg.samples.pair import pair
from napari_medseg.samples.particles import particles

SIZES = {"small": (64, 500), "medium": (224, 5000), "large": (482, 50_000)}
"""The voxels along a head, and the images in a stack. Large has ten times the data of medium."""
OUTPUTS = {"segment": ("corrected", "labels"), "register": ("resampled",), "classify": ("averages",)}


@dataclass(frozen=True)
class Feature:
    job: str
    files: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)

    def run(self, images: list[ms.Image]) -> None:
        result = getattr(ms, self.job)(*images, **self.options)
        for name in OUTPUTS[self.job]:
            getattr(result, name).data  # noqa: B018

    def get_flags(self) -> list[str]:
        return [f"--no-{name}" if value is False else f"--{name}={value}" for name, value in self.options.items()]


_PAIR = ("t1.nii", "t2.nii")
FEATURES = {
    "segment": Feature("segment", ("t1.nii",)),
    "segment, atlas": Feature("segment", ("head.nii",)),
    "register": Feature("register", _PAIR),
    "register, deformable": Feature("register", _PAIR, {"model": "deformable"}),
    "classify, aligned": Feature("classify", ("prealigned.mrcs",), {"classes": 8, "align": False}),
    "classify, raw with CTF": Feature("classify", ("raw.star",), {"classes": 8}),
}


def write_inputs(directory: Path, size: str) -> None:
    length, count = SIZES[size]
    scans = pair(length, seed=11)
    stacks = {
        "prealigned.mrcs": particles(count, classes=8, random_poses=False),
        "raw.star": particles(count, classes=8, ctf=True),
    }
    images = {"t1.nii": scans.fixed, "t2.nii": scans.moving} | {n: s.image for n, s in stacks.items()}
    images["head.nii"] = create_atlas_head(224 / length, seed=12).image
    for name, image in images.items():
        ms.write(directory / name, image)
