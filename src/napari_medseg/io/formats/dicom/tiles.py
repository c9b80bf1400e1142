"""Volumes that are stored as one tiled 2D image: Siemens mosaics and United Imaging grids."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ....core.errors import InputError
from .attributes import FrameAttributes, PrivateTag, to_strings

_UIH_SLICES = PrivateTag(0x0065, "Image Private Header", 0x51)


@dataclass(frozen=True, eq=False)
class Tiling:
    positions: NDArray[np.float64]
    """The first pixel of each slice in LPS, shape (slice_count, 3)."""
    pixel_indices: NDArray[np.intp]
    """The flat index in the tiled image of each voxel, shape (slice_count, rows, columns)."""


def read_tiling(path: Path, dataset: Any) -> Tiling | None:
    """Return None for a file that is not tiled."""
    if "PerFrameFunctionalGroupsSequence" in dataset:  # converters leave the flags on files that they have untiled
        return None
    image_type = to_strings(dataset.get("ImageType"))
    if "MOSAIC" in image_type:
        return _read_siemens_mosaic(path, dataset)
    return _read_uih_grid(path, dataset) if "VFRAME" in image_type else None


def _read_siemens_mosaic(path: Path, dataset: Any) -> Tiling | None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # nibabel warns on import that this part serves Siemens only
        from nibabel.nicom import csareader, dicomwrappers

    csa_header = csareader.get_csa_header(dataset)
    if not csa_header:
        raise _create_missing_header_error(path, "Siemens mosaic")
    if not csareader.get_n_mosaic(csa_header):  # one slice that was derived from a mosaic
        return None

    class IndexMosaic(dicomwrappers.MosaicWrapper):
        """Untiles pixel indices, so that the result applies to pixels from any decoder."""

        def get_pixel_array(self) -> NDArray[np.intp]:
            return _create_pixel_indices(dataset)

    mosaic: Any = IndexMosaic(dataset, csa_header)  # type: ignore[no-untyped-call]
    affine = mosaic.affine
    positions = affine[:3, 3] + np.outer(np.arange(mosaic.n_mosaic), affine[:3, 2])
    return Tiling(positions, np.moveaxis(mosaic.get_unscaled_data(), -1, 0))


def _read_uih_grid(path: Path, dataset: Any) -> Tiling:
    items = FrameAttributes(dataset).get_private(_UIH_SLICES)
    if not items or isinstance(items, bytes) or not all("ImagePositionPatient" in item for item in items):
        raise _create_missing_header_error(path, "United Imaging grid")
    # Unlike a mosaic, a grid has no empty row of tiles.
    column_count = math.ceil(math.sqrt(len(items)))
    row_count = math.ceil(len(items) / column_count)
    tiles = (
        _create_pixel_indices(dataset).reshape(row_count, dataset.Rows // row_count, column_count, -1).swapaxes(1, 2)
    )
    positions = np.array([item.ImagePositionPatient for item in items], np.float64)
    return Tiling(positions, tiles.reshape(-1, *tiles.shape[2:])[: len(items)])


def _create_pixel_indices(dataset: Any) -> NDArray[np.intp]:
    return np.arange(dataset.Rows * dataset.Columns).reshape(dataset.Rows, dataset.Columns)


def _create_missing_header_error(path: Path, layout: str) -> InputError:
    return InputError(
        f"{path} is a {layout} without the private attributes that position its slices; "
        "export it again with private tags."
    )
