"""Detecting the format of a path. napari loads this module for every dropped file, so it imports nothing heavy."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ..core.errors import InputError
lazy from ..core.image import Image

PathLike = str | os.PathLike[str]
type ImageLoaders = dict[str, Callable[[], Image]]
"""The images of one file or directory by name, each with the function that opens it.

One that has the name of the file itself is the default.
"""


BUNDLE_SUFFIX = ".mrb"
MARKUPS_SUFFIXES = (".mrk.json", ".fcsv")


@dataclass(frozen=True)
class Format:
    """A family of files.

    Its module has these functions:

    - `read(path)` returns an `Image`, or `ImageLoaders` where a file may hold several.
    - `create_writer(path, suffix, image, block_shape)` returns a `BlockWriter`, if the format is written.
    - `list_source_files(path)` lists the files that `read` uses, if there can be several.
    """

    name: str
    module_name: str
    write_suffixes: tuple[str, ...]
    output_suffix_by_input: dict[str, str]
    """The suffixes that are not written, each with the one that results take instead."""
    package_name: str = "formats"

    @property
    def suffixes(self) -> tuple[str, ...]:
        return (*self.write_suffixes, *self.output_suffix_by_input)

    @property
    def module(self) -> ModuleType:
        return import_module(f"{__package__}.{self.package_name}.{self.module_name}")


DICOM = Format("DICOM", "dicom", (), dict.fromkeys([".dcm", ".dicom", ".ima"], ".nii.gz"))
NUMPY = Format("NumPy", "npy", (), {".npy": ".tif", ".npz": ".tif"})
OME_ZARR = Format("OME-Zarr", "omezarr", (".ome.zarr", ".zarr"), {})
RASTER_IMAGES = Format("PNG or JPEG", "raster", (), dict.fromkeys([".png", ".jpg", ".jpeg"], ".tif"))
STAR = Format("STAR", "star", (".star",), {})
TIFF = Format("TIFF", "tiff", (".tif", ".tiff", ".ome.tif", ".ome.tiff"), {})
NIFTI = Format("NIfTI", "nifti", (".nii.gz", ".nii"), {})
NRRD = Format("NRRD", "nrrd", (".nrrd",), {".nhdr": ".nrrd"})
FORMATS = (
    NIFTI,
    Format("Analyze", "analyze", (), dict.fromkeys([".hdr", ".img", ".hdr.gz", ".img.gz"], ".nii.gz")),
    Format("MGH", "mgh", (".mgz", ".mgh"), {}),
    NRRD,
    Format("3D Slicer segmentation", "slicer", (".seg.nrrd",), {}),
    Format("MetaImage", "metaimage", (".mha",), {".mhd": ".mha"}),
    Format("MRC", "mrc", (".mrc", ".mrcs", ".map", ".mrc.gz", ".mrcs.gz", ".map.gz", ".rec", ".st"), {}),
    DICOM,
    STAR,
    Format("cryoSPARC", "cryosparc", (), {".cs": ".mrcs"}),
    Format("3D Slicer bundle", "images", (), {BUNDLE_SUFFIX: ".nrrd"}, package_name="bundle"),
    OME_ZARR,
    TIFF,
    RASTER_IMAGES,
    NUMPY,
)
_FORMAT_BY_SUFFIX = {suffix: format_ for format_ in FORMATS for suffix in format_.suffixes}

READ_SUFFIXES = tuple(_FORMAT_BY_SUFFIX)
WRITE_SUFFIXES = tuple(suffix for format_ in FORMATS for suffix in format_.write_suffixes)
VIEWER_SUFFIXES = tuple(
    suffix for suffix, format_ in _FORMAT_BY_SUFFIX.items() if format_ not in (RASTER_IMAGES, NUMPY)
)
"""What napari's reader hook is offered. `is_viewer_format` decides, and also accepts directories and bare DICOM."""
TRANSFORM_SUFFIXES = (".tfm", ".txt", ".mat", ".h5")
"""ITK's transform files. A displacement field is an image, with that format's suffix."""

_INTENSITY_SUFFIXES = {".star": ".mrcs", ".seg.nrrd": ".nrrd"}


def resolve_existing_path(source: PathLike) -> Path:
    path = Path(source).expanduser().absolute()
    if not os.path.exists(path):  # noqa: PTH110  # unlike Path.exists, it never raises
        raise InputError(f"{source} does not exist; check the path.")
    return path


def get_suffix(path: PathLike) -> str:
    """Return the longest suffix of an image format that `path` ends with, in lower case, or an empty string."""
    name = Path(path).name.lower()
    return max((suffix for suffix in _FORMAT_BY_SUFFIX if name.endswith(suffix)), key=len, default="")


def get_stem(path: PathLike) -> str:
    """Return the name of a file or directory without its format's suffix: "t1" for "scans/t1.nii.gz"."""
    name = Path(os.path.abspath(path)).name  # noqa: PTH100  # gives "." a name, and follows no link
    stem = name[: len(name) - len(get_suffix(name))]
    return stem if stem.strip(". ") else name  # ".." would name the parent of an output directory


def get_output_suffix(input_path: PathLike) -> str:
    """Return the suffix for images that are computed from this input: its own, if that format can hold them."""
    format_ = detect_format(Path(input_path))
    suffix = get_suffix(input_path)
    if format_ is OME_ZARR or suffix not in format_.suffixes:
        return next(iter(format_.write_suffixes or format_.output_suffix_by_input.values()))
    return (format_.output_suffix_by_input | _INTENSITY_SUFFIXES).get(suffix, suffix)


def detect_format(path: Path) -> Format:
    """Return the format to read `path` as: by its suffix, and for directories and DICOM by what they hold."""
    if path.is_dir():
        if is_zarr(path):
            return OME_ZARR
        if next(find_dicom_files(path), None):
            return DICOM
        if find_slice_files(path):
            return RASTER_IMAGES
        raise InputError(f"The directory {path} holds no DICOM, OME-Zarr, PNG, JPEG or TIFF; name one file in it.")
    suffix = get_suffix(path)
    if suffix in ("", ".img") and is_dicom(path):
        return DICOM
    if not suffix:
        raise InputError(f"The format of {path} is not known; give DICOM, or one of {' '.join(READ_SUFFIXES)}.")
    return _FORMAT_BY_SUFFIX[suffix]


def get_output_format(path: Path) -> Format:
    if (suffix := get_suffix(path)) not in WRITE_SUFFIXES:
        raise InputError(f"{path} has no suffix that can be written; use one of {' '.join(WRITE_SUFFIXES)}.")
    return _FORMAT_BY_SUFFIX[suffix]


def is_viewer_format(path: PathLike) -> bool:
    """Whether the plugin should open `path`: it can, and napari alone would fail or lose the geometry."""
    try:
        format_ = detect_format(Path(path))
        if format_ in (TIFF, OME_ZARR):
            return bool(format_.module.has_geometry_metadata(Path(path)))
    except OSError, ValueError:
        return False
    return format_ not in (RASTER_IMAGES, NUMPY)


def is_zarr(directory: Path) -> bool:
    return any((directory / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))


def is_dicom(path: Path) -> bool:
    """Whether a file has DICOM's magic number, or starts as those without one do, with an element of group 2 or 8."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        prefix = file.read(132)
    starts_with_element = prefix[:2] in (b"\x02\0", b"\x08\0") and prefix[3:4] == b"\0" and prefix[2] <= 0x16
    return prefix[128:] == b"DICM" or starts_with_element


def find_dicom_files(directory: Path) -> Iterator[Path]:
    """Yield the DICOM files in a directory and below it."""
    for parent, directories, names in os.walk(directory):
        directories[:] = sorted(
            name for name in directories if not name.startswith(".") and not is_zarr(Path(parent, name))
        )
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith("._")):
            if get_suffix(path) in DICOM.suffixes or (get_suffix(path) in ("", ".img") and is_dicom(path)):
                yield path


def find_slice_files(directory: Path) -> list[Path]:
    """List the 2D image files in a directory, in no order."""
    suffixes = RASTER_IMAGES.suffixes + TIFF.suffixes
    return [path for path in directory.iterdir() if get_suffix(path) in suffixes and not path.name.startswith(".")]


def get_natural_sort_key(name: str) -> list[int | str]:
    """Sort slice_2 before slice_10."""
    return [int(token) if index % 2 else token for index, token in enumerate(re.split(r"(\d+)", name))]
