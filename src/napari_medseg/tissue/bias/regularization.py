"""The prior on the bias field, and selecting it by cross-validation.

A bias field is the same for every tissue, and anatomy is not. So the best prior is the one under which a field fitted
to one tissue best predicts the others.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from scipy.linalg import lapack

from ..arrays import Float64Array
from ..parameters import BIAS
from .eigenbasis import PENALTY_ORDER, SplineEigenbasis


def compute_roughness_penalty(basis: SplineEigenbasis, stiffness: float) -> Float64Array:
    """Return the penalty matrix that halves a wave of length `stiffness`, without the constant term."""
    return np.asarray(basis.roughness[1:, 1:] * (stiffness / (2 * np.pi)) ** (2 * PENALTY_ORDER))


@dataclass(frozen=True)
class Prior:
    stiffness: float
    """The wavelength whose amplitude the roughness penalty halves, over the foreground's length."""
    shrinkage: float = 0.0
    """The weight of the ridge penalty, which leaves an image without a bias field unchanged."""

    def compute_penalty_matrix(self, basis: SplineEigenbasis) -> Float64Array:
        """Return P such that a @ P @ a is the penalty of the coefficients a, without the constant term."""
        penalty = compute_roughness_penalty(basis, self.stiffness)
        penalty[np.diag_indices_from(penalty)] += max(self.shrinkage, BIAS.min_shrinkage)
        return np.asarray(penalty)


@dataclass(frozen=True)
class NormalEquations:
    """The data cost `a @ matrix @ a - 2 a @ rhs`, from voxels whose weighted squared signal is `total_weight`."""

    matrix: Float64Array
    rhs: Float64Array
    total_weight: float

    def __add__(self, other: NormalEquations) -> NormalEquations:
        return NormalEquations(self.matrix + other.matrix, self.rhs + other.rhs, self.total_weight + other.total_weight)

    def solve(self, penalty: Float64Array) -> Float64Array:
        """Return the coefficients that minimize the penalized cost, or zeros if the system is singular."""
        if not len(self.rhs):
            return self.rhs
        _, coefficients, status = lapack.dposv(
            (self.matrix + self.total_weight * penalty).T, self.rhs, overwrite_a=True
        )
        return np.asarray(np.zeros_like(self.rhs) if status else coefficients)

    def compute_data_cost(self, coefficients: Float64Array) -> float:
        return float(coefficients @ (self.matrix @ coefficients - 2 * self.rhs) / (self.total_weight or 1))


def select_prior(
    folds: list[NormalEquations], basis: SplineEigenbasis, prior: Prior, stiffnesses: Sequence[float]
) -> Prior:
    """Lower the two-fold cross-validation error from `prior`, first over the stiffness and then over the shrinkage."""

    @cache
    def compute_error(candidate: Prior) -> float:
        penalty = candidate.compute_penalty_matrix(basis)
        return sum(test.compute_data_cost(training.solve(penalty)) for training, test in (folds, folds[::-1]))

    prior = _search_parameter_grid([replace(prior, stiffness=value) for value in stiffnesses], prior, compute_error)
    return _search_parameter_grid([replace(prior, shrinkage=value) for value in BIAS.shrinkages], prior, compute_error)


def _search_parameter_grid(candidates: list[Prior], initial: Prior, compute_error: Callable[[Prior], float]) -> Prior:
    """Return the local minimum that is reached by descending from `initial`."""
    index = candidates.index(initial)
    for step in (-1, 1):
        while 0 <= index + step < len(candidates) and (
            compute_error(candidates[index + step]) < compute_error(candidates[index])
        ):
            index += step
    return candidates[index]
