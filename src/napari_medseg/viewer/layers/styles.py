"""Colors and contrast limits."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import pandas as pd
lazy from napari.utils import Colormap, CyclicLabelColormap

from ...core.blocks.arrays import read_region
from ...core.image import Image, Label

_PALETTE_HEX = (
    "3d8fe0 f28e2b 4fbf5a e15759 b07ae0 edd040 3cc8c8 ff8fc0 a5713f a8c934 "
    "2a55b8 ffc590 1f7f55 a8234a 7040b0 a08c10 a0dcf5 d93fc0 d4b8a0 a6efb0"
)
PALETTE = np.array([list(bytes.fromhex(color)) for color in _PALETTE_HEX.split()], np.uint8)
"""The colors of classes 1, 2 and so on, in layers, plots and galleries alike. They repeat after the last."""

_SAMPLE_VOXELS = 2**18
_SAMPLE_PATCH_SIZE = 1024
_MAX_COLORED_LABEL = 2**15
_MIN_DIVERGING_RANGE = 0.05


def get_class_color(label: int, legend: Mapping[int, Label] | None = None) -> tuple[int, ...]:
    """Return red, green and blue, from 0 to 255: the color in `legend`, or else that of the palette."""
    color = legend[label].color if legend and label in legend else None
    if color:
        return tuple(round(255 * component) for component in color)
    return tuple(PALETTE[(label - 1) % len(PALETTE)].tolist())


def create_label_style(legend: Mapping[int, Label]) -> dict[str, Any]:
    """Return the arguments that give a Labels layer its colors, and the names that the status bar shows."""
    # A cyclic map, since a direct one makes napari compile a dictionary for seconds on the main thread.
    max_label = max((label for label in legend if 0 < label < _MAX_COLORED_LABEL), default=1)
    color_count = math.ceil(max_label / len(PALETTE)) * len(PALETTE)
    colors = [(0, 0, 0, 0), *((*get_class_color(label, legend), 255) for label in range(1, color_count + 1))]
    return {"colormap": CyclicLabelColormap(colors=np.divide(colors, 255)), "features": create_label_features(legend)}


def create_label_features(legend: Mapping[int, Label]) -> Any:
    return pd.DataFrame({"index": list(legend), "name": [label.name for label in legend.values()]})


def create_diverging_style(image: Image) -> dict[str, Any]:
    """Return the arguments for a layer of factors: blue below 1, white at 1, and red above."""
    radius = float(np.nanmax(np.abs(sample_intensities(image) - 1), initial=_MIN_DIVERGING_RANGE))
    colors = [(0.13, 0.4, 0.67, 1), (0.97, 0.97, 0.97, 1), (0.7, 0.09, 0.17, 1)]
    return {"colormap": Colormap(colors, name="blue-white-red"), "contrast_limits": (1 - radius, 1 + radius)}


def compute_contrast_limits(values: ArrayLike, tail_percent: float = 0.3) -> tuple[float, float]:
    """Return contrast limits that exclude `tail_percent` of the finite values at each end, and always differ."""
    finite_values = np.asarray(values, np.float64).ravel()
    finite_values = finite_values[np.isfinite(finite_values)]
    if not finite_values.size:
        return 0.0, 1.0
    for percent in (tail_percent, 0):
        low, high = np.percentile(finite_values, [percent, 100 - percent])
        if low < high:
            return float(low), float(high)
    return float(low), float(low + max(abs(low), 1.0))


def sample_intensities(image: Image) -> NDArray[Any]:
    """Return values to set the contrast by. Of a lazy image, only the center of three planes is read."""
    array = (image.coarser[-1] if image.coarser else image).source
    if isinstance(array, np.ndarray):
        step = math.ceil((array.size / _SAMPLE_VOXELS) ** (1 / array.ndim))
        return array[(slice(None, None, step),) * array.ndim]
    patch = [
        slice(max(length - _SAMPLE_PATCH_SIZE, 0) // 2, min((length + _SAMPLE_PATCH_SIZE) // 2, length))
        for length in array.shape[-2:]
    ]
    plane_indices = {tuple(length * quarter // 4 for length in array.shape[:-2]) for quarter in (1, 2, 3)}
    regions = [(*(slice(index, index + 1) for index in indices), *patch) for indices in plane_indices]
    return np.stack([read_region(array, region) for region in regions])
