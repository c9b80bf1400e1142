"""Opening an image, whatever its format."""

import os
import warnings
from pathlib import Path
from typing import Any

from ..core.errors import InputError
from ..core.image import Image
from .errors import translate_read_errors
from .registry import ImageLoaders, PathLike, detect_format, get_stem, resolve_existing_path
lazy from .formats.itk import from_simpleitk
lazy from .formats.nifti import from_nibabel

_MAX_LISTED_COUNT = 20


def read(source: PathLike | Any, *, series: str | int | None = None) -> Image:
    """Open an image.

    Parameters
    ----------
    source
        A file, a directory of DICOM files or of 2D images, or a nibabel or SimpleITK image.
    series
        Which image to open, where `source` holds several: its name in `read_all`, or enough words of that name to
        distinguish it, such as a DICOM series number.

    Returns
    -------
    Image
        In memory if it is small, and otherwise lazy. The array keeps the file's voxel order, slowest axis first, and
        the affine maps to (superior, posterior, left).
    """
    if not isinstance(source, str | os.PathLike):
        return _convert_library_image(source)
    path = resolve_existing_path(source)
    loaders = _create_loaders(path)
    with translate_read_errors(path):
        return loaders[_select_name(path, list(loaders), series)]()


def read_all(path: PathLike) -> dict[str, Image]:
    """Open every image in a file or directory.

    Returns
    -------
    dict
        The images by name. A name takes nothing about the patient from a header. An image that cannot be read is
        omitted with a warning that says why, unless none can be read.
    """
    path = resolve_existing_path(path)
    images = {}
    errors = []
    for name, load_image in _create_loaders(path).items():
        try:
            with translate_read_errors(path):
                images[name] = load_image()
        except InputError as error:
            errors.append(error)
    if not images:
        raise errors[0]
    for skipped_error in errors:
        warnings.warn(str(skipped_error), stacklevel=2)
    return images


def list_source_files(path: PathLike) -> list[Path]:
    """List `path` and the other files that reading it uses, such as the values beside a detached header."""
    path = Path(path).expanduser().absolute()
    try:
        with translate_read_errors(path):
            list_files = getattr(detect_format(path).module, "list_source_files", None)
            return list(dict.fromkeys([path, *(list_files(path) if list_files else ())]))
    except InputError:  # not an image, or one that reading will refuse
        return [path]


def _create_loaders(path: Path) -> ImageLoaders:
    with translate_read_errors(path):
        content: Image | ImageLoaders = detect_format(path).module.read(path)
    if isinstance(content, Image):
        return {get_stem(path): lambda: content}
    if not content:
        raise InputError(f"{path} holds no image; choose another file.")
    return content


def _select_name(path: Path, names: list[str], series: str | int | None) -> str:
    if (exact_name := get_stem(path) if series is None else str(series)) in names:
        return exact_name
    words = set() if series is None else set(str(series).lower().split())
    matches = [name for name in names if words <= set(name.lower().split())]
    if len(matches) == 1:
        return matches[0]
    choices = matches or names
    listing = ", ".join(map(repr, choices[:_MAX_LISTED_COUNT])) + " and more" * (len(choices) > _MAX_LISTED_COUNT)
    summary = f"{len(matches) or 'no'} images" + ("" if series is None else f" that match series={series!r}")
    raise InputError(f"{path} holds {summary}; pick one with --series NAME (series=NAME), from {listing}.")


def _convert_library_image(source: Any) -> Image:
    if hasattr(source, "dataobj"):
        return from_nibabel(source)
    if hasattr(source, "GetDirection"):
        return from_simpleitk(source)
    raise InputError(
        f"source is a {type(source).__name__}; give a path, or a nibabel or SimpleITK image. "
        "An array goes into napari_medseg.Image."
    )
