"""A head scan that is generated from the built-in atlas, for examples and tests."""

from typing import Literal

import numpy as np
from scipy import ndimage

from ..core.affines import from_matvec
from ..core.image import Image, Label
from ..registration import BSpline, Linear
from ..samples.head import Head
from .atlas.icbm152 import CLASS_NAMES, load_icbm152
from .volumes import resample_volume

_EXTENT = np.array([180.0, 216.0, 180.0])
_CENTER = np.array([8.0, 17.0, 0.0])
"""Of the grid, in mm along (superior, posterior, left)."""
_INTENSITIES = {
    # CSF, gray matter, white matter, cranial vault, skull base, scalp, air, face
    "t1": (300, 720, 1000, 100, 150, 1200, 0, 620),
    "t2": (1000, 500, 330, 50, 70, 300, 0, 200),
}
_HEAD_RADIUS = 16.0
"""The distance from the brain to the skin."""


def create_atlas_head(
    spacing: float = 2.0, *, contrast: Literal["t1", "t2"] = "t1", noise: float = 0.03, seed: int = 0
) -> Head:
    """Generate a scan of the ICBM152 brain in a skull and scalp, randomly deformed and with a bias field.

    Parameters
    ----------
    spacing
        The voxel size in mm.
    contrast
        The intensities of the tissues.
    noise
        The standard deviation of the Rician noise, relative to the brightest brain tissue.
    seed
        Chooses the deformation, the bias field and the noise.

    Returns
    -------
    Head
        Its labels are 1 CSF, 2 gray matter and 3 white matter in both contrasts.
    """
    model = load_icbm152()[1]
    rng = np.random.default_rng(seed)
    shape = np.rint(_EXTENT / spacing).astype(int)
    grid = Image(np.zeros(shape, np.uint8), from_matvec(spacing * np.eye(3), _CENTER - _EXTENT / 2), unit="mm")
    control_to_world = from_matvec(np.diag(_EXTENT / 4), _CENTER - 0.75 * _EXTENT - spacing / 2)
    deformation = BSpline(rng.normal(0, 4, (3, 7, 7, 7)), control_to_world)
    scaling = from_matvec(model.size_ratio * np.eye(3), (1 - model.size_ratio) * _CENTER)
    transform = deformation.then(Linear(scaling))

    priors = np.moveaxis(model.fine.probabilities, -1, 0).copy()
    tissues = np.moveaxis(model.anatomy.probabilities, -1, 0)
    priors[: len(tissues)] = tissues / tissues.sum(axis=0) * priors[: len(tissues)].sum(axis=0)
    probabilities = resample_volume(Image(priors, model.fine.affine, axes=["class"]), grid, transform)
    is_head = resample_volume(model.distance, grid, transform, np.inf) < _HEAD_RADIUS
    fractions = probabilities**4  # an individual's boundaries are sharper than an average's
    fractions /= fractions.sum(axis=0) + np.float32(1e-12)
    clean = np.tensordot(np.array(_INTENSITIES[contrast], np.float32), fractions, 1) * is_head
    mask = is_head & (probabilities[: len(CLASS_NAMES)].sum(axis=0) > 0.5)
    labels = (probabilities[: len(CLASS_NAMES)].argmax(axis=0) + 1) * mask

    log_bias = ndimage.zoom(rng.normal(0, 0.12, (2, 2, 2)), shape / 2, order=1, output=np.float32)
    bias = np.exp(log_bias - log_bias[mask].mean())
    real, imaginary = rng.standard_normal((2, *shape), np.float32) * np.float32(1000 * noise)
    return Head(
        image=grid.with_data(np.hypot(clean * bias + real, imaginary)),
        labels=grid.with_data(labels.astype(np.uint8), legend=dict(enumerate(map(Label, CLASS_NAMES), 1))),
        bias=grid.with_data(bias),
        mask=grid.with_data(mask.astype(np.uint8), legend={1: Label("Brain")}),
    )
