"""Reading the voxels of a sampling grid, with their neighborhood statistics."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from scipy import ndimage

from ...core.affines import apply_affine
from ...core.blocks.regions import (
    ChunkGrid,
    Region,
    compute_bounding_box,
    create_full_region,
    get_region_shape,
    intersect_regions,
    pad_and_clip_region,
    pad_region,
)
from ...core.blocks.tasks import map_regions
from ...core.errors import InputError
from ..arrays import BoolArray, Float32Array, IndexArray, compute_quantile
from ..inputs import CanonicalImage, compute_valid_mask, pad_with_nan
from ..parameters import INPUT, SAMPLING
from .grid import GridIndices, create_dense_grid, get_grid_region, list_thick_axes
from .neighbors import Neighborhood, compute_moments, normalize_moments

_FEATURE_COUNT = 5


@dataclass(frozen=True)
class Sample:
    """Voxels on a grid. Each feature is (channel, voxel), for the points of `mask` in C order."""

    grid: GridIndices
    mask: BoolArray
    values: Float32Array
    mean_difference: Float32Array
    """The neighbors' mean minus the voxel's value."""
    mean_squared_difference: Float32Array
    """Between the neighbors and the voxel."""
    gradient_energy: Float32Array
    """The part of the neighbors' variance that a linear ramp explains."""
    noise: Float32Array
    """The response of the noise kernel, or NaN where a neighbor is missing."""

    @property
    def size(self) -> int:
        return int(self.values.shape[1])

    @property
    def local_mean(self) -> Float32Array:
        """The mean of the neighbors."""
        return self.values + self.mean_difference

    @property
    def local_variance(self) -> Float32Array:
        """The variance among the neighbors."""
        return np.asarray(self.mean_squared_difference - self.mean_difference**2)

    def select(self, selected: BoolArray) -> Sample:
        """Keep the voxels at which `selected`, (voxel,), is true."""
        features = (self.values, self.mean_difference, self.mean_squared_difference, self.gradient_energy, self.noise)
        return Sample(self.grid, self.scatter_to_grid(selected), *(array.compress(selected, 1) for array in features))

    def scatter_to_grid(self, values: NDArray[Any]) -> NDArray[Any]:
        """Convert one value per voxel to an array on the grid, with 0 outside `mask`."""
        grid_values = np.zeros(self.mask.shape, values.dtype)
        grid_values.reshape(-1)[self._flat_indices] = values
        return grid_values

    def gather_from_grid(self, grid_values: NDArray[Any]) -> NDArray[Any]:
        """Invert `scatter_to_grid`."""
        return grid_values.take(self._flat_indices)

    @cached_property
    def _flat_indices(self) -> IndexArray:
        return np.flatnonzero(self.mask)

    def compute_distance_transform(self) -> NDArray[np.int32]:
        """Return each voxel's taxicab distance from the outside of `mask`, in grid steps."""
        thick_axes = list_thick_axes(self.mask.shape)
        padded = np.pad(self.mask, [(int(axis in thick_axes),) * 2 for axis in range(3)])
        return np.asarray(ndimage.distance_transform_cdt(padded, "taxicab")[padded])

    def get_bounding_region(self, extent: Region) -> Region:
        """Return the image region that holds the voxels, up to the adjacent grid points or the ends of `extent`."""
        bounds = []
        for indices, limit, span in zip(self.grid, extent, compute_bounding_box(self.mask), strict=True):
            extended = np.r_[limit.start - 1, indices, limit.stop]
            bounds.append(slice(int(extended[span.start]) + 1, int(extended[span.stop + 1])))
        return tuple(bounds)


@dataclass(frozen=True)
class FrameSampler:
    """Samples one frame.

    Attributes
    ----------
    neighborhood_width
        In voxels.
    padding_values
        (value, channel). Such voxels are sampled without neighbors, and are no voxel's neighbors.
    extent
        Voxels outside this region are no voxel's neighbors. None for the whole image.
    fill_values
        For each channel, the value that marks missing data, or NaN.
    """

    inputs: CanonicalImage
    frame_index: int
    neighborhood_width: int = 3
    padding_values: Float32Array | None = None
    extent: Region | None = None
    fill_values: Float32Array | None = None

    @cached_property
    def neighborhood(self) -> Neighborhood:
        return Neighborhood.from_grid(self.inputs.spacing, self.inputs.shape, self.neighborhood_width)

    def sample(self, grid: GridIndices) -> Sample:
        """Read the valid voxels of `grid`, in one pass over the blocks that hold any."""
        inputs = self.inputs
        neighborhood = self.neighborhood
        box = tuple(slice(int(indices[0]), int(indices[-1]) + 1) for indices in grid)
        regions = [intersect_regions(box, chunk) for _, chunk in ChunkGrid(inputs.chunks).find_intersecting_chunks(box)]
        regions = [region for region in regions if 0 not in get_region_shape(get_grid_region(grid, region))]
        extent = self.extent or create_full_region(inputs.shape)
        blocks = map_regions(
            partial(_sample_block, grid, neighborhood, inputs.shape, extent, self.padding_values, self.fill_values),
            [(slice(self.frame_index, self.frame_index + 1), slice(0, 1), *region) for region in regions],
            *inputs.get_block_inputs(neighborhood.radius),
            stage="Sampling the image",
        )
        features = np.empty((_FEATURE_COUNT, inputs.channel_count, *map(len, grid)), np.float32)
        for region, block in zip(regions, blocks, strict=True):
            features[:, :, *get_grid_region(grid, region)] = block
        _validate_magnitude(features[0])
        mask = np.asarray(np.isfinite(features[:3]).all(axis=(0, 1)))
        return Sample(grid, mask, *features.reshape(_FEATURE_COUNT, inputs.channel_count, -1).compress(mask.ravel(), 2))


def _sample_block(
    grid: GridIndices,
    neighborhood: Neighborhood,
    shape: tuple[int, ...],
    extent: Region,
    padding_values: Float32Array | None,
    fill_values: Float32Array | None,
    region: Region,
    block: NDArray[Any],
    mask_block: NDArray[Any] | None = None,
) -> Float32Array:
    region = region[2:]
    radius = neighborhood.radius
    block_grid = [
        indices[grid_span] - span.start
        for indices, grid_span, span in zip(grid, get_grid_region(grid, region), region, strict=True)
    ]
    padded_region = pad_region(region, radius)
    valid_mask = compute_valid_mask(block[0], mask_block, fill_values)
    channels = pad_with_nan(block[0], pad_and_clip_region(region, radius, shape), padded_region, valid_mask)
    for axis, (limit, span) in enumerate(zip(extent, padded_region, strict=True), 1):
        planes = np.moveaxis(channels, axis, 0)
        planes[: max(limit.start - span.start, 0)] = planes[limit.stop - span.start :] = np.nan

    features = np.full((_FEATURE_COUNT, len(channels), *map(len, block_grid)), np.nan, np.float32)
    for channel_index, channel in enumerate(channels):
        values = channel[np.ix_(*(indices + halo for indices, halo in zip(block_grid, radius, strict=True)))]
        mask = np.isfinite(values)
        if padding_values is not None:
            for value in np.unique(padding_values[:, channel_index]):
                np.copyto(channel, np.nan, where=channel == value)
        apply_kernel = partial(compute_moments, channel, axis_indices=block_grid, mask=mask)
        sums = apply_kernel(neighborhood.weights)
        noise = np.where(sums[0] > 1 - 1e-5, apply_kernel(neighborhood.noise_kernel)[1], np.nan)
        with np.errstate(over="ignore"):
            gradient_energy = sum(apply_kernel(weights)[1] ** 2 for weights in neighborhood.gradient_kernels)
        voxel_features = (values[mask], *normalize_moments(sums), gradient_energy, noise)
        for target, feature in zip(features[:, channel_index], voxel_features, strict=True):
            target[mask] = feature
    return features


def _validate_magnitude(values: Float32Array) -> None:
    """Refuse intensities whose squares overflow or underflow in float32. A few such voxels are tolerated."""
    low, high = INPUT.magnitude_range
    for channel in np.abs(values):
        magnitudes = channel[channel > 0]
        if magnitudes.size and not low <= (magnitude := compute_quantile(magnitudes, 0.99)) <= high:
            raise InputError(
                f"image has intensities of magnitude {magnitude:.3g}; rescale it to between {low:g} and {high:g}."
            )


def select_noise_patch(sample: Sample, coarse: CanonicalImage, fine: CanonicalImage) -> GridIndices:
    """Select a contiguous block of `fine` around the innermost voxel of a sample of `coarse`."""
    grid_index = np.argwhere(sample.mask)[sample.compute_distance_transform().argmax()]
    coarse_index = [indices[index] for indices, index in zip(sample.grid, grid_index, strict=True)]
    center = np.rint(apply_affine(np.linalg.solve(fine.index_to_world, coarse.index_to_world), coarse_index))
    radius = round(SAMPLING.point_count ** (1 / fine.image.ndim) / 2)
    patch = pad_and_clip_region(tuple(slice(int(index), int(index)) for index in center), [radius] * 3, fine.shape)
    return create_dense_grid(patch)
