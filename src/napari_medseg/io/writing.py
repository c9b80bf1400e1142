"""Writing images block by block, whatever their format."""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.block_axes import drop_unchunked_axes, get_image_region, restore_unchunked_axes
from ..core.blocks.arrays import Array, get_chunks
from ..core.blocks.regions import Region, compute_block_shape, create_regular_chunks, list_block_regions
from ..core.blocks.tasks import BlockInput, map_regions
from ..core.errors import InputError
from ..core.image import Image, as_image
from ..core.progress import report_progress
from ..core.threads import map_parallel
from .atomic import write_atomically
from .block_writer import BlockWriter, WriteBlock
from .dtypes import ScaledIntegers
from .gzipped import is_gzipped
from .raw import compute_io_block_shape
from .registry import NIFTI, OME_ZARR, STAR, PathLike, get_output_format, get_suffix

_STAGE = "Writing"
_MAX_TASK_BYTES = 48 * 2**20
_MAX_TASK_VOXELS = 2**22
_MIN_TASK_VOXELS = 2**18
_TARGET_TASK_COUNT = 32
"""Two tasks for each of 16 cores. It is fixed, so that the bytes of a compressed file do not depend on the machine."""


@dataclass(frozen=True)
class OutputFile:
    path: Path
    image: Image
    writer_options: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments of the format's `create_writer`."""

    def create_writer(self, temporary_path: Path, grid_block_shape: tuple[int, ...]) -> BlockWriter:
        block_shape = restore_unchunked_axes(self.image.axes, grid_block_shape, self.image.shape)
        writer: BlockWriter = get_output_format(self.path).module.create_writer(
            temporary_path, get_suffix(self.path), self.image, block_shape, **self.writer_options
        )
        return writer


def write(path: PathLike, image: Image | Array, *, overwrite: bool = False) -> None:
    """Write an image. The file appears complete or not at all.

    Parameters
    ----------
    path
        Its suffix selects the format. Missing parent directories are created.
    image
        A lazy image is computed and written block by block.
    overwrite
        Replace an existing file, and keep its permissions.
    """
    write_many({path: image}, overwrite=overwrite)


def write_many[Key: PathLike](images: Mapping[Key, Image | Array], *, overwrite: bool = False) -> None:
    """Write several results of one job in one pass over their input. None appears until all are complete.

    Parameters
    ----------
    images
        By path. Lazy images are computed and written on the active dask cluster, whose workers must see the same
        directories.
    overwrite
        Replace existing files, and keep their permissions.
    """
    write_with_callback(images, None, overwrite=overwrite)


def write_with_callback[Key: PathLike, Result](
    images: Mapping[Key, Image | Array],
    block_callback: Callable[..., Result] | None,
    *,
    overwrite: bool = False,
    scalings: Mapping[Key, ScaledIntegers] | None = None,
) -> list[Result]:
    """Do `write_many`, and return `block_callback(region, *blocks)` for each region of the images that share a grid.

    `scalings` names the images to store as scaled integers. It applies to NIfTI, whose scale factor all programs read.
    """
    files = []
    for key, image in images.items():
        path = Path(key).expanduser().absolute()
        output_format = get_output_format(path)
        if output_format is STAR:
            files += [OutputFile(*item) for item in STAR.module.plan_output_files(path, as_image(image)).items()]
        elif output_format is NIFTI and scalings and key in scalings:
            files.append(OutputFile(path, as_image(image), {"scaling": scalings[key]}))
        else:
            files.append(OutputFile(path, as_image(image)))
    return write_files(files, block_callback, overwrite=overwrite)


def write_files[Result](
    files: Sequence[OutputFile], block_callback: Callable[..., Result] | None = None, *, overwrite: bool = False
) -> list[Result]:
    if len({file.path.resolve() for file in files}) < len(files):
        raise InputError(f"Two outputs have one path among {', '.join(str(file.path) for file in files)}; rename one.")
    files_by_grid = defaultdict(list)
    for file in files:
        files_by_grid[drop_unchunked_axes(file.image.axes, file.image.shape)].append(file)
    callback_results = []
    with ExitStack() as stack:
        staging_paths = {
            file.path: stack.enter_context(write_atomically(file.path, overwrite=overwrite)) for file in files
        }
        # Without a suffix, what a killed process leaves behind is not mistaken for an image.
        temporary_paths = {path: staging_path.with_name("incomplete") for path, staging_path in staging_paths.items()}
        for grid_shape, grid_files in files_by_grid.items():
            block_shape = _select_block_shape(grid_shape, grid_files)
            callback_results += _write_blocks(
                list_block_regions(create_regular_chunks(grid_shape, block_shape)),
                [file.image for file in grid_files],
                [file.create_writer(temporary_paths[file.path], block_shape) for file in grid_files],
                block_callback,
            )
        for path, temporary_path in temporary_paths.items():
            temporary_path.rename(staging_paths[path])
    return callback_results


def _select_block_shape(grid_shape: tuple[int, ...], files: list[OutputFile]) -> tuple[int, ...]:
    """Choose what one task writes: complete blocks of the source where they fit in memory, in long rows."""
    voxel_count = math.prod(grid_shape)
    bytes_per_voxel = sum(file.image.dtype.itemsize * math.prod(file.image.shape) // voxel_count for file in files)
    max_voxel_count = max(min(_MAX_TASK_VOXELS, _MAX_TASK_BYTES // bytes_per_voxel), 1)
    computed = next((file.image for file in files if not isinstance(file.image.source, np.ndarray)), None)
    has_chunked_output = any(get_output_format(file.path) is OME_ZARR for file in files)
    if computed is not None:
        chunk_shape = list(map(max, drop_unchunked_axes(computed.axes, get_chunks(computed.source))))
    elif has_chunked_output:
        chunk_shape = list(compute_io_block_shape(grid_shape))
    else:
        chunk_shape = [1] * len(grid_shape)  # contiguous blocks are written without a copy
    while math.prod(chunk_shape) > 2 * max_voxel_count:
        axis = next(axis for axis, length in enumerate(chunk_shape) if length * 8 >= max(chunk_shape) and length > 1)
        chunk_shape[axis] = -(-chunk_shape[axis] // 2)
    # Small tasks balance the load of computing and compressing. A plain copy, or a store's chunks, need large ones.
    if not has_chunked_output and (computed is not None or any(is_gzipped(file.path) for file in files)):
        max_voxel_count = min(max(voxel_count // _TARGET_TASK_COUNT, _MIN_TASK_VOXELS), max_voxel_count)
    return compute_block_shape(grid_shape, chunk_shape, max_voxel_count)


def _write_blocks[Result](
    regions: list[Region], images: list[Image], writers: list[BlockWriter], block_callback: Callable[..., Result] | None
) -> list[Result]:
    needed = [
        (image, writer) for image, writer in zip(images, writers, strict=True) if writer.write_block or block_callback
    ]
    inputs = [BlockInput(image.source, partial(get_image_region, image.axes, image.shape)) for image, _ in needed]
    targets = [(writer.write_block, partial(get_image_region, image.axes, image.shape)) for image, writer in needed]
    write_region = partial(_write_region, targets, block_callback)

    def write_from_memory(index: int) -> tuple[Any, list[Any]]:
        report_progress(_STAGE, index / len(regions))
        region = regions[index]
        return write_region(region, *(source.array[source.get_input_region(region)] for source in inputs))

    if all(isinstance(source.array, np.ndarray) for source in inputs):
        results = map_parallel(write_from_memory, range(len(regions)))
    else:
        results = map_regions(write_region, regions, *inputs, stage=_STAGE)
    results_by_writer = zip(*(block_results for _, block_results in results), strict=True)
    for writer in writers:
        writer.finalize(next(results_by_writer) if writer.write_block else ())
    return [callback_result for callback_result, _ in results]


def _write_region(
    targets: Sequence[tuple[WriteBlock | None, Callable[[Region], Region]]],
    block_callback: Callable[..., Any] | None,
    region: Region,
    *blocks: NDArray[Any],
) -> tuple[Any, list[Any]]:
    block_results = [
        write_block(get_region(region), block)
        for (write_block, get_region), block in zip(targets, blocks, strict=True)
        if write_block
    ]
    return block_callback and block_callback(region, *blocks), block_results
