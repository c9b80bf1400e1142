"""Atomic outputs: a file appears complete or not at all, and only what the caller named is replaced."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from ..core.errors import InputError
from .registry import OME_ZARR, PathLike, is_zarr

_FILE_MANAGER_CACHES = {".DS_Store", "Thumbs.db", "desktop.ini"}
_MAX_LISTED_COUNT = 3


def check_output_path(path: PathLike, *, overwrite: bool = False) -> None:
    """Raise the `InputError` that `write_atomically` would raise for `path`, before a long job starts."""
    path = Path(path)
    if path.is_dir() and (unrelated_paths := _list_unrelated_entries(path)):
        names = ", ".join(entry.relative_to(path).as_posix() for entry in unrelated_paths[:_MAX_LISTED_COUNT])
        raise InputError(
            f"{path} is a directory with other content ({names}), which is never replaced; "
            "choose a new name, or move that content."
        )
    is_empty_directory = path.is_dir() and not is_zarr(path)
    if os.path.lexists(path) and not is_empty_directory and not overwrite:
        raise InputError(f"{path} exists; choose a new name, or allow replacing it with --overwrite (overwrite=True).")


@contextmanager
def write_atomically(path: PathLike, *, overwrite: bool = False) -> Iterator[Path]:
    """Yield a staging path at which to create a file or directory, and move that to `path` on success.

    The staging path has the name of `path`, in a hidden sibling directory. Missing parents are created. The new output
    takes the permissions of the one that it replaces. An `OSError` becomes an `InputError`.
    """
    path = Path(path).absolute()
    try:
        check_output_path(path, overwrite=overwrite)
        staging_path = _create_staging_directory(path.parent) / path.name
        try:
            yield staging_path
            check_output_path(path, overwrite=overwrite)
            _replace_output(staging_path, path)
        finally:
            shutil.rmtree(staging_path.parent, ignore_errors=True)
    except OSError as error:
        raise InputError(
            f"{path} could not be written ({error.strerror or error}); choose a writable directory with free space."
        ) from error


def remove_output(path: PathLike) -> None:
    """Delete an output file or OME-Zarr image, if it exists. Other content of an OME-Zarr directory stays."""
    path = Path(path)
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
    elif is_zarr(path):
        for entry in OME_ZARR.module.list_image_entries(path):
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            else:
                entry.unlink()
        for directory, _, _ in path.walk(top_down=False):
            with suppress(OSError):  # not empty
                directory.rmdir()


def _list_unrelated_entries(directory: Path) -> list[Path]:
    """List what `directory` holds besides one Zarr image, such as nested labels or the user's own files."""
    image_entries = set(OME_ZARR.module.list_image_entries(directory) if is_zarr(directory) else ())
    parents = {parent for entry in image_entries for parent in entry.parents if parent.is_relative_to(directory)}
    entries = {entry for parent in parents | {directory} for entry in parent.iterdir()}
    return sorted(entry for entry in entries - image_entries - parents if entry.name not in _FILE_MANAGER_CACHES)


def _create_staging_directory(parent: Path) -> Path:
    # On Windows, tempfile.mkdtemp sets an owner-only access list, which the outputs would inherit and keep.
    directory = parent / f".{uuid4().hex[:12]}.partial"
    directory.mkdir(parents=True)
    with suppress(OSError):  # some file systems have no modes
        directory.chmod(stat.S_IMODE(directory.stat().st_mode) & ~(stat.S_IRWXG | stat.S_IRWXO))
    return directory


def _replace_output(staging_path: Path, path: Path) -> None:
    if path.exists() and path.is_dir() == staging_path.is_dir():
        _copy_permissions(path, staging_path)
    if not path.exists() or (staging_path.is_file() and path.is_file()):
        staging_path.replace(path)
        return
    # No system replaces a directory in one step, so the old one is renamed, and restored after a failure.
    backup_path = staging_path.with_name(f"{staging_path.name}~")
    try:
        path.rename(backup_path)
        staging_path.rename(path)
    finally:
        if not path.exists():
            backup_path.rename(path)


def _copy_permissions(source: Path, target: Path) -> None:
    status = source.stat()
    if status.st_gid != target.stat().st_gid:
        with suppress(PermissionError):  # only a member may assign a group
            shutil.chown(target, group=status.st_gid)
    if status.st_mode != target.stat().st_mode:
        shutil.copymode(source, target)
