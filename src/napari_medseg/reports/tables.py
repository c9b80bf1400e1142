"""CSV files that a spreadsheet opens safely."""

import csv
import itertools
from collections.abc import Iterable, Mapping
from typing import Any

from .. import io
from ..io.registry import PathLike

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def write_csv(path: PathLike, rows: Iterable[Mapping[str, Any]], *, overwrite: bool = False) -> None:
    """Write rows that share their columns. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    rows = iter(rows)
    first_row = list(itertools.islice(rows, 1))
    _write_lines(
        path, itertools.chain(first_row, (row.values() for row in itertools.chain(first_row, rows))), overwrite
    )


def write_table(path: PathLike, table: Any, *, overwrite: bool = False) -> None:
    """Write a pandas table as `write_csv` does, with empty cells for missing values."""
    cells = table.astype(object).where(table.notna(), None)
    _write_lines(path, [table.columns, *cells.itertuples(index=False)], overwrite)


def _write_lines(path: PathLike, lines: Iterable[Iterable[Any]], overwrite: bool) -> None:
    with (
        io.write_atomically(path, overwrite=overwrite) as staging_path,
        staging_path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        csv.writer(file).writerows(map(_escape_formula, line) for line in lines)


def _escape_formula(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_PREFIXES) else cell
