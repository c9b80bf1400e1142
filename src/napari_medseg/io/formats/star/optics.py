"""The optics that RELION requires of a particle table."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ....core.image import Image
from ....stacks import get_pixel_sizes

_GROUP = "rlnOpticsGroup"
_NOMINAL_MICROSCOPE = {"rlnVoltage": 300.0, "rlnSphericalAberration": 2.7, "rlnAmplitudeContrast": 0.1}
"""RELION's import defaults. It requires them even without a CTF, on which alone they have an effect."""


def complete_optics(table: Mapping[str, Any], image: Image) -> dict[str, Any]:
    """Return a copy of `table` with the optics columns that RELION stops without. Stated values are kept."""
    particles = table["particles"]
    pixel_sizes = get_pixel_sizes(table)
    # An invented voltage beside a real defocus would give a wrong CTF.
    microscope = {} if "rlnDefocusU" in particles else _NOMINAL_MICROSCOPE
    missing_microscope = {column: value for column, value in microscope.items() if column not in particles}
    if "optics" not in table and pixel_sizes is not None:  # version 3.0, which RELION converts
        return {**table, "particles": particles.assign(**missing_microscope)}
    pixel_size = float(image.in_unit("angstrom").spacing[-1])
    if "optics" in table:
        optics = table["optics"]
        optics = pd.DataFrame([optics]) if isinstance(optics, Mapping) else optics
    else:
        optics, particles = _split_optics(particles, pixel_size)
    defaults: dict[str, Any] = {
        _GROUP: np.arange(len(optics)) + 1,
        "rlnImageSize": image.shape[-1],
        "rlnImageDimensionality": image.ndim,
        **missing_microscope,
    }
    if pixel_sizes is None:
        defaults["rlnImagePixelSize"] = pixel_size
    optics = optics.assign(**{column: value for column, value in defaults.items() if column not in optics})
    if "rlnOpticsGroupName" not in optics:
        optics = optics.assign(rlnOpticsGroupName=[f"opticsGroup{group}" for group in optics[_GROUP]])
    if _GROUP not in particles and len(optics) == 1:
        particles = particles.assign(**{_GROUP: optics[_GROUP].iloc[0]})
    blocks = dict(table) if "optics" in table else {"optics": optics, **table}
    return blocks | {"optics": optics, "particles": particles}


def _split_optics(particles: pd.DataFrame, pixel_size: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Convert to version 3.1: one optics group for each microscope setting, and origins in angstroms."""
    columns = [column for column in _NOMINAL_MICROSCOPE if column in particles]
    settings = particles[columns].to_numpy(np.float64)
    unique_settings, group_indices = np.unique(settings, axis=0, return_inverse=True)
    origins = {
        f"rlnOrigin{axis}Angst": particles[f"rlnOrigin{axis}"] * pixel_size
        for axis in "XYZ"
        if f"rlnOrigin{axis}" in particles and f"rlnOrigin{axis}Angst" not in particles
    }
    return pd.DataFrame(unique_settings, columns=columns), particles.assign(**origins, **{_GROUP: group_indices + 1})
