"""The images that the rows of a particle table name, as one stack."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.blocks.arrays import RegionArray
from ....core.blocks.regions import Region, compute_block_shape, create_regular_chunks
from ....core.errors import InputError
from ....core.progress import report_progress
from ... import gzipped
from ...errors import translate_read_errors
from ...raw import RawLayout, create_truncation_error
from ...stores import FileFingerprint
from .. import mrc


class ParticleArray(RegionArray):
    """Row i is image `image_numbers[i]`, counted from 1, of the MRC file `paths[file_indices[i]]`.

    Number 0 is the whole file. A file is open only while it is read, as there may be more of them than a process can
    hold.
    """

    def __init__(
        self, paths: Sequence[Path], file_indices: NDArray[np.integer], image_numbers: NDArray[np.integer]
    ) -> None:
        max_numbers = np.zeros(len(paths), np.int64)
        np.maximum.at(max_numbers, file_indices, image_numbers)
        self._layouts: list[RawLayout] = []
        for path, max_number in zip(paths, max_numbers.tolist(), strict=True):
            report_progress("Finding particles", len(self._layouts) / len(paths))
            self._layouts.append(_read_stack_layout(path, max_number))
        first = self._layouts[0]
        if other := next((layout for layout in self._layouts if layout.shape[1:] != first.shape[1:]), None):
            raise InputError(
                f"The images of {first.path} have the shape {first.shape[1:]} and those of {other.path} "
                f"{other.shape[1:]}; extract them at one size, or split the table."
            )
        self._fingerprints = [FileFingerprint(path) for path in paths]
        self._file_indices = file_indices.astype(np.int32)
        self._image_indices = np.maximum(image_numbers - 1, 0).astype(np.int32)
        shape = (len(file_indices), *first.shape[1:])
        dtype = np.result_type(*{layout.dtype for layout in self._layouts})
        super().__init__(shape, dtype, create_regular_chunks(shape, compute_block_shape(shape, (1, *shape[1:]))))

    def read(self, region: Region) -> NDArray[Any]:
        file_indices = self._file_indices[region[0]]
        image_indices = self._image_indices[region[0]]
        images = np.empty((len(file_indices), *self.shape[1:]), self.dtype)
        # Consecutive images of one file are read with one call.
        starts = np.flatnonzero(np.r_[True, (np.diff(file_indices) != 0) | (np.diff(image_indices) != 1)])
        batches_by_file = defaultdict(list)
        for start, batch in zip(starts, np.split(images, starts[1:]), strict=True):
            batches_by_file[file_indices[start]].append((int(image_indices[start]), batch))
        for file_index, batches in batches_by_file.items():
            self._fingerprints[file_index].check()
            _fill_batches(self._layouts[file_index], sorted(batches, key=lambda pair: pair[0]))
        return images[:, *region[1:]]

    def has_same_rows(self, other: ParticleArray) -> bool:
        """Whether both arrays read the same images of the same files, none of which has changed."""
        for fingerprint in self._fingerprints + other._fingerprints:
            fingerprint.check()
        return (
            self._layouts == other._layouts
            and np.array_equal(self._file_indices, other._file_indices)
            and np.array_equal(self._image_indices, other._image_indices)
        )


def read_layout(path: Path) -> RawLayout:
    """Read the position and shape of the values in an MRC file, and check that the file holds them."""
    with translate_read_errors(path):
        layout = mrc.get_layout(path, mrc.read_header(path))
    layout.check()
    return layout


def _read_stack_layout(path: Path, max_number: int) -> RawLayout:
    layout = read_layout(path)
    if max_number:
        shape = (1, *layout.shape) if len(layout.shape) == 2 else layout.shape
    else:
        shape = (1, *layout.shape[layout.shape[0] == 1 :])
    if max_number > shape[0]:
        raise InputError(f"A row names image {max_number} of {path}, which holds {shape[0]}; correct the table.")
    return replace(layout, shape=shape)


def _fill_batches(layout: RawLayout, batches: list[tuple[int, NDArray[Any]]]) -> None:
    """Fill each array with the images that start at its index."""
    image_bytes = math.prod(layout.shape[1:]) * layout.stored.itemsize
    with gzipped.open_binary(layout.path) as file:
        for index, images in batches:
            stored = images if images.dtype == layout.stored == layout.dtype else np.empty(images.shape, layout.stored)
            file.seek(layout.offset + index * image_bytes)
            if file.readinto(stored.reshape(-1).view(np.uint8)) < stored.nbytes:  # type: ignore[attr-defined]
                raise create_truncation_error(layout.path, layout.end)
            if stored is not images:
                images[:] = layout.decode(stored)
