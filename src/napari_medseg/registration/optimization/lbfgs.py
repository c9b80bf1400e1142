"""Limited-memory BFGS with a trust radius and a preconditioner (Nocedal 1980)."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ...core.affines import FloatArray
from ..parameters import OPTIMIZER
from .bfgs import has_metric_decreased

Preconditioner = Callable[[FloatArray], FloatArray]
CurvaturePair = tuple[FloatArray, FloatArray, float]
"""A step s, the decrease y of the gradient along it, and their inner product."""


def maximize_lbfgs(
    evaluate: Callable[[FloatArray], tuple[float, FloatArray]],
    initial: FloatArray,
    precondition: Preconditioner,
    step_scale: float,
    max_iterations: int,
    is_normalized: bool = False,
) -> Iterator[tuple[FloatArray, float]]:
    """Yield the parameters and the metric, initially and after each accepted step.

    As in `maximize_bfgs`, a step is accepted by the gradients at its two ends.

    Parameters
    ----------
    evaluate
        Returns the metric, and the gradient of the penalized metric.
    precondition
        Applies an approximate inverse Hessian.
    step_scale
        The unit of the trust radius and the tolerance, which bound the largest entry of a step.
    """
    memory: deque[CurvaturePair] = deque(maxlen=OPTIMIZER.lbfgs_memory)
    parameters = initial
    max_length = step_scale
    value, gradient = evaluate(parameters)
    yield parameters, value
    for _ in range(max_iterations):
        step = compute_lbfgs_direction(gradient, memory, precondition)
        newton_length = np.abs(step).max()
        length = min(newton_length, max_length)
        if length < OPTIMIZER.lbfgs_tolerance * step_scale:
            return
        step *= length / newton_length
        new_value, new_gradient = evaluate(parameters + step)
        difference = gradient - new_gradient
        if (curvature := float(np.vdot(step, difference))) > 0:
            memory.append((step, difference, curvature))
        if np.vdot(step, gradient + new_gradient) > 0 and not has_metric_decreased(value, new_value, is_normalized):
            parameters = parameters + step
            value, gradient = new_value, new_gradient
            max_length = min(2 * max_length, OPTIMIZER.lbfgs_max_step * step_scale)
            yield parameters, value
        else:
            max_length = length / 2


def compute_lbfgs_direction(
    gradient: FloatArray, memory: Sequence[CurvaturePair], precondition: Preconditioner
) -> FloatArray:
    """Apply the inverse Hessian that `memory` implies to `gradient`, by the two-loop recursion."""
    remainder = gradient.copy()
    alphas = []
    for step, difference, curvature in reversed(memory):
        alphas.append(np.vdot(step, remainder) / curvature)
        remainder -= alphas[-1] * difference
    direction = precondition(remainder)
    if memory:
        _, difference, curvature = memory[-1]
        direction *= curvature / np.vdot(difference, precondition(difference))
    for (step, difference, curvature), alpha in zip(memory, reversed(alphas), strict=True):
        direction += (alpha - np.vdot(difference, direction) / curvature) * step
    return direction
