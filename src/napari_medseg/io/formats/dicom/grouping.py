"""Grouping frames into images, and naming those."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from ....core.errors import InputError
from .frames import Frame
from .grid import create_slice_grid
from .sort_keys import INSTANCE_NUMBER
from .volumes import compute_depths, sort_into_volumes

_ORIENTATION_TOLERANCE = 1e-3
"""On direction cosines, which headers round."""
_MAX_ECHO_TIME_RATIO = 1.1
"""Some sequences report a slightly different echo time for each slice. Empirical."""
_MODALITY_CODE = re.compile("[A-Z]{2}|RTDOSE|RTIMAGE|SEG|OPT")
_DEFINED_IMAGE_TYPE_COUNT = 3
"""The values of Image Type that the standard defines. Vendors use later ones also for details of single slices."""


def group_frames(frames: Iterable[Frame]) -> dict[str, list[Frame]]:
    """Group the frames of any number of series into images, by name. A second copy of a file counts once."""
    unique_frames = {_get_identity(frame): frame for frame in frames}.values()
    groups = _split(unique_frames, _get_image_key)
    for split_group in (_split_by_orientation, _split_by_contrast, _split_by_acquisition):
        groups = [subgroup for group in groups for subgroup in split_group(group)]
    groups.sort(key=_get_listing_key)
    return dict(zip(_create_names([group[0] for group in groups]), groups, strict=True))


def _split(frames: Iterable[Frame], get_key: Callable[[Frame], Hashable]) -> list[list[Frame]]:
    groups = defaultdict(list)
    for frame in frames:
        groups[get_key(frame)].append(frame)
    return list(groups.values())


def _get_identity(frame: Frame) -> Hashable:
    """Anonymizers give different images the same UID, so it does not suffice."""
    position = None if frame.position is None else frame.position.tobytes()
    contrast = (frame.component, frame.image_type, frame.echo_time)
    return frame.series, frame.instance_uid, frame.plane_index, position, contrast, *frame.sort_keys.items()


def _get_image_key(frame: Frame) -> Hashable:
    spacing = tuple(f"{step:.4g}" for step in frame.pixel_spacing or ())
    image_type = frame.image_type[:_DEFINED_IMAGE_TYPE_COUNT]
    return frame.series, frame.component, image_type, frame.shape, spacing, frame.position is None, frame.is_inverted


def _get_listing_key(group: list[Frame]) -> tuple[object, ...]:
    first = group[0]
    instance_number = min(frame.sort_keys.get(INSTANCE_NUMBER, ()) for frame in group)
    return first.series, first.echo_time, first.component, instance_number, first.image_type


def _split_by_orientation(frames: list[Frame]) -> list[list[Frame]]:
    if frames[0].orientation is None:  # each multi-frame file is then a recording of its own
        is_multiframe = any(frame.plane_index for frame in frames)
        return _split(frames, lambda frame: frame.instance_uid) if is_multiframe else [frames]
    orientations = np.array([frame.orientation for frame in frames])
    remaining_indices = np.arange(len(frames))
    groups = []
    while remaining_indices.size:
        differences = np.abs(orientations[remaining_indices] - orientations[remaining_indices[0]]).max(axis=(1, 2))
        groups.append([frames[index] for index in remaining_indices[differences < _ORIENTATION_TOLERANCE]])
        remaining_indices = remaining_indices[differences >= _ORIENTATION_TOLERANCE]
    return groups


def _split_by_contrast(frames: list[Frame]) -> list[list[Frame]]:
    """Split by echo time and Image Type, unless the groups are adjacent slabs of one volume."""
    groups = _split(frames, lambda frame: (frame.image_type, frame.echo_time))
    if len(groups) == 1 or frames[0].position is None:
        return groups
    echo_times = [group[0].echo_time for group in groups]
    is_one_echo = max(echo_times) <= _MAX_ECHO_TIME_RATIO * min(echo_times)
    return [frames] if is_one_echo and not _have_overlap(groups) else groups


def _split_by_acquisition(frames: list[Frame]) -> list[list[Frame]]:
    """Split the contrast phases of a CT series if they overlap without sharing one grid."""
    if frames[0].series.modality != "CT" or frames[0].position is None:
        return [frames]
    groups = _split(frames, lambda frame: frame.sort_keys.get("acquisition number"))
    if len(groups) == 1 or not _have_overlap(groups):
        return [frames]
    try:
        create_slice_grid("", sort_into_volumes("", frames)[0])
    except InputError:
        return groups
    return [frames]


def _have_overlap(groups: list[list[Frame]]) -> bool:
    """Whether the ranges of any two groups along the slice normal intersect."""
    depths = [compute_depths(group, groups[0][0]) for group in groups]
    ranges = sorted((group_depths.min(), group_depths.max()) for group_depths in depths)
    tolerance = min(groups[0][0].pixel_spacing or [1]) / 100
    return any(low <= high + tolerance for (_, high), (low, _) in itertools.pairwise(ranges))


def _create_names(first_frames: list[Frame]) -> list[str]:
    """Use numbers and codes alone: a description is free text, and may name the patient."""
    series_names = [_format_series_name(frame) for frame in first_frames]
    plane_names = [_get_plane_name(frame) for frame in first_frames]
    plane_counts = Counter(name for name, _ in set(zip(series_names, plane_names, strict=True)))
    names = [
        f"{name} {plane_name}".strip() if plane_counts[name] > 1 else name
        for name, plane_name in zip(series_names, plane_names, strict=True)
    ]
    total_counts = Counter(names)
    part_numbers = {name: itertools.count(1) for name in names}
    return [f"{name} part-{next(part_numbers[name])}" if total_counts[name] > 1 else name for name in names]


def _format_series_name(frame: Frame) -> str:
    number, _, modality = frame.series
    return f"series {number} {modality}" if _MODALITY_CODE.fullmatch(modality) else f"series {number}"


def _get_plane_name(frame: Frame) -> str:
    if frame.orientation is None:
        return ""
    return ("sagittal", "coronal", "axial")[np.abs(np.cross(*frame.orientation)).argmax()]
