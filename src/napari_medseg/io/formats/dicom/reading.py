"""Opening DICOM files as images."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ....core.blocks.arrays import Array
from ....core.color import from_rgb
from ....core.errors import InputError
from ....core.image import Axis, Image, Label
from ....core.progress import report_progress
from ...errors import translate_read_errors
from ...planes import PlaneArray
from ...registry import ImageLoaders, PathLike, find_dicom_files, resolve_existing_path
from ...stores import is_below_lazy_threshold, load_or_cache
from .frames import Frame, read_frames
from .grid import SliceGrid, create_slice_grid, resample_slices
from .grouping import group_frames
from .pixels import decode_planes
from .volumes import compute_frame_seconds, sort_into_volumes, sort_unpositioned_frames


def read(path: Path) -> ImageLoaders:
    return _create_loaders(path, list(find_dicom_files(path)) if path.is_dir() else [path])


def read_dicom_files(paths: Sequence[PathLike]) -> dict[str, Image]:
    """Open a selection of DICOM files as their series, by name, as `read_all` opens a directory."""
    files = [resolve_existing_path(path) for path in paths]
    with translate_read_errors(files[0].parent):
        images = {name: load_image() for name, load_image in _create_loaders(files[0].parent, files).items()}
    if not images:
        raise InputError(f"None of the {len(files)} DICOM files in {files[0].parent} holds an image; choose others.")
    return images


def _create_loaders(source: Path, files: Sequence[Path]) -> ImageLoaders:
    frames = []
    for index, file in enumerate(files):
        report_progress("Reading headers", index / len(files))
        with translate_read_errors(file):
            frames += read_frames(file)
    return {name: partial(_create_image, f"{name} in {source}", group) for name, group in group_frames(frames).items()}


def _create_image(name: str, frames: list[Frame]) -> Image:
    first = frames[0]
    if first.position is None:
        volumes = [[frame] for frame in sort_unpositioned_frames(frames)]
        slice_shape: tuple[int, ...] = ()
        grid = SliceGrid(np.diag([*(first.pixel_spacing or (1, 1)), 1]))
        leading_axis: Axis = "time" if first.repetition_seconds else "image"
    else:
        volumes = sort_into_volumes(name, frames)
        slice_shape = (len(volumes[0]),)
        grid = create_slice_grid(name, volumes[0])
        leading_axis = "time"
    axes = (leading_axis,) if len(volumes) > 1 else ()
    data: Array = PlaneArray(
        decode_planes,
        [(frame.path, frame.plane_index) for volume in volumes for frame in volume],
        (*[len(volumes)] * len(axes), *slice_shape),
        first.shape,
        np.result_type(*{frame.dtype for frame in frames}),
    )
    data = load_or_cache(data)
    if grid.source_indices is not None:
        data = resample_slices(data, len(axes), grid.source_indices)
        data.lazy = data.lazy or not is_below_lazy_threshold(data.shape, data.dtype)
    metadata: dict[str, Any] = {
        "axes": axes,
        "unit": "mm" if first.pixel_spacing else None,
        "frame_seconds": compute_frame_seconds([volume[0] for volume in volumes]) if "time" in axes else None,
    }
    if len(first.shape) == 3:
        return from_rgb(data, grid.affine, **metadata)
    return Image(
        data,
        grid.affine,
        legend=None if first.segment_label is None else {1: Label(first.segment_label)},
        window=_compute_median_window(frames),
        inverted=first.is_inverted,
        **metadata,
    )


def _compute_median_window(frames: Sequence[Frame]) -> tuple[float, float] | None:
    """MR and PET scanners store a different window for each slice."""
    windows = sorted((frame.window for frame in frames if frame.window), key=lambda window: window[1] - window[0])
    return windows[len(windows) // 2] if windows else None
