"""Resampling an image to another grid. Each block reads only the input region that it needs."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.affines import compute_box_corners, from_matvec
from ...core.blocks.arrays import Array, is_dask_backed, read_region
from ...core.blocks.computed import ComputedArray
from ...core.blocks.regions import (
    Chunks,
    Region,
    compute_point_bounds,
    create_regular_chunks,
    get_region_shape,
    get_region_start,
)
from ...core.blocks.tasks import BlockInput
from ...core.errors import InputError
from ...core.image import Image, Label, as_image, create_multiscale
from ..parameters import Interpolation
from ..transforms.base import Linear, Transform, TransformedGrid
from .background import FillValues, validate_fill
from .interpolation import HALOS, interpolate_block
from .sparse_reading import read_crossed_chunks

_BLOCK_SIDES = {2: 1024, 3: 128}
_IN_MEMORY_ASPECT = (0.5, 1, 2)
"""Scales the blocks of a volume in memory, where reading is free and long rows are faster."""
_MAX_INPUT_VOXEL_COUNT = 2**24
_MAX_SLICE_THICKNESS = 4
_LABEL_SAMPLE_SIDE = 24
_MAX_LABEL_COUNT = 16
"""An image with at most this many integer values is a label image, even if they are not spatially coherent."""


def apply_transform(
    transform: Transform,
    image: Image | Array,
    like: Image | Array,
    interpolation: Interpolation | None,
    fill: float | None,
) -> Image:
    image = as_image(image)
    like = as_image(like, "like")
    if not transform.ndim == image.ndim == like.ndim:
        raise InputError(
            f"transform.ndim={transform.ndim}, image.ndim={image.ndim} and like.ndim={like.ndim}; "
            "give all three the same number of spatial axes."
        )
    validate_fill(fill, image.dtype)
    image = image.create_snapshot()
    if interpolation is None:
        interpolation = "nearest" if image.legend is not None or _is_label_image(image) else "linear"
    if fill is None and interpolation == "nearest" and image.legend is None and _is_label_image(image):
        fill = 0
    return resample_image([transform], image, like, interpolation, fill)


def resample_image(
    transforms: Sequence[Transform], image: Image, like: Image, interpolation: Interpolation, fill: float | None = None
) -> Image:
    """Resample `image` to the grid of `like`, lazily.

    Parameters
    ----------
    transforms
        One map from the world of `like` to that of `image`, or one for each frame of `image`.
    interpolation
        Label images always take the nearest voxel.
    fill
        The value outside `image`. None is its background, and 0 for labels.
    """
    if image.legend is not None or image.dtype.kind == "b":
        interpolation = "nearest"
    unit = like.unit or transforms[0].unit or image.unit
    image = image.in_unit(unit)
    transforms = [transform.in_unit(unit) for transform in transforms]
    fill_values = FillValues(image, fill)

    def resample_level(grid: Image) -> Image:
        # The coarse levels of a result come from the image's own, or one screen of them would read all of it.
        levels = [level for level in image.coarser if level.voxel_volume < 1.5 * grid.voxel_volume]
        source = levels[-1] if levels and grid is not like else image
        to_index = Linear(np.linalg.inv(source.affine))
        index_maps = [Linear(grid.affine).then(transform).then(to_index) for transform in transforms]
        dtype = image.dtype.newbyteorder("=")
        resampler = _Resampler(index_maps, source.shape, source.axes, interpolation, dtype, fill_values)
        leading_shape = source.shape[: len(source.axes)]
        is_store = source.lazy and not is_dask_backed(source.source)
        data = ComputedArray(
            partial(resampler.read_and_compute_block, source.source) if is_store else resampler.compute_block,
            *([] if is_store else [BlockInput(source.source, resampler.get_input_region)]),
            shape=(*leading_shape, *grid.spatial_shape),
            dtype=dtype,
            chunks=(*((1,) * length for length in leading_shape), *_choose_chunks(index_maps[0], grid, source)),
            lazy=like.lazy or source.lazy,
            stage="Resampling",
        )
        return image.replace(data=data, affine=grid.affine, unit=unit, table=None)

    return create_multiscale(resample_level, like)


def compute_coverage(transforms: Sequence[Transform], image: Image, like: Image) -> Image:
    """Return a label image on the grid of `like`, which is 1 where the transformed voxel lies inside `image`."""
    shape = ((len(transforms),) if len(transforms) > 1 else ()) + image.spatial_shape
    ones = ComputedArray(_create_ones, shape=shape, dtype=np.uint8, chunks=tuple((n,) for n in shape), lazy=image.lazy)
    indicator = Image(ones, image.affine, unit=image.unit, legend={1: Label("covered")})
    return resample_image(transforms, indicator, like, "nearest")


def _create_ones(region: Region) -> NDArray[np.uint8]:
    return np.broadcast_to(np.uint8(1), get_region_shape(region))


@dataclass(frozen=True)
class _Resampler:
    index_maps: Sequence[Transform]
    """From the index of the result to that of the image."""
    shape: tuple[int, ...]
    axes: tuple[str, ...]
    interpolation: Interpolation
    dtype: np.dtype[Any]
    fill_values: FillValues

    def get_input_region(self, region: Region) -> Region:
        spatial = region[len(self.axes) :]
        corners = compute_box_corners(get_region_start(spatial), [axis.stop - 1 for axis in spatial])
        hull_points = self._get_index_map(region).transform_bounds(corners)
        bounds = compute_point_bounds(hull_points, self.shape[len(self.axes) :], HALOS[self.interpolation])
        return (*region[: len(self.axes)], *bounds)

    def compute_block(self, region: Region, input_block: NDArray[Any]) -> NDArray[Any]:
        """Resample `region` from the values in its input region."""
        return self._interpolate(region, self.get_input_region(region), self._transform_region(region), input_block)

    def read_and_compute_block(self, store: Array, region: Region) -> NDArray[Any]:
        """Resample `region` from `store`. A slice reads only the chunks that it crosses."""
        input_region = self.get_input_region(region)
        grid = self._transform_region(region)
        if len(grid.shape) == 3 and min(grid.shape) <= _MAX_SLICE_THICKNESS:
            input_block = read_crossed_chunks(store, input_region, grid.compute_points(), HALOS[self.interpolation])
        else:
            input_block = read_region(store, input_region)
        return self._interpolate(region, input_region, grid, input_block)

    def _transform_region(self, region: Region) -> TransformedGrid:
        spatial = region[len(self.axes) :]
        grid = TransformedGrid(get_region_shape(spatial), from_matvec(np.eye(len(spatial)), get_region_start(spatial)))
        return self._get_index_map(region).transform_grid(grid)

    def _interpolate(
        self, region: Region, input_region: Region, grid: TransformedGrid, input_block: NDArray[Any]
    ) -> NDArray[Any]:
        leading_count = len(self.axes)
        spatial_input = input_region[leading_count:]
        lengths = self.shape[leading_count:]
        is_interior = all(0 < axis.start < axis.stop < n for axis, n in zip(spatial_input, lengths, strict=True))
        fill = self.dtype.type(0) if is_interior else self.fill_values.get(get_region_start(region[:leading_count]))
        if not input_block.size:
            return np.full(get_region_shape(region), fill)
        to_block = from_matvec(np.eye(len(lengths)), np.negative(get_region_start(spatial_input)))
        grid = TransformedGrid(grid.shape, to_block @ grid.matrix, grid.displacement)
        volume = input_block[(0,) * leading_count]
        return interpolate_block(volume, grid, self.interpolation, fill, get_region_shape(region))

    def _get_index_map(self, region: Region) -> Transform:
        return self.index_maps[region[self.axes.index("time")].start if len(self.index_maps) > 1 else 0]


def _choose_chunks(index_map: Transform, grid: Image, source: Image) -> Chunks:
    """Choose nearly cubic blocks, since a rotated plane spans a whole volume, and smaller ones for a finer source."""
    aspect = 1 if source.lazy or grid.lazy or grid.ndim == 2 else _IN_MEMORY_ASPECT
    sides = np.minimum(grid.spatial_shape, np.multiply(aspect, _BLOCK_SIDES[grid.ndim])).astype(int)
    while sides.max() > 8:
        start = (np.array(grid.spatial_shape) - sides) // 2
        input_shape = np.ptp(index_map.transform_bounds(compute_box_corners(start, start + sides - 1)), axis=0) + 2
        if np.minimum(input_shape, source.spatial_shape).prod() <= _MAX_INPUT_VOXEL_COUNT:
            break
        sides[sides.argmax()] //= 2
    return create_regular_chunks(grid.spatial_shape, sides.tolist())


def _is_label_image(image: Image) -> bool:
    """Whether a sample holds integers that are few, too large for float32, or mostly equal to their neighbor."""
    shape = image.spatial_shape
    is_small = not image.lazy and math.prod(shape) <= 2**18
    sides = shape if is_small else [min(length, _LABEL_SAMPLE_SIDE) for length in shape]
    positions = [(0.5,) * image.ndim] + ([] if image.lazy else list(itertools.product((0.3, 0.7), repeat=image.ndim)))
    samples = []
    for position in positions:
        starts = (np.multiply(position, np.subtract(shape, sides))).astype(int).tolist()
        region = [slice(start, start + side) for start, side in zip(starts, sides, strict=True)]
        samples.append(read_region(image.source, (*[slice(0, 1)] * len(image.axes), *region)))
    values = np.stack(samples).astype(np.float64)
    if not np.array_equal(values, np.rint(values)):
        return False
    if len(np.unique(values)) <= _MAX_LABEL_COUNT or (image.dtype.kind != "f" and np.abs(values).max() > 2**24):
        return True
    left, right = values[..., :-1], values[..., 1:]
    foreground_mask = right != values.min()
    return bool(2 * (foreground_mask & (left == right)).sum() > foreground_mask.sum())
