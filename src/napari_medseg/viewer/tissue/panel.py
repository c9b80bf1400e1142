"""The widget for tissue classification."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from napari import Viewer
from napari.layers import Image as ImageLayer
from napari.layers import Labels

from ...pipelines import AtlasSegmentation, align_channels, segment
from ...tissue import Segmentation
from ..components.controls import (
    FormRows,
    create_button,
    create_checkbox,
    create_column,
    create_combo_box,
    create_grid,
    create_spacer,
)
from ..components.layer_boxes import FirstAxisComboBox, LayerComboBox, MaskComboBox, MultiLayerComboBox
from ..components.tables import TableRow
from ..jobs.invocation import ArgumentList, CallArgument, JobInvocation, LayerArgument, combine_arguments
from ..layers.results import LayerRequest
from ..layers.sources import LayerSource
from . import outputs
from .atlas_inputs import AtlasInputs
from .figures import ConvergenceTab, HistogramPlot
from .volumes_panel import VolumesPanel


class TissuePanel(VolumesPanel[Segmentation]):
    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer, segment, outputs.CLASSES, "volumes.csv")
        self._add_inputs()
        self._add_tabs()

    def _add_inputs(self) -> None:
        viewer = self.viewer
        form = self.form
        self.image_box = LayerComboBox(viewer, (ImageLayer,), "The image to correct and classify.")
        self.mask_box = MaskComboBox(viewer, form.get_help("mask"), "automatic")
        self.seeds_box = MaskComboBox(viewer, form.get_help("seeds"), "none", (Labels,))
        tooltip = "Images of other contrasts, which share the classes. One on another grid is registered first."
        self.channels_box = MultiLayerComboBox(viewer, tooltip, self.image_box)
        self.first_axis_box = FirstAxisComboBox()
        self.atlas_inputs = AtlasInputs(viewer, form.get_help("atlas"))
        self.live_preview = create_checkbox("", "After a run, apply every change of an option at once.", checked=True)

        add_dependent_input = partial(self.add_input, parents=[self.image_box])
        self.add_input("image", "Image", self.image_box)
        new_mask_button = self.create_new_layer_button(self.mask_box, "mask", self._create_source)
        add_dependent_input("mask", "Mask", self.mask_box, new_mask_button)
        form.add_options(self.input_rows, "classes", sliders=["classes"])
        add_dependent_input("channels", "Channels", self.channels_box, collapsed=True)
        self.atlas_inputs.add_rows(self, self.image_box)
        new_seeds_button = self.create_new_layer_button(self.seeds_box, "seeds", self._create_source)
        add_dependent_input("seeds", "Seeds", self.seeds_box, new_seeds_button, collapsed=True)
        add_dependent_input("first_axis", "First axis", self.first_axis_box, collapsed=True)
        self.add_remaining_options(sliders=["stiffness", "fuzziness", "smoothing"])
        self.option_rows.add_row("Live preview", self.live_preview)
        form.controls["neighborhood"].step = 2
        form.changed.connect(self._on_option_changed)
        self.atlas_inputs.atlas_box.changed.connect(self._on_option_changed)

    def _add_tabs(self) -> None:
        synchronize = self.controller.synchronize_layers
        tooltip = "Switch between the input and the corrected image."
        self.show_input_button = create_button("Show before", tooltip, self._apply_before_after, checkable=True)
        self.class_style_box = create_combo_box(
            ["filled", "contours", "hidden"], "How the classes are drawn.", self._apply_class_style
        )
        self.output_checkboxes = {
            outputs.MASK: create_checkbox("Mask", "Add the mask of the brain or the foreground.", synchronize),
            outputs.BIAS_FIELD: create_checkbox(
                "Bias field", "Show the bias field: blue is below 1, and red above.", self._apply_bias_visibility
            ),
            outputs.MEMBERSHIPS: create_checkbox("Memberships", "Add each voxel's class memberships.", synchronize),
            outputs.QUANTIZED: create_checkbox("Quantized", "Add each voxel as its class center.", synchronize),
            outputs.ATLAS_SPACE: create_checkbox(
                "Atlas space", "Add the corrected image and the classes on the grid of the atlas.", synchronize
            ),
        }
        self.histogram_plot = HistogramPlot(self.viewer)
        self.convergence_tab = ConvergenceTab(self.viewer)
        style_rows = FormRows()
        style_rows.add_row("Draw as", self.class_style_box, self.show_input_button)
        checkbox_grid = create_grid(self.output_checkboxes.values(), column_count=3)
        self.add_volumes_tab("Classes", style_rows, checkbox_grid)
        self.tabs.addTab(create_column(self.histogram_plot, create_spacer()), "Histogram")
        self.tabs.addTab(self.convergence_tab.widget, "Convergence")

    def create_invocation(self) -> JobInvocation[Segmentation]:
        source = self._create_source()
        channels = [LayerSource(layer, self.first_axis_box.get_axes(layer)) for layer in self.channels_box.layers]
        arguments = {
            "image": _combine_channels([source, *channels]),
            "mask": self.mask_box.create_argument(source),
            "seeds": self.seeds_box.create_argument(source),
            **self.atlas_inputs.create_arguments(),
        }
        return JobInvocation(segment, [source, *channels], arguments | self.form.get_values())

    def get_refit_function(self, invocation: JobInvocation[Segmentation]) -> Callable[[], Segmentation]:
        previous = self.invocation
        result = self.result
        if result is None or previous is None or not previous.is_current() or previous.layers != invocation.layers:
            return invocation.evaluate
        if previous.sources[0].geometry.axes != invocation.sources[0].geometry.axes or invocation.arguments["seeds"]:
            return invocation.evaluate
        if _describe_atlas(previous) != _describe_atlas(invocation):
            return invocation.evaluate
        options = self.form.get_values()

        def refit_result() -> Segmentation:
            if mask_argument := invocation.arguments["mask"]:
                mask = mask_argument.value()  # it may have been painted since the previous run
                if result.input_mask is None or mask.lazy or not np.array_equal(mask, result.input_mask):
                    return invocation.evaluate()
            return result.refit(**options)

        return refit_result

    def create_layer_requests(
        self, invocation: JobInvocation[Segmentation], result: Segmentation
    ) -> list[LayerRequest]:
        enabled_outputs = [name for name, checkbox in self.output_checkboxes.items() if checkbox.isChecked()]
        return outputs.create_segmentation_requests(invocation.sources, result, enabled_outputs)

    def show_result(self, invocation: JobInvocation[Segmentation], result: Segmentation) -> None:
        super().show_result(invocation, result)
        for name in ("stiffness", "smoothing"):
            if (estimate := getattr(result, name)) is not None:
                self.form.controls[name].show_estimate(estimate)
        has_atlas = isinstance(result, AtlasSegmentation)
        method = "with the atlas" if has_atlas else "without an atlas"
        self.show_quality(result.quality, f"Classified {method}; quality check passed.")
        self.output_checkboxes[outputs.ATLAS_SPACE].setEnabled(has_atlas)
        self.histogram_plot.show_result(result)
        self.convergence_tab.show_result(result)
        for control in (self.show_input_button, self.output_checkboxes[outputs.BIAS_FIELD]):
            control.setEnabled(result.stiffness is not None)
        self._apply_class_style()

    def on_layers_updated(self) -> None:
        self._apply_before_after()
        super().on_layers_updated()

    def compute_volume_rows(self, result: Segmentation) -> Sequence[TableRow]:
        return result.volumes

    def _create_source(self) -> LayerSource:
        return self.image_box.create_source("image", self.first_axis_box.get_axes(self.image_box.layer))

    def _on_option_changed(self) -> None:
        has_result = self.invocation is not None and self.invocation.source_layers[0] is self.image_box.layer
        if has_result and self.live_preview.isChecked():
            self.run(preview=True)

    def _apply_before_after(self) -> None:
        shows_input = self.show_input_button.isChecked()
        for layer in self.controller.find_result_layers(outputs.CORRECTED):
            layer.visible = not shows_input
        self.show_input_button.setText("Show after" if shows_input else "Show before")

    def _apply_bias_visibility(self) -> None:
        for layer in self.controller.find_result_layers(outputs.BIAS_FIELD):
            layer.visible = self.output_checkboxes[outputs.BIAS_FIELD].isChecked()

    def _apply_class_style(self) -> None:
        style = self.class_style_box.currentText()
        for layer in self.controller.find_result_layers(outputs.CLASSES):
            layer.visible = style != "hidden"
            if (contour := int(style == "contours")) != layer.contour:
                layer.contour = contour
                layer.opacity = 1.0 if contour else outputs.CLASSES_OPACITY


def _combine_channels(sources: Sequence[LayerSource]) -> LayerArgument:
    if all(sources[0].value().shares_grid(source.value()) for source in sources[1:]):
        return combine_arguments(sources)
    return CallArgument(align_channels, [ArgumentList(sources)])


def _describe_atlas(invocation: JobInvocation[Segmentation]) -> list[object]:
    options = invocation.get_report_options()
    return [options["atlas"], options.get("priors")]
