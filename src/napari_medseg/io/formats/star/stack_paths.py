"""Finding the stacks that a table names.

RELION resolves a path from the project directory, which a table does not state. So a table written here starts with
comment lines that record, for some of its stacks, the path from the table and a checksum.
"""

import itertools
import json
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from ....core.blocks.arrays import Array, read_region
from ....core.blocks.regions import create_full_region
from ....core.errors import InputError
from ...embedded_metadata import KEY
from ...registry import get_stem
from .image_names import ImageNames
from .particle_array import ParticleArray, read_layout
from .text import open_text

_PROJECT_MARKERS = ("default_pipeline.star", ".gui_projectdir")
_MAX_RECORD_COUNT = 4
_CHECKSUM_IMAGE_COUNT = 8


@dataclass(frozen=True)
class StackRecord:
    """The field names are stored in users' files."""

    name: str
    """The path in the table."""
    relative_path: str
    """The path from the table's directory."""
    image_count: int
    """The number of images that `checksum` samples. 0 for a file that is one image."""
    checksum: int

    def format_comment(self) -> str:
        # RELION looks for "data_" in every line.
        return f"{KEY} {json.dumps(asdict(self))}".replace("data_", r"data\u005f")

    def matches(self, path: Path) -> bool:
        try:
            return compute_checksum(open_stack(path, self.image_count)) == self.checksum
        except InputError:
            return False


def create_record(table_path: Path, name: str, path: Path, image_count: int, images: Array) -> StackRecord:
    """Describe the stack at `path`, whose first `image_count` images are, or are about to be, `images`."""
    relative_path = path.as_posix()
    with suppress(ValueError):  # there is no relative path between two Windows drives
        relative_path = Path(os.path.relpath(path, table_path.parent)).as_posix()
    return StackRecord(name, relative_path, image_count, compute_checksum(images))


def create_records(table_path: Path, names: ImageNames, paths: Sequence[Path]) -> list[StackRecord]:
    """Describe some of the existing stacks of a table."""
    records = []
    for index in _spread_indices(len(paths), _MAX_RECORD_COUNT):
        image_count = int(names.image_numbers[names.file_indices == index].max())
        images = open_stack(paths[index], image_count)
        records.append(create_record(table_path, names.file_names[index], paths[index], image_count, images))
    return records


def read_records(table_path: Path) -> list[StackRecord]:
    with open_text(table_path) as file:
        header = list(itertools.takewhile(lambda line: not line.lstrip().startswith("data_"), file))
    prefix = f"# {KEY} "
    return [StackRecord(**json.loads(line.removeprefix(prefix))) for line in header if line.startswith(prefix)]


def open_stack(path: Path, image_count: int) -> ParticleArray:
    """Open the first `image_count` images of a file, or with 0 the file as one image."""
    numbers = np.arange(1, image_count + 1) if image_count else np.zeros(1, np.int64)
    return ParticleArray([path], np.zeros(len(numbers), np.intp), numbers)


def compute_checksum(images: Array) -> int:
    """Compute the CRC-32 of evenly spaced images as float32, so that neither the header nor the data type counts."""
    checksum = 0
    for index in _spread_indices(images.shape[0], _CHECKSUM_IMAGE_COUNT):
        image = read_region(images, (slice(index, index + 1), *create_full_region(images.shape[1:])))
        checksum = zlib.crc32(np.ascontiguousarray(image, "<f4"), checksum)
    return checksum


def _spread_indices(length: int, max_count: int) -> list[int]:
    return sorted(set(np.linspace(0, length - 1, max_count).astype(int).tolist()))


def find_project_directory(table_path: Path) -> Path | None:
    """Return the nearest directory above a table in which RELION has been run."""
    return next(
        (parent for parent in table_path.parents if any((parent / marker).exists() for marker in _PROJECT_MARKERS)),
        None,
    )


def resolve_stack_paths(table_path: Path, names: ImageNames, records: Sequence[StackRecord] = ()) -> list[Path]:
    """Return the path of each of `names.file_names`: the first complete candidate that matches `records`."""
    file_names = list(names.file_names)
    indexed_records = [(file_names.index(record.name), record) for record in records if record.name in file_names]
    missing_name = file_names[0]
    mismatched_path = None
    for paths in _list_candidates(table_path, names, indexed_records):
        missing_index = next((index for index, path in enumerate(paths) if not os.path.isfile(path)), None)  # noqa: PTH113
        if missing_index is None:
            mismatches = [paths[index] for index, record in indexed_records if not record.matches(paths[index])]
            if not mismatches:
                return paths
            mismatched_path = mismatched_path or mismatches[0]
        elif missing_index > 0:
            missing_name = file_names[missing_index]
    if mismatched_path:
        raise InputError(
            f"{mismatched_path} does not hold the images that {table_path} was written for; restore that stack, or "
            f"accept this one by deleting the table's lines that start with '# {KEY}'."
        )
    raise InputError(
        f"{table_path} names {missing_name}, which is not in its directory or any above; put it in the project."
    )


def _list_candidates(
    table_path: Path, names: ImageNames, indexed_records: Sequence[tuple[int, StackRecord]]
) -> Iterator[list[Path]]:
    file_names = names.file_names
    if indexed_records:
        yield _relocate_paths(table_path, file_names, indexed_records[0][1])
    elif (companion_path := _find_companion_stack(table_path, names)) is not None:
        yield [companion_path]
    directories = [find_project_directory(table_path), *table_path.parents, *table_path.resolve().parents]
    for directory in dict.fromkeys(filter(None, directories)):
        yield [directory / name for name in file_names]
    # Files that were copied out of their project often lie beside the table.
    base_names = [PurePosixPath(name).name for name in file_names]
    if len(set(base_names)) == len(set(file_names)):
        yield [table_path.parent / name for name in base_names]
    yield [Path.cwd() / name for name in file_names]


def _relocate_paths(table_path: Path, file_names: Sequence[str], record: StackRecord) -> list[Path]:
    """Assume that all stacks have moved together with the table, and so lie as before relative to the recorded one."""
    directory = (table_path.parent / record.relative_path).parent
    old_directory = PurePosixPath(record.name).parent
    with suppress(ValueError):
        return [Path(os.path.normpath(directory / os.path.relpath(name, old_directory))) for name in file_names]
    return [Path(name) for name in file_names]


def _find_companion_stack(table_path: Path, names: ImageNames) -> Path | None:
    """Release 0.1 named the stack that it wrote beside a table by its absolute path, which a rename invalidates."""
    path = table_path.with_name(f"{get_stem(table_path)}.mrcs")
    named_path = Path(names.file_names[0])
    if len(names.file_names) > 1 or not named_path.is_absolute() or named_path.name != path.name or not path.is_file():
        return None
    layout = read_layout(path)
    with path.open("rb") as file:
        is_ours = KEY.encode() in file.read(layout.offset)
    return path if is_ours and np.array_equal(names.image_numbers, np.arange(layout.shape[0]) + 1) else None
