"""Displaying and painting oblique layers in their true position.

napari's 2D view drops any rotation out of its plane, and has no public hook for slicing. So this module wraps three
private methods of a layer; `tests/viewer/test_anatomy.py` checks their contract. The layer keeps its voxels and its
affine, so jobs, writers and other plugins see the data as stored.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from napari.layers import Image as ImageLayer
lazy from napari.layers import Labels, Layer
lazy from napari.utils.transforms import Affine
lazy from scipy import ndimage

from ...core.affines import create_binning_affine, from_matvec
from ...core.blocks.regions import compute_bounding_box, get_region_start
from .geometry import compute_unit_factors, get_data_to_world, get_layer_shape
from .planes import SlicePlane
from .settings import get_preferences

_WRAPPED_FLAG = "_medseg_reslicing"
_MAX_UNCROPPED_PIXELS = 2**22
"""napari crops a multiscale slice to a viewport that it computes without the rotation; up to this size, none is."""


def enable_reslicing(layer: Layer) -> None:
    """Reslice an Image or Labels layer whenever it is oblique to the view. Any other layer is left unchanged."""
    state = getattr(layer, "_slicing_state", None)
    if not isinstance(layer, ImageLayer | Labels) or not hasattr(state, "_make_slice_request_internal"):
        return
    if hasattr(layer, _WRAPPED_FLAG):
        return
    setattr(layer, _WRAPPED_FLAG, True)
    _wrap_method(state, "_make_slice_request_internal", partial(_create_request, layer))
    if isinstance(layer, Labels):
        _wrap_method(layer, "_paint_region_with_mask", partial(_paint_plane, layer))
        _wrap_method(layer, "_get_flood_mask_and_bbox", partial(_flood_plane, layer))


def is_reslicing_enabled(layer: Layer) -> bool:
    return hasattr(layer, _WRAPPED_FLAG) and bool(get_preferences().reslice)


def _wrap_method(instance: Any, name: str, wrapper: Callable[..., Any]) -> None:
    if hasattr(instance, name):
        setattr(instance, name, partial(wrapper, getattr(instance, name)))


def _find_oblique_plane(layer: Layer, slice_input: Any, factors: Sequence[float] | None = None) -> SlicePlane | None:
    """Return the displayed plane in the level with these downsampling `factors`, or None if napari's slice is exact."""
    world_slice = slice_input.world_slice
    is_thick = any(world_slice.margin_left) or any(world_slice.margin_right)
    if slice_input.ndisplay != 2 or layer.ndim < 3 or is_thick or not is_reslicing_enabled(layer):
        return None
    index_to_world = get_data_to_world(layer)
    if factors is not None:
        index_to_world = index_to_world @ create_binning_affine(factors)
    point = np.divide(world_slice.point, compute_unit_factors(layer.units, layer._slicing_state._units))
    plane = SlicePlane.from_point(index_to_world, get_layer_shape(layer), slice_input.displayed, point)
    return None if plane.depth_axis is None else plane


def _create_request(layer: Layer, create_stored_request: Callable[..., Any], **arguments: Any) -> Any:
    request = create_stored_request(**arguments)
    plane = _find_oblique_plane(layer, request.slice_input)
    if plane is None:
        return request
    level_plane = _find_oblique_plane(layer, request.slice_input, request.downsample_factors[request.data_level])
    if level_plane is None:
        return request
    return _ObliqueRequest(request, plane, level_plane, type(layer._slice), not isinstance(layer, Labels))


@dataclass(frozen=True)
class _ObliqueRequest:
    """Replaces napari's slice request. Like that, it may be called on another thread."""

    request: Any
    plane: SlicePlane
    level_plane: SlicePlane
    response_type: Any
    interpolate: bool

    @property
    def id(self) -> int:
        return int(self.request.id)

    def __call__(self) -> Any:
        request = self.request
        displayed = list(self.plane.displayed_axes)
        array = request.data[request.data_level] if request.multiscale else request.data
        spans = [slice(0, array.shape[axis]) for axis in displayed]
        if request.multiscale and math.prod(span.stop for span in spans) > _MAX_UNCROPPED_PIXELS:
            spans = [slice(int(low), int(high) + 1) for low, high in request.corner_pixels[:, displayed].T]
        with request.dask_indexer():
            values, valid_mask = self.level_plane.sample(array, spans[0], spans[1], interpolate=self.interpolate)
        response = self.response_type.make_empty(
            slice_input=request.slice_input, rgb=request.rgb, request_id=request.id, dtype=request.dtype
        )
        if not valid_mask.any():
            return response
        if self.interpolate:
            values[~valid_mask] = np.fmin.reduce(values[valid_mask])  # 0 would be water around a CT
        if list(request.slice_input.displayed) != displayed:
            values = values.swapaxes(0, 1)
        scale = np.ones(request.slice_input.ndim)
        scale[displayed] = request.downsample_factors[request.data_level][displayed]
        origin = np.zeros(request.slice_input.ndim)
        origin[displayed] = get_region_start(tuple(spans))
        tile_to_index = self.plane.plane_to_index @ from_matvec(np.diag(scale), scale * origin)
        view = type(response.image).from_view(values)
        tile_to_data = Affine(name="tile2data", affine_matrix=tile_to_index)
        return replace(response, image=view, thumbnail=view, tile_to_data=tile_to_data, empty=False)


def _find_painted_plane(layer: Labels, painted_axes: Sequence[int]) -> SlicePlane | None:
    """A 2D tool paints the displayed plane. A 3D brush, or a call from code, keeps napari's behavior."""
    if layer.mode == "pan_zoom" or len(painted_axes) != 2:
        return None
    return _find_oblique_plane(layer, layer._slice_input)


def _paint_plane(
    layer: Labels,
    paint_region: Callable[..., None],
    region: tuple[slice, ...],
    mask: NDArray[np.bool_],
    new_label: int,
    painted_axes: list[int],
    refresh: bool = True,
    region_data: NDArray[Any] | None = None,
) -> None:
    """Paint the voxels that are displayed at the pixels of the 2D `mask`, in whichever slices they are."""
    plane = _find_painted_plane(layer, painted_axes)
    if plane is None or plane.depth_axis is None:
        paint_region(region, mask, new_label, painted_axes, refresh, region_data=region_data)
    else:
        rows, columns = (region[axis] for axis in plane.displayed_axes)
        depth_span = plane.get_input_region(layer.data.shape, rows, columns)[plane.depth_axis]
        depths = np.floor(plane.compute_depths(rows, columns) + 0.5)
        slab_mask = mask & (depths == np.arange(depth_span.start, depth_span.stop)[:, None, None])
        slab_axes = sorted([*painted_axes, plane.depth_axis])
        slab_mask = np.moveaxis(slab_mask, 0, slab_axes.index(plane.depth_axis))
        slab_region = (*region[: plane.depth_axis], depth_span, *region[plane.depth_axis + 1 :])
        paint_region(slab_region, slab_mask, new_label, slab_axes, False)
    if _find_oblique_plane(layer, layer._slice_input) is not None:
        layer.refresh(extent=False, thumbnail=False)  # napari has patched the display with a stored slice


def _flood_plane(
    layer: Labels, flood: Callable[..., Any], index: Sequence[int], new_label: int, painted_axes: list[int]
) -> Any:
    """Find the region of the displayed plane that the fill tool changes: its mask and its bounds."""
    plane = _find_painted_plane(layer, painted_axes)
    if plane is None:
        return flood(index, new_label, painted_axes)
    rows, columns = (slice(0, layer.data.shape[axis]) for axis in plane.displayed_axes)
    labels, valid_mask = plane.sample(layer.data, rows, columns, interpolate=False)
    seed = tuple(index[axis] for axis in plane.displayed_axes)
    if not (0 <= seed[0] < rows.stop and 0 <= seed[1] < columns.stop and valid_mask[seed]):
        return None
    mask = valid_mask & (labels == labels[seed])
    if layer.contiguous:
        components, _ = ndimage.label(mask)
        mask = components == components[seed]
    box = compute_bounding_box(mask)
    return mask[box], np.array(get_region_start(box)), np.array([span.stop for span in box]), None
