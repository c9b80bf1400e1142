"""The expectation step: the posterior of each image over templates, angles and shifts.

A template is a reference or its mirror image. A shifted and rotated image, with the coefficients x, is a template t
times the CTF c and a scale a, plus Gaussian noise of the variance v. With

    correlation = sum Re(c x conj(t)) / v,    energy = sum c^2 |t|^2 / v,    a ~ Normal(1, 1 / p),

the log-likelihood ratio against noise alone, marginalized over the scale, is

    ((correlation + p)^2 / (energy + p) - p - log(1 + energy / p)) / 2.

Matrix products screen every template at every shift and angle. A few pairs of template and shift are then sampled in
proportion to their screened probability, evaluated exactly, and weighted by the inverse of their inclusion
probability. The sums are thus those of the full posterior on average, also where it is too flat to have a mode.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ...core.jit import as_float32, kernel
from ..parameters import MATCHING
from .fourier_bessel import Coefficients, FourierBesselBasis, compute_phasors
from .particles import ParticleBatch
from .references import ReferenceSet, SufficientStatistics

_EXPANSIONS_PER_BLOCK = 768
"""The shifted images that are expanded at once; they fit the last-level cache."""
_COMPARISONS_PER_BLOCK = 2048
"""The pairs of shifted image and template that are screened at once; their products fit the level-2 cache."""
_NEGLIGIBLE_LOG_RATIO = 12.0
_MAX_CANDIDATE_COUNT = MATCHING.candidate_count + 2


class PoseEstimates(NamedTuple):
    """For each image, the mode of its posterior, and its marginal over the templates."""

    templates: NDArray[np.intp]
    angles: NDArray[np.float32]
    """In radians."""
    shifts: NDArray[np.complex64]
    correlations: NDArray[np.float32]
    energies: NDArray[np.float32]
    powers: NDArray[np.float32]
    """The squared norm of the shifted image, in units of the noise."""
    log_evidence: NDArray[np.float32]
    """The marginal log-likelihood ratio against noise alone."""
    responsibilities: NDArray[np.float32]
    """(image_count, template_count); each row sums to 1."""


@dataclass(frozen=True, eq=False)
class ShiftGrid:
    """A hexagonal lattice of trial shifts, relative to each image's own origin."""

    offsets: NDArray[np.complex64]
    cell_area: float
    max_shift: float

    @classmethod
    def from_radius(cls, radius: float, spacing: float, max_shift: float) -> ShiftGrid:
        steps = np.arange(-2 * int(radius / spacing) - 1, 2 * int(radius / spacing) + 2)
        offsets = (spacing * (steps + np.exp(1j * np.pi / 3) * steps[:, None])).ravel()
        offsets = offsets[np.abs(offsets) <= radius * 1.001]
        return cls(offsets[np.argsort(np.abs(offsets))].astype(np.complex64), np.sqrt(0.75) * spacing**2, max_shift)

    def compute_log_priors(self, shifts: NDArray[np.complex64], shift_std: float) -> NDArray[np.float32]:
        """Return the log-probability of the cell around each shift, under a truncated Gaussian."""
        variance = shift_std**2
        log_priors = min(np.log(self.cell_area / (2 * np.pi * variance)), 0) - np.abs(shifts) ** 2 / (2 * variance)
        is_allowed = np.maximum(np.abs(shifts.real), np.abs(shifts.imag)) <= self.max_shift
        is_allowed[:, 0] = True
        return as_float32(np.where(is_allowed, log_priors, -1e30))


class TemplateMatcher:
    """A set of references, arranged for comparison with many images."""

    def __init__(self, basis: FourierBesselBasis, references: ReferenceSet) -> None:
        self.basis = basis
        self.references = references
        self._precisions = references.precisions.astype(np.float32)
        templates = references.templates
        self._weighted_templates = np.ascontiguousarray(templates * self._precisions, np.complex64)
        self._unit_energies = as_float32((np.abs(templates) ** 2 * self._precisions).reshape(len(templates), -1))
        self._log_priors = as_float32(np.log(references.priors))
        self._zero_counts = np.count_nonzero(basis.dimensions, axis=1)
        self._phasors = _create_phasor_table(MATCHING.angles_per_order * basis.shape[0], basis.shape[0])

        # The screen omits the highest orders, which hold little energy and need the finest angles.
        cumulative = np.cumsum((references.priors @ references.compute_energies(templates, axis=2))[1:])
        order_count = int(np.searchsorted(cumulative, MATCHING.screened_energy_fraction * cumulative[-1])) + 2
        order_count = min(max(order_count, MATCHING.min_screened_orders), basis.shape[0])
        screened = self._weighted_templates[:, :order_count].transpose(1, 0, 2)
        self._screened_templates = as_float32(
            np.ascontiguousarray([screened, 1j * screened], np.complex64).view(np.float32).transpose(0, 1, 3, 2)
        )
        # The correlation at +-angle is a cosine series +- a sine series, so half of the circle is enough.
        angles = np.linspace(0, np.pi, round(MATCHING.screened_angles_per_order * order_count / 2) + 1)
        phases = np.outer(angles, np.arange(order_count))
        self._harmonics = as_float32([np.cos(phases), np.sin(phases)])

    def compute_peak_correlations(self, coefficients: Coefficients) -> NDArray[np.float32]:
        """Return the highest correlation over a coarse set of angles, (image_count, template_count)."""
        _, order_count, _, template_count = self._screened_templates.shape
        by_order = coefficients.view(np.float32)[:, :order_count].transpose(1, 0, 2)
        peaks = np.empty((len(coefficients), template_count), np.float32)
        block_size = max(_COMPARISONS_PER_BLOCK // template_count, 16)
        for start in range(0, len(peaks), block_size):
            block = slice(start, start + block_size)
            products = by_order[:, block] @ self._screened_templates
            _find_series_maxima(self._harmonics @ products.reshape(2, order_count, -1), peaks[block].reshape(-1))
        return peaks

    def compute_posteriors(
        self, particles: ParticleBatch, origins: NDArray[np.complex64], shift_grid: ShiftGrid
    ) -> tuple[PoseEstimates, SufficientStatistics]:
        """Run the expectation step on a batch of images.

        Parameters
        ----------
        particles
            The images.
        origins : (image_count,) complex
            The shift of each image, in pixels, around which `shift_grid` is searched.
        shift_grid
            The trial shifts.

        Returns
        -------
        estimates
            The most probable pose of each image, and its responsibilities.
        statistics
            The posterior-weighted sums that the maximization step needs.
        """
        basis = self.basis
        image_count = len(particles)
        shift_count = len(shift_grid.offsets)
        shifts = origins[:, None] + shift_grid.offsets
        shift_log_priors = shift_grid.compute_log_priors(shifts, self.references.shift_std)
        ctf_squares = np.square(particles.ctf_amplitudes).reshape(image_count, -1)
        energies = ctf_squares @ self._unit_energies.T
        samples = particles.samples * basis.compute_phase_ramps(origins)
        ramps = basis.compute_phase_ramps(shift_grid.offsets)

        modes = np.zeros((image_count, 2), np.intp)
        squared_shifts = as_float32(np.abs(shifts) ** 2)
        mode_values = np.zeros((image_count, 4), np.float32)
        responsibilities = np.zeros(energies.shape, np.float32)
        squared_scales = np.zeros(energies.shape, np.float32)
        template_sums = np.zeros(self._weighted_templates.shape, np.complex64)
        powers = np.empty(ctf_squares.shape, np.float32)
        block_size = max(_EXPANSIONS_PER_BLOCK // shift_count, 1)
        for start in range(0, image_count, block_size):
            block = slice(start, start + block_size)
            coefficients = basis.expand_samples((samples[block, None] * ramps).reshape(-1, ramps.shape[1]))
            coefficients = coefficients.reshape(-1, shift_count, *basis.shape)
            weighted = coefficients * particles.ctf_amplitudes[block, None]
            peaks = self.compute_peak_correlations(weighted.reshape(-1, *basis.shape))
            _accumulate_posteriors(
                weighted,
                peaks.reshape(len(weighted), shift_count, -1),
                energies[block],
                shift_log_priors[block],
                squared_shifts[block],
                self._log_priors,
                self._weighted_templates,
                self._zero_counts,
                self._phasors,
                np.float32(MATCHING.scale_std**-2),
                np.float32(np.log(MATCHING.empty_prior)),
                modes[block],
                mode_values[block],
                responsibilities[block],
                squared_scales[block],
                template_sums,
            )
            powers[block] = np.abs(coefficients[np.arange(len(weighted)), modes[block, 1]]).reshape(-1, powers.shape[1])
        np.square(powers, out=powers)

        indices = np.arange(image_count)
        angles, correlations, log_evidence, expected_squared_shifts = mode_values.T
        estimates = PoseEstimates(
            templates=modes[:, 0],
            angles=angles,
            shifts=shifts[indices, modes[:, 1]],
            correlations=correlations,
            energies=energies[indices, modes[:, 0]],
            powers=powers @ self._precisions.ravel(),
            log_evidence=log_evidence,
            responsibilities=responsibilities,
        )
        occupancies: NDArray[Any] = special.expit(log_evidence - np.float32(np.log(MATCHING.empty_prior)))
        direct_sums, mirrored_sums = np.split(template_sums, 2)
        reference_scales = np.add(*np.split(squared_scales, 2, axis=1))
        is_mirrored, references = np.divmod(estimates.templates, len(self.references))
        memberships = np.eye(len(self.references), dtype=np.float32)[references]
        rotated_shifts = estimates.shifts * compute_phasors(-angles)
        statistics = SufficientStatistics(
            ctf_weighted_sums=direct_sums + mirrored_sums.conj(),
            ctf_squared_sums=(reference_scales.T @ ctf_squares).reshape(-1, *basis.shape),
            template_counts=occupancies @ responsibilities,
            power_sum=powers.sum(axis=0).reshape(basis.shape),
            squared_scale_sums=reference_scales.sum(axis=0),
            mode_counts=occupancies @ memberships,
            shift_sums=(occupancies * np.where(is_mirrored, rotated_shifts.conj(), rotated_shifts)) @ memberships,
            squared_shift_sums=(occupancies * expected_squared_shifts) @ memberships,
            image_count=float(image_count),
        )
        return estimates, statistics


def list_tasks(start: int, stop: int) -> list[slice]:
    """Split a range of images into the batches that one thread compares at a time."""
    size = MATCHING.images_per_task
    return [slice(offset, min(offset + size, stop)) for offset in range(start, stop, size)]


def concatenate_estimates(batches: list[PoseEstimates]) -> PoseEstimates:
    fields: list[Any] = [np.concatenate(values) for values in zip(*batches, strict=True)]
    return PoseEstimates(*fields)


def _create_phasor_table(angle_count: int, order_count: int) -> NDArray[np.float32]:
    """Return the cosine and sine of order times angle, (2, order_count, angle_count), padded to full vectors."""
    angles = np.linspace(0, 2 * np.pi, -(-angle_count // 8) * 8, endpoint=False)
    phasors = compute_phasors(np.outer(np.arange(order_count), angles))
    return as_float32([phasors.real, phasors.imag])


@kernel
def _find_series_maxima(series: NDArray[np.float32], maxima: NDArray[np.float32]) -> None:
    """Maximize cosine part + |sine part| over the angles of `series`, (2, angle_count, column_count)."""
    for column in range(len(maxima)):
        maxima[column] = series[0, 0, column]
    for angle in range(1, series.shape[1]):
        for column in range(len(maxima)):
            value = series[0, angle, column] + abs(series[1, angle, column])
            maxima[column] = value if value > maxima[column] else maxima[column]


@kernel
def _sample_candidates(
    probabilities: NDArray[np.float32], indices: NDArray[np.intp], weights: NDArray[np.float32]
) -> int:
    """Draw candidates by systematic sampling from log-probabilities, which are overwritten. Return their count.

    The mode is always drawn. `weights` receives the negative logarithm of each inclusion probability.
    """
    mode = 0
    maximum = probabilities[0]
    for index in range(len(probabilities)):
        if probabilities[index] > maximum:
            mode = index
            maximum = probabilities[index]
    total = 0.0
    for index in range(len(probabilities)):
        difference = probabilities[index] - maximum
        probabilities[index] = np.exp(difference) if difference > -_NEGLIGIBLE_LOG_RATIO else 0
        total += probabilities[index]
    indices[0] = mode
    weights[0] = 0
    probabilities[mode] = 0
    count = 1
    cumulative = 0.5
    for index in range(len(probabilities)):
        if probabilities[index] > 0:
            inclusion = min(probabilities[index] * (len(indices) - 2) / total, 1.0)
            cumulative += inclusion
            if cumulative >= 1 and count < len(indices):
                cumulative -= 1
                indices[count] = index
                weights[count] = -np.log(inclusion)
                count += 1
    return count


@kernel
def _correlate_at_angles(
    image: Coefficients,
    template: Coefficients,
    zero_counts: NDArray[np.intp],
    phasors: NDArray[np.float32],
    correlations: NDArray[np.float32],
) -> None:
    for angle in range(len(correlations)):
        correlations[angle] = 0
    for order in range(len(zero_counts)):
        product = np.complex64(0)
        for zero in range(zero_counts[order]):
            product += image[order, zero] * template[order, zero].conjugate()
        for angle in range(len(correlations)):
            correlations[angle] += product.real * phasors[0, order, angle] - product.imag * phasors[1, order, angle]


@kernel
def _add_rotated_copies(
    image: Coefficients,
    weights: NDArray[np.float32],
    zero_counts: NDArray[np.intp],
    phasors: NDArray[np.float32],
    total: Coefficients,
) -> None:
    """Add `image` to `total` at every angle, with the weight of that angle."""
    for order in range(len(zero_counts)):
        real = imaginary = np.float32(0)
        for angle in range(len(weights)):
            real += weights[angle] * phasors[0, order, angle]
            imaginary += weights[angle] * phasors[1, order, angle]
        factor = np.complex64(complex(real, imaginary))
        for zero in range(zero_counts[order]):
            total[order, zero] += factor * image[order, zero]


@kernel
def _accumulate_posteriors(
    images: NDArray[np.complex64],
    peaks: NDArray[np.float32],
    energies: NDArray[np.float32],
    shift_log_priors: NDArray[np.float32],
    squared_shifts: NDArray[np.float32],
    template_log_priors: NDArray[np.float32],
    templates: Coefficients,
    zero_counts: NDArray[np.intp],
    phasors: NDArray[np.float32],
    scale_precision: np.float32,
    empty_log_prior: np.float32,
    modes: NDArray[np.intp],
    mode_values: NDArray[np.float32],
    responsibilities: NDArray[np.float32],
    squared_scales: NDArray[np.float32],
    template_sums: Coefficients,
) -> None:
    """Fill the last five arguments from CTF-weighted `images`, (image_count, shift_count, order_count, zero_count).

    `modes` receives the template and the shift index, and `mode_values` the angle, the correlation, the
    log-evidence and the expected squared shift.
    """
    image_count, shift_count, template_count = peaks.shape
    angle_count = phasors.shape[2]
    screened = np.empty(shift_count * template_count, np.float32)
    gains = np.empty(template_count, np.float32)
    offsets = np.empty(template_count, np.float32)
    candidates = np.empty(_MAX_CANDIDATE_COUNT, np.intp)
    log_weights = np.empty(_MAX_CANDIDATE_COUNT, np.float32)
    correlations = np.empty((_MAX_CANDIDATE_COUNT, angle_count), np.float32)
    posterior = np.empty((_MAX_CANDIDATE_COUNT, angle_count), np.float32)
    zero = np.float32(0)
    for image in range(image_count):
        for template in range(template_count):
            gains[template] = 0.5 / (energies[image, template] + scale_precision)
            normalization = scale_precision + np.log(1 + energies[image, template] / scale_precision)
            offsets[template] = template_log_priors[template] - 0.5 * normalization
        for shift in range(shift_count):
            row = screened[shift * template_count : (shift + 1) * template_count]
            for template in range(template_count):
                numerator = max(peaks[image, shift, template] + scale_precision, zero)
                row[template] = (
                    gains[template] * numerator * numerator + offsets[template] + shift_log_priors[image, shift]
                )
        candidate_count = _sample_candidates(screened, candidates, log_weights)

        maximum = mode_score = np.float32(-np.inf)
        mode_candidate = mode_angle = 0
        for candidate in range(candidate_count):
            shift, template = divmod(candidates[candidate], template_count)
            _correlate_at_angles(
                images[image, shift], templates[template], zero_counts, phasors, correlations[candidate]
            )
            offset = offsets[template] + shift_log_priors[image, shift]
            for angle in range(angle_count):
                numerator = max(correlations[candidate, angle] + scale_precision, zero)
                score = gains[template] * numerator * numerator + offset
                posterior[candidate, angle] = score + log_weights[candidate]
                maximum = max(maximum, posterior[candidate, angle])
                if score > mode_score:
                    mode_score = score
                    mode_candidate = candidate
                    mode_angle = angle
        total = zero
        for candidate in range(candidate_count):
            for angle in range(angle_count):
                difference = posterior[candidate, angle] - maximum
                posterior[candidate, angle] = np.exp(difference) if difference > -_NEGLIGIBLE_LOG_RATIO else zero
                total += posterior[candidate, angle]
        log_evidence = maximum + np.log(total / angle_count)
        occupancy = 1 / (1 + np.exp(min(empty_log_prior - log_evidence, 30.0)))

        for candidate in range(candidate_count):
            shift, template = divmod(candidates[candidate], template_count)
            responsibility = squared_scale = zero
            for angle in range(angle_count):
                probability = posterior[candidate, angle] / total
                scale = 2 * gains[template] * max(correlations[candidate, angle] + scale_precision, zero)
                responsibility += probability
                squared_scale += probability * (scale * scale + 2 * gains[template])
                posterior[candidate, angle] = occupancy * probability * scale
            responsibilities[image, template] += responsibility
            mode_values[image, 3] += responsibility * squared_shifts[image, shift]
            squared_scales[image, template] += occupancy * squared_scale
            _add_rotated_copies(
                images[image, shift], posterior[candidate], zero_counts, phasors, template_sums[template]
            )

        # A parabola through three angles locates the peak between them.
        previous = correlations[mode_candidate, mode_angle - 1]
        peak = correlations[mode_candidate, mode_angle]
        following = correlations[mode_candidate, (mode_angle + 1) % angle_count]
        fraction = min(max((following - previous) / max(2 * (2 * peak - previous - following), 1e-20), -0.5), 0.5)
        modes[image, 1], modes[image, 0] = divmod(candidates[mode_candidate], template_count)
        mode_values[image, 0] = (mode_angle + fraction) * 2 * np.pi / angle_count
        mode_values[image, 1] = peak + fraction * (following - previous) / 4
        mode_values[image, 2] = log_evidence
