"""The widgets of the jobs, as napari lists them. Unlike their panels, this module needs no Qt binding."""

from typing import Any

from magicgui.widgets import Container
lazy from napari import Viewer

lazy from .components.closing import call_on_close
lazy from .illumination.panel import IlluminationPanel
lazy from .layers.setup import setup_viewer
lazy from .registration.panel import RegistrationPanel
lazy from .stacks.panel import StacksPanel
lazy from .tissue.panel import TissuePanel
lazy from .visits.panel import VisitsPanel


class PanelWidget(Container[Any]):
    """Holds `panel_class(viewer)`, a Qt widget whose `stop` method is called when the dock is closed."""

    def __init__(self, viewer: Viewer, panel_class: Any) -> None:
        super().__init__(labels=False)
        # napari gives plugins a proxy, whose layers would not be identical to the real ones.
        viewer = getattr(viewer, "__wrapped__", viewer)
        setup_viewer(viewer)
        self.panel = panel_class(viewer)
        self.margins = (4, 4, 4, 4)
        self.native.layout().addWidget(self.panel)
        call_on_close(self.native, self.panel.stop)


class TissueWidget(PanelWidget):
    """Tissue classification with bias field correction."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, TissuePanel)


class RegistrationWidget(PanelWidget):
    """Image registration."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, RegistrationPanel)


class StacksWidget(PanelWidget):
    """Classification of a stack of images."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, StacksPanel)


class VisitsWidget(PanelWidget):
    """Tissue classes of several visits of one subject, and their change."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, VisitsPanel)


class IlluminationWidget(PanelWidget):
    """One illumination field, estimated from many tiles or frames."""

    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, IlluminationPanel)
