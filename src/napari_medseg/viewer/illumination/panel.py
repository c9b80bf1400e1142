"""The widget that estimates one illumination field from many tiles or frames."""

from functools import partial
from pathlib import Path

import numpy as np
from napari import Viewer
from napari.layers import Image as ImageLayer

from ... import io
from ...core.errors import InputError
from ...tissue import Illumination, estimate_illumination
from ..components import dialogs
from ..components.controls import FormRows, MessageLabel, create_checkbox, create_column, create_spacer
from ..components.layer_boxes import FirstAxisComboBox, LayerComboBox, MultiLayerComboBox
from ..components.panel import JobPanel
from ..jobs.invocation import JobInvocation, combine_arguments
from ..jobs.saving import get_output_suffix, list_input_paths
from ..jobs.warm_up import warm_up_illumination
from ..layers.display import LayerData, add_layer, as_lazy_image, create_layer_data
from ..layers.geometry import LayerGeometry
from ..layers.results import LayerRequest
from ..layers.sources import LayerSource
from ..layers.styles import create_diverging_style
from ..layers.view import ViewState
from ..tissue.outputs import StyledImage

_FIELD = "illumination"
_FIELD_FILE_NAME = "illumination.tif"
_FILE_PATTERNS = "TIFF (*.tif *.tiff)"


class IlluminationPanel(JobPanel[Illumination]):
    default_suffix = ".tif"

    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer, estimate_illumination, warm_up_illumination)
        self._loaded_illumination: Illumination | None = None
        tooltip = "Tiles or frames along the first axis, or a single image."
        self.image_box = LayerComboBox(viewer, (ImageLayer,), tooltip)
        tooltip = "Other layers of the same shape that were taken under the same illumination."
        self.tiles_box = MultiLayerComboBox(viewer, tooltip, self.image_box)
        self.first_axis_box = FirstAxisComboBox()
        tooltip = "Open a saved illumination, to apply it to other images."
        self.load_button = self.create_action_button("Load a saved illumination…", tooltip, self._ask_and_load)
        self.add_input("images", "Images", self.image_box)
        self.add_input("tiles", "More tiles", self.tiles_box, parents=[self.image_box])
        self.input_rows.add_row("", self.load_button)
        self.add_input("first_axis", "First axis", self.first_axis_box, parents=[self.image_box], collapsed=True)
        self.add_remaining_options()

        self.summary_label = MessageLabel()
        tooltip = "Show the field: blue is below 1, and red above."
        self.field_checkbox = create_checkbox("Show the field", tooltip, self._apply_field_visibility)
        self.target_box = LayerComboBox(
            viewer, (ImageLayer,), "Other images that were taken under this illumination.", none_text="select a layer"
        )
        self.apply_button = self.create_action_button(
            "Apply", "Add a corrected copy of this layer.", self._correct_target
        )
        tooltip = "Write the field and the dark offset, to apply them later."
        self.save_field_button = self.create_action_button("Save illumination…", tooltip, self._ask_and_save_field)
        rows = FormRows()
        rows.add_row("Apply to", self.target_box, self.apply_button)
        self._tab = create_column(
            self.summary_label, self.field_checkbox, rows, self.save_field_button, create_spacer()
        )
        self.tabs.addTab(self._tab, "Illumination")

    def create_invocation(self) -> JobInvocation[Illumination]:
        sources = [self._create_source(self.image_box)]
        sources += [LayerSource(layer, self.first_axis_box.get_axes(layer)) for layer in self.tiles_box.layers]
        arguments = {"images": combine_arguments(sources), **self.form.get_values()}
        return JobInvocation(estimate_illumination, sources, arguments)

    def create_layer_requests(
        self, invocation: JobInvocation[Illumination], result: Illumination
    ) -> list[LayerRequest]:
        is_field_visible = self.field_checkbox.isChecked()

        def create_corrected(source: LayerSource, style: dict[str, object]) -> StyledImage:
            return as_lazy_image(result.apply(source.value())), style

        def create_field() -> StyledImage:
            return result.field, create_diverging_style(result.field) | {"visible": is_field_visible}

        requests = []
        for source in invocation.sources:
            create = partial(create_corrected, source, source.get_display_settings())
            requests.append(LayerRequest(source.layer, "corrected", source.geometry, result, create))
        first_source = invocation.sources[0]
        field_geometry = _get_plane_geometry(first_source)
        return [*requests, LayerRequest(first_source.layer, _FIELD, field_geometry, result, create_field)]

    def show_result(self, invocation: JobInvocation[Illumination], result: Illumination) -> None:
        super().show_result(invocation, result)
        self._loaded_illumination = None
        self.summary_label.show_message(_describe_illumination(result))

    def has_saved_results(self, output_directory: Path) -> bool:
        return (output_directory / _FIELD_FILE_NAME).exists()

    def save(self, output_directory: Path, *, overwrite: bool = False) -> None:
        """Write the illumination, and each corrected layer: `corrected`, or numbered from `corrected_1`."""
        if (invocation := self.invocation) is None or (illumination := self.result) is None:
            return
        input_paths = {Path(path).resolve() for path in list_input_paths(invocation)}

        def write_images(directory: Path) -> None:
            images = {directory / _FIELD_FILE_NAME: illumination.to_image()}
            for number, source in enumerate(invocation.sources, 1):
                stem = "corrected" if len(invocation.sources) == 1 else f"corrected_{number}"
                images[directory / (stem + get_output_suffix(source, self.default_suffix))] = illumination.apply(
                    source.value()
                )
            for path in images:
                if path.resolve() in input_paths:
                    raise InputError(f"{path} is an input of this run; select another directory.")
                io.check_output_path(path, overwrite=overwrite)
            for path, image in images.items():
                io.write(path, image, overwrite=overwrite)

        self.controller.write(output_directory, write_images)

    def load_illumination(self, path: Path) -> None:
        def select_illumination(illumination: Illumination) -> None:
            self._loaded_illumination = illumination
            self.summary_label.show_message(f"From {path.name}. {_describe_illumination(illumination)}")
            self.show_tab(self._tab)

        self.tasks.submit("Loading", lambda: Illumination.from_image(io.read(path)), select_illumination)

    def _create_source(self, box: LayerComboBox) -> LayerSource:
        return box.create_source("image", self.first_axis_box.get_axes(box.layer))

    def _get_illumination(self) -> Illumination:
        if (illumination := self._loaded_illumination or self.result) is None:
            raise InputError("There is no illumination yet; press Run, or load one.")
        return illumination

    def _apply_field_visibility(self) -> None:
        for layer in self.controller.find_result_layers(_FIELD):
            layer.visible = self.field_checkbox.isChecked()

    def _correct_target(self) -> None:
        illumination = self._get_illumination()
        if self.target_box.layer is None:
            raise InputError("No layer is selected under Apply to; select the images to correct.")
        source = self._create_source(self.target_box)
        view_state = ViewState.from_viewer(self.viewer)
        style = source.get_display_settings()

        def correct_images() -> LayerData:
            corrected = as_lazy_image(illumination.apply(source.value()))
            return create_layer_data(corrected, source.geometry, view_state, **style)

        self.tasks.submit("Correcting", correct_images, partial(add_layer, self.viewer, f"{source.name} corrected"))

    def _ask_and_load(self) -> None:
        if path := dialogs.ask_open_path(self, "Load an illumination", _FILE_PATTERNS):
            self.load_illumination(path)

    def _ask_and_save_field(self) -> None:
        illumination = self._get_illumination()
        self.ask_and_write(
            "Save the illumination",
            _FIELD_FILE_NAME,
            _FILE_PATTERNS,
            lambda path: io.write(path, illumination.to_image(), overwrite=True),
        )


def _get_plane_geometry(source: LayerSource) -> LayerGeometry:
    """Return a geometry with two spatial axes: each slice of a volume is a tile."""
    geometry = source.geometry
    return geometry if geometry.ndim == 2 else LayerGeometry.from_layer(source.layer, (*geometry.axes, "image"))


def _describe_illumination(illumination: Illumination) -> str:
    field = np.asarray(illumination.field)
    offsets = ", ".join(f"{offset:.4g}" for offset in np.ravel(illumination.offset))
    return f"The field runs from {field.min():.2f} to {field.max():.2f}. Dark offset: {offsets}."
