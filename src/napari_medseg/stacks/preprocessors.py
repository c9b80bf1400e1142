"""From images to the features that are analyzed: normalized, filtered, binned, CTF-corrected and aligned."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.arrays import read_region
from ..core.errors import InputError
from ..core.image import Image
from .alignment.aligner import Aligner, fit_aligner, select_max_frequency
from .alignment.diameter import estimate_diameter
from .alignment.fourier_bessel import FourierBesselBasis
from .batches import list_batches
from .clustering.hierarchy import MAX_LEAF_COUNT
from .crops import is_crop_stack
from .images import apply_poses, mix_channels, mix_stack_channels
from .inputs import create_mask_weights, resolve_diameter, validate_alignable
from .parameters import ALIGNMENT, DIAMETER, PREPROCESSING, ClassificationParameters
from .poses import ImageType, Poses
from .preprocessing.ctf import CtfParameters, compute_ctf
from .preprocessing.exposure import needs_normalization
from .preprocessing.fourier import FourierGrid, Spectra
from .preprocessing.masks import create_bandpass_filter
from .preprocessing.normalization import Normalizer
from .preprocessing.spectrum import (
    SpectrumStatistics,
    compute_spectrum_statistics,
    estimate_signal_cutoff,
    has_correlated_signal,
)

_MIN_BINNED_SIDE = 4
_CHANNEL_SAMPLE_COUNT = 256


class FeatureBatch(NamedTuple):
    values: NDArray[np.float32]
    """(image_count, feature_count), with zeros for an invalid image."""
    image_types: NDArray[np.int8]
    poses: Poses | None

    @property
    def valid_mask(self) -> NDArray[np.bool_]:
        return np.asarray(self.image_types != ImageType.INVALID)


@dataclass(frozen=True, eq=False, kw_only=True)
class Preprocessor(ABC):
    normalizer: Normalizer
    grid: FourierGrid
    """That of the features."""
    mask: NDArray[np.float32]
    """The weight of each pixel of the box."""
    aligner: Aligner | None = None
    channel_gains: NDArray[np.float32] | None = None
    """For a stack with channels, the factors that give each the same variance."""

    @property
    def feature_shape(self) -> tuple[int, ...]:
        return self.grid.shape if self.channel_gains is None else (len(self.channel_gains), *self.grid.shape)

    @property
    def is_denoised(self) -> bool:
        return self.aligner is not None and self.aligner.encoder.denoise

    @abstractmethod
    def compute_features(self, images: NDArray[Any], ctf_parameters: CtfParameters | None) -> FeatureBatch:
        """Return the features of a batch of images, with their types and poses."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PrealignedPreprocessor(Preprocessor):
    """For images and volumes that are analyzed as they are."""

    bandpass_filter: NDArray[np.float32] | None
    """None if the images need no Fourier transform."""
    mean_spectrum: Spectra
    """Of the stack, before the CTF."""
    ctf_rms: NDArray[np.float32]

    def compute_features(self, images: NDArray[Any], ctf_parameters: CtfParameters | None) -> FeatureBatch:
        values, valid_mask = self.normalizer.normalize_images(images)
        if self.bandpass_filter is not None:
            spectra = self.grid.compute_spectra(values)
            if ctf_parameters is not None:
                # Only the residual from the mean keeps the image's own CTF, so that defocus does not pass for a class.
                ctf = compute_ctf(ctf_parameters, *self.grid.frequencies)
                spectra = self.ctf_rms * self.mean_spectrum + (spectra - ctf * self.mean_spectrum) * (
                    ctf / self.ctf_rms
                )
            values = self.grid.compute_images(spectra * self.bandpass_filter)
        return _create_feature_batch(values, valid_mask)


@dataclass(frozen=True, eq=False, kw_only=True)
class ParticlePreprocessor(Preprocessor):
    """For particles, which are analyzed in the basis of their alignment."""

    aligner: Aligner

    def compute_features(self, images: NDArray[Any], ctf_parameters: CtfParameters | None) -> FeatureBatch:
        values, valid_mask = self.normalizer.normalize_images(images)
        poses, image_types, coefficients = self.aligner.align_images(self.grid.compute_spectra(values), ctf_parameters)
        values = self.aligner.basis.render_images(coefficients) * self.grid.downsample_mask(self.mask)
        return _create_feature_batch(values / np.float32(self.aligner.converter.scale), valid_mask, poses, image_types)


@dataclass(frozen=True, eq=False, kw_only=True)
class CropPreprocessor(Preprocessor):
    """For crops and images with channels: the sum of the channels is aligned, and every channel is analyzed."""

    bandpass_filter: NDArray[np.float32]

    def compute_features(self, images: NDArray[Any], ctf_parameters: CtfParameters | None) -> FeatureBatch:
        poses = None
        if self.aligner is not None:
            standardizer = Normalizer(standardize=True, mask=np.ones(self.grid.box, np.float32))
            mixed, valid_mask = standardizer.normalize_images(mix_channels(images, self.channel_gains))
            poses = self.aligner.align_images(self.aligner.basis.grid.compute_spectra(mixed), None).poses
            images = apply_poses(images, poses)
            images[~valid_mask] = 0
        if self.channel_gains is not None:
            images = images * self.channel_gains.reshape(-1, *[1] * len(self.grid.box))
        values, valid_mask = self.normalizer.normalize_images(images)
        spectra = self.grid.compute_spectra(values.reshape(-1, *self.grid.box))
        return _create_feature_batch(self.grid.compute_images(spectra * self.bandpass_filter), valid_mask, poses)


def _create_feature_batch(
    values: NDArray[np.float32],
    valid_mask: NDArray[np.bool_],
    poses: Poses | None = None,
    image_types: NDArray[np.int8] | ImageType = ImageType.PARTICLE,
) -> FeatureBatch:
    return FeatureBatch(
        values.reshape(len(valid_mask), -1),
        np.where(valid_mask, image_types, ImageType.INVALID).astype(np.int8),
        poses and Poses(poses.angles * valid_mask, poses.shifts * valid_mask[:, None]),
    )


def fit_preprocessor(
    stack: Image, ctf_parameters: CtfParameters | None, parameters: ClassificationParameters
) -> Preprocessor:
    """Choose the preprocessing that suits `stack`, and fit it to a sample of the images."""
    is_crops = is_crop_stack(stack)
    align = (stack.particles or is_crops) and stack.ndim == 2 if parameters.align is None else parameters.align
    if align:
        validate_alignable(stack)
    if parameters.lowpass and parameters.highpass and parameters.lowpass >= parameters.highpass:
        raise InputError(
            f"lowpass={parameters.lowpass} with highpass={parameters.highpass} leaves nothing; "
            "make highpass the longer period."
        )
    diameter = resolve_diameter(stack, parameters)
    if is_crops or "channel" in stack.axes:
        return _fit_crop_preprocessor(stack, diameter, align, parameters)
    if align:
        return _fit_particle_preprocessor(stack, ctf_parameters, diameter, parameters)
    return _fit_prealigned_preprocessor(stack, ctf_parameters, diameter, parameters)


def _fit_prealigned_preprocessor(
    stack: Image, ctf_parameters: CtfParameters | None, diameter: float | None, parameters: ClassificationParameters
) -> PrealignedPreprocessor:
    box = stack.spatial_shape
    mask = create_mask_weights(stack, parameters.mask, diameter or (min(box) if stack.particles else None))
    normalizer = _create_normalizer(stack, mask, parameters)
    is_2d_particles = stack.particles and stack.ndim == 2
    max_pixel_count = PREPROCESSING.particle_side**2 if is_2d_particles else PREPROCESSING.max_pixel_count
    grid = _create_binned_grid(box, parameters.binning, max_pixel_count)
    sample_count = max(PREPROCESSING.probed_value_count // grid.size, PREPROCESSING.min_probed_image_count)
    statistics = compute_spectrum_statistics(stack, normalizer, grid, ctf_parameters, MAX_LEAF_COUNT, sample_count)
    ctf_squared_mean = np.broadcast_to(statistics.sums.ctf_squared_sum / statistics.sums.count, grid.radii.shape)

    max_frequency = parameters.lowpass and 1 / parameters.lowpass
    if max_frequency is None and parameters.metric == "euclidean":
        max_frequency = _estimate_difference_cutoff(grid, statistics, mask)
    grid = grid.crop_to_frequency(max_frequency) if max_frequency else grid
    needs_transform = grid.shape != box or max_frequency or parameters.highpass or ctf_parameters is not None
    return PrealignedPreprocessor(
        normalizer=normalizer,
        grid=grid,
        mask=mask,
        bandpass_filter=create_bandpass_filter(grid, max_frequency, parameters.highpass) if needs_transform else None,
        mean_spectrum=grid.crop_spectra(statistics.sums.mean).astype(np.complex64),
        ctf_rms=np.sqrt(np.maximum(grid.crop_spectra(ctf_squared_mean), 1e-6)).astype(np.float32),
    )


def _fit_particle_preprocessor(
    stack: Image, ctf_parameters: CtfParameters | None, diameter: float | None, parameters: ClassificationParameters
) -> ParticlePreprocessor:
    box = stack.spatial_shape
    normalizer = Normalizer(parameters.normalize is not False, np.ones(box, np.float32))
    if diameter is None:
        grid = FourierGrid(box, box).crop_to_frequency(DIAMETER.band_cycles[1] / min(box))
        diameter = estimate_diameter(grid, *_read_sample(stack, normalizer, grid, ctf_parameters, DIAMETER.image_count))
        finest_period = max(parameters.lowpass or 0, 2 * (parameters.binning or 1))
        diameter = max(diameter, min((ALIGNMENT.min_cycles + 1) * finest_period, *box))  # wide enough to align in
    mask = create_mask_weights(stack, parameters.mask, diameter)
    # A mask of the user's asks for differences that the references, which see the whole particle, need not hold.
    aligner = _fit_stack_aligner(
        stack, normalizer, ctf_parameters, diameter, parameters, denoise=parameters.mask is None
    )
    return ParticlePreprocessor(normalizer=normalizer, grid=aligner.basis.grid, mask=mask, aligner=aligner)


def _fit_crop_preprocessor(
    stack: Image, diameter: float | None, align: bool, parameters: ClassificationParameters
) -> CropPreprocessor:
    box = stack.spatial_shape
    channel_gains = _estimate_channel_gains(stack) if "channel" in stack.axes else None
    aligner = None
    if align:
        diameter = diameter or min(box)
        standardizer = Normalizer(standardize=True, mask=np.ones(box, np.float32))
        mixed_stack = mix_stack_channels(stack, channel_gains)
        aligner = _fit_stack_aligner(mixed_stack, standardizer, None, diameter, parameters, denoise=False)
    mask = create_mask_weights(stack, parameters.mask, diameter)
    max_pixel_count = PREPROCESSING.max_pixel_count // stack.get_axis_length("channel")
    grid = _create_binned_grid(box, parameters.binning, max_pixel_count)
    max_frequency = parameters.lowpass and 1 / parameters.lowpass
    if aligner is not None:
        # Finer detail is not in register.
        max_frequency = max_frequency or aligner.basis.max_frequency
    grid = grid.crop_to_frequency(max_frequency) if max_frequency else grid
    return CropPreprocessor(
        normalizer=_create_normalizer(stack, np.broadcast_to(mask, stack.shape[1:]), parameters),
        grid=grid,
        mask=mask,
        aligner=aligner,
        channel_gains=channel_gains,
        bandpass_filter=create_bandpass_filter(grid, max_frequency, parameters.highpass),
    )


def _fit_stack_aligner(
    stack: Image,
    normalizer: Normalizer,
    ctf_parameters: CtfParameters | None,
    diameter: float,
    parameters: ClassificationParameters,
    *,
    denoise: bool,
) -> Aligner:
    box = stack.spatial_shape
    diameter = min(diameter, *box)
    max_side = math.ceil(PREPROCESSING.particle_side * max(box) / diameter)
    grid = _create_binned_grid(box, parameters.binning, max_side**2)
    max_frequency = select_max_frequency(grid, diameter, parameters.lowpass)
    grid = grid.crop_to_frequency(max_frequency + 1.5 / diameter)  # the basis reads one cycle beyond its band limit
    max_shift = ALIGNMENT.max_shift_fraction * min(box) if parameters.max_shift is None else parameters.max_shift
    sample_count = min(ALIGNMENT.sample_count, ALIGNMENT.max_sample_value_count // grid.size)
    return fit_aligner(
        FourierBesselBasis(grid, diameter, max_frequency),
        *_read_sample(stack, normalizer, grid, ctf_parameters, sample_count),
        create_bandpass_filter(grid, parameters.lowpass and 1 / parameters.lowpass, parameters.highpass),
        class_count=parameters.class_count,
        max_shift=min(max_shift, min(box) / 2),
        denoise=denoise,
        seed=parameters.seed,
    )


def _read_sample(
    stack: Image, normalizer: Normalizer, grid: FourierGrid, ctf_parameters: CtfParameters | None, count: int
) -> tuple[Spectra, CtfParameters | None]:
    """Return the spectra of about `count` valid images from across the stack, and their CTFs."""
    statistics = compute_spectrum_statistics(stack, normalizer, grid, None, count, count)
    indices = np.concatenate(statistics.sample_indices)
    return np.concatenate(statistics.sample_spectra), None if ctf_parameters is None else ctf_parameters[indices]


def _create_normalizer(stack: Image, mask: NDArray[np.float32], parameters: ClassificationParameters) -> Normalizer:
    standardize = parameters.normalize
    if standardize is None:
        standardize = stack.particles or (parameters.metric == "euclidean" and needs_normalization(stack, mask))
    return Normalizer(standardize, mask)


def _estimate_channel_gains(stack: Image) -> NDArray[np.float32]:
    """Return the factors that give every channel the standard deviation of 1, or 0 for a constant channel."""
    variances = []
    for region in list_batches(stack.shape, _CHANNEL_SAMPLE_COUNT):
        images = read_region(stack.source, region).astype(np.float64)
        images = images.reshape(*images.shape[:2], -1)
        images = images[(np.abs(images) < np.finfo(np.float32).max).all(axis=(1, 2))]
        variances.append(np.stack([images.mean(axis=2), images.var(axis=2)]))
    means, within_image = np.concatenate(variances, axis=1)
    if not len(means):
        return np.ones(stack.shape[1], np.float32)
    stds = np.sqrt(means.var(axis=0) + within_image.mean(axis=0))
    return np.asarray(np.divide(1, stds, out=np.zeros_like(stds), where=stds > 1e-30), np.float32)


def _create_binned_grid(box: tuple[int, ...], binning: int | None, max_pixel_count: int) -> FourierGrid:
    factor = binning or max((math.prod(box) / max_pixel_count) ** (1 / len(box)), 1)
    shape = tuple(max(round(length / factor), 1) for length in box)
    if binning and binning > 1 and max(shape) < _MIN_BINNED_SIDE:
        raise InputError(f"binning={binning} shrinks images of shape {box} to {shape}; choose a smaller factor.")
    return FourierGrid(box, shape)


def _estimate_difference_cutoff(
    grid: FourierGrid, statistics: SpectrumStatistics, mask: NDArray[np.float32]
) -> float | None:
    """Return the frequency beyond which the images differ only by white noise, if there is one."""
    # A mask correlates neighboring frequencies, so that fewer of them are independent.
    independent_fraction = float(np.mean(mask**2) ** 2 / np.mean(mask**4))
    cutoff = estimate_signal_cutoff(grid, statistics.variances, statistics.sums.count * independent_fraction)
    if cutoff is None:
        return None
    is_beyond = (grid.radii > cutoff) & (grid.frequencies[-1] > 0)
    remainder = np.concatenate([spectra[:, is_beyond] for spectra in statistics.sample_spectra])
    return None if has_correlated_signal(np.ascontiguousarray(remainder), independent_fraction) else cutoff
