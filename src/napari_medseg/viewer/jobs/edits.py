"""Carrying the user's edits of a Labels layer back into a result."""

from collections.abc import Callable

import numpy as np
lazy from napari.layers import Labels

from ...core.errors import InputError
from ...core.image import Image
from ..layers.sources import LayerSource


def capture_label_edits(layer: Labels, original: Image) -> Callable[[], Image | None]:
    """Return a function, safe on any thread, that gives the labels of `layer` if they differ from `original`.

    The values and the class names are those at the time of this call. A layer that was only moved counts as unchanged.
    """
    if not isinstance(layer.data, np.ndarray):  # only a layer in memory can be painted
        return lambda: None
    current = LayerSource(layer).value().create_snapshot()

    def get_edited_labels() -> Image | None:
        if current.shape != original.shape:
            raise InputError(
                f"'{layer.name}' now has the shape {current.shape}, but its result has {original.shape}; "
                "remove the layer, or run again."
            )
        legend = current.legend or original.legend
        if legend == original.legend and np.array_equal(current, original):
            return None
        return original.with_data(current.data, legend=legend)

    return get_edited_labels
