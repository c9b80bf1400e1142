"""Sorting the frames of one image into volumes, by their attributes and never by the order of files."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ....core.errors import InputError
from .frames import Frame
from .sort_keys import CONTRAST_KEYS, INSTANCE_NUMBER, ORDER_KEYS, SECONDS_PER_UNIT

_POSITION_TOLERANCE = 0.01
"""In pixels: frames nearer than this along the normal are at one position."""
_B_VALUE_TOLERANCE = 0.05
"""Relative. The imaging gradients change the b-value slightly from slice to slice. Empirical."""
_INTERVAL_TOLERANCE = 0.1
"""Relative. Headers round times, often to milliseconds or seconds. Empirical."""

_FrameTable = list[list[Frame]]


def compute_depths(frames: Sequence[Frame], reference: Frame) -> NDArray[np.float64]:
    """Return the position of each frame along the normal of `reference`."""
    normal = np.cross(*np.asarray(reference.orientation))
    return np.asarray(np.array([frame.position for frame in frames]) @ normal)


def sort_into_volumes(name: str, frames: list[Frame]) -> _FrameTable:
    """Sort parallel frames into a table that is indexed by volume and then by slice.

    The frames at each position are sorted first by the keys that have the same set of values at every position,
    such as a b-value, since those identify a volume. Keys that only increase with time, such as the PET image index,
    break the ties. Instance Number breaks the remaining ones, if it follows a regular pattern.

    Parameters
    ----------
    name
        The name of the image, for error messages.
    """
    stacks = _group_by_position(name, frames)
    if len(stacks[0]) == 1:
        return [[stack[0] for stack in stacks]]
    key_names = [key for key in (*CONTRAST_KEYS, *ORDER_KEYS) if all(key in frame.sort_keys for frame in frames)]
    label_names: list[str] = []
    for key in key_names:
        if _have_same_values(stacks, [*label_names, key]):
            label_names.append(key)
    sort_names = label_names + [key for key in (*ORDER_KEYS, "inversion time") if key in key_names]
    for stack in stacks:
        stack.sort(key=lambda frame: _get_values(frame, [*sort_names, INSTANCE_NUMBER]))
    volumes = [list(volume) for volume in zip(*stacks, strict=True)]
    _check_unambiguous(name, volumes, sort_names)
    _check_b_values(name, volumes)
    order_names = [key for key in (*ORDER_KEYS, INSTANCE_NUMBER) if _orders_consistently(volumes, key)]
    return sorted(volumes, key=lambda volume: _get_values(volume[0], order_names))


def sort_unpositioned_frames(frames: list[Frame]) -> list[Frame]:
    """Sort 2D images that state no position, such as radiographs or the frames of an ultrasound recording."""
    key_names = [key for key in (*ORDER_KEYS, INSTANCE_NUMBER) if all(key in frame.sort_keys for frame in frames)]
    return sorted(frames, key=lambda frame: (_get_values(frame, key_names), frame.instance_uid, frame.plane_index))


def compute_frame_seconds(frames: Sequence[Frame]) -> float | None:
    """Return the interval between the frames at one position, or None if it is unknown or not constant."""
    stated = frames[0].repetition_seconds
    for key, seconds_per_unit in SECONDS_PER_UNIT.items():
        intervals = np.diff([frame.sort_keys.get(key, (np.nan,))[0] for frame in frames]) * seconds_per_unit
        mean = float(intervals.mean())
        if mean > 0 and np.allclose(intervals, mean, rtol=_INTERVAL_TOLERANCE, atol=0):
            return stated if stated and abs(stated - mean) < _INTERVAL_TOLERANCE * mean else round(mean, 4)
    return stated


def _group_by_position(name: str, frames: list[Frame]) -> _FrameTable:
    depths = compute_depths(frames, frames[0])
    order = np.argsort(depths)
    pixel_size = min(frames[0].pixel_spacing or [1])
    starts = np.flatnonzero(np.diff(depths[order]) > _POSITION_TOLERANCE * pixel_size) + 1
    stacks = [[frames[index] for index in indices] for indices in np.split(order, starts)]
    if len(counts := sorted({len(stack) for stack in stacks})) > 1:
        raise InputError(
            f"{name} is incomplete: some slice positions have {counts[0]} frames and others {counts[-1]}. "
            "Copy the whole series again."
        )
    shift = max(float(np.ptp(np.array([frame.position for frame in stack]), axis=0).max()) for stack in stacks)
    if shift > pixel_size / 2:
        raise InputError(
            f"The volumes of {name} are shifted by {shift:.3g} mm within their planes, so they share no grid; "
            "put each acquisition in a directory of its own."
        )
    return stacks


def _get_values(frame: Frame, key_names: Sequence[str]) -> list[tuple[float, ...]]:
    return [frame.sort_keys.get(key, ()) for key in key_names]


def _have_same_values(stacks: _FrameTable, key_names: Sequence[str]) -> bool:
    first, *others = (sorted(_get_values(frame, key_names) for frame in stack) for stack in stacks)
    return all(values == first for values in others)


def _check_unambiguous(name: str, volumes: _FrameTable, key_names: Sequence[str]) -> None:
    for earlier, later in itertools.pairwise(volumes):
        pairs = list(zip(earlier, later, strict=True))
        if all(_get_values(first, key_names) != _get_values(second, key_names) for first, second in pairs):
            continue
        numbers = np.array([[frame.sort_keys.get(INSTANCE_NUMBER, (np.nan,))[0] for frame in pair] for pair in pairs])
        steps = numbers[:, 1] - numbers[:, 0]
        # Scanners number either volume by volume, or with a constant step from one volume to the next.
        if not (numbers[:, 0].max() < numbers[:, 1].min() or (steps[0] > 0 and (steps == steps[0]).all())):
            raise InputError(
                f"{name} has {len(volumes)} frames at each position, and no time, b-value, index or regular "
                "InstanceNumber says which belong to one volume; export it again with its attributes, "
                "or put each volume in a directory of its own."
            )


def _check_b_values(name: str, volumes: _FrameTable) -> None:
    for volume in volumes:
        b_values = [frame.sort_keys.get("b-value", (0.0,))[0] for frame in volume]
        if np.ptp(b_values) > _B_VALUE_TOLERANCE * max(b_values) + 10:
            raise InputError(
                f"{name} is incomplete: one slice has the b-value {min(b_values):g} where another has "
                f"{max(b_values):g}. Copy the whole series again."
            )


def _orders_consistently(volumes: _FrameTable, key: str) -> bool:
    """Whether `key` puts the volumes in the same order at every position."""
    orders = {
        tuple(sorted(range(len(stack)), key=lambda index: stack[index].sort_keys.get(key, ())))
        for stack in zip(*volumes, strict=True)
    }
    return len(orders) == 1
