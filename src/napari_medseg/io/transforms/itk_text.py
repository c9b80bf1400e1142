"""ITK's text transform files: for each transform, its class name, `Parameters` and `FixedParameters`.

ITK's own reader accepts truncated parameter lists and ignores all but the first of several transforms, and its writer
reports no write errors.
"""

import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO

import numpy as np

from ...core.affines import FloatArray, from_matvec
from ...core.errors import InputError
from ...core.progress import report_progress
from ...registration import BSpline, Composite, DisplacementField, Linear, Transform
from ..formats.itk import decompose_affine
from ..geometry import reverse_axes
lazy from .itk_binary import create_linear_transform

_AFFINE_CLASSES = ("AffineTransform", "MatrixOffsetTransformBase")
_BSPLINE_CLASSES = ("BSplineTransform", "BSplineDeformableTransform")
_FIELD_CLASS = "DisplacementFieldTransform"
_COMPOSITE_CLASS = "CompositeTransform"

_MAX_EXACT_PARAMETER_COUNT = 2**16
"""A larger B-spline keeps 8 digits, and a larger displacement field is rounded to `_DENSE_PRECISION`."""
_DENSE_PRECISION = 1e-4
"""As a fraction of the grid spacing."""
_VALUES_PER_WRITE = 2**16


@dataclass
class _Entry:
    type_name: str
    """Such as AffineTransform_double_3_3."""
    numbers: dict[str, FloatArray] = field(default_factory=dict)

    @property
    def class_name(self) -> str:
        return self.type_name.split("_")[0]


def read_text(path: Path) -> Transform:
    entries = _parse_entries(path)
    is_composite = entries[0].class_name == _COMPOSITE_CLASS
    if not is_composite and len(entries) > 1:
        raise InputError(f"{path} lists {len(entries)} separate transforms; save the one to use in a file of its own.")
    # ITK applies the last transform of a composite first.
    steps = [_create_transform(entry, path) for entry in reversed(entries[is_composite:])]
    if not steps:
        raise InputError(f"{path} has an empty {_COMPOSITE_CLASS}, so it is truncated; copy it again.")
    return steps[0] if len(steps) == 1 else Composite(steps)


def _parse_entries(path: Path) -> list[_Entry]:
    entries: list[_Entry] = []
    for line_number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        key, _, value = (text.strip() for text in line.partition(":"))
        if key == "Transform":
            entries.append(_Entry(value))
        elif key in ("Parameters", "FixedParameters") and entries and key not in entries[-1].numbers:
            try:
                entries[-1].numbers[key] = np.array(value.split(), np.float64)
            except ValueError as error:
                raise InputError(
                    f"{path}, line {line_number}, is invalid ({error}); use decimal points and spaces."
                ) from None
        elif key and not key.startswith("#"):
            raise InputError(
                f"Line {line_number} of {path}, {line[:40]!r}, is not part of an ITK transform; give a UTF-8 file that "
                "ITK, ANTs or 3D Slicer wrote."
            )
    if not entries:
        raise InputError(f"{path} has no 'Transform:' line; give a file that ITK, ANTs or 3D Slicer wrote.")
    return entries


def _create_transform(entry: _Entry, path: Path) -> Transform:
    if len(entry.numbers) < 2:
        raise InputError(f"{entry.type_name} in {path} lacks Parameters or FixedParameters; copy the file again.")
    class_name, _, dimension, _, *spline_order = entry.type_name.split("_")
    ndim = int(dimension)
    parameters = entry.numbers["Parameters"]
    fixed_parameters = entry.numbers["FixedParameters"]

    def check_count(key: str, expected_count: int) -> None:
        if len(entry.numbers[key]) != expected_count:
            raise InputError(
                f"{entry.type_name} in {path} has {len(entry.numbers[key])} {key} instead of {expected_count}, "
                "so the file is truncated or damaged; copy it again."
            )

    if class_name in _AFFINE_CLASSES:
        check_count("Parameters", ndim * (ndim + 1))
        check_count("FixedParameters", ndim)
        linear = parameters[:-ndim].reshape(ndim, ndim)
        translation = parameters[-ndim:] + fixed_parameters - linear @ fixed_parameters  # they are the center
        return Linear(reverse_axes(from_matvec(linear, translation)), "mm")
    if class_name.endswith(_FIELD_CLASS) or (class_name in _BSPLINE_CLASSES and spline_order in ([], ["3"])):
        check_count("FixedParameters", ndim * (ndim + 3))
        sizes, origin, spacing, *directions = fixed_parameters.reshape(-1, ndim)
        shape = tuple(int(length) for length in sizes[::-1])
        check_count("Parameters", ndim * math.prod(shape))
        affine = reverse_axes(from_matvec(np.multiply(directions, spacing), origin))
        if class_name in _BSPLINE_CLASSES:
            return BSpline(parameters.reshape(ndim, *shape)[::-1], affine, "mm")
        return DisplacementField(np.moveaxis(parameters.reshape(*shape, ndim), -1, 0)[::-1], affine, "mm")
    return create_linear_transform(entry.type_name, parameters, fixed_parameters, path)


def write_text(path: Path, transform: Transform) -> None:
    steps = transform.steps[::-1]
    with path.open("w", encoding="ascii", newline="\n") as file:
        file.write("#Insight Transform File V1.0\n")
        if len(steps) > 1:
            file.write(f"#Transform 0\nTransform: {_COMPOSITE_CLASS}_double_{transform.ndim}_{transform.ndim}\n")
        for index, step in enumerate(steps, len(steps) > 1):
            class_name, parameters, fixed_parameters = _get_itk_parameters(step)
            file.write(f"#Transform {index:d}\nTransform: {class_name}_double_{step.ndim}_{step.ndim}\n")
            _write_numbers(file, "Parameters", parameters, _select_number_format(step, parameters.size))
            _write_numbers(file, "FixedParameters", fixed_parameters, " %.17g")


def _get_itk_parameters(step: Transform) -> tuple[str, FloatArray, FloatArray]:
    if isinstance(step, Linear):
        matrix = reverse_axes(step.matrix)
        return _AFFINE_CLASSES[0], np.append(matrix[:-1, :-1], matrix[:-1, -1]), np.zeros(step.ndim)
    assert isinstance(step, BSpline | DisplacementField)
    origin, spacing, directions = decompose_affine(step.affine)
    grid = np.concatenate([step.shape[::-1], origin, spacing, directions.ravel()])
    if isinstance(step, BSpline):
        return _BSPLINE_CLASSES[0], step.vectors[::-1].ravel(), grid
    return _FIELD_CLASS, np.moveaxis(step.vectors[::-1], 0, -1).ravel(), grid


def _select_number_format(step: Transform, parameter_count: int) -> str:
    if parameter_count <= _MAX_EXACT_PARAMETER_COUNT:
        return " %.17g"
    if not isinstance(step, DisplacementField):
        return " %.8g"
    min_spacing = np.linalg.norm(step.affine[:-1, :-1], axis=0).min()
    return f" %.{max(math.ceil(-math.log10(_DENSE_PRECISION * min_spacing)), 0)}f"


def _write_numbers(file: IO[str], key: str, numbers: FloatArray, number_format: str) -> None:
    file.write(f"{key}:")
    for start in range(0, len(numbers), _VALUES_PER_WRITE):
        report_progress("Writing", start / len(numbers))
        batch = tuple(numbers[start : start + _VALUES_PER_WRITE].tolist())
        file.write(number_format * len(batch) % batch)
    file.write("\n")
