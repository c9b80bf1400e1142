"""Drawing all class averages as one RGBA image."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QRect, Qt
from qtpy.QtGui import QColor, QFont, QImage, QPainter
from superqt.utils import qimage_to_array

from ..layers.styles import get_class_color
from .gallery import convert_to_qimage
from .summary import ClassSummary

_MAX_TILE_SIZE = 160
_MIN_TILE_SIZE = 12
_MAX_MONTAGE_SIZE = 2400
"""The approximate side of the montage, which bounds the time to redraw it after each click."""
_CAPTION_FRACTION = 0.19
_BORDER_FRACTION = 0.03
_SELECTED_COLOR = QColor("#1f9d4d")
_UNSELECTED_COLOR = QColor("#3a3d44")
_UNSELECTED_SHADE = QColor(0, 0, 0, 70)


@dataclass(frozen=True)
class MontageGrid:
    """A grid of cells, each with a tile above its caption. Lengths are in pixels of the montage.

    Attributes
    ----------
    first_cell
        The number of cells before the first class. They stay transparent.
    """

    class_count: int
    first_cell: int
    column_count: int
    tile_height: int
    tile_width: int

    @classmethod
    def from_aspect_ratios(cls, class_count: int, first_cell: int, tile_aspect: float, aspect: float) -> MontageGrid:
        """Choose the grid that is largest on a canvas. Both aspect ratios are width over height."""
        cell_count = class_count + first_cell
        tile_size = np.clip(_MAX_MONTAGE_SIZE / math.sqrt(cell_count), _MIN_TILE_SIZE, _MAX_TILE_SIZE)
        tile_height = max(round(tile_size / max(tile_aspect, 1)), 1)
        tile_width = max(round(tile_size * min(tile_aspect, 1)), 1)
        grids = (cls(class_count, first_cell, count, tile_height, tile_width) for count in range(1, cell_count + 1))
        return min(grids, key=lambda grid: max(grid.shape[0] * aspect, grid.shape[1]))

    @property
    def border(self) -> int:
        return max(round(_BORDER_FRACTION * max(self.tile_height, self.tile_width)), 1)

    @property
    def caption_height(self) -> int:
        return round(_CAPTION_FRACTION * self.tile_width)

    @property
    def cell_shape(self) -> tuple[int, int]:
        """A tile, its caption, its border, and a gap as wide as the border."""
        return self.tile_height + self.caption_height + 2 * self.border, self.tile_width + 3 * self.border

    @property
    def shape(self) -> tuple[int, int]:
        row_count = math.ceil((self.class_count + self.first_cell) / self.column_count)
        return row_count * self.cell_shape[0], self.column_count * self.cell_shape[1]

    def get_tile_rect(self, rank: int) -> QRect:
        """Return the tile of the class that is sorted to position `rank`, counted from 0."""
        row, column = divmod(rank + self.first_cell, self.column_count)
        cell_height, cell_width = self.cell_shape
        return QRect(
            column * cell_width + self.border, row * cell_height + self.border, self.tile_width, self.tile_height
        )

    def find_rank(self, y: float, x: float) -> int | None:
        """Return the position in the sort order of the class at a pixel, or None if there is no class."""
        row, column = int(y // self.cell_shape[0]), int(x // self.cell_shape[1])
        rank = row * self.column_count + column - self.first_cell
        return rank if 0 <= column < self.column_count and 0 <= rank < self.class_count else None


def draw_montage(
    grid: MontageGrid, summary: ClassSummary, order: Sequence[int], selected: NDArray[np.bool_]
) -> NDArray[np.uint8]:
    """Return (height, width, 4) RGBA pixels of the classes in `order`, with a green frame around `selected` ones."""
    height, width = grid.shape
    montage = QImage(width, height, QImage.Format.Format_ARGB32)
    montage.fill(Qt.GlobalColor.transparent)
    font = QFont()
    font.setPixelSize(max(round(0.72 * grid.caption_height), 1))
    border = grid.border
    painter = QPainter(montage)
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
    painter.setFont(font)
    for rank, label in enumerate(order):
        tile = grid.get_tile_rect(rank)
        is_selected = selected[label - 1]
        frame = tile.adjusted(-border, -border, border, grid.caption_height)
        painter.fillRect(frame, _SELECTED_COLOR if is_selected else _UNSELECTED_COLOR)
        painter.drawImage(tile, convert_to_qimage(summary.thumbnails[label - 1]))
        if not is_selected and not summary.is_preview:
            painter.fillRect(tile, _UNSELECTED_SHADE)
        caption = QRect(frame.left(), tile.bottom() + 1, frame.width(), grid.caption_height)
        painter.setPen(Qt.GlobalColor.white)
        painter.drawText(caption, Qt.AlignmentFlag.AlignCenter, summary.captions[label - 1])
        _draw_class_badge(painter, tile, label)
    painter.end()
    return np.asarray(qimage_to_array(montage))


def _draw_class_badge(painter: QPainter, tile: QRect, label: int) -> None:
    """Draw the class's number on its color, in the top left corner of its tile."""
    metrics = painter.fontMetrics()
    badge = QRect(tile.left(), tile.top(), metrics.horizontalAdvance(f" {label} "), metrics.height())
    color = QColor(*get_class_color(label))
    painter.fillRect(badge, color)
    painter.setPen(Qt.GlobalColor.black if color.lightness() > 115 else Qt.GlobalColor.white)
    painter.drawText(badge, Qt.AlignmentFlag.AlignCenter, str(label))
