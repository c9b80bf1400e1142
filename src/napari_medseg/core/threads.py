"""The thread pool for hot loops. dask's `num_workers` setting is the only limit on its size."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import nullcontext
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any

lazy from dask.config import get as get_dask_setting
lazy from dask.system import CPU_COUNT

from .blas import is_blas_limited, limit_blas_threads

_in_worker: ContextVar[bool] = ContextVar("in_worker", default=False)


def is_worker_context() -> bool:
    """Whether the caller already runs as one task of a parallel computation."""
    return _in_worker.get()


def get_thread_count() -> int:
    """Return the number of threads that the caller may use, which is 1 in a worker context."""
    if is_worker_context():
        return 1
    return int(get_dask_setting("num_workers", None) or CPU_COUNT)


def run_as_worker[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Call `function` in a worker context, so that it starts no threads of its own."""
    token = _in_worker.set(True)
    try:
        return function(*arguments)
    finally:
        _in_worker.reset(token)


def submit_task[Result](function: Callable[..., Result], *arguments: Any) -> Future[Result]:
    """Start `function` on the shared pool, with the caller's progress callback and BLAS limit."""
    blas_limit = limit_blas_threads() if is_blas_limited() else nullcontext()

    def run_task() -> Result:
        with blas_limit:
            return run_as_worker(function, *arguments)

    return _get_pool(get_thread_count(), os.getpid()).submit(copy_context().run, run_task)


def map_parallel[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` to each item on threads, keeping the order. The overhead is tens of microseconds."""
    items = list(items)
    worker_count = min(get_thread_count(), len(items)) - 1  # the calling thread also works
    if worker_count < 1:
        return [function(item) for item in items]
    results: list[Any] = [None] * len(items)
    pending_indices = list(reversed(range(len(items))))

    def process_items() -> None:
        try:
            while True:
                try:
                    index = pending_indices.pop()
                except IndexError:
                    return
                results[index] = function(items[index])
        finally:
            pending_indices.clear()  # after an error, the other threads stop too

    futures = [submit_task(process_items) for _ in range(worker_count)]
    try:
        run_as_worker(process_items)
    finally:
        started_futures = [future for future in futures if not future.cancel()]
        wait(started_futures)
    for future in started_futures:
        future.result()
    return results


@cache
def _get_pool(thread_count: int, _process_id: int) -> ThreadPoolExecutor:
    """One pool per process, since a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(thread_count, "medseg")
