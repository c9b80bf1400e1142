"""Images in the form that the alignment reads."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ..parameters import ALIGNMENT
from ..preprocessing.ctf import CtfParameters, compute_ctf
from ..preprocessing.fourier import Spectra
from ..preprocessing.masks import create_soft_circle
from .fourier_bessel import FourierBesselBasis, FourierSamples
from .references import estimate_noise_variances

_CHI_SQUARE_MEDIAN = np.log(2)
"""The median of the squared modulus of a complex Gaussian, over its mean."""


@dataclass(frozen=True, eq=False)
class ParticleBatch:
    samples: FourierSamples
    """Phase-flipped, without the background level, and multiplied by `gains`."""
    ctf_amplitudes: NDArray[np.float32]
    """(image_count, order_count, zero_count): the modulus of the CTF at each coefficient; 1 without a CTF."""
    gains: NDArray[np.float32]

    @classmethod
    def from_batches(cls, batches: list[ParticleBatch]) -> ParticleBatch:
        return cls(*map(np.concatenate, zip(*(vars(batch).values() for batch in batches), strict=True)))

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, indices: slice | NDArray[np.intp]) -> ParticleBatch:
        return ParticleBatch(self.samples[indices], self.ctf_amplitudes[indices], self.gains[indices])


@dataclass(frozen=True, eq=False)
class ParticleConverter:
    """Converts spectra to particles, and attenuates unusually strong images so that they do not dominate."""

    basis: FourierBesselBasis
    background_weights: FourierSamples
    """The linear form that gives the zero frequency of an image's surroundings."""
    scale: float = 1.0
    """The common gain that keeps squares within the range of float32."""
    precisions: NDArray[np.float32] | None = None
    """The weights of the squared coefficients that sum to 1 at the highest power that is left unattenuated."""

    @classmethod
    def from_spectra(
        cls, basis: FourierBesselBasis, spectra: Spectra, ctf_parameters: CtfParameters | None
    ) -> ParticleConverter:
        grid = basis.grid
        surroundings = 1 - grid.downsample_mask(create_soft_circle(grid.box, basis.diameter))
        weights = basis.extract_samples(replace(grid, box=grid.shape).compute_spectra(surroundings[None]))[0]
        is_zero = basis.sample_frequencies == 0
        weights *= np.where(is_zero, 1, 2) / weights[is_zero].real
        converter = cls(basis, weights, 1 / float(np.median(np.abs(spectra).max(axis=(1, 2))) or 1))
        powers = np.abs(basis.expand_samples(converter.convert_spectra(spectra, ctf_parameters).samples)) ** 2
        typical_powers = np.median(powers, axis=0) / _CHI_SQUARE_MEDIAN
        precisions = 1 / estimate_noise_variances(basis, typical_powers, typical_powers, 1)
        max_power = ALIGNMENT.max_power_ratio * np.median((powers * precisions).sum(axis=(1, 2))) + 1e-20
        return replace(converter, precisions=(precisions / max_power).astype(np.float32))

    def convert_spectra(self, spectra: Spectra, ctf_parameters: CtfParameters | None) -> ParticleBatch:
        basis = self.basis
        samples = basis.extract_samples(spectra) * np.float32(self.scale)
        if ctf_parameters is None:
            ctf_amplitudes = np.broadcast_to(np.float32(1), (len(samples), *basis.shape))
        else:
            ctf = compute_ctf(ctf_parameters, basis.sample_frequencies.imag, basis.sample_frequencies.real)
            samples *= np.where(ctf < 0, np.float32(-1), np.float32(1))
            ctf_amplitudes = basis.project_filters(np.abs(ctf))
        background = samples.view(np.float32) @ self.background_weights.view(np.float32)
        samples[:, basis.sample_frequencies == 0] -= background[:, None]
        gains = np.ones(len(samples), np.float32)
        if self.precisions is not None:
            powers = np.tensordot(np.abs(basis.expand_samples(samples)) ** 2, self.precisions)
            gains[:] = np.maximum(powers, 1) ** -0.5
        return ParticleBatch(samples * gains[:, None], ctf_amplitudes, gains)
