"""Reading a particle table with its images."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ....core.errors import InputError
from ....core.image import Image
from ....stacks import get_pixel_sizes
from ... import stores
from .. import mrc
from .image_names import IMAGE_NAME, ImageNames, parse_image_names
from .particle_array import ParticleArray
from .stack_paths import read_records, resolve_stack_paths
from .text import read_blocks

STACK_PATHS = "stack_paths"
"""The key in the particle table's `attrs` of the file that each stack name stood for when the table was read."""


def read(path: Path) -> Image:
    return create_particle_image(*_read_table(path))


def list_source_files(path: Path) -> list[Path]:
    return [path, *_read_table(path)[2]]


def _read_table(path: Path) -> tuple[dict[str, Any], ImageNames, list[Path]]:
    blocks = read_blocks(path)
    block_names = [name for name, block in blocks.items() if IMAGE_NAME in block]
    if len(block_names) > 1 and "particles" not in block_names:
        raise InputError(f"{path} names images in {len(block_names)} blocks; join them into one named data_particles.")
    main_name = "particles" if "particles" in block_names else next(iter(block_names), None)
    if main_name is None or len(blocks[main_name]) == 0:
        raise InputError(f"{path} has no rows with an _{IMAGE_NAME}; give a STAR file of extracted particles.")
    table = {"particles" if name == main_name else name: block for name, block in blocks.items()}
    for name in table.keys() & {"particles", "optics"}:
        if isinstance(table[name], dict):  # RELION reads single values as a table of one row
            table[name] = pd.DataFrame([table[name]])
    names = parse_image_names(table["particles"][IMAGE_NAME].tolist(), path)
    return table, names, resolve_stack_paths(path, names, read_records(path))


def create_particle_image(table: dict[str, Any], names: ImageNames, paths: Sequence[Path]) -> Image:
    """Open the images of a table. With several pixel sizes, the affine has that of the first image."""
    table["particles"].attrs[STACK_PATHS] = _StackPaths(zip(names.file_names, map(str, paths), strict=True))
    stack = ParticleArray(paths, names.file_indices, names.image_numbers)
    pixel_sizes = get_pixel_sizes(table)
    pixel_size = _read_header_pixel_size(paths[0]) if pixel_sizes is None else float(pixel_sizes[0])
    return Image(
        stores.load_array(stack) if stores.is_below_lazy_threshold(stack.shape, stack.dtype) else stack,
        np.diag([pixel_size or 1.0] * (stack.ndim - 1) + [1.0]),
        axes=("image",),
        unit="angstrom" if pixel_size else None,
        table=table,
        particles=True,
    )


class _StackPaths(dict[str, str]):
    """pandas deep-copies `attrs` in every operation, which would be slow for thousands of stacks."""

    def __deepcopy__(self, memo: object) -> _StackPaths:
        return self


def _read_header_pixel_size(path: Path) -> float | None:
    header = mrc.read_header(path)
    return float(header.cella.x / header.mx) if header.cella.x > 0 and header.mx > 0 else None
