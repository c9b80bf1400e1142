"""Joining the measurements of each frame into one table."""

from typing import Any

import numpy as np
lazy import pandas as pd

from ..core.image import Unit


def create_table(frames: list[dict[str, Any]], unit: Unit | None) -> Any:
    """Concatenate the columns of each frame. More than one frame adds a leading `frame` column."""
    if len(frames) == 1:
        table = pd.DataFrame(frames[0])
    else:
        tables = [
            pd.DataFrame({"frame": np.full(len(columns["label"]), index), **columns})
            for index, columns in enumerate(frames)
        ]
        table = pd.concat(tables, ignore_index=True)
    table.attrs["unit"] = unit
    return table


def join_tables(regions: Any, comparison: Any) -> Any:
    """Join the tables of `measure_regions` and `compare_labels`. A label that only the reference has gets size 0."""
    keys = [key for key in ("frame", "label") if key in regions and key in comparison]
    table = regions.merge(comparison.drop(columns="name"), how="outer", on=keys)
    table["name"] = table["label"].map(dict(zip(comparison["label"], comparison["name"], strict=True)))
    table = table.fillna({"voxel_count": 0, "volume": 0}).astype({"voxel_count": np.int64})
    table.attrs = regions.attrs
    return table
