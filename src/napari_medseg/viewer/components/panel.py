"""The base class of the jobs' widgets, which connects the shared layout to a `JobController`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from napari import Viewer
from napari.layers import Layer
from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QApplication, QPushButton, QWidget

from ... import reports
from ...core.quality import Quality
from ..jobs.controller import JobController, Severity
from ..jobs.invocation import JobInvocation
from ..jobs.saving import create_result_writer, has_results
from ..layers.results import LayerRequest
from ..layers.sources import LayerSource
from . import dialogs
from .controls import Action, create_button, create_checkbox
from .forms import OptionsForm, get_option_label
from .inputs import InputControl, InputRegistry
from .layer_boxes import LayerComboBox, MaskComboBox
from .layout import PanelLayout
from .tables import TableRow
from .task_timer import create_task_runner

_MAX_DISPLAYED_REASONS = 4
_WARM_UP_DELAY_MS = 300
"""Lets the widget be drawn first."""


class JobPanel[Result](PanelLayout):
    """A subclass adds its inputs and tabs, and implements `create_invocation` and the rest of `JobView`."""

    default_suffix = ".nii.gz"
    """The format of saved images if the input layer has no file."""

    def __init__(self, viewer: Viewer, job: Callable[..., Result], warm_up: Action) -> None:
        """`warm_up` compiles the kernels of `job`. It runs in the background once the widget is open."""
        super().__init__()
        self.viewer = viewer
        self.form = OptionsForm(job)
        self.tasks = create_task_runner(self)
        self.warm_up_tasks = create_task_runner(self)
        self.controller = JobController[Result](viewer, self, self.tasks)
        self._inputs = InputRegistry(self._on_inputs_reset)
        self._collapsed_inputs: list[str] = []
        self._collapsed_options: list[str] = []

        self.run_button = create_button("Run", "Run on the selected layers.", self.run)
        self.cancel_button = create_button("Cancel", "Stop, and leave the layers unchanged.", self.controller.cancel)
        self.keep_layers = create_checkbox("", "Leave the layers of the previous run unchanged, and add new ones.")
        self.copy_button = create_button("Copy as Python", "Copy a script that gives this result.", self.copy_script)
        self.save_button = create_button(
            "Save results…", "Write what the command line would, to a directory.", self._ask_and_save
        )
        self.build_layout([self.run_button, self.cancel_button], [self.copy_button, self.save_button])
        self.tasks.progressed.connect(self.show_progress)
        self.tasks.busy_changed.connect(self._update_buttons)
        self.form.changed.connect(self._update_options_summary)
        self._update_buttons()

        self._warm_up_timer = QTimer(self)
        self._warm_up_timer.setSingleShot(True)
        self._warm_up_timer.timeout.connect(partial(self.warm_up_tasks.submit, "Compiling", warm_up, lambda _: None))
        self._warm_up_timer.start(_WARM_UP_DELAY_MS)

    @property
    def result(self) -> Result | None:
        return self.controller.result

    @property
    def invocation(self) -> JobInvocation[Result] | None:
        return self.controller.invocation

    def create_invocation(self) -> JobInvocation[Result]:
        """Capture the call that the controls describe. Raises `InputError` if they describe none."""
        raise NotImplementedError

    def get_refit_function(self, invocation: JobInvocation[Result]) -> Callable[[], Result]:
        """Return a function that computes the result of `invocation`, reusing the current result if it can."""
        return invocation.evaluate

    def capture_edited_result(self, result: Result) -> Callable[[], Result]:
        """Return a function, safe on any thread, that gives `result` with the user's edits of its layers."""
        return lambda: result

    def create_layer_requests(self, invocation: JobInvocation[Result], result: Result) -> list[LayerRequest]:
        raise NotImplementedError

    def show_result(self, invocation: JobInvocation[Result], result: Result) -> None:
        self.set_tabs_visible(True)
        self._update_buttons()

    def clear_result(self) -> None:
        self.set_tabs_visible(False)
        self.quality_banner.show_message("")
        self._update_buttons()

    def on_layers_updated(self) -> None:
        pass

    def show_message(self, text: str, severity: Severity = "info") -> None:
        self.message.show_message(text, severity)

    def keeps_previous_layers(self) -> bool:
        return self.keep_layers.isChecked()

    def list_layers(self) -> list[Layer]:
        """List the source layers of the latest run, and then the layers that this widget has added."""
        return [*self.controller.source_layers, *self.controller.result_layers.list_layers()]

    def add_input(
        self,
        name: str,
        label: str,
        control: InputControl,
        *extra_controls: QWidget,
        parents: Sequence[LayerComboBox] = (),
        collapsed: bool = False,
    ) -> None:
        """Add a row for an input, which is reset whenever the layer of one of its `parents` is replaced."""
        assert isinstance(control, QWidget)
        self._inputs.register(name, label, control, parents)
        (self.option_rows if collapsed else self.input_rows).add_row(label, control, *extra_controls)
        if collapsed:
            self._collapsed_inputs.append(name)
            control.changed.connect(self._update_options_summary)

    def add_remaining_options(self, *names: str, sliders: Sequence[str] = ()) -> None:
        """Add `names`, and every scalar option that has no control yet, to the collapsed section."""
        visible_options = set(self.form.controls)
        self.form.add_options(self.option_rows, *names)
        self.form.add_remaining_options(self.option_rows, sliders)
        self._collapsed_options = [name for name in self.form.controls if name not in visible_options]
        self.option_rows.add_row("Keep layers", self.keep_layers)

    def create_action_button(self, text: str, tooltip: str, action: Action, *, checkable: bool = False) -> QPushButton:
        """Create a button whose `InputError` is shown as the widget's message."""
        handler = partial(self.controller.run_with_error_message, action)
        return create_button(text, tooltip, handler, checkable=checkable)

    def create_new_layer_button(
        self, mask_box: MaskComboBox, name_suffix: str, create_reference: Callable[[], LayerSource]
    ) -> QPushButton:
        tooltip = f"Add an empty Labels layer on the image's grid, to paint the {name_suffix} in."
        return self.create_action_button(
            "New", tooltip, lambda: mask_box.add_empty_layer(name_suffix, create_reference())
        )

    def run(self, *, preview: bool = False) -> None:
        """Start the job. A preview may reuse the current result, and computes the displayed slice first."""

        def start_job() -> None:
            invocation = self.create_invocation()
            compute = self.get_refit_function(invocation) if preview else invocation.evaluate
            self.cancel_warm_up()
            self.controller.run(invocation, compute, preview=preview)

        self.show_message("")
        self.controller.run_with_error_message(start_job)

    def stop(self) -> None:
        """End everything that the widget is doing, because it is being closed."""
        self.cancel_warm_up()
        self.tasks.cancel_and_discard()

    def show_tab(self, tab: QWidget) -> None:
        if self.result is None:
            self.show_only_tab(tab)
        self.tabs.setCurrentWidget(tab)

    def show_quality(self, quality: Quality, success_text: str) -> None:
        if quality.ok:
            self.quality_banner.show_message(success_text, "success")
            return
        lines = ["The quality check failed.", *quality.reasons[:_MAX_DISPLAYED_REASONS]]
        if (omitted_count := len(quality.reasons) - _MAX_DISPLAYED_REASONS) > 0:
            lines.append(f"The saved report lists {omitted_count} more.")
        lines.append(f"Try this: {' '.join(dict.fromkeys(quality.advice))}")
        self.quality_banner.show_message("\n".join(lines), "error")

    def get_state(self) -> dict[str, Any]:
        """Return the options, the names of the input layers and the quality check, as JSON values."""
        return {
            "inputs": self._inputs.get_state(),
            "options": self.form.get_valid_values(),
            "quality": {"text": self.quality_banner.text(), "severity": self.quality_banner.severity},
        }

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Restore what `get_state` returned, once its layers are in the viewer. No run is started."""
        self.controller.discard_result()
        self._inputs.set_state(state["inputs"])
        self.form.set_values_without_signals(state["options"])
        self.quality_banner.show_message(state["quality"]["text"], state["quality"]["severity"])
        self.show_message("")
        self._update_options_summary()

    def copy_script(self) -> None:
        if self.invocation and (clipboard := QApplication.clipboard()):
            clipboard.setText(self.invocation.create_script())
            self.show_message("Copied a script that gives this result.")

    def has_saved_results(self, output_directory: Path) -> bool:
        return has_results(output_directory)

    def save(self, output_directory: Path, *, overwrite: bool = False) -> None:
        if self.invocation is not None and self.result is not None:
            get_result = self.capture_edited_result(self.result)
            writer = create_result_writer(self.invocation, get_result, self.default_suffix, overwrite=overwrite)
            self.controller.write(output_directory, writer)

    def ask_and_write(self, title: str, default_name: str, patterns: str, writer: Callable[[Path], object]) -> None:
        """Ask for a path, and call `writer` with it in the background. `writer` may overwrite the file."""
        if path := dialogs.ask_save_path(self, title, default_name, patterns):
            self.controller.write(path, writer)

    def export_table(self, default_name: str, rows: Sequence[TableRow]) -> None:
        self.ask_and_write(
            "Export the table", default_name, "CSV (*.csv)", lambda path: reports.write_csv(path, rows, overwrite=True)
        )

    def _ask_and_save(self) -> None:
        if output_directory := dialogs.ask_directory(self, "Save the results in"):
            overwrite = self.has_saved_results(output_directory)
            question = "This directory already holds results. Replace them?"
            if not overwrite or dialogs.ask_confirmation(self, "Save results", question):
                self.controller.run_with_error_message(partial(self.save, output_directory, overwrite=overwrite))

    def cancel_warm_up(self) -> None:
        self._warm_up_timer.stop()
        self.warm_up_tasks.cancel()

    def _update_buttons(self) -> None:
        self.cancel_button.setEnabled(self.tasks.is_busy)
        self.set_progress_visible(self.tasks.is_busy)
        for button in (self.copy_button, self.save_button):
            button.setEnabled(self.result is not None)

    def _update_options_summary(self) -> None:
        values = self.form.get_valid_values()
        entries = [entry for name in self._collapsed_inputs if (entry := self._inputs.describe_input(name))]
        entries += [
            f"{get_option_label(name)}: {values[name]}"
            for name in self._collapsed_options
            if values[name] != self.form.parameters[name].default
        ]
        self.options_summary.show_message(f"Also in use — {'; '.join(entries)}" if entries else "")

    def _on_inputs_reset(self, labels: list[str]) -> None:
        self.show_message(f"Reset for the new image: {', '.join(labels)}.")
