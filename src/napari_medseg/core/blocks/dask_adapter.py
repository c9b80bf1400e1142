"""The only module that uses dask's graph and scheduler internals. tests/core/test_dask_adapter.py pins them."""

import operator
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import DTypeLike, NDArray
lazy from dask.array import Array as DaskArray
lazy from dask.base import get_scheduler
lazy from dask.highlevelgraph import HighLevelGraph
lazy from dask.local import get_async, synchronous_executor
lazy from dask.task_spec import DataNode, List, Task, TaskRef

from ..threads import get_thread_count, submit_task
from .regions import ChunkGrid, Chunks, Region, assemble_region, list_block_regions

Dependency = tuple[Any, Callable[[Region], Region]]
"""A dask array, and the function that gives the region of it that an output region needs."""

_POLL_SECONDS = 0.05
_PROGRESS_MARKER_COUNT = 20


class BlockGraph:
    """A task graph that calls `function(region, *blocks)` for each region, with one block for each dependency.

    The chunks of the dependencies are graph edges, so that work which they share is done once.
    """

    def __init__(self, function: Callable[..., Any], dependencies: Sequence[Dependency]) -> None:
        self._function = function
        self._dependencies = dependencies

    def map(self, regions: Sequence[Region], client: Any, set_fraction: Callable[[float], None]) -> list[Any]:
        """Return the result of each region, computed on `client`, or on threads if that is None."""
        name = f"map-{uuid4().hex}"
        # dask starts independent tasks in reverse order of their keys. Neighbors then find shared chunks cached.
        keys = [(name, f"{index:012}") for index in reversed(range(len(regions)))]
        return _compute_keys(self._build(regions, keys), keys, client, set_fraction)

    def reduce(
        self,
        regions: Sequence[Region],
        add: Callable[[Any, Any], Any],
        client: Any,
        set_fraction: Callable[[float], None],
    ) -> Any:
        """Fold the results from left to right, without holding all of them in memory."""
        token = uuid4().hex
        term_keys = [(f"term-{token}", index) for index in range(len(regions))]
        sum_keys = term_keys[:1] + [(f"sum-{token}", index) for index in range(1, len(regions))]
        tasks = {
            key: Task(key, add, TaskRef(previous_key), TaskRef(term_key))
            for key, previous_key, term_key in zip(sum_keys[1:], sum_keys, term_keys[1:], strict=False)
        }
        # A cluster reports only on requested keys, so progress needs some along the chain.
        markers = {(f"marker-{token}", key[1]): key for key in sum_keys[:: len(regions) // _PROGRESS_MARKER_COUNT + 1]}
        tasks |= {marker: Task(marker, _discard_value, TaskRef(key)) for marker, key in markers.items()}
        graph = self._build(regions, term_keys, tasks)
        return _compute_keys(graph, [*markers, sum_keys[-1]], client, set_fraction)[-1]

    def to_dask_array(self, name: str, chunks: Chunks, dtype: DTypeLike) -> Any:
        keys = [(name, *index) for index in np.ndindex(*map(len, chunks))]
        graph = self._build(list_block_regions(chunks), keys)
        return DaskArray(graph, name, chunks, meta=np.empty((0,) * len(chunks), dtype))

    def _build(self, regions: Sequence[Region], keys: Sequence[Any], extra_tasks: dict[Any, Any] | None = None) -> Any:
        name = keys[0][0]
        function_key = f"function-{name}"  # one node, so that a cluster receives the fitted model once
        tasks: dict[Any, Any] = {function_key: DataNode(function_key, self._function), **(extra_tasks or {})}
        grids = [ChunkGrid(array.chunks) for array, _ in self._dependencies]
        for key, region in zip(keys, regions, strict=True):
            blocks = []
            for grid, (array, get_input_region) in zip(grids, self._dependencies, strict=True):
                input_region = get_input_region(region)
                chunks = grid.find_intersecting_chunks(input_region)
                assemble = partial(_assemble_chunks, input_region, array.dtype, [bounds for _, bounds in chunks])
                blocks.append(Task(None, assemble, List(*(TaskRef((array.name, *index)) for index, _ in chunks))))
            tasks[key] = Task(key, operator.call, TaskRef(function_key), DataNode(None, region), *blocks)
        return HighLevelGraph.from_collections(name, tasks, [array for array, _ in self._dependencies])


def get_active_client() -> Any:
    """Return the `distributed.Client` that is dask's scheduler, or None."""
    # Otherwise dask would import distributed, which takes longer than most jobs.
    return getattr(get_scheduler(), "__self__", None) if "distributed" in sys.modules else None


def _discard_value(_value: Any) -> None:
    pass


def _assemble_chunks(
    region: Region, dtype: DTypeLike, chunk_regions: list[Region], chunks: Sequence[NDArray[Any]]
) -> NDArray[Any]:
    return assemble_region(region, dtype, zip(chunk_regions, chunks, strict=True))


def _compute_keys(graph: Any, keys: list[Any], client: Any, set_fraction: Callable[[float], None]) -> list[Any]:
    tasks = dict(graph.cull(set(keys)) if len(graph.layers) > 1 else graph)
    if client is None:
        return _compute_on_threads(tasks, keys, set_fraction)
    return _compute_on_cluster(client, tasks, keys, set_fraction)


def _compute_on_threads(tasks: dict[Any, Any], keys: list[Any], set_fraction: Callable[[float], None]) -> list[Any]:
    running_futures: set[Future[Any]] = set()
    thread_count = get_thread_count()

    def submit_and_track(*arguments: Any) -> Future[Any]:
        running_futures.add(future := submit_task(*arguments))
        future.add_done_callback(running_futures.discard)
        return future

    def on_task_finished(_key: Any, _result: Any, _tasks: Any, state: dict[str, Any], _worker: Any) -> None:
        task_count = sum(len(state[status]) for status in ("finished", "ready", "waiting", "running"))
        set_fraction(len(state["finished"]) / task_count)

    try:
        submit = submit_and_track if thread_count > 1 else synchronous_executor.submit
        callbacks = [(None, None, None, on_task_finished, None)]
        return list(get_async(submit, thread_count, tasks, keys, callbacks=callbacks))
    finally:
        wait(running_futures.copy())  # after a cancellation, no task may still be writing


def _compute_on_cluster(
    client: Any, tasks: dict[Any, Any], keys: list[Any], set_fraction: Callable[[float], None]
) -> list[Any]:
    futures = client.get(tasks, keys, sync=False)
    try:
        while (done_count := sum(future.done() for future in futures)) < len(futures):
            if any(future.status == "error" for future in futures):
                break
            set_fraction(done_count / len(futures))
            time.sleep(_POLL_SECONDS)
        return list(client.gather(futures))
    finally:
        client.cancel(futures)
