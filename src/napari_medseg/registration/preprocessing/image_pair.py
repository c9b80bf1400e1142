"""Two images in normalized spaces, which hide units, origins and the number of axes from the optimizers.

Each space has its origin at the center of its image's foreground. Both have the axes of the fixed grid, and the radius
of the smaller foreground as their unit. Planar images lie in the plane z = 0.
"""

import numpy as np
lazy from scipy.spatial.transform import Rotation

from ...core.affines import FloatArray, from_matvec
from ...core.errors import InputError
from ..parameters import PREPROCESSING
from .pyramid import Pyramid


class NormalizedImagePair:
    """Points are drawn from `sampled_image`, and linear optimizers map them into `interpolated_image`."""

    def __init__(self, fixed: Pyramid, moving: Pyramid) -> None:
        self.is_planar = not (fixed.base.non_singleton_axes.all() or moving.base.non_singleton_axes.all())
        self.radius = min(fixed.foreground.radius, moving.foreground.radius)
        if not self.radius:
            raise InputError("fixed or moving has no structure to register; choose another image, or a larger mask.")
        axes = _compute_grid_axes(fixed)
        moving_axes = _rotate_to_normal(axes, _compute_grid_axes(moving)[:, 0]) if self.is_planar else axes
        self.fixed_to_normalized = np.linalg.inv(from_matvec(axes * self.radius, fixed.foreground.center))
        self.moving_to_normalized = np.linalg.inv(from_matvec(moving_axes * self.radius, moving.foreground.center))
        self.fixed = fixed.transform(self.fixed_to_normalized)
        self.moving = moving.transform(self.moving_to_normalized)
        self.is_swapped = _should_sample_moving(self.fixed, self.moving)
        self.sampled_image = self.moving if self.is_swapped else self.fixed
        self.interpolated_image = self.fixed if self.is_swapped else self.moving

        spacing = max(self.fixed.base.min_spacing, self.moving.base.min_spacing)
        self.finest_resolution = max(spacing, PREPROCESSING.finest_resolution[self.is_planar])
        self.coarsest_resolution = max(self.finest_resolution, PREPROCESSING.coarsest_resolution[self.is_planar])

    @property
    def identity_matrix(self) -> FloatArray:
        """The matrix from the sampled to the interpolated image that is the identity in physical space."""
        translation = (self.moving_to_normalized @ np.linalg.inv(self.fixed_to_normalized))[:3, 3]
        return self.invert_if_swapped(from_matvec(np.eye(3), translation * [not self.is_planar, 1, 1]))

    @property
    def fixed_spacing(self) -> FloatArray:
        """The spacing of the fixed image along each axis of the normalized space."""
        base = self.fixed.base
        return base.spacing[np.argsort(base.non_singleton_axes, kind="stable")]

    def invert_if_swapped(self, matrix: FloatArray) -> FloatArray:
        """Convert a matrix from the sampled to the interpolated image to one from fixed to moving, or the reverse."""
        return np.linalg.inv(matrix) if self.is_swapped else matrix

    def convert_from_world(self, fixed_to_moving: FloatArray) -> FloatArray:
        """Invert `convert_to_world`."""
        return self.invert_if_swapped(
            self.moving_to_normalized @ fixed_to_moving @ np.linalg.inv(self.fixed_to_normalized)
        )

    def convert_to_world(self, matrix: FloatArray) -> FloatArray:
        """Convert a matrix from the sampled to the interpolated image to one from the fixed to the moving world."""
        fixed_to_moving = self.invert_if_swapped(matrix)
        return np.asarray(np.linalg.solve(self.moving_to_normalized, fixed_to_moving @ self.fixed_to_normalized))


def list_resolutions(coarsest: float, finest: float) -> list[float]:
    """List resolutions from about `coarsest` to `finest`, each half of the one before."""
    halving_count = max(0, round(np.log2(coarsest / finest)))
    return [finest * 2**power for power in range(halving_count, -1, -1)]


def _should_sample_moving(fixed: Pyramid, moving: Pyramid) -> bool:
    """Prefer a single slice, then the much smaller foreground, then the much finer grid, and else `fixed`.

    The choice does not depend on the order of the images, so swapping them gives the inverse transform.
    """
    if fixed.base.non_singleton_axes.all() != moving.base.non_singleton_axes.all():
        return bool(fixed.base.non_singleton_axes.all())
    fixed_voxel, moving_voxel = (image.base.spacing[image.base.non_singleton_axes].prod() for image in (fixed, moving))
    for ratio in (moving.foreground.size / fixed.foreground.size, moving_voxel / fixed_voxel):
        if min(ratio, 1 / ratio) < PREPROCESSING.max_size_ratio:
            return bool(ratio < 1)
    return False


def _compute_grid_axes(pyramid: Pyramid) -> FloatArray:
    """Return right-handed orthonormal axes along those of the grid. For a single slice, the first is its normal."""
    order = np.argsort(pyramid.base.non_singleton_axes, kind="stable")[::-1]
    axes, triangle = np.linalg.qr(pyramid.base.affine[:3, order])
    axes = (axes * np.sign(np.diag(triangle)))[:, ::-1]
    return np.asarray(axes * [np.sign(np.linalg.det(axes)), 1, 1])


def _rotate_to_normal(axes: FloatArray, normal: FloatArray) -> FloatArray:
    """Apply to `axes` the smallest rotation that makes the first of them parallel to `normal`."""
    normal = normal if normal @ axes[:, 0] >= 0 else -normal
    if np.allclose(normal, axes[:, 0], rtol=0, atol=1e-12):
        return axes
    return np.asarray(Rotation.align_vectors(normal, axes[:, 0])[0].as_matrix() @ axes)
