"""What the header of a DICOM file says about each of its planes."""

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ....core.errors import InputError
from .attributes import FrameAttributes, PrivateTag, list_frame_attributes, read_dataset, to_numbers, to_strings
from .pixels import get_plane_shape, get_value_dtype, has_pixel_data
from .sort_keys import SortKeys, read_sort_keys
from .tiles import read_tiling

_MAX_EAGER_BYTES = 4096
_PIXEL_MEASURES = "PixelMeasuresSequence"
_GE_COMPLEX_COMPONENT = PrivateTag(0x0043, "GEMS_PARM_01", 0x2F)
_FRAME_TIME_TAGS = (0x00181063, 0x00181065)


class DicomSeries(NamedTuple):
    number: int
    uid: str
    modality: str


@dataclass(frozen=True, eq=False)
class Frame:
    """One plane. Vectors are in LPS with x first, and lengths in mm."""

    path: Path
    plane_index: int
    """The index in the result of `decode_planes`."""
    instance_uid: str
    series: DicomSeries
    component: tuple[str, ...]
    """Frames that differ in this are different images: echo number, magnitude or phase, segment, and so on."""
    image_type: tuple[str, ...]
    echo_time: float
    sort_keys: SortKeys
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    pixel_spacing: tuple[float, ...] | None
    """From one row to the next, and from one column to the next."""
    orientation: NDArray[np.float64] | None
    """The direction along a row and that down a column, shape (2, 3). None if and only if `position` is."""
    position: NDArray[np.float64] | None
    slice_spacing: float | None
    """As the header states it. The positions of the frames take precedence."""
    repetition_seconds: float | None
    """The time between volumes or frames, where the header states it."""
    window: tuple[float, float] | None
    is_inverted: bool
    segment_label: str | None
    """The name of the segment, in a binary segmentation."""


def read_frames(path: Path) -> list[Frame]:
    """Read the header of a file. The list is empty for a file with no image, such as a report or a DICOMDIR."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")  # it reports each value that departs from the standard
        dataset = read_dataset(path, _MAX_EAGER_BYTES)
        if not has_pixel_data(path, dataset):
            return []
        attributes = list_frame_attributes(path, dataset)
        dtype = get_value_dtype(dataset, attributes)
        frames = [_create_frame(path, index, frame, dtype) for index, frame in enumerate(attributes)]
        tiling = read_tiling(path, dataset)
    if tiling is None:
        return frames
    orientation = np.array(dataset.ImageOrientationPatient, np.float64).reshape(2, 3)
    tile = replace(frames[0], shape=tiling.pixel_indices.shape[1:], orientation=orientation)
    return [replace(tile, plane_index=index, position=position) for index, position in enumerate(tiling.positions)]


def _create_frame(path: Path, index: int, frame: FrameAttributes, dtype: np.dtype[Any]) -> Frame:
    spacing = to_numbers(frame.get("PixelSpacing", _PIXEL_MEASURES) or frame.get("ImagerPixelSpacing"))
    if spacing is not None and (len(spacing) != 2 or not all(0 < step < np.inf for step in spacing)):
        spacing = None
    orientation, position = (None, None) if spacing is None else _read_plane_geometry(path, index, frame)
    image_type = to_strings(frame.get("FrameType", "MRImageFrameTypeSequence") or frame.get("ImageType"))
    slice_spacing = frame.get_number("SpacingBetweenSlices", _PIXEL_MEASURES)
    return Frame(
        path=path,
        plane_index=index,
        instance_uid=str(frame.get("SOPInstanceUID", default=path)),
        series=DicomSeries(
            int(frame.get_number("SeriesNumber") or 0),
            str(frame.get("SeriesInstanceUID", default="")),
            str(frame.get("Modality", default="")),
        ),
        component=_read_component(index, frame),
        image_type=image_type,
        echo_time=frame.get_number("EffectiveEchoTime", "MREchoSequence") or frame.get_number("EchoTime") or 0.0,
        sort_keys=read_sort_keys(index, frame),
        shape=get_plane_shape(frame.dataset),
        dtype=dtype,
        pixel_spacing=spacing,
        orientation=orientation,
        position=position,
        slice_spacing=abs(slice_spacing) if slice_spacing else frame.get_number("SliceThickness", _PIXEL_MEASURES),
        repetition_seconds=_read_repetition_seconds(frame, image_type),
        window=_read_window(frame),
        is_inverted=frame.get("PhotometricInterpretation") == "MONOCHROME1",
        segment_label=_read_segment_label(frame),
    )


def _read_component(index: int, frame: FrameAttributes) -> tuple[str, ...]:
    values = (
        frame.get("EchoNumbers"),
        frame.get("ComplexImageComponent", "MRImageFrameTypeSequence"),
        frame.get_private(_GE_COMPLEX_COMPONENT),
        frame.get("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
        *(_get_vector_entry(frame, keyword, index) for keyword in ("EnergyWindowVector", "DetectorVector")),
    )
    return tuple(str(value).zfill(8) for value in values)  # padded, so that numbers sort in their order


def _get_vector_entry(frame: FrameAttributes, keyword: str, index: int) -> float | None:
    vector = to_numbers(frame.get(keyword))
    return None if vector is None else vector[index]


def _read_plane_geometry(
    path: Path, index: int, frame: FrameAttributes
) -> tuple[NDArray[np.float64], NDArray[np.float64]] | tuple[None, None]:
    detector = frame.get("DetectorInformationSequence", default=[{}])[0]  # where nuclear medicine keeps its geometry
    cosines = frame.get("ImageOrientationPatient", "PlaneOrientationSequence", detector.get("ImageOrientationPatient"))
    origin = frame.get("ImagePositionPatient", "PlanePositionSequence", detector.get("ImagePositionPatient"))
    if not cosines or not origin:
        return None, None
    orientation = np.array(cosines, np.float64).reshape(2, 3)
    position = np.array(origin, np.float64).reshape(3)
    if not np.isfinite(position).all() or not np.abs(orientation @ orientation.T - np.eye(2)).max() < 0.01:
        raise InputError(
            f"{path} has ImageOrientationPatient={cosines} and ImagePositionPatient={origin}, which is not a plane; "
            "export it again."
        )
    if offset := _get_slice_offset(index, frame):
        position += offset * np.cross(*orientation)
    return orientation, position


def _get_slice_offset(index: int, frame: FrameAttributes) -> float:
    """Return the distance from the stated position, in a multi-frame file that states only that of its first slice."""
    if "NumberOfFrames" not in frame.dataset or "PerFrameFunctionalGroupsSequence" in frame.dataset:
        return 0.0
    if offsets := to_numbers(frame.get("GridFrameOffsetVector")):
        return offsets[index] - offsets[0]
    if frame.get("FrameIncrementPointer") in _FRAME_TIME_TAGS:
        return 0.0
    slice_number = _get_vector_entry(frame, "SliceVector", index) or index + 1
    return (slice_number - 1) * (frame.get_number("SpacingBetweenSlices", _PIXEL_MEASURES) or 0.0)


def _read_repetition_seconds(frame: FrameAttributes, image_type: tuple[str, ...]) -> float | None:
    """Only in echo-planar imaging does a repetition acquire a whole volume."""
    is_echo_planar = (
        "EP" in to_strings(frame.get("ScanningSequence"))
        or frame.get("EchoPlanarPulseSequence") == "YES"
        or "MOSAIC" in image_type
    )
    milliseconds = frame.get_number("FrameTime")
    if not milliseconds and is_echo_planar:
        milliseconds = frame.get_number("RepetitionTime", "MRTimingAndRelatedParametersSequence")
    return milliseconds / 1000 if milliseconds else None


def _read_window(frame: FrameAttributes) -> tuple[float, float] | None:
    center = frame.get_number("WindowCenter", "FrameVOILUTSequence")
    width = frame.get_number("WindowWidth", "FrameVOILUTSequence")
    if center is None or width is None or not 0 < width < np.inf or not np.isfinite(center):
        return None
    return center - width / 2, center + width / 2


def _read_segment_label(frame: FrameAttributes) -> str | None:
    if frame.get("SegmentationType") != "BINARY":
        return None
    number = frame.get("ReferencedSegmentNumber", "SegmentIdentificationSequence")
    segments = [segment for segment in frame.get("SegmentSequence", default=[]) if segment.SegmentNumber == number]
    return str(segments[0].get("SegmentLabel", "")) if segments else f"Segment {number}"
