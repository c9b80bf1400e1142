"""Regular sampling grids, and binary morphology on them."""

import math

import numpy as np
lazy from scipy import ndimage

from ...core.blocks.regions import Region, get_region_shape
from ..arrays import BoolArray, Float64Array, IndexArray
from ..parameters import SAMPLING

GridIndices = list[IndexArray]
"""The image indices of a grid along each of three axes."""


def create_sampling_grid(box: Region, spacing: Float64Array, point_count: int = SAMPLING.point_count) -> GridIndices:
    """Select about `point_count` voxels of `box`, evenly spaced in the world and symmetric under flips."""
    lengths = np.array(get_region_shape(box))
    counts = lengths.astype(float)
    is_free = np.ones(3, bool)
    while is_free.any():
        extents = (lengths * spacing / spacing.min())[is_free]
        counts[is_free] = extents * (point_count / counts[~is_free].prod() / extents.prod()) ** (1 / is_free.sum())
        is_clipped = is_free & ((counts >= lengths) | (counts < 1))
        if not is_clipped.any():
            break
        counts[is_clipped] = np.clip(counts, 1, lengths)[is_clipped]
        is_free &= ~is_clipped
    grid = []
    for span, length, count in zip(box, lengths, counts, strict=True):
        pair_count = math.ceil(count / 2 - 1e-6)
        first_half = ((np.arange(pair_count) + 0.5) * length / (2 * pair_count)).astype(np.intp)
        grid.append(span.start + np.union1d(first_half, length - 1 - first_half))
    return grid


def create_dense_grid(region: Region) -> GridIndices:
    """Select every voxel of `region`."""
    return [np.arange(span.start, span.stop) for span in region]


def get_grid_region(grid: GridIndices, region: Region) -> Region:
    """Return the part of `grid` that lies in a region of the image."""
    return tuple(
        slice(*np.searchsorted(indices, [span.start, span.stop])) for indices, span in zip(grid, region, strict=True)
    )


def get_cell_edges(grid: GridIndices) -> list[Float64Array]:
    """Return the continuous indices halfway between adjacent grid points."""
    return [(indices[1:] + indices[:-1]) / 2 for indices in grid]


def list_thick_axes(shape: tuple[int, ...]) -> list[int]:
    """List the axes that are long enough to have an interior."""
    return [axis for axis, length in enumerate(shape) if length > SAMPLING.max_thin_length]


def create_structure(axes: list[int]) -> BoolArray:
    """Create the 3 x 3 x 3 structuring element of the face neighbors along `axes`."""
    structure = np.zeros((3, 3, 3), bool)
    structure[1, 1, 1] = True
    for axis in axes:
        np.moveaxis(structure, axis, 0)[:, 1, 1] = True
    return structure


def compute_border_mask(mask: BoolArray, axes: list[int] | None = None, width: int = 1) -> BoolArray:
    """Return the points of `mask` within `width` steps of its outside, along `axes` (default: the thick ones)."""
    structure = create_structure(list_thick_axes(mask.shape) if axes is None else axes)
    return np.asarray(mask & ~ndimage.binary_erosion(mask, structure, width))


def measure_components(mask: BoolArray, min_fraction: float = SAMPLING.min_component_fraction) -> IndexArray:
    """Return the sizes of the connected components, except specks and those below `min_fraction` of the largest."""
    sizes = np.bincount(ndimage.label(mask)[0].ravel())[1:]
    return sizes[sizes >= max(SAMPLING.min_component_size, min_fraction * sizes.max(initial=0))]


def remove_small_components(mask: BoolArray) -> BoolArray:
    """Keep the components that are not much smaller than the largest."""
    components = ndimage.label(mask)[0]
    sizes = np.bincount(components[mask], minlength=1)
    return np.asarray(mask & (sizes >= SAMPLING.min_component_fraction * sizes.max())[components])


def select_border_components(cells: BoolArray, structure: BoolArray) -> BoolArray:
    """Keep the connected components that touch the border of the grid."""
    if not cells.any():
        return cells
    components, count = ndimage.label(cells, structure)
    is_selected = np.zeros(count + 1, bool)
    is_selected[components[compute_border_mask(np.ones(cells.shape, bool))]] = True
    return np.asarray(cells & is_selected[components])
