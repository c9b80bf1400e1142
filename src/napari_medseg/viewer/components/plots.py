"""Plots that follow the viewer's theme."""

from collections.abc import Sequence
from typing import Any

import qtpy.QtWidgets  # noqa: F401  # isort: skip  # pyqtgraph uses whichever binding is already loaded
import pyqtgraph as pg
from napari import Viewer
from napari.utils.theme import get_theme
from numpy.typing import ArrayLike
from qtpy.QtCore import QSize, Qt
from qtpy.QtGui import QFont

from .controls import set_tooltip

# Each is visible in the light and the dark theme.
BLUE = (61, 143, 224)
ORANGE = (232, 125, 20)
GRAY = (135, 140, 148)


class PlotView(pg.PlotWidget):  # type: ignore[misc]
    """A plot that does not pan or zoom, so that the wheel scrolls the widget. An axis labelled None is hidden."""

    def __init__(
        self, viewer: Viewer, tooltip: str, x_label: str | None, y_label: str | None, height: int = 130
    ) -> None:
        super().__init__(background=None, enableMenu=False)
        self._viewer = viewer
        self._axis_labels = {"bottom": x_label, "left": y_label}
        self._height = height
        self._legend: Any = None
        set_tooltip(self, tooltip)
        self.setMinimumSize(90, height)
        self.setStyleSheet("background: transparent; border: none; padding: 0")
        self.setMouseEnabled(False, False)
        self.hideButtons()
        tick_font = QFont(self.font())
        tick_font.setPointSizeF(8)
        for side, label in self._axis_labels.items():
            self.showAxis(side, label is not None)
            self.getAxis(side).setStyle(tickFont=tick_font, maxTickLevel=1)
            self.getAxis(side).enableAutoSIPrefix(False)
        viewer.events.theme.connect(self._apply_theme)
        self._apply_theme()

    def sizeHint(self) -> QSize:
        return QSize(150, self._height)

    def wheelEvent(self, event: Any) -> None:
        event.ignore()

    def add_curve(self, x: ArrayLike, y: ArrayLike, color: Sequence[int], name: str | None = None, **style: Any) -> Any:
        if name and self._legend is None:
            self._legend = self.addLegend(offset=(-2, 2), labelTextSize="8pt", verticalSpacing=-6)
            self._apply_theme()
        return self.plot(x, y, pen=pg.mkPen(color, width=1.5), name=name, antialias=True, **style)

    def add_vertical_line(self, x: float, color: Sequence[int]) -> None:
        self.addItem(pg.InfiniteLine(x, pen=pg.mkPen(color, width=1.5, style=Qt.PenStyle.DashLine)))

    def _apply_theme(self) -> None:
        text_color = get_theme(self._viewer.theme).text.as_hex()
        for side, label in self._axis_labels.items():
            axis = self.getAxis(side)
            axis.setPen(GRAY)
            axis.setTextPen(text_color)
            if label:
                axis.setLabel(label, color=text_color, **{"font-size": "8pt"})
        if self._legend is not None:
            self._legend.setLabelTextColor(text_color)
            for _, text in self._legend.items:
                text.setText(text.text, color=text_color)


class ImagePlot(PlotView):
    """A plot that one RGB or RGBA image fills."""

    def __init__(self, viewer: Viewer, tooltip: str, x_label: str | None, y_label: str | None, height: int) -> None:
        super().__init__(viewer, tooltip, x_label, y_label, height)
        self.image_item = pg.ImageItem(axisOrder="row-major")
        self.addItem(self.image_item)

    def show_image(self, colors: ArrayLike, x_range: Sequence[float], y_range: Sequence[float]) -> None:
        self.image_item.setImage(colors, levels=(0, 255))
        self.image_item.setRect(x_range[0], y_range[0], x_range[1] - x_range[0], y_range[1] - y_range[0])
        self.setRange(xRange=x_range, yRange=y_range, padding=0.01)
