"""What the canvas displays, and arrays that have it precomputed, so that the main thread need not compute it."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from napari import Viewer

from ...core.affines import FloatArray, apply_affine, create_binning_affine
from ...core.blocks.arrays import Array, RegionArray, get_chunks, is_dask_backed, is_lazy, read_region
from ...core.blocks.regions import Region, get_region_shape, get_relative_region, intersect_regions
from ...core.image import OVERVIEW_VOXELS
from .geometry import LayerGeometry, compute_canvas_to_data, compute_unit_factors
from .planes import SlicePlane
from .setup import is_viewer_resliced

_MAX_PREFETCHED_PLANE_VOXELS = 2**22


@dataclass(frozen=True)
class ViewState:
    """A snapshot of the viewer's sliders and displayed axes."""

    point: tuple[float, ...]
    order: tuple[int, ...]
    ndisplay: int
    units: tuple[Any, ...] | None
    is_resliced: bool
    """Whether oblique layers are displayed in their true position."""

    @classmethod
    def from_viewer(cls, viewer: Viewer) -> ViewState:
        dims = viewer.dims
        return cls(tuple(dims.point), tuple(dims.order), dims.ndisplay, viewer.layers.units, is_viewer_resliced(viewer))

    def get_displayed_axes(self, geometry: LayerGeometry) -> list[int]:
        """Return the axes of a layer that run along the canvas. Layers align on their trailing axes."""
        offset = len(self.point) - len(geometry.shape)
        return [axis - offset for axis in (*range(offset, 0), *self.order) if axis >= offset][-self.ndisplay :]

    def get_index_at(self, geometry: LayerGeometry, position: tuple[float, ...]) -> FloatArray:
        """Return the continuous index of the voxel that is drawn at a world position."""
        index_to_canvas = self.compute_index_to_canvas(geometry)
        if self.is_resliced:
            canvas_to_index: FloatArray = np.linalg.inv(index_to_canvas)
        else:
            canvas_to_index = compute_canvas_to_data(index_to_canvas, self.get_displayed_axes(geometry))
        return apply_affine(canvas_to_index, _align_position(position, len(geometry.shape)))

    def compute_index_to_canvas(self, geometry: LayerGeometry) -> NDArray[np.float64]:
        """Return the layer's affine in the units of the canvas."""
        return np.asarray(np.diag([*compute_unit_factors(geometry.units, self.units), 1]) @ geometry.index_to_world)

    def get_displayed_region(self, geometry: LayerGeometry, level_shape: tuple[int, ...]) -> Region:
        """Return the region of one level of a layer that the current slice reads, at any zoom."""
        displayed_axes = self.get_displayed_axes(geometry)
        if self.is_resliced and self.ndisplay == 2:
            level_to_finest = create_binning_affine(np.divide(geometry.shape, level_shape))
            level_to_canvas = self.compute_index_to_canvas(geometry) @ level_to_finest
            point = _align_position(self.point, len(level_shape))
            plane = SlicePlane.from_point(level_to_canvas, level_shape, displayed_axes, point)
            if plane.depth_axis is not None:
                rows, columns = (slice(0, level_shape[axis]) for axis in plane.displayed_axes)
                return plane.get_input_region(level_shape, rows, columns)
        continuous_index = self.get_index_at(geometry, self.point) * level_shape / geometry.shape
        indices = np.clip(np.round(continuous_index), 0, np.subtract(level_shape, 1)).astype(int).tolist()
        return tuple(
            slice(0, length) if axis in displayed_axes else slice(index, index + 1)
            for axis, (index, length) in enumerate(zip(indices, level_shape, strict=True))
        )

    def prefetch_levels(self, geometry: LayerGeometry, levels: list[Array]) -> list[Array]:
        """Return `levels` with their displayed regions computed. The 3D view displays only the last level."""
        finer_level_limit = _MAX_PREFETCHED_PLANE_VOXELS if self.ndisplay == 2 else 0
        prefetched_levels = []
        for level in levels:
            region = self.get_displayed_region(geometry, tuple(level.shape))
            max_voxel_count = OVERVIEW_VOXELS if level is levels[-1] else finer_level_limit
            is_deferred = isinstance(level, RegionArray) or is_lazy(level)
            should_prefetch = is_deferred and math.prod(get_region_shape(region)) <= max_voxel_count
            prefetched_levels.append(PrefetchedArray(level, region) if should_prefetch else level)
        return prefetched_levels


class PrefetchedArray(RegionArray):
    """An array with one region kept in memory."""

    def __init__(self, array: Array, region: Region) -> None:
        super().__init__(array.shape, array.dtype, get_chunks(array))
        self.array = array
        self.lazy = is_lazy(array)
        self.is_dask_backed = is_dask_backed(array)
        self._region = region
        self._values = read_region(array, region)

    def read(self, region: Region) -> NDArray[Any]:
        if intersect_regions(region, self._region) == region:
            return self._values[get_relative_region(region, self._region)]
        return read_region(self.array, region)


def _align_position(position: tuple[float, ...], rank: int) -> tuple[float, ...]:
    """Keep the last `rank` coordinates. Axes that the viewer does not have yet start at 0."""
    return ((0.0,) * rank + position)[-rank:]
