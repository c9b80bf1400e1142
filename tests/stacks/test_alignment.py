"""The Fourier-Bessel basis and one expectation-maximization step, against plain formulas."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special

from napari_medseg.stacks import Poses
from napari_medseg.stacks.alignment.expectation import ShiftGrid, TemplateMatcher
from napari_medseg.stacks.alignment.fourier_bessel import FourierBesselBasis, rotate_coefficients
from napari_medseg.stacks.alignment.particles import ParticleBatch
from napari_medseg.stacks.alignment.references import ReferenceSet, maximize_likelihood
from napari_medseg.stacks.alignment.states import find_state_axis
from napari_medseg.stacks.images import apply_poses
from napari_medseg.stacks.parameters import MATCHING
from napari_medseg.stacks.preprocessing.fourier import FourierGrid

BOX = 40
DIAMETER = 32
GRID = FourierGrid((BOX, BOX), (BOX, BOX))
POSITIONS = (np.arange(BOX) - BOX // 2) + 1j * (np.arange(BOX) - BOX // 2)[:, None]


def render_blobs(centers, width=2.5):
    return np.float32([np.exp(-(np.abs(POSITIONS - np.reshape(centers, (-1, 1, 1))) ** 2) / (2 * width**2)).sum(0)])


def expand_images(basis, images):
    return basis.expand_samples(basis.extract_samples(GRID.compute_spectra(images)))


@pytest.fixture(scope="module")
def basis():
    return FourierBesselBasis(GRID, DIAMETER, 0.3)


@pytest.mark.parametrize(("order", "zero_index"), [(0, 0), (0, 3), (1, 1), (4, 2), (7, 0)])
def test_coefficients_are_inner_products_with_bessel_functions(basis, order, zero_index):
    image = render_blobs([3 + 4j, -5, 2 - 6j])
    zero = special.jn_zeros(order, zero_index + 1)[-1]
    radii = np.abs(POSITIONS) / (DIAMETER / 2)
    function = special.jv(order, zero * radii) * np.exp(1j * order * np.angle(POSITIONS)) * (radii < 1)
    expected = np.sqrt(2 if order else 1) * np.vdot(function, image[0]) / np.linalg.norm(function)
    assert expand_images(basis, image)[0, order, zero_index] == pytest.approx(expected, abs=2e-3)


def test_expansion_preserves_a_smooth_image_and_its_norm(basis):
    image = render_blobs([3 + 4j, -5, 2 - 6j])
    coefficients = expand_images(basis, image)
    assert np.linalg.norm(coefficients) == pytest.approx(np.linalg.norm(image), rel=1e-3)
    np.testing.assert_allclose(basis.render_images(coefficients), image, atol=3e-3)


def test_shift_rotation_and_reflection_match_real_space(basis):
    centers = np.array([3 + 4j, -5, 2 - 4j])
    image = render_blobs(centers)
    expected = render_blobs((centers + 1 - 0.5j) * np.exp(-0.7j))
    shifted = basis.shift_coefficients(expand_images(basis, image), np.array([1 - 0.5j]))
    np.testing.assert_allclose(basis.render_images(rotate_coefficients(shifted, [0.7])), expected, atol=5e-3)
    np.testing.assert_allclose(apply_poses(image, Poses(np.degrees([0.7]), np.array([[-0.5, 1]]))), expected, atol=5e-3)
    mirrored = basis.render_images(expand_images(basis, image).conj())
    np.testing.assert_allclose(mirrored, render_blobs(centers.conj()), atol=5e-3)


def create_step(signal_std, shift_radius):
    """Return a basis, two references, noisy copies of them, and the shifts to search."""
    rng = np.random.default_rng(0)
    basis = FourierBesselBasis(GRID, DIAMETER, 0.12)

    def draw_coefficients(count):
        values = rng.normal(size=(count, *basis.shape)) + 1j * rng.normal(size=(count, *basis.shape)) * (
            basis.dimensions > 1
        )
        return np.complex64(values * (basis.dimensions > 0))

    ones = np.ones(basis.shape, np.float32)
    coefficients = signal_std * draw_coefficients(2)
    references = ReferenceSet(
        coefficients, np.array([0.4, 0.3, 0.2, 0.1]), 1.0 * (basis.dimensions > 0), ones, ones, 1.5
    )
    amplitudes = np.float32(rng.uniform(0.5, 1, (200, *basis.shape)))
    signals = rotate_coefficients(references.templates[rng.integers(4, size=200)], rng.uniform(0, 7, 200))
    samples = basis.evaluate_expansion(amplitudes * signals + draw_coefficients(200))
    particles = ParticleBatch(samples, amplitudes, np.ones(200, np.float32))
    return basis, references, particles, ShiftGrid.from_radius(shift_radius, 1.5, 10)


def compute_exhaustive_sums(basis, references, particles, shift_grid):
    """Return the log-evidence, the responsibilities, and the sums of a c x and a^2 c^2, over every pose."""
    precision = MATCHING.scale_std**-2
    angles = np.linspace(0, 2 * np.pi, 120, endpoint=False)
    phasors = np.exp(1j * np.outer(angles, np.arange(basis.shape[0])))
    ramps = basis.compute_phase_ramps(shift_grid.offsets)
    ctf = particles.ctf_amplitudes
    images = np.array([basis.expand_samples(particles.samples * ramp) * ctf for ramp in ramps])
    correlations = np.einsum("simq,am,tmq->itsa", images, phasors, references.templates.conj(), optimize=True).real
    energies = np.einsum("imq,tmq->it", ctf**2, np.abs(references.templates) ** 2)[..., None, None]
    scales = (correlations + precision).clip(0) / (energies + precision)
    log_ratios = (scales**2 * (energies + precision) - precision - np.log(1 + energies / precision)) / 2
    shift_priors = (
        np.exp(-(np.abs(shift_grid.offsets) ** 2) / (2 * 1.5**2)) * shift_grid.cell_area / (2 * np.pi * 1.5**2)
    )
    joint = np.exp(log_ratios) * references.priors[:, None, None] * shift_priors[:, None] / len(angles)
    evidence = joint.sum(axis=(1, 2, 3))
    weights = joint / (evidence + MATCHING.empty_prior)[:, None, None, None]
    sums = np.einsum("itsa,am,simq->tmq", weights * scales, phasors, images, optimize=True)
    squares = np.einsum("itsa,imq->tmq", weights * (scales**2 + 1 / (energies + precision)), ctf**2, optimize=True)
    responsibilities = joint.sum(axis=(2, 3)) / evidence[:, None]
    return np.log(evidence), responsibilities, sums[:2] + sums[2:].conj(), squares[:2] + squares[2:]


@pytest.mark.parametrize(
    ("signal_std", "shift_radius", "tolerance"),
    [pytest.param(0.5, 0, 0.02, id="every candidate"), pytest.param(0.3, 3, 0.05, id="sampled candidates")],
)
def test_expectation_step_equals_the_exhaustive_posterior(signal_std, shift_radius, tolerance):
    basis, references, particles, shift_grid = step = create_step(signal_std, shift_radius)
    origins = np.zeros(len(particles), np.complex64)
    estimates, statistics = TemplateMatcher(basis, references).compute_posteriors(particles, origins, shift_grid)
    log_evidence, responsibilities, weighted_sums, squared_sums = compute_exhaustive_sums(*step)
    assert np.abs(estimates.log_evidence - log_evidence).mean() < 2 * tolerance
    errors = estimates.responsibilities - responsibilities
    assert np.abs(errors).mean() < 2 * tolerance
    assert np.abs(errors.mean(axis=0)).max() < tolerance / 2  # sampling adds noise, and no bias
    assert np.linalg.norm(statistics.ctf_weighted_sums - weighted_sums) < 2 * tolerance * np.linalg.norm(weighted_sums)
    np.testing.assert_allclose(statistics.ctf_squared_sums, squared_sums, rtol=tolerance)


def test_maximization_step_is_a_wiener_filter():
    basis, references, particles, shift_grid = create_step(1.0, 0)
    origins = np.zeros(len(particles), np.complex64)
    statistics = TemplateMatcher(basis, references).compute_posteriors(particles, origins, shift_grid)[1]
    counts = np.add(*np.split(statistics.template_counts, 2))
    statistics = replace(statistics, squared_scale_sums=counts * (1 + MATCHING.scale_std**2))  # a mean scale of 1
    updated = maximize_likelihood(basis, references, statistics, np.ones(basis.shape, np.float32))

    valid_mask = basis.dimensions > 0
    noise = 1 / np.where(valid_mask, updated.precisions, 1)
    expected = statistics.ctf_weighted_sums / (statistics.ctf_squared_sums + noise / updated.signal_variances)
    np.testing.assert_allclose(updated.coefficients, expected, rtol=0.02, atol=2e-3)
    np.testing.assert_allclose(noise[valid_mask], 1, rtol=0.2)
    assert np.linalg.norm(updated.coefficients - references.coefficients) < 0.2 * np.linalg.norm(
        references.coefficients
    )


@pytest.mark.parametrize("separation", [0, 2.5])
def test_two_states_are_found_beneath_a_larger_continuous_variation(separation):
    rng = np.random.default_rng(0)
    mean, view_direction, state_direction = np.linalg.qr(rng.normal(size=(120, 3)))[0].T
    views = rng.normal(size=(600, 1))
    states = rng.choice([-1, 1], (600, 1))
    values = (
        15 * mean + 4 * views * view_direction + separation * states * state_direction + rng.normal(size=(600, 120))
    )
    images = np.float32(values).view(np.complex64).reshape(600, 10, 6)
    ctf = np.ones(images.shape, np.float32)
    axis = find_state_axis(images, ctf, np.digitize(views[:, 0], [-1, 0, 1]), np.ones(4, bool), rng)
    if separation:
        assert abs(np.mean(np.sign(axis.compute_states(images, ctf)) * states[:, 0])) > 0.95
    else:
        assert axis is None
