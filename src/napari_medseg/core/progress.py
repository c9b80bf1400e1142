"""Progress callbacks, which are also the cancellation points."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

ProgressCallback = Callable[[str, float | None], None]

COMPILING = "Compiling (first run only)"

_callback: ContextVar[ProgressCallback | None] = ContextVar("progress", default=None)


@contextmanager
def progress(callback: ProgressCallback | None) -> Iterator[None]:
    """Report the progress of the work inside this context.

    Parameters
    ----------
    callback
        Called as ``callback(stage, fraction)``, from any thread. `fraction` runs from 0 to 1 within each stage, and
        is None where the length of a stage is unknown. The callback stops the work by raising `Cancelled`.
    """
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def report_progress(stage: str, fraction: float | None = None) -> None:
    """Call the active progress callback, which may raise `Cancelled`."""
    if callback := _callback.get():
        callback(stage, fraction)


def _redirect_progress(stage: str, get_fraction: Callable[[float | None], float]) -> AbstractContextManager[None]:
    """Attribute nested reports, except `COMPILING`, to `stage`, with their fraction mapped by `get_fraction`."""
    callback = _callback.get()

    def forward_report(nested_stage: str, fraction: float | None) -> None:
        if callback:
            callback(*((COMPILING, None) if nested_stage == COMPILING else (stage, get_fraction(fraction))))

    return progress(forward_report)


def scale_progress(stage: str, start: float, stop: float) -> AbstractContextManager[None]:
    """Map the fractions of nested reports to the interval from `start` to `stop` of `stage`."""
    return _redirect_progress(stage, lambda fraction: start + (stop - start) * (fraction or 0.0))


@contextmanager
def track_stage(stage: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that sets the fraction of `stage`. Nested reports repeat the latest fraction."""
    current_fraction = 0.0

    def set_fraction(fraction: float) -> None:
        nonlocal current_fraction
        current_fraction = fraction
        report_progress(stage)

    with _redirect_progress(stage, lambda _: current_fraction):
        set_fraction(0.0)
        yield set_fraction
