"""Masks in real space, and band-pass filters in Fourier space."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..parameters import PREPROCESSING
from .fourier import FourierGrid


def create_soft_circle(box: tuple[int, ...], diameter: float) -> NDArray[np.float32]:
    """Return a disk or sphere about pixel `box // 2` that falls to 0 at `diameter`, in pixels."""
    offsets = np.ix_(*(np.arange(length) - length // 2 for length in box))
    radii = np.sqrt(sum(axis**2 for axis in offsets)) / (diameter / 2)
    return compute_cosine_taper(radii, PREPROCESSING.soft_edge_fraction)


def create_bandpass_filter(
    grid: FourierGrid, max_frequency: float | None, highpass: float | None
) -> NDArray[np.float32]:
    """Return gains that fall to 0 at `max_frequency`, and are one half at the period `highpass`, in pixels."""
    gains = np.ones(grid.radii.shape, np.float32)
    if max_frequency:
        gains *= compute_cosine_taper(grid.radii / max_frequency, PREPROCESSING.lowpass_edge_fraction)
    if highpass:
        gains *= 1 - 0.5 ** np.minimum(grid.radii * highpass, 10) ** 4
    return gains


def compute_cosine_taper(positions: NDArray[Any], width: float) -> NDArray[np.float32]:
    """Return 1 for `positions` up to 1 - `width`, and a raised cosine that reaches 0 at 1."""
    return np.asarray(np.sin(np.pi / 2 * np.clip((1 - positions) / width, 0, 1)) ** 2, np.float32)
