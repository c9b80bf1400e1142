"""The command-line application, and its error handling."""

import gc
import signal
import sys
import warnings
from collections.abc import Sequence
from typing import Annotated
lazy from importlib.metadata import version

import typer

from . import jobs
from .arguments import ThreadCount
from .demo import demo
from .illumination import correct_illumination
from .info import info
from .measure import measure
from .segmentation import segment, segment_visits
from .status import ExitStatus, classify_error, print_error

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (
    segment,
    segment_visits,
    correct_illumination,
    jobs.register,
    jobs.apply,
    jobs.classify,
    measure,
    info,
    demo,
):
    app.command()(command)


def _show_version(is_requested: bool) -> None:
    if is_requested:
        print("napari-medseg", version("napari-medseg"))
        raise typer.Exit


@app.callback()
def _apply_global_options(
    context: typer.Context,
    threads: ThreadCount = None,
    _version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Tissue classes, registration and stack classification for MR, CT and microscope images.

    Exit status: 0 done, 1 failed, 2 bad input, 3 written, but a quality check failed.
    """
    context.default_map = {context.invoked_subcommand or "": {"threads": threads}}


def run() -> None:
    """Run `main` as the process. Importing creates a million objects and no garbage, so collect less often."""
    gc.set_threshold(200_000)
    if any(argument.lower().endswith((".nii", ".nii.gz")) for argument in sys.argv):
        _import_nibabel_without_pydicom()
    status = main()
    gc.freeze()
    sys.exit(status)


def _import_nibabel_without_pydicom() -> None:
    """nibabel imports pydicom for a header extension that no command reads, which takes a tenth of a run."""
    sys.modules["pydicom"] = None  # type: ignore[assignment]
    try:
        import nibabel  # noqa: F401
    finally:
        del sys.modules["pydicom"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    arguments = sys.argv[1:] if arguments is None else arguments
    # SIGTERM from a job scheduler then removes incomplete files, as Ctrl+C does.
    previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_error(f"warning: {message}")
            return int(app(list(arguments) or ["--help"], "napari-medseg", standalone_mode=False) or ExitStatus.OK)
    except Exception as error:
        status, message = classify_error(error)
        print_error(message)
        return status
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
