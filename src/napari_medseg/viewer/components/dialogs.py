"""File and confirmation dialogs. Those that ask for a path return None if the user cancels."""

from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QMessageBox, QWidget


def ask_save_path(parent: QWidget, title: str, default_name: str, patterns: str) -> Path | None:
    """Ask for a file to write. The dialog confirms a replacement, so the caller may overwrite."""
    return _to_path(QFileDialog.getSaveFileName(parent, title, default_name, patterns)[0])


def ask_open_path(parent: QWidget, title: str, patterns: str) -> Path | None:
    return _to_path(QFileDialog.getOpenFileName(parent, title, "", f"{patterns};;All files (*)")[0])


def ask_directory(parent: QWidget, title: str) -> Path | None:
    return _to_path(QFileDialog.getExistingDirectory(parent, title))


def ask_confirmation(parent: QWidget, title: str, question: str) -> bool:
    return QMessageBox.question(parent, title, question) == QMessageBox.StandardButton.Yes


def _to_path(text: str) -> Path | None:
    return Path(text) if text else None
