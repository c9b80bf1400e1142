"""The motion parameters of a transform, for the table of a time series."""

import numpy as np
lazy from scipy.linalg import polar
lazy from scipy.spatial.transform import Rotation

from ..core.affines import FloatArray, compute_box_corners
from .transforms.base import Transform


def compute_motion_parameters(
    transform: Transform, previous: Transform, center: FloatArray, radius: float
) -> dict[str, float]:
    """Describe the motion of an object of this `center` and `radius`, from the reference and from `previous`.

    The rotations are the components of the rotation vector, right-handed in the order of the world's axes.
    """
    ndim = transform.ndim
    offsets = compute_box_corners(-np.ones(ndim), np.ones(ndim)) * radius / np.sqrt(ndim)
    points = transform(center + offsets)
    linear = np.linalg.lstsq(offsets, points - points.mean(axis=0))[0].T
    determinant = np.linalg.det(linear)
    rotation = polar(linear * [*np.ones(ndim - 1), np.sign(determinant)])[0]
    if ndim == 2:
        rotations = {"rotation": np.degrees(np.arctan2(rotation[1, 0], rotation[0, 0]))}
    else:
        vector = Rotation.from_matrix(rotation).as_rotvec(degrees=True)
        rotations = {f"rotation_{axis}": angle for axis, angle in zip("zyx", vector, strict=True)}
    row = {
        **{f"shift_{axis}": shift for axis, shift in zip("zyx"[-ndim:], transform(center) - center, strict=True)},
        **rotations,
        "scale": abs(determinant) ** (1 / ndim),
        "displacement": np.linalg.norm(points - center - offsets, axis=1).mean(),
        "framewise_displacement": np.linalg.norm(points - previous(center + offsets), axis=1).mean(),
    }
    return {name: float(value) for name, value in row.items()}
