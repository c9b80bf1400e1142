"""The intersection of a plane of the world with a layer's grid, and the values on it.

The plane keeps the indices (i, j) of the two displayed array axes as its coordinates. Only the index along a third
axis, its depth, varies over it. So an oblique slice has the shape of a stored slice, and each of its pixels names
the voxel that a brush must change.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.affines import FloatArray, apply_affine, compute_box_corners
from ...core.blocks.arrays import Array, read_region
from ...core.blocks.regions import Region, get_region_shape

_MIN_OBLIQUE_VOXELS = 0.01
"""A rotation that moves no voxel further than this is the rounding error of a header."""
_MIN_NORMAL_COSINE = 0.1
"""Below this the depth axis lies in the plane, as in a layer whose affine permutes the axes."""
_MAX_SLAB_VOXELS = 2**22
"""The most that one read of a lazy array may cover; a larger slab is split along the plane."""


@dataclass(frozen=True, eq=False)
class SlicePlane:
    """A plane in the index space of an array."""

    displayed_axes: tuple[int, int]
    """The two array axes along the plane, in ascending order."""
    depth_axis: int | None
    """The array axis whose index varies over the plane or shifts it; None if the plane is a stored slice."""
    plane_to_index: FloatArray
    """Maps a point with (i, j) on the displayed axes, and 0 on the others, to its continuous array index."""

    @classmethod
    def from_point(
        cls, index_to_world: FloatArray, shape: Sequence[int], displayed_axes: Sequence[int], point: Sequence[float]
    ) -> SlicePlane:
        """Intersect a grid with the world plane that runs along `displayed_axes` through `point`."""
        first, second = sorted(displayed_axes)
        displayed = [first, second]
        sliced = [axis for axis in range(len(shape)) if axis not in displayed]
        linear = index_to_world[:-1, :-1]
        spacing = np.linalg.norm(linear, axis=0)
        normal_block = linear[np.ix_(sliced, sliced)]
        matrix = np.eye(len(shape) + 1)
        if abs(np.linalg.det(normal_block / spacing[sliced])) < _MIN_NORMAL_COSINE:
            matrix[sliced, -1] = apply_affine(np.linalg.inv(index_to_world), point)[sliced]
            return cls((first, second), None, matrix)
        slopes = -np.linalg.solve(normal_block, linear[np.ix_(sliced, displayed)])
        matrix[np.ix_(sliced, displayed)] = slopes
        matrix[sliced, -1] = np.linalg.solve(normal_block, (point - index_to_world[:-1, -1])[sliced])
        depth_range = np.abs(slopes) @ np.take(shape, displayed)
        shift_range = (1 / spacing[displayed]) @ np.abs(linear[np.ix_(displayed, sliced)]) * np.take(shape, sliced)
        oblique = np.flatnonzero(depth_range + shift_range > _MIN_OBLIQUE_VOXELS)
        return cls((first, second), sliced[oblique[0]] if len(oblique) == 1 else None, matrix)

    def compute_depths(self, rows: slice, columns: slice) -> NDArray[np.float64]:
        """Return the continuous index along `depth_axis` of each pixel, shape (rows, columns)."""
        coefficients = self.plane_to_index[self.depth_axis]
        row_slope, column_slope = coefficients[list(self.displayed_axes)]
        row_indices, column_indices = np.ogrid[rows, columns]
        return np.asarray(coefficients[-1] + row_slope * row_indices + column_slope * column_indices)

    def get_input_region(self, shape: Sequence[int], rows: slice, columns: slice) -> Region:
        """Return the region of an array of `shape` that these pixels are sampled from. It may be empty."""
        rank = len(self.plane_to_index) - 1
        corners = np.zeros((4, rank))
        corners[:, self.displayed_axes] = compute_box_corners(
            (rows.start, columns.start), (rows.stop - 1, columns.stop - 1)
        )
        indices = apply_affine(self.plane_to_index, corners)
        starts = np.round(indices.mean(axis=0))
        stops = starts + 1
        if self.depth_axis is not None:
            starts[self.depth_axis] = np.floor(indices[:, self.depth_axis].min())
            stops[self.depth_axis] = np.floor(indices[:, self.depth_axis].max()) + 2
        bounds = np.clip([starts, stops], 0, shape[:rank]).astype(int).T.tolist()
        region = [slice(start, stop) for start, stop in bounds]
        region[self.displayed_axes[0]] = rows
        region[self.displayed_axes[1]] = columns
        return (*region, *(slice(0, length) for length in shape[rank:]))

    def sample(
        self, array: Array, rows: slice, columns: slice, *, interpolate: bool
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Read the pixels of the plane in `rows` and `columns`.

        Parameters
        ----------
        array
            The array that the plane intersects. It may have a trailing color axis.
        interpolate
            Whether to interpolate linearly between two slices; otherwise the nearest is taken, as labels need.

        Returns
        -------
        values
            Shape (rows, columns) or (rows, columns, colors), with the dtype of `array`; 0 outside it.
        valid_mask
            Shape (rows, columns): whether a pixel is inside `array`.
        """
        rank = len(self.plane_to_index) - 1
        region = self.get_input_region(array.shape, rows, columns)
        plane_shape = get_region_shape((rows, columns))
        voxel_count = math.prod(get_region_shape(region))
        if not voxel_count:
            return np.zeros((*plane_shape, *array.shape[rank:]), array.dtype), np.zeros(plane_shape, bool)
        if self.depth_axis is None:
            values = read_region(array, region).reshape(*plane_shape, *array.shape[rank:])
            return values, np.ones(plane_shape, bool)
        depth_span = region[self.depth_axis]
        if voxel_count > _MAX_SLAB_VOXELS and depth_span.stop - depth_span.start > 4 and type(array) is not np.ndarray:
            return self._sample_halves(array, rows, columns, interpolate)

        slab = np.moveaxis(read_region(array, region), (self.depth_axis, *self.displayed_axes), (0, 1, 2))
        slab = slab[(slice(None),) * 3 + (0,) * (rank - 3)]
        depths = self.compute_depths(rows, columns)
        valid_mask = (depths >= -0.5) & (depths < array.shape[self.depth_axis] - 0.5)
        values = _sample_slab(slab, np.clip(depths - depth_span.start, 0, len(slab) - 1), interpolate)
        values[~valid_mask] = 0
        return values, valid_mask

    def _sample_halves(
        self, array: Array, rows: slice, columns: slice, interpolate: bool
    ) -> tuple[NDArray[Any], NDArray[np.bool_]]:
        """Split along the axis over which the depth changes most, which halves the slab that each part reads."""
        spans = [rows, columns]
        slopes = np.abs(self.plane_to_index[self.depth_axis][list(self.displayed_axes)])
        axis = int(np.argmax(slopes * (np.array(get_region_shape((rows, columns))) - 1)))
        start, stop = spans[axis].start, spans[axis].stop
        halves = []
        for half in (slice(start, (start + stop) // 2), slice((start + stop) // 2, stop)):
            spans[axis] = half
            halves.append(self.sample(array, spans[0], spans[1], interpolate=interpolate))
        values, valid_masks = zip(*halves, strict=True)
        return np.concatenate(values, axis), np.concatenate(valid_masks, axis)


def _sample_slab(slab: NDArray[Any], depths: NDArray[np.float64], interpolate: bool) -> NDArray[Any]:
    rows, columns = np.ogrid[: depths.shape[0], : depths.shape[1]]
    if not interpolate or slab.dtype.kind == "b":
        return np.asarray(slab[np.floor(depths + 0.5).astype(np.intp), rows, columns])
    lower = depths.astype(np.intp)
    weights = (depths - lower).astype(np.float32).reshape(depths.shape + (1,) * (slab.ndim - 3))
    upper = np.minimum(lower + 1, len(slab) - 1)
    with np.errstate(invalid="ignore"):  # an infinite voxel with a weight of 0
        values = slab[lower, rows, columns] * (1 - weights) + slab[upper, rows, columns] * weights
    return np.asarray(values if slab.dtype.kind == "f" else np.rint(values), slab.dtype)
