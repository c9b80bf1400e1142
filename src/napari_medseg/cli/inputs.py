"""The inputs of a batch: their files, channels and output directory names."""

import hashlib
import itertools
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from .. import io, reports
from ..core.errors import InputError


@dataclass(frozen=True)
class BatchInput:
    paths: tuple[Path, ...]
    """The main file, and then any others that the job reads together with it."""
    directory_name: str
    """The subdirectory of the output. Empty for a single input, which writes to the output itself."""


def create_inputs(path_groups: Sequence[Sequence[Path]]) -> list[BatchInput]:
    names = create_directory_names([paths[0] for paths in path_groups]) if len(path_groups) > 1 else [""]
    return [BatchInput(tuple(paths), name) for paths, name in zip(path_groups, names, strict=True)]


def create_bids_inputs(directory: Path, all_channels: bool) -> list[BatchInput]:
    scans = io.find_bids_scans(directory)
    return [BatchInput(tuple(scan.paths if all_channels else scan.paths[:1]), scan.name) for scan in scans]


def list_channel_paths(path: Path, substitutions: Iterable[str] | None) -> list[Path]:
    """Return `path`, and for each OLD=NEW its sibling with OLD replaced by NEW in the name."""
    paths = [path]
    for substitution in substitutions or ():
        old, separator, new = substitution.partition("=")
        if not (old and separator) or old == new or Path(new).name != new:
            raise InputError(f"--extra-channel={substitution!r}; give two parts of file names, such as T1=T2.")
        if old not in path.name:
            raise InputError(f"--extra-channel={substitution!r}, but the name of {path} lacks {old!r}; correct it.")
        paths.append(path.with_name(path.name.replace(old, new)))
    return paths


def create_directory_names(input_paths: Sequence[Path]) -> list[str]:
    """Name each input by its stem. Where stems collide, prefix their parent directories, or else an index."""
    paths = [Path(os.path.normpath(path.absolute())) for path in input_paths]
    # Leading dots would hide the directory, or name the parent. Windows drops trailing dots and spaces.
    names = [io.get_stem(path).strip(". ") or "input" for path in paths]
    if _has_duplicates(names):
        levels = zip(*(path.parent.parts for path in paths), strict=False)
        shared_depth = len(list(itertools.takewhile(lambda parts: len(set(parts)) == 1, levels)))
        start = max(shared_depth, 1)  # never the drive
        names = ["_".join([*path.parent.parts[start:], name]) for path, name in zip(paths, names, strict=True)]
    if _has_duplicates([reports.SUMMARY, reports.PAGE, *names]):
        return [f"{number}_{name}" for number, name in enumerate(names, 1)]
    return names


def _has_duplicates(names: Sequence[str]) -> bool:
    return len({name.casefold() for name in names}) < len(names)


def list_source_files(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` with their companion files. An unreadable path stands alone; its own job reports the error."""
    files = []
    for path in dict.fromkeys(paths):
        try:
            files += io.list_source_files(path)
        except InputError:
            files.append(path)
    return files


def compute_fingerprint(files: Iterable[Path]) -> str:
    """Hash the names, sizes and modification times of files, or of the entries of directories."""
    entries = [entry for path in files for entry in (sorted(path.iterdir()) if path.is_dir() else [path])]
    attributes = [(entry.name, entry.stat().st_size, entry.stat().st_mtime_ns) for entry in entries if entry.exists()]
    return hashlib.sha256(ascii(attributes).encode()).hexdigest()[:16]
