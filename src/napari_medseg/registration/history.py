"""The reported metric along the path of the optimizers."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..core.affines import FloatArray, apply_affine
from ..core.jit import as_float32
from ..core.threads import map_parallel
from .metrics.monitor import MetricMonitor
from .metrics.objective import interpolate_level
from .parameters import DENSE
from .preprocessing.binning import Volume
from .preprocessing.image_pair import NormalizedImagePair
from .preprocessing.pyramid import PyramidLevel
from .transforms.control_grid import ControlPointGrid
from .transforms.warps import BSpline


class MetricHistory:
    """Evaluates `monitor` at iterates in the normalized space of `pair`. `moving` is in the moving world."""

    def __init__(self, monitor: MetricMonitor, pair: NormalizedImagePair, moving: PyramidLevel) -> None:
        self._monitor = monitor
        self._moving = moving.transform(pair.moving_to_normalized)
        self._points = as_float32(apply_affine(pair.fixed_to_normalized, monitor.points).T)
        self._values: list[float] = []
        self._levels: list[int] = []

    @property
    def level_count(self) -> int:
        return self._levels[-1] + 1 if self._levels else 0

    def add_linear_level(self, fixed_to_moving: FloatArray) -> None:
        """Record a level's iterates, shape (n, 4, 4)."""
        self._add_values(self.level_count, map_parallel(lambda m: self._measure(self._points, m), fixed_to_moving))

    def add_bspline_level(
        self, fixed_to_moving: FloatArray, grid: ControlPointGrid, iterates: list[FloatArray]
    ) -> None:
        axes = slice(grid.axes.start, None)

        def measure_iterate(coefficients: FloatArray) -> float:
            vectors = coefficients[axes, 0] if axes.start else coefficients
            points = self._points.copy()
            points[axes] = BSpline(vectors, grid.affine[axes, axes])(points[axes].T).T
            return self._measure(points, fixed_to_moving)

        self._add_values(self.level_count, map_parallel(measure_iterate, iterates[:: -DENSE.history_interval][::-1]))

    def add_field(self, level_index: int, fixed_to_moving: FloatArray, components: Sequence[PyramidLevel]) -> None:
        displacements = np.nan_to_num([interpolate_level(component, self._points)[0] for component in components])
        self._add_values(level_index, [self._measure(self._points + displacements, fixed_to_moving)])

    def get_entries(self, initial_value: float, final_value: float) -> tuple[FloatArray, NDArray[np.intp]]:
        """Return the values, which begin and end with the given ones, and the level index of each."""
        return np.array([initial_value, *self._values[:-1], final_value]), np.array([0, *self._levels])

    def _measure(self, points: Volume, matrix: FloatArray) -> float:
        return self._monitor.measure_values(interpolate_level(self._moving, points, matrix)[0]).value

    def _add_values(self, level_index: int, values: list[float]) -> None:
        self._values += values
        self._levels += [level_index] * len(values)
