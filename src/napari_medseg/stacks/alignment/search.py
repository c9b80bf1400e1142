"""Finding the template and the pose of each image, once the references are fixed."""

import numpy as np
from numpy.typing import NDArray

from ..parameters import ALIGNMENT, MATCHING
from .expectation import PoseEstimates, ShiftGrid, TemplateMatcher
from .particles import ParticleBatch


def search_poses(matcher: TemplateMatcher, particles: ParticleBatch, max_shift: float) -> PoseEstimates:
    """Search the common shifts, then the rare ones for images that fit poorly, then finer ones around the best."""
    spacing = MATCHING.shift_spacing_periods / matcher.basis.max_frequency
    full_radius = np.sqrt(2) * max_shift
    radius = min(MATCHING.search_radius_stds * matcher.references.shift_std, full_radius)
    origins = np.zeros(len(particles), np.complex64)
    estimates = matcher.compute_posteriors(particles, origins, ShiftGrid.from_radius(radius, spacing, max_shift))[0]

    indices = np.flatnonzero(estimates.log_evidence < ALIGNMENT.min_evidence_fraction * estimates.energies)
    if indices.size and radius < max_shift:
        wide_grid = ShiftGrid.from_radius(max(max_shift, radius + spacing), spacing, max_shift)
        repeated = matcher.compute_posteriors(particles[indices], origins[indices], wide_grid)[0]
        for name in PoseEstimates._fields:
            getattr(estimates, name)[indices] = getattr(repeated, name)

    refined = refine_poses(matcher, particles, estimates.shifts, max_shift)
    return refined._replace(
        log_evidence=estimates.log_evidence,
        responsibilities=(estimates.responsibilities + refined.responsibilities) / 2,
    )


def refine_poses(
    matcher: TemplateMatcher, particles: ParticleBatch, shifts: NDArray[np.complex64], max_shift: float
) -> PoseEstimates:
    """Search ever finer lattices of shifts around `shifts`, with every template and angle."""
    for fraction in ALIGNMENT.refinement_spacings:
        spacing = fraction * MATCHING.shift_spacing_periods / matcher.basis.max_frequency
        estimates = matcher.compute_posteriors(particles, shifts, ShiftGrid.from_radius(spacing, spacing, max_shift))[0]
        shifts = estimates.shifts
    return estimates
