"""Rendering an `Overview` with Pillow, which loads and draws many times faster than a plotting library."""

import math
import textwrap
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image as Raster
from PIL import ImageDraw, ImageFont

from .figure import Color, Overview, Panel, Plot

WIDTH, HEIGHT = 1200, 660
_HEADER_HEIGHT = 50
_HEADER_COLUMNS = 150
_PANEL_AREA_WIDTH = 870
_TITLE_HEIGHT = 20
_GAP = 5
_AXIS_LABEL_WIDTH, _AXIS_LABEL_HEIGHT = 52, 26
_TICK_COUNT = 4


class _Box(NamedTuple):
    left: float
    top: float
    width: float
    height: float

    def get_cell(self, row: int, row_count: int, column: int = 0, column_count: int = 1) -> _Box:
        width, height = self.width / column_count, self.height / row_count
        return _Box(self.left + column * width, self.top + row * height, width, height)

    def inset(self, left: float, top: float, right: float, bottom: float) -> _Box:
        return _Box(self.left + left, self.top + top, self.width - left - right, self.height - top - bottom)


def render_overview(overview: Overview, header: str, header_color: Color = "black") -> Raster.Image:
    """Draw `overview` under up to two lines of `header`, as an RGB image of `WIDTH` by `HEIGHT` pixels."""
    canvas = Raster.new("RGB", (WIDTH, HEIGHT), "white")
    for index, line in enumerate(textwrap.wrap(header, _HEADER_COLUMNS, max_lines=2)):
        _draw_text(canvas, (WIDTH / 2, 6 + 20 * index), line, 15, "ma", header_color)
    body = _Box(0, 0, WIDTH, HEIGHT).inset(_GAP, _HEADER_HEIGHT, _GAP, _GAP)
    panel_area = body._replace(width=_PANEL_AREA_WIDTH)
    for row_index, row in enumerate(overview.panels):
        for column_index, panel in enumerate(row):
            _draw_panel(canvas, panel, panel_area.get_cell(row_index, len(overview.panels), column_index, len(row)))
    for index, plot in enumerate(overview.plots):
        cell = body.inset(_PANEL_AREA_WIDTH, 0, 0, 0).get_cell(index, len(overview.plots))
        if isinstance(plot, Panel):
            _draw_panel(canvas, plot, cell)
        else:
            _draw_plot(canvas, plot, cell)
    return canvas


def _draw_panel(canvas: Raster.Image, panel: Panel, cell: _Box) -> None:
    box = cell.inset(_GAP, _TITLE_HEIGHT if panel.title else _GAP, _GAP, 0)
    row_count, column_count = panel.pixels.shape[:2]
    scale = min(box.width / column_count, box.height / (row_count * panel.aspect))
    size = max(round(column_count * scale), 1), max(round(row_count * scale * panel.aspect), 1)
    left, top = round(box.left + (box.width - size[0]) / 2), round(box.top + (box.height - size[1]) / 2)
    raster = Raster.fromarray((np.nan_to_num(panel.pixels, nan=1).clip(0, 1) * 255).astype(np.uint8))
    canvas.paste(raster.resize(size, Raster.Resampling.BOX), (left, top))
    _draw_text(canvas, (cell.left + cell.width / 2, top - 3), panel.title, 13, "md")
    drawing = ImageDraw.Draw(canvas)
    for caption in panel.captions:
        point = left + caption.column * scale + 1, top + caption.row * scale * panel.aspect
        drawing.rectangle(drawing.textbbox(point, caption.text, _load_font(11)), "black")
        _draw_text(canvas, point, caption.text, 11, "la", caption.color)


def _draw_plot(canvas: Raster.Image, plot: Plot, cell: _Box) -> None:
    box = cell.inset(_AXIS_LABEL_WIDTH, _TITLE_HEIGHT, 3 * _GAP, _AXIS_LABEL_HEIGHT)
    bottom, right = box.top + box.height, box.left + box.width
    point_sets = [_get_finite_points(series.x, series.y) for series in plot.series]
    all_points = np.concatenate([*point_sets, np.empty((0, 2))])
    (x_min, x_max), (y_min, y_max) = (_compute_axis_limits(values) for values in all_points.T)

    def to_pixels(points: Any) -> list[tuple[float, float]]:
        fractions = (np.reshape(points, (-1, 2)) - (x_min, y_min)) / (x_max - x_min, y_max - y_min)
        return [(box.left + x * box.width, bottom - y * box.height) for x, y in fractions.tolist()]

    drawing = ImageDraw.Draw(canvas)
    for series, points in zip(plot.series, point_sets, strict=True):
        pixels, color = to_pixels(points), _to_pillow_color(series.color)
        if series.style == "points" or len(pixels) < 2:
            for pixel in pixels:
                drawing.circle(pixel, 2, color)
        elif series.style == "area":
            drawing.polygon([(pixels[0][0], bottom), *pixels, (pixels[-1][0], bottom)], color)
        else:
            drawing.line(pixels, color, 2, "curve")
    for x, line_color in plot.vertical_lines:
        if x_min <= x <= x_max:
            drawing.line(to_pixels([(x, y_min), (x, y_max)]), _to_pillow_color(line_color), 2)
    drawing.rectangle((box.left, box.top, right, bottom), outline="black")
    for x, text in _compute_ticks(x_min, x_max):
        ((column, _),) = to_pixels((x, y_min))
        drawing.line((column, bottom, column, bottom + 3), "black")
        _draw_text(canvas, (column, bottom + 4), text, 11, "ma")
    for y, text in _compute_ticks(y_min, y_max):
        ((_, row),) = to_pixels((x_min, y))
        drawing.line((box.left - 3, row, box.left, row), "black")
        _draw_text(canvas, (box.left - 5, row), text, 11, "rm")
    _draw_text(canvas, (box.left + box.width / 2, box.top - 3), plot.title, 13, "md")


def _get_finite_points(x: Any, y: Any) -> NDArray[np.float64]:
    points = np.column_stack([np.arange(len(y)) if x is None else x, y]).astype(np.float64)
    return np.asarray(points[np.isfinite(points).all(axis=1)])


def _compute_axis_limits(values: NDArray[np.float64]) -> tuple[float, float]:
    low, high = (float(values.min()), float(values.max())) if values.size else (0.0, 1.0)
    margin = max(0.03 * (high - low), 1e-6 * abs(high)) or 0.5
    return low - margin, high + margin


def _compute_ticks(low: float, high: float) -> list[tuple[float, str]]:
    """Return about `_TICK_COUNT` multiples of 1, 2 or 5 times a power of ten, with their labels."""
    min_step = (high - low) / (_TICK_COUNT + 1)
    power = 10.0 ** math.floor(math.log10(min_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= min_step)
    values = [index * step for index in range(math.ceil(low / step), math.floor(high / step) + 1)]
    return [(value, f"{value:.7g}") for value in values]


def _draw_text(
    canvas: Raster.Image, point: tuple[float, float], text: str, size: int, anchor: str, color: Color = "black"
) -> None:
    ImageDraw.Draw(canvas).text(point, text, _to_pillow_color(color), _load_font(size), anchor)


def _to_pillow_color(color: Color) -> Any:
    return color if isinstance(color, str) else tuple(round(255 * component) for component in color)


@cache
def _load_font(size: int) -> Any:
    return ImageFont.load_default(size)
