"""The table of the widget, and the position of one of its regions. Nothing here needs Qt."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from scipy import ndimage

from ...core.affines import FloatArray, apply_affine
from ...core.blocks.arrays import read_region
from ...core.blocks.regions import create_full_region, get_region_start, pad_and_clip_region
from ...core.image import Image
from ...core.progress import report_progress
from ...measurement import compare_labels, join_tables, measure_regions

_UNIT_SYMBOLS = {"um": "µm", "angstrom": "Å", None: "px"}
_FIRST_COLUMNS = ("frame", "label", "name", "volume", "dice")
_LAST_COLUMNS = ("voxel_count", "centroid_z", "centroid_y", "centroid_x")
_DISTANCE_HEADERS = {
    "mean_surface_distance": "mean distance",
    "hausdorff_95": "Hausdorff 95%",
    "hausdorff": "Hausdorff",
}
_INITIAL_SEARCH_RADIUS = 4


def measure_table(labels: Image, image: Image | None, reference: Image | None) -> list[dict[str, Any]]:
    """Return one row for each label: its measurements, its agreement with `reference`, and the unit of length."""
    labels = labels.create_snapshot()  # the user may paint meanwhile
    table = measure_regions(labels, image)
    if reference is not None:
        table = join_tables(table, compare_labels(labels, reference.create_snapshot()))
    table["unit"] = labels.unit or "pixel"
    rows: list[dict[str, Any]] = table.astype(object).where(table.notna(), None).to_dict("records")
    return rows


def create_headers(columns: Sequence[str], unit: str | None, ndim: int) -> dict[str, str]:
    """Map the columns to their headers, the most used first, so that a narrow dock shows the volume."""
    symbol = _UNIT_SYMBOLS.get(unit, unit)
    headers = {
        "volume": f"volume {symbol}³" if ndim == 3 else f"area {symbol}²",
        "dice": "Dice",
        "voxel_count": "voxels",
    }
    headers |= {column: f"{header} {symbol}" for column, header in _DISTANCE_HEADERS.items()}
    other_columns = [column for column in columns if column not in (*_FIRST_COLUMNS, *_LAST_COLUMNS, "unit")]
    ordered_columns = [column for column in (*_FIRST_COLUMNS, *other_columns, *_LAST_COLUMNS) if column in columns]
    return {column: headers.get(column, column.replace("_", " ")) for column in ordered_columns}


def find_region_voxel(labels: Image, label: int, centroid: Sequence[float]) -> FloatArray | None:
    """Return the array index of a voxel of `label` near its centroid, or None if there is none.

    The centroid itself lies outside a region such as the cortex. `labels` has no leading axes, and is searched in
    growing boxes, so little of a lazy image is read.
    """
    center = apply_affine(np.linalg.inv(labels.affine), centroid)
    center_region = tuple(slice(index, index + 1) for index in np.rint(center).astype(int).tolist())
    radius = _INITIAL_SEARCH_RADIUS
    while True:
        report_progress("Finding the region")
        region = pad_and_clip_region(center_region, [radius] * labels.ndim, labels.shape)
        mask = read_region(labels.source, region) == label
        if mask.any():
            interior = ndimage.binary_erosion(mask)  # the sliders round a position, which may cross a boundary
            indices = np.argwhere(interior if interior.any() else mask) + get_region_start(region)
            return np.asarray(indices[np.linalg.norm((indices - center) * labels.spacing, axis=1).argmin()], np.float64)
        if region == create_full_region(labels.shape):
            return None
        radius *= 2
