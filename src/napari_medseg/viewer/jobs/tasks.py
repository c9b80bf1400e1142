"""Background tasks, with progress and cancellation.

Threads never touch Qt. The main thread polls for finished tasks, so a widget can be destroyed at any moment.
"""

import time
from collections import deque
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

from psygnal import Signal

from ...core.errors import Cancelled
from ...core.progress import progress

MainThreadCallback = Callable[[], object]
TaskFunction = Callable[[], Iterable[MainThreadCallback]]
"""Runs on a worker thread, and returns the callbacks that publish its result."""

_MAX_THREAD_COUNT = 8
_PROGRESS_INTERVAL_SECONDS = 0.25
"""Updating the progress bar redraws the window while holding the GIL, which slows the task."""


@dataclass(eq=False)
class _Task:
    task_type: str
    function: TaskFunction
    stage: str
    fraction: float | None = None
    is_cancelled: bool = False
    future: Future[list[MainThreadCallback]] | None = field(default=None, repr=False)

    def record_progress(self, stage: str, fraction: float | None) -> None:
        if self.is_cancelled:
            raise Cancelled
        self.stage = stage
        self.fraction = fraction

    def run(self) -> list[MainThreadCallback]:
        with progress(self.record_progress):
            return list(self.function())

    def is_done(self) -> bool:
        return self.future is not None and self.future.done()


class TaskRunner:
    """Runs at most one task of each type at a time. A newer task cancels an older one of its type.

    All methods are for the main thread, which must call `poll` for as long as `is_working` is true.
    """

    started = Signal()
    progressed = Signal(str, object)
    failed = Signal(object)
    busy_changed = Signal(bool)

    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(_MAX_THREAD_COUNT, "medseg-widget")
        self._tasks: list[_Task] = []
        self._callbacks: deque[MainThreadCallback] = deque()
        self._was_busy = False
        self._last_progress_time = 0.0

    @property
    def is_busy(self) -> bool:
        """Whether any result is still to be published."""
        return bool(self._callbacks) or any(not task.is_cancelled for task in self._tasks)

    @property
    def is_working(self) -> bool:
        """Whether the runner is busy, or a cancelled task has not reached its cancellation point yet."""
        return bool(self._callbacks or self._tasks)

    def is_running(self, task_type: str) -> bool:
        return any(task.task_type == task_type and not task.is_cancelled for task in self._tasks)

    def start(self, task_type: str, function: TaskFunction, stage: str, *, let_finish: bool = False) -> None:
        """Start a task. With `let_finish`, a started task of this type still publishes, as a drag needs."""
        for task in self._tasks:
            if task.task_type == task_type and not (let_finish and task.future):
                task.is_cancelled = True
        self._tasks.append(_Task(task_type, function, stage))
        self._launch_waiting_tasks()
        self.started.emit()
        self._emit_status()

    def submit[Value](self, stage: str, compute: Callable[[], Value], on_result: Callable[[Value], object]) -> None:
        """Call `compute` on a worker thread, then `on_result` on the main thread. `stage` is also the task type."""
        self.start(stage, lambda: [partial(on_result, compute())], stage)

    def cancel(self, *, exclude: Collection[str] = ()) -> None:
        """Cancel all tasks whose type is not in `exclude`. A result that is partly published is completed."""
        for task in self._tasks:
            if task.task_type not in exclude:
                task.is_cancelled = True
        self._emit_status()

    def cancel_and_discard(self, *, exclude: Collection[str] = ()) -> None:
        """Cancel as `cancel` does, and discard the callbacks that have not run yet."""
        self._callbacks.clear()
        self.cancel(exclude=exclude)

    def shut_down(self) -> None:
        """Cancel every task without emitting a signal, for when the receivers no longer exist."""
        self._callbacks.clear()
        for task in self._tasks:
            task.is_cancelled = True

    def poll(self) -> None:
        """Run at most one callback, so that the window is redrawn and handles input between any two."""
        try:
            if not self._callbacks and (task := next((task for task in self._tasks if task.is_done()), None)):
                self._tasks.remove(task)
                self._launch_waiting_tasks()
                if task.future and not task.is_cancelled:
                    self._callbacks.extend(task.future.result())
            if self._callbacks:
                self._callbacks.popleft()()
        except Exception as error:
            self._callbacks.clear()
            self.failed.emit(error)
        self._emit_status()

    def _launch_waiting_tasks(self) -> None:
        self._tasks = [task for task in self._tasks if task.future or not task.is_cancelled]
        for task in self._tasks:
            if not any(other.future for other in self._tasks if other.task_type == task.task_type):
                task.future = self._pool.submit(task.run)

    def _emit_status(self) -> None:
        if self.is_busy != self._was_busy:
            self._was_busy = self.is_busy
            self._last_progress_time = time.monotonic()
            self.busy_changed.emit(self._was_busy)
        active_tasks = [task for task in self._tasks if not task.is_cancelled]
        if active_tasks and time.monotonic() > self._last_progress_time + _PROGRESS_INTERVAL_SECONDS:
            self._last_progress_time = time.monotonic()
            self.progressed.emit(active_tasks[-1].stage, active_tasks[-1].fraction)
