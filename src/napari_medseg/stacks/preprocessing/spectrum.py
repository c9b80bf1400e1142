"""The mean and the power spectrum of a stack, and the band that holds more than noise."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.blocks.regions import Region
from ...core.blocks.tasks import BlockInput, reduce_regions
from ...core.errors import InputError
from ...core.image import Image
from ..batches import list_batches, sample_stratified
from ..parameters import PREPROCESSING
from .ctf import CtfParameters, compute_ctf
from .fourier import FourierGrid, Spectra
from .normalization import Normalizer
from .weighted_sums import CtfWeightedSums

_PROBE_COUNT = 4
_POWER_ITERATIONS = 5
_MIN_RING_COUNT = 8


@dataclass(frozen=True, eq=False)
class SpectrumStatistics:
    """Sums over the valid images, and the spectra of a sample of them, in batches."""

    sums: CtfWeightedSums
    sample_indices: list[NDArray[np.intp]]
    sample_spectra: list[Spectra]

    def __add__(self, other: SpectrumStatistics) -> SpectrumStatistics:
        return SpectrumStatistics(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def variances(self) -> NDArray[np.float64]:
        return np.asarray((self.sums.power_sum - self.sums.explained_power) / self.sums.count)


def compute_spectrum_statistics(
    stack: Image,
    normalizer: Normalizer,
    grid: FourierGrid,
    ctf_parameters: CtfParameters | None,
    max_image_count: int,
    sample_count: int,
) -> SpectrumStatistics:
    """Sum the spectra of at most `max_image_count` images, and keep at most `sample_count` of them."""
    regions = list_batches(stack.shape, max_image_count)
    indices = np.concatenate([np.arange(region[0].start, region[0].stop) for region in regions])
    sample_mask = np.zeros(stack.shape[0], np.bool_)
    sample_mask[indices[sample_stratified(len(indices), sample_count)]] = True
    measure_batch = partial(_compute_batch_statistics, normalizer, grid, ctf_parameters, sample_mask)
    statistics = reduce_regions(measure_batch, regions, BlockInput(stack.source), stage="Measuring the spectrum")
    if not statistics.sums.count:
        raise InputError(
            "The images of stack are all blank, or hold NaN, infinite or overflowing values; give images that vary."
        )
    return statistics


def _compute_batch_statistics(
    normalizer: Normalizer,
    grid: FourierGrid,
    ctf_parameters: CtfParameters | None,
    sample_mask: NDArray[np.bool_],
    region: Region,
    images: NDArray[Any],
) -> SpectrumStatistics:
    values, valid_mask = normalizer.normalize_images(images)
    indices = region[0].start + np.flatnonzero(valid_mask)
    spectra = grid.compute_spectra(values)
    spectra = spectra if valid_mask.all() else spectra[valid_mask]
    ctf = None if ctf_parameters is None else compute_ctf(ctf_parameters[indices], *grid.frequencies)
    is_sampled = sample_mask[indices]
    return SpectrumStatistics(CtfWeightedSums.from_spectra(spectra, ctf), [indices[is_sampled]], [spectra[is_sampled]])


def estimate_signal_cutoff(grid: FourierGrid, powers: NDArray[np.float64], image_count: float) -> float | None:
    """Return the frequency beyond which `powers`, a mean over `image_count` images, is flat; None if it never is."""
    ring_count = int(grid.nyquist * max(grid.box))
    sample_counts = grid.sum_rings()[:ring_count]
    if ring_count < _MIN_RING_COUNT or not sample_counts.all():
        return None
    profile = grid.sum_rings(powers)[:ring_count] / sample_counts
    noise_floor = np.median(profile[int(PREPROCESSING.noise_ring_fraction * ring_count) :])
    thresholds = noise_floor * (1 + PREPROCESSING.ring_significance * np.sqrt(2 / (image_count * sample_counts[1:])))
    significant_rings = np.flatnonzero(profile[1:] > thresholds) + 1
    if not significant_rings.size or significant_rings[-1] > PREPROCESSING.max_cutoff_fraction * ring_count:
        return None
    return float(significant_rings[-1] + 1.5) / max(grid.box)


def has_correlated_signal(spectra: Spectra, independent_fraction: float) -> bool:
    """Return whether `spectra`, (image_count, frequency_count), covary as independent noise would not.

    A difference as small as a dot raises the power of all rings alike, so only this test can find it.
    `independent_fraction` is the fraction of the frequencies that are independent in noise.
    """
    if len(spectra) < 2 or not spectra.size:
        return True
    values = spectra.view(np.float32) - spectra.view(np.float32).mean(axis=0)
    values /= np.abs(values).max(initial=np.finfo(np.float32).tiny)
    values /= np.sqrt(np.mean(values**2, axis=0)) + 1e-6
    probes = np.random.default_rng(0).standard_normal((values.shape[1], _PROBE_COUNT), np.float32)
    for _ in range(_POWER_ITERATIONS):
        probes = np.linalg.qr(((values @ probes).T @ values).T)[0]
    # The largest singular value of noise is the sum of the square roots of the matrix's two dimensions.
    noise_edge = np.sqrt(len(values) / independent_fraction) + np.sqrt(values.shape[1])
    return bool(np.linalg.norm(values @ probes, 2) > PREPROCESSING.noise_edge_margin * noise_edge)
