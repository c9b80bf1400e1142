"""Choosing the frame of a time series to which the others are aligned."""

from collections.abc import Callable

import numpy as np

from ...core.threads import map_parallel
from ..metrics.comparison import correlate_volumes
from ..parameters import SERIES
from ..preprocessing.inputs import PreprocessedImage
from ..preprocessing.pyramid import PyramidLevel

FrameReader = Callable[[int], PreprocessedImage | None]
"""Returns None for a blank frame."""

_THUMBNAIL_VOXEL_COUNT = 2**13


def choose_reference_frame(read_frame: FrameReader, frame_count: int, fixed: PreprocessedImage | None = None) -> int:
    """Return the frame that `fixed` resembles closely, if there is one, and else the first frame with content.

    Content is the mean absolute deviation of a smoothed thumbnail. It is low for noise, and for a few bright spots.
    Only a sample of the frames is read.
    """
    indices = np.unique(np.linspace(0, frame_count - 1, SERIES.survey_frame_count).round().astype(int)).tolist()
    fixed_thumbnail = None if fixed is None else _create_thumbnail(fixed)

    def measure_frame(index: int) -> tuple[float, float]:
        if (frame := read_frame(index)) is None:
            return 0.0, 0.0
        thumbnail = _create_thumbnail(frame)
        values = thumbnail.volume[~np.isnan(thumbnail.volume)]
        content = float(np.abs(values - np.median(values)).mean()) * float(np.ptp(frame.intensity_range))
        return content, 0.0 if fixed_thumbnail is None else _correlate_levels(fixed_thumbnail, thumbnail)

    contents, correlations = np.transpose(map_parallel(measure_frame, indices))
    if correlations.max() > SERIES.min_anchor_correlation:
        return int(indices[correlations.argmax()])
    typical_content = np.quantile(contents, 0.9, method="lower" if len(contents) > 4 else "higher")
    return int(indices[np.argmax((contents >= SERIES.min_content_ratio * typical_content) & (contents > 0))])


def _create_thumbnail(image: PreprocessedImage) -> PyramidLevel:
    return image.pyramid.get_overview(_THUMBNAIL_VOXEL_COUNT).smooth(1.0)


def _correlate_levels(first: PyramidLevel, second: PyramidLevel) -> float:
    resampled = second.resample(first.volume.shape, first.affine).volume
    return correlate_volumes(first.volume, resampled) if np.isnan(resampled).mean() < 0.5 else 0.0
