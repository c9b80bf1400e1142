"""A table of the regions of a Labels layer, which follows painting."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari import Viewer
from napari.layers import Image as ImageLayer
from napari.layers import Labels
from qtpy.QtWidgets import QAbstractItemView, QLineEdit, QVBoxLayout, QWidget

from ...core.affines import FloatArray, apply_affine
from ...core.blocks.arrays import is_lazy
from ...core.errors import InputError
from ...reports.tables import write_csv
from ..components import dialogs
from ..components.controls import FormRows, MessageLabel, create_button, create_row, set_tooltip
from ..components.label_edits import LabelEditWatcher
from ..components.layer_boxes import LayerComboBox
from ..components.tables import Table
from ..components.task_timer import create_task_runner
from ..jobs.errors import describe_error
from ..layers.geometry import TRANSFORM_EVENTS
from ..layers.legends import get_displayed_colors, rename_label
from ..layers.setup import setup_viewer
from ..layers.sources import LayerSource
from ..layers.view import ViewState
from .regions import create_headers, find_region_voxel, measure_table

_MEASURING = "Measuring"
_INPUT_EVENTS = {"data", "features", *TRANSFORM_EVENTS}
_MAX_AUTOMATIC_LAZY_VOXELS = 2**25
"""Measuring a lazy layer reads all of it, so a larger one waits for the button."""


class MeasurementPanel(QWidget):
    def __init__(self, viewer: Viewer) -> None:
        super().__init__()
        setup_viewer(viewer)
        self._viewer = viewer
        self._source: LayerSource | None = None
        self._is_stopped = False
        self.tasks = create_task_runner(self)
        self.tasks.failed.connect(self._on_error)
        self.labels = LayerComboBox(viewer, (Labels,), "The regions to measure.")
        self.image = LayerComboBox(
            viewer, (ImageLayer,), "Adds the intensities in each region. It may have another grid.", none_text="none"
        )
        self.reference = LayerComboBox(
            viewer, (Labels,), "Adds Dice and surface distances between equal labels.", none_text="none"
        )
        self._inputs = {"labels": self.labels, "image": self.image, "reference": self.reference}
        self.table = Table("One row for each label. Click one to go to its region.")
        self.table.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.table.row_clicked.connect(self.go_to_row)
        self.name_edit = QLineEdit()
        self.name_edit.setPlaceholderText("click a row")
        self.name_edit.returnPressed.connect(self._rename_region)
        set_tooltip(self.name_edit, "The name of the selected region. It is saved with the layer.")
        self._selected_row: Mapping[str, Any] | None = None
        self.message = MessageLabel()

        inputs = FormRows()
        inputs.add_row("Labels", self.labels)
        inputs.add_row("Image", self.image)
        inputs.add_row("Compare with", self.reference)
        naming = FormRows()
        naming.add_row("Name", self.name_edit, create_button("Rename", "Rename the region.", self._rename_region))
        self.measure_button = create_button("Measure", "Measure now. Large lazy layers wait for this.", self.measure)
        self.export_button = create_button("Export CSV", "Save the table at full precision.", self._ask_and_export)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(4)
        for widget in (inputs, self.table, naming, create_row(self.measure_button, self.export_button), self.message):
            layout.addWidget(widget, stretch=int(widget is self.table))

        self._edit_watcher = LabelEditWatcher(viewer, self)
        self._edit_watcher.edited.connect(self._measure_if_small)
        viewer.layers.events.connect(self._on_layer_event)
        for box in self._inputs.values():
            box.changed.connect(self._on_inputs_changed)
        self._on_inputs_changed()

    def stop(self) -> None:
        self._is_stopped = True
        self._edit_watcher.watch([])
        self._viewer.layers.events.disconnect(self)
        self.tasks.cancel_and_discard()

    def get_state(self) -> dict[str, Any]:
        return {"inputs": {name: box.get_state() for name, box in self._inputs.items()}}

    def set_state(self, state: Mapping[str, Any]) -> None:
        for name, box in self._inputs.items():
            box.set_state(state["inputs"][name])

    def measure(self) -> None:
        """Update the table in the background."""
        try:
            source = self.labels.create_source("Labels layer")
            others = [None if box.layer is None else LayerSource(box.layer) for box in (self.image, self.reference)]
        except InputError as error:
            self._on_error(error)
            return

        def compute_rows() -> list[dict[str, Any]]:
            image, reference = (None if other is None else other.value() for other in others)
            return measure_table(source.value(), image, reference)

        self.export_button.setEnabled(False)  # the table is stale until the task ends
        self.tasks.submit(_MEASURING, compute_rows, partial(self._show_rows, source))

    def go_to_row(self, row_index: int) -> None:
        """Select the label of a row for painting, and center the view on its region."""
        source = self._source
        if source is None:
            return
        row = self._selected_row = self.table.rows[row_index]
        self.table.selectRow(row_index)
        self.name_edit.setText(row["name"] or "")
        if not row["voxel_count"]:
            return
        source.layer.selected_label = row["label"]
        leading_index = [row.get("frame", 0)] * len(source.geometry.axes)
        centroid = [row[f"centroid_{axis}"] for axis in "zyx"[-source.geometry.ndim :]]

        def find_voxel() -> FloatArray | None:
            labels = source.value()
            while labels.axes:
                labels = labels.frame(row.get("frame", 0) if labels.shape[0] > 1 else 0)
            index = find_region_voxel(labels, row["label"], centroid)
            return None if index is None else np.array([*leading_index, *index[list(source.geometry.order)]])

        self.tasks.submit("Finding the region", find_voxel, partial(self._center_view, source))

    def export_csv(self, path: Path, *, overwrite: bool = False) -> None:
        try:
            write_csv(path, self.table.rows, overwrite=overwrite)
        except (InputError, OSError) as error:
            self.message.show_message(describe_error(error), "error")
        else:
            self.message.show_message(f"Saved {path.name}.", "success")

    def _ask_and_export(self) -> None:
        if path := dialogs.ask_save_path(self, "Export CSV", "regions.csv", "CSV (*.csv)"):
            self.export_csv(path, overwrite=True)

    def _on_inputs_changed(self) -> None:
        if self._is_stopped:
            return
        layers = {box.layer for box in (self.labels, self.reference) if box.layer is not None}
        self._edit_watcher.watch(layer for layer in layers if isinstance(layer.data, np.ndarray))  # paintable
        self._selected_row = None
        self.name_edit.clear()
        self._clear_table()
        self._measure_if_small()

    def _on_layer_event(self, event: Any) -> None:
        if event.type in _INPUT_EVENTS and any(event.sources[0] is box.layer for box in self._inputs.values()):
            self._measure_if_small()

    def _measure_if_small(self) -> None:
        layers = [box.layer for box in self._inputs.values() if box.layer is not None]
        arrays = [layer.data[0] if layer.multiscale else layer.data for layer in layers]
        if self.labels.layer is None:
            self.message.show_message("There is no Labels layer. Open, paint or compute one.")
        elif not any(is_lazy(array) and np.prod(array.shape) > _MAX_AUTOMATIC_LAZY_VOXELS for array in arrays):
            self.measure()
        else:
            self._clear_table()
            self.message.show_message("Press Measure: this reads all of a large layer.")

    def _clear_table(self) -> None:
        self.tasks.cancel_and_discard()
        self._source = None
        self.table.set_rows([])
        self.export_button.setEnabled(False)

    def _on_error(self, error: Exception) -> None:
        self._source = None
        self.table.set_rows([])
        self.message.show_message(describe_error(error), "error")

    def _show_rows(self, source: LayerSource, rows: list[dict[str, Any]]) -> None:
        self._source = source
        colors = get_displayed_colors(source.layer, [row["label"] for row in rows])
        _, unit = source.geometry.get_spatial_affine()
        headers = create_headers(list(rows[0]) if rows else [], unit, source.geometry.ndim)
        self.table.set_rows(rows, [[round(255 * component) for component in color] for color in colors], headers)
        for row_index, row in enumerate(rows):
            if self._selected_row and all(row.get(key) == self._selected_row.get(key) for key in ("frame", "label")):
                self.table.selectRow(row_index)
        self.export_button.setEnabled(bool(rows))
        self.message.show_message("" if rows else f"'{source.layer.name}' has no region yet.")

    def _center_view(self, source: LayerSource, index: FloatArray | None) -> None:
        if index is not None and source.layer in self._viewer.layers:
            dims = self._viewer.dims
            index_to_canvas = ViewState.from_viewer(self._viewer).compute_index_to_canvas(source.geometry)
            point = apply_affine(index_to_canvas, index)
            # Strokes on an oblique layer look whole only in the plane that they were painted in: a slider's step.
            starts, _, steps = np.transpose(dims.range[-len(point) :])
            slider_point = starts + steps * np.rint((point - starts) / steps)
            if np.array_equal(np.rint(apply_affine(np.linalg.inv(index_to_canvas), slider_point)), index):
                point = slider_point
            dims.set_point(range(dims.ndim - len(point), dims.ndim), point.tolist())
            self._viewer.scene.camera.center = [dims.point[axis] for axis in dims.displayed]

    def _rename_region(self) -> None:
        name = self.name_edit.text().strip()
        if self._selected_row is None or self.labels.layer is None or not name:
            self.message.show_message("Click a row, and type the new name of its region.", "error")
        else:
            rename_label(self.labels.layer, self._selected_row["label"], name)
