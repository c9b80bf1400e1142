"""A read-only table of measurements."""

from collections.abc import Mapping, Sequence
from typing import Any

from qtpy.QtCore import QAbstractTableModel, Qt, Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QHeaderView, QTableView

from .controls import set_tooltip

TableRow = Mapping[str, Any]


class _TableModel(QAbstractTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.rows: Sequence[TableRow] = []
        self.columns: list[str] = []
        self.headers: list[str] = []
        self.colors: Sequence[Sequence[int]] = []

    def rowCount(self, parent: Any = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: Any = None) -> int:
        return len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal:
            return self.headers[section]
        return None

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role == Qt.ItemDataRole.DecorationRole and self.colors and index.column() == 0:
            return QColor(*self.colors[index.row()])
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        value = self.rows[index.row()].get(self.columns[index.column()])
        if isinstance(value, float):
            return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
        return "" if value is None else str(value)


class Table(QTableView):
    row_clicked = Signal(int)

    def __init__(self, tooltip: str) -> None:
        super().__init__()
        self._model = _TableModel()
        self.setModel(self._model)
        self.setMinimumHeight(110)
        self.setStyleSheet("QHeaderView::section { padding: 1px 3px }")
        set_tooltip(self, tooltip)
        self.clicked.connect(lambda index: self.row_clicked.emit(index.row()))
        row_header = self.verticalHeader()
        column_header = self.horizontalHeader()
        if row_header is not None and column_header is not None:  # a header without sections is falsy
            row_header.hide()
            row_header.setDefaultSectionSize(20)
            column_header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
            column_header.setResizeContentsPrecision(20)

    @property
    def rows(self) -> Sequence[TableRow]:
        return self._model.rows

    @property
    def headers(self) -> list[str]:
        return self._model.headers

    def set_rows(
        self,
        rows: Sequence[TableRow],
        colors: Sequence[Sequence[int]] = (),
        columns: Sequence[str] | Mapping[str, str] | None = None,
    ) -> None:
        """Display `rows`, each with an RGB color from 0 to 255 if `colors` is given.

        `columns` lists the keys to display, in order, or maps them to headers. By default, the first row's.
        """
        if columns is None:
            columns = list(rows[0]) if rows else []
        if not isinstance(columns, Mapping):
            columns = {key: key.replace("_", " ") for key in columns}
        self._model.beginResetModel()
        self._model.rows = rows
        self._model.columns = list(columns)
        self._model.headers = list(columns.values())
        self._model.colors = colors
        self._model.endResetModel()
