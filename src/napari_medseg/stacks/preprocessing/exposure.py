"""Whether images differ in exposure, which would pass for classes unless they were normalized."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.blocks.regions import Region
from ...core.blocks.tasks import BlockInput, map_regions
from ...core.image import Image
from ..batches import list_batches, sample_stratified
from ..parameters import EXPOSURE

_MIN_BATCH_COUNT = 40
_MAX_VALUE_COUNT = 2**24
_MIN_QUANTILE_COUNT = 4


def needs_normalization(stack: Image, mask: NDArray[np.float32]) -> bool:
    """Return True if the images resemble each other, and their contrast varies widely and is unimodal.

    Modes of contrast or of brightness may be the classes themselves, so they are kept.
    """
    min_image_count = _MIN_QUANTILE_COUNT * EXPOSURE.images_per_quantile
    image_count = min(EXPOSURE.image_count, _MAX_VALUE_COUNT // mask.size)
    image_count = max(image_count, min_image_count + EXPOSURE.images_per_quantile)
    mask_indices = np.flatnonzero(mask >= mask.max() / 2)
    extract = partial(_extract_pixels, mask_indices[sample_stratified(len(mask_indices), EXPOSURE.pixel_count)])
    regions = list_batches(stack.shape, image_count, _MIN_BATCH_COUNT)
    values = np.vstack(map_regions(extract, regions, BlockInput(stack.source), stage="Measuring the exposure"))
    values = values[(np.abs(values) < np.finfo(np.float32).max).all(axis=1) & (values != values[:, :1]).any(axis=1)]
    if len(values) < min_image_count:
        return False
    means = values.mean(axis=1)
    contrasts = values.std(axis=1)
    lower, upper = np.quantile(contrasts, [0.25, 0.75])
    if upper <= EXPOSURE.min_contrast_ratio * lower or _is_multimodal(means) or _is_multimodal(contrasts):
        return False
    standardized = (values - means[:, None]) / contrasts[:, None]
    return bool(standardized.mean(axis=0).std() > EXPOSURE.min_similarity)


def _extract_pixels(indices: NDArray[np.intp], _region: Region, images: NDArray[Any]) -> NDArray[np.float64]:
    return images.reshape(len(images), -1).take(indices, 1).astype(np.float64)


def _is_multimodal(values: NDArray[np.float64]) -> bool:
    """Return whether the density of `values` has a trough between two denser intervals."""
    widths = np.diff(np.quantile(values, np.linspace(0, 1, len(values) // EXPOSURE.images_per_quantile + 1)))
    min_preceding = np.minimum.accumulate(widths)
    min_following = np.minimum.accumulate(widths[::-1])[::-1]
    return bool((widths > EXPOSURE.gap_ratio * np.maximum(min_preceding, min_following)).any())
