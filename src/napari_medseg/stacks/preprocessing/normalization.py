"""The first step for every image: checking that it is valid, normalizing it and masking it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.jit import as_float32, kernel
from ..parameters import PREPROCESSING


@dataclass(frozen=True, eq=False)
class Normalizer:
    standardize: bool
    """Whether each image gets a mean of 0 and a variance of 1."""
    mask: NDArray[np.float32]
    """The weight of each value of an image, in the mean and the variance as well as in the result."""

    def normalize_images(self, images: NDArray[Any]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Return the values, and whether each image is valid. One that is blank or not finite becomes zeros."""
        with np.errstate(over="ignore"):
            flattened = as_float32(images).reshape(len(images), -1)
        values = np.empty_like(flattened)
        magnitudes = np.empty(len(images))
        _standardize_images(flattened, as_float32(self.mask).ravel(), bool(self.standardize), values, magnitudes)
        valid_magnitudes = magnitudes[magnitudes > 0]
        limit = PREPROCESSING.max_magnitude
        if valid_magnitudes.size and not 1 / limit < (largest := valid_magnitudes.max()) < limit:
            raise InputError(
                f"stack holds an image with values of about {largest:.3g}, outside the range that float32 can "
                f"analyze; rescale the stack to lie between {1 / limit:g} and {limit:g}."
            )
        return values.reshape(images.shape), magnitudes > 0


@kernel
def _standardize_images(
    images: NDArray[np.float32],
    mask: NDArray[np.float32],
    standardize: bool,
    values: NDArray[np.float32],
    magnitudes: NDArray[np.float64],
) -> None:
    """Fill `values`, and `magnitudes` with about the root mean square of each image, or 0 if it is invalid."""
    area = 0.0
    pivot_index = 0
    for pixel in range(len(mask)):
        area += mask[pixel]
        pivot_index = pixel if mask[pixel] > mask[pivot_index] else pivot_index
    for index in range(len(images)):
        image = images[index]
        pivot = image[pivot_index]  # subtracted first, so that an offset does not cancel the variance
        total = squares = 0.0
        distinct_count = 0
        for pixel in range(len(image)):
            difference = np.float64(image[pixel] - pivot)
            total += mask[pixel] * difference
            squares += mask[pixel] * difference * difference
            distinct_count += image[pixel] != pivot
        is_valid = squares < np.inf and distinct_count > 0
        magnitudes[index] = (abs(pivot) + np.sqrt(squares / area) or 1.0) if is_valid else 0.0
        variance = squares / area - (total / area) ** 2
        offset = np.float32(pivot + total / area if standardize else 0)
        gain = np.float32(variance**-0.5 if standardize and variance > 0 else 1)
        for pixel in range(len(image)):
            values[index, pixel] = (image[pixel] - offset) * gain * mask[pixel] if is_valid else 0
