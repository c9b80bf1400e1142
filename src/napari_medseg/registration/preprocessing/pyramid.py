"""An image as the fit uses it: 3D, float32, scaled from 0 to 1, NaN where it is masked, at any resolution."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.affines import FloatArray, apply_affine, create_binning_affine
from ...core.jit import as_float32
from ..filters import compute_gaussian_taps, convolve_separable
from ..parameters import PREPROCESSING
from ..resampling.interpolation import interpolate_block
from ..transforms.base import Linear, Transform, TransformedGrid
from .binning import SPACING_TOLERANCE, Volume, compute_shrink_factors, downsample_mean

_SAMPLING_VARIANCE = 1 / 12 + 1 / 6
"""In squared voxels: the blur from the voxel's extent and from linear interpolation."""


@dataclass(frozen=True, eq=False)
class PyramidLevel:
    """A volume and its index-to-world affine. A 2D image lies in the plane z = 0."""

    volume: Volume
    affine: FloatArray

    @property
    def spacing(self) -> FloatArray:
        return np.asarray(np.linalg.norm(self.affine[:3, :3], axis=0))

    @property
    def non_singleton_axes(self) -> NDArray[np.bool_]:
        return np.array(self.volume.shape) > 1

    @property
    def min_spacing(self) -> float:
        return float(self.spacing[self.non_singleton_axes].min())

    def transform(self, matrix: FloatArray) -> PyramidLevel:
        """Apply `matrix` to the world."""
        return replace(self, affine=matrix @ self.affine)

    def downsample(self, factors: NDArray[np.intp]) -> PyramidLevel:
        if (factors == 1).all():
            return self
        return PyramidLevel(downsample_mean(self.volume, factors), self.affine @ create_binning_affine(factors))

    def smooth(self, sigmas: ArrayLike) -> PyramidLevel:
        """Apply a Gaussian of `sigmas` voxels by normalized convolution: NaN does not spread, and small gaps close."""
        taps = [compute_gaussian_taps(sigma) for sigma in np.multiply(sigmas, self.non_singleton_axes)]
        if max(map(len, taps)) == 1:
            return self
        if not np.isnan(self.volume.min()):
            return replace(self, volume=convolve_separable(self.volume, taps))
        valid_mask = ~np.isnan(self.volume)
        weights = convolve_separable(valid_mask.astype(np.float32), taps)
        weights[~valid_mask & (weights < 0.5)] = np.nan
        return replace(
            self, volume=convolve_separable(np.where(valid_mask, self.volume, np.float32(0)), taps) / weights
        )

    def resample(self, shape: tuple[int, ...], affine: FloatArray, transform: Transform | None = None) -> PyramidLevel:
        """Interpolate linearly on another grid, with NaN outside. `transform` maps its world to this level's."""
        grid = TransformedGrid(shape, np.linalg.solve(self.affine, affine))
        volume = self.volume
        if transform is not None:
            axes = slice(-transform.ndim - 1, None)
            to_index = transform.then(Linear(np.linalg.inv(self.affine[axes, axes])))
            grid = to_index.transform_grid(TransformedGrid(shape[-transform.ndim :], affine[axes, axes]))
            volume = volume[(0,) * (3 - transform.ndim)]
        return PyramidLevel(interpolate_block(volume, grid, "linear", np.float32(np.nan), shape), affine)


@dataclass(frozen=True, eq=False)
class ForegroundMask:
    """Where an image has structure: the voxels of a coarse grid that contain an edge or are next to one."""

    voxel_indices: Volume
    """Shape (3, n)."""
    index_mean: FloatArray
    index_covariance: FloatArray
    affine: FloatArray
    shape: tuple[int, ...]

    @classmethod
    def from_array(cls, mask: NDArray[np.bool_], affine: FloatArray) -> ForegroundMask:
        indices = np.array(np.nonzero(mask), np.float32)
        return cls(indices, indices.mean(axis=1, dtype=np.float64), np.cov(indices, bias=True), affine, mask.shape)

    def create_indicator(self) -> PyramidLevel:
        volume = np.zeros(self.shape, np.float32)
        volume[*self.voxel_indices.astype(np.intp)] = 1
        return PyramidLevel(volume, self.affine)

    def sample_points(self, count: int) -> Volume:
        """Return `count` reproducible points, shape (3, count), spread evenly and off the grid, in memory order."""
        return as_float32(
            as_float32(self.affine[:3, :3]) @ self._sample_indices(count) + as_float32(self.affine[:3, 3:])
        )

    def sample_world_points(self, count: int) -> FloatArray:
        """Return the same points as (count, 3) in float64, which a world with a distant origin needs."""
        return apply_affine(self.affine, self._sample_indices(count).T)

    def _sample_indices(self, count: int) -> Volume:
        selection = (np.arange(0.5, count) * (self.voxel_indices.shape[1] / count)).astype(np.intp)
        indices = self.voxel_indices.take(selection, axis=1)
        axes = np.array(self.shape) > 1
        indices[axes] += np.random.default_rng(0).random((axes.sum(), count), np.float32) - np.float32(0.5)
        return as_float32(indices)

    @property
    def size(self) -> float:
        """The volume in world units."""
        return float(self.voxel_indices.shape[1] * abs(np.linalg.det(self.affine)))

    @property
    def center(self) -> FloatArray:
        return apply_affine(self.affine, self.index_mean)

    @property
    def covariance(self) -> FloatArray:
        return np.asarray(self.affine[:3, :3] @ self.index_covariance @ self.affine[:3, :3].T)

    @property
    def radius(self) -> float:
        """The root mean square distance from `center`."""
        return float(np.sqrt(np.trace(self.covariance)))


class Pyramid:
    """The levels of one image, each computed on first use."""

    def __init__(self, base: PyramidLevel) -> None:
        self.base = base
        self._binned_levels = {(1, 1, 1): base}

    def transform(self, matrix: FloatArray) -> Pyramid:
        """Apply `matrix` to the world. The result shares the volumes that have been computed."""
        pyramid = Pyramid(self.base.transform(matrix))
        pyramid._binned_levels |= {key: level.transform(matrix) for key, level in list(self._binned_levels.items())}
        if "foreground" in vars(self):
            vars(pyramid)["foreground"] = replace(self.foreground, affine=matrix @ self.foreground.affine)
        return pyramid

    def get_binned_level(self, resolution: float) -> PyramidLevel:
        """Return the coarsest binned level whose voxels are no larger than `resolution`."""
        max_factors = SPACING_TOLERANCE * resolution / self.base.spacing
        return self._bin(np.minimum(max_factors, np.divide(self.base.volume.shape, 4)))

    def compute_level(self, resolution: float) -> PyramidLevel:
        """Return the image with no detail finer than `resolution`."""
        level = self.get_binned_level(resolution)
        variance = (PREPROCESSING.level_sigma * resolution / level.spacing) ** 2
        # Some smoothing always remains, or the voxel grid would show in the metric.
        return level.smooth(np.sqrt(np.maximum(variance - _SAMPLING_VARIANCE, 0.6 * variance.clip(max=0.25))))

    def get_overview(self, max_voxel_count: int = PREPROCESSING.overview_voxel_count) -> PyramidLevel:
        """Return a binned level of about `max_voxel_count` voxels, rounded up to a power of two along each axis."""
        return self._bin(compute_shrink_factors(self.base.volume.shape, self.base.spacing, max_voxel_count))

    @cached_property
    def foreground(self) -> ForegroundMask:
        overview = self.get_overview()
        smoothed = overview.smooth(PREPROCESSING.overview_sigma).volume
        scales = as_float32(overview.min_spacing / overview.spacing.clip(overview.min_spacing))
        axes = np.flatnonzero(overview.non_singleton_axes).tolist()
        squares = (np.fmax((np.gradient(smoothed, axis=axis) * scales[axis]) ** 2, 0) for axis in axes)
        strength = np.sqrt(sum(squares, np.zeros_like(smoothed)))
        strong = strength[strength >= strength.mean()]
        typical_strength = np.sum(strong**2) / max(np.sum(strong), 1e-30)
        edge_mask = dilate_mask(strength >= PREPROCESSING.edge_threshold * typical_strength)
        return ForegroundMask.from_array(edge_mask & ~np.isnan(overview.volume), overview.affine)

    @cached_property
    def field_of_view(self) -> ForegroundMask:
        """Every voxel that is not masked, including the background."""
        overview = self.get_overview()
        return ForegroundMask.from_array(~np.isnan(overview.volume), overview.affine)

    def _bin(self, max_factors: NDArray[np.generic]) -> PyramidLevel:
        """Bin by powers of two, up to `max_factors`, starting from the next finer level."""
        factors = 2 ** np.log2(np.maximum(max_factors, 1)).astype(np.intp)
        key = tuple(factors.tolist())
        if key not in self._binned_levels:
            finer = (1, 1, 1) if factors.max() == 2 else np.minimum(factors, factors.max() // 2)
            self._binned_levels[key] = self._bin(np.array(finer)).downsample(factors // finer)
        return self._binned_levels[key]


def dilate_mask(mask: NDArray[np.bool_], radius: int = 1) -> NDArray[np.bool_]:
    """Dilate a 3D mask by a cube."""
    taps = [np.ones(1 + radius * (length > 1)) for length in mask.shape]
    return np.asarray(convolve_separable(as_float32(mask), taps) > 0)
