"""Reading CTF parameters from a RELION STAR table, and writing classes and poses to it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import pandas as pd

from ..core.errors import InputError
from ..core.image import METERS_PER_UNIT, Image
from .poses import Poses
from .preprocessing.ctf import CTF_DTYPE, CtfParameters, compute_wavelength

_ORIGIN_COLUMNS = ("rlnOriginY", "rlnOriginX")


def get_star_column(table: Mapping[str, Any], name: str) -> pd.Series | None:
    """Look up a column for each image: in its own row, or else in its optics group.

    Parameters
    ----------
    table
        The blocks of a STAR file by name, with at least "particles".
    name
        The column, such as "rlnVoltage".

    Returns
    -------
    pandas.Series or None
        One entry for each row of the particles block, or None if neither block has the column.
    """
    particles = table["particles"]
    if name in particles:
        return particles[name]
    optics = table.get("optics", ())
    if name not in optics:
        return None
    if isinstance(optics, Mapping):  # a block of single values is a table of one row
        optics = pd.DataFrame([optics])
    if len(optics) == 1:
        return optics[name].repeat(len(particles)).set_axis(particles.index)
    if "rlnOpticsGroup" in particles and "rlnOpticsGroup" in optics and optics["rlnOpticsGroup"].is_unique:
        return particles["rlnOpticsGroup"].map(optics.set_index("rlnOpticsGroup")[name])
    raise InputError(
        f"{name} is ambiguous: the table has {len(optics)} optics groups; "
        "give each group a unique rlnOpticsGroup, and each image the rlnOpticsGroup that it belongs to."
    )


def get_pixel_sizes(table: Mapping[str, Any]) -> NDArray[np.float64] | None:
    """Return each image's pixel size in angstroms, or None unless the table gives a positive one for every image.

    RELION 3.1's rlnImagePixelSize takes precedence over 3.0's rlnDetectorPixelSize and rlnMagnification.
    """
    sizes = _get_numeric_column(table, "rlnImagePixelSize")
    if sizes is None:
        detector_sizes = _get_numeric_column(table, "rlnDetectorPixelSize")
        magnifications = _get_numeric_column(table, "rlnMagnification")
        if detector_sizes is None or magnifications is None:
            return None
        with np.errstate(divide="ignore", invalid="ignore"):
            sizes = 1e4 * detector_sizes / magnifications
    return sizes if (np.isfinite(sizes) & (sizes > 0)).all() else None


def get_stack_pixel_sizes(stack: Image) -> NDArray[np.float64] | None:
    """Return each image's pixel size in angstroms, from the table or else the affine. None if neither has one."""
    sizes = None if stack.table is None else get_pixel_sizes(stack.table)
    if sizes is None and stack.unit is not None:
        return np.full(stack.shape[0], stack.spacing[-1] * METERS_PER_UNIT[stack.unit] / METERS_PER_UNIT["angstrom"])
    return sizes


def read_ctf_parameters(stack: Image, pixel_size: float | None = None) -> CtfParameters | None:
    """Return the CTF of each image, or None if the table has no defocus or marks all images as corrected.

    `pixel_size`, in angstroms, replaces each image's own for a stack that has been rescaled to it.
    """
    table = stack.table
    if table is None or stack.ndim != 2 or "rlnDefocusU" not in table["particles"]:
        return None
    corrected_mask = _require_column(table, "rlnCtfDataAreCtfCorrected", 0.0) != 0
    if corrected_mask.all():
        return None
    pixel_sizes = pixel_size or get_stack_pixel_sizes(stack)
    if pixel_sizes is None:
        raise InputError("ctf=True needs a pixel size; add rlnImagePixelSize to the table, or pass ctf=False.")
    kilovolts = _require_column(table, "rlnVoltage")
    amplitude_contrast = _require_column(table, "rlnAmplitudeContrast")
    if (kilovolts <= 0).any():
        raise InputError(f"rlnVoltage={kilovolts.min():g} is not positive; correct the table, or pass ctf=False.")
    if (maximum := np.abs(amplitude_contrast).max()) > 1:
        raise InputError(f"rlnAmplitudeContrast={maximum:g} exceeds 1; correct the table, or pass ctf=False.")

    wavelength = compute_wavelength(kilovolts)
    defocus_u = _require_column(table, "rlnDefocusU")
    defocus_v = _require_column(table, "rlnDefocusV", defocus_u)
    aberration = 1e7 * _require_column(table, "rlnSphericalAberration")  # millimeters to angstroms
    parameters = np.empty(stack.shape[0], CTF_DTYPE)
    with np.errstate(over="ignore", divide="ignore", invalid="ignore"):
        pixel_areas = np.square(pixel_sizes)
        parameters["defocus"] = np.pi * wavelength * (defocus_u + defocus_v) / 2 / pixel_areas
        parameters["astigmatism"] = np.pi * wavelength * (defocus_u - defocus_v) / 2 / pixel_areas
        parameters["astigmatism_angle"] = np.radians(_require_column(table, "rlnDefocusAngle", 0.0))
        parameters["spherical"] = np.pi / 2 * aberration * wavelength**3 / pixel_areas**2
        parameters["phase"] = np.arcsin(amplitude_contrast) + np.radians(_require_column(table, "rlnPhaseShift", 0.0))
        parameters["b_factor_term"] = _require_column(table, "rlnCtfBfactor", 0.0) / 4 / pixel_areas
        parameters["scale"] = _require_column(table, "rlnCtfScalefactor", 1.0)
    parameters["flipped"] = _require_column(table, "rlnCtfDataArePhaseFlipped", 0.0)
    parameters["premultiplied"] = _require_column(table, "rlnCtfDataAreCtfPremultiplied", 0.0)
    parameters[corrected_mask] = np.array((0, 0, 0, 0, np.pi / 2, 0, 1, False, False), CTF_DTYPE)  # a CTF of 1
    for name in CTF_DTYPE.names or ():
        if (invalid_indices := np.flatnonzero(~np.isfinite(parameters[name]))).size:
            raise InputError(
                f"The CTF's {name} term overflows in row {invalid_indices[0] + 1} of the table; "
                "correct its pixel size and CTF columns, or pass ctf=False."
            )
    return parameters


def add_result_columns(
    stack: Image, labels: NDArray[np.int32], poses: Poses | None, pixel_size: float | None
) -> dict[str, Any]:
    """Return a copy of the stack's table, or a new one, with the class and the pose of each image.

    The shifts of `poses` are in pixels of `pixel_size` angstroms, which is None where it is unknown.
    """
    table = dict(stack.table or {"particles": pd.DataFrame(index=range(len(labels)))})
    particles = table["particles"]
    columns: dict[str, Any] = {"rlnClassNumber": labels}
    if poses is not None:
        # A 2D pose replaces all three angles of an earlier 3D one.
        columns |= {name: 0.0 for name in ("rlnAngleRot", "rlnAngleTilt") if name in particles}
        columns["rlnAnglePsi"] = -poses.angles
        pixel_sizes = get_stack_pixel_sizes(stack)
        for name, shifts in zip(_ORIGIN_COLUMNS, poses.shifts.T, strict=True):
            if pixel_size is None or pixel_sizes is None:
                columns[name] = shifts
                continue
            if "optics" not in table or name in particles:
                columns[name] = shifts * (pixel_size / pixel_sizes)
            if "optics" in table or f"{name}Angst" in particles:
                columns[f"{name}Angst"] = shifts * pixel_size
    return table | {"particles": particles.assign(**columns)}


def _get_numeric_column(table: Mapping[str, Any], name: str) -> NDArray[np.float64] | None:
    """Return a column as numbers, with NaN for entries that are missing or not numeric."""
    column = get_star_column(table, name)
    return None if column is None else np.asarray(pd.to_numeric(column, errors="coerce"), np.float64)


def _require_column(
    table: Mapping[str, Any], name: str, default: float | NDArray[np.float64] | None = None
) -> NDArray[np.float64]:
    """Return a finite number for each image. Without `default`, the column must exist."""
    values = _get_numeric_column(table, name)
    if values is None:
        if default is None:
            raise InputError(f"The table has rlnDefocusU but no {name}; add that column, or pass ctf=False.")
        return np.full(len(table["particles"]), default)
    if (missing_indices := np.flatnonzero(~np.isfinite(values))).size:
        raise InputError(
            f"Row {missing_indices[0] + 1} of the table has no number for {name}; correct it or its optics group."
        )
    return values
