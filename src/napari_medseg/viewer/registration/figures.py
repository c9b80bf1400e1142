"""The plots of a registration."""

from collections.abc import Sequence

import numpy as np
from napari import Viewer
from pyqtgraph import colormap

from ...registration import Registration
from ..components.controls import MessageLabel, create_column, create_row
from ..components.plots import BLUE, GRAY, ORANGE, ImagePlot, PlotView
from ..components.tables import TableRow

_HISTOGRAM_GAMMA = 0.25
_FAILURE_COLOR = (220, 60, 50)


class ConvergencePlots:
    """The joint histogram before and after the registration, and the optimizer's progress."""

    def __init__(self, viewer: Viewer) -> None:
        self.metric_label = MessageLabel()
        tooltip = "Fixed intensities (vertical) against moving ones. A better match has tighter clusters."
        self.histogram_plots = [ImagePlot(viewer, tooltip, label, None, 130) for label in ("before", "after")]
        tooltip = "The metric in the course of the registration."
        self.history_plot = PlotView(viewer, tooltip, "step", "metric", 120)
        self.widget = create_column(self.metric_label, create_row(*self.histogram_plots), self.history_plot)

    def show_frame(self, frame: Registration) -> None:
        values = f"{frame.information_before:.3f} before, {frame.information_after:.3f} after"
        self.metric_label.show_message(f"{frame.metric_name.capitalize()}: {values}.")
        self.history_plot.clear()
        self.history_plot.add_curve(
            np.arange(len(frame.history)), frame.history, BLUE, symbolSize=3, symbolPen=None, symbolBrush=BLUE
        )
        colors = colormap.get("magma").getLookupTable(nPts=256)
        for plot, histogram in zip(self.histogram_plots, (frame.histogram_before, frame.histogram_after), strict=True):
            brightness = (histogram / histogram.max(initial=1e-30)) ** _HISTOGRAM_GAMMA
            plot.show_image(colors[(255 * brightness).astype(np.uint8)], frame.moving_range, frame.fixed_range)


class MotionPlot(PlotView):
    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer, "The shift of each frame. Dashed lines mark failed quality checks.", "frame", "shift")

    def show_rows(self, rows: Sequence[TableRow]) -> None:
        """Plot `Registration.motion`. The plot is hidden for a single pair."""
        self.clear()
        self.setVisible(len(rows) > 1)
        for axis_name, color in (("z", GRAY), ("y", ORANGE), ("x", BLUE)):
            if rows and f"shift_{axis_name}" in rows[0]:
                self.add_curve(np.arange(len(rows)), [row[f"shift_{axis_name}"] for row in rows], color, axis_name)
        for row in rows:
            if not row["ok"]:
                self.add_vertical_line(row["frame"], _FAILURE_COLOR)
