"""Opening a DICOM file, and looking up the attributes of one of its frames."""

from pathlib import Path
from typing import Any, NamedTuple

import pydicom
from pydicom.datadict import tag_for_keyword

from ....core.errors import InputError

_MIN_FRAME_BYTES = 8
"""An encapsulated frame takes at least the header of its fragment."""


class PrivateTag(NamedTuple):
    group: int
    creator: str
    offset: int


def read_dataset(path: Path, defer_size: int | None = None) -> Any:
    """Read a file with or without a preamble. Values above `defer_size` bytes are read on first use."""
    dataset = pydicom.dcmread(path, defer_size, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit, is_little_endian = dataset.original_encoding
        explicit = pydicom.uid.ExplicitVRLittleEndian if is_little_endian else pydicom.uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = pydicom.uid.ImplicitVRLittleEndian if is_implicit else explicit
    return dataset


class FrameAttributes:
    """The attributes of one frame: those of its own functional groups, then the shared ones, then the file's."""

    def __init__(self, dataset: Any, *groups: Any) -> None:
        self.dataset = dataset
        self._groups = groups

    def get(self, keyword: str, sequence: str | None = None, default: Any = None) -> Any:
        """Return the first non-empty value. `sequence` is the functional group that holds it in an enhanced file."""
        tag = tag_for_keyword(keyword)
        for holder in [*self.list_items(sequence), self.dataset]:
            if tag in holder and not (element := holder[tag]).is_empty:
                return element.value
        return default

    def list_items(self, sequence: str | None) -> list[Any]:
        return [items[0] for group in self._groups if sequence and (items := group.get(sequence))]

    def get_number(self, keyword: str, sequence: str | None = None) -> float | None:
        return to_number(self.get(keyword, sequence))

    def get_private(self, tag: PrivateTag) -> Any:
        # A vendor's block may be any of the group's, which are allocated from 0x10 upwards (PS3.5 7.8.1).
        for block in range(0x10, 0x100):
            if (creator := self.dataset.get(tag.group << 16 | block)) is None:
                break
            if creator.value == tag.creator:
                element = self.dataset.get(tag.group << 16 | block << 8 | tag.offset)
                return None if element is None or element.is_empty else element.value
        return None


def list_frame_attributes(path: Path, dataset: Any) -> list[FrameAttributes]:
    shared_groups = dataset.get("SharedFunctionalGroupsSequence") or []
    frame_groups = dataset.get("PerFrameFunctionalGroupsSequence")
    frame_count = int(dataset.get("NumberOfFrames") or 1)
    if frame_groups and len(frame_groups) == frame_count:
        return [FrameAttributes(dataset, group, *shared_groups) for group in frame_groups]
    if frame_groups or not 0 < frame_count * _MIN_FRAME_BYTES <= path.stat().st_size:
        raise InputError(f"{path} has NumberOfFrames={frame_count}, which its contents contradict; copy it again.")
    return [FrameAttributes(dataset, *shared_groups)] * frame_count


def to_numbers(value: Any) -> tuple[float, ...] | None:
    """Convert a value of any multiplicity. None if it is missing or not numeric."""
    try:
        return (float(value),) if isinstance(value, str | bytes | int | float) else tuple(map(float, value))
    except TypeError, ValueError:
        return None


def to_number(value: Any) -> float | None:
    numbers = None if value is None else to_numbers(value)
    return numbers[0] if numbers else None


def to_strings(value: Any) -> tuple[str, ...]:
    return (value,) if isinstance(value, str) else tuple(value or ())
