"""The widget for registration."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from napari import Viewer
from napari.layers import Image as ImageLayer
from napari.layers import Layer, Points
from qtpy.QtCore import QTimer

from ...core.errors import InputError
from ...registration import Registration, register
from ..components.controls import create_button, create_checkbox, create_column, create_grid, create_row, create_spacer
from ..components.layer_boxes import FirstAxisComboBox, LayerComboBox, MaskComboBox
from ..components.panel import JobPanel
from ..components.tables import Table, TableRow
from ..jobs.invocation import JobInvocation
from ..jobs.warm_up import warm_up_registration
from ..layers.geometry import TRANSFORMS_KEY, LayerGeometry
from ..layers.results import LayerRequest
from ..layers.sources import LayerSource
from ..layers.view import ViewState
from . import outputs
from .figures import ConvergencePlots, MotionPlot
from .landmarks import LandmarkPicker, LandmarksArgument
from .transform_controls import TransformControls

_SIDES = ("fixed", "moving")
_FLICKER_INTERVAL_MS = 450
_COMPARISON_TOOLTIPS = {
    "Colors": "The fixed image in magenta and the registered one in green. What matches is gray.",
    "Checkerboard": "Alternating squares of the two images. Outlines should continue across the squares.",
    "Edges": "The edges of the fixed image over the registered one.",
    "Flicker": "Alternate between the two images. Nothing should move.",
}
_OVERLAY_TOOLTIPS = {
    "Coverage": "Where the moving image has data. Elsewhere the registered image holds the fill value.",
    "Mismatch": "Red where the registered images match poorly.",
    "Warped grid": "A regular grid, warped by the deformation.",
    "Jacobian": "Red where the moving image is larger, and blue where it is smaller.",
}


class RegistrationPanel(JobPanel[Registration]):
    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer, register, warm_up_registration)
        self._landmark_picker: LandmarkPicker | None = None
        self._flicker_timer = QTimer(self)
        self._flicker_timer.setInterval(_FLICKER_INTERVAL_MS)
        self._flicker_timer.timeout.connect(self._toggle_flicker_layer)
        self._add_inputs()
        self._add_tabs()
        viewer.dims.events.order.connect(self.controller.synchronize_layers)

    def _add_inputs(self) -> None:
        viewer = self.viewer
        get_help = self.form.get_help
        self.fixed_box = LayerComboBox(viewer, (ImageLayer,), get_help("fixed"), prefer_oldest=True)
        self.moving_box = LayerComboBox(viewer, (ImageLayer,), get_help("moving"), distinct_from=self.fixed_box)
        self._image_boxes = {"fixed": self.fixed_box, "moving": self.moving_box}
        self.mask_boxes = {side: MaskComboBox(viewer, get_help(f"{side}_mask"), "none") for side in _SIDES}
        self.landmark_boxes = {
            side: LayerComboBox(viewer, (Points,), get_help(f"{side}_landmarks"), none_text="none") for side in _SIDES
        }
        self.first_axis_box = FirstAxisComboBox()
        self.transform_controls = TransformControls(self, self.fixed_box, self.moving_box, self.first_axis_box)
        tooltip = "Click corresponding features in the two images alternately, to initialize the registration."
        self.pick_button = self.create_action_button("Pick landmarks", tooltip, self._toggle_picker, checkable=True)

        for side, image_box in self._image_boxes.items():
            self.add_input(side, side.capitalize(), image_box)
            image_box.changed.connect(self._close_picker)
        self.form.add_options(self.input_rows, "model")
        for side, mask_box in self.mask_boxes.items():
            new_button = self.create_new_layer_button(mask_box, "mask", partial(self._create_source, side))
            label = f"{side.capitalize()} mask"
            self.add_input(
                f"{side}_mask", label, mask_box, new_button, parents=[self._image_boxes[side]], collapsed=True
            )
        add_pair_input = partial(self.add_input, parents=[self.fixed_box, self.moving_box], collapsed=True)
        for side, landmark_box in self.landmark_boxes.items():
            add_pair_input(f"{side}_landmarks", f"{side.capitalize()} points", landmark_box)
        self.option_rows.add_row("", self.pick_button)
        controls = self.transform_controls
        add_pair_input("initial", "Initial transform", controls.initial_checkbox, controls.load_button)
        self.add_input("first_axis", "First axis", self.first_axis_box, parents=[self.moving_box], collapsed=True)
        self.add_remaining_options()

    def _add_tabs(self) -> None:
        self.comparison_buttons = {
            name: create_button(name, tooltip, partial(self._select_comparison, name), checkable=True)
            for name, tooltip in _COMPARISON_TOOLTIPS.items()
        }
        self.overlay_checkboxes = {
            name: create_checkbox(name, tooltip, self.controller.synchronize_layers)
            for name, tooltip in _OVERLAY_TOOLTIPS.items()
        }
        self.convergence_plots = ConvergencePlots(self.viewer)
        self.motion_plot = MotionPlot(self.viewer)
        self.motion_table = Table("The shift and rotation of the foreground's center in each frame.")
        export_button = create_button(
            "Export CSV…", "Save this table.", lambda: self.export_table("motion.csv", self.motion_table.rows)
        )
        check_tab = create_column(
            create_row(*self.comparison_buttons.values()),
            create_grid(self.overlay_checkboxes.values(), column_count=2),
            self.convergence_plots.widget,
            create_spacer(),
        )
        self.tabs.addTab(check_tab, "Check")
        self.tabs.addTab(create_column(self.motion_plot, self.motion_table, export_button), "Motion")
        self.tabs.addTab(self.transform_controls.widget, "Transform")
        self._show_stored_transforms()

    def create_invocation(self) -> JobInvocation[Registration]:
        self._close_picker()
        sources = {side: self._create_source(side) for side in _SIDES}
        fixed, moving = sources.values()
        if fixed.layer is moving.layer and "time" not in moving.geometry.axes:
            raise InputError(
                f"'{fixed.name}' is both the fixed and the moving image; select a second image, or, for a time "
                "series, set First axis to time under More options."
            )
        arguments: dict[str, Any] = {**sources, "initial": self.transform_controls.initial_checkbox.create_argument()}
        for side, source in sources.items():
            arguments[f"{side}_mask"] = self.mask_boxes[side].create_argument(source)
            points_layer = self.landmark_boxes[side].layer
            has_points = points_layer is not None and len(points_layer.data)
            arguments[f"{side}_landmarks"] = LandmarksArgument(points_layer, source) if has_points else None
        return JobInvocation(register, [moving, fixed], arguments | self.form.get_values())

    def create_layer_requests(
        self, invocation: JobInvocation[Registration], result: Registration
    ) -> list[LayerRequest]:
        controls = {**self.comparison_buttons, **self.overlay_checkboxes}
        overlay_names = [name for name, control in controls.items() if control.isChecked()]
        view_state = ViewState.from_viewer(self.viewer)
        return outputs.create_registration_requests(invocation, result, view_state, overlay_names)

    def show_result(self, invocation: JobInvocation[Registration], result: Registration) -> None:
        super().show_result(invocation, result)
        subject = f"all {len(result.transforms)} frames" if result.is_series else "the images"
        self.show_quality(result.quality, f"The quality check passed: {subject} are aligned.")
        self.overlay_checkboxes["Mismatch"].setVisible(not result.is_series)
        for name in ("Warped grid", "Jacobian"):
            self.overlay_checkboxes[name].setVisible(outputs.has_deformation(result))
        self.convergence_plots.show_frame(result.frame(result.worst_frame))
        self._show_motion(result.motion)
        for layer in self.controller.find_result_layers(outputs.REGISTERED):
            self.transform_controls.attach_transforms(layer, result.transforms)

    def clear_result(self) -> None:
        super().clear_result()
        self._flicker_timer.stop()
        self._show_motion([])
        self._show_stored_transforms()

    def on_layers_updated(self) -> None:
        if self.controller.find_result_layers(outputs.FLICKER):
            self._flicker_timer.start()
        else:
            self._flicker_timer.stop()

    def stop(self) -> None:
        super().stop()
        self._flicker_timer.stop()
        self._close_picker()

    def get_state(self) -> dict[str, Any]:
        return super().get_state() | {"motion": list(self.motion_table.rows)}

    def set_state(self, state: Mapping[str, Any]) -> None:
        super().set_state(state)
        self._show_motion(state["motion"])

    def _create_source(self, side: str) -> LayerSource:
        image_box = self._image_boxes[side]
        layer = image_box.layer
        axes = self.first_axis_box.get_axes(layer)
        if axes is None and self.fixed_box.layer is self.moving_box.layer and _may_be_time_series(layer):
            axes = ("time",)
        return image_box.create_source(f"{side} image", axes)

    def _show_motion(self, rows: Sequence[TableRow]) -> None:
        self.motion_plot.show_rows(rows)
        self.motion_table.set_rows(rows)

    def _show_stored_transforms(self) -> None:
        """Offer the transforms of layers that an earlier widget registered, or that a scene restored."""
        if registered_layers := [layer for layer in self.viewer.layers if TRANSFORMS_KEY in layer.metadata]:
            layer = registered_layers[-1]
            self.transform_controls.attach_transforms(layer, layer.metadata[TRANSFORMS_KEY])
            self.show_tab(self.transform_controls.widget)

    def _select_comparison(self, selected_name: str) -> None:
        for name, button in self.comparison_buttons.items():
            button.setChecked(name == selected_name and button.isChecked())
        self.controller.synchronize_layers()

    def _toggle_flicker_layer(self) -> None:
        for layer in self.controller.find_result_layers(outputs.FLICKER):
            layer.opacity = float(layer.opacity < 0.5)  # unlike changing `visible`, this computes no slice

    def _toggle_picker(self) -> None:
        if self._landmark_picker is not None:
            self._close_picker()
            return
        self.pick_button.setChecked(False)
        sources = [self._create_source(side) for side in _SIDES]
        point_layers = [box.layer for box in self.landmark_boxes.values()]
        self._landmark_picker = LandmarkPicker(self.viewer, sources, point_layers, self.show_message)
        self.pick_button.setChecked(True)
        for box, layer in zip(self.landmark_boxes.values(), self._landmark_picker.point_layers, strict=True):
            box.layer = layer

    def _close_picker(self) -> None:
        if self._landmark_picker is not None:
            self._landmark_picker.close()
            self._landmark_picker = None
            self.pick_button.setChecked(False)
            self.show_message("")


def _may_be_time_series(layer: Layer | None) -> bool:
    """Whether a layer has three axes that are only assumed to be spatial, since they have no length unit."""
    if layer is None or layer.ndim != 3:
        return False
    geometry = LayerGeometry.from_layer(layer)
    return not geometry.axes and geometry.get_spatial_affine()[1] is None
