"""Learning references without a template, by stepwise expectation maximization on mini-batches.

See Sigworth 1998 for the model, and Cappe and Moulines 2009 for the running sums. Each mini-batch is compared with
references that other images formed, so they do not lock onto their own noise. The number of references grows in
stages, for as long as that raises the evidence of held-out images.
"""

import operator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.progress import report_progress
from ...core.threads import map_parallel
from ..parameters import LEARNING, MATCHING
from .expectation import PoseEstimates, ShiftGrid, TemplateMatcher, concatenate_estimates, list_tasks
from .fourier_bessel import Coefficients, FourierBesselBasis
from .outliers import find_contaminant_references
from .particles import ParticleBatch
from .references import ReferenceSet, SufficientStatistics, estimate_noise_variances, maximize_likelihood

STAGE = "Learning references"


class ReferenceLearner:
    """The state of the stochastic optimization.

    Parameters
    ----------
    particles
        The training images, in random order.
    basis
        The basis that they are compared in.
    passband : (order_count, zero_count)
        The gain of the band-pass filter at each coefficient.
    max_shift
        The largest shift along each axis, in pixels.
    rng
        The source of the initial references, the perturbations and the order of the images.
    """

    def __init__(
        self,
        particles: ParticleBatch,
        basis: FourierBesselBasis,
        passband: NDArray[np.float32],
        max_shift: float,
        rng: np.random.Generator,
    ) -> None:
        self.particles = particles
        self.basis = basis
        self.passband = passband
        self.max_shift = max_shift
        self.rng = rng
        self.references: ReferenceSet
        self._statistics: SufficientStatistics | None = None
        self._queue = np.empty(0, np.intp)
        self.shifts = np.zeros(len(particles), np.complex64)
        self.templates = np.full(len(particles), -1)
        """With `shifts`, the latest match of each image; -1 if it has none among the current references."""
        self._log_evidence = np.full(len(particles), np.inf, np.float32)  # infinite until an image is first visited
        self._is_localized = np.zeros(len(particles), np.bool_)
        self._shift_spacing = MATCHING.shift_spacing_periods / basis.max_frequency

    def learn_references(self, min_count: int, max_count: int) -> ReferenceSet:
        """Return from `min_count` to `max_count` references: more than `min_count` only if they fit better."""
        image_count = len(self.particles)
        held_out_count = min(LEARNING.held_out_count, image_count // 8)
        training_count = image_count - held_out_count
        held_out = np.arange(training_count, image_count) if held_out_count else np.arange(image_count)
        stage_count = max(round(np.log2(max_count / LEARNING.initial_reference_count)), 0) + 1
        counts = np.geomspace(min(LEARNING.initial_reference_count, max_count), max_count, stage_count).round()

        self._initialize_references(int(counts[0]))
        evidence = self._run_stage(training_count, held_out)
        for count in counts[1:].astype(int):
            previous = (self.references, self._statistics)
            self._split_references(count, self._propose_references())
            previous_evidence = evidence
            evidence = self._run_stage(training_count, held_out)
            if len(previous[0]) >= min_count and np.median(evidence - previous_evidence) < LEARNING.min_evidence_gain:
                self.references, self._statistics = previous
                break
        self._split_references(len(self.references), self._propose_references())
        if (
            self._run_steps(LEARNING.final_step_count, image_count, LEARNING.final_retention)
            < LEARNING.confident_evidence
        ):
            self._run_steps(LEARNING.final_step_count, image_count, LEARNING.noisy_retention)
        return self.references

    def _initialize_references(self, count: int) -> None:
        """Start from averages of a few random images each, unaligned."""
        sample = self.particles[: LEARNING.initial_images_per_reference * count]
        coefficients = self.basis.expand_samples(sample.samples)
        ctf_rms = np.sqrt(np.mean(np.square(self.particles.ctf_amplitudes[:4096]), axis=0)) + np.float32(1e-3)
        powers = np.sum(np.abs(coefficients) ** 2, axis=0)
        noise = estimate_noise_variances(self.basis, powers, powers, len(sample))
        means = np.array([group.mean(axis=0) for group in np.array_split(coefficients, count)])
        # Ice and carbon dominate the lowest frequencies, and would otherwise capture most of the references.
        means[count // 8 + 1 :] *= self.basis.frequencies * self.basis.diameter > LEARNING.detail_cycles
        self.references = ReferenceSet(
            coefficients=(means / ctf_rms).astype(np.complex64),
            priors=np.full(2 * count, 0.5 / count),
            precisions=(self.basis.dimensions > 0) * self.passband**2 / noise,
            signal_variances=noise / ctf_rms**2 * count / len(sample),
            ctf_rms=ctf_rms,
            shift_std=max(self.max_shift / 3, LEARNING.min_shift_std_periods / self.basis.max_frequency),
        )

    def _run_stage(self, training_count: int, held_out: NDArray[np.intp]) -> NDArray[np.float32]:
        """Optimize the current references, and return the log-evidence of each held-out image."""
        evidence = self._run_steps(LEARNING.step_count, training_count, LEARNING.retention)
        # The weaker the evidence, the more of the information is in the unknown poses, and the slower the convergence.
        round_count = 1
        while round_count < LEARNING.max_round_count and 0 < evidence < LEARNING.confident_evidence / round_count:
            evidence = self._run_steps(LEARNING.step_count, training_count, LEARNING.retention)
            round_count += 1
        return self._compute_posteriors(self.references, held_out)[0].log_evidence

    def _run_steps(self, step_count: int, training_count: int, retention: float) -> float:
        """Run steps on the first `training_count` images. Return the median log-evidence of the last mini-batch."""
        batch_size = max(LEARNING.batch_images_per_reference * len(self.references), LEARNING.min_batch_size)
        batch_size = min(batch_size, training_count)
        for _ in range(step_count):
            if len(self._queue) < batch_size:
                self._queue = np.append(self._queue, self.rng.permutation(training_count))
            indices, self._queue = np.split(self._queue, [batch_size])
            indices = indices[np.argsort(self._is_localized[indices], kind="stable")]
            is_localized = self._is_localized[indices]
            # A random offset keeps the lattice of shifts from imprinting itself on the references.
            offsets = self.rng.uniform(-0.5, 0.5, (batch_size, 2)) @ [1, 1j] * min(self._shift_spacing, self.max_shift)
            origins = np.where(is_localized, self.shifts[indices], offsets).astype(np.complex64)
            estimates, statistics = self._compute_posteriors(self.references, indices, origins, int(is_localized.sum()))
            self.shifts[indices] = estimates.shifts
            self.templates[indices] = estimates.templates
            self._log_evidence[indices] = estimates.log_evidence
            if len(self.references) >= LEARNING.min_localized_reference_count:
                self._is_localized[indices] = estimates.log_evidence > LEARNING.confident_evidence

            if self._statistics is not None:
                statistics += self._statistics * retention
            self._statistics = self._center_references(statistics)
            self.references = maximize_likelihood(self.basis, self.references, self._statistics, self.passband)
        return float(np.median(estimates.log_evidence))

    def _compute_posteriors(
        self,
        references: ReferenceSet,
        indices: NDArray[np.intp],
        origins: NDArray[np.complex64] | None = None,
        localized_count: int = 0,
    ) -> tuple[PoseEstimates, SufficientStatistics]:
        """Run the expectation step. The last `localized_count` images are only searched next to their origin."""
        matcher = TemplateMatcher(self.basis, references)
        radius = min(LEARNING.search_radius_stds * references.shift_std, np.sqrt(2) * self.max_shift)
        global_grid = ShiftGrid.from_radius(radius, self._shift_spacing, self.max_shift)
        local_grid = ShiftGrid.from_radius(self._shift_spacing / 2, self._shift_spacing / 2, self.max_shift)
        origins = np.zeros(len(indices), np.complex64) if origins is None else origins
        global_count = len(indices) - localized_count

        def run_task(task: slice) -> tuple[PoseEstimates, SufficientStatistics]:
            report_progress(STAGE)
            shift_grid = global_grid if task.start < global_count else local_grid
            return matcher.compute_posteriors(self.particles[indices[task]], origins[task], shift_grid)

        results = map_parallel(run_task, list_tasks(0, global_count) + list_tasks(global_count, len(indices)))
        estimates = concatenate_estimates([estimates for estimates, _ in results])
        return estimates, reduce(operator.add, [statistics for _, statistics in results])

    def _center_references(self, statistics: SufficientStatistics) -> SufficientStatistics:
        """Move each reference so that the mean shift of its images is zero, which keeps the search narrow."""
        mean_shifts = statistics.shift_sums / (statistics.mode_counts + LEARNING.centering_pseudocount)
        return replace(
            statistics,
            ctf_weighted_sums=self.basis.shift_coefficients(statistics.ctf_weighted_sums, -mean_shifts),
            shift_sums=statistics.shift_sums - mean_shifts * statistics.mode_counts,
        )

    def _propose_references(self) -> Coefficients:
        """Return new references for rare views or species, which splitting the common ones would not find.

        Images that fit poorly serve as trial references. Those that explain several other such images are kept.
        """
        references = self.references
        visited_count = np.count_nonzero(np.isfinite(self._log_evidence))
        pool = np.argsort(self._log_evidence, kind="stable")[: int(LEARNING.proposal_pool_fraction * visited_count)]
        pool = self.rng.permutation(pool)[: LEARNING.proposal_pool_size]
        seeds, testers = np.split(pool, [min(LEARNING.proposal_seed_count, len(pool) // 3)])
        if not len(seeds):
            return references.coefficients[:0]

        def estimate_references(weighted_sums: NDArray[Any], squared_sums: NDArray[Any]) -> ReferenceSet:
            prior_weights = references.signal_variances * references.precisions
            coefficients = weighted_sums * prior_weights / (1 + squared_sums * prior_weights)
            priors = np.full(2 * len(coefficients), references.priors.mean())
            return replace(references, coefficients=coefficients.astype(np.complex64), priors=priors)

        particles = self.particles[seeds]
        images = self.basis.expand_samples(particles.samples * self.basis.compute_phase_ramps(self.shifts[seeds]))
        trials = estimate_references(images * particles.ctf_amplitudes, particles.ctf_amplitudes**2)
        matches = self._compute_posteriors(trials, testers)[0]
        matched_seeds = matches.templates % len(seeds)
        gains = np.clip(matches.log_evidence - self._log_evidence[testers].clip(0), 0, LEARNING.proposal_gain_cap)
        total_gains = np.bincount(matched_seeds, gains, len(seeds))
        selected = np.argsort(-total_gains, kind="stable")[: LEARNING.proposal_count]
        selected = selected[total_gains[selected] > LEARNING.proposal_gain_cap]
        if not len(selected):
            return references.coefficients[:0]

        members = np.append(seeds[selected], testers[(gains > 0) & np.isin(matched_seeds, selected)])
        trials = replace(trials, coefficients=trials.coefficients[selected], priors=trials.priors[: 2 * len(selected)])
        statistics = self._center_references(self._compute_posteriors(trials, members)[1])
        return estimate_references(statistics.ctf_weighted_sums, statistics.ctf_squared_sums).coefficients

    def _split_references(self, count: int, proposals: Coefficients) -> None:
        """Drop starved and weak references, add `proposals`, and split the most populated ones to reach `count`."""
        references = self.references
        proposals = proposals[: count // 4]
        fractions = references.reference_priors
        retained = np.argsort(-fractions, kind="stable")[: count - len(proposals)]
        energies = references.compute_energies(references.coefficients)
        min_energy = LEARNING.weak_energy_fraction * np.quantile(
            energies, 0.5, weights=fractions, method="inverted_cdf"
        )
        is_viable = (fractions * len(references) > LEARNING.starved_fraction) & (energies >= min_energy)
        retained = retained[is_viable[retained]] if is_viable[retained].any() else retained
        is_contaminant = find_contaminant_references(self.basis, references)[retained]
        weights = fractions[retained] * np.where(is_contaminant, LEARNING.contaminant_split_weight, 1)
        copy_counts = np.ones(len(retained), np.intp)
        for _ in range(count - len(proposals) - len(retained)):
            copy_counts[np.argmax(weights / copy_counts)] += 1

        parents = retained.repeat(copy_counts)
        shape = (len(parents), *self.basis.shape)
        perturbations = self.rng.standard_normal(shape) + 1j * self.rng.standard_normal(shape)
        perturbations *= (
            LEARNING.split_perturbation * np.sqrt(references.signal_variances) * (self.basis.dimensions > 1)
        )
        perturbations[copy_counts.repeat(copy_counts) == 1] = 0
        priors = references.priors.reshape(2, -1)[:, parents] / copy_counts.repeat(copy_counts)
        priors = np.hstack([priors, np.full((2, len(proposals)), 0.5 / count)]).ravel()
        self.references = replace(
            references,
            coefficients=np.concatenate([references.coefficients[parents] + perturbations, proposals]).astype(
                np.complex64
            ),
            priors=priors / priors.sum(),
        )
        self._statistics = None
        self.templates[:] = -1
