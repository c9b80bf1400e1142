"""Exit statuses, and the one-line message for each error."""

import sys
from collections.abc import Collection
from enum import IntEnum

import typer

from ..core.errors import InputError


class ExitStatus(IntEnum):
    OK = 0
    FAILED = 1
    BAD_INPUT = 2
    NOT_TRUSTED = 3


def get_batch_status(statuses: Collection[ExitStatus]) -> ExitStatus:
    """A missing result takes precedence over a failed quality check."""
    return min((status for status in statuses if status), default=ExitStatus.OK)


def classify_error(error: Exception) -> tuple[ExitStatus, str]:
    if isinstance(error, InputError):
        return ExitStatus.BAD_INPUT, str(error)
    if isinstance(error, typer.TyperException):
        return ExitStatus.BAD_INPUT, f"{error.format_message()} See --help."
    return ExitStatus.FAILED, str(error) if isinstance(error, OSError) else f"{type(error).__name__}: {error}"


def print_error(message: str) -> None:
    print("napari-medseg:", " ".join(message.splitlines()), file=sys.stderr, flush=True)
