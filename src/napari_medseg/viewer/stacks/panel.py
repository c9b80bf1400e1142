"""The widget for stack classification."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from napari import Viewer
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Points

from ... import io
from ...core.errors import InputError
from ...core.image import Axis, Image
from ...stacks import Classification, classify, extract_crops, paint_classes
from ..components.controls import create_column, create_row
from ..components.layer_boxes import ChoiceComboBox, LayerComboBox, MaskComboBox, MultiLayerComboBox
from ..components.panel import JobPanel
from ..jobs.invocation import CallArgument, JobInvocation, combine_arguments
from ..jobs.warm_up import warm_up_stacks
from ..layers.display import LayerData, add_layer, as_lazy_image, create_layer_data
from ..layers.geometry import LayerGeometry
from ..layers.results import LayerRequest
from ..layers.sources import LayerSource
from ..layers.view import ViewState
from .analysis_tabs import EigenimagesTab, ScatterTab, VarianceTab
from .canvas import show_stack_image
from .class_browser import ClassBrowser
from .dendrogram import Dendrogram
from .objects import LabelObjects, ObjectMarker, PointObjects

_DEFAULT_CLASS_COUNT = 10
_CLASSES = "classes"
_CUT_OPTIONS = ("classes", "refine", "outliers")
"""The options that can be changed on a finished result."""


class StacksPanel(JobPanel[Classification]):
    default_suffix = ".tif"

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer, classify, warm_up_stacks)
        self.object_marker = ObjectMarker(viewer)
        self._add_inputs()
        self._add_tabs()

    def _add_inputs(self) -> None:
        form = self.form
        self.stack_box = LayerComboBox(self.viewer, (ImageLayer,), "A stack of images, or an image with objects in it.")
        tooltip = "Labels or points that mark objects in the image. Each is cropped, classified and painted."
        self.objects_box = LayerComboBox(self.viewer, (Labels, Points), tooltip, none_text="none")
        tooltip = "Other layers that are channels of the image with the objects."
        self.channels_box = MultiLayerComboBox(self.viewer, tooltip, self.stack_box)
        tooltip = "Whether the layer has a channel axis: the second of a stack, or the first of an image with objects."
        self.channel_axis_box = ChoiceComboBox(["auto", "yes"], tooltip)
        self.mask_box = MaskComboBox(self.viewer, form.get_help("mask"), "none")
        add_dependent_input = partial(self.add_input, parents=[self.stack_box])
        self.add_input("stack", "Images", self.stack_box)
        add_dependent_input("objects", "Objects", self.objects_box)
        form.add_options(self.input_rows, "classes", "align")
        form.set_values_without_signals({"classes": _DEFAULT_CLASS_COUNT})
        new_mask_button = self.create_new_layer_button(self.mask_box, "mask", self._create_source)
        add_dependent_input("mask", "Mask", self.mask_box, new_mask_button, collapsed=True)
        add_dependent_input("channels", "Channels", self.channels_box, collapsed=True)
        add_dependent_input("channel_axis", "Channel axis", self.channel_axis_box, collapsed=True)
        self.add_remaining_options("components")
        form.changed.connect(self._on_option_changed)

    def _add_tabs(self) -> None:
        create_button = self.create_action_button
        self.dendrogram = Dendrogram(self.viewer)
        self.browser = ClassBrowser(self.viewer, self.tasks)
        self.eigenimages_tab = EigenimagesTab(self.viewer)
        self.scatter_tab = ScatterTab(self.viewer, self.tasks)
        self.variance_tab = VarianceTab(self.viewer, self.tasks, self.controller.synchronize_layers)
        tooltip = "Align the images again for the current number of classes, which improves a finer cut."
        self.refine_button = create_button("Refine cut", tooltip, self._refine_cut)
        tooltip = "Make a stack of the selected images, and classify it."
        self.rerun_button = create_button("Keep and run again", tooltip, partial(self._keep_selection, run_again=True))
        tooltip = "Add the selected images as a new layer."
        self.keep_button = create_button("Keep as stack", tooltip, partial(self._keep_selection, run_again=False))
        self.star_button = create_button("Save STAR…", "Write the selected images for RELION.", self._ask_and_save_star)

        self.dendrogram.class_count_changed.connect(partial(setattr, self.form.controls["classes"], "value"))
        self.eigenimages_tab.components_changed.connect(self._on_cut_changed)
        self.browser.image_clicked.connect(self.show_image)
        self.scatter_tab.plot.image_clicked.connect(self.show_image)
        tree_row = create_row(self.dendrogram, self.refine_button)
        tree_row.setMaximumHeight(self.dendrogram.maximumHeight())
        classes_tab = create_column(
            tree_row,
            self.browser.widget,
            create_row(self.rerun_button, self.keep_button, self.star_button),
        )
        self.tabs.addTab(classes_tab, "Classes")
        self.tabs.addTab(self.eigenimages_tab.widget, "Eigenimages")
        self.tabs.addTab(self.scatter_tab.widget, "Scatter")
        self.tabs.addTab(self.variance_tab.widget, "Variance")

    def create_invocation(self) -> JobInvocation[Classification]:
        source = self._create_source()
        channels = [LayerSource(layer) for layer in self.channels_box.layers]
        arguments = {"stack": source, "mask": self.mask_box.create_argument(source)}
        if (layer := self.objects_box.layer) is not None:
            objects = PointObjects(layer, source) if isinstance(layer, Points) else LabelObjects(layer)
            arguments["stack"] = CallArgument(extract_crops, [combine_arguments([source, *channels]), objects])
        elif channels:
            raise InputError("Channels are for an image with objects; select the objects, or uncheck the channels.")
        return JobInvocation(classify, [source], arguments | self.form.get_values())

    def capture_edited_result(self, result: Classification) -> Callable[[], Classification]:
        if not self.browser.shows_averages_of(result):
            return lambda: result
        return partial(result.with_accepted, self.browser.selection.mask)

    def create_layer_requests(
        self, invocation: JobInvocation[Classification], result: Classification
    ) -> list[LayerRequest]:
        source = invocation.sources[0]
        if objects := _get_objects(invocation):

            def paint_objects() -> tuple[Image, dict[str, Any]]:
                return paint_classes(objects.value(), result.labels, like=source.value()), {"opacity": 0.6}

            return [LayerRequest(source.layer, _CLASSES, source.geometry, result, paint_objects)]
        requests = []

        def add_request(
            name: str, cache_key: object, create: Callable[[], Image], *, slow: bool = False, **style: Any
        ) -> None:
            requests.append(
                LayerRequest(source.layer, name, source.geometry, cache_key, lambda: (create(), style), slow)
            )

        add_request("eigenimages", result.model, lambda: result.eigenimages, visible=False)
        if result.poses is not None:
            add_request("aligned", result.model, lambda: as_lazy_image(result.aligned), visible=False)
        add_request("class averages", result, lambda: result.averages, slow=True, visible=False)
        if self.variance_tab.images_checkbox.isChecked():
            add_request("class variances", result, lambda: result.variances, slow=True)
        add_request(_CLASSES, result, lambda: as_lazy_image(result.label_image), opacity=0.25)
        return requests

    def show_result(self, invocation: JobInvocation[Classification], result: Classification) -> None:
        super().show_result(invocation, result)
        self.dendrogram.show_tree(result.linkage, result.classes)
        self.browser.show_preview(invocation.sources[0], result)
        self.eigenimages_tab.show_result(result)
        self.scatter_tab.show_result(result)
        self.variance_tab.show_result(result)
        self.refine_button.setEnabled(result.poses is not None)
        if excluded_count := len(result.excluded):
            self.show_message(f"{excluded_count} blank or non-finite images are in class 0.")

    def clear_result(self) -> None:
        super().clear_result()
        self.scatter_tab.show_result(None)
        self.browser.clear()

    def on_layers_updated(self) -> None:
        if self.invocation is not None and self.result is not None:
            self.browser.show_averages(self.invocation.sources[0], self.result)

    def list_layers(self) -> list[Layer]:
        montage_layer = self.browser.montage.layer
        return super().list_layers() + ([] if montage_layer is None else [montage_layer])

    def stop(self) -> None:
        super().stop()
        self.browser.clear()

    def show_image(self, image_index: int) -> None:
        """Show one image of the classified stack on the canvas, or circle its object."""
        if self.invocation is None or self.result is None:
            return
        if _get_objects(self.invocation):
            self.object_marker.mark_object(self.invocation.sources[0], self.result.stack, image_index)
        else:
            overlays = self.controller.find_result_layers(_CLASSES)
            show_stack_image(self.viewer, self.invocation.sources[0], image_index, overlays)

    def _create_source(self) -> LayerSource:
        layer = self.stack_box.layer
        channel_axis: tuple[Axis, ...] = ("channel",) if self.channel_axis_box.get_state() else ()
        if layer is None or self.objects_box.layer is not None:
            return self.stack_box.create_source("image", channel_axis or None)
        if layer.ndim == 2:
            raise InputError(
                f"'{layer.name}' is a single image; select the objects in it, or a stack with the images along its "
                "first axis."
            )
        if LayerGeometry.from_layer(layer).axes[1:] == ("channel",):
            channel_axis = ("channel",)
        return self.stack_box.create_source("stack", ("image", *channel_axis))

    def _on_option_changed(self, name: str) -> None:
        if name in _CUT_OPTIONS:
            self._on_cut_changed()

    def _on_cut_changed(self) -> None:
        if self.invocation is not None and self.invocation.source_layers[0] is self.stack_box.layer:
            self.controller.run_with_error_message(self._update_cut)

    def _update_cut(self) -> None:
        """Update the result to the cut and the eigenimages that the controls describe."""
        if (invocation := self.invocation) is None or (result := self.result) is None:
            return
        cut_options = {name: self.form.controls[name].value for name in _CUT_OPTIONS}
        components = self.eigenimages_tab.components
        has_new_components = tuple(components) != result.components
        options = {**invocation.followup_options, **cut_options}
        statements = list(invocation.followup_code)
        if statements and statements[-1].startswith("result = result.cut("):
            statements.pop()  # a cut does not depend on the previous one
        if has_new_components:
            options["components"] = components
            statements.append(f"result = result.on_components({components})")
        arguments = ", ".join(f"{name}={value!r}" for name, value in cut_options.items())
        statements.append(f"result = result.cut({arguments})")
        self.show_message("")
        self.controller.update_result(
            replace(invocation, followup_options=options, followup_code=statements),
            lambda: (result.on_components(components) if has_new_components else result).cut(**cut_options),
            "Cutting the tree",
        )

    def _refine_cut(self) -> None:
        if (invocation := self.invocation) is not None and (result := self.result) is not None:
            refined_invocation = replace(
                invocation,
                followup_options={**invocation.followup_options, "refine_classes": True},
                followup_code=[*invocation.followup_code, "result = result.refine_classes()"],
            )
            self.controller.run(refined_invocation, result.refine_classes)

    def _keep_selection(self, *, run_again: bool) -> None:
        labels = self.browser.get_selected_labels(self.result)
        assert self.invocation is not None and self.result is not None
        source = self.invocation.sources[0]
        result = self.result
        view_state = ViewState.from_viewer(self.viewer)
        style = source.get_display_settings()
        geometry = None if _get_objects(self.invocation) else source.geometry

        def gather_images() -> LayerData:
            return create_layer_data(result.subset(labels, keep_rejected=False), geometry, view_state, **style)

        def add_stack(layer_data: LayerData) -> None:
            mask_layer = self.mask_box.layer
            for layer in (source.layer, *self.controller.find_result_layers(_CLASSES)):
                layer.visible = False
            self.stack_box.layer = add_layer(self.viewer, f"{source.layer.name} selected", layer_data)
            self.mask_box.layer = mask_layer  # the box is the same, so the mask still applies
            image_count = len(result.select_members(labels))
            show_stack_image(self.viewer, self._create_source(), 0, ())
            self.show_message(f"Kept {image_count:,} images.")
            if run_again:
                self.form.set_values_without_signals({"classes": min(self.form.controls["classes"].value, image_count)})
                self.run()

        self.tasks.submit("Gathering the images", gather_images, add_stack)

    def _ask_and_save_star(self) -> None:
        labels = self.browser.get_selected_labels(result := self.result)
        assert result is not None

        def write_star(path: Path) -> None:
            io.write(path, result.subset(labels, keep_rejected=False), overwrite=True)

        self.ask_and_write("Save the selected images", "selected.star", "STAR (*.star)", write_star)


def _get_objects(invocation: JobInvocation[Classification]) -> LabelObjects | PointObjects | None:
    stack = invocation.arguments["stack"]
    objects = stack.items[-1] if isinstance(stack, CallArgument) else None
    return objects if isinstance(objects, LabelObjects | PointObjects) else None
