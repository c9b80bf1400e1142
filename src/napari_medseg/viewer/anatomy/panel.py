"""The controls for anatomical views, intensity windows and saving the scene."""

from functools import partial
from pathlib import Path
from typing import Any

from napari import Viewer
from qtpy.QtWidgets import QPushButton, QVBoxLayout, QWidget

from ... import io
from ...core.errors import InputError
from ..components import dialogs
from ..components.closing import call_on_close
from ..components.controls import FormRows, MessageLabel, create_button, create_checkbox, create_combo_box, create_row
from ..components.task_timer import create_task_runner
from ..jobs.errors import describe_error
from ..layers.orientation import VIEW_AXES, set_view
from ..layers.settings import get_preferences
from ..layers.setup import setup_viewer
from ..scene.writing import capture_scene
from .three_views import ThreeViews
from .windows import WINDOW_NAMES, apply_window, list_target_layers

_CONVENTIONS = ["radiological", "neurological"]


class ReviewPanel(QWidget):
    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        setup_viewer(viewer)
        self._viewer = viewer
        self.three_views: ThreeViews | None = None
        self.tasks = create_task_runner(self)
        self.tasks.failed.connect(self._on_error)
        self.message = MessageLabel()
        view_buttons = [
            create_button(view.title(), f"Show the {view} slice through the crosshair.", partial(self._set_view, view))
            for view in VIEW_AXES
        ]
        self.side_by_side = create_checkbox(
            "Side by side", "Show the three views below the canvas, with a linked crosshair.", self._toggle_three_views
        )
        self.reslice = create_checkbox(
            "Reslice oblique scans",
            "Display tilted scans in their true position. Without this, each shows its stored slices, displaced.",
        )
        self.convention = create_combo_box(
            _CONVENTIONS, "Radiological: the patient's left is on the right of the screen. Neurological: on the left."
        )
        self.window_preset = create_combo_box(
            list(WINDOW_NAMES), "The contrast of the selected image: as its file stores it, automatic, or a CT preset."
        )
        self.window_preset.setPlaceholderText("choose")
        self.window_preset.setCurrentIndex(-1)
        self.window_preset.textActivated.connect(self._apply_window)
        self.save_button: QPushButton = create_button(
            "Save scene", "Save all layers and the widgets' options as one 3D Slicer bundle.", self._ask_and_save
        )
        self._show_preferences()
        self.convention.currentTextChanged.connect(lambda text: setattr(get_preferences(), "convention", text))
        self.reslice.toggled.connect(lambda is_checked: setattr(get_preferences(), "reslice", is_checked))
        get_preferences().events.connect(self._show_preferences)

        form = FormRows()
        form.add_row("Convention", self.convention)
        form.add_row("Window", self.window_preset)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        checkboxes = create_row(self.side_by_side, self.reslice)
        for widget in (create_row(*view_buttons), checkboxes, form, self.save_button, self.message):
            layout.addWidget(widget)
        layout.addStretch()

    def stop(self) -> None:
        """A scene that is being saved is left to finish."""
        get_preferences().events.disconnect(self)
        self.side_by_side.setChecked(False)

    def save_scene(self, path: Path, *, overwrite: bool = False) -> None:
        """Take a snapshot of the viewer, and write it in the background."""
        try:
            if not self._viewer.layers:
                raise InputError("There is no layer to save. Open one with File > Open File.")
            bundle = capture_scene({layer: layer.visible for layer in self._viewer.layers}, self._viewer)
        except InputError as error:
            self._on_error(error)
            return
        self.message.show_message(f"Saving {path.name}…")
        self.tasks.submit(
            f"Saving {path}",
            partial(io.write_bundle, path, bundle, overwrite=overwrite),
            lambda _: self.message.show_message(f"Saved {path.name}.", "success"),
        )

    def _ask_and_save(self) -> None:
        if path := dialogs.ask_save_path(self, "Save scene", "scene.mrb", "3D Slicer bundle (*.mrb)"):
            # The dialog has asked before replacing the name that was typed, but not a name with a suffix added.
            has_suffix = path.suffix.lower() == io.BUNDLE_SUFFIX
            self.save_scene(path if has_suffix else path.with_name(path.name + io.BUNDLE_SUFFIX), overwrite=has_suffix)

    def _on_error(self, error: Exception) -> None:
        self.message.show_message(describe_error(error), "error")

    def _show_preferences(self, _event: Any = None) -> None:
        self.convention.setCurrentText(get_preferences().convention)
        self.reslice.setChecked(get_preferences().reslice)

    def _set_view(self, view: str) -> None:
        if self._viewer.dims.ndim < 3:
            self.message.show_message("There is no volume. Open one with File > Open File.", "error")
        else:
            self.message.show_message("")
            set_view(self._viewer, view)

    def _apply_window(self, name: str) -> None:
        self.window_preset.setCurrentIndex(-1)  # the entries are actions: another layer may be selected next
        try:
            layers = list_target_layers(self._viewer)
            if not layers:
                raise InputError("There is no visible image. Open one with File > Open File.")
            for layer in layers:
                apply_window(layer, name)
        except InputError as error:
            self._on_error(error)
        else:
            low, high = layers[-1].contrast_limits
            self.message.show_message(f"'{layers[-1].name}': {name} window, {low:.4g} to {high:.4g}.")

    def _toggle_three_views(self) -> None:
        if self.side_by_side.isChecked():
            self.three_views = ThreeViews(self._viewer)
            self.three_views.failed.connect(lambda text: self.message.show_message(text, "error"))
            self._viewer.window.add_dock_widget(self.three_views, name="Three views", area="bottom")
            call_on_close(self.three_views, self._on_three_views_closed)
        elif (three_views := self.three_views) is not None:
            self._on_three_views_closed()
            self._viewer.window.remove_dock_widget(three_views)

    def _on_three_views_closed(self) -> None:
        if (three_views := self.three_views) is not None:
            self.three_views = None
            three_views.stop()
            self.side_by_side.setChecked(False)
