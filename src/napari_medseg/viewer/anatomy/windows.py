"""Intensity windows for CT."""

lazy from napari import Viewer
lazy from napari.layers import Image as ImageLayer

from ...core.errors import InputError
from ..layers.geometry import get_layer_metadata
from ..layers.sources import image_of
from ..layers.styles import compute_contrast_limits, sample_intensities

CT_WINDOWS = {"brain": (40, 80), "soft tissue": (50, 400), "lung": (-600, 1500), "bone": (400, 1800)}
"""The customary center and width of each window, in Hounsfield units."""
STORED_WINDOW = "stored"
AUTOMATIC_WINDOW = "automatic"
WINDOW_NAMES = (STORED_WINDOW, AUTOMATIC_WINDOW, *CT_WINDOWS)


def list_target_layers(viewer: Viewer) -> list[ImageLayer]:
    """Return the selected Image layers, or else the topmost visible one, as while labels are being painted."""
    images = [layer for layer in viewer.layers if isinstance(layer, ImageLayer)]
    selected = [layer for layer in images if layer in viewer.layers.selection]
    return selected or [layer for layer in images if layer.visible][-1:]


def apply_window(layer: ImageLayer, name: str) -> None:
    """Set the contrast limits of `layer` to one of `WINDOW_NAMES`."""
    if name in CT_WINDOWS:
        center, width = CT_WINDOWS[name]
        layer.contrast_limits = (center - width / 2, center + width / 2)
    elif name == AUTOMATIC_WINDOW:
        layer.contrast_limits = compute_contrast_limits(sample_intensities(image_of(layer)))
    elif window := get_layer_metadata(layer).get("window"):
        layer.contrast_limits = window
    else:
        raise InputError(f"The file of '{layer.name}' stores no window; choose another.")
