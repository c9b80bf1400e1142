"""How much of a class average is signal: its energy against a bound on fitted noise, and its resolution."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .parameters import RESOLUTION
from .preprocessing.fourier import FourierGrid
from .preprocessing.masks import compute_cosine_taper
from .preprocessing.weighted_sums import CtfWeightedSums


def estimate_noise_spectrum(grid: FourierGrid, classes: list[CtfWeightedSums]) -> NDArray[np.float64]:
    """Return the variance about the class averages at each frequency, taken to be constant within a ring."""
    image_count = sum(sums.count for sums in classes)
    powers = sum(sums.power_sum for sums in classes)
    if image_count < 2 * len(classes):  # too few images to tell noise from signal, so all of it counts as noise
        ring_sums = grid.sum_rings(powers) / image_count
    else:
        ring_sums = grid.sum_rings(powers - sum(sums.explained_power for sums in classes)) / (
            image_count - len(classes)
        )
    ring_sums = np.maximum(ring_sums, 1e-12 * grid.sum_rings(powers).sum() / image_count + 1e-300)
    return np.asarray((ring_sums / np.maximum(grid.sum_rings(), 1))[grid.rings])


def estimate_wiener_constants(
    grid: FourierGrid, classes: list[CtfWeightedSums], noise: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return noise over signal power at each frequency. Where no signal shows, it equals a class's sum of C^2."""
    weights = np.maximum(grid.sum_rings(sum(sums.ctf_squared_sum for sums in classes)), 1e-12)
    signal_to_noise = grid.sum_rings(sum(sums.explained_power for sums in classes) / noise - len(classes)) / weights
    return np.asarray(1 / np.maximum(signal_to_noise, len(classes) * grid.sum_rings() / weights)[grid.rings])


def compute_energy_map(
    grid: FourierGrid, sums: CtfWeightedSums, noise: NDArray[np.float64], max_ring: int
) -> tuple[NDArray[np.float64], float]:
    """Return the squared pixels of a whitened, band-limited class average, and their expected value in noise."""
    band_mask = (grid.rings > 0) & (grid.rings <= max_ring)
    whitened = band_mask * sums.ctf_weighted_sum / np.sqrt(np.maximum(sums.ctf_squared_sum, 1e-12) * noise)
    energies = np.square(grid.compute_images(whitened), dtype=np.float64)
    return energies, float(grid.sum_rings(band_mask).sum() / grid.size)


def compute_signal_ratio(
    energies: NDArray[np.float64], noise_level: float, mask: NDArray[np.float32], image_count: int, choice_count: float
) -> float:
    """Return the energy of a class average within `mask`, over the most that fitting noise alone would give.

    Choosing the best of `choice_count` versions of a noise image moves its mean by at most sqrt(2 ln choice_count).
    The average of n images also keeps noise of the norm sqrt(D / n) in D dimensions, give or take 1 / sqrt(n).
    """
    dimension_count = noise_level * np.sum(mask**2)
    bound = np.sqrt(2 * image_count * np.log(choice_count)) + np.sqrt(dimension_count) + RESOLUTION.noise_margin_stds
    return float(np.sum(energies * mask**2) / bound**2)


def compute_exterior_fraction(energies: NDArray[np.float64], noise_level: float, mask: NDArray[np.float32]) -> float:
    """Return the fraction of a class average's energy, above that of noise, that lies where `mask` is 0."""
    return float(np.sum(energies - noise_level, where=mask == 0) / (energies.sum() + 1e-300))


def compute_ring_correlation(
    grid: FourierGrid, half_spectra: NDArray[np.complex128], mask: NDArray[np.float32]
) -> NDArray[np.float64]:
    """Return the Fourier ring correlation of two half-set averages within `mask`, for each ring up to Nyquist."""
    half_spectra = half_spectra * (grid.rings > 0)  # an offset would turn into a copy of the mask
    half_spectra /= np.abs(half_spectra).max() or 1
    first, second = grid.compute_spectra(grid.compute_images(half_spectra) * mask).astype(np.complex128)
    norms = np.sqrt(grid.sum_rings(np.abs(first) ** 2) * grid.sum_rings(np.abs(second) ** 2))
    return np.asarray(grid.sum_rings((first * second.conj()).real) / (norms + 1e-300))[: max(grid.box) // 2 + 1]


def find_resolution_ring(correlations: NDArray[np.float64], signal_ratio: float, max_fitted_ring: int) -> float:
    """Return the fractional ring, at least 1, at which the half-sets stop agreeing.

    Up to `max_fitted_ring`, the alignment and the classes were fitted to both half-sets, so their noise can agree.
    The fraction of the energy that such noise can hold is discounted from the correlation, and an average that could
    be such noise entirely has no resolution. The frequencies beyond took no part in the fit.
    """
    if signal_ratio <= RESOLUTION.min_signal_ratio:
        return 1.0
    correlations = correlations.copy()
    correlations[: max_fitted_ring + 1] *= 1 - RESOLUTION.fitted_noise_ratio / signal_ratio
    smoothed = ndimage.uniform_filter1d(correlations[1:], 3)  # entry i is ring i + 1
    if not (failing := np.flatnonzero(smoothed < RESOLUTION.threshold)).size:
        return max(len(smoothed), 1)
    if (index := failing[0]) == 0:
        return 1.0
    return float(index + (smoothed[index - 1] - RESOLUTION.threshold) / (smoothed[index - 1] - smoothed[index]))


def create_resolution_filter(grid: FourierGrid, ring: float) -> NDArray[np.float32]:
    """Return a low-pass filter whose soft edge is centered on `ring`; none if that is the Nyquist frequency."""
    if ring >= max(grid.box) // 2:
        return np.ones(grid.radii.shape, np.float32)
    width = RESOLUTION.filter_edge_fraction
    return compute_cosine_taper(grid.radii * max(grid.box) / ring * (1 - width / 2), width)
