"""The linear transform that best maps paired landmarks."""

import numpy as np
from numpy.typing import ArrayLike

from ...core.affines import FloatArray, from_matvec
from ...core.errors import InputError
from ..parameters import Model

_RANK_TOLERANCE = 0.1
"""Points that are flatter than this ratio do not determine the transform along their normal."""


def validate_landmarks(fixed: ArrayLike | None, moving: ArrayLike | None, ndim: int) -> tuple[FloatArray, FloatArray]:
    try:
        fixed_points, moving_points = (
            np.empty((0, ndim)) if points is None else np.array(points, float) for points in (fixed, moving)
        )
    except TypeError, ValueError:
        raise InputError(
            f"fixed_landmarks or moving_landmarks is not numeric; give arrays of shape (n, {ndim})."
        ) from None
    if fixed_points.shape != moving_points.shape or fixed_points.shape[1:] != (ndim,) or not len(fixed_points):
        raise InputError(
            f"fixed_landmarks.shape={fixed_points.shape} and moving_landmarks.shape={moving_points.shape}; "
            f"give the same number of points on both images, with shape (n, {ndim})."
        )
    if not np.isfinite([fixed_points, moving_points]).all():
        raise InputError("fixed_landmarks or moving_landmarks holds NaN or infinity; remove that pair of points.")
    return fixed_points, moving_points


def fit_landmarks(fixed: FloatArray, moving: FloatArray, model: Model) -> FloatArray:
    """Fit a matrix by least squares (Umeyama 1991), with only the freedom that `model` and the points allow."""
    ndim = fixed.shape[1]
    fixed_offsets = fixed - fixed.mean(axis=0)
    moving_offsets = moving - moving.mean(axis=0)
    rank = min(np.linalg.matrix_rank(points, rtol=_RANK_TOLERANCE) for points in (fixed_offsets, moving_offsets))
    linear = np.eye(ndim)
    if rank == ndim and model in ("affine", "deformable"):
        linear = np.linalg.lstsq(fixed_offsets, moving_offsets)[0].T
    elif rank and model != "translation":
        covariance = moving_offsets.T @ fixed_offsets
        # A small multiple of the identity selects the smallest rotation where collinear points leave it undetermined.
        left, singular_values, right = np.linalg.svd(covariance + 1e-9 * np.abs(covariance).max() * np.eye(ndim))
        signs = np.append(np.ones(ndim - 1), np.sign(np.linalg.det(left @ right)))
        scale = 1 if model == "rigid" else singular_values @ signs / np.sum(fixed_offsets**2)
        linear = left * signs @ right * scale
    return from_matvec(linear, moving.mean(axis=0) - linear @ fixed.mean(axis=0))
