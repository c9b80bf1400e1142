"""A scrolling grid of thumbnails. Only visible ones are drawn, so it may hold thousands."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from qtpy.QtCore import QAbstractListModel, QModelIndex, QSize, Qt, Signal
from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import QListView

from ..components.controls import set_tooltip
from .summary import Thumbnails

_THUMBNAIL_SIZE = 70
_ROW_HEIGHT = _THUMBNAIL_SIZE + 20
_Role = Qt.ItemDataRole


def convert_to_qimage(thumbnail: NDArray[np.uint8]) -> QImage:
    height, width, _ = thumbnail.shape
    pixels = thumbnail.tobytes()
    return QImage(pixels, width, height, 3 * width, QImage.Format.Format_RGB888).copy()


class _GalleryModel(QAbstractListModel):
    def __init__(self) -> None:
        super().__init__()
        self.thumbnails: Thumbnails = np.empty((0, 1, 1, 3), np.uint8)
        self.captions: Sequence[str] = []
        self.checked_rows: set[int] | None = None

    def rowCount(self, parent: Any = None) -> int:
        return len(self.captions)

    def flags(self, index: QModelIndex) -> Qt.ItemFlag:
        return Qt.ItemFlag.ItemIsEnabled if self.checked_rows is not None else super().flags(index)

    def data(self, index: QModelIndex, role: int = _Role.DisplayRole) -> Any:
        row = index.row()
        if role == _Role.DisplayRole:
            return self.captions[row]
        if role == _Role.CheckStateRole and self.checked_rows is not None:
            return Qt.CheckState.Checked if row in self.checked_rows else Qt.CheckState.Unchecked
        if role == _Role.DecorationRole:
            return QPixmap.fromImage(convert_to_qimage(self.thumbnails[row])).scaled(
                _THUMBNAIL_SIZE,
                _THUMBNAIL_SIZE,
                Qt.AspectRatioMode.KeepAspectRatio,
                Qt.TransformationMode.SmoothTransformation,
            )
        return None


class Gallery(QListView):
    row_clicked = Signal(int)

    def __init__(self, tooltip: str, min_row_count: int = 1) -> None:
        super().__init__()
        self._model = _GalleryModel()
        self.setModel(self._model)
        self.setViewMode(QListView.ViewMode.IconMode)
        self.setMovement(QListView.Movement.Static)
        self.setResizeMode(QListView.ResizeMode.Adjust)
        self.setUniformItemSizes(True)
        self.setMinimumHeight(min_row_count * _ROW_HEIGHT + 8)
        self.setStyleSheet(
            "QListView { font-size: 8pt } QListView::item:selected { background: #3d8fe0; color: white }"
        )
        set_tooltip(self, tooltip)
        self.clicked.connect(lambda index: self.row_clicked.emit(index.row()))

    def sizeHint(self) -> QSize:
        return QSize(100, self.minimumHeight())

    @property
    def thumbnails(self) -> Thumbnails:
        return self._model.thumbnails

    @property
    def captions(self) -> Sequence[str]:
        return self._model.captions

    @property
    def checked_rows(self) -> set[int]:
        return set(self._model.checked_rows or ())

    @checked_rows.setter
    def checked_rows(self, rows: set[int]) -> None:
        self._model.checked_rows = rows
        self._model.dataChanged.emit(self._model.index(0), self._model.index(len(self.captions) - 1))

    def set_items(self, thumbnails: Thumbnails, captions: Sequence[str]) -> None:
        self._model.beginResetModel()
        self._model.thumbnails = thumbnails
        self._model.captions = captions
        self._model.endResetModel()

    def clear_items(self) -> None:
        self.set_items(self.thumbnails[:0], [])
