"""Writing a particle table that resolves to the images that it was written for."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ....core.blocks.arrays import get_chunks, read_region
from ....core.blocks.computed import ComputedArray
from ....core.blocks.regions import Region, compute_block_shape, create_regular_chunks, list_block_regions
from ....core.blocks.tasks import BlockInput
from ....core.errors import InputError
from ....core.image import Image
from ....core.progress import report_progress
from ...block_writer import BlockWriter
from ...gzipped import is_gzipped
from ...raw import RawArray
from ...registry import get_stem, get_suffix
from .image_names import IMAGE_NAME, ImageNames, parse_image_names
from .optics import complete_optics
from .particle_array import ParticleArray, read_layout
from .reading import STACK_PATHS
from .stack_paths import (
    StackRecord,
    create_record,
    create_records,
    find_project_directory,
    open_stack,
    resolve_stack_paths,
)
from .text import write_blocks

_RECORDS = "stack_records"
"""The key in the particle table's `attrs` that passes its `StackRecord` list to `create_writer`."""
_COMPARED_VOXEL_COUNT = 2**23


def plan_output_files(path: Path, image: Image) -> dict[Path, Image]:
    """Return the images to write by path: the table, and a stack beside it if no file holds the images yet.

    An existing stack is never replaced, since the user did not name it and other tables may refer to it.
    """
    if image.ndim == 3 and not image.axes:
        image = image.replace(affine=np.diag([*image.spacing[1:], 1]), axes=("image",))
    if len(image.axes) != 1:
        raise InputError(f"A STAR file lists a stack, and image.shape={image.shape}; write MRC instead.")
    image_count = image.shape[0]
    table = complete_optics(image.table or {"particles": pd.DataFrame(index=range(image_count))}, image)
    particles = table["particles"]
    if len(particles) != image_count:
        raise InputError(f"image.table has {len(particles)} rows for {image_count} images; give one row an image.")
    files = {}
    if (original := _find_original_stacks(path, image, particles)) is not None:
        column, records = _refer_to_stacks(path, particles, *original)
    else:
        stack_path = _get_source_stack(image) or _select_companion_path(path, image)
        if not stack_path.exists():
            files[stack_path] = _create_companion_image(image)
        name = _format_stack_name(path, stack_path)
        column = ImageNames([name], np.zeros(image_count, np.intp), np.arange(image_count) + 1).format_column()
        records = [create_record(path, name, stack_path, image_count, image.source)]
    particles = particles.assign(**{IMAGE_NAME: pd.Series(column, particles.index, object)})
    particles.attrs[_RECORDS] = records
    return files | {path: image.replace(table=table | {"particles": particles})}


def create_writer(path: Path, _suffix: str, image: Image, _block_shape: tuple[int, ...]) -> BlockWriter:
    table = image.table or {}
    comments = [record.format_comment() for record in table["particles"].attrs[_RECORDS]]
    return BlockWriter(None, lambda _: write_blocks(path, table, comments))


def _find_original_stacks(path: Path, image: Image, particles: pd.DataFrame) -> tuple[ImageNames, list[Path]] | None:
    """Return the names and paths of the stacks that the table came with, if they still hold these images."""
    if IMAGE_NAME not in particles:
        return None
    try:
        names = parse_image_names(particles[IMAGE_NAME].tolist(), path)
        known_paths = particles.attrs.get(STACK_PATHS, {})
        if all(name in known_paths for name in names.file_names):
            paths = [Path(known_paths[name]) for name in names.file_names]
        else:
            paths = resolve_stack_paths(path, names)
        stack = ParticleArray(paths, names.file_indices, names.image_numbers)
    except InputError:
        return None
    is_readable_by_relion = not any(map(is_gzipped, paths))
    return (names, paths) if is_readable_by_relion and _has_same_images(stack, image) else None


def _refer_to_stacks(
    path: Path, particles: pd.DataFrame, names: ImageNames, stack_paths: Sequence[Path]
) -> tuple[Any, list[StackRecord]]:
    """Return the names and the records. Names are kept if they resolve to the same files from the new directory."""
    is_unchanged = _resolves_to(path, names, stack_paths)
    if not is_unchanged:
        names = replace(names, file_names=[_format_stack_name(path, stack_path) for stack_path in stack_paths])
    if is_unchanged and all(name.endswith(".mrcs") for name in names.file_names):
        column = [name.replace("\\", "/") for name in particles[IMAGE_NAME].tolist()]
    else:
        column = names.format_column()
    return column, create_records(path, names, stack_paths)


def _resolves_to(path: Path, names: ImageNames, stack_paths: Sequence[Path]) -> bool:
    """Whether the nearest directory from which the first name resolves leads to `stack_paths`, as RELION would."""
    project_directory = find_project_directory(path)
    directories = path.parents if project_directory is None else [project_directory]
    directory = next((directory for directory in directories if (directory / names.file_names[0]).is_file()), None)
    return directory is not None and all(
        os.path.realpath(directory / name) == os.path.realpath(stack_path)
        for name, stack_path in zip(names.file_names, stack_paths, strict=True)
    )


def _format_stack_name(path: Path, stack_path: Path) -> str:
    """Return the path from the RELION project, or else from the table's directory. Any other stack is absolute."""
    directory = find_project_directory(path) or path.parent
    return (stack_path.relative_to(directory) if stack_path.is_relative_to(directory) else stack_path).as_posix()


def _get_source_stack(image: Image) -> Path | None:
    """Return the stack file of a lazy image, which is too large to copy without need."""
    source = image.source
    if isinstance(source, RawArray) and get_suffix(source.layout.path) == ".mrcs":
        source.fingerprint.check()
        return source.layout.path
    return None


def _create_companion_image(image: Image) -> Image:
    """A table has no orientation, which the MRC writer would apply, and RELION 3.1 reads no float16."""
    data = image.source
    if image.dtype == np.float16:
        data = ComputedArray(
            _to_float32, BlockInput(data), shape=image.shape, dtype=np.float32, chunks=get_chunks(data)
        )
    return image.replace(data=data, affine=np.diag([*image.spacing, 1]))


def _to_float32(_region: Region, block: NDArray[Any]) -> NDArray[np.float32]:
    return block.astype(np.float32)


def _select_companion_path(path: Path, image: Image) -> Path:
    """Return the first of <stem>.mrcs, <stem>_2.mrcs, ... that is unused or holds exactly these images."""
    for stack_path in _list_companion_paths(path):
        if not os.path.lexists(stack_path):
            break
        try:
            if _has_same_images(open_stack(stack_path, read_layout(stack_path).shape[0]), image):
                break
        except InputError:
            continue
    return stack_path


def _list_companion_paths(path: Path) -> Iterator[Path]:
    yield path.with_name(f"{get_stem(path)}.mrcs")
    for number in itertools.count(2):
        yield path.with_name(f"{get_stem(path)}_{number}.mrcs")


def _has_same_images(stack: ParticleArray, image: Image) -> bool:
    """Compare every value, since one image of a lazy stack may have been edited."""
    if stack.shape != image.shape:
        return False
    if isinstance(image.source, ParticleArray) and stack.has_same_rows(image.source):
        return True
    block_shape = compute_block_shape(stack.shape, (1, *stack.shape[1:]), _COMPARED_VOXEL_COUNT)
    for region in list_block_regions(create_regular_chunks(stack.shape, block_shape)):
        report_progress("Comparing with the stack on disk", region[0].start / stack.shape[0])
        stored = stack.read(region)
        values = read_region(image.source, region)
        if not (
            np.array_equal(stored, values) or np.array_equal(stored, values, equal_nan=True)
        ):  # the first is faster
            return False
    return True
