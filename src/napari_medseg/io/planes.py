"""An array whose planes are in files that can only be decoded completely."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core.blocks.arrays import RegionArray
from ..core.blocks.regions import Region, compute_block_shape, create_regular_chunks, get_region_shape
from ..core.errors import InputError
from .errors import translate_read_errors
from .stores import FileFingerprint


class PlaneArray(RegionArray):
    """An array of shape `(*outer_shape, *plane_shape)`.

    Parameters
    ----------
    decode
        Returns all planes of one file, shape (plane_count, *plane_shape).
    plane_sources
        For each plane in C order, its file and its index in that file.
    """

    def __init__(
        self,
        decode: Callable[[Path], NDArray[Any]],
        plane_sources: Sequence[tuple[Path, int]],
        outer_shape: tuple[int, ...],
        plane_shape: tuple[int, ...],
        dtype: DTypeLike,
    ) -> None:
        self._decode = decode
        self._plane_sources = plane_sources
        self._source_indices = np.arange(len(plane_sources)).reshape(outer_shape)
        self._fingerprints = {path: FileFingerprint(path) for path in {path for path, _ in plane_sources}}
        planes_per_file = -(-len(plane_sources) // len(self._fingerprints))
        self.chunks = (*compute_block_shape(outer_shape, voxel_count=planes_per_file), *plane_shape)
        shape = (*outer_shape, *plane_shape)
        super().__init__(shape, dtype, create_regular_chunks(shape, compute_block_shape(shape, self.chunks)))

    def read(self, region: Region) -> NDArray[Any]:
        outer_rank = self._source_indices.ndim
        source_indices = self._source_indices[region[:outer_rank]].ravel().tolist()
        plane_region = region[outer_rank:]
        requests_by_path = defaultdict(list)
        for output_index, source_index in enumerate(source_indices):
            path, plane_index = self._plane_sources[source_index]
            requests_by_path[path].append((output_index, plane_index))
        values = np.empty((len(source_indices), *get_region_shape(plane_region)), self.dtype)
        for path, requests in requests_by_path.items():
            planes = self._decode_file(path)
            for output_index, plane_index in requests:
                values[output_index] = planes[plane_index][plane_region]
        return values.reshape(get_region_shape(region))

    def _decode_file(self, path: Path) -> NDArray[Any]:
        self._fingerprints[path].check()
        with translate_read_errors(path):
            planes = self._decode(path)
        plane_shape = self.shape[self._source_indices.ndim :]
        if planes.shape[1:] != plane_shape or not np.can_cast(planes.dtype, self.dtype):
            raise InputError(
                f"{path} is {planes.dtype.name} of shape {planes.shape[1:]}, and the first file of its stack is "
                f"{self.dtype.name} of shape {plane_shape}; move it to another directory."
            )
        return planes
