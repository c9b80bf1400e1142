"""Selecting classes on the montage, and inspecting their members."""

from collections.abc import Callable
from functools import partial

import numpy as np
from napari import Viewer
from psygnal import Signal
from qtpy.QtWidgets import QLabel

from ...core.errors import InputError
from ...stacks import Classification
from ..components.controls import MessageLabel, create_button, create_column, create_combo_box, create_row
from ..jobs.tasks import TaskRunner
from ..layers.sources import LayerSource
from .canvas import MontageLayer
from .gallery import Gallery
from .selection import ClassSelection
from .summary import SORT_KEYS, ClassSummary, Thumbnails, create_thumbnails

_BEST_MEMBER_COUNT = 40
_WORST_MEMBER_COUNT = 10
_SUMMARY_STAGE = "Averaging the classes"
_HINT = "Click a class on the canvas to toggle it. Right-click only shows its members."


class ClassBrowser:
    """The montage on the canvas, with the controls of its selection and a gallery of one class's members."""

    image_clicked = Signal(int)

    def __init__(self, viewer: Viewer, tasks: TaskRunner) -> None:
        self.selection = ClassSelection()
        self.montage = MontageLayer(viewer)
        self.summary: ClassSummary | None = None
        self._tasks = tasks
        self._source: LayerSource | None = None
        self._member_indices: list[int] = []

        selection = self.selection
        self.sort_box = create_combo_box(list(SORT_KEYS), "The order of the montage, best first.", self._redraw)
        self.count_label = MessageLabel()
        self.count_label.setWordWrap(False)
        self.member_label = MessageLabel()
        self.member_gallery = Gallery(
            "The best members of the class and then its worst, aligned and low-pass filtered. Click one to show it."
        )
        actions: list[tuple[str, str, Callable[[], None]]] = [
            ("All", "Select every class.", partial(selection.select, True)),
            ("None", "Select no class.", partial(selection.select, False)),
            ("Invert", "Select the classes that are not selected.", lambda: selection.select(~selection.mask)),
            ("Accepted", "Select the classes that passed the automatic check.", selection.select_accepted),
            ("Undo", "Undo the last change of the selection (Ctrl+Z on the montage).", selection.undo),
        ]
        self.buttons = {
            text: create_button(text, tooltip, partial(self._edit_selection, edit)) for text, tooltip, edit in actions
        }
        self.widget = create_column(
            create_row(self.count_label, QLabel("Sort by"), self.sort_box),
            create_row(*self.buttons.values()),
            self.member_label,
            self.member_gallery,
        )
        self.member_gallery.row_clicked.connect(lambda row: self.image_clicked.emit(self._member_indices[row]))
        self.montage.class_clicked.connect(self._on_class_clicked)
        self.montage.undo_requested.connect(lambda: self._edit_selection(selection.undo))
        self.montage.redo_requested.connect(lambda: self._edit_selection(selection.redo))

    @property
    def order(self) -> list[int]:
        """The labels, in the order of the montage."""
        return self.summary.orders[self.sort_box.currentText()].tolist() if self.summary else []

    def shows_averages_of(self, result: Classification) -> bool:
        return self.summary is not None and self.summary.result is result and not self.summary.is_preview

    def show_preview(self, source: LayerSource, result: Classification) -> None:
        """Show the classes of another cut at once, while their averages are still unknown."""
        if source is self._source:
            self._submit_summary(source, partial(ClassSummary.from_eigenimages, result))
        else:
            self.summary = None

    def show_averages(self, source: LayerSource, result: Classification) -> None:
        if not self.shows_averages_of(result):
            self._submit_summary(source, partial(ClassSummary.from_averages, result))

    def clear(self) -> None:
        self.summary = None
        self._source = None
        self.montage.detach()

    def get_selected_labels(self, result: Classification | None) -> list[int]:
        """Return the selected classes of `result`. Raises `InputError` unless the montage shows some of them."""
        if result is None or not self.shows_averages_of(result):
            raise InputError("The class averages are not ready; wait for the montage, or press Run.")
        if not len(result.select_members(self.selection.labels)):
            raise InputError("No image is selected; click the classes to keep in the montage on the canvas.")
        return self.selection.labels

    def show_members(self, label: int) -> None:
        if self.summary is None:
            return
        result = self.summary.result

        def read_members() -> tuple[list[int], Thumbnails]:
            members = result.members(label)
            worst_members = members[_BEST_MEMBER_COUNT:][-_WORST_MEMBER_COUNT:]
            indices = np.r_[members[:_BEST_MEMBER_COUNT], worst_members].tolist()
            return indices, create_thumbnails(result.filter_members(indices), result.stack)

        def fill_gallery(members: tuple[list[int], Thumbnails]) -> None:
            if self.summary is not None and self.summary.result is result:
                self._member_indices, thumbnails = members
                self.member_gallery.set_items(thumbnails, list(map(str, self._member_indices)))
                self.member_label.show_message(f"Members of class {label}, best first:")

        self._tasks.submit("Reading the members", read_members, fill_gallery)

    def _submit_summary(self, source: LayerSource, summarize: Callable[[], ClassSummary]) -> None:
        self._tasks.submit(_SUMMARY_STAGE, summarize, partial(self._show_summary, source))

    def _show_summary(self, source: LayerSource, summary: ClassSummary) -> None:
        if self.summary is None or self.summary.result is not summary.result:
            self.member_gallery.clear_items()
            self.member_label.show_message(_HINT)
        self.selection.set_classes(summary.result.labels, summary.accepted, keep_edits=source is self._source)
        self.summary = summary
        self._source = source
        self._redraw()

    def _on_class_clicked(self, label: int, toggles: bool) -> None:
        if toggles:
            self._edit_selection(partial(self.selection.toggle, label))
        self.show_members(label)

    def _edit_selection(self, edit: Callable[[], None]) -> None:
        # In a preview the accepted classes are unknown, so an edit would start from the wrong selection.
        if self.summary is not None and not self.summary.is_preview:
            edit()
            self._redraw()

    def _redraw(self) -> None:
        if self.summary is None or self._source is None:
            return
        result = self.summary.result
        self.montage.show_classes(self._source, self.summary, self.order, self.selection.mask)
        self.buttons["Undo"].setEnabled(self.selection.can_undo)
        if self.summary.is_preview:
            self.count_label.show_message(f"{result.classes} classes\naveraging…")
            return
        labels = self.selection.labels
        image_count = len(result.select_members(labels))
        self.count_label.show_message(
            f"{len(labels)} of {result.classes} classes\n{image_count:,} of {len(result.labels):,} images"
        )
