"""One-line errors for files that cannot be read, whatever a library raises, logs or prints."""

import logging
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from ..core.errors import Cancelled, InputError

_MAX_REASON_LENGTH = 200
_STDERR = 2

_stderr_lock = threading.RLock()


@contextmanager
def translate_read_errors(path: Path) -> Iterator[None]:
    """Convert any exception that reading `path` raises to a one-line `InputError`."""
    try:
        yield
    except InputError, Cancelled:
        raise
    except PermissionError as error:
        raise InputError(f"{error.filename or path} may not be read; check its permissions.") from error
    except Exception as error:
        raise InputError(
            f"{path} cannot be read ({summarize_error(error)}); check that it is complete and in that format."
        ) from error


def summarize_error(error: Exception) -> str:
    """Return the printable part of the last line of a message, which is where ITK puts the cause."""
    last_line = [type(error).__name__, *str(error).strip().splitlines()][-1].strip().rstrip(".")
    if isinstance(error, KeyError):
        last_line = f"missing or unknown: {last_line}"
    return "".join(filter(str.isprintable, last_line))[:_MAX_REASON_LENGTH]


@contextmanager
def suppress_logging(logger_name: str) -> Iterator[None]:
    """Drop the records that this thread sends to a library's logger."""
    thread_id = threading.get_ident()
    logger = logging.getLogger(logger_name)

    def is_from_other_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread_id

    logger.addFilter(is_from_other_thread)
    try:
        yield
    finally:
        logger.removeFilter(is_from_other_thread)


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Discard what C libraries print: HDF5 prints its call stack before ITK raises an exception."""
    with _stderr_lock, ExitStack() as stack:
        with suppress(OSError), Path(os.devnull).open("wb") as null_device:  # a windowed process may have no stderr
            original = os.dup(_STDERR)
            stack.callback(os.close, original)
            stack.callback(os.dup2, original, _STDERR)
            os.dup2(null_device.fileno(), _STDERR)
        yield
