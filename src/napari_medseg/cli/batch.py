"""Running one job on each input: an output directory for each, and one summary."""

import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from contextvars import copy_context
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
lazy from importlib.metadata import version

from .. import io, reports
from ..core.errors import Cancelled
from ..core.progress import progress, report_progress
from .inputs import BatchInput, compute_fingerprint, list_source_files
from .status import ExitStatus, classify_error, get_batch_status, print_error
from .values import expand_batch_options, list_option_files, parse_options
lazy from ..core.threads import get_thread_count

_ReportContents = dict[str, Any]

_MAX_CONCURRENT_INPUTS = 4
"""Overlaps the serial parts of several inputs, such as decompression, at this many times the memory."""
_MAX_CONCURRENT_FILE_BYTES = 2**27
"""Larger inputs run one at a time: they keep all threads busy, and their memory should not add up."""


@dataclass
class Batch:
    job_name: str
    run_job: Callable[..., Any]
    """Called as `run_job(paths, **options)`; returns the result to save."""
    inputs: Sequence[BatchInput]
    output_directory: Path
    options: Mapping[str, Any]
    """The options of the Python function, as the command line gave them."""
    command_options: Mapping[str, Any] = field(default_factory=dict)
    """Other arguments of the command, for the report."""
    fields: bool = False
    overwrite: bool = False
    resume: bool = False

    def __post_init__(self) -> None:
        self._input_options = expand_batch_options(self.options, len(self.inputs))
        self._source_files = [
            list_source_files([*entry.paths, *list_option_files({**self.command_options, **options})])
            for entry, options in zip(self.inputs, self._input_options, strict=True)
        ]

    def run(self) -> ExitStatus:
        if not self.inputs[0].directory_name:
            return self._print_outcome(self.inputs[0], self._process_input(0))
        summary_paths = [self.output_directory / name for name in (reports.SUMMARY, reports.PAGE)]
        reports.check_inputs_survive(summary_paths, self._all_source_files)
        for path in summary_paths:
            io.check_output_path(path, overwrite=self.overwrite or self.resume)
        with closing(self._process_inputs()) as outcomes:
            statuses, entries = zip(*map(self._summarize_outcome, self.inputs, outcomes, strict=True), strict=True)
        reports.write_batch_summary(self.output_directory, entries, overwrite=self.overwrite or self.resume)
        print(f"{statuses.count(ExitStatus.OK)} of {len(statuses)} inputs are ok; see {summary_paths[1]}")
        return get_batch_status(statuses)

    @cached_property
    def _all_source_files(self) -> set[Path]:
        return {path for files in self._source_files for path in files}

    def _process_input(self, index: int) -> _ReportContents:
        entry, options = self.inputs[index], self._input_options[index]
        directory = self.output_directory / entry.directory_name
        record = {"input": entry.paths[0], **({"inputs": entry.paths} if entry.paths[1:] else {})}
        record |= {**self.command_options, **options, "fingerprint": compute_fingerprint(self._source_files[index])}
        if self.resume and (report := reports.read_report(directory)) and _is_current(report, record, directory):
            return report
        reports.check_output_directory(directory, self.job_name, overwrite=self.overwrite)  # before the long part
        return reports.save(
            self.run_job(entry.paths, **parse_options(options)),
            directory,
            suffix=io.get_output_suffix(entry.paths[0]),
            options=record,
            fields=self.fields,
            overwrite=self.overwrite,
            inputs=self._all_source_files,
        )

    def _process_inputs(self) -> Generator[_ReportContents | Exception]:
        """Yield the report or the error of each input, in order."""
        is_cancelled = threading.Event()
        context = copy_context()

        def forward_progress(stage: str, fraction: float | None) -> None:
            if is_cancelled.is_set():
                raise Cancelled
            context.copy().run(report_progress, stage, fraction)

        def try_input(index: int) -> _ReportContents | Exception:
            try:
                with progress(forward_progress):
                    return self._process_input(index)
            except Exception as error:
                return error.with_traceback(None)  # the frames would keep the images in memory

        yield try_input(0)  # alone, since it imports the libraries and loads the kernels
        is_small = all(_is_small_file(path) for path in self._all_source_files)
        executor = ThreadPoolExecutor(min(get_thread_count(), _MAX_CONCURRENT_INPUTS) if is_small else 1)
        try:
            yield from executor.map(try_input, range(1, len(self.inputs)))
        finally:
            is_cancelled.set()
            executor.shutdown(cancel_futures=True)

    def _summarize_outcome(self, entry: BatchInput, outcome: _ReportContents | Exception) -> tuple[ExitStatus, Any]:
        details: tuple[Any, ...]
        if isinstance(outcome, Exception):
            status, message = classify_error(outcome)
            print_error(f"{entry.paths[0]}: {message}")
            details = (message,)
        else:
            status = self._print_outcome(entry, outcome)
            details = (" ".join(outcome["verdict"]["reasons"]), entry.directory_name, outcome["figures"])
        return status, reports.BatchEntry(entry.paths[0], status.name.lower().replace("_", " "), *details)

    def _print_outcome(self, entry: BatchInput, report: _ReportContents) -> ExitStatus:
        print(f"{entry.paths[0]} -> {self.output_directory / entry.directory_name}: {report['summary']}", flush=True)
        if report["verdict"]["ok"]:
            return ExitStatus.OK
        print_error(f"{entry.paths[0]}: the quality check failed. {' '.join(report['verdict']['reasons'])}")
        return ExitStatus.NOT_TRUSTED


def _is_current(report: _ReportContents, record: Mapping[str, Any], directory: Path) -> bool:
    """Whether a stored result is complete, and came from this version, these options and these input files."""
    has_same_origin = (report.get("version"), report.get("options")) == (
        version("napari-medseg"),
        reports.to_json_value(record),
    )
    return has_same_origin and all((directory / name).exists() for name in report["files"])


def _is_small_file(path: Path) -> bool:
    return not path.exists() or (path.is_file() and path.stat().st_size <= _MAX_CONCURRENT_FILE_BYTES)
