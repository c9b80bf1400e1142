"""Quality assessment: whether a registration can be trusted."""

from collections.abc import Mapping

import numpy as np

from ..core.affines import FloatArray, from_matvec
from ..core.quality import Quality
from ..core.threads import map_parallel
from .metrics.comparison import LocalComparison, compute_comparison_levels, weigh_structure
from .metrics.objective import Objective
from .optimization.bfgs import create_generators, maximize_bfgs
from .parameters import QUALITY, RegistrationParameters
from .preprocessing.image_pair import NormalizedImagePair
from .preprocessing.pyramid import Pyramid
from .transforms.base import Transform

BLANK_FRAME = Quality(("The image is blank.",), ("Leave the blank frames out.",))

_CHANCE_SHIFT = 3
"""In voxels of the comparison grid: more than the radius of its window."""


def measure_part_shift(pair: NormalizedImagePair, matrix: FloatArray) -> float:
    """Return the largest translation by which an octant or quadrant of the foreground matches clearly better."""
    ndim = 3 - pair.is_planar
    resolution = max(pair.coarsest_resolution / 2, pair.finest_resolution)
    objective = Objective.from_pair(pair, resolution, 2**ndim * QUALITY.part_point_count, QUALITY.part_bin_count)
    if objective.point_count < QUALITY.part_point_count:
        return 0.0
    partition = [np.arange(objective.point_count)]
    for coordinates in objective.points[-ndim:]:
        partition = [half for i in partition for half in np.array_split(i[np.argsort(coordinates[i], stable=True)], 2)]
    parts = [objective.select_points(indices) for indices in partition]
    offsets = np.random.default_rng(0).uniform(-1, 1, (QUALITY.part_candidate_count, 3)) * [ndim == 3, 1, 1]
    candidates = matrix @ from_matvec(np.eye(3), QUALITY.part_search_radius * offsets)
    generators = create_generators("translation", pair.is_planar)

    def compute_scores(part: Objective, matrices: FloatArray) -> FloatArray:
        values, _, overlaps = part(matrices)
        return part.compute_scores(values, overlaps) * (overlaps > 0.5)

    scores = [float(compute_scores(part, matrix[None])[0]) for part in parts]

    def measure_shift(index: int) -> float:
        part = parts[index]
        candidate_scores = compute_scores(part.subsample(QUALITY.part_screening_count), candidates)
        initial = candidates[np.argsort(-candidate_scores)[: QUALITY.part_refined_count]]
        optima = maximize_bfgs(part, initial, generators, QUALITY.part_schedule).matrices
        optimum_scores = compute_scores(part, optima)
        # The part must match about as well there as the other parts do here, or the optimum is a coincidence.
        min_score = max(QUALITY.min_part_gain * scores[index], QUALITY.min_part_ratio * max(scores))
        return float(
            part.compute_distances(optima, matrix)[optimum_scores.argmax()] * (optimum_scores.max() > min_score)
        )

    is_weak = (np.multiply(scores, QUALITY.min_part_gain) < max(scores)) & [p(matrix[None])[2][0] > 0.5 for p in parts]
    return max(map_parallel(measure_shift, np.flatnonzero(is_weak).tolist()), default=0.0)


def measure_detail(fixed: Pyramid, moving: Pyramid, transform: Transform) -> dict[str, float]:
    """Compare the registered images locally.

    Returns
    -------
    dict
        "detail" is the mean squared local correlation above that of displaced copies. "mismatch" is the mean of the
        mismatch map over the structure of the fixed image.
    """
    fixed_level, moving_level = compute_comparison_levels(fixed, moving)
    resampled = moving_level.resample(fixed_level.volume.shape, fixed_level.affine, transform).volume
    shift = _CHANCE_SHIFT * fixed_level.non_singleton_axes
    aligned, displaced = map_parallel(
        lambda volume: LocalComparison.from_volumes(fixed_level.volume, volume),
        (resampled, np.roll(resampled, shift, (0, 1, 2))),
    )
    weights = weigh_structure(aligned.fixed_variance)
    weights /= weights.sum() + np.float32(1e-30)
    return {
        "detail": float(np.sum(weights * (aligned.correlation**2 - displaced.correlation**2))),
        "mismatch": float(np.sum(weights * aligned.compute_mismatch())),
    }


def assess_quality(measures: Mapping[str, float], parameters: RegistrationParameters) -> Quality:
    """Compare each quality measure of an image pair with its threshold. docs/registration.md describes them."""
    rival = measures["rival"]
    scale = measures["scale"]
    stretch = measures["stretch"]
    initialization = "pick three or more landmark pairs" if parameters.search else "turn the search on"
    failed_checks = {}
    if measures["overlap"] < QUALITY.min_overlap:
        reason = f"Too little overlap: only {measures['overlap']:.0%} of the smaller object lies in the other image."
        failed_checks[reason] = f"Check that both images show the same region, and {initialization}."
    is_sharp = measures["sharpness"] >= QUALITY.min_sharpness or measures["detail"] >= QUALITY.conclusive_detail
    if measures["score"] < QUALITY.min_score or measures["detail"] < QUALITY.min_detail or not is_sharp:
        reason = "No clear optimum: the images match hardly better here than at a small distance."
        failed_checks[reason] = (
            "Check that both images show the same object, with the right spacing, or choose a more flexible model."
        )
    if rival > QUALITY.max_rival:
        comparison = "better" if rival > 1.05 else "almost as well"
        reason = f"A second optimum: the images match {comparison} in a different pose."
        failed_checks[reason] = f"{initialization.capitalize()}."
    elif measures["nearby_rival"] > QUALITY.max_nearby_rival:
        reason = "A second optimum: the images match as well at a small distance."
        failed_checks[reason] = "Check that both images show the same structures, or choose another channel."
    if measures["mirror"] > QUALITY.max_mirror * max(rival, 1):
        reason = "The mirror image matches better: left and right may be swapped in one image."
        failed_checks[reason] = "Check the orientation in both files, or flip one image."
    if not 1 / QUALITY.max_scale < scale < QUALITY.max_scale or stretch > QUALITY.max_stretch:
        reason = f"Implausible scaling: by {scale:.2g} overall, and {stretch:.2g} times more in one direction."
        failed_checks[reason] = "Check the spacing and unit of both images, or choose the rigid model."
    if measures["improvement"] < QUALITY.min_improvement:
        reason = f"The metric is worse than at the start: it fell to {measures['improvement']:.0%} of that value."
        failed_checks[reason] = "Keep the initial alignment, or give a mask of the region that should match."
    if measures.get("part_shift", 0) > QUALITY.max_part_shift:
        reason = f"Parts move differently: one matches better {measures['part_shift']:.0%} of the object's radius away."
        failed_checks[reason] = "Give a mask of the part that should match, or choose the deformable model."
    if measures.get("unfolded", 1) < QUALITY.min_unfolded:
        reason = f"Folding: the best deformation folds, so only {measures['unfolded']:.0%} of it was retained."
        failed_checks[reason] = "Raise smoothness or knot_spacing."
    return Quality(tuple(failed_checks), tuple(failed_checks.values()), dict(measures))
