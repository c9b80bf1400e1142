"""The registration of one image pair: the search, the linear refinement, the deformation and the quality checks."""

from collections.abc import Callable, Iterator
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from ..core.affines import FloatArray, embed_in_3d
from ..core.progress import report_progress
from ..core.quality import Quality
from ..core.threads import get_thread_count, map_parallel, submit_task
from .deformation import convert_to_world, fit_deformation
from .history import MetricHistory
from .metrics.monitor import MetricMonitor, MetricSample
from .metrics.objective import choose_bin_count
from .optimization.bspline import create_control_grid, score_coarse_deformation
from .optimization.multistart import MultistartSearch
from .optimization.refinement import LinearRefinement
from .parameters import METRIC, SEARCH, RegistrationParameters
from .preprocessing.image_pair import NormalizedImagePair
from .preprocessing.inputs import PreprocessedImage
from .preprocessing.pyramid import Pyramid
from .quality import assess_quality, measure_detail, measure_part_shift
from .static_structures import find_static_structures
from .transforms.base import Linear, Transform


@dataclass(frozen=True, eq=False)
class FrameResult:
    """The result for one frame. `Registration` describes the fields."""

    transform: Transform
    quality: Quality
    information_before: float
    information_after: float
    histogram_before: FloatArray
    histogram_after: FloatArray
    fixed_range: tuple[float, float]
    moving_range: tuple[float, float]
    history: FloatArray
    history_levels: NDArray[np.intp]
    center: FloatArray
    """The center of the fixed foreground, about which the motion table measures."""
    radius: float
    """The root mean square distance of the fixed foreground from `center`."""
    converged: bool = True

    @classmethod
    def from_samples(
        cls,
        fixed: PreprocessedImage,
        moving_range: tuple[float, float],
        transform: Transform,
        quality: Quality,
        before: MetricSample,
        after: MetricSample,
    ) -> FrameResult:
        """Create a result whose history holds only the initial and the final value."""
        foreground = fixed.pyramid.foreground
        return cls(
            transform=transform,
            quality=quality,
            information_before=before.value,
            information_after=after.value,
            histogram_before=before.compute_probabilities(),
            histogram_after=after.compute_probabilities(),
            fixed_range=fixed.intensity_range,
            moving_range=moving_range,
            history=np.array([before.value, after.value]),
            history_levels=np.zeros(2, np.intp),
            center=foreground.center[-transform.ndim :],
            radius=foreground.radius,
        )


def register_pair(
    fixed: PreprocessedImage, moving: PreprocessedImage, initial: Transform, parameters: RegistrationParameters
) -> FrameResult:
    """Register two images.

    Parameters
    ----------
    initial
        From the fixed to the moving world. The result is `initial` after a correction of `parameters.model`.
    """
    report_progress("Registering")
    ndim = initial.ndim
    visible = [fixed.pyramid, moving.pyramid]
    fitted = visible
    if (structures := find_static_structures(fixed.pyramid, moving.pyramid, parameters.model)) is not None:
        visible = map_parallel(lambda pyramid: Pyramid(structures.mask_level(pyramid.base)), visible)
        fitted = map_parallel(structures.flatten_pyramid, visible)
    pair = NormalizedImagePair(fitted[0], _apply_initial_transform(fitted[1], initial, fitted[0]))
    grid = create_control_grid(pair, parameters.knot_spacing) if parameters.model == "deformable" else None

    known_optima = []
    if structures is not None and isinstance(initial, Linear) and np.allclose(initial.matrix, np.eye(ndim + 1)):
        known_optima.append(pair.convert_from_world(structures.motion))

    # The search is mostly Python and this is mostly kernels, so they share the threads well.
    with _run_in_background(partial(LinearRefinement, pair, parameters)) as get_refinement:
        search = MultistartSearch(pair, parameters.model, parameters.search)
        matrix, search_trajectory = search.find_optimum(known_optima)
        refinement = get_refinement()
    if grid is not None and len(candidates := search.get_top_candidates()) > 1:
        scores = map_parallel(lambda m: score_coarse_deformation(pair, pair.invert_if_swapped(m), grid), candidates)
        scores[0] *= SEARCH.initial_pose_bonus
        matrix = candidates[np.argmax(scores)]
    trajectories, converged = refinement.refine_matrix(matrix)
    matrix = trajectories[-1][-1]

    bin_count = parameters.bins or choose_bin_count(pair, pair.finest_resolution, METRIC.monitor_point_count)
    monitor = MetricMonitor(visible[0], bin_count, parameters.is_normalized)
    history = MetricHistory(monitor, pair, _apply_initial_transform(visible[1], initial, visible[0]).base)
    for trajectory in (search_trajectory, *trajectories):
        history.add_linear_level(pair.invert_if_swapped(trajectory))
    measures = search.compute_measures(matrix)
    correction: Transform = Linear(pair.convert_to_world(matrix)[-ndim - 1 :, -ndim - 1 :], initial.unit)
    if grid is None:
        measures["part_shift"] = measure_part_shift(pair, matrix)
    else:
        fixed_to_moving = pair.invert_if_swapped(matrix)
        coefficients, affine, measures["unfolded"] = fit_deformation(pair, fixed_to_moving, grid, parameters, history)
        correction = correction @ convert_to_world(pair, coefficients, affine, ndim, initial.unit)
    transform = initial @ correction

    before, at_start, after = map_parallel(partial(monitor.measure, visible[1].base), (None, initial, transform))
    measures["improvement"] = (after.score + 0.01) / (at_start.score + 0.01)
    measures |= measure_detail(visible[0], visible[1], transform)
    quality = assess_quality(measures, parameters)
    values, levels = history.get_entries(before.value, after.value)
    result = FrameResult.from_samples(fixed, moving.intensity_range, transform, quality, before, after)
    return replace(result, history=values, history_levels=levels, converged=converged or grid is not None)


@contextmanager
def _run_in_background[Result](function: Callable[[], Result]) -> Iterator[Callable[[], Result]]:
    """Yield a function that returns `function()`, which runs during the block if there is a spare thread."""
    if get_thread_count() == 1:
        yield function
        return
    future = submit_task(function)
    try:
        yield future.result
    finally:
        wait([future])


def _apply_initial_transform(moving: Pyramid, initial: Transform, fixed: Pyramid) -> Pyramid:
    """Bring `moving` into the fixed world."""
    if isinstance(initial, Linear):
        return moving.transform(embed_in_3d(initial.inverse().matrix))
    return Pyramid(moving.base.resample(fixed.base.volume.shape, fixed.base.affine, initial))
