"""The plots of a segmentation."""

import numpy as np
from napari import Viewer

from ...tissue import Segmentation
from ..components.controls import MessageLabel, create_column, create_spacer
from ..components.plots import BLUE, GRAY, ORANGE, PlotView
from ..layers.styles import get_class_color


class HistogramPlot(PlotView):
    def __init__(self, viewer: Viewer) -> None:
        tooltip = "Foreground intensities before and after bias correction. Dashed lines are the class centers."
        super().__init__(viewer, tooltip, "intensity", None, 170)

    def show_result(self, result: Segmentation) -> None:
        """Plot the first channel of the first frame."""
        histogram = result.histograms[0]
        bin_centers = (histogram.edges[1:] + histogram.edges[:-1]) / 2
        centers = result.centers[0] if result.labels.axes else result.centers
        self.clear()
        self.add_curve(bin_centers, histogram.before, GRAY, "before", fillLevel=0, brush=(*GRAY, 70))
        self.add_curve(bin_centers, histogram.after, ORANGE, "after")
        for label, center in enumerate(np.reshape(centers, (result.classes, -1))[:, 0], 1):
            self.add_vertical_line(center, get_class_color(label, result.labels.legend))


class ConvergenceTab:
    def __init__(self, viewer: Viewer) -> None:
        self._status = MessageLabel()
        self._bias_plot = PlotView(viewer, "The objective of the bias field fit.", "bias field iteration", "objective")
        self._class_plot = PlotView(viewer, "The objective of the classification.", "class iteration", "objective")
        self.widget = create_column(self._status, self._bias_plot, self._class_plot, create_spacer())

    def show_result(self, result: Segmentation) -> None:
        self._status.show_message("The fit converged." if result.converged else "The fit did not converge.")
        for plot, values in ((self._bias_plot, result.field_objective), (self._class_plot, result.objective)):
            plot.clear()
            plot.setVisible(bool(len(values)))
            plot.add_curve(np.arange(1, len(values) + 1), values, BLUE)
