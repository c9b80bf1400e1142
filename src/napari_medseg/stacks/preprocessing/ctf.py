"""The microscope's contrast transfer function (CTF), in RELION's conventions.

With the frequency k in cycles per pixel, at the angle a from the x axis towards the y axis,

    chi = (defocus + astigmatism cos 2(a - astigmatism_angle)) k^2 - spherical k^4 + phase
    CTF = scale * exp(-b_factor_term k^2) * sin(chi)
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

CtfParameters = NDArray[np.void]
"""One record of the type `CTF_DTYPE` for each image."""

CTF_DTYPE = np.dtype(
    [
        (name, np.float32)
        for name in ("defocus", "astigmatism", "astigmatism_angle", "spherical", "phase", "b_factor_term", "scale")
    ]
    + [("flipped", np.bool_), ("premultiplied", np.bool_)]
)


def compute_wavelength(kilovolts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the wavelength of relativistic electrons, in angstroms."""
    volts = 1e3 * kilovolts
    return 12.2643247 / np.sqrt(volts * (1 + 0.978466e-6 * volts))


def compute_ctf(
    ctf_parameters: CtfParameters, y: ArrayLike, x: ArrayLike, *, angles: ArrayLike = 0.0
) -> NDArray[np.float32]:
    """Compute the filter that each stored image has passed through.

    Parameters
    ----------
    ctf_parameters : (n,) records
    y, x
        Frequencies in cycles per pixel, which broadcast together.
    angles : (n,) or scalar
        Counterclockwise rotation, in degrees, that has been applied to each image.

    Returns
    -------
    (n, *frequency shape) array
    """
    frequencies = np.asarray(x) + 1j * np.asarray(y)
    squared_frequencies = frequencies.ravel() ** 2
    squares = np.abs(squared_frequencies)
    astigmatism = ctf_parameters["astigmatism"] * np.exp(
        2j * (ctf_parameters["astigmatism_angle"] - np.radians(angles))
    )
    weights = [
        ctf_parameters["defocus"],
        astigmatism.real,
        astigmatism.imag,
        -ctf_parameters["spherical"],
        ctf_parameters["phase"],
    ]
    terms = np.array(
        [squares, squared_frequencies.real, squared_frequencies.imag, squares**2, np.ones_like(squares)], np.float32
    )
    values: NDArray[np.float32] = np.sin(np.array(weights, np.float32).T @ terms)
    values *= ctf_parameters["scale"][:, None]
    if ctf_parameters["b_factor_term"].any():
        values *= np.exp(np.outer(-ctf_parameters["b_factor_term"], terms[0]))
    values[ctf_parameters["flipped"]] = np.abs(values[ctf_parameters["flipped"]])
    values[ctf_parameters["premultiplied"]] **= 2
    return values.reshape(len(ctf_parameters), *frequencies.shape)
