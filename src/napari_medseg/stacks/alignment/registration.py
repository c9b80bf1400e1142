"""Registering the templates to each other, so that images of similar views are similar once aligned.

No choice of in-plane angles is smooth over the whole sphere of views. The templates are therefore clustered by a
pose-invariant distance, and each is registered to the medoid of its cluster, which leaves the seams between clusters.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import fft

from ...core.progress import report_progress
from ...core.threads import map_parallel
from ..clustering import hierarchy
from ..parameters import MATCHING, REGISTRATION
from ..poses import Poses
from .expectation import PoseEstimates, ShiftGrid, TemplateMatcher
from .fourier_bessel import Coefficients, FourierBesselBasis, compute_phasors, rotate_coefficients
from .particles import ParticleBatch

_STAGE = "Registering the references"


@dataclass(frozen=True, eq=False)
class CommonFrame:
    """For each template, the pose that registers it to the others: a shift, and then a rotation."""

    angles: NDArray[np.float64]
    """In radians."""
    shifts: NDArray[np.complex128]
    medoids: NDArray[np.intp]
    """The medoid of each template's cluster."""
    max_shift: float

    def transform_images(
        self, basis: FourierBesselBasis, particles: ParticleBatch, estimates: PoseEstimates
    ) -> tuple[Poses, Coefficients]:
        """Compose each image's pose on its template with that template's own. Return it, and the aligned image."""
        angles = estimates.angles + self.angles[estimates.templates]
        offsets = estimates.shifts + self.shifts[estimates.templates] * compute_phasors(estimates.angles)
        shifts = np.clip(np.stack([offsets.imag, offsets.real], axis=1), -self.max_shift, self.max_shift)
        images = basis.expand_samples(particles.samples * basis.compute_phase_ramps(shifts @ [1j, 1]))
        return Poses((np.degrees(angles) + 180) % 360 - 180, shifts), rotate_coefficients(images, angles)


def register_templates(
    matcher: TemplateMatcher, is_contaminant: NDArray[np.bool_], cluster_count: int, max_shift: float
) -> CommonFrame:
    """Find the pose that brings each template into the common frame.

    Parameters
    ----------
    matcher
        The templates.
    is_contaminant : (template_count,)
        The templates that stay out of the clusters.
    cluster_count
        About the number of classes that the templates will form.
    max_shift
        The largest shift between two templates, in pixels.
    """
    basis = matcher.basis
    references = matcher.references
    templates = references.templates
    weights = (references.ctf_rms**2 * references.precisions).astype(np.float32)
    norms = np.sqrt(references.compute_energies(templates)) + 1e-12
    samples = basis.evaluate_expansion(templates)
    radius = min(REGISTRATION.max_shift_periods / basis.max_frequency, max_shift)
    spacing = MATCHING.shift_spacing_periods / basis.max_frequency
    coarse_ramps = basis.compute_phase_ramps(ShiftGrid.from_radius(radius, spacing / 2, radius).offsets)
    fine_offsets = ShiftGrid.from_radius(radius, spacing / 4, radius).offsets
    fine_ramps = basis.compute_phase_ramps(fine_offsets)

    def correlate_with_all(index: int) -> NDArray[np.float32]:
        report_progress(_STAGE)
        shifted = basis.expand_samples(samples[index] * coarse_ramps) * references.ctf_rms**2
        return np.asarray(matcher.compute_peak_correlations(shifted).max(axis=0))

    def register_to_medoid(index: int) -> tuple[float, complex]:
        report_progress(_STAGE)
        if medoids[index] == index:
            return 0.0, 0j
        shifted = basis.expand_samples(samples[index] * fine_ramps)
        shift_index, angle = find_best_rotation(shifted, templates[medoids[index]] * weights)
        return angle, complex(fine_offsets[shift_index])

    similarities = np.array(map_parallel(correlate_with_all, range(len(templates)))) / np.outer(norms, norms)
    similarities = (similarities + similarities.T) / 2
    np.fill_diagonal(similarities, 1)
    medoids = np.arange(len(templates))
    indices = np.flatnonzero(~is_contaminant)
    medoids[indices] = indices[
        _find_medoids(similarities[np.ix_(indices, indices)], references.priors[indices], cluster_count)
    ]
    angles, shifts = map(np.array, zip(*map_parallel(register_to_medoid, range(len(templates))), strict=True))

    # The medoids are then rotated onto each other along a maximum spanning tree of their similarities.
    medoid_angles = np.zeros(len(templates))
    registered = [int(medoids[references.priors.argmax()])]
    pending = sorted(set(medoids.tolist()) - set(registered))
    while pending:
        row, column = np.divmod(similarities[np.ix_(pending, registered)].argmax(), len(registered))
        source = pending.pop(row)
        target = rotate_coefficients(templates[[registered[column]]], medoid_angles[[registered[column]]])[0]
        medoid_angles[source] = find_best_rotation(templates[[source]], target * weights)[1]
        registered.append(source)
    return CommonFrame(angles + medoid_angles[medoids], shifts, medoids, max_shift)


def find_best_rotation(candidates: Coefficients, weighted_target: Coefficients) -> tuple[int, float]:
    """Return the candidate and the angle, in radians, with the highest correlation."""
    products = np.einsum("smq,mq->sm", candidates, weighted_target.conj())
    correlations = fft.ifft(products, REGISTRATION.angle_count).real
    index, angle_index = divmod(int(correlations.argmax()), REGISTRATION.angle_count)
    return index, 2 * np.pi * angle_index / REGISTRATION.angle_count


def _find_medoids(
    similarities: NDArray[np.float64], weights: NDArray[np.float64], cluster_count: int
) -> NDArray[np.intp]:
    """Cluster by Ward's criterion, and return for each item the medoid of its cluster."""
    if cluster_count >= len(weights):
        return np.arange(len(weights))
    eigenvalues, eigenvectors = np.linalg.eigh(similarities)
    labels = hierarchy.cluster_weighted_points(eigenvectors * np.sqrt(eigenvalues.clip(0)), weights, cluster_count)
    is_same_cluster = labels[:, None] == labels
    centralities = (similarities * is_same_cluster) @ weights
    return np.asarray(np.where(is_same_cluster, centralities, -np.inf).argmax(axis=1))
