"""Estimating the illumination field and the dark offset from tile summaries.

The background gives the field's shape precisely, but its amplitude only if the offset is known. The offset is
therefore searched in one dimension, with the field fitted by Gauss-Newton steps at each value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
lazy from scipy.optimize import minimize_scalar

from ...core.progress import report_progress
from ..arrays import Float64Array
from ..bias.field import BSplineBiasField
from ..bias.regularization import compute_roughness_penalty
from ..parameters import BIAS, ILLUMINATION
from .summary import CellGrid, TileSummary
from .terms import BackgroundTerm, ContrastTerm, PhotonTransferTerm


@dataclass(frozen=True)
class IlluminationFit:
    field: BSplineBiasField
    """Its mean is 1."""
    offset: float
    stiffness: float
    objective: list[float]
    converged: bool


@dataclass(frozen=True)
class _FieldSolution:
    coefficients: Float64Array
    objective: list[float]
    normal_matrix: Float64Array
    penalty: Float64Array
    converged: bool

    def compute_marginal_cost(self) -> float:
        """Return -2 log evidence, in Laplace's approximation."""
        posterior, prior = (
            np.linalg.slogdet(matrix)[1] for matrix in (self.normal_matrix + self.penalty, self.penalty)
        )
        return float(self.objective[-1] + posterior - prior)


@dataclass(frozen=True)
class _Problem:
    cells: CellGrid
    background: BackgroundTerm
    contrast: ContrastTerm
    photon_transfer: PhotonTransferTerm | None

    def fit_field(self, offset: float, stiffness: float, coefficients: Float64Array) -> _FieldSolution:
        """Minimize the background and contrast terms plus the prior, from `coefficients`."""
        predicted = self.background.predict(coefficients, offset)
        objective: list[float] = []
        converged = False
        while not converged and len(objective) <= ILLUMINATION.max_iterations:
            matrix, gradient = self.background.linearize(predicted, offset)
            matrix += self.contrast.matrix
            if not objective:
                penalty = self._create_penalty(stiffness, matrix)
                objective.append(self.compute_cost(coefficients, predicted, offset, penalty))
            gradient += self.contrast.rhs - (self.contrast.matrix + penalty) @ coefficients
            step = np.linalg.solve(matrix + penalty, gradient)
            converged = bool(step @ gradient < ILLUMINATION.tolerance or np.linalg.norm(step) < BIAS.tolerance)
            for step_size in ILLUMINATION.step_sizes:
                candidate = coefficients + step_size * step
                candidate_prediction = self.background.predict(candidate, offset)
                if (cost := self.compute_cost(candidate, candidate_prediction, offset, penalty)) <= objective[-1]:
                    break
            else:
                return _FieldSolution(coefficients, objective, matrix, penalty, converged=True)
            coefficients = candidate
            predicted = candidate_prediction
            objective.append(cost)
        return _FieldSolution(coefficients, objective, matrix, penalty, converged)

    def compute_cost(
        self, coefficients: Float64Array, predicted: Float64Array, offset: float, penalty: Float64Array
    ) -> float:
        data_cost = self.background.compute_cost(predicted, offset) + self.contrast.compute_cost(coefficients)
        return data_cost + float(coefficients @ penalty @ coefficients)

    def compute_offset_cost(self, offset: float) -> float:
        return self.photon_transfer.compute_cost(offset) if self.photon_transfer else 0.0

    def _create_penalty(self, stiffness: float, normal_matrix: Float64Array) -> Float64Array:
        """Scale the roughness by the weight of the data, so that `stiffness` means what it does for tissues."""
        data_weight = np.trace(normal_matrix) / max(len(normal_matrix), 1)
        roughness = compute_roughness_penalty(self.cells.basis, stiffness)
        return np.asarray(data_weight * roughness + np.eye(len(roughness)) / ILLUMINATION.coefficient_std**2)

    def fit_offset(self, offset: float) -> tuple[float, Float64Array]:
        """Return the lowest cost at `offset`, and its coefficients."""
        solution = self.fit_field(offset, ILLUMINATION.search_stiffness, self.background.initialize_field(offset))
        return solution.objective[-1] + self.compute_offset_cost(offset), solution.coefficients


@dataclass(frozen=True)
class _Candidate:
    offset: float
    stiffness: float
    solution: _FieldSolution
    cost: float
    """-2 log evidence."""

    @classmethod
    def from_problem(
        cls, problem: _Problem, offset: float, stiffness: float, coefficients: Float64Array, constant_cost: float
    ) -> _Candidate:
        solution = problem.fit_field(offset, stiffness, coefficients)
        cost = solution.compute_marginal_cost() + problem.compute_offset_cost(offset) + constant_cost
        return cls(offset, stiffness, solution, cost)


def _search_offset(problem: _Problem, max_offset: float) -> tuple[_Problem, float, Float64Array]:
    """Search between 0 and `max_offset`. Returns the reweighted problem, offset and coefficients."""
    signal_fractions = np.r_[np.geomspace(1, ILLUMINATION.min_signal_fraction, ILLUMINATION.offset_step_count), 0]
    offsets = max_offset * (1 - signal_fractions)
    costs, coefficients = zip(*map(problem.fit_offset, offsets), strict=True)
    index = int(np.argmin(costs))
    problem = replace(problem, background=problem.background.reweight(coefficients[index], offsets[index]))
    report_progress("Fitting the illumination")
    low, high = offsets.take([index - 1, index + 1], mode="clip")
    options = {"xatol": ILLUMINATION.offset_tolerance * (high - low)}
    fit_offset = cache(problem.fit_offset)
    optimum = minimize_scalar(
        lambda offset: fit_offset(offset)[0], bounds=(low, high), method="bounded", options=options
    )
    offset = float(optimum.x) if optimum.fun < fit_offset(0.0)[0] - ILLUMINATION.min_offset_evidence else 0.0
    return problem, offset, fit_offset(offset)[1]


def fit_illumination(
    summaries: Sequence[TileSummary], cells: CellGrid, offset: float | None, stiffness: float | None
) -> IlluminationFit:
    """Fit the field and dark offset that the tiles share.

    Parameters
    ----------
    summaries
        One channel of each tile.
    cells
        Their cell grid.
    offset
        The dark offset, or None to estimate it. It stays 0 unless the data clearly favor another value.
    stiffness
        The cutoff wavelength of the roughness penalty over the tile's length, or None to choose the one with the
        highest marginal likelihood. A uniform field is then a candidate too.
    """
    problem = _Problem(
        cells,
        BackgroundTerm.from_summaries(summaries, cells),
        ContrastTerm.from_summaries(summaries, cells),
        PhotonTransferTerm.from_summaries(summaries),
    )
    uniform = np.zeros(len(cells.basis) - 1)
    fitted_offset = offset or 0.0
    # Until the offset is known the objects may contradict the background, so the weights are from the latter alone.
    for _ in range(ILLUMINATION.reweighting_count):
        coefficients = problem.background.initialize_field(fitted_offset)
        problem = replace(problem, background=problem.background.reweight(coefficients, fitted_offset))
    dark_limit = float(np.median([summary.max_offset for summary in summaries]))
    if offset is None and (max_offset := min(problem.background.min_level, dark_limit)) > 0:
        problem, fitted_offset, coefficients = _search_offset(problem, max_offset)

    stiffnesses = ILLUMINATION.stiffnesses if stiffness is None else (stiffness,)
    uniform_cost = problem.background.compute_uniform_cost()
    candidates = [_Candidate.from_problem(problem, fitted_offset, value, coefficients, 0.0) for value in stiffnesses]
    if offset is None and 0 < (level := problem.background.min_level) <= dark_limit:
        # A background without any signal is uniform under every field, which it leaves to the objects.
        objects_only = replace(problem, background=replace(problem.background, weights=0 * problem.background.weights))
        if uniform_cost + objects_only.contrast.min_cost < min(candidate.cost for candidate in candidates):
            candidates += [
                _Candidate.from_problem(objects_only, level, value, uniform, uniform_cost) for value in stiffnesses
            ]
    best = min(candidates, key=lambda candidate: candidate.cost)
    if stiffness is None and uniform_cost <= best.cost - problem.compute_offset_cost(best.offset):
        return IlluminationFit(_create_field(cells, uniform), offset or 0.0, max(stiffnesses), [uniform_cost], True)
    field = _create_field(cells, best.solution.coefficients)
    return IlluminationFit(field, best.offset, best.stiffness, best.solution.objective, best.solution.converged)


def _create_field(cells: CellGrid, coefficients: Float64Array) -> BSplineBiasField:
    coefficients = np.r_[0, coefficients]
    log_field = cells.sample_basis.evaluate(coefficients)
    margin = BIAS.extrapolation_margin
    field = cells.basis.create_field(
        coefficients, 0, (float(log_field.min() - margin), float(log_field.max() + margin))
    )
    return field.scale(1 / float(np.exp(log_field).mean(dtype=float)))
