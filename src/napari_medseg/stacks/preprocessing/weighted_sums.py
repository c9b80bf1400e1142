"""CTF-weighted sums of spectra, from which averages and noise spectra follow."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .fourier import Spectra


@dataclass(frozen=True, eq=False)
class CtfWeightedSums:
    """Sums over the spectra X of some images, with the CTFs C, which are 1 where there is none."""

    count: int
    ctf_weighted_sum: NDArray[np.complex128]
    """The sum of C X."""
    ctf_squared_sum: NDArray[np.float64]
    """The sum of C^2; a scalar without a CTF."""
    power_sum: NDArray[np.float64]
    """The sum of |X|^2."""

    @classmethod
    def from_spectra(cls, spectra: Spectra, ctf: NDArray[np.float32] | None) -> CtfWeightedSums:
        parts = spectra.view(np.float32)
        squares = np.einsum("i...,i...->...", parts, parts, dtype=np.float64)
        weighted = spectra if ctf is None else spectra * ctf
        return cls(
            len(spectra),
            weighted.view(np.float32).sum(axis=0, dtype=np.float64).view(np.complex128),
            np.array(len(spectra), float) if ctf is None else np.square(ctf).sum(axis=0, dtype=np.float64),
            squares[..., ::2] + squares[..., 1::2],
        )

    def __add__(self, other: CtfWeightedSums) -> CtfWeightedSums:
        return CtfWeightedSums(**{name: value + getattr(other, name) for name, value in vars(self).items()})

    @property
    def mean(self) -> NDArray[np.complex128]:
        """The least-squares estimate of the spectrum before the CTF."""
        return np.asarray(self.ctf_weighted_sum / np.maximum(self.ctf_squared_sum, 1e-6 * max(self.count, 1)))

    @property
    def explained_power(self) -> NDArray[np.float64]:
        """The part of `power_sum` that `mean` accounts for."""
        return np.asarray(np.real(self.mean * self.ctf_weighted_sum.conj()))
