"""Abbreviated names in napari's layer list, which otherwise elides the middle of a name, whatever it holds."""

from typing import Any

lazy from napari import Viewer

from .names import abbreviate_name

_TEXT_MARGIN = 128
"""The pixels of a row that the visibility toggle, the thumbnail and the icon take."""


def enable_name_abbreviation(viewer: Viewer) -> None:
    """Change only how names are drawn. napari has no public access to the list, so another version may skip this."""
    window = getattr(viewer, "window", None)
    list_view = getattr(getattr(window, "_qt_viewer", None), "layers", None)
    if list_view is None:
        return
    layers = viewer.layers
    original_delegate = list_view.itemDelegate()

    class AbbreviatingDelegate(type(original_delegate)):  # type: ignore[misc]
        def initStyleOption(self, option: Any, index: Any) -> None:
            super().initStyleOption(option, index)
            width = option.rect.width() - _TEXT_MARGIN
            if width > 0:
                names = [layer.name for layer in layers]
                measure_text = option.fontMetrics.horizontalAdvance
                option.text = abbreviate_name(option.text, names, lambda text: measure_text(text) <= width)

    delegate = AbbreviatingDelegate(list_view)
    delegate.loading_frame_changed.connect(list_view.viewport().update)
    list_view.setItemDelegate(delegate)
