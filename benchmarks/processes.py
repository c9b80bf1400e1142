"""Whole processes, from .nii.gz to all default outputs, beside a script for the other tool.

    python -m benchmarks.processes DATA --baseline-python PYTHON

Run `python -m compileall src` first, since pip leaves an installed package with its bytecode compiled.
"""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from .public_data import get_annotation_path, list_subjects, parse_arguments
from .timing import print_header, print_row, run_baseline, run_command

BATCH_SIZE = 12


def create_masked_case(data: Path, directory: Path, scan_count: int) -> tuple[list[object], list[object]]:
    subjects = list_subjects(data / "heads")
    pairs = []
    for index in range(scan_count):
        path = subjects[index % len(subjects)]
        pairs.append((shutil.copy(path, directory / f"head_{index}.nii.gz"), get_annotation_path(path, "mask")))
    command = ["segment", *(image for image, _ in pairs), *(f"--mask={mask}" for _, mask in pairs)]
    return command, ["n4", *(path for pair in pairs for path in pair)]


def create_rigid_case(data: Path, _directory: Path) -> tuple[list[object], list[object]]:
    paths = [data / "clinical_heads" / f"patient04_study1_{contrast}_image.nii.gz" for contrast in ("T1W", "T2W")]
    return ["register", *paths], ["elastix", *paths, "rigid"]


CASES = {
    "masked": lambda data, directory: create_masked_case(data, directory, 1),
    "batch": lambda data, directory: create_masked_case(data, directory, BATCH_SIZE),
    "rigid": create_rigid_case,
}


def time_case(name: str, arguments: argparse.Namespace, directory: Path) -> None:
    command, (baseline, *baseline_arguments) = CASES[name](arguments.data, directory)
    runs = [run_command(*command, "-o", directory / f"run_{index}") for index in range(arguments.count + 1)][1:]
    seconds = statistics.median(run.seconds for run in runs)
    output_bytes = sum(path.stat().st_size for path in (directory / "run_0").rglob("*"))
    cells = [name, seconds, round(runs[0].peak_mebibytes), output_bytes / 1e6]
    if arguments.baseline_count:
        _, baseline_seconds = run_baseline(
            arguments.baseline_python, baseline, directory / "other", *baseline_arguments
        )
        cells += [baseline, baseline_seconds, baseline_seconds / seconds]
    print_row(*cells)


def main() -> None:
    arguments = parse_arguments(__doc__, CASES)
    print_header("Work", "s", "Peak MiB", "Written, MB", "Other tool", "Its s", "Ratio")
    for name in arguments.only:
        with tempfile.TemporaryDirectory() as directory:
            time_case(name, arguments, Path(directory))


if __name__ == "__main__":
    main()
