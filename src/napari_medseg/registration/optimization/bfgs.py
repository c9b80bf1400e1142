"""Quasi-Newton maximization over a group of matrices, from many initial matrices at once.

A step d changes a matrix M to M exp(sum_j d_j E_j). The generators E_j span the model, so M stays within it.
"""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.affines import FloatArray
from ...core.progress import report_progress
from ..metrics.objective import Objective
from ..parameters import OPTIMIZER, BfgsSchedule, Model

_HESSIAN_POINT_COUNT = 4096


@dataclass(frozen=True, eq=False)
class OptimizationResults:
    """The local optimum that was reached from each initial matrix."""

    matrices: FloatArray
    values: FloatArray
    overlaps: FloatArray
    converged: NDArray[np.bool_]
    trajectories: FloatArray
    """Shape (iterations + 1, n, 4, 4): the matrix after each accepted step, and NaN for the other iterations."""

    def get_trajectory(self, index: int) -> FloatArray:
        matrices = self.trajectories[:, index]
        return np.asarray(matrices[~np.isnan(matrices[:, 0, 0])])


def create_generators(model: Model, is_planar: bool) -> FloatArray:
    """Return a basis of the model's Lie algebra, shape (parameters, 4, 4). Planar images have no first axis."""
    axes = range(int(is_planar), 3)
    identity = np.eye(4)
    translations = [np.outer(identity[i], identity[3]) for i in axes]
    entries = {(i, j): np.outer(identity[i], identity[j]) for i in axes for j in axes}
    rotations = [entries[i, j] - entries[j, i] for i, j in itertools.combinations(axes, 2)]
    scaling = [sum(entries[i, i] for i in axes)]
    by_model = {"translation": [], "rigid": rotations, "similarity": rotations + scaling}
    return np.array(translations + by_model.get(model, list(entries.values())))


def compute_exponentials(matrices: FloatArray) -> FloatArray:
    """Exponentiate a stack of matrices with entries up to about 1, by scaling and squaring. SciPy would loop."""
    result = np.eye(4) + matrices / 32
    for order in (3, 2, 1):
        result = np.eye(4) + matrices @ result / (8 * order)
    return np.linalg.matrix_power(result, 8)


def compute_image_jacobian(generators: FloatArray, points: FloatArray, gradients: FloatArray) -> FloatArray:
    """Return the change of an image with `gradients` at `points`, both (3, n), along each generator, as (k, n)."""
    homogeneous = np.vstack([points, np.ones(points.shape[1], points.dtype)])
    flat_generators = generators[:, :3].reshape(len(generators), 12).astype(points.dtype)
    return np.asarray(flat_generators @ (gradients[:, None] * homogeneous).reshape(12, -1))


def compute_search_directions(objective: Objective, generators: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Combine `generators` into directions that move the points by 1 on average, and return their curvatures.

    The curvatures are the eigenvalues of the sampled image's Gauss-Newton matrix, relative to their mean.
    """
    subset = objective.subsample(_HESSIAN_POINT_COUNT)
    jacobian = compute_image_jacobian(generators, subset.points.astype(np.float64), subset.gradients)
    motion = np.einsum("aij,jk,bik->ab", generators, objective.moments, generators) + 1e-3 * np.eye(len(generators))
    whitening = np.linalg.inv(np.linalg.cholesky(motion))
    curvatures, eigenvectors = np.linalg.eigh(whitening @ (jacobian @ jacobian.T) @ whitening.T)
    return np.tensordot(eigenvectors.T @ whitening, generators, 1), (curvatures + 1e-30) / (curvatures.mean() + 1e-30)


def maximize_bfgs(
    objective: Objective, initial_matrices: FloatArray, generators: FloatArray, schedule: BfgsSchedule
) -> OptimizationResults:
    """Maximize `objective` by BFGS with a trust radius, until a step is shorter than `schedule.tolerance`.

    A step is accepted by the gradients at its two ends, since the metric is discontinuous where points enter or leave
    the overlap.

    Parameters
    ----------
    initial_matrices
        Shape (n, 4, 4). They are optimized independently.
    generators
        Shape (k, 4, 4), from `create_generators`.
    """
    directions, curvatures = compute_search_directions(objective, generators)
    directions = (objective.resolution * directions).reshape(len(generators), 16)

    def evaluate(matrices: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        values, gradients, overlaps = objective(matrices)
        return values, (matrices.mT @ gradients).reshape(-1, 16) @ directions.T, overlaps

    matrices = initial_matrices.copy()
    values, gradients, overlaps = evaluate(matrices)
    trajectories = np.full((schedule.max_iterations + 1, *matrices.shape), np.nan)
    trajectories[0] = matrices
    diagonal = 1 / (curvatures + OPTIMIZER.hessian_damping)
    step_scales = schedule.first_step / (np.linalg.norm(gradients * diagonal, axis=1) + 1e-30)
    inverse_hessians = np.diag(diagonal) * step_scales[:, None, None]
    max_lengths = np.full(len(matrices), OPTIMIZER.max_step)
    active = np.flatnonzero(overlaps)
    for iteration in range(schedule.max_iterations):
        report_progress("Registering")
        steps = (inverse_hessians[active] @ gradients[active, :, None])[..., 0]
        newton_lengths = np.linalg.norm(steps, axis=1)
        lengths = np.minimum(newton_lengths, max_lengths[active])
        is_moving = lengths > schedule.tolerance
        steps = (steps * (lengths / (newton_lengths + 1e-30))[:, None])[is_moving]
        active, lengths = active[is_moving], lengths[is_moving]
        if not len(active):
            break
        trials = matrices[active] @ compute_exponentials((steps @ directions).reshape(-1, 4, 4))
        new_values, new_gradients, new_overlaps = evaluate(trials)
        differences = gradients[active] - new_gradients
        inverse_hessians[active] = update_inverse_hessians(inverse_hessians[active], steps, differences, not iteration)
        is_accepted = np.sum(steps * (gradients[active] + new_gradients), axis=1) > 0
        is_accepted &= ~has_metric_decreased(values[active], new_values, objective.is_normalized)
        is_accepted &= new_overlaps > 0.5 * overlaps[active]
        max_lengths[active] = np.where(
            is_accepted, np.minimum(2 * max_lengths[active], OPTIMIZER.max_step), lengths / 2
        )
        accepted = active[is_accepted]
        matrices[accepted] = trajectories[iteration + 1, accepted] = trials[is_accepted]
        values[accepted] = new_values[is_accepted]
        gradients[accepted] = new_gradients[is_accepted]
        overlaps[accepted] = new_overlaps[is_accepted]
    converged = np.ones(len(matrices), bool)
    converged[active] = False
    return OptimizationResults(matrices, values, overlaps, converged, trajectories)


def has_metric_decreased(before: Any, after: Any, is_normalized: bool) -> Any:
    """Whether the metric fell by more than its discontinuities. The gradients miss a step across a sharp peak."""
    return after < before - OPTIMIZER.metric_drop_tolerance * (before - is_normalized)


def update_inverse_hessians(
    inverse_hessians: FloatArray, steps: FloatArray, gradient_differences: FloatArray, is_first: bool
) -> FloatArray:
    """Apply the self-scaling BFGS update. Where the curvature is not positive, the next step is doubled instead."""
    s = steps[:, :, None]
    y = gradient_differences[:, :, None]
    is_concave = s.mT @ y > 0
    curvature = np.where(is_concave, s.mT @ y, 1)
    scale = np.clip(curvature / (y.mT @ inverse_hessians @ y + 1e-30), 0.05 if is_first else 1, 3)
    projector = np.eye(steps.shape[1]) - s @ y.mT / curvature
    updated = scale * projector @ inverse_hessians @ projector.mT + s @ s.mT / curvature
    return np.where(is_concave, updated, 2 * inverse_hessians)
