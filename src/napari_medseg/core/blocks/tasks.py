"""Running a function of one block over many blocks, on threads or on the active dask cluster."""

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from numpy.typing import NDArray

from ..blas import limit_blas_threads
from ..progress import track_stage
from ..threads import run_as_worker
from .arrays import Array, is_dask, is_dask_backed, is_lazy, read_region
from .dask_adapter import BlockGraph, get_active_client
from .regions import Region


@dataclass(frozen=True)
class BlockInput:
    """An array that a block function reads.

    `region_mapping` gives the input region that an output region needs. By default the two are equal.
    """

    array: Array
    region_mapping: Callable[[Region], Region] | None = None

    def get_input_region(self, region: Region) -> Region:
        return region if self.region_mapping is None else self.region_mapping(region)


def map_regions[Result](
    function: Callable[..., Result],
    regions: Sequence[Region],
    *inputs: BlockInput,
    stage: str,
    local_only: bool = False,
) -> list[Result]:
    """Return `function(region, *input_blocks)` for each region, in order.

    Unless `local_only` is set, lazy inputs are read on the active cluster, so `function` must be picklable: a
    module-level function or a `partial` of one. A Numba kernel would be compiled again on each worker.
    """
    with track_stage(stage) as set_fraction, limit_blas_threads():
        client = None if local_only else _select_client(inputs)
        return build_block_graph(function, inputs).map(regions, client, set_fraction)


def reduce_regions[Result](
    function: Callable[..., Result],
    regions: Sequence[Region],
    *inputs: BlockInput,
    stage: str,
    add: Callable[[Result, Result], Result] = operator.add,
) -> Result:
    """Sum the results of `map_regions` in the order of `regions`, without holding all terms in memory."""
    with track_stage(stage) as set_fraction, limit_blas_threads():
        total: Result = build_block_graph(function, inputs).reduce(regions, add, _select_client(inputs), set_fraction)
    return total


def build_block_graph(function: Callable[..., Any], inputs: Sequence[BlockInput]) -> BlockGraph:
    """Make dask-backed inputs graph dependencies. Each task reads the others itself, which bounds the memory."""
    dependencies = [
        (source.array if is_dask(source.array) else source.array.as_dask, source.get_input_region)
        for source in inputs
        if is_dask_backed(source.array)
    ]
    direct_inputs = [replace(source, array=None) if is_dask_backed(source.array) else source for source in inputs]
    return BlockGraph(partial(_run_block, function, direct_inputs), dependencies)


def _select_client(inputs: Sequence[BlockInput]) -> Any:
    """Arrays in memory are not sent to a cluster."""
    return get_active_client() if any(is_lazy(source.array) for source in inputs) else None


def _run_block[Result](
    function: Callable[..., Result], inputs: list[BlockInput], region: Region, *dependency_blocks: NDArray[Any]
) -> Result:
    def compute_block() -> Result:
        from_graph = iter(dependency_blocks)
        input_blocks = [
            next(from_graph) if source.array is None else read_region(source.array, source.get_input_region(region))
            for source in inputs
        ]
        return function(region, *input_blocks)

    with limit_blas_threads():
        return run_as_worker(compute_block)
