"""The metric that is reported to the user: on one set of points, without smoothing, so that all values compare."""

from dataclasses import dataclass

import numpy as np

from ...core.affines import FloatArray
from ...core.jit import as_float32
from ..parameters import METRIC
from ..preprocessing.binning import Volume
from ..preprocessing.pyramid import Pyramid, PyramidLevel
from ..transforms.base import Transform
from .mutual_information import add_to_histogram, compute_bin_indices, compute_mutual_information, create_histogram
from .objective import compute_scores, interpolate_level

_MAX_INDEX = 2.0**31
"""Outside any image, and within float32."""


@dataclass(frozen=True, eq=False)
class MetricSample:
    value: float
    score: float
    """The value above that of independent images, corrected for the overlap."""
    histogram: FloatArray
    """The Parzen counts."""

    def compute_probabilities(self) -> FloatArray:
        """Return the joint probabilities on square bins. The Parzen columns lie on bin edges, and two lie outside."""
        midpoints = (self.histogram[:, :-1] + self.histogram[:, 1:]) / 2
        inner = midpoints[:, 1:-1].copy()
        inner[:, [0, -1]] += midpoints[:, [0, -1]] + self.histogram[:, [0, -1]] / 2
        return np.asarray(inner / max(inner.sum(), 1))


class MetricMonitor:
    """`points`, shape (n, 3), lie in the foreground of the fixed image, in its world."""

    def __init__(self, fixed: Pyramid, bin_count: int, is_normalized: bool) -> None:
        points = fixed.foreground.sample_world_points(METRIC.monitor_point_count)
        values = _interpolate_world_points(fixed.base, points)
        valid_mask = ~np.isnan(values)
        self.points = points[valid_mask]
        self._bin_indices = compute_bin_indices(values[valid_mask], bin_count)
        self._bin_count = bin_count
        self._is_normalized = is_normalized

    def measure_values(self, moving_values: Volume) -> MetricSample:
        """Measure the metric, given the moving intensity at each of `points`."""
        histogram = create_histogram(self._bin_count)
        add_to_histogram(self._bin_indices, moving_values, histogram)
        derivatives = np.empty_like(histogram)
        information, count = compute_mutual_information(histogram, False, derivatives)
        value = compute_mutual_information(histogram, True, derivatives)[0] if self._is_normalized else information
        point_count = max(len(self._bin_indices), 1)
        score = compute_scores(information, count / point_count, self._bin_count, point_count)
        return MetricSample(value, float(score), histogram)

    def measure(self, moving: PyramidLevel, transform: Transform | None = None) -> MetricSample:
        """Measure the metric under `transform`, or under the identity."""
        points = self.points.copy()
        if transform is not None:
            points[:, -transform.ndim :] = transform(points[:, -transform.ndim :])
        return self.measure_values(_interpolate_world_points(moving, points))


def _interpolate_world_points(level: PyramidLevel, points: FloatArray) -> Volume:
    world_to_index = np.linalg.inv(level.affine)
    indices = (world_to_index[:3, :3] @ points.T + world_to_index[:3, 3:]).clip(-_MAX_INDEX, _MAX_INDEX)
    return np.asarray(interpolate_level(PyramidLevel(level.volume, np.eye(4)), as_float32(indices))[0])
