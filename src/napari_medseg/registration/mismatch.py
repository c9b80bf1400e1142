"""The map of where two registered images match poorly."""

import numpy as np

from ..core.blas import limit_blas_threads
from ..core.image import Image
from .metrics.comparison import compare_levels, compute_comparison_levels
from .preprocessing.inputs import preprocess_image, select_channel
from .preprocessing.intensity import ConstantImageError
from .resampling.blocks import resample_image
from .transforms.base import Linear, Transform

_CELL_COUNTS = {2: 2**16, 3: 2**20}


def compute_mismatch_map(fixed: Image, moving: Image, transform: Transform, channel: int | None) -> Image:
    """Compute the map on a coarse grid, and interpolate it lazily on the grid of `fixed`."""
    ndim = fixed.ndim
    images = [select_channel(image, channel, "image") for image in (fixed, moving.in_unit(transform.unit))]
    try:
        with limit_blas_threads():
            pyramids = [preprocess_image(i.frame(0) if i.axes else i, None, "image").pyramid for i in images]
            fixed_level, moving_level = compute_comparison_levels(pyramids[0], pyramids[1], _CELL_COUNTS[ndim])
            values = compare_levels(fixed_level, moving_level, transform).compute_mismatch()
        coarse = Image(values[(0,) * (3 - ndim)], fixed_level.affine[-ndim - 1 :, -ndim - 1 :], unit=transform.unit)
        fill = 0.0
    except ConstantImageError:  # a blank frame matches nowhere
        coarse = Image(np.ones((1,) * ndim, np.float32))
        fill = 1.0
    return resample_image([Linear(np.eye(ndim + 1))], coarse, fixed, "linear", fill)
