"""Small controls, and their layout."""

import html
from collections.abc import Callable, Iterable

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QBoxLayout,
    QCheckBox,
    QComboBox,
    QFormLayout,
    QGridLayout,
    QLabel,
    QPushButton,
    QSizePolicy,
    QWidget,
)

from ..jobs.controller import Severity

Action = Callable[[], object]

# White text on these is legible in the light and the dark theme.
_BANNER_COLORS = {"success": "#1d7a3e", "error": "#b3261e"}


def set_tooltip(widget: QWidget, text: str) -> None:
    """Set a tooltip that wraps, and that never interprets `text` as markup."""
    widget.setToolTip(f"<p>{html.escape(text)}</p>")


def create_button(text: str, tooltip: str, action: Action, *, checkable: bool = False) -> QPushButton:
    button = QPushButton(text)
    button.setCheckable(checkable)
    button.clicked.connect(lambda *_: action())
    set_tooltip(button, tooltip)
    return button


def create_checkbox(text: str, tooltip: str, action: Action | None = None, *, checked: bool = False) -> QCheckBox:
    checkbox = QCheckBox(text)
    checkbox.setChecked(checked)
    if action:
        checkbox.toggled.connect(lambda *_: action())
    set_tooltip(checkbox, tooltip)
    return checkbox


def create_combo_box(entries: list[str], tooltip: str, action: Action | None = None) -> QComboBox:
    combo_box = limit_combo_width(QComboBox())
    combo_box.addItems(entries)
    if action:
        combo_box.currentIndexChanged.connect(lambda *_: action())
    set_tooltip(combo_box, tooltip)
    return combo_box


def limit_combo_width(combo_box: QComboBox) -> QComboBox:
    """Keep a long entry from widening the dock."""
    combo_box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    combo_box.setMinimumContentsLength(2)
    combo_box.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
    return combo_box


def create_row(*widgets: QWidget) -> QWidget:
    return _create_box(QBoxLayout.Direction.LeftToRight, widgets)


def create_column(*widgets: QWidget) -> QWidget:
    return _create_box(QBoxLayout.Direction.TopToBottom, widgets)


def _create_box(direction: QBoxLayout.Direction, widgets: tuple[QWidget, ...]) -> QWidget:
    box = QWidget()
    layout = QBoxLayout(direction, box)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for widget in widgets:
        layout.addWidget(widget)
    return box


def create_grid(widgets: Iterable[QWidget], *, column_count: int) -> QWidget:
    grid = QWidget()
    layout = QGridLayout(grid)
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(4)
    for index, widget in enumerate(widgets):
        layout.addWidget(widget, *divmod(index, column_count))
    return grid


def create_spacer() -> QWidget:
    spacer = QWidget()
    spacer.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
    return spacer


class FormRows(QWidget):
    """Rows of controls, each with a label."""

    def __init__(self) -> None:
        super().__init__()
        self._layout = QFormLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setVerticalSpacing(3)
        self._layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)

    def add_row(self, text: str, control: QWidget, *extra_controls: QWidget) -> None:
        label = QLabel(text)
        label.setToolTip(control.toolTip())
        self._layout.addRow(label, create_row(control, *extra_controls) if extra_controls else control)

    def set_row_visible(self, control: QWidget, visible: bool) -> None:
        """Show or hide a row that has no extra controls."""
        control.setVisible(visible)
        if (label := self._layout.labelForField(control)) is not None:
            label.setVisible(visible)


class MessageLabel(QLabel):
    """Plain text that is hidden while it is empty, and drawn as a banner for a success or an error."""

    def __init__(self) -> None:
        super().__init__()
        self.severity: Severity = "info"
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setWordWrap(True)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setMinimumWidth(100)
        self.hide()

    def show_message(self, text: str, severity: Severity = "info") -> None:
        if severity != self.severity:
            self.severity = severity
            color = _BANNER_COLORS.get(severity)
            banner_style = f"QLabel {{ background: {color}; color: white; padding: 6px; border-radius: 3px }}"
            self.setStyleSheet(banner_style if color else "")
        self.setText(text)
        self.setVisible(bool(text))
