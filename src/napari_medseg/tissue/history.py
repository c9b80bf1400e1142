"""The record of how one frame was fitted."""

from dataclasses import dataclass

import numpy as np

from .arrays import Float32Array, Float64Array, IndexArray, compute_quantile

_BIN_COUNT = 128
_UPPER_QUANTILE = 0.998


@dataclass(frozen=True)
class Histogram:
    """One channel's sampled foreground intensities, before and after the correction."""

    edges: Float64Array
    before: IndexArray
    after: IndexArray

    @classmethod
    def from_values(cls, before: Float32Array, after: Float32Array) -> Histogram:
        low = min(before.min(), after.min())
        high = max(compute_quantile(values, _UPPER_QUANTILE) for values in (before, after))
        span = float(high) - float(low) or 1.0
        if np.array_equal(before[:100], np.round(before[:100])):  # integers alias with any other bin width
            low = low - 0.5
            span = float(np.ceil((span + 1) / _BIN_COUNT) * _BIN_COUNT)
        counts = (
            np.bincount(np.minimum((values - low) * (_BIN_COUNT / span), _BIN_COUNT).astype(np.intp), None, _BIN_COUNT)
            for values in (before, after)
        )
        return cls(low + np.linspace(0, span, _BIN_COUNT + 1), *(count[:_BIN_COUNT] for count in counts))


@dataclass(frozen=True)
class FitHistory:
    """`Segmentation` documents these fields."""

    objective: Float64Array
    field_objective: Float64Array
    converged: bool
    stiffness: float | None
    smoothing: float
    histograms: list[Histogram]
