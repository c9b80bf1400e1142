"""The B-spline stage: x -> M(x + u(x)) in normalized space, for a fixed matrix M.

It maximizes  local mutual information - weight * bending energy - Jacobian penalty  by L-BFGS, from coarse to fine.
"""

from collections.abc import Iterator

import numpy as np

from ...core.affines import FloatArray, apply_affine
from ...core.errors import InputError
from ...core.progress import report_progress
from ..metrics.bspline_information import LocalMutualInformation
from ..parameters import BSPLINE, RegistrationParameters
from ..preprocessing.image_pair import NormalizedImagePair, list_resolutions
from ..transforms.control_grid import ControlPointGrid
from .lbfgs import maximize_lbfgs


def create_control_grid(pair: NormalizedImagePair, knot_spacing: float | None) -> ControlPointGrid:
    """Cover the fixed foreground with control points. `knot_spacing` is in the world's unit."""
    foreground = pair.fixed.foreground
    margin = np.abs(foreground.affine[:3, :3]) @ pair.fixed.base.non_singleton_axes / 2
    points = apply_affine(foreground.affine, foreground.voxel_indices.T)
    low = points.min(axis=0) - margin
    high = points.max(axis=0) + margin
    extents = (high - low)[int(pair.is_planar) :]
    max_count = BSPLINE.max_control_point_count
    min_spacing = max(extents.max() / BSPLINE.max_mesh_size, float((extents.prod() / max_count) ** (1 / len(extents))))
    while np.prod(np.ceil(extents / min_spacing) + 3) > max_count:
        min_spacing *= 1.02
    if knot_spacing is None:
        spacing = max(BSPLINE.spacing * foreground.radius, BSPLINE.min_spacing * pair.finest_resolution, min_spacing)
    elif not min_spacing <= (spacing := knot_spacing / pair.radius) < np.inf:
        raise InputError(
            f"knot_spacing={knot_spacing:g} gives more than {max_count} knots, or {BSPLINE.max_mesh_size} along an "
            f"axis; give a finite value of {1.01 * min_spacing * pair.radius:.3g} or more."
        )
    return ControlPointGrid(low, high, min(spacing, extents.max()), pair.is_planar)


def list_bspline_resolutions(pair: NormalizedImagePair, grid: ControlPointGrid) -> list[float]:
    extents = (grid.high - grid.low)[grid.axes]
    point_spacing = float((extents.prod() / BSPLINE.final_point_count) ** (1 / len(extents)))
    return list_resolutions(pair.coarsest_resolution, max(pair.finest_resolution, point_spacing / 1.5))


def optimize_bspline_level(
    pair: NormalizedImagePair,
    fixed_to_moving: FloatArray,
    grid: ControlPointGrid,
    coefficients: FloatArray,
    level_index: int,
    parameters: RegistrationParameters,
) -> list[FloatArray]:
    """Fit one of `list_bspline_resolutions`.

    Parameters
    ----------
    coefficients
        The initial displacements in normalized space, shape (3, *grid.shape).

    Returns
    -------
    list
        The coefficients, initially and after each accepted step.
    """
    resolutions = list_bspline_resolutions(pair, grid)
    finer_level_count = len(resolutions) - 1 - level_index
    point_count = BSPLINE.point_count if finer_level_count else BSPLINE.final_point_count
    metric = LocalMutualInformation(
        pair, fixed_to_moving, grid, resolutions[level_index], point_count, parameters.bins, parameters.is_normalized
    )
    weight = BSPLINE.bending_growth**finer_level_count * parameters.smoothness * BSPLINE.bending_weight * metric.scale
    affordable_count = BSPLINE.point_evaluation_budget / max(metric.point_count, 1)
    max_iterations = int(np.clip(affordable_count, *BSPLINE.iteration_range))
    return [iterate for iterate, _ in _iterate_fit(metric, grid, coefficients, weight, max_iterations)]


def score_coarse_deformation(pair: NormalizedImagePair, fixed_to_moving: FloatArray, grid: ControlPointGrid) -> float:
    """Return the metric after a short fit on the coarsest level, by which to choose among linear optima."""
    metric = LocalMutualInformation(
        pair, fixed_to_moving, grid, pair.coarsest_resolution, BSPLINE.candidate_point_count
    )
    weight = BSPLINE.bending_growth * BSPLINE.bending_weight
    *_, (_, value) = _iterate_fit(metric, grid, np.zeros((3, *grid.shape)), weight, BSPLINE.candidate_iterations)
    return value


def _iterate_fit(
    metric: LocalMutualInformation, grid: ControlPointGrid, initial: FloatArray, weight: float, max_iterations: int
) -> Iterator[tuple[FloatArray, float]]:
    def evaluate(coefficients: FloatArray) -> tuple[float, FloatArray]:
        report_progress("Fitting the deformation")
        value, gradient = metric(coefficients)
        gradient -= weight * grid.compute_bending_energy(coefficients)[1]
        gradient -= metric.scale * grid.compute_jacobian_penalty(coefficients)[1]
        return value, gradient

    precondition = grid.create_preconditioner(metric.scale * BSPLINE.metric_curvature / metric.resolution**2, weight)
    return maximize_lbfgs(evaluate, initial, precondition, metric.resolution, max_iterations, metric.is_normalized)
