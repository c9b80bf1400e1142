"""The base class of the widgets whose classes can be painted, with a table of volumes that follows."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Protocol, Self

from napari import Viewer
from qtpy.QtWidgets import QWidget

from ...core.image import Image
from ..components.controls import create_column
from ..components.label_edits import LabelEditWatcher
from ..components.panel import JobPanel
from ..components.tables import TableRow
from ..jobs.edits import capture_label_edits
from ..jobs.invocation import JobInvocation
from ..jobs.warm_up import warm_up_tissue
from .volumes import VolumesTab


class EditableResult(Protocol):
    @property
    def labels(self) -> Image: ...

    def with_labels(self, labels: Image) -> Self: ...


class VolumesPanel[Result: EditableResult](JobPanel[Result]):
    """Measures and saves a result with the user's edits of the layer whose output name is `classes_name`."""

    def __init__(self, viewer: Viewer, job: Callable[..., Result], classes_name: str, table_file_name: str) -> None:
        super().__init__(viewer, job, warm_up_tissue)
        self.volumes_tab = VolumesTab(self._measure_volumes, partial(self.export_table, table_file_name))
        self._classes_name = classes_name
        self._edit_watcher = LabelEditWatcher(viewer, self)
        self._edit_watcher.edited.connect(self._update_volumes)

    def compute_volume_rows(self, result: Result) -> Sequence[TableRow]:
        """Return the rows of the table. This runs off the main thread."""
        raise NotImplementedError

    def add_volumes_tab(self, title: str, *view_controls: QWidget) -> None:
        self._volumes_page = create_column(*view_controls, self.volumes_tab.widget)
        self.tabs.addTab(self._volumes_page, title)

    def capture_edited_result(self, result: Result) -> Callable[[], Result]:
        if (layer := self.controller.find_published_layer(self._classes_name)) is None:
            return lambda: result
        get_edited_labels = capture_label_edits(layer, result.labels)
        return lambda: result if (labels := get_edited_labels()) is None else result.with_labels(labels)

    def show_result(self, invocation: JobInvocation[Result], result: Result) -> None:
        super().show_result(invocation, result)
        self.volumes_tab.clear()

    def clear_result(self) -> None:
        super().clear_result()
        self._edit_watcher.watch([])
        self.volumes_tab.clear()

    def on_layers_updated(self) -> None:
        self._edit_watcher.watch(self.controller.find_result_layers(self._classes_name))
        if not self.volumes_tab.table.rows:
            self._update_volumes()

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"volumes": self.volumes_tab.get_state()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        if state["volumes"]:
            self.volumes_tab.set_state(state["volumes"])
            self.show_tab(self._volumes_page)

    def _update_volumes(self) -> None:
        # Measuring a lazy image reads all of it, so that waits for the button.
        if self.result is not None and not self.result.labels.lazy:
            self._measure_volumes()

    def _measure_volumes(self) -> None:
        if (result := self.result) is None:
            return
        get_edited_result = self.capture_edited_result(result)

        def measure_volumes() -> Callable[[], None]:
            edited = get_edited_result()
            rows = self.compute_volume_rows(edited)
            return partial(self.volumes_tab.show_rows, rows, edited.labels.legend, is_edited=edited is not result)

        self.tasks.submit("Measuring volumes", measure_volumes, lambda show_rows: show_rows())
