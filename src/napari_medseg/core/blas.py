"""Limiting BLAS to one thread. Its idle threads spin and starve ours, and its sums vary with the thread count."""

import ctypes
import os
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from typing import Any

lazy from threadpoolctl import ThreadpoolController

_ACCELERATE_PATH = "/System/Library/Frameworks/Accelerate.framework/Accelerate"
_ACCELERATE_SINGLE_THREADED = 1
"""BLAS_THREADING_SINGLE_THREADED in Apple's thread_api.h."""

_thread_state = threading.local()


def is_blas_limited() -> bool:
    """Whether the calling thread is inside `limit_blas_threads`."""
    return getattr(_thread_state, "is_limited", False)


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS for the calling thread. The user's setting is restored when the process's last such block ends."""
    if is_blas_limited():
        yield
        return
    # Some BLAS builds have one setting per process, and others one per thread.
    with _get_manager(os.getpid()).acquire(), _limit_calling_thread(), _limit_accelerate():
        _thread_state.is_limited = True
        try:
            yield
        finally:
            _thread_state.is_limited = False


class _BlasLimitManager:
    """Reference-counts the process-wide limit, on a dedicated thread: only the setter's thread can restore it."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "medseg-blas")
        self._lock = threading.Lock()
        self._exit_stack = ExitStack()
        self._reference_count = 0

    @contextmanager
    def acquire(self) -> Iterator[None]:
        with self._lock:
            if not self._reference_count:
                self._executor.submit(lambda: self._exit_stack.enter_context(_limit_calling_thread())).result()
            self._reference_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._reference_count -= 1
                if not self._reference_count:
                    self._executor.submit(self._exit_stack.close).result()


_managers: dict[int, _BlasLimitManager] = {}


def _get_manager(process_id: int) -> _BlasLimitManager:
    """One per process, since a forked child has none of its parent's threads."""
    return _managers.get(process_id) or _managers.setdefault(process_id, _BlasLimitManager())


def _limit_calling_thread() -> Any:
    controller = _get_blas_controller()
    if all(library.num_threads == 1 for library in controller.lib_controllers):  # far faster than setting it again
        return nullcontext()
    return controller.limit(limits=1)


@cache
def _get_blas_controller() -> Any:
    import scipy.linalg  # noqa: F401  # SciPy bundles its own BLAS, which must be loaded to be found

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _limit_accelerate() -> Iterator[None]:
    """threadpoolctl does not control Apple's Accelerate, whose setting is per thread."""
    if (library := _load_accelerate()) is None:
        yield
        return
    previous_mode = library.BLASGetThreading()
    library.BLASSetThreading(_ACCELERATE_SINGLE_THREADED)
    try:
        yield
    finally:
        library.BLASSetThreading(previous_mode)


@cache
def _load_accelerate() -> ctypes.CDLL | None:
    """Return Accelerate if it has the threading API, which macOS 15 added."""
    library = ctypes.CDLL(_ACCELERATE_PATH) if sys.platform == "darwin" else None
    return library if hasattr(library, "BLASSetThreading") else None
