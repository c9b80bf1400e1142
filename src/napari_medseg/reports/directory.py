"""What an output directory already holds, and which of those files a new result may replace or delete."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from .. import io
from ..core.errors import InputError

REPORT = "report.json"
OVERVIEW = "overview.png"


def read_report(directory: Path) -> dict[str, Any] | None:
    """Return the contents of report.json, or None if the directory has none that this package wrote."""
    try:
        report = json.loads((directory / REPORT).read_bytes())
    except OSError, ValueError:
        return None
    is_ours = isinstance(report, dict) and report.keys() >= {"job", "verdict"} and isinstance(report.get("files"), list)
    return report if is_ours else None


def check_output_directory(directory: Path, job: str, *, overwrite: bool) -> list[str]:
    """Refuse a directory whose report may not be replaced, and return the file names that the report lists."""
    io.check_output_path(directory / REPORT, overwrite=overwrite)
    report = read_report(directory) or {"job": job, "files": []}
    if report["job"] != job:
        raise InputError(f"{directory} holds the result of {report['job']}, not {job}; choose another directory.")
    return [str(name) for name in report["files"]]


def check_inputs_survive(output_paths: Iterable[Path], input_paths: Collection[Path]) -> None:
    """Refuse outputs that would replace an input, or a directory that contains one."""
    protected = _identify_with_parents(input_paths)
    for path in output_paths:
        if _identify(path) in protected:
            raise InputError(f"The output {path} would replace an input of this run; write to another location.")


def remove_stale_outputs(
    directory: Path, previous_names: Collection[str], current_names: Collection[str], input_paths: Collection[Path]
) -> None:
    """Delete the outputs of the previous result that the current one did not replace."""
    protected = _identify_with_parents([*(directory / name for name in current_names), *input_paths])
    # Matching against the directory listing keeps an edited report from naming a path outside it.
    for path in directory.iterdir():
        if path.name in previous_names and _identify(path) not in protected:
            io.remove_output(path)


def _identify(path: Path) -> tuple[int, int] | None:
    """Return the device and inode, which are equal across links and on case-insensitive file systems."""
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else None


def _identify_with_parents(paths: Iterable[Path]) -> set[tuple[int, int]]:
    entries = {entry for path in map(Path.resolve, paths) for entry in (path, *path.parents)}
    return set(filter(None, map(_identify, entries)))
