"""Prior images as users give them."""

from collections.abc import Sequence

import numpy as np

from ..core.blocks.arrays import Array
from ..core.errors import InputError
from ..core.image import Image, as_image
from ..core.masks import validate_mask
from ..registration import Linear, resample_image
from .volumes import Volume, cast_to_float32

Priors = Image | Array | Sequence[Image]

_CLASS_COUNT_RANGE = range(2, 33)


def validate_priors(priors: Priors, grid: Image) -> tuple[Image, ...]:
    """Return one image for each class, in the unit of `grid`. A plain array takes the affine of `grid`."""
    if isinstance(priors, Image):
        entries = [priors.frame(index) for index in range(priors.shape[0])] if priors.axes else [priors]
    elif isinstance(priors, list | tuple):
        entries = list(priors)
    else:
        values = as_image(priors, "priors").source
        entries = list(values) if len(values.shape) > grid.ndim else [values]
    if len(entries) not in _CLASS_COUNT_RANGE:
        raise InputError(f"priors holds {len(entries)} images; give one for each of 2 to 32 classes.")
    return tuple(
        validate_mask(entry, grid, f"priors[{index}]").create_snapshot() for index, entry in enumerate(entries)
    )


def resample_priors(priors: Sequence[Image], grid: Image) -> Volume:
    """Return the priors on `grid`, shape (class, *grid.shape), scaled so that their largest sum is 1."""
    identity = [Linear(np.eye(grid.ndim + 1))]
    intensities = map(cast_to_float32, priors)
    values = np.array([resample_image(identity, prior, grid, "linear", 0.0).data for prior in intensities], np.float32)
    np.nan_to_num(values, copy=False, posinf=0, neginf=0)
    for index, prior in enumerate(values):
        if prior.max() <= 0 or prior.min() < -0.1 * prior.max():  # resampled priors may undershoot a little
            raise InputError(
                f"priors[{index}] ranges from {prior.min():.3g} to {prior.max():.3g} over the image; "
                "give probabilities that are not negative, and that overlap the image."
            )
    np.maximum(values, 0, out=values)
    return np.asarray(values / values.sum(axis=0).max())
