"""A header beside its values: Analyze, or a NIfTI pair. Either file may be named, and either may be compressed."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from ...core.errors import InputError
from ...core.image import Image
from ..raw import RawLayout, open_array
from ..registry import get_stem
from . import nifti

_SUFFIXES_BY_KEY = {"header": (".hdr", ".hdr.gz"), "image": (".img", ".img.gz"), "mat": (".mat",)}


def read(path: Path) -> Image:
    paths = _find_files(path)
    volume = nifti.open_files([nib.Nifti1Pair, nib.Nifti2Pair, nib.Spm2AnalyzeImage], paths)
    layout = nifti.get_layout(volume, paths["image"])
    if isinstance(volume, nib.Spm2AnalyzeImage) and _contradicts_header_range(layout, volume.header):
        layout = replace(layout, slope=1.0, intercept=0.0)
    return nifti.create_image(volume, open_array(layout))


def list_source_files(path: Path) -> list[Path]:
    return [source_path for source_path in _find_files(path).values() if source_path.exists()]


def _find_files(path: Path) -> dict[str, Path]:
    """Return the paths by nibabel's keys. SPM's .mat file need not exist."""
    stem = get_stem(path)
    sibling_by_suffix = {
        sibling.name[len(stem) :].lower(): sibling
        for sibling in [*path.parent.iterdir(), path]
        if sibling.name.startswith(stem)
    }
    paths = {"mat": path.with_name(f"{stem}.mat")}
    for key, suffixes in _SUFFIXES_BY_KEY.items():
        if matches := [sibling_by_suffix[suffix] for suffix in suffixes if suffix in sibling_by_suffix]:
            paths[key] = path if path in matches else matches[0]
        elif key != "mat":
            raise InputError(f"{path} is one file of a pair; put {stem}{suffixes[0]} in the same directory.")
    return paths


def _contradicts_header_range(layout: RawLayout, header: Any) -> bool:
    """SPM keeps its scale factor in a field that Analyze leaves unused, and that some programs leave uninitialized.

    A true factor maps the stored range (glmin, glmax) closer to the calibrated range (cal_min, cal_max).
    """
    stored_range = np.array([header["glmin"], header["glmax"]], np.float64)
    calibrated_range = np.array([header["cal_min"], header["cal_max"]], np.float64)
    if not (stored_range[0] < stored_range[1] and calibrated_range[0] < calibrated_range[1]):
        return False
    scaled_range = np.sort(layout.slope * stored_range + layout.intercept)
    return bool(np.abs(stored_range - calibrated_range).max() < np.abs(scaled_range - calibrated_range).max() / 100)
