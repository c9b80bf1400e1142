"""Thumbnails and statistics of classes. Computing them is slow, and not for the main thread."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ...core.image import Image
from ...stacks import Classification

Thumbnails = NDArray[np.uint8]
"""(images, height, width, 3), RGB."""

SORT_KEYS = ("size", "score", "resolution", "similarity")

_CONTRAST_QUANTILES = (0.002, 0.998)
_CHANNEL_COLORS = np.array([(1, 0, 1), (0, 1, 0), (0, 0.5, 1), (1, 0.6, 0)], np.float32)
_UNIT_SYMBOLS = {None: "px", "angstrom": "Å", "um": "µm"}


def create_thumbnails(images: ArrayLike, stack: Image) -> Thumbnails:
    """Scale each of `images`, which have the axes of `stack`, to its own range. Volumes show their middle slice."""
    values = np.asarray(images, np.float32)
    if stack.ndim == 3:
        values = values[..., values.shape[-3] // 2, :, :]
    channels = np.nan_to_num(values.reshape(len(values), -1, *values.shape[-2:]))
    low, high = np.quantile(channels, _CONTRAST_QUANTILES, axis=(2, 3), keepdims=True)
    channels = np.clip((channels - low) / np.where(high > low, high - low, 1), 0, 1)
    channel_count = channels.shape[1]
    colors = np.ones((1, 3)) if channel_count == 1 else np.resize(_CHANNEL_COLORS, (channel_count, 3))
    return np.asarray(255 * np.minimum(np.tensordot(channels, colors, (1, 0)), 1), np.uint8, order="C")


@dataclass(frozen=True, eq=False)
class ClassSummary:
    """What the montage shows of a classification. Class k is entry k - 1 of each array.

    Attributes
    ----------
    is_preview
        Whether the thumbnails are reconstructed from the eigenimages, and resolution and scores are not known yet.
    orders
        For each of `SORT_KEYS`, the labels from first to last.
    """

    result: Classification
    is_preview: bool
    thumbnails: Thumbnails
    captions: list[str]
    accepted: NDArray[np.bool_]
    orders: dict[str, NDArray[Any]]

    @classmethod
    def from_eigenimages(cls, result: Classification) -> ClassSummary:
        """Summarize without reading the stack, which is fast enough to follow a drag."""
        by_size = np.argsort(-result.sizes, kind="stable") + 1
        orders = dict.fromkeys(SORT_KEYS, by_size) | {"similarity": result.similarity_order}
        thumbnails = create_thumbnails(result.sketches, result.stack)
        captions = [f"{size:,}" for size in result.sizes]
        return cls(result, True, thumbnails, captions, np.zeros(result.classes, bool), orders)

    @classmethod
    def from_averages(cls, result: Classification) -> ClassSummary:
        unit = _UNIT_SYMBOLS.get(result.stack.unit, result.stack.unit)
        captions = [
            f"{size:,} · {float(f'{resolution:.2g}'):g} {unit}"
            for size, resolution in zip(result.sizes, result.resolution, strict=True)
        ]
        keys = {"size": -result.sizes, "score": -result.scores, "resolution": result.resolution}
        orders = {name: np.argsort(values, kind="stable") + 1 for name, values in keys.items()}
        orders["similarity"] = result.similarity_order
        thumbnails = create_thumbnails(result.averages, result.stack)
        result.rejected  # noqa: B018  # cached here, off the main thread, for the selection's count
        return cls(result, False, thumbnails, captions, result.accepted, orders)
