"""Timing a call or a whole process, and printing Markdown tables."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a small launcher stands between this process and the command.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]), 0)
print(f"\\n{time.perf_counter() - start} {usage.ru_maxrss * (1 if sys.platform == 'darwin' else 1024)}")
exit_status = os.waitstatus_to_exitcode(status)
sys.exit(0 if exit_status == 3 else exit_status)  # 3: written, with a failed quality check
"""


class ProcessResult(NamedTuple):
    seconds: float
    peak_mebibytes: float
    output: str


def measure_median_time(function: Callable[[], object], repeat_count: int = 3) -> float:
    """Return the median seconds, after a first call that loads the compiled kernels."""
    function()
    return statistics.median(time_once(function) for _ in range(repeat_count))


def time_once(function: Callable[[], object]) -> float:
    return time_result(function)[1]


def time_result[Result](function: Callable[[], Result]) -> tuple[Result, float]:
    start = time.perf_counter()
    result = function()
    return result, time.perf_counter() - start


def run_python(*arguments: object, python: str = sys.executable, **environment: str) -> ProcessResult:
    command = [sys.executable, "-c", _LAUNCHER, python, *map(str, arguments)]
    *lines, last_line = subprocess.check_output(command, text=True, env=os.environ | environment).splitlines()
    seconds, peak_bytes = map(float, last_line.split())
    return ProcessResult(seconds, peak_bytes / 2**20, "\n".join(lines).strip())


def run_command(*arguments: object, **environment: str) -> ProcessResult:
    return run_python("-m", "napari_medseg", *arguments, "--overwrite", **environment)


def run_baseline(python: str, name: str, *paths: object) -> tuple[float, float]:
    """Run a function of baselines.py, and return the seconds of its computation and of its whole process."""
    process = run_python("-P", Path(__file__).with_name("baselines.py"), name, *paths, python=python)
    return float(process.output.splitlines()[-1]), process.seconds


def print_row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def print_header(*names: str) -> None:
    print()
    print_row(*names)
    print_row(*["---"] * len(names))
