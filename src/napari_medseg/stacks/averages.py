"""The average, the variance and the resolution of each class, from one pass over the stack."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.regions import Region
from ..core.blocks.tasks import BlockInput, reduce_regions
from ..core.image import Image
from ..core.jit import as_float32
from ..core.progress import report_progress
from ..core.threads import map_parallel
from . import resolution
from .batches import list_batches
from .images import apply_poses, mix_channels
from .model import EigenimageModel
from .parameters import OUTLIERS, RESOLUTION
from .poses import Poses
from .preprocessing.ctf import CtfParameters, compute_ctf
from .preprocessing.fourier import FourierGrid
from .preprocessing.weighted_sums import CtfWeightedSums
from .preprocessors import ParticlePreprocessor

_STAGE = "Averaging the classes"


@dataclass(frozen=True, eq=False)
class ClassStatistics:
    averages: NDArray[np.float32]
    variances: NDArray[np.float32]
    signal_ratios: NDArray[np.float64]
    resolution_rings: NDArray[np.float64]
    """In cycles along the longest side of the box."""
    exterior_fractions: NDArray[np.float64]
    """The fraction of each average's energy outside the particle's diameter; 0 for other images."""

    def find_extended_classes(self, weights: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return which averages continue beyond the particle far more than is typical, as the edge of a film does."""
        fractions = self.exterior_fractions
        typical = np.quantile(fractions, 0.5, weights=weights + 1e-9, method="inverted_cdf")
        return np.asarray(fractions > max(OUTLIERS.exterior_ratio * typical, OUTLIERS.max_exterior_fraction))


@dataclass(frozen=True, eq=False)
class _HalfSetSums:
    """Sums over the aligned images of one half of one class."""

    values: NDArray[np.float64]
    squares: NDArray[np.float64]
    spectra: CtfWeightedSums

    def __add__(self, other: _HalfSetSums) -> _HalfSetSums:
        return _HalfSetSums(self.values + other.values, self.squares + other.squares, self.spectra + other.spectra)


def compute_class_statistics(
    stack: Image, labels: NDArray[np.int32], poses: Poses | None, model: EigenimageModel
) -> ClassStatistics:
    """Average the aligned images of each class.

    Parameters
    ----------
    stack
        The images.
    labels : (image_count,)
        The class of each image, from 1, with no class empty. Images of class 0 are left out.
    poses
        The alignment of each image, if there is one.
    model
        Says whether to correct for the CTF, and which frequencies were fitted.

    Returns
    -------
    ClassStatistics
        The averages of particles are low-pass filtered to their resolution; those of other images are plain means.
    """
    preprocessor = model.preprocessor
    is_particles = stack.particles or isinstance(preprocessor, ParticlePreprocessor)
    stack, ctf_parameters = model.prepare_stack(stack)
    grid = FourierGrid(stack.spatial_shape, stack.spatial_shape)
    sum_batch = partial(_sum_batch, _assign_half_sets(labels), poses, ctf_parameters, preprocessor.channel_gains, grid)
    half_sets = reduce_regions(
        sum_batch, list_batches(stack.shape), BlockInput(stack.source), stage=_STAGE, add=_merge_sums
    )

    class_count = labels.max()
    halves = [
        [half_sets[key] for key in (2 * index, 2 * index + 1) if key in half_sets] for index in range(class_count)
    ]
    classes = [sum(pair[1:], pair[0]) for pair in halves]
    spectra = [sums.spectra for sums in classes]
    noise = resolution.estimate_noise_spectrum(grid, spectra)
    wiener_constants = 0.0 if ctf_parameters is None else resolution.estimate_wiener_constants(grid, spectra, noise)
    max_fitted_ring = max(preprocessor.grid.shape) // 2
    if isinstance(preprocessor, ParticlePreprocessor):
        max_fitted_ring = math.ceil(preprocessor.aligner.basis.max_frequency * max(grid.box))
    max_signal_ring = min(max_fitted_ring, RESOLUTION.max_signal_ring)
    choice_count = np.count_nonzero(labels) * (preprocessor.aligner.pose_count if preprocessor.aligner else 1)
    statistics = ClassStatistics(
        averages=np.empty((class_count, *stack.shape[1:]), np.float32),
        variances=np.empty((class_count, *stack.shape[1:]), np.float32),
        signal_ratios=np.empty(class_count),
        resolution_rings=np.ones(class_count),
        exterior_fractions=np.zeros(class_count),
    )

    def estimate_spectrum(sums: CtfWeightedSums) -> NDArray[np.complex128]:
        return sums.ctf_weighted_sum / (sums.ctf_squared_sum + wiener_constants)

    def evaluate_class(index: int) -> None:
        report_progress(_STAGE)
        sums = classes[index]
        count = sums.spectra.count
        mean = sums.values / count
        statistics.variances[index] = np.maximum(sums.squares / count - mean**2, 0)
        energy_map = resolution.compute_energy_map(grid, sums.spectra, noise, max_signal_ring)
        signal_ratio = resolution.compute_signal_ratio(*energy_map, preprocessor.mask, count, choice_count / count)
        statistics.signal_ratios[index] = signal_ratio
        if preprocessor.is_denoised:
            statistics.exterior_fractions[index] = resolution.compute_exterior_fraction(*energy_map, preprocessor.mask)
        if count > 1:
            half_spectra = np.array([estimate_spectrum(half.spectra) for half in halves[index]])
            correlations = resolution.compute_ring_correlation(grid, half_spectra, preprocessor.mask)
            ring = resolution.find_resolution_ring(correlations, signal_ratio, max_fitted_ring)
            statistics.resolution_rings[index] = ring
        if (is_particles or ctf_parameters is not None) and preprocessor.channel_gains is None:
            lowpass_filter = resolution.create_resolution_filter(grid, statistics.resolution_rings[index])
            statistics.averages[index] = grid.compute_images(estimate_spectrum(sums.spectra) * lowpass_filter)
        else:
            statistics.averages[index] = mean

    map_parallel(evaluate_class, range(class_count))
    return statistics


def _assign_half_sets(labels: NDArray[np.int32]) -> NDArray[np.intp]:
    """Return 2 (label - 1) and that plus 1 for alternate members of each class; class 0 becomes negative."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), np.intp)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return 2 * (labels - 1) + ranks % 2


def _sum_batch(
    half_sets: NDArray[np.intp],
    poses: Poses | None,
    ctf_parameters: CtfParameters | None,
    channel_gains: NDArray[np.float32] | None,
    grid: FourierGrid,
    region: Region,
    images: NDArray[Any],
) -> dict[int, _HalfSetSums]:
    keys = half_sets[region[0]]
    order = np.argsort(keys, kind="stable")[np.count_nonzero(keys < 0) :]
    if not order.size:
        return {}
    indices = order + region[0].start
    values = as_float32(images[order]) if poses is None else apply_poses(images[order], poses[indices])
    spectra = grid.compute_spectra(mix_channels(values, channel_gains))
    ctf = None
    if ctf_parameters is not None:
        ctf = compute_ctf(ctf_parameters[indices], *grid.frequencies, angles=poses.angles[indices] if poses else 0)
    sums = {}
    for key, start, count in zip(*np.unique(keys[order], return_index=True, return_counts=True), strict=True):
        members = slice(start, start + count)
        member_values = values[members].astype(np.float64)
        sums[int(key)] = _HalfSetSums(
            member_values.sum(axis=0),
            np.einsum("i...,i...->...", member_values, member_values),
            CtfWeightedSums.from_spectra(spectra[members], None if ctf is None else ctf[members]),
        )
    return sums


def _merge_sums(first: dict[int, _HalfSetSums], second: dict[int, _HalfSetSums]) -> dict[int, _HalfSetSums]:
    return first | {key: first[key] + sums if key in first else sums for key, sums in second.items()}
