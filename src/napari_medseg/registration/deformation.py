"""The deformable model after its affine part: the B-spline stage, and the dense stage where the data support it."""

import math
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from ..core.affines import FloatArray, from_matvec
from ..core.image import Unit
from .history import MetricHistory
from .optimization.bspline import list_bspline_resolutions, optimize_bspline_level
from .optimization.dense import DenseOptimizer
from .parameters import BSPLINE, DENSE, RegistrationParameters
from .preprocessing.image_pair import NormalizedImagePair
from .preprocessing.pyramid import PyramidLevel
from .transforms.control_grid import ControlPointGrid
from .transforms.invertibility import fade_to_identity, remove_folds
from .transforms.warps import BSpline

_SHRINK_FACTOR = 0.95
_PLANAR_DEPTH = 6
"""The control points across a single slice of a 3D world, along which the displacement is constant."""


def fit_deformation(
    pair: NormalizedImagePair,
    fixed_to_moving: FloatArray,
    grid: ControlPointGrid,
    parameters: RegistrationParameters,
    history: MetricHistory,
) -> tuple[FloatArray, FloatArray, float]:
    """Fit the displacement u in x -> `fixed_to_moving` @ (x + u(x)), in normalized space.

    The B-spline's coarse levels come first. Its finer levels are skipped where the images still differ and the dense
    stage improves on it. With `parameters.knot_spacing`, there is no dense stage.

    Returns
    -------
    coefficients
        Those of a cubic B-spline without folds, shape (3, *shape), in units of its control point spacing.
    affine
        From the index of a coefficient to the normalized space.
    retained_fraction
        The factor by which the fitted displacement was scaled to remove folds.
    """

    def fit_level(coefficients: FloatArray, level_index: int) -> FloatArray:
        iterates = optimize_bspline_level(pair, fixed_to_moving, grid, coefficients, level_index, parameters)
        history.add_bspline_level(fixed_to_moving, grid, iterates)
        return iterates[-1]

    coefficients: FloatArray = np.zeros((3, *grid.shape))
    level_indices = range(len(list_bspline_resolutions(pair, grid)))
    coarse_count = min(max(len(level_indices) - 1, 1), DENSE.bspline_level_count)
    coefficients = reduce(fit_level, level_indices[:coarse_count], coefficients)
    pending_indices = level_indices[coarse_count:]
    if parameters.knot_spacing is None and pair.is_planar != pair.fixed.base.non_singleton_axes.all():
        optimizer = DenseOptimizer(pair, fixed_to_moving, grid, parameters.smoothness)
        may_be_rescan = optimizer.may_be_rescan(coefficients)
        if may_be_rescan:
            coefficients = reduce(fit_level, pending_indices, coefficients)
            pending_indices = range(0)
        min_gain = DENSE.min_rescan_gain if may_be_rescan else DENSE.min_stiff_gain
        first_level = history.level_count

        def create_recorder(level_index: int) -> Callable[[Sequence[PyramidLevel]], None]:
            return lambda field: history.add_field(first_level + level_index, fixed_to_moving, field)

        if (dense := optimizer.optimize(coefficients, min_gain, create_recorder)) is not None:
            return _finalize_coefficients(*dense, remove_folds)
    coefficients = reduce(fit_level, pending_indices, coefficients)
    return _finalize_coefficients(
        coefficients / grid.spacing,
        grid.affine,
        lambda faded: grid.compute_min_jacobian(grid.spacing * faded) >= BSPLINE.min_jacobian,
    )


def convert_to_world(
    pair: NormalizedImagePair, coefficients: FloatArray, affine: FloatArray, ndim: int, unit: Unit | None
) -> BSpline:
    """Convert the result of `fit_deformation` to a B-spline of the fixed world."""
    to_world = np.linalg.inv(pair.fixed_to_normalized)
    affine = to_world @ affine
    vectors = np.tensordot(affine[:3, :3], coefficients, 1)
    voxel_size = pair.radius * pair.finest_resolution
    vectors = np.round(vectors, math.ceil(-math.log10(DENSE.precision * voxel_size) - 1e-3)) + 0.0  # no negative zeros
    if ndim == 2:
        return BSpline(vectors[1:, 0], affine[1:, 1:], unit)
    if pair.is_planar:
        affine[:3, 3] -= affine[:3, 0] * ((_PLANAR_DEPTH - 1) / 2 - np.linalg.solve(affine, to_world[:, 3])[0])
        vectors = vectors.repeat(_PLANAR_DEPTH, axis=1)
    return BSpline(vectors, affine, unit)


def _finalize_coefficients(
    coefficients: FloatArray, affine: FloatArray, ensure_invertible: Callable[[FloatArray], bool]
) -> tuple[FloatArray, FloatArray, float]:
    """Fade the spline to the identity outside its box, and scale it down until `ensure_invertible` succeeds."""
    coefficients, padding = fade_to_identity(coefficients)
    retained_fraction = 1.0
    while not ensure_invertible(coefficients):
        coefficients *= _SHRINK_FACTOR
        retained_fraction *= _SHRINK_FACTOR
    return coefficients, affine @ from_matvec(np.eye(3), -padding), retained_fraction
