"""The Fourier-Bessel basis of a disk (Zhao and Singer 2013), in which a rotation only changes phases.

The functions are J_m(z r / R) exp(i m phi), where z is the q-th zero of J_m. They are orthonormal, so white noise
stays white, and each is concentrated at the frequency z / (2 pi R), so a radial filter scales each coefficient.
Frequencies and shifts are complex numbers x + iy; shifts are in pixels, and the origin is pixel `box // 2`.
"""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from ..preprocessing.fourier import FourierGrid

FourierSamples = NDArray[np.complex64]
"""(image_count, sample_count): the part of each spectrum that a basis reads, about the center of the box."""
Coefficients = NDArray[np.complex64]
"""(image_count, orders m, zeros q), with 0 beyond the band limit. An order above 0 also stands for its negative."""

_SPECTRAL_HALF_WIDTH = 1.0
"""The width of a basis function's main lobe beyond its frequency, in cycles per diameter."""


class FourierBesselBasis:
    """The basis functions of a disk, up to a frequency.

    Parameters
    ----------
    grid
        The grid of the spectra that are expanded.
    diameter
        Of the disk, in pixels of the box.
    max_frequency
        The band limit, in cycles per pixel of the box.

    Attributes
    ----------
    sample_frequencies : (sample_count,) complex
        The frequency of each Fourier sample.
    frequencies : (order_count, zero_count)
        The frequency at which each basis function is concentrated.
    dimensions : (order_count, zero_count)
        The real degrees of freedom of each coefficient: 2, or 1 for order 0, or 0 beyond the band limit.
    """

    def __init__(self, grid: FourierGrid, diameter: float, max_frequency: float) -> None:
        self.grid = grid
        self.diameter = diameter
        self.max_frequency = max_frequency
        y, x = (np.broadcast_to(axis, grid.radii.shape).ravel() for axis in grid.frequencies)
        radii = grid.radii.ravel()
        sample_mask = ((x > 0) | (y >= 0)) & (radii <= max_frequency + _SPECTRAL_HALF_WIDTH / diameter)
        for frequencies, box_length, grid_length in zip((y, x), grid.box, grid.shape, strict=True):
            sample_mask &= 2 * np.abs(frequencies) * box_length < grid_length - 0.5
        self._sample_indices = np.flatnonzero(sample_mask)
        self.sample_frequencies = (x + 1j * y)[self._sample_indices].astype(np.complex64)
        self._centering_ramp = self.compute_phase_ramps(np.array([-complex(grid.box[1] // 2, grid.box[0] // 2)]))[0]
        # A half spectrum holds both signs of y where x is 0.
        self._axial_indices = self._sample_indices[(x == 0)[sample_mask] & (y > 0)[sample_mask]]

        zeros = _compute_bessel_zeros(int(np.pi * diameter * max_frequency))
        self.shape = zeros.shape
        self.frequencies = zeros / (np.pi * diameter)
        self.dimensions = (zeros > 0) * np.where(np.arange(len(zeros)) > 0, 2, 1)[:, None]
        self._parity_blocks = [self._create_parity_block(zeros, parity) for parity in (0, 1)]

        rings = np.unique(np.rint(2 * diameter * np.abs(self.sample_frequencies)), return_inverse=True)[1]
        ring_indicators = np.eye(rings.max() + 1, dtype=np.float32)[rings]
        self._samples_to_rings = ring_indicators / ring_indicators.sum(axis=0)
        self._rings_to_coefficients = np.zeros((ring_indicators.shape[1], zeros.size), np.float32)
        for indices, matrix in self._parity_blocks:
            powers = ring_indicators.T @ np.abs(matrix.view(np.complex64)) ** 2
            self._rings_to_coefficients[:, indices] = powers / powers.sum(axis=0)

    def _create_parity_block(
        self, zeros: NDArray[np.float64], parity: int
    ) -> tuple[NDArray[np.intp], NDArray[np.float32]]:
        """Return the flat indices of the even or odd orders, and the real matrix that computes them.

        Even orders depend only on the real part of the samples and odd ones on the imaginary part, which halves the
        work.
        """
        orders = np.arange(len(zeros))
        m, q = np.nonzero(zeros * (orders % 2 == parity)[:, None])
        z = zeros[m, q]
        radii, radius_indices = np.unique(np.abs(self.sample_frequencies).astype(np.float64), return_inverse=True)
        u = np.pi * self.diameter * radii[:, None] + 1e-9
        radial = special.jv(orders, u)[:, m] * z / (z**2 - u**2) * (-1.0) ** q
        radial *= self.diameter * np.sqrt(np.pi * self.dimensions[m, q] / np.prod(self.grid.box))
        angular = np.exp(-1j * np.outer(np.angle(self.sample_frequencies), orders))[:, m] * 1j ** (m + parity)
        matrix = radial[radius_indices] * angular * np.where(self.sample_frequencies == 0, 1, 2)[:, None]
        return m * zeros.shape[1] + q, np.ascontiguousarray(matrix, np.complex64).view(np.float32)

    def project_filters(self, gains: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return the factor on each coefficient from nearly radial filters, (image_count, sample_count)."""
        return np.reshape(gains @ self._samples_to_rings @ self._rings_to_coefficients, (len(gains), *self.shape))

    def select_samples(self, values: NDArray[Any]) -> NDArray[Any]:
        """Return the entries at `sample_frequencies` of arrays in the shape of spectra."""
        return values.reshape(len(values), -1).take(self._sample_indices, axis=1)

    def extract_samples(self, spectra: NDArray[Any]) -> FourierSamples:
        return np.asarray(self.select_samples(spectra) * self._centering_ramp, np.complex64)

    def assemble_spectra(self, samples: FourierSamples) -> NDArray[np.complex64]:
        spectra = np.zeros((len(samples), self.grid.radii.size), np.complex64)
        spectra[:, self._sample_indices] = samples * self._centering_ramp.conj()
        spectra[:, self.grid.radii.size - self._axial_indices] = spectra[:, self._axial_indices].conj()
        return spectra.reshape(len(samples), *self.grid.radii.shape)

    def compute_phase_ramps(self, shifts: NDArray[Any]) -> FourierSamples:
        """Return the factors on the samples that move an image by each of `shifts`."""
        components = np.ascontiguousarray(-2 * np.pi * shifts, np.complex64).view(np.float32).reshape(-1, 2)
        return compute_phasors(components @ self.sample_frequencies.view(np.float32).reshape(-1, 2).T)

    def expand_samples(self, samples: FourierSamples) -> Coefficients:
        coefficients = np.zeros((len(samples), self.frequencies.size), np.complex64)
        for part, (indices, matrix) in zip((samples.real, samples.imag), self._parity_blocks, strict=True):
            coefficients[:, indices] = (np.ascontiguousarray(part) @ matrix).view(np.complex64)
        return coefficients.reshape(len(samples), *self.shape)

    def evaluate_expansion(self, coefficients: NDArray[Any]) -> FourierSamples:
        """Return the Fourier samples of the images that have these coefficients."""
        flattened = coefficients.reshape(len(coefficients), -1).astype(np.complex64, copy=False)
        real, imaginary = (
            flattened.take(indices, axis=1).view(np.float32) @ matrix.T for indices, matrix in self._parity_blocks
        )
        return np.asarray((real + 1j * imaginary) * np.where(self.sample_frequencies == 0, 1, 0.5).astype(np.float32))

    def shift_coefficients(self, coefficients: NDArray[Any], shifts: NDArray[Any]) -> Coefficients:
        return self.expand_samples(self.evaluate_expansion(coefficients) * self.compute_phase_ramps(shifts))

    def render_images(self, coefficients: NDArray[Any]) -> NDArray[np.float32]:
        """Return the images that have these coefficients, on `grid`."""
        return self.grid.compute_images(self.assemble_spectra(self.evaluate_expansion(coefficients)))


def rotate_coefficients(coefficients: NDArray[Any], angles: NDArray[Any]) -> Coefficients:
    """Rotate each image counterclockwise by its angle, in radians."""
    return np.asarray(coefficients * compute_phasors(np.outer(angles, np.arange(coefficients.shape[1])))[..., None])


def compute_phasors(angles: NDArray[Any]) -> NDArray[np.complex64]:
    """Return exp(i angles), several times faster than NumPy's complex exponential."""
    angles = angles.astype(np.float32, copy=False)
    phasors = np.empty(angles.shape, np.complex64)
    phasors.real = np.cos(angles)
    phasors.imag = np.sin(angles)
    return phasors


@cache
def _compute_bessel_zeros(limit: int) -> NDArray[np.float64]:
    """Return the zeros of each J_m up to `limit`, (order_count, zero_count), padded with 0."""
    rows = [special.jn_zeros(order, int((limit - order) / np.pi) + 1) for order in range(limit)]
    rows = [row[row <= limit] for row in rows if row[0] <= limit]
    return np.array([np.pad(row, (0, len(rows[0]) - len(row))) for row in rows])
