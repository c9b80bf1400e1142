"""Dense transforms stored as vector images."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.affines import FloatArray
from ...core.blocks.arrays import get_chunks
from ...core.blocks.computed import ComputedArray
from ...core.blocks.regions import Region
from ...core.blocks.tasks import BlockInput
from ...core.errors import InputError
from ...core.image import METERS_PER_UNIT, Image
from ..reading import read
from ..registry import NIFTI, NRRD, detect_format
from ..writing import OutputFile, write_files
lazy from ...registration import DisplacementField

_RAS_DISPLACEMENT_INTENT = 1006
_FSL_INTENTS = range(2006, 2010)
_NIFTYREG_POSITIONS = 0
_NIFTYREG_DISPLACEMENTS = 1
_POSITION_GRADIENT_TOLERANCE = 0.5
"""Positions have a gradient near the identity, and displacements one near zero."""


def read_field(path: Path) -> DisplacementField:
    stored = read(path)
    image = stored.in_unit("mm")
    if image.ndim == 3 and image.shape[:2] == (2, 1):  # NIfTI pads a 2D field with one slice
        image = image.replace(data=np.asarray(image)[:, 0], affine=image.affine[1:, 1:])
    if image.axes != ("channel",) or image.shape[0] != image.ndim:
        raise InputError(
            f"{path} has shape={image.shape} and axes={image.axes}, so it is not an ITK displacement field, "
            "which has one vector per voxel; convert it, if it is FSL's."
        )
    vectors = np.array(image, np.float64)
    vectors *= METERS_PER_UNIT[stored.unit or "mm"] / METERS_PER_UNIT["mm"]
    format_ = detect_format(path)
    metadata = format_.module.read_embedded_metadata(path)
    if metadata and tuple(metadata["shape"]) == stored.shape:  # `write` stored it, with the components in our order
        return DisplacementField(vectors, image.affine, "mm")
    is_ras, holds_positions = _read_nifti_convention(path) if format_ is NIFTI else (False, False)
    if is_ras:
        vectors[:2] *= -1
    if format_ is NRRD:
        vectors = np.tensordot(NRRD.module.read_vector_basis(path, image.ndim), vectors, 1)
    vectors = vectors[::-1]
    if holds_positions:
        _subtract_positions(vectors, image.affine)
    elif _resembles_positions(vectors, image.affine):
        raise InputError(
            f"The vectors of {path} grow like world coordinates, so they are positions, not displacements; "
            "subtract each voxel's position, or convert the file to an ITK displacement field."
        )
    return DisplacementField(vectors, image.affine, "mm")


def _read_nifti_convention(path: Path) -> tuple[bool, bool]:
    """Return whether the vectors are in RAS rather than LPS, and whether they are positions."""
    header = NIFTI.module.open_proxy(path).header
    intent_name = header["intent_name"].item()
    if intent_name == b"Mapping":  # SPM's y_ files
        return True, True
    if intent_name == b"NREG_TRANS" and header["intent_p1"] in (_NIFTYREG_POSITIONS, _NIFTYREG_DISPLACEMENTS):
        return True, bool(header["intent_p1"] == _NIFTYREG_POSITIONS)
    if intent_name == b"NREG_TRANS" or int(header["intent_code"]) in _FSL_INTENTS:
        raise InputError(
            f"{path} holds an FSL field, or NiftyReg's spline coefficients or velocities; "
            "convert it to an ITK displacement field."
        )
    return bool(header["intent_code"] == _RAS_DISPLACEMENT_INTENT), False


def _subtract_positions(vectors: FloatArray, affine: FloatArray) -> None:
    indices = np.ix_(*map(np.arange, vectors.shape[1:]))
    for component, row in zip(vectors, affine[:-1], strict=True):
        component -= row[-1]
        for axis_indices, step in zip(indices, row[:-1], strict=True):
            component -= step * axis_indices


def _resembles_positions(vectors: FloatArray, affine: FloatArray) -> bool:
    """Whether the median gradient of 3D `vectors` is near that of LPS or RAS world coordinates."""
    if len(vectors) != 3 or min(vectors.shape[1:]) < 2:
        return False
    steps = [max(length // 8, 1) for length in vectors.shape[1:]]
    samples = vectors[:, :: steps[0], :: steps[1], :: steps[2]]
    index_gradient = [np.median(np.diff(samples, axis=axis + 1), axis=(1, 2, 3)) / steps[axis] for axis in range(3)]
    gradient = np.transpose(index_gradient) @ np.linalg.inv(affine[:-1, :-1])
    distances = [np.abs(gradient - np.diag(signs)).max() for signs in [(1, 1, 1), (1, -1, -1)]]
    return bool(min(distances) < _POSITION_GRADIENT_TOLERANCE)


def write_field(path: Path, displacement: Image, *, overwrite: bool) -> None:
    """Write displacements, shape (ndim, *grid), block by block as float32, as ANTs does."""
    if displacement.shape != (displacement.ndim, *displacement.spatial_shape):
        raise InputError(f"transform.shape={displacement.shape}; give {displacement.ndim} components before the grid.")
    scale = METERS_PER_UNIT[displacement.unit or "mm"] / METERS_PER_UNIT["mm"]
    vectors = ComputedArray(
        partial(_convert_block, scale),
        BlockInput(displacement.source, partial(_select_all_components, displacement.ndim)),
        shape=displacement.shape,
        dtype=np.float32,
        chunks=((displacement.ndim,), *get_chunks(displacement.source)[1:]),
    )
    image = Image(vectors, displacement.in_unit("mm").affine, axes=["channel"], unit="mm", space=displacement.space)
    write_files([OutputFile(path, image, {"is_vector_field": True})], overwrite=overwrite)


def _select_all_components(ndim: int, region: Region) -> Region:
    return (slice(0, ndim), *region[1:])


def _convert_block(scale: float, region: Region, block: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(block[::-1][region[0]] * scale, np.float32)
