"""Reading an OME-Zarr image with its pyramid levels."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ....core.affines import FloatArray, from_matvec
from ....core.blocks.arrays import Array
from ....core.blocks.cached import CachedArray
from ....core.blocks.views import index_lazily, transpose_lazily
from ....core.errors import InputError
from ....core.image import Axis, Image, Label, Unit
from ... import stores, units
from ...block_writer import permute
from ...embedded_metadata import KEY, Metadata, apply_metadata, parse_legend, parse_metadata
from ...registry import ImageLoaders, get_stem
from ...reshaping import reshape_lazily
from . import layout
from .metadata import (
    DIRECTION_BY_ORIENTATION,
    AxisMetadata,
    Dataset,
    create_image_label,
    list_geometry_fields,
    parse_axes,
    parse_datasets,
    parse_image_label,
)


def read(path: Path) -> Image | ImageLoaders:
    if layout.read_attributes(path) is None:
        return Image(stores.load_or_cache(layout.open_store(path)))
    return {
        get_stem(path) if directory == path else directory.relative_to(path).as_posix(): partial(_read_image, directory)
        for directory in layout.find_images(path)
    }


def _read_image(path: Path) -> Image:
    attributes = layout.read_attributes(path) or {}
    multiscale = attributes["multiscales"][0]
    axes = parse_axes(multiscale)
    if sum(axis.type == "space" for axis in axes) not in (2, 3):
        raise InputError(f"{path} has axes={[axis.name for axis in axes]}; give 2 or 3 of them the type 'space'.")
    datasets = parse_datasets(multiscale, len(axes))
    arrays = [layout.open_store(path / dataset.path) for dataset in datasets]
    if "coordinateTransformations" not in multiscale["datasets"][0]:  # before 0.4, only the shapes relate the levels
        scales = [np.divide(arrays[0].shape, array.shape).round() for array in arrays]
        datasets = [Dataset(dataset.path, scale, 0 * scale) for dataset, scale in zip(datasets, scales, strict=True)]
    metadata = parse_metadata(attributes.get(KEY))
    affines, unit = _compute_affines(axes, datasets, metadata)
    # The levels are all in memory or all lazy, so that a coarse one costs nothing until it is used.
    open_level = stores.load_array if stores.is_below_lazy_threshold(arrays[0].shape, arrays[0].dtype) else CachedArray
    is_label_image = "image-label" in attributes or path.parent.name == "labels"
    image_attributes = {
        "unit": unit,
        "legend": _read_legend(attributes, metadata) if is_label_image and arrays[0].dtype.kind != "f" else None,
        "frame_seconds": _get_frame_seconds(axes, datasets[0]),
        "window": _get_window(attributes),
    }
    finest, *coarser = (
        _create_level(open_level(array), axes, affine, image_attributes)
        for array, affine in zip(arrays, affines, strict=True)
    )
    restored = apply_metadata(finest, metadata, header_geometry=list_geometry_fields(axes, datasets[0]))
    if restored is finest or metadata is None:
        return finest.replace(coarser=coarser)
    return restored.replace(coarser=[_restore_level(level, finest, restored, metadata) for level in coarser])


def _compute_affines(
    axes: Sequence[AxisMetadata], datasets: Sequence[Dataset], metadata: Metadata | None
) -> tuple[list[FloatArray], Unit | None]:
    """The spatial axes keep their stored order. Their names, or else that order, say which world axis each follows."""
    spatial_axes = [index for index, axis in enumerate(axes) if axis.type == "space"]
    names = [axes[index].name for index in spatial_axes]
    world_order = np.argsort(names)[::-1] if set(names) <= set("zyx") else np.arange(len(names))
    to_world_order = np.eye(len(names))[world_order]
    unit, factors = units.find_common_unit([axes[index].unit for index in spatial_axes])
    orientations = [axes[index].orientation or "" for index in spatial_axes]
    directions = to_world_order
    if len(names) == 3 and set(orientations) <= set(DIRECTION_BY_ORIENTATION):
        directions = np.transpose([DIRECTION_BY_ORIENTATION[orientation] for orientation in orientations])
    # A level's offset from the finest runs along the array axes. Release 0.1 stored it along the world's instead.
    offset_directions = to_world_order if metadata and "axis_order" not in metadata else directions
    origin = datasets[0].translation[spatial_axes] * factors
    return [
        from_matvec(
            directions * (dataset.scale[spatial_axes] * factors),
            to_world_order @ origin + offset_directions @ (dataset.translation[spatial_axes] * factors - origin),
        )
        for dataset in datasets
    ], unit


def _create_level(data: Array, axes: Sequence[AxisMetadata], affine: FloatArray, attributes: dict[str, Any]) -> Image:
    spatial_axes = [index for index, axis in enumerate(axes) if axis.type == "space"]
    other_axes = [index for index, axis in enumerate(axes) if axis.type != "space"]
    # Converters write all five axes, whatever the image has.
    leading_axes = [index for index in other_axes if data.shape[index] > 1]
    data = transpose_lazily(data, other_axes + spatial_axes)
    if leading_axes != other_axes:
        data = index_lazily(data, tuple(slice(None) if index in leading_axes else 0 for index in other_axes))
    name_by_type: dict[str | None, Axis] = {"time": "time", "channel": "channel"}
    names = [name_by_type.get(axes[index].type, "image") for index in leading_axes]
    return Image(data, affine, axes=names, **attributes)


def _read_legend(attributes: Mapping[str, Any], metadata: Metadata | None) -> dict[int, Label]:
    """Our embedded legend has exact colors, and is valid while the specification's attribute agrees with it."""
    legend = parse_image_label(attributes.get("image-label") or {})
    embedded = (metadata and parse_legend(metadata)) or {}
    return embedded if parse_image_label(create_image_label(embedded)) == legend else legend


def _get_frame_seconds(axes: Sequence[AxisMetadata], finest: Dataset) -> float | None:
    for axis, step in zip(axes, finest.scale, strict=True):
        if axis.type == "time":
            return units.convert_to_seconds(step, axis.unit)
    return None


def _get_window(attributes: Mapping[str, Any]) -> tuple[float, float] | None:
    match attributes.get("omero"):
        case {"channels": [{"window": {"start": low, "end": high}}]} if low < high:
            return float(low), float(high)
    return None


def _restore_level(level: Image, finest: Image, restored: Image, metadata: Metadata) -> Image:
    """Do to a coarser level what `apply_metadata` did to `finest`, which gave `restored`."""
    shape = (*restored.shape[: -restored.ndim], *level.spatial_shape)
    axis_order = metadata.get("axis_order", range(len(shape)))
    data = transpose_lazily(reshape_lazily(level.source, permute(shape, axis_order)), np.argsort(axis_order).tolist())
    return restored.replace(data=data, affine=restored.affine @ np.linalg.solve(finest.affine, level.affine))
