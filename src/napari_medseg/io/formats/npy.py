"""NumPy's own files, which have no geometry."""

from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from ...core.blocks.views import transpose_lazily
from ...core.image import Image
from ..raw import RawLayout, open_array
from ..registry import ImageLoaders, get_suffix


def read(path: Path) -> Image | ImageLoaders:
    if get_suffix(path) == ".npz":
        with np.load(path) as archive:
            names = [name for name in archive if len(_read_header(archive.zip.open(f"{name}.npy"))[0]) > 1]
        return {name: partial(_read_member, path, name) for name in names}
    with path.open("rb") as file:
        shape, is_fortran, dtype = _read_header(file)
        offset = file.tell()
    Image(np.broadcast_to(np.zeros((), dtype), shape))  # refuses objects, text and 1D arrays before anything is read
    data = open_array(RawLayout(path, offset, shape[::-1] if is_fortran else shape, dtype))
    return Image(transpose_lazily(data, range(len(shape))[::-1]) if is_fortran else data)


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_first_version = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0)(file)


def _read_member(path: Path, name: str) -> Image:
    with np.load(path) as archive:
        return Image(archive[name])
