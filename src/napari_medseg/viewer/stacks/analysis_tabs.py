"""The tabs that show a classification's eigenimages, coordinates and variance."""

from functools import partial

import numpy as np
from napari import Viewer
from psygnal import Signal
from qtpy.QtWidgets import QLabel, QSpinBox

from ...stacks import Classification
from ..components.controls import (
    Action,
    MessageLabel,
    create_checkbox,
    create_column,
    create_row,
    create_spacer,
    set_tooltip,
)
from ..components.plots import BLUE, GRAY, ORANGE, PlotView
from ..jobs.tasks import TaskRunner
from .gallery import Gallery
from .scatter import ScatterData, ScatterPlot
from .summary import create_thumbnails

_MIN_PLOTTED_CLASS_COUNT = 20


class EigenimagesTab:
    components_changed = Signal()

    def __init__(self, viewer: Viewer) -> None:
        tooltip = "The variance along each eigenimage. Those in use are orange."
        self._spectrum_plot = PlotView(viewer, tooltip, "eigenimage", "eigenvalue")
        self.gallery = Gallery("Check the eigenimages to classify on.", 2)
        self.gallery.row_clicked.connect(self._toggle_component)
        self.widget = create_column(self._spectrum_plot, self.gallery)
        self._displayed_model: object = None

    @property
    def components(self) -> list[int]:
        return sorted(self.gallery.checked_rows)

    def show_result(self, result: Classification) -> None:
        indices = np.arange(len(result.eigenvalues))
        if self._displayed_model is not result.model:
            self._displayed_model = result.model
            self.gallery.checked_rows = set(result.components)
            self.gallery.set_items(create_thumbnails(result.eigenimages, result.stack), list(map(str, indices)))
        self._spectrum_plot.clear()
        for color, components in ((GRAY, indices), (ORANGE, np.array(result.components))):
            self._spectrum_plot.plot(
                components, result.eigenvalues[components], pen=None, symbolSize=5, symbolPen=None, symbolBrush=color
            )

    def _toggle_component(self, component: int) -> None:
        if checked_rows := self.gallery.checked_rows ^ {component}:
            self.gallery.checked_rows = checked_rows
            self.components_changed.emit()


class ScatterTab:
    def __init__(self, viewer: Viewer, tasks: TaskRunner) -> None:
        self._tasks = tasks
        self._result: Classification | None = None
        self.plot = ScatterPlot(viewer)
        self.component_boxes = (QSpinBox(), QSpinBox())
        for component, spin_box in enumerate(self.component_boxes):
            spin_box.setValue(component)
            spin_box.valueChanged.connect(lambda _: self._draw_points())
            set_tooltip(spin_box, "The eigenimage along this axis.")
        x_box, y_box = self.component_boxes
        self.widget = create_column(create_row(QLabel("X axis"), x_box, QLabel("Y axis"), y_box), self.plot)

    def show_result(self, result: Classification | None) -> None:
        self._result = result
        if result is not None:
            for spin_box in self.component_boxes:
                spin_box.setMaximum(len(result.eigenvalues) - 1)
        self._draw_points()

    def _draw_points(self) -> None:
        if self._result is not None:
            components = [spin_box.value() for spin_box in self.component_boxes]
            rasterize = partial(ScatterData.from_result, self._result, *components)
            self._tasks.submit("Drawing the scatter plot", rasterize, self.plot.show_points)


class VarianceTab:
    def __init__(self, viewer: Viewer, tasks: TaskRunner, on_toggled: Action) -> None:
        self._tasks = tasks
        tooltip = "More classes help for as long as the variance within them falls."
        self._plot = PlotView(viewer, tooltip, "classes", "variance", 170)
        self._note = MessageLabel()
        tooltip = "Add the variance of each pixel in each class."
        self.images_checkbox = create_checkbox("Variance images", tooltip, on_toggled)
        self.widget = create_column(self._plot, self.images_checkbox, self._note, create_spacer())

    def show_result(self, result: Classification) -> None:
        note = "The stack is large, so the leaves of the tree are clusters of similar images."
        self._note.show_message(note if result.preclustered else "")
        self._tasks.submit("Measuring the variance", lambda: result.variance_within, lambda _: self._draw_plot(result))

    def _draw_plot(self, result: Classification) -> None:
        max_count = min(max(3 * result.classes, _MIN_PLOTTED_CLASS_COUNT), len(result.variance_within))
        class_counts = np.arange(1, max_count + 1)
        self._plot.clear()
        self._plot.add_curve(class_counts, result.variance_within[:max_count], BLUE, "within")
        self._plot.add_curve(class_counts, result.variance_between[:max_count], GRAY, "between")
        self._plot.add_vertical_line(result.classes, ORANGE)
