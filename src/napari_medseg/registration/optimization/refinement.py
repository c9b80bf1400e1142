"""Refining the search's linear optimum on the finer levels."""

from functools import partial

from ...core.affines import FloatArray
from ..metrics.objective import Objective
from ..parameters import REFINEMENT, RegistrationParameters
from ..preprocessing.image_pair import NormalizedImagePair, list_resolutions
from .bfgs import create_generators, maximize_bfgs


class LinearRefinement:
    """The objectives of the levels after the search. The deformable model needs only the first."""

    def __init__(self, pair: NormalizedImagePair, parameters: RegistrationParameters) -> None:
        self._generators = create_generators(parameters.model, pair.is_planar)
        finest = pair.finest_resolution
        first = max(finest, pair.coarsest_resolution / 4)
        is_deformable = parameters.model == "deformable"
        self._objectives = [
            Objective.from_pair(
                pair,
                resolution,
                REFINEMENT.final_point_count if resolution == finest and not is_deformable else REFINEMENT.point_count,
                parameters.bins,
                parameters.is_normalized,
            )
            for resolution in list_resolutions(first, first if is_deformable else finest)
        ]
        slice_thickness = max(pair.fixed.base.spacing.max(), pair.moving.base.spacing.max())
        has_thick_slices = not pair.is_planar and slice_thickness > REFINEMENT.min_slice_thickness * finest
        self._create_robust_objective = partial(
            Objective.from_pair,
            pair,
            finest,
            bin_count=REFINEMENT.robust_bin_count,
            is_normalized=parameters.is_normalized,
            is_uniform=True,
        )
        self._robust_objective = None
        if has_thick_slices and not is_deformable and parameters.bins is None:
            self._robust_objective = self._create_robust_objective(REFINEMENT.robust_point_count)

    def refine_matrix(self, matrix: FloatArray) -> tuple[list[FloatArray], bool]:
        """Return the iterates on each level, the last of which is the result, and whether that level converged.

        Fine bins at edges give the most precise estimate, but with thick slices they also fit the partial volume
        effect, which differs between scanners. Coarse bins over the whole field of view are less precise, and less
        biased. The second estimate replaces the first only if they differ by more than its imprecision explains.
        """
        trajectories = []
        for objective in self._objectives:
            schedule = REFINEMENT.final_schedule if objective is self._objectives[-1] else REFINEMENT.schedule
            results = maximize_bfgs(objective, matrix[None], self._generators, schedule)
            trajectories.append(results.get_trajectory(0))
            matrix = results.matrices[0]
        if self._robust_objective is not None:
            robust = maximize_bfgs(self._robust_objective, matrix[None], self._generators, REFINEMENT.final_schedule)
            distance = objective.compute_distances(robust.matrices, matrix)[0] / objective.resolution
            if distance > REFINEMENT.max_robust_distance:
                dense_objective = self._create_robust_objective(REFINEMENT.final_robust_point_count)
                results = maximize_bfgs(dense_objective, robust.matrices, self._generators, REFINEMENT.final_schedule)
                trajectories.append(results.get_trajectory(0))
        last = trajectories[-1]
        drift = objective.compute_distances(last[-1:], last[len(last) // 2])[0] / objective.resolution
        return trajectories, bool(results.converged[0] or drift < REFINEMENT.max_final_drift)
