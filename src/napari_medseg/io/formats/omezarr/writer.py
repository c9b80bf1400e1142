"""Writing an OME-Zarr 0.5 image with its pyramid levels."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec

from ....core.affines import find_nearest_world_axes
from ....core.blocks.regions import Region, compute_block_shape, create_regular_chunks, list_block_regions
from ....core.blocks.tasks import BlockInput, map_regions
from ....core.errors import InputError
from ....core.image import Image
from ... import pyramid, units
from ...block_writer import BlockWriter, permute, transpose_writer
from ...dtypes import cast_for_storage, select_storage_dtype
from ...embedded_metadata import KEY, serialize_metadata
from ...geometry import sort_leading_axes
from . import layout
from .metadata import DIRECTION_BY_ORIENTATION, AxisMetadata, Dataset, create_image_label, list_geometry_fields

_VOLUME_CHUNK_SHAPE = (32, 128, 128)
_PLANE_CHUNK_SHAPE = (512, 512)
_IMAGES_PER_CHUNK = 128
_DOWNSAMPLED_BLOCK_VOXELS = 2**19


def create_writer(path: Path, _suffix: str, image: Image, block_shape: tuple[int, ...]) -> BlockWriter:
    if len(image.axes) > 2:
        raise InputError(f"OME-Zarr holds two axes besides space, and image.axes={image.axes}; write NIfTI.")
    axis_order = [*sort_leading_axes(image.axes), *range(len(image.axes), len(image.shape))]
    levels = pyramid.plan_levels(image)
    axes = _create_axes(image)
    datasets = [_create_dataset(str(index), image, axes, level) for index, level in enumerate(levels)]
    multiscale = {"axes": [axis.to_json() for axis in axes], "datasets": [dataset.to_json() for dataset in datasets]}
    ome_attributes: dict[str, Any] = {"version": "0.5", "multiscales": [multiscale]}
    if image.legend is not None:
        ome_attributes["image-label"] = create_image_label(image.legend)
    text = serialize_metadata(image, header_geometry=list_geometry_fields(axes, datasets[0]), axis_order=axis_order)
    group = zarr.create_group(path, zarr_format=3, attributes={"ome": ome_attributes, KEY: text})
    for dataset, level in zip(datasets, levels, strict=True):
        group.create_array(
            dataset.path,
            shape=permute(level.shape, axis_order),
            dtype=select_storage_dtype(image.dtype),
            chunks=permute(_select_chunk_shape(image, block_shape), axis_order),
            compressors=BloscCodec(cname="lz4", clevel=5, shuffle="shuffle"),
            dimension_names=[axis.name for axis in axes],
        )
    finalize = partial(_write_coarser_levels, path, levels, image.legend is not None)
    return transpose_writer(BlockWriter(partial(_write_block, path / "0"), finalize), axis_order)


def _create_axes(image: Image) -> list[AxisMetadata]:
    time_axis = AxisMetadata("t", "time", "second" if image.frame_seconds else None)
    channel_axis = AxisMetadata("c", "channel")
    axes = [time_axis, channel_axis]
    if len(image.axes) < 2:
        axes = [time_axis if name in ("time", "image") else channel_axis for name in image.axes]
    unit_name = image.unit and units.OME_ZARR_NAMES[image.unit]
    spatial_axes = zip("zyx"[-image.ndim :], _find_nearest_orientations(image), strict=True)
    return axes + [AxisMetadata(name, "space", unit_name, orientation) for name, orientation in spatial_axes]


def _find_nearest_orientations(image: Image) -> Sequence[str | None]:
    """Name the anatomical direction of each spatial axis. The format has none for 2D, and no oblique ones."""
    nearest_axes, cosines = find_nearest_world_axes(image.affine)
    directions = np.eye(image.ndim)[nearest_axes] * np.sign(cosines)[:, None]
    if image.ndim == 2 or np.array_equal(directions, np.eye(3)):
        return [None] * image.ndim
    orientation_by_direction = {direction: name for name, direction in DIRECTION_BY_ORIENTATION.items()}
    return [orientation_by_direction[tuple(direction)] for direction in directions.tolist()]


def _create_dataset(name: str, image: Image, axes: list[AxisMetadata], level: pyramid.StoredLevel) -> Dataset:
    leading_scale = [(image.frame_seconds or 1.0) if axis.type == "time" else 1.0 for axis in axes[: -image.ndim]]
    scale = image.spacing * np.diag(level.to_finest)[:-1]
    translation = image.affine[:-1, -1] + image.spacing * level.to_finest[:-1, -1]
    return Dataset(name, np.array([*leading_scale, *scale]), np.array([*[0.0] * len(image.axes), *translation]))


def _select_chunk_shape(image: Image, block_shape: tuple[int, ...]) -> tuple[int, ...]:
    """Each block consists of complete chunks, so that no two tasks write to one."""
    target_shape = [_IMAGES_PER_CHUNK if name == "image" and image.ndim == 2 else 1 for name in image.axes]
    target_shape += _VOLUME_CHUNK_SHAPE[-image.ndim :]
    if image.ndim == 2 or block_shape[-3] < _VOLUME_CHUNK_SHAPE[0] // 2:
        target_shape[-2:] = _PLANE_CHUNK_SHAPE
    chunk_shape = []
    for target, block_length, image_length in zip(target_shape, block_shape, image.shape, strict=True):
        longest = min(target, block_length)
        divisors = (length for length in range(longest, 0, -1) if block_length % length == 0)
        length = longest if block_length == image_length else next(divisors)
        chunk_shape.append(length if 4 * length >= longest else block_length)
    return tuple(chunk_shape)


def _write_block(path: Path, region: Region, block: NDArray[Any]) -> None:
    array = zarr.open_array(path, mode="r+")
    array[region] = cast_for_storage(block, array.dtype)


def _write_coarser_levels(
    path: Path, levels: Sequence[pyramid.StoredLevel], is_label_image: bool, _block_results: Sequence[None]
) -> None:
    """Each level is computed from the previous one on disk, so the image itself is computed once."""
    for index, level in enumerate(levels[1:], 1):
        finer = layout.open_store(path / str(index - 1))
        target = layout.open_store(path / str(index))
        block_shape = compute_block_shape(target.shape, target.chunks, _DOWNSAMPLED_BLOCK_VOXELS)
        map_regions(
            partial(_write_downsampled_block, path / str(index), level.factors, is_label_image),
            list_block_regions(create_regular_chunks(target.shape, block_shape)),
            BlockInput(finer, partial(pyramid.get_finer_region, level.factors, finer.shape)),
            stage=f"Writing level {index}",
        )


def _write_downsampled_block(
    path: Path, factors: tuple[int, ...], is_label_image: bool, region: Region, finer_block: NDArray[Any]
) -> None:
    _write_block(path, region, pyramid.downsample_block(finer_block, factors, is_label_image))
