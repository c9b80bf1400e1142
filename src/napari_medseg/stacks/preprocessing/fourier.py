"""The smaller grid on which images are analyzed, reached by cropping their Fourier transforms."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import fft

Spectra = NDArray[np.complex64]
"""Half spectra, one for each image. They are orthonormal, so white noise keeps its variance on every grid."""


@dataclass(frozen=True)
class FourierGrid:
    """Images of the shape `box`, downsampled to `shape`. Frequencies are in cycles per pixel of the box."""

    box: tuple[int, ...]
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nyquist(self) -> float:
        """The highest frequency that the grid holds in every direction."""
        return min(count / length for count, length in zip(self.shape, self.box, strict=True)) / 2

    def crop_to_frequency(self, max_frequency: float) -> FourierGrid:
        """Return the smallest grid within this one that holds every frequency up to `max_frequency`."""
        lengths = (fft.next_fast_len(2 * int(max_frequency * length) + 1, real=True) for length in self.box)
        return FourierGrid(self.box, tuple(map(min, lengths, self.shape, strict=True)))

    @cached_property
    def _cycles(self) -> list[Any]:
        leading = [np.fft.ifftshift(np.arange(length) - length // 2) for length in self.shape[:-1]]
        return list(np.ix_(*leading, np.arange(self.shape[-1] // 2 + 1)))

    @cached_property
    def frequencies(self) -> list[NDArray[np.float64]]:
        """One array for each axis; they broadcast to the shape of a spectrum."""
        return [cycles / length for cycles, length in zip(self._cycles, self.box, strict=True)]

    @cached_property
    def radii(self) -> NDArray[np.float64]:
        return np.asarray(np.sqrt(sum(axis**2 for axis in self.frequencies)))

    @cached_property
    def rings(self) -> NDArray[np.intp]:
        """The radius of each frequency in integer cycles along the longest side."""
        return np.asarray(np.rint(self.radii * max(self.box)), np.intp)

    def sum_rings(self, values: Any = 1.0) -> NDArray[np.float64]:
        """Sum over each complete ring, of which a half spectrum holds only some frequencies."""
        has_conjugate = (self._cycles[-1] > 0) & (2 * self._cycles[-1] < self.shape[-1])
        return np.asarray(
            np.bincount(self.rings.ravel(), np.broadcast_to(values * (1 + has_conjugate), self.rings.shape).flat)
        )

    def compute_spectra(self, images: NDArray[np.float32]) -> Spectra:
        """Return the cropped transforms of images of the box's shape."""
        values = fft.rfft(images, norm="ortho")[..., : self.shape[-1] // 2 + 1]
        for axis in range(len(self.box) - 1, 0, -1):
            values = fft.fft(values, axis=axis, norm="ortho", overwrite_x=True)
            if self.shape[axis - 1] < self.box[axis - 1]:
                values = values.take(self._cycles[axis - 1].ravel(), axis)
        for axis, (cropped_length, length) in enumerate(zip(self.shape, self.box, strict=True), 1):
            if cropped_length < length and cropped_length % 2 == 0:  # the Nyquist frequency has lost its conjugate
                np.moveaxis(values, axis, 0)[cropped_length // 2] = 0
        return np.ascontiguousarray(values)

    def crop_spectra(self, spectra: NDArray[Any]) -> NDArray[Any]:
        """Return this grid's part of spectra from a larger grid."""
        return spectra[..., *self._cycles]

    def compute_images(self, spectra: NDArray[Any]) -> NDArray[np.float32]:
        return np.asarray(fft.irfftn(spectra, self.shape, norm="ortho"), np.float32)

    def upsample_images(self, images: NDArray[Any]) -> NDArray[np.float32]:
        """Interpolate images on this grid to the box. Their sums of squares stay the same."""
        if self.shape == self.box:
            return images.astype(np.float32)
        full = FourierGrid(self.box, self.box)
        spectra = np.zeros((len(images), *full.radii.shape), np.complex64)
        spectra[..., *self._cycles] = fft.rfftn(images, self.shape, norm="ortho")
        return full.compute_images(spectra)

    def downsample_mask(self, image: NDArray[Any]) -> NDArray[np.float32]:
        """Average one image of the box's shape about each pixel of this grid, without ringing."""
        for cropped_length, length in zip(self.shape, self.box, strict=True):
            weights = np.maximum(
                1 - np.abs(np.arange(length) * cropped_length / length - np.arange(cropped_length)[:, None]), 0
            )
            image = np.tensordot(image, weights / weights.sum(axis=1, keepdims=True), (0, 1))
        return image.astype(np.float32)
