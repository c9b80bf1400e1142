"""The widgets for reviewing results, as napari lists them. Unlike their panels, this module needs no Qt binding."""

lazy from napari import Viewer

from .widgets import PanelWidget
lazy from .anatomy.panel import ReviewPanel
lazy from .measurement.panel import MeasurementPanel


class ReviewWidget(PanelWidget):
    """Anatomical views, intensity windows, and saving the scene."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, ReviewPanel)


class MeasurementWidget(PanelWidget):
    """The measurements of each region of a Labels layer."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, MeasurementPanel)
