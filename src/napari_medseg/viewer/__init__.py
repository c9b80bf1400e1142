"""The napari plugin. Only this package imports napari, magicgui or Qt, and Qt only when a widget is built."""

lazy from .layers.display import add_to_viewer
lazy from .layers.shapes import mask_of
lazy from .layers.sources import image_of
lazy from .review_widgets import MeasurementWidget, ReviewWidget
lazy from .widgets import IlluminationWidget, RegistrationWidget, StacksWidget, TissueWidget, VisitsWidget

__all__ = [
    "IlluminationWidget",
    "MeasurementWidget",
    "RegistrationWidget",
    "ReviewWidget",
    "StacksWidget",
    "TissueWidget",
    "VisitsWidget",
    "add_to_viewer",
    "image_of",
    "mask_of",
]
