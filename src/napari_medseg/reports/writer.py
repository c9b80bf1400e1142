"""Writing all the files of one result to an output directory."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from .. import io
from ..core.errors import InputError
from ..io.registry import PathLike
from .directory import OVERVIEW, REPORT, check_inputs_survive, check_output_directory, remove_stale_outputs
from .overview import draw_overview
from .registry import create_report


def save(
    result: Any,
    folder: PathLike,
    *,
    suffix: str = ".nii.gz",
    options: Mapping[str, Any] | None = None,
    fields: bool = False,
    overwrite: bool = False,
    inputs: Iterable[PathLike] = (),
) -> dict[str, Any]:
    """Write a result as the command line does.

    No file in the directory changes until all the new ones are complete, and report.json is written last.

    Parameters
    ----------
    result
        The result of a job, such as a `Segmentation`, `Registration` or `Classification`.
    folder
        The output directory. It is created if necessary.
    suffix
        The file suffix, and so the format, of the images.
    options
        The inputs and options to record in the report.
    fields
        Whether to write the optional images, such as a registration's displacement field and Jacobian.
    overwrite
        Whether to replace an earlier result of the same job. Its files that the new result lacks are deleted.
    inputs
        The files that the result was computed from. They are never replaced or deleted.

    Returns
    -------
    dict
        The contents of report.json.
    """
    directory = Path(folder).expanduser()
    report = create_report(result, suffix, fields)
    staged_names = [REPORT, OVERVIEW, *report.list_file_names()]
    dependent_files = report.get_dependent_files()
    file_names = [*staged_names, *dependent_files]
    input_paths = [Path(path).expanduser() for path in inputs]

    previous_names = check_output_directory(directory, report.job, overwrite=overwrite)
    check_inputs_survive([directory / name for name in file_names], input_paths)
    for name in file_names:
        if previous_names and name not in (REPORT, *previous_names) and (directory / name).exists():
            raise InputError(
                f"{directory / name} is not part of the previous result; move it, or use another directory."
            )
        io.check_output_path(directory / name, overwrite=overwrite)
    with ExitStack() as stack:
        staging_paths = {
            name: stack.enter_context(io.write_atomically(directory / name, overwrite=overwrite))
            for name in staged_names
        }
        report.write(staging_paths)
        draw_overview(staging_paths[OVERVIEW], [report])
        file_names += _write_dependent_files(directory, dependent_files, previous_names, overwrite)
        failures = report.list_quality_failures()
        contents: dict[str, Any] = to_json_value(
            {
                "version": version("napari-medseg"),
                "job": report.job,
                "options": options or {},
                "summary": report.format_summary(),
                "verdict": {"ok": not failures, "reasons": failures},
                "figures": report.get_metrics(),
                **report.get_details(),
                "files": file_names[1:],
            }
        )
        staging_paths[REPORT].write_text(json.dumps(contents, indent=2) + "\n", encoding="utf-8")
    remove_stale_outputs(directory, previous_names, file_names, input_paths)
    return contents


def _write_dependent_files(
    directory: Path, writers: Mapping[str, Callable[..., None]], previous_names: list[str], overwrite: bool
) -> list[str]:
    """Return the names of the companion files that belong to the result, such as the stack beside a STAR file."""
    foreign_names = {path.name for path in directory.iterdir()}.difference(previous_names)
    source_files = set()
    for name, write in writers.items():
        write(directory / name, overwrite=overwrite)
        source_files |= {path.resolve() for path in io.list_source_files(directory / name)}
    return sorted(
        {path.name for path in source_files if path.parent == directory.resolve()} - foreign_names - writers.keys()
    )


def to_json_value(value: Any) -> Any:
    """Convert `value` to the types of strict JSON, which has no NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): to_json_value(entry) for key, entry in value.items()}
    if isinstance(value, list | tuple):
        return [to_json_value(entry) for entry in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, int | str) else str(value)
