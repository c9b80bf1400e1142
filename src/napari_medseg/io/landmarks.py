"""Landmark files: tables as spreadsheets save them, and 3D Slicer's markups."""

import csv
import re
from pathlib import Path

import numpy as np

from ..core.affines import FloatArray
from ..core.errors import InputError
from .errors import translate_read_errors
from .registry import MARKUPS_SUFFIXES, PathLike, resolve_existing_path
lazy from .bundle.markups import read_control_points

_DELIMITERS = (",", ";", "\t", "|", " ")
_AXIS_COLUMN = re.compile(r"([xyzlpsra])(?:[\s_]*[(\[]\s*(.*?)\s*[)\]]|[\s_]+(mm|um|µm|nm|px|pixels?|voxels?))?")
"""A column name in lower case: an axis and an optional unit, as in "x (mm)" or "x_mm"."""
_INDEX_UNIT = re.compile("px|pix|vox|index")
_COORDINATE_SYSTEMS = {"zyx": (1, 1, 1), "spl": (1, 1, 1), "sar": (1, -1, -1), "yx": (1, 1)}
"""The columns of our world axes, with their signs. Slicer exports tables with l, p, s or r, a, s."""
_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
_SUMMARY_LABEL = re.compile(r"(grand |sub)?total:?|sum:?|mean:?|average:?", re.IGNORECASE)

_Row = tuple[int, list[str]]
"""A line number, and the cells of that line."""


def read_landmarks(path: PathLike) -> FloatArray:
    """Read points from a CSV file, or from 3D Slicer's markups (.mrk.json, .fcsv).

    A CSV file names its columns x, y and, in 3D, z: world coordinates in the unit of the image, which for medical
    images are left, posterior and superior in mm. The columns l, p, s and r, a, s are also accepted.

    Returns
    -------
    ndarray, shape (n, ndim)
        World coordinates in the order (z, y, x), one row for each point in the order of the file.
    """
    path = resolve_existing_path(path)
    if path.name.lower().endswith(MARKUPS_SUFFIXES):
        points = np.concatenate([np.empty((0, 3)), *(node.points for node in read_control_points(path))])
    else:
        with translate_read_errors(path):
            points = _parse_table(path, path.read_text(encoding="utf-8-sig", errors="replace"))
    if not len(points):
        raise InputError(f"{path} holds no points; add one row for each landmark.")
    # Landmarks are paired by their order, so omitting one would shift the later pairs.
    if (undefined_indices := np.flatnonzero(~np.isfinite(points).all(axis=1))).size:
        raise InputError(f"Point {undefined_indices[0] + 1} of {path} has no finite position; place or delete it.")
    return points


def _parse_table(path: Path, text: str) -> FloatArray:
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8.")
    for delimiter in _DELIMITERS:
        rows = _split_rows(text, delimiter)
        for row_index, (_, header) in enumerate(rows):
            if (columns := _find_axis_columns(path, header)) is not None:
                column_indices, signs = columns
                return _parse_points(path, header, rows[row_index + 1 :], column_indices, delimiter) * signs
    first_line = next(iter(text.strip().splitlines()), "")[:80]
    raise InputError(
        f"{path} has no header with the columns x, y and, in 3D, z (it starts with {first_line!r}); "
        "add one, above world coordinates."
    )


def _split_rows(text: str, delimiter: str) -> list[_Row]:
    reader = csv.reader(text.splitlines(keepends=True), delimiter=delimiter, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    return [(line_number, cells) for line_number, cells in rows if any(cells)]


def _find_axis_columns(path: Path, header: list[str]) -> tuple[list[int], tuple[int, ...]] | None:
    """Return the column index and the sign of each world axis, or None if `header` is not the header."""
    matches = [_AXIS_COLUMN.fullmatch(cell.lower().lstrip("# ")) for cell in header]
    axes = [match and match[1] for match in matches]
    system = next((system for system in _COORDINATE_SYSTEMS if set(system) <= set(axes)), None)
    if system is None:
        return None
    if any(axes.count(axis) > 1 for axis in system):
        raise InputError(f"{path} has the columns {header}; keep one column for each axis.")
    units = {match[2] or match[3] for match in matches if match and match[1] in system} - {None}
    if len(units) > 1 or any(_INDEX_UNIT.match(str(unit)) for unit in units):
        raise InputError(f"{path} has the columns {header}; give world coordinates, all in the unit of the image.")
    return [axes.index(axis) for axis in system], _COORDINATE_SYSTEMS[system]


def _parse_points(
    path: Path, header: list[str], rows: list[_Row], column_indices: list[int], delimiter: str
) -> FloatArray:
    cells_by_line = {}
    for line_number, cells in rows:
        if cells == header or (cells[0].startswith("#") and not any(map(_NUMBER.fullmatch, cells[1:]))):
            continue
        if any(cells[len(header) :]):
            raise InputError(
                f"Line {line_number} of {path} has more values than the {len(header)} columns of its header; "
                "name every column, and write decimals with a point, as in -12.5."
            )
        if any(map(_SUMMARY_LABEL.fullmatch, cells)):
            raise InputError(f"Line {line_number} of {path} is a summary row, {cells}, and not a landmark; delete it.")
        padded_cells = cells + [""] * len(header)
        cells_by_line[line_number] = [padded_cells[index].replace("\N{MINUS SIGN}", "-") for index in column_indices]
    numbers = [(line_number, cell) for line_number, cells in cells_by_line.items() for cell in cells]
    if invalid := [(line_number, cell) for line_number, cell in numbers if not _NUMBER.fullmatch(cell)]:
        raise _create_number_error(path, *invalid[0])
    # A number such as 10,5 shows that commas are decimal, and then 1.234 may be a thousand. Otherwise 1,234 may be.
    has_decimal_comma = any("," in cell and not _THOUSANDS.fullmatch(cell) for _, cell in numbers)
    for line_number, cell in numbers:
        is_ambiguous = "." in cell if has_decimal_comma else "," in cell and delimiter != ";"
        if is_ambiguous and _THOUSANDS.fullmatch(cell):
            raise _create_number_error(path, line_number, cell)
    return np.array([float(cell.replace(",", ".")) for _, cell in numbers]).reshape(-1, len(column_indices))


def _create_number_error(path: Path, line_number: int, cell: str) -> InputError:
    return InputError(f"Line {line_number} of {path} has the coordinate {cell!r}; write a number like -1234.5.")
