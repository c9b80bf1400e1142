"""The multi-start search: the best linear optimum from any pose, and the scores of the other optima.

Many initial matrices are optimized on a very coarse level, and the best few again on a finer one. The first round
starts from the images' own pose. Later rounds, each wider than the last, run only while the best optimum is ambiguous.
"""

from collections.abc import Sequence

import numpy as np

from ...core.affines import FloatArray
from ..metrics.objective import Objective
from ..parameters import QUALITY, SEARCH, BfgsSchedule, Model, SearchRound
from ..preprocessing.image_pair import NormalizedImagePair
from .bfgs import compute_exponentials, compute_search_directions, create_generators, maximize_bfgs
from .initialization import (
    create_axis_translations,
    create_global_candidates,
    create_local_candidates,
    create_symmetry_candidates,
)

_SCORE_OFFSET = 1e-3
"""Keeps ratios of scores finite."""


class MultistartSearch:
    """The optima found so far. The first is the one that was reached from the identity in physical space.

    Without `is_global` that one is selected, and the others only serve to assess it.
    """

    def __init__(self, pair: NormalizedImagePair, model: Model, is_global: bool) -> None:
        self._pair = pair
        self._model = model
        self._is_global = is_global
        self._coarse = Objective.from_pair(pair, pair.coarsest_resolution, SEARCH.coarse_point_count)
        fine_resolution = max(pair.coarsest_resolution / 2, pair.finest_resolution)
        self._fine = Objective.from_pair(pair, fine_resolution, SEARCH.fine_point_count)
        self._coarse_generators = create_generators(
            "translation" if model == "translation" else "rigid", pair.is_planar
        )
        self._generators = create_generators(model, pair.is_planar)
        self._matrices = np.empty((0, 4, 4))
        self._scores = np.empty(0)
        self._trajectories: list[FloatArray] = []
        self._searched_indices: set[int] = set()
        self._nearby_ratios: dict[int, float] = {}

    def find_local_optimum(self, extra_candidates: Sequence[FloatArray] = ()) -> FloatArray:
        """Run only the first round, and return its best matrix."""
        objective = Objective.from_pair(self._pair, self._pair.coarsest_resolution, SEARCH.initial_point_count)
        candidates = create_local_candidates(self._pair, self._model)
        results = maximize_bfgs(objective, candidates, self._coarse_generators, SEARCH.initial_schedule)
        self._refine_candidates(np.array([*results.matrices, *extra_candidates]))
        return np.asarray(self._matrices[self._get_selected_index()])

    def find_optimum(self, extra_candidates: Sequence[FloatArray] = ()) -> tuple[FloatArray, FloatArray]:
        """Return the selected matrix, from the sampled to the interpolated image, and the iterates that led to it."""
        self.find_local_optimum(extra_candidates)
        self._search_near_best()
        for search_round in SEARCH.rounds:
            rival, mirror = self._compute_score_ratios(self._matrices[self._get_selected_index()])
            is_clear = rival < SEARCH.max_ambiguity_ratio and self._scores.max() > QUALITY.min_score
            if (is_clear and mirror < QUALITY.max_mirror) or rival > SEARCH.initial_pose_bonus:
                break
            spread = search_round.min_translation_spread
            candidates = create_global_candidates(self._pair, self._model, search_round.start_count, spread)
            self._screen_candidates(candidates, search_round)
            self._search_near_best()
        index = self._get_selected_index()
        return self._matrices[index], self._trajectories[index]

    def get_top_candidates(self) -> list[FloatArray]:
        """Return the selected matrix, and the few others that may score higher after a deformation."""
        index = self._get_selected_index()
        is_close = self._scores > SEARCH.min_candidate_ratio * self._scores[index]
        is_close &= (np.linalg.det(self._matrices) > 0) & self._is_global
        order = np.argsort(-self._scores, kind="stable")
        ranked = self._matrices[np.append(index, order[is_close[order]])]
        distance = SEARCH.min_optimum_distance
        candidates = self._suppress_duplicates(ranked, SEARCH.max_deformation_candidates, distance / 2)
        if self._pair.is_planar and self._is_global:  # a deformed outline hardly fixes the angle, and 2D is cheap
            rotation = self._coarse_generators[-1]
            candidates += [ranked[0] @ compute_exponentials(angle * rotation) for angle in (-distance, distance)]
        return candidates

    def compute_measures(self, matrix: FloatArray) -> dict[str, float]:
        """Return the quality measures of a refined optimum that rest on the search."""
        translations = create_axis_translations(self._pair, QUALITY.sharpness_distance * self._fine.resolution)
        values, _, overlaps = self._fine(np.concatenate([matrix[None], matrix @ translations]))
        score, *neighbor_scores = self._fine.compute_scores(values, overlaps)
        rival, mirror = self._compute_score_ratios(matrix)
        scales = self._compute_scales(self._pair.invert_if_swapped(matrix))
        return {
            "overlap": float(overlaps[0]),
            "score": float(score),
            "sharpness": float((score - np.mean(neighbor_scores)) / (score + _SCORE_OFFSET)),
            "rival": rival,
            "nearby_rival": self._nearby_ratios.get(self._get_selected_index(), 0.0),
            "mirror": mirror,
            "scale": float(scales.prod() ** (1 / len(scales))),
            "stretch": float(scales[0] / scales[-1]),
        }

    def _compute_score_ratios(self, matrix: FloatArray) -> tuple[float, float]:
        """Return the scores of the best distinct optimum and the best reflected one, relative to that of `matrix`."""
        is_reflected = np.linalg.det(self._matrices) < 0
        is_distinct = self._fine.compute_distances(self._matrices, matrix) > SEARCH.min_optimum_distance
        values, _, overlaps = self._fine(matrix[None])
        score = self._compute_penalized_scores(matrix[None], values, overlaps)[0]
        score = self._scores[~is_distinct & ~is_reflected].max(initial=score)
        ratios = (self._scores + _SCORE_OFFSET) / (score + _SCORE_OFFSET)
        return float(ratios[is_distinct & ~is_reflected].max(initial=0)), float(ratios[is_reflected].max(initial=0))

    def _compute_penalized_scores(self, matrices: FloatArray, values: FloatArray, overlaps: FloatArray) -> FloatArray:
        """Penalize anisotropic scaling, or a collapsed image could win by lying along one edge."""
        scales = self._compute_scales(matrices)
        prior = np.exp(-SEARCH.anisotropy_penalty * np.log(scales[:, 0] / scales[:, -1]) ** 2)
        return np.asarray(self._fine.compute_scores(values, overlaps) * prior)

    def _compute_scales(self, matrices: FloatArray) -> FloatArray:
        first = int(self._pair.is_planar)
        return np.asarray(np.linalg.svd(matrices[..., first:3, first:3], compute_uv=False))

    def _get_selected_index(self) -> int:
        return self._get_best_index() if self._is_global else 0

    def _get_best_index(self) -> int:
        scores = self._scores * (np.linalg.det(self._matrices) > 0)
        scores[0] *= SEARCH.initial_pose_bonus
        return int(scores.argmax())

    def _search_near_best(self) -> None:
        """Try the neighbors and symmetry candidates of the best optimum, and of any that then replaces it."""
        for _ in range(SEARCH.max_restart_count):
            if (best_index := self._get_best_index()) in self._searched_indices:
                return
            self._searched_indices.add(best_index)
            for _ in range(SEARCH.max_restart_count):
                if not self._perturb_optimum(self._get_selected_index()):
                    break
            candidates = create_symmetry_candidates(self._pair, self._model, self._matrices[best_index])
            self._screen_candidates(candidates, SEARCH.symmetry_round)

    def _perturb_optimum(self, index: int) -> bool:
        """Replace an optimum by a better one nearby, as where thin layers were matched to their neighbors."""
        directions = compute_search_directions(self._fine, self._generators)[0]
        if len(self._generators) > len(self._coarse_generators):
            directions = np.concatenate([directions, create_generators("similarity", self._pair.is_planar)[-1:]])
        steps = SEARCH.min_optimum_distance / 2 * np.concatenate([directions, -directions])
        candidates = self._matrices[index] @ compute_exponentials(steps)
        results = maximize_bfgs(self._fine, candidates, self._generators, SEARCH.perturbation_schedule)
        scores = self._compute_penalized_scores(results.matrices, results.values, results.overlaps)
        distances = self._fine.compute_distances(results.matrices, self._matrices[index])
        is_distinct = results.converged & (distances > QUALITY.sharpness_distance * self._fine.resolution)
        self._nearby_ratios[index] = float(scores[is_distinct].max(initial=0) / (self._scores[index] + _SCORE_OFFSET))
        if is_better := bool(scores.max() > SEARCH.min_perturbation_gain * self._scores[index]):
            self._matrices[index] = results.matrices[scores.argmax()]
            self._scores[index] = scores.max()
        return is_better

    def _screen_candidates(self, candidates: FloatArray, search_round: SearchRound) -> None:
        if len(candidates) > (count := search_round.candidate_count):
            objective = self._coarse.subsample(SEARCH.screening_point_count)
            values, _, overlaps = objective(candidates)
            candidates = candidates[np.argsort(-objective.compute_scores(values, overlaps), kind="stable")[:count]]
            candidates = self._rank_candidates(candidates, SEARCH.screening_schedule)[: count // 4]
        ranked = self._rank_candidates(candidates, SEARCH.coarse_schedule)
        is_reflected = np.linalg.det(ranked) < 0
        proper = self._select_new_candidates(ranked[~is_reflected], search_round.refined_count)
        reflected = self._select_new_candidates(ranked[is_reflected], SEARCH.reflected_count)
        self._refine_candidates(np.array(proper + reflected))

    def _rank_candidates(self, candidates: FloatArray, schedule: BfgsSchedule) -> FloatArray:
        """Optimize `candidates` on the coarse level, and sort them, best first."""
        results = maximize_bfgs(self._coarse, candidates, self._coarse_generators, schedule)
        scores = self._coarse.compute_scores(results.values, results.overlaps)
        return results.matrices[np.argsort(-scores, kind="stable")]

    def _select_new_candidates(self, ranked: FloatArray, count: int) -> list[FloatArray]:
        """Return the first `count` that are distinct from each other and from the known optima."""
        for matrix in self._matrices:
            ranked = ranked[self._fine.compute_distances(ranked, matrix) > SEARCH.min_optimum_distance / 2]
        return self._suppress_duplicates(ranked, count, SEARCH.min_optimum_distance)

    def _suppress_duplicates(self, ranked: FloatArray, count: int, min_distance: float) -> list[FloatArray]:
        selected: list[FloatArray] = []
        while len(ranked) and len(selected) < count:
            selected.append(ranked[0])
            ranked = ranked[self._fine.compute_distances(ranked, ranked[0]) > min_distance]
        return selected

    def _refine_candidates(self, candidates: FloatArray) -> None:
        if len(candidates):
            results = maximize_bfgs(self._fine, candidates, self._generators, SEARCH.fine_schedule)
            scores = self._compute_penalized_scores(results.matrices, results.values, results.overlaps)
            self._matrices = np.concatenate([self._matrices, results.matrices])
            self._scores = np.append(self._scores, scores)
            self._trajectories += [results.get_trajectory(index) for index in range(len(candidates))]
