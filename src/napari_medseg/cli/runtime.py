"""Where a command's work runs, and how its progress is shown."""

import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any

lazy from dask.config import set as set_dask_config
lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from ..core.errors import InputError
from ..core.options import Option, validate_options
from ..core.progress import COMPILING, progress

_CONNECT_SECONDS = 10


@contextmanager
@validate_options
def configure_runtime(
    *,
    threads: Annotated[
        int | None, Option("The maximum number of threads, per worker if there are workers. By default, all.", 1, 1024)
    ] = None,
    workers: Annotated[
        int | None, Option("Start this many worker processes on this machine, listening on loopback only.", 1, 1024)
    ] = None,
    scheduler: Annotated[str | None, Option("The address of the dask scheduler of a cluster to work on.")] = None,
) -> Iterator[None]:
    """Run the block on these threads or this cluster, with progress bars on a terminal."""
    with ExitStack() as stack:
        if workers or scheduler:
            _connect_to_cluster(stack, threads, workers, scheduler)
        if threads:
            stack.enter_context(set_dask_config(num_workers=threads))
        stack.enter_context(_show_progress_bar() if sys.stderr.isatty() else _log_compilation())
        yield


def _connect_to_cluster(stack: ExitStack, threads: int | None, workers: int | None, scheduler: str | None) -> None:
    if workers and scheduler:
        raise InputError("--workers starts a cluster and --scheduler joins one; give only one of them.")
    try:
        import distributed
    except ImportError:
        raise InputError("Clusters need dask.distributed; install napari-medseg with its 'cluster' extra.") from None
    cluster: Any = scheduler or stack.enter_context(
        distributed.LocalCluster(
            n_workers=workers,
            threads_per_worker=threads,
            host="127.0.0.1",
            # Without an address of its own, the scheduler's HTTP server would listen on every interface.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
        )
    )
    try:
        stack.enter_context(distributed.Client(cluster, timeout=_CONNECT_SECONDS))
    except (OSError, ValueError) as error:
        raise InputError(f"No dask scheduler answers at {scheduler} ({error}); check the address.") from None


@contextmanager
def _show_progress_bar() -> Iterator[None]:
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty()) as bars:
        bar = bars.add_task("Starting", total=None)

        def show_progress(stage: str, fraction: float | None) -> None:
            bars.tasks[bar].total = None if fraction is None else 1  # `update` cannot make a length unknown again
            bars.update(bar, description=stage, completed=fraction or 0)

        with progress(show_progress):
            yield


@contextmanager
def _log_compilation() -> Iterator[None]:
    """A log file gets no progress, only one line that explains why a first run is slow."""
    printed_once = threading.Lock()

    def show_progress(stage: str, _fraction: float | None) -> None:
        if stage == COMPILING and printed_once.acquire(blocking=False):
            print(stage, flush=True)

    with progress(show_progress):
        yield
