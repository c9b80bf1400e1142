"""The layout that the widgets of all jobs share."""

from collections.abc import Sequence

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFrame, QProgressBar, QScrollArea, QSizePolicy, QTabWidget, QVBoxLayout, QWidget
from superqt import QCollapsible

from .controls import FormRows, MessageLabel, create_column, create_row, create_spacer

_MIN_WIDTH = 350


class PanelLayout(QWidget):
    """From the top: inputs, run buttons and messages; collapsed options and result tabs, which scroll; a footer.

    Attributes
    ----------
    options_summary
        Lists the collapsed options that are in use, so that none affects a run unseen.
    """

    def __init__(self) -> None:
        super().__init__()
        self.input_rows = FormRows()
        self.option_rows = FormRows()
        self.options_summary = MessageLabel()
        self.message = MessageLabel()
        self.quality_banner = MessageLabel()
        self.tabs = QTabWidget()
        self.more_options = QCollapsible("More options")
        self._progress_bar = QProgressBar()
        self._spacer = create_spacer()

    def build_layout(self, run_buttons: Sequence[QWidget], footer_buttons: Sequence[QWidget]) -> None:
        self.more_options.setDuration(0)
        self.more_options.addWidget(self.option_rows)
        self.more_options.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Maximum)
        for inner_layout in filter(None, (self.more_options.layout(), self.more_options.content().layout())):
            inner_layout.setContentsMargins(0, 0, 0, 0)
        self.tabs.hide()
        self.tabs.setStyleSheet("QTabBar::tab { padding: 3px 6px; min-width: 0 }")
        scroll_area = QScrollArea()
        scroll_area.setWidgetResizable(True)
        scroll_area.setFrameShape(QFrame.Shape.NoFrame)
        scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAsNeeded)
        scroll_area.setWidget(create_column(self.more_options, self.tabs, self._spacer))
        size_policy = self._progress_bar.sizePolicy()
        size_policy.setRetainSizeWhenHidden(True)
        self._progress_bar.setSizePolicy(size_policy)
        self._progress_bar.setStyleSheet("QProgressBar { font-size: 8pt; min-width: 0 }")
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for section in (
            self.input_rows,
            self.options_summary,
            create_row(*run_buttons, self._progress_bar),
            self.message,
            self.quality_banner,
            scroll_area,
            create_row(*footer_buttons),
        ):
            layout.addWidget(section, stretch=section is scroll_area)
        # With napari's minimum widths, two or three of these would not fit in a row.
        self.setStyleSheet("QComboBox, QAbstractSpinBox, QLineEdit, QPushButton { min-width: 0 }")
        self.setMinimumWidth(_MIN_WIDTH)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)

    def set_tabs_visible(self, visible: bool) -> None:
        self._spacer.setVisible(not visible)
        self.tabs.setVisible(visible)
        for index in range(self.tabs.count()):
            self.tabs.setTabVisible(index, True)

    def show_only_tab(self, tab: QWidget) -> None:
        """Show one tab, and hide the others, which need a result."""
        self.set_tabs_visible(True)
        self.tabs.setCurrentWidget(tab)
        for index in range(self.tabs.count()):
            self.tabs.setTabVisible(index, self.tabs.widget(index) is tab)

    def set_progress_visible(self, visible: bool) -> None:
        self._progress_bar.setVisible(visible)
        if not visible:
            self.show_progress("Working", None)

    def show_progress(self, stage: str, fraction: float | None) -> None:
        self._progress_bar.setFormat(stage if fraction is None else f"{stage} %p%")
        self._progress_bar.setValue(round(100 * (fraction or 0)))
