"""The registration of a time series: its frames to a reference frame, and that frame to the fixed image."""

from dataclasses import replace

import numpy as np

from ...core.affines import embed_in_3d
from ...core.progress import track_stage
from ...core.quality import Quality
from ...core.threads import map_parallel
from ..metrics.monitor import MetricMonitor
from ..metrics.objective import choose_bin_count
from ..parameters import METRIC, SERIES, RegistrationParameters
from ..pipeline import FrameResult, register_pair
from ..preprocessing.image_pair import NormalizedImagePair
from ..preprocessing.inputs import PreprocessedImage
from ..preprocessing.pyramid import PyramidLevel
from ..static_structures import StaticStructures, find_static_structures, may_have_static_structures
from ..transforms.base import Linear, Transform
from .reference import FrameReader
from .tracking import SeriesTracker, TrackedFrame

_STATIC_TEST_OFFSETS = (16, 2)
"""The distances from the reference of the frames that are tested for static structures."""


def register_series(
    fixed: PreprocessedImage,
    read_frame: FrameReader,
    frame_count: int,
    reference: tuple[int, PreprocessedImage],
    initial: Transform,
    parameters: RegistrationParameters,
    *,
    is_self_registration: bool,
    has_fixed_mask: bool,
) -> list[FrameResult]:
    """Register each frame to `fixed`, holding only one batch of frames in memory.

    Parameters
    ----------
    reference
        The index and image of the frame from which the series is tracked.
    is_self_registration
        Whether `fixed` is that frame, so that the transform between them is the identity.
    """
    reference_index, reference_image = reference
    ndim = initial.ndim
    is_deformable = parameters.model == "deformable"
    with track_stage("Registering frames") as set_fraction:
        to_reference = initial
        reference_quality = Quality()
        if not is_self_registration:
            linear_parameters = replace(parameters, model="affine") if is_deformable else parameters
            reference_result = register_pair(fixed, reference_image, initial, linear_parameters)
            to_reference = reference_result.transform
            reference_quality = reference_result.quality
        region_points = structures = None
        if has_fixed_mask:
            point_count = METRIC.candidates_per_point * SERIES.point_counts[-1]
            region_points = fixed.pyramid.field_of_view.sample_world_points(point_count)
            region_points[:, -ndim:] = to_reference(region_points[:, -ndim:])
        else:
            structures = _find_static_structures(read_frame, frame_count, reference, parameters)
        tracker = SeriesTracker(read_frame, reference_image, ndim, parameters, structures, region_points)
        pair = NormalizedImagePair(fixed.pyramid, fixed.pyramid)
        bin_count = parameters.bins or choose_bin_count(pair, pair.finest_resolution, METRIC.monitor_point_count)
        monitor = MetricMonitor(fixed.pyramid, bin_count, parameters.is_normalized)
        blank_level = PyramidLevel(np.full((2, 2, 2), np.nan, np.float32), embed_in_3d(np.eye(ndim + 1)))

        def create_result(frame: TrackedFrame) -> FrameResult:
            transform = Linear(tracker.convert_to_world(frame), initial.unit) @ to_reference
            if frame.image is not None and is_deformable:
                result = register_pair(fixed, frame.image, transform, replace(parameters, search=False))
                return replace(result, quality=_combine_qualities(frame.quality, result.quality))
            level = blank_level if frame.image is None else frame.image.pyramid.base
            intensity_range = (0.0, 1.0) if frame.image is None else frame.image.intensity_range
            quality = _combine_qualities(reference_quality, frame.quality)
            samples = (monitor.measure(level), monitor.measure(level, transform))
            return FrameResult.from_samples(fixed, intensity_range, transform, quality, *samples)

        results: dict[int, FrameResult] = {}
        for frames in tracker.track_frames(reference_index, frame_count):
            results.update(zip((frame.index for frame in frames), map_parallel(create_result, frames), strict=True))
            set_fraction(len(results) / frame_count)
    return [results[index] for index in range(frame_count)]


def _find_static_structures(
    read_frame: FrameReader,
    frame_count: int,
    reference: tuple[int, PreprocessedImage],
    parameters: RegistrationParameters,
) -> StaticStructures | None:
    reference_index, reference_image = reference
    direction = 1 if 2 * reference_index < frame_count else -1
    indices = np.clip(reference_index + direction * np.array(_STATIC_TEST_OFFSETS), 0, frame_count - 1)
    frames = [frame.pyramid for frame in map(read_frame, dict.fromkeys(indices.tolist())) if frame is not None]
    # Between close frames, some migrating cells coincide by chance. What is static also persists to the distant one.
    if not frames or not may_have_static_structures(reference_image.pyramid, frames[0]):
        return None
    for pyramid in frames:
        if (structures := find_static_structures(reference_image.pyramid, pyramid, parameters.model)) is not None:
            return structures if structures.indicator.volume.any() else None
    return None


def _combine_qualities(first: Quality, second: Quality) -> Quality:
    return Quality(first.reasons + second.reasons, first.advice + second.advice, {**first.measures, **second.measures})
