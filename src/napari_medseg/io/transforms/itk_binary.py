"""ITK's MATLAB and HDF5 transform files, and its less common transform classes, through SimpleITK."""

import errno
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
lazy from scipy.io import loadmat

from ...core.affines import FloatArray, from_matvec
from ...core.errors import InputError
from ...registration import BSpline, Composite, DisplacementField, Linear, Transform
from ..errors import summarize_error, suppress_native_stderr
from ..formats.itk import get_affine, to_simpleitk
from ..geometry import reverse_axes

_HDF5_OVERHEAD_BYTES = 2**16
"""An upper bound for each step of a transform; a file with one affine has about 8 kB."""


def read_binary(path: Path) -> Transform:
    if path.suffix.lower() == ".mat":
        _validate_matlab_file(path)
    if path.suffix.islower():
        return _from_itk(_read_itk_transform(path), path)
    with tempfile.TemporaryDirectory() as directory:  # ITK selects its reader by a suffix in lower case
        copy_path = shutil.copyfile(path, Path(directory, f"transform{path.suffix.lower()}"))
        return _from_itk(_read_itk_transform(copy_path), path)


def write_binary(path: Path, transform: Transform) -> None:
    """ITK does not check its writes, so the file is read back."""
    temporary_path = path.with_name(f"incomplete{path.suffix.lower()}")
    itk_transform = _to_itk(transform)
    _check_free_space(temporary_path, transform)
    try:
        with suppress_native_stderr():
            sitk.WriteTransform(itk_transform, str(temporary_path))
        if path.suffix.lower() == ".mat":
            _validate_matlab_file(temporary_path)
        stored = _read_itk_transform(temporary_path)
    except (RuntimeError, InputError) as error:
        raise OSError(errno.EIO, f"ITK left it incomplete: {summarize_error(error)}") from error
    if stored.GetFixedParameters() != itk_transform.GetFixedParameters():
        raise OSError(errno.EIO, "ITK left it incomplete")
    temporary_path.replace(path)


def _check_free_space(path: Path, transform: Transform) -> None:
    """Write as many bytes as the file will have: after a failed write, HDF5 crashes the process at exit."""
    value_counts = [
        step.vectors.size if isinstance(step, BSpline | DisplacementField) else 0 for step in transform.steps
    ]
    path.write_bytes(bytes(sum(8 * count + _HDF5_OVERHEAD_BYTES for count in value_counts)))
    path.unlink()


def create_linear_transform(
    type_name: str, parameters: FloatArray, fixed_parameters: FloatArray, path: Path
) -> Transform:
    """Convert the parameters of one of ITK's linear classes, such as Euler3DTransform, that `path` holds."""
    with tempfile.TemporaryDirectory() as directory:  # SimpleITK creates a class by its name only from a file
        template_path = Path(directory, "transform.tfm")
        template_path.write_text(f"#Insight Transform File V1.0\nTransform: {type_name}\n")
        transform = _read_itk_transform(template_path)
    expected_counts = (transform.GetNumberOfParameters(), transform.GetNumberOfFixedParameters())
    # Euler3DTransform's fourth fixed parameter, the order of its rotations, is optional.
    min_fixed_count = min(expected_counts[1], transform.GetDimension())
    if transform.IsLinear() and (len(parameters) != expected_counts[0] or len(fixed_parameters) < min_fixed_count):
        raise InputError(
            f"{type_name} in {path} has {len(parameters)} Parameters and {len(fixed_parameters)} FixedParameters "
            f"instead of {expected_counts}, so the file is truncated or damaged; copy it again."
        )
    if transform.IsLinear():
        transform.SetFixedParameters([*fixed_parameters, *[0.0] * expected_counts[1]][: expected_counts[1]])
        transform.SetParameters(parameters.tolist())
    return _convert_linear(transform, path)


def _read_itk_transform(path: Path) -> Any:
    with suppress_native_stderr():
        return sitk.ReadTransform(str(path))


def _validate_matlab_file(path: Path) -> None:
    """An ITK file has two variables, the parameters and the fixed parameters. ITK accepts a truncated one."""
    try:
        variables = loadmat(path)
    except Exception:
        variables = {}
    if len(variables) != 2 or "fixed" not in variables:
        raise InputError(
            f"{path} does not hold exactly one ITK transform; copy it again if it is truncated, "
            "or convert it if it is FSL's or SPM's."
        )


def _from_itk(transform: Any, path: Path) -> Transform:
    transform = transform.Downcast()
    if isinstance(transform, sitk.CompositeTransform) and (count := transform.GetNumberOfTransforms()):
        steps = [_from_itk(transform.GetNthTransform(index), path) for index in reversed(range(count))]
        return steps[0] if count == 1 else Composite(steps)
    if isinstance(transform, sitk.BSplineTransform) and transform.GetOrder() == 3:
        images = transform.GetCoefficientImages()
        return BSpline([sitk.GetArrayFromImage(image) for image in images[::-1]], get_affine(images[0]), "mm")
    if isinstance(transform, sitk.DisplacementFieldTransform):
        field = transform.GetDisplacementField()
        return DisplacementField(np.moveaxis(sitk.GetArrayViewFromImage(field), -1, 0)[::-1], get_affine(field), "mm")
    return _convert_linear(transform, path)


def _convert_linear(transform: Any, path: Path) -> Transform:
    if not transform.IsLinear():
        raise InputError(f"{path} holds an unsupported {transform.GetName()}; save it as a displacement field.")
    ndim = transform.GetDimension()
    origin = [0.0] * ndim
    linear = np.transpose([transform.TransformVector(axis, origin) for axis in np.eye(ndim).tolist()])
    return Linear(reverse_axes(from_matvec(linear, transform.TransformPoint(origin))), "mm")


def _to_itk(transform: Transform) -> Any:
    if isinstance(transform, Linear):
        matrix = reverse_axes(transform.matrix)
        return sitk.AffineTransform(matrix[:-1, :-1].ravel().tolist(), matrix[:-1, -1].tolist())
    if isinstance(transform, BSpline | DisplacementField):
        vectors = transform.vectors[::-1].astype(np.float64, copy=False)
        if isinstance(transform, DisplacementField):
            return sitk.DisplacementFieldTransform(to_simpleitk(vectors, transform.affine))
        return sitk.BSplineTransform([to_simpleitk(component, transform.affine) for component in vectors], 3)
    return sitk.CompositeTransform([_to_itk(step) for step in reversed(transform.steps)])
