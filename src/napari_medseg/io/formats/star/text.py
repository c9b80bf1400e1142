"""The syntax of STAR files, as RELION reads it: one row a line, and `#` or a quote special only at a value's start."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from ....core.errors import InputError
from ....core.progress import report_progress

_BATCH_ROW_COUNT = 20_000
"""Rows are converted in batches, so that the text of a million rows is never in memory at once."""
_TOKEN = re.compile(r"""(#.*)|"(.*?)"(?=\s|$)|'(.*?)'(?=\s|$)|(\S+)""")
_NEEDS_QUOTES = re.compile(r"""^$|\s|^["'#_;]|^data_|^loop_""")
_ZERO_PADDED_INTEGER = re.compile(r"0\d+")
_FIELD_SEPARATOR = "\x1f"
# Paths are bytes to RELION, in any encoding. This error handler preserves them.
_ENCODING_ERRORS = "surrogateescape"
_TEXT_DTYPE = pd.StringDtype("python", np.nan)  # Arrow's strings refuse surrogates


def open_text(path: Path) -> IO[str]:
    return path.open(encoding="utf-8-sig", errors=_ENCODING_ERRORS)


def read_blocks(path: Path) -> dict[str, Any]:
    """Read each data block by name: a pandas table for a loop, and a dict for single values."""
    parsers: dict[str, _BlockParser] = {}
    parser = None
    follows_blank_line = True
    file_size = path.stat().st_size
    character_count = 0
    with open_text(path) as file:
        for line_number, line in enumerate(file, 1):
            character_count += len(line)
            if line_number % _BATCH_ROW_COUNT == 0:
                report_progress("Reading the table", character_count / file_size)
            tokens = _tokenize(line)
            if len(tokens) == 1 and line.lstrip().startswith("data_") and _can_start_block(parser, follows_blank_line):
                name = tokens[0].removeprefix("data_")
                if name in parsers:
                    raise InputError(
                        f"Line {line_number} of {path} starts a second data_{name}; "
                        "merge tables with relion_star_handler --combine."
                    )
                parser = parsers[name] = _BlockParser(path, name)
            elif tokens and parser is not None:
                parser.add_line(tokens, line_number)
            follows_blank_line = not tokens
    return {name: parser.finalize() for name, parser in parsers.items() if parser.columns}


def _tokenize(line: str) -> list[str]:
    if '"' not in line and "'" not in line and "#" not in line:
        return line.split()
    return [match[match.lastindex or 0] for match in _TOKEN.finditer(line) if match[1] is None]


def _can_start_block(parser: _BlockParser | None, follows_blank_line: bool) -> bool:
    """Only in a loop of one column can a lone `data_` token be a row. RELION ends a loop at a blank line."""
    return parser is None or not parser.is_loop or len(parser.columns) != 1 or follows_blank_line


class _BlockParser:
    def __init__(self, path: Path, name: str) -> None:
        self.columns: list[str] = []
        self.is_loop = False
        self._path = path
        self._name = name
        self._single_values: list[str] = []
        self._text_columns: list[str] | None = None
        self._rows: list[str] = []
        self._batches: list[pd.DataFrame] = []

    def add_line(self, tokens: list[str], line_number: int) -> None:
        has_rows = self._text_columns is not None
        if tokens == ["loop_"] and not self.columns:
            self.is_loop = True
        elif tokens[0].startswith("_") and not has_rows and len(tokens) == (1 if self.is_loop else 2):
            if tokens[0][1:] in self.columns:
                raise InputError(f"Line {line_number} of {self._path} repeats the column {tokens[0]}; remove one.")
            self.columns.append(tokens[0][1:])
            self._single_values += tokens[1:]
        elif self.is_loop and len(tokens) == len(self.columns):
            self._add_row(tokens)
        else:
            expected = f"{len(self.columns)} columns" if self.is_loop else "no loop_"
            raise InputError(
                f"Line {line_number} of {self._path} has {len(tokens)} values, and data_{self._name} has {expected}; "
                "the file is truncated, or a value with spaces needs quotes."
            )

    def finalize(self) -> Any:
        if not self.is_loop:
            self._add_row(self._single_values)
        if self._rows:
            self._convert_rows()
        if not self._batches:
            return pd.DataFrame(columns=self.columns)
        table = pd.concat(self._batches, ignore_index=True)
        return table if self.is_loop else table.to_dict("records")[0]

    def _add_row(self, tokens: list[str]) -> None:
        if self._text_columns is None:
            # A name such as 0012 would lose its zeros as a number.
            self._text_columns = [
                column
                for column, token in zip(self.columns, tokens, strict=True)
                if column.endswith("Name") or (not column.startswith("rln") and _ZERO_PADDED_INTEGER.fullmatch(token))
            ]
        self._rows.append(_FIELD_SEPARATOR.join(tokens))
        if len(self._rows) == _BATCH_ROW_COUNT:
            self._convert_rows()

    def _convert_rows(self) -> None:
        text = "\n".join([*self._rows, ""])
        self._rows = []
        text_columns = self._text_columns or []
        batch = pd.read_csv(
            io.BytesIO(text.encode(errors=_ENCODING_ERRORS)),
            sep=_FIELD_SEPARATOR,
            names=self.columns,
            quoting=csv.QUOTE_NONE,
            dtype=dict.fromkeys(text_columns, _TEXT_DTYPE),
            keep_default_na=False,
            na_values={column: ["nan", "-nan", "NaN"] for column in self.columns if column not in text_columns},
            skip_blank_lines=False,
            encoding_errors=_ENCODING_ERRORS,
            low_memory=False,
        )
        self._batches.append(batch)


def write_blocks(path: Path, blocks: Mapping[str, Any], comments: Iterable[str] = ()) -> None:
    """Write the result of `read_blocks`, after one line for each of `comments`. Floats keep all their digits."""
    with path.open("w", encoding="utf-8", errors=_ENCODING_ERRORS, newline="\n") as file:
        file.writelines(f"# {comment}\n" for comment in comments)
        for name, block in blocks.items():
            # RELION reads a block without this line as one of version 3.0.
            file.write("\n# version 30001\n" if "optics" in blocks else "")
            file.write(f"\ndata_{name}\n\n")
            if isinstance(block, Mapping):
                file.writelines(f"_{key} {_format_value(value)}\n" for key, value in block.items())
            else:
                _write_loop(file, block)


def _write_loop(file: IO[str], table: pd.DataFrame) -> None:
    if invalid := [column for column in table.columns if not re.fullmatch(r"\S+", str(column))]:
        raise InputError(f"The table has the column {invalid[0]!r}; STAR needs a name without spaces.")
    file.write("loop_\n")
    file.writelines(f"_{column} #{number}\n" for number, column in enumerate(table.columns, 1))
    for start in range(0, len(table), _BATCH_ROW_COUNT):
        report_progress("Writing the table", start / len(table))
        columns = [_format_column(column) for _, column in table.iloc[start : start + _BATCH_ROW_COUNT].items()]
        file.write("\n".join(map(" ".join, zip(*columns, strict=True))) + "\n")


def _format_column(column: pd.Series) -> Iterable[str]:
    values = column.to_numpy()
    if values.dtype == np.float32:
        return map(str, values)  # as a Python float it would gain digits
    return map(repr if values.dtype.kind in "iuf" else _format_value, values.tolist())


def _format_value(value: Any) -> str:
    if isinstance(value, bool | np.bool):
        return str(int(value))
    text = "nan" if value is None or value is pd.NA else str(value)
    if not _NEEDS_QUOTES.search(text):
        return text
    # A quote ends a value only before white space.
    quote = next((quote for quote in "\"'" if not re.search(rf"{quote}\s", text)), None)
    if quote is None or "\n" in text or "\r" in text:
        raise InputError(f"STAR cannot hold the value {text!r}; remove its line break or its quotes.")
    return f"{quote}{text}{quote}"
