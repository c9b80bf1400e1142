"""Class means that vary over the object, as gray matter does between the cortex and the thalamus."""

from dataclasses import dataclass

import numpy as np
lazy from scipy import ndimage

from ...core.affines import create_binning_affine
from ..arrays import Float32Array, Float64Array, IndexArray
from .fields import GridField
from .parameters import MIXTURE


@dataclass(frozen=True)
class LocalMeanGrid:
    """A coarse grid over the sampled voxels, for sums in a Gaussian window."""

    shape: tuple[int, ...]
    cell_indices: IndexArray
    """The flat index of each voxel's cell."""
    index_to_grid: Float64Array

    @classmethod
    def from_indices(cls, indices: IndexArray, spacing: Float64Array) -> LocalMeanGrid:
        """Cover the voxels `indices`, (3, voxel), of an image that has `spacing`."""
        starts = indices.min(axis=1)
        lengths = indices.max(axis=1) + 1 - starts
        extents = np.where(lengths > 1, lengths * spacing, 0)
        cell_size = MIXTURE.local_std / MIXTURE.cells_per_std * extents.max()
        shape = np.clip(np.rint(extents / cell_size), 1, lengths).astype(np.intp)
        cells = ((indices - starts[:, None] + 0.5) * (shape / lengths)[:, None]).astype(np.intp)
        index_to_grid = np.linalg.inv(create_binning_affine(lengths / shape, starts))
        return cls(tuple(shape), np.ravel_multi_index(tuple(cells), tuple(shape)), np.asarray(index_to_grid, float))

    def compute_window_sums(self, values: Float32Array) -> Float64Array:
        """Sum `values`, (row, voxel), in the window around each cell. The result is (row, cell)."""
        sums = np.array([np.bincount(self.cell_indices, row, np.prod(self.shape)) for row in values])
        window_sums = ndimage.gaussian_filter(
            sums.reshape(-1, *self.shape), MIXTURE.cells_per_std, mode="constant", axes=(1, 2, 3)
        )
        return np.asarray(window_sums.reshape(len(values), -1))

    def create_field(self, values: Float64Array) -> GridField:
        """Convert `values`, (class, channel, cell), to a field."""
        components = np.moveaxis(values.reshape(-1, *self.shape), 0, -1)
        return GridField(np.ascontiguousarray(components, np.float32), self.index_to_grid)


def estimate_local_means(
    grid: LocalMeanGrid,
    intensities: Float32Array,
    weights: Float32Array,
    centers: Float64Array,
    variances: Float64Array,
) -> GridField:
    """Estimate mu_k(x) = g(x) c_k + d_k(x): a gain g that all classes share, and a shrunken deviation d of each.

    Parameters
    ----------
    grid
        The cells of the voxels.
    intensities
        y, shape (channel, voxel).
    weights
        How far each voxel is a pure sample of each class, shape (class, voxel).
    centers
        c, shape (class, channel).
    variances
        Of each class. One that varies more has less influence on g, and a smaller d.
    """
    precisions = (variances.min() / variances)[:, None, None]
    masses = precisions * grid.compute_window_sums(weights)[:, None]
    products = (weights[:, None] * intensities).reshape(-1, intensities.shape[1])
    sums = precisions * grid.compute_window_sums(products).reshape(*centers.shape, -1)
    full_mass = masses.sum(axis=0).max()
    shrinkage = MIXTURE.local_shrinkage * full_mass
    centers = centers[..., None]
    gain_shrinkage = MIXTURE.gain_shrinkage * full_mass * np.square(centers).mean(axis=0) + 1e-20
    gains = ((centers * sums).sum(axis=0) + gain_shrinkage) / ((centers**2 * masses).sum(axis=0) + gain_shrinkage)
    means = gains * centers
    return grid.create_field(means + (sums - means * masses) / (masses + shrinkage))
