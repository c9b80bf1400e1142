"""Detecting that a dock widget is closed."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QEvent, QObject
from qtpy.QtWidgets import QWidget


class _CloseFilter(QObject):
    def __init__(self, widget: QWidget, callback: Callable[[], object]) -> None:
        super().__init__(widget)
        self._callback = callback

    def eventFilter(self, widget: Any, event: Any) -> bool:
        # napari closes a dock by removing the parent of its widget.
        is_orphaned = event.type() == QEvent.Type.ParentChange and widget.parent() is None
        if is_orphaned or event.type() == QEvent.Type.Close:
            self._callback()
        return False


def call_on_close(widget: QWidget, callback: Callable[[], object]) -> None:
    widget.installEventFilter(_CloseFilter(widget, callback))
