"""Two generated scans of one head, of different contrast and on different grids, with the transform between them."""

from dataclasses import dataclass, field

import numpy as np
lazy from scipy.linalg import expm

from ..core.affines import FloatArray
from ..core.image import Image
from ..registration import BSpline, Linear, Model, Transform, apply
from .head import head


@dataclass(frozen=True)
class Pair:
    """A T1 scan, a T2 scan of the same head after it has moved, and the ground truth."""

    fixed: Image = field(repr=False)
    moving: Image = field(repr=False)
    transform: Transform
    """From the fixed world to the moving one, as `register` should find it."""
    labels: Image = field(repr=False)
    """The tissue classes of the fixed image."""
    points: FloatArray = field(repr=False)
    """Up to 1000 points of the brain, in the fixed world."""

    def error(self, transform: Transform) -> float:
        """The mean distance, in mm, between where `transform` and the ground truth map `points`."""
        return float(np.linalg.norm(transform(self.points) - self.transform(self.points), axis=1).mean())


def pair(
    size: int = 112,
    *,
    ndim: int = 3,
    model: Model = "rigid",
    degrees: float = 20.0,
    shift: float = 12.0,
    noise: float = 0.03,
    seed: int = 0,
) -> Pair:
    """The head of `head`, rotated by `degrees` and shifted by `shift` mm in directions that `seed` chooses.

    Beyond that, the similarity model scales it by 10%, the affine one stretches and shears it by up to 8%, and the
    deformable one deforms it by about 4 mm. The moving grid is 10% coarser, and holds the whole head.
    """
    rng = np.random.default_rng(seed)
    t1 = head(size, ndim=ndim, noise=noise, seed=seed)
    t2_image = head(size, ndim=ndim, contrast="t2", shading=0.2, noise=0, seed=seed + 1).image

    generator = rng.normal(size=(ndim, ndim))
    direction = rng.normal(size=ndim)
    generator -= generator.T
    matrix = np.eye(ndim + 1)
    matrix[:-1, -1] = shift * direction / np.linalg.norm(direction)
    if model != "translation":
        matrix[:-1, :-1] = expm(np.radians(degrees) * generator / np.linalg.norm(generator, 2))
    if model == "similarity":
        matrix[:-1, :-1] *= 1.1
    if model == "affine":
        matrix[:-1, :-1] = matrix[:-1, :-1] @ (np.eye(ndim) + rng.uniform(-0.08, 0.08, (ndim, ndim)))
    moving_to_fixed: Transform = Linear(matrix, "mm").inverse()
    if model == "deformable":
        control_grid = np.diag([45.0] * ndim + [1])
        control_grid[:-1, -1] = -45 * 5.5
        coefficients = rng.normal(scale=9 if ndim == 3 else 6.5, size=(ndim, *[6] * ndim))
        moving_to_fixed = (
            BSpline(np.pad(coefficients, [(0, 0)] + [(3, 3)] * ndim), control_grid, "mm") @ moving_to_fixed
        )

    spacing = 1.1 * t2_image.spacing[0]
    half_extents = np.linalg.norm(matrix[:-1, :-1] * t2_image.shape * t2_image.spacing / 2, axis=1)
    shape = np.ceil(2.1 * half_extents / spacing).astype(int)
    grid = np.diag([spacing] * ndim + [1])
    grid[:-1, -1] = -(shape - 1) / 2 * spacing + matrix[:-1, -1] * 0.7
    noiseless = apply(
        moving_to_fixed,
        t2_image,
        like=Image(np.empty(shape, np.float32), grid, unit="mm"),
        interpolation="cubic",
        fill=0,
    )
    real, imaginary = rng.standard_normal((2, *shape), np.float32) * np.float32(1000 * noise)

    brain = np.argwhere(t1.labels.data)
    points = Linear(t1.image.affine)(rng.choice(brain, min(1000, len(brain)), replace=False))
    return Pair(
        t1.image,
        noiseless.with_data(np.hypot(noiseless.data + real, imaginary)),
        moving_to_fixed.inverse(),
        t1.labels,
        points,
    )
