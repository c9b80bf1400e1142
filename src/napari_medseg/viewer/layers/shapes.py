"""Conversion of a Shapes layer to a mask."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from napari.layers import Layer, Shapes

from ...core.affines import apply_affine, compute_box_corners, from_matvec
from ...core.blocks.computed import ComputedArray
from ...core.blocks.regions import Region
from ...core.errors import InputError
from ...core.image import Image
from .geometry import LayerGeometry, compute_canvas_to_data, compute_unit_factors, get_data_to_world
from .planes import SlicePlane
from .reslicing import is_reslicing_enabled

_CLOSED_SHAPE_TYPES = ("rectangle", "polygon", "ellipse")
_ELLIPSE_VERTEX_COUNT = 128
_BOUNDARY_TOLERANCE = 1e-6
"""In pixels: a pixel center on the outline counts as inside."""
_SCAN_LINE_OFFSET = 1e-9
"""Each row is scanned just above and just below its center, so that no scan line passes through a vertex."""


def mask_of(shapes: Shapes, layer: Layer, ndim: int | None = None) -> Image:
    """Convert the closed shapes of a Shapes layer to a mask for an image layer.

    Shapes on a single slice extend through the whole volume. Shapes on several slices extend from the first of them
    to the last, and a slice between takes the nearest that was drawn on.

    Parameters
    ----------
    layer
        The layer that the shapes were drawn over.
    ndim
        The number of spatial axes, which are the last of `layer`.

    Returns
    -------
    Image
        1 inside the shapes, and 0 outside. It has the grid of `layer`, or one along the world axes if `layer` is
        displayed resliced.
    """
    axes = None if ndim is None else ("image",) * (layer.ndim - ndim)
    return ShapesSource(shapes, LayerGeometry.from_layer(layer, axes), layer).value()


class ShapesSource:
    """A snapshot of the outlines of a Shapes layer, in the voxels of the layer that they were drawn over."""

    def __init__(self, shapes: Shapes, geometry: LayerGeometry, reference_layer: Layer) -> None:
        outlines = [
            _sample_ellipse(np.array(vertices)) if shape_type == "ellipse" else np.array(vertices)
            for shape_type, vertices in zip(shapes.shape_type, shapes.data, strict=True)
            if shape_type in _CLOSED_SHAPE_TYPES
        ]
        if not outlines:
            raise InputError(f"'{shapes.name}' holds no closed shape; draw a rectangle, an ellipse or a polygon in it.")
        ndim = min(shapes.ndim, geometry.ndim)
        extents = np.max([np.ptp(outline[:, -ndim:], axis=0) for outline in outlines], axis=0)
        plane_axes = sorted(np.argsort(extents)[-2:].tolist())
        geometry = geometry.with_axes((), ())
        trailing = np.s_[-ndim - 1 :, -ndim - 1 :]
        unit_factors = compute_unit_factors(shapes.units[-ndim:], geometry.units)
        vertex_to_world = np.diag([*unit_factors, 1]) @ get_data_to_world(shapes)[trailing]
        vertex_to_canvas = np.linalg.inv(compute_canvas_to_data(vertex_to_world, plane_axes))
        if is_reslicing_enabled(reference_layer):
            geometry = _align_to_world(geometry, [axis + geometry.ndim - ndim for axis in plane_axes])
        vertex_to_index = compute_canvas_to_data(geometry.index_to_world[trailing], plane_axes) @ vertex_to_canvas
        self.layers = [shapes]
        self._reference_layer = reference_layer
        self._geometry = geometry
        self._outlines = [apply_affine(vertex_to_index, outline[:, -ndim:]) for outline in outlines]
        self._plane_axes = plane_axes

    def is_current(self) -> bool:
        return True

    def to_code(self) -> str:
        layers = f"viewer.layers[{self.layers[0].name!r}], viewer.layers[{self._reference_layer.name!r}]"
        return f"mask_of({layers}, {self._geometry.ndim})"

    def value(self) -> Image:
        geometry = self._geometry
        outline_ndim = self._outlines[0].shape[1]
        normal_axes = [axis for axis in range(outline_ndim) if axis not in self._plane_axes]
        plane_axes = [axis + geometry.ndim - outline_ndim for axis in self._plane_axes]
        slice_indices = [round(outline[0, normal_axes].sum()) for outline in self._outlines]
        drawn_indices = np.unique(slice_indices)
        plane_shape = tuple(geometry.shape[axis] for axis in plane_axes)
        planes = np.zeros((len(drawn_indices) + 1, *plane_shape), np.uint8)  # the last stays empty
        for index, outline in zip(slice_indices, self._outlines, strict=True):
            planes[np.searchsorted(drawn_indices, index)] |= rasterize_polygon(
                outline[:, self._plane_axes], plane_shape
            )
        affine, unit = geometry.get_spatial_affine()
        if geometry.ndim == 2:
            return Image(planes[0], affine, unit=unit)
        order = [3 - sum(plane_axes), *plane_axes]
        depths = np.arange(geometry.shape[order[0]])
        plane_indices = np.abs(depths[:, None] - drawn_indices).argmin(axis=1)
        if len(drawn_indices) > 1:
            plane_indices[(depths < drawn_indices[0]) | (depths > drawn_indices[-1])] = -1
        extrude = partial(_extrude_planes, planes, plane_indices)
        data = ComputedArray(extrude, shape=(len(depths), *plane_shape), dtype=np.uint8)
        return Image(data, affine[:, [*order, -1]], unit=unit)


def rasterize_polygon(vertices: NDArray[Any], shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """Return the pixels whose centers are inside a polygon or on its outline, by the even-odd rule.

    `vertices` are (row, column) pairs, shape (n, 2).
    """
    starts = vertices
    ends = np.roll(vertices, -1, axis=0)
    mask = np.zeros(shape, bool)
    for row_offset in (-_SCAN_LINE_OFFSET, _SCAN_LINE_OFFSET):
        scan_lines = np.arange(shape[0])[:, None] + row_offset
        rows, edges = np.nonzero((starts[:, 0] <= scan_lines) != (ends[:, 0] <= scan_lines))
        directions = ends[edges] - starts[edges]
        crossings = starts[edges, 1] + (rows + row_offset - starts[edges, 0]) * directions[:, 1] / directions[:, 0]
        # Each scan line crosses the outline an even number of times: in order, the crossings pair up as spans.
        order = np.lexsort((crossings, rows))
        span_starts = np.ceil(crossings[order[::2]] - _BOUNDARY_TOLERANCE)
        span_stops = np.floor(crossings[order[1::2]] + _BOUNDARY_TOLERANCE) + 1
        for row, (start, stop) in zip(rows[::2], np.clip([span_starts, span_stops], 0, shape[1]).T, strict=True):
            mask[row, int(start) : int(stop)] = True
    return mask


def _align_to_world(geometry: LayerGeometry, plane_axes: list[int]) -> LayerGeometry:
    """Return a grid along the world axes that encloses `geometry`, if its slices are oblique to `plane_axes`."""
    matrix = geometry.index_to_world
    if SlicePlane.from_point(matrix, geometry.shape, plane_axes, [0.0] * geometry.ndim).depth_axis is None:
        return geometry
    corners = apply_affine(matrix, compute_box_corners([-0.5] * geometry.ndim, np.subtract(geometry.shape, 0.5)))
    spacing = np.linalg.norm(matrix[:-1, :-1], axis=0)
    shape = np.ceil(np.ptp(corners, axis=0) / spacing).astype(int) + 1
    return replace(geometry, shape=tuple(shape.tolist()), index_to_world=from_matvec(np.diag(spacing), corners.min(0)))


def _extrude_planes(planes: NDArray[np.uint8], plane_indices: NDArray[np.intp], region: Region) -> NDArray[np.uint8]:
    return planes[plane_indices[region[0]], region[1], region[2]]


def _sample_ellipse(corners: NDArray[Any]) -> NDArray[Any]:
    angles = np.linspace(0, 2 * np.pi, _ELLIPSE_VERTEX_COUNT, endpoint=False)[:, None]
    first_semi_axis = (corners[1] - corners[0]) / 2
    second_semi_axis = (corners[3] - corners[0]) / 2
    return np.asarray(corners.mean(axis=0) + np.cos(angles) * first_semi_axis + np.sin(angles) * second_semi_axis)
