"""The particle diameter, from where the images vary more than their surroundings."""

import numpy as np
from scipy import ndimage

from ..parameters import DIAMETER
from ..preprocessing.ctf import CtfParameters, compute_ctf
from ..preprocessing.fourier import FourierGrid, Spectra


def estimate_diameter(grid: FourierGrid, spectra: Spectra, ctf_parameters: CtfParameters | None) -> float:
    """Return the diameter, in pixels of the box, that holds the particles as they were picked.

    It is where the radial profile of the band-passed power has fallen almost to the level of the surroundings. If the
    profile has no significant peak, it is the side of the box.
    """
    side = min(grid.box)
    low, high = DIAMETER.band_cycles
    filtered = spectra * ((grid.radii * side >= low) & (grid.radii * side <= high))
    if ctf_parameters is not None:
        filtered *= np.sign(compute_ctf(ctf_parameters, *grid.frequencies))
    powers = np.square(grid.compute_images(filtered)).reshape(len(spectra), -1)
    totals = powers.sum(axis=1)
    powers = powers[totals <= np.quantile(totals, DIAMETER.retained_fraction)]

    y, x = (np.arange(count) * length / count - length // 2 for count, length in zip(grid.shape, grid.box, strict=True))
    step = max(length / count for count, length in zip(grid.shape, grid.box, strict=True))
    rings = np.rint(np.hypot(y[:, None], x).ravel() / step).astype(np.intp)
    ring_count = int(DIAMETER.outer_radius * side / step)
    sums, counts = (
        ndimage.uniform_filter1d(np.bincount(rings, weights)[:ring_count], 3)
        for weights in (powers.mean(axis=0, dtype=np.float64), np.ones(len(rings)))
    )
    profile = sums / counts
    peak = int(profile[: max(ring_count * 2 // 3, 1)].argmax())
    background = profile[peak:].min()
    excess = profile[peak:] - background
    if excess[0] <= DIAMETER.significance * background * np.sqrt(2 / len(powers)):
        return float(side)
    radius = (peak + np.argmax(excess <= DIAMETER.edge_fraction * excess[0])) * step
    return float(np.clip(2 * radius * DIAMETER.margin, DIAMETER.min_box_fraction * side, side))
