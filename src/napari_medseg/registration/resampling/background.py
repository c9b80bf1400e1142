"""The background intensity of an image, which fills the voxels outside it."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.blocks.arrays import is_dask_backed, read_region
from ...core.errors import InputError
from ...core.image import Image
from ..parameters import BACKGROUND, PREPROCESSING

_ROW_POSITIONS = (0.03, 0.5, 0.97)  # of the central slice's height: a few rows read few chunks of a large store
_BAND_HEIGHT = 4
_MIN_LEVEL_VOXEL_COUNT = 2**18


class FillValues:
    """The value outside an image, for each of its frames and channels. `fill=None` stands for the background.

    The background is estimated on first use, since a region in the interior of a store does not need it.
    """

    def __init__(self, image: Image, fill: float | None) -> None:
        self._dtype = image.dtype.newbyteorder("=")
        self._fill = 0 if fill is None and (image.legend is not None or image.dtype.kind == "b") else fill
        self._axes = image.axes
        self._image = image.select_level(_MIN_LEVEL_VOXEL_COUNT) if self._fill is None else None
        # A task must not compute a dask array, or carry its graph or a whole level in memory to a cluster.
        if is_dask_backed(image.source) or (self._image is not None and isinstance(self._image.source, np.ndarray)):
            self.__dict__["_values"] = self._values
            self._image = None

    def get(self, index: tuple[int, ...]) -> Any:
        """Return the value for one index of the leading axes, as a scalar of the image's type."""
        values = self._values
        return values[tuple(min(entry, length - 1) for entry, length in zip(index, values.shape, strict=True))]

    @cached_property
    def _values(self) -> NDArray[Any]:
        if self._image is None:
            return np.full((1,) * len(self._axes), self._fill, self._dtype)
        rows = _read_sample_rows(self._image)
        values = np.empty(rows.shape[:-2])
        for index in np.ndindex(values.shape):
            values[index] = estimate_background(rows[index])
        return np.asarray(values if self._dtype.kind == "f" else np.rint(values)).astype(self._dtype)


def validate_fill(fill: float | None, dtype: np.dtype[Any]) -> None:
    if fill is None:
        return
    if dtype.kind == "f":
        if np.isfinite(fill) and abs(fill) > float(np.finfo(dtype).max):
            raise InputError(f"fill={fill} overflows {dtype}; give a smaller value.")
        return
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not low <= fill <= high or fill != int(fill):
        raise InputError(f"fill={fill} does not fit in {dtype}; give an integer from {low} to {high}.")


def estimate_background(rows: NDArray[Any]) -> float:
    """Estimate the background from rows of a slice, (n, width), which include rows at its top and bottom.

    The background is a narrow peak at either end of the intensity range: bright if it fills the border, as around a
    stained section, and else dark. Without one, the result is the value of the range that is closest to 0.
    """
    values = rows[np.isfinite(rows)].astype(np.float64)
    if not values.size:
        return 0.0
    unpadded = values[values > values.min()]
    if unpadded.size:  # CT has a constant padding value far below air
        low, high = np.quantile(unpadded, [0.01, 0.99])
        has_gap = low - values.min() > PREPROCESSING.min_padding_step * (high - low)
        if has_gap and _find_peak(unpadded, low, high - low, BACKGROUND.min_dark_fraction) is not None:
            values = unpadded
    low, high = np.quantile(values, [0.01, 0.99])
    border = np.concatenate([rows[0], rows[-1], rows[:, 0], rows[:, -1]])
    background = _find_peak(border, high, high - low, BACKGROUND.min_bright_fraction)
    if background is None:
        background = _find_peak(values, low, high - low, BACKGROUND.min_dark_fraction)
    if background is None:
        background = float(np.clip(0, low, high))
    return 0.0 if abs(background) < BACKGROUND.zero_tolerance * (high - low) else background


def _find_peak(values: NDArray[Any], extreme: float, intensity_range: float, min_fraction: float) -> float | None:
    """Return the median of the values near `extreme`, if they are frequent and concentrated enough."""
    selected = values[np.abs(values - np.float64(extreme)) <= BACKGROUND.extreme_width * intensity_range]
    if len(selected) < min_fraction * len(values):
        return None
    median = float(np.median(selected))
    return median if np.median(np.abs(selected - median)) <= BACKGROUND.max_spread * intensity_range else None


def _read_sample_rows(image: Image) -> NDArray[Any]:
    """Read three bands of rows from the central slice of the central frame. The leading axes are kept."""
    *plane_axes, height, width = image.shape
    is_whole = [axis != "time" for axis in image.axes] + [False] * (image.ndim - 2)
    plane = [
        slice(0, length) if whole else slice(length // 2, length // 2 + 1)
        for length, whole in zip(plane_axes, is_whole, strict=True)
    ]
    band_height = min(_BAND_HEIGHT, height)
    starts = [int(position * (height - band_height)) for position in _ROW_POSITIONS]
    bands = [read_region(image.source, (*plane, slice(y, y + band_height), slice(0, width))) for y in starts]
    rows = np.concatenate(bands, axis=-2)
    return rows[..., 0, :, :] if image.ndim == 3 else rows
