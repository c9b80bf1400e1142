"""Selecting a transform's format by its suffix."""

from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from ...core.errors import InputError
from ...core.image import Image
from ..atomic import write_atomically
from ..errors import translate_read_errors
from ..registry import TRANSFORM_SUFFIXES, PathLike, get_suffix, resolve_existing_path
lazy from ...registration import DisplacementField, Transform, as_transform
lazy from .fields import read_field, write_field
lazy from .itk_binary import read_binary, write_binary
lazy from .itk_text import read_text, write_text

_FIELD_SUFFIXES = (".nii.gz", ".nii", ".nrrd", ".mha")
_TEXT_SUFFIXES = (".tfm", ".txt")


def read_transform(path: PathLike) -> Transform:
    """Open a transform from fixed to moving world coordinates, in mm.

    Parameters
    ----------
    path
        An ITK transform (.tfm, .txt, .mat, .h5), a displacement field as ITK and ANTs write them, or a deformation
        field of SPM or NiftyReg.
    """
    path = resolve_existing_path(path)
    with translate_read_errors(path):
        if path.suffix.lower() in TRANSFORM_SUFFIXES:
            return read_text(path) if path.suffix.lower() in _TEXT_SUFFIXES else read_binary(path)
        if get_suffix(path) in (*_FIELD_SUFFIXES, ".nhdr", ".mhd"):
            return read_field(path)
    raise InputError(f"{path} is not a transform; give one of {' '.join(TRANSFORM_SUFFIXES + _FIELD_SUFFIXES)}.")


def write_transform(path: PathLike, transform: Transform | Image | ArrayLike, *, overwrite: bool = False) -> None:
    """Write a transform for ITK, ANTs and 3D Slicer. The file appears complete or not at all.

    Parameters
    ----------
    path
        Ends with .tfm, .txt, .mat or .h5. A displacement field may also take .nii.gz, .nii, .nrrd or .mha.
    transform
        A transform, a homogeneous matrix, or a registration's `displacement` image.
    overwrite
        Replace an existing file, and keep its permissions.
    """
    path = Path(path).expanduser().absolute()
    suffix = get_suffix(path) or path.suffix.lower()
    if isinstance(transform, Image) and suffix in _FIELD_SUFFIXES:
        write_field(path, transform, overwrite=overwrite)
        return
    if isinstance(transform, Image):
        transform = DisplacementField(np.asarray(transform), transform.affine, transform.unit)
    transform = as_transform(transform).in_unit("mm")
    if suffix in _FIELD_SUFFIXES and isinstance(transform, DisplacementField):
        write_field(path, Image(transform.vectors, transform.affine, axes=["channel"], unit="mm"), overwrite=overwrite)
        return
    if suffix not in TRANSFORM_SUFFIXES:
        raise InputError(
            f"{path} cannot hold a {type(transform).__name__}; use one of {' '.join(TRANSFORM_SUFFIXES)}, "
            f"or for a displacement field one of {' '.join(_FIELD_SUFFIXES)}."
        )
    if suffix == ".mat" and len(transform.steps) > 1:
        raise InputError(f"ITK cannot read a composite transform back from {path}; use .tfm or .h5.")
    with write_atomically(path, overwrite=overwrite) as staging_path:
        (write_text if suffix in _TEXT_SUFFIXES else write_binary)(staging_path, transform)
