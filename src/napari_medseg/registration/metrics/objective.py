"""Mutual information at one level of the pyramid, as a function of many matrices at once."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.affines import FloatArray
from ...core.jit import as_float32
from ...core.threads import map_parallel
from ..parameters import METRIC
from ..preprocessing.binning import Volume
from ..preprocessing.image_pair import NormalizedImagePair
from ..preprocessing.pyramid import PyramidLevel
from .mutual_information import (
    BinIndices,
    compute_bin_indices,
    create_histogram,
    evaluate_matrices,
    interpolate_with_gradient,
)

_POINTS_PER_TASK = 2**14
_MOMENT_POINT_COUNT = 8192


def interpolate_level(level: PyramidLevel, points: Volume, matrix: FloatArray | None = None) -> Volume:
    """Return the values of `level` at `matrix` @ `points`, (3, n), and their gradients by the points, as (4, n)."""
    to_index = np.linalg.inv(level.affine) @ (np.eye(4) if matrix is None else matrix)
    samples = np.empty((4, points.shape[1]), np.float32)
    interpolate_with_gradient(level.volume, to_index, points, samples)
    samples[1:] = as_float32(to_index[:3, :3].T * level.non_singleton_axes) @ samples[1:]
    return samples


def select_edge_points(level: PyramidLevel, candidates: Volume, count: int) -> tuple[Volume, Volume]:
    """Select about `count` of `candidates`, preferring edges. Return them and `interpolate_level` at them."""
    samples = interpolate_level(level, candidates)
    selected = np.flatnonzero(~np.isnan(samples[0]))
    if len(selected) > 1.5 * count:
        strength = np.sqrt(np.einsum("ij,ij->j", samples[1:], samples[1:]))[selected]
        cumulative = np.cumsum(strength + (METRIC.uniform_sampling_weight * strength.mean() + 1e-12), dtype=np.float64)
        selected = selected[np.flatnonzero(np.diff((cumulative * (count / cumulative[-1])).astype(np.intp), prepend=0))]
    return candidates.take(selected, axis=1), samples.take(selected, axis=1)


def choose_bin_count(pair: NormalizedImagePair, resolution: float, point_count: int) -> int:
    """Choose as many bins as `point_count` points can fill, or as the independent voxels at `resolution` can."""
    base = pair.sampled_image.base
    voxel_size = np.where(base.non_singleton_axes, np.maximum(base.spacing, resolution), base.spacing).prod()
    sample_count = min(point_count, 4 * pair.sampled_image.foreground.size / voxel_size)
    return int(np.clip(np.sqrt(sample_count / METRIC.samples_per_joint_bin), *METRIC.bin_range))


def compute_scores(values: ArrayLike, overlaps: ArrayLike, bin_count: int, point_count: int) -> FloatArray:
    """Convert mutual information to a score that a small overlap cannot win.

    Few points give a high value by chance, so that bias is subtracted, and the rest is weighted by the overlap.
    """
    bias = METRIC.chance_information * bin_count**2 / np.maximum(np.multiply(overlaps, point_count), 1)
    return np.asarray(np.maximum(np.subtract(values, bias), 0) * np.sqrt(overlaps))


@dataclass(frozen=True, eq=False)
class Objective:
    """Points of the sampled image, and the level into which a matrix maps them."""

    points: Volume
    """Shape (3, n)."""
    bin_indices: BinIndices
    gradients: Volume
    """Shape (3, n): the gradient of the sampled image."""
    interpolated_level: PyramidLevel
    resolution: float
    bin_count: int
    is_normalized: bool
    points_per_histogram: int = METRIC.points_per_histogram

    @classmethod
    def from_pair(
        cls,
        pair: NormalizedImagePair,
        resolution: float,
        point_count: int,
        bin_count: int | None = None,
        is_normalized: bool = False,
        *,
        is_uniform: bool = False,
    ) -> Objective:
        """Sample the edges of the foreground, or with `is_uniform` the whole field of view, with one histogram."""
        image = pair.sampled_image
        sampled_level, interpolated_level = map_parallel(
            lambda pyramid: pyramid.compute_level(resolution), (image, pair.interpolated_image)
        )
        point_count = min(point_count, max(8 * sampled_level.volume.size, 4096))
        if is_uniform:
            candidates = image.field_of_view.sample_points(point_count)
        else:
            candidates = image.foreground.sample_points(METRIC.candidates_per_point * point_count)
        points, samples = select_edge_points(sampled_level, candidates, point_count)
        bin_count = bin_count or choose_bin_count(pair, resolution, point_count)
        bin_indices = compute_bin_indices(samples[0], bin_count)
        objective = cls(points, bin_indices, samples[1:], interpolated_level, resolution, bin_count, is_normalized)
        return replace(objective, points_per_histogram=point_count) if is_uniform else objective

    @property
    def point_count(self) -> int:
        return len(self.bin_indices)

    def select_points(self, indices: NDArray[np.intp]) -> Objective:
        return replace(
            self,
            points=self.points.take(indices, axis=1),
            bin_indices=self.bin_indices[indices],
            gradients=self.gradients[:, indices],
        )

    def subsample(self, max_count: int) -> Objective:
        return self.select_points(
            np.linspace(0, self.point_count - 1, min(max_count, self.point_count)).astype(np.intp)
        )

    def __call__(self, matrices: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return for each matrix the metric, its gradient by the matrix, and the fraction of points that overlap."""
        to_index = self._world_to_index @ matrices
        results = np.zeros((len(self._slabs), *to_index.shape))
        batch_size = max(1, _POINTS_PER_TASK // max(self.point_count, 1))

        def evaluate_task(task: tuple[int, int]) -> None:
            slab, start = task
            batch = slice(start, start + batch_size)
            volume = self.interpolated_level.volume
            histogram = create_histogram(self.bin_count)
            out = results[slab, batch]
            evaluate_matrices(volume, to_index[batch], *self._slabs[slab], histogram, self.is_normalized, out)

        map_parallel(evaluate_task, itertools.product(range(len(results)), range(0, len(matrices), batch_size)))
        counts = results[:, :, 3, 1] + 1e-30
        means = np.einsum("pk,pkij->kij", counts / counts.sum(axis=0), results)
        overlaps = results[:, :, 3, 1].sum(axis=0) / max(self.point_count, 1)
        return means[:, 3, 0], self._world_to_index[:3].T @ means[:, :3], overlaps

    def compute_scores(self, values: FloatArray, overlaps: FloatArray) -> FloatArray:
        return compute_scores(values, overlaps, self.bin_count, self.point_count)

    def compute_distances(self, matrices: FloatArray, matrix: FloatArray) -> FloatArray:
        """Return the root mean square distance between the points as each of `matrices` and `matrix` map them."""
        differences = matrices - matrix
        return np.asarray(np.sqrt(np.abs(np.sum(differences @ self.moments * differences, axis=(-2, -1)))))

    @cached_property
    def moments(self) -> FloatArray:
        """The mean outer product of the homogeneous points."""
        subset = self.points[:, :: self.point_count // _MOMENT_POINT_COUNT + 1]
        points = np.vstack([subset, np.ones(subset.shape[1])])
        return np.asarray(points @ points.T / max(subset.shape[1], 1))

    @cached_property
    def _slabs(self) -> list[tuple[Volume, BinIndices]]:
        """Each slab has its own histogram, which allows threads and tolerates a bias field."""
        count = max(1, round(self.point_count / self.points_per_histogram))
        points = map(as_float32, np.array_split(self.points, count, axis=1))
        return list(zip(points, np.array_split(self.bin_indices, count), strict=True))

    @cached_property
    def _world_to_index(self) -> FloatArray:
        return np.asarray(np.linalg.inv(self.interpolated_level.affine))
