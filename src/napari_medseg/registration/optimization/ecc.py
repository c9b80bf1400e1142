"""Fast local alignment of two images of the same contrast, for the frames of a time series.

It maximizes the correlation coefficient of band-pass filtered images by inverse compositional Gauss-Newton steps
(Evangelidis and Psarakis 2008). The filter removes illumination, which does not move with the sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...core.affines import FloatArray, from_matvec
from ..metrics.objective import interpolate_level, select_edge_points
from ..parameters import METRIC, SERIES
from ..preprocessing.binning import Volume
from ..preprocessing.pyramid import Pyramid, PyramidLevel
from .bfgs import compute_exponentials, compute_image_jacobian

_MIN_POINT_COUNT = 30
_MAX_FFT_SIZE = 2**16
_MAX_STEP = 2.0  # in voxels of the level


@dataclass(frozen=True, eq=False)
class EccResult:
    matrix: FloatArray
    """From the template to the frame."""
    correlation: float
    """On the middle level, which has little noise and enough detail to tell a wrong pose."""
    overlap: float


def compute_bandpass_levels(pyramid: Pyramid, resolutions: Sequence[float]) -> list[PyramidLevel]:
    binned_levels = [pyramid.get_binned_level(resolution) for resolution in resolutions]
    filtered_levels = {level: _apply_bandpass(level) for level in set(binned_levels)}
    return [filtered_levels[level] for level in binned_levels]


def _apply_bandpass(level: PyramidLevel) -> PyramidLevel:
    scales = level.min_spacing / level.spacing
    level = level.smooth(SERIES.smoothing_sigma * np.sqrt(scales))
    return PyramidLevel(level.volume - level.smooth(SERIES.background_sigma * scales).volume, level.affine)


class EccAligner:
    """The edge points of a template on each level, and the image's derivatives by the parameters at them."""

    def __init__(self, levels: Sequence[PyramidLevel], candidates: Volume, generators: FloatArray) -> None:
        self._levels = levels
        self._generators = generators
        self._points = []
        self._designs = []
        for level, count in zip(levels, SERIES.point_counts, strict=True):
            step = max(1, candidates.shape[1] // (METRIC.candidates_per_point * count))
            points, samples = select_edge_points(level, np.ascontiguousarray(candidates[:, ::step]), count)
            jacobian = compute_image_jacobian(generators, points, samples[1:])
            self._points.append(points)
            self._designs.append(np.vstack([np.ones_like(samples[0]), samples[0], jacobian]).astype(np.float64))

    def align(
        self, frame: Sequence[PyramidLevel], matrix: FloatArray, first_level: int = 0, min_correlation: float = 0
    ) -> EccResult:
        """Refine `matrix` on the levels from `first_level`, which is 0 or 1. Stop early below `min_correlation`."""
        correlations = {}
        for index in range(first_level, len(frame)):
            refined, correlations[index], overlap = self._align_level(index, frame[index], matrix)
            if index < 2 or correlations[index] > SERIES.min_fine_correlation:
                matrix = refined
            if correlations.get(1, 1) < min_correlation:
                break
        return EccResult(matrix, correlations[1], overlap)

    def find_translation(self, frame: Sequence[PyramidLevel]) -> FloatArray | None:
        """Return the translation at the peak of the cross-correlation, or None if it is within a voxel of 0."""
        index = int(self._levels[1].volume.size <= _MAX_FFT_SIZE)
        template = self._levels[index]
        volumes = (template.volume, frame[index].volume)
        template_spectrum, frame_spectrum = (np.fft.rfftn(np.nan_to_num(volume)) for volume in volumes)
        shape = np.array(template.volume.shape)
        correlation = np.fft.irfftn(frame_spectrum * template_spectrum.conj(), tuple(shape), (0, 1, 2))
        shift = (np.unravel_index(correlation.argmax(), correlation.shape) + shape // 2) % shape - shape // 2
        return from_matvec(np.eye(3), template.affine[:3, :3] @ shift) if np.abs(shift).max() > 1 else None

    def _align_level(self, index: int, level: PyramidLevel, matrix: FloatArray) -> tuple[FloatArray, float, float]:
        """Regress the frame on 1, the template and its Jacobian. The step is the last coefficients over the gain."""
        voxel_size = level.min_spacing
        full_design = self._designs[index]
        full_normal_matrix = full_design @ full_design.T
        correlation = overlap = 0.0
        for _ in range(SERIES.max_iterations):
            values = interpolate_level(level, self._points[index], matrix)[0].astype(np.float64)
            outside = np.flatnonzero(np.isnan(values))
            if (count := len(values) - len(outside)) < _MIN_POINT_COUNT:
                return matrix, 0.0, 0.0
            values[outside] = 0
            normal_matrix = full_normal_matrix - full_design[:, outside] @ full_design[:, outside].T
            products = full_design @ values
            covariance = products[1] - normal_matrix[0, 1] * products[0] / count
            template_variance = normal_matrix[1, 1] - normal_matrix[0, 1] ** 2 / count
            variance = values @ values - products[0] ** 2 / count
            correlation = float(covariance / np.sqrt(max(template_variance * variance, 1e-30)))
            overlap = count / len(values)
            coefficients = np.linalg.lstsq(normal_matrix, products, rcond=1e-10)[0]
            if not coefficients[1] > 0:
                break
            step = coefficients[2:] / coefficients[1]
            length = np.linalg.norm(step) / voxel_size
            step *= _MAX_STEP / max(length, _MAX_STEP)
            matrix = matrix @ compute_exponentials(-np.tensordot(step, self._generators, 1))
            if length < SERIES.tolerance * (1 if index == len(self._levels) - 1 else 5):
                break
        return matrix, correlation, overlap
