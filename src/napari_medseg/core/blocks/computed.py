"""Result arrays: a fitted model applied to whichever region is requested."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..blas import limit_blas_threads
from ..progress import report_progress
from ..threads import is_worker_context, run_as_worker
from .arrays import Array, RegionArray, is_dask_backed, is_lazy, read_region
from .regions import ChunkGrid, Chunks, Region, get_region_shape, get_relative_region, intersect_regions
from .tasks import BlockInput, build_block_graph, map_regions


class ComputedArray(RegionArray):
    """An array whose values in any region are `function(region, *input_blocks)`, computed on demand.

    A region never crosses a block boundary, but may be any part of a block, down to one voxel: the values must not
    depend on the division into regions. `function` must be picklable, as for `map_regions`.
    """

    def __init__(
        self,
        function: Callable[..., NDArray[Any]],
        *inputs: BlockInput,
        shape: tuple[int, ...],
        dtype: DTypeLike,
        chunks: Chunks | None = None,
        lazy: bool = False,
        stage: str = "Computing",
    ) -> None:
        super().__init__(shape, dtype, chunks)
        self._function = function
        self._inputs = inputs
        self._stage = stage
        self.lazy = lazy or any(is_lazy(source.array) for source in inputs)
        self.is_dask_backed = any(is_dask_backed(source.array) for source in inputs)

    def read(self, region: Region) -> NDArray[Any]:
        chunks = ChunkGrid(self.chunk_sizes).find_intersecting_chunks(region)
        subregions = [intersect_regions(region, chunk_region) for _, chunk_region in chunks]
        if len(subregions) == 1:
            with limit_blas_threads():
                return run_as_worker(self._compute_block, region)
        values = np.empty(get_region_shape(region), self.dtype)

        def fill_subregion(subregion: Region) -> None:
            values[get_relative_region(subregion, region)] = self._compute_block(subregion)

        if is_worker_context():  # building a graph for the few subregions of a halo takes longer than they do
            for subregion in subregions:
                report_progress(self._stage)
                fill_subregion(subregion)
        else:
            map_regions(fill_subregion, subregions, stage=self._stage, local_only=True)
        return values

    def _compute_block(self, region: Region) -> NDArray[Any]:
        input_blocks = (read_region(source.array, source.get_input_region(region)) for source in self._inputs)
        return self._function(region, *input_blocks)

    @cached_property
    def as_dask(self) -> Array:
        if not self.is_dask_backed:
            return super().as_dask
        return build_block_graph(self._function, self._inputs).to_dask_array(self.name, self.chunk_sizes, self.dtype)
