"""Choosing the data type that a file stores, and converting values to it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..core.errors import InputError

_COMMON_DTYPES = ("u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8")


@dataclass(frozen=True)
class ScaledIntegers:
    """Storage of floats from `low` to `high` as unsigned integers: value = slope * integer + low.

    The error is at most half of `slope`.
    """

    dtype: type[np.unsignedinteger[Any]]
    low: float
    high: float

    @property
    def slope(self) -> float:
        """As a header stores it, in float32."""
        return float(np.float32((self.high - self.low or 1) / np.iinfo(self.dtype).max))

    def quantize(self, values: NDArray[Any]) -> NDArray[Any]:
        levels: NDArray[np.float32] = np.subtract(values, self.low, dtype=np.float32)
        levels *= 1 / self.slope
        levels += 0.5  # the conversion truncates
        if not (levels.min() >= 0 and levels.max() < np.iinfo(self.dtype).max + 1):
            raise InputError(f"Values from {values.min()} to {values.max()} do not fit {self}; widen low and high.")
        return levels.astype(self.dtype)


def select_storage_dtype(dtype: np.dtype[Any], supported: Sequence[DTypeLike] = _COMMON_DTYPES) -> np.dtype[Any]:
    """Return the first of `supported` that holds all values of `dtype`, or else the widest, preferably of its kind."""
    candidates = [np.dtype(candidate) for candidate in supported]
    same_kind = [candidate for candidate in candidates if (candidate.kind == "f") == (dtype.kind == "f")]
    lossless = (candidate for candidate in same_kind if np.can_cast(dtype, candidate))
    return next(lossless, max(same_kind + candidates, key=lambda candidate: candidate.itemsize))


def cast_for_storage(values: NDArray[Any], dtype: DTypeLike) -> NDArray[Any]:
    """Convert `values` to `dtype` in C order. Floats may be rounded; an integer that would change is an error."""
    with np.errstate(over="ignore"):
        stored = np.ascontiguousarray(values, dtype)
    if not np.can_cast(values.dtype, dtype):
        preserved = np.isinf(stored) == np.isinf(values) if values.dtype.kind == "f" else stored == values
        if not preserved.all():
            raise InputError(
                f"This format would store {values.dtype.name} as {stored.dtype.name}, which cannot hold "
                f"{values[~preserved][0]}; write NIfTI or OME-Zarr instead."
            )
    return stored
