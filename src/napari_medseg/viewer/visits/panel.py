"""The widget that compares several visits of one subject."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from napari import Viewer
from napari.utils import Colormap
from numpy.typing import NDArray

from ...core.errors import InputError
from ...core.image import Image
from ...pipelines import LongitudinalSegmentation, segment_visits
from ..components.controls import create_checkbox, create_combo_box, create_row
from ..components.layer_boxes import MaskComboBox, MultiLayerComboBox
from ..components.tables import TableRow
from ..jobs.invocation import ArgumentList, JobInvocation, combine_arguments
from ..layers.geometry import LayerGeometry
from ..layers.results import LayerRequest
from ..layers.sources import LayerSource
from ..tissue.atlas_inputs import AtlasInputs
from ..tissue.outputs import CLASSES_OPACITY, StyledImage
from ..tissue.volumes_panel import VolumesPanel

_MAX_VISIT_COUNT = 12
_MIN_VISIT_COUNT = 2
_CORRECTED = "visits"
_CLASSES = "visit classes"
_DIFFERENCE = "visit difference"
_DIFFERENCE_QUANTILE = 0.999


class VisitsPanel(VolumesPanel[LongitudinalSegmentation]):
    def __init__(self, viewer: Viewer) -> None:
        super().__init__(viewer, segment_visits, _CLASSES, "changes.csv")
        tooltip = "The images of this visit, on any grids. Check the same contrasts in the same order for each visit."
        self.visit_boxes = [MultiLayerComboBox(viewer, tooltip) for _ in range(_MAX_VISIT_COUNT)]
        for index, visit_box in enumerate(self.visit_boxes):
            self.add_input(f"visit_{index}", f"Visit {index}", visit_box)
            visit_box.changed.connect(self._update_visit_rows)
        self._update_visit_rows()
        self.atlas_inputs = AtlasInputs(viewer, self.form.get_help("atlas"))
        self.atlas_inputs.add_rows(self)
        self.mask_box = MaskComboBox(viewer, self.form.get_help("mask"), "automatic")
        self.add_input("mask", "Mask", self.mask_box, collapsed=True)
        self.add_remaining_options()

        tooltip = "Show each visit minus the reference: red where it became brighter, and blue where darker."
        self.difference_checkbox = create_checkbox("Difference", tooltip, self._apply_visibility)
        self.channel_box = create_combo_box([], "The contrast to display.", self._apply_visibility)
        self.add_volumes_tab("Change", create_row(self.channel_box, self.difference_checkbox))

    def create_invocation(self) -> JobInvocation[LongitudinalSegmentation]:
        visits = [[LayerSource(layer) for layer in box.layers] for box in self.visit_boxes if box.layers]
        if len(visits) < _MIN_VISIT_COUNT:
            raise InputError("There is no second visit. Open the scans, and check those of each visit.")
        arguments = {
            "visits": ArgumentList([combine_arguments(sources) for sources in visits]),
            "mask": self.mask_box.create_argument(visits[0][0]),
            **self.atlas_inputs.create_arguments(),
        }
        if "priors" in arguments:
            raise InputError("Priors need a template here; select one, or uncheck the priors.")
        sources = [source for sources in visits for source in sources]
        return JobInvocation(segment_visits, sources, arguments | self.form.get_values())

    def create_layer_requests(
        self, invocation: JobInvocation[LongitudinalSegmentation], result: LongitudinalSegmentation
    ) -> list[LayerRequest]:
        geometry = LayerGeometry.from_image(result.labels)
        channel_count = result.corrected.get_axis_length("channel")

        def select_channel(image: Image, index: int) -> Image:
            return image.select_index("channel", index) if "channel" in image.axes else image

        def create_corrected(index: int) -> StyledImage:
            return select_channel(result.corrected, index), {"visible": False}

        def create_difference(index: int) -> StyledImage:
            image = select_channel(result.difference, index)
            return image, _create_difference_style(np.asarray(image)) | {"visible": False}

        def create_classes() -> StyledImage:
            return result.labels, {"opacity": CLASSES_OPACITY}

        requests = [
            LayerRequest(invocation.sources[index].layer, name, geometry, result, partial(create, index))
            for name, create in ((_CORRECTED, create_corrected), (_DIFFERENCE, create_difference))
            for index in range(channel_count)
        ]
        return [*requests, LayerRequest(invocation.sources[0].layer, _CLASSES, geometry, result, create_classes)]

    def show_result(
        self, invocation: JobInvocation[LongitudinalSegmentation], result: LongitudinalSegmentation
    ) -> None:
        super().show_result(invocation, result)
        self.show_quality(result.quality, "The quality check passed. The time slider switches between visits.")
        channel_sources = invocation.sources[: result.corrected.get_axis_length("channel")]
        self.channel_box.clear()
        self.channel_box.addItems([source.name for source in channel_sources])
        # The slider starts at the reference visit, whose difference is zero.
        visit_count = result.labels.shape[0]
        visit_axis = self.viewer.dims.ndim - len(result.labels.shape)
        self.viewer.dims.set_point(visit_axis, visit_count - 1 if result.reference == 0 else 0)

    def compute_volume_rows(self, result: LongitudinalSegmentation) -> Sequence[TableRow]:
        return result.changes

    def _update_visit_rows(self) -> None:
        """Show the visits in use, and one empty row."""
        used_count = max((index + 1 for index, box in enumerate(self.visit_boxes) if box.layers), default=0)
        for index, visit_box in enumerate(self.visit_boxes):
            self.input_rows.set_row_visible(visit_box, index < max(used_count + 1, _MIN_VISIT_COUNT))

    def _apply_visibility(self) -> None:
        if self.invocation is None:
            return
        shows_difference = self.difference_checkbox.isChecked()
        find_layers = self.controller.result_layers.find_layers
        for index, source_layer in enumerate(self.invocation.source_layers[: self.channel_box.count()]):
            is_selected = index == self.channel_box.currentIndex()
            for name, visible in ((_CORRECTED, is_selected), (_DIFFERENCE, is_selected and shows_difference)):
                for layer in find_layers(name, [source_layer]):
                    layer.visible = visible
        for layer in self.controller.find_result_layers(_CLASSES):
            layer.visible = not shows_difference


def _create_difference_style(difference: NDArray[Any]) -> dict[str, Any]:
    """Color decreases blue and increases red. Small differences, mostly noise, leave the anatomy visible."""
    magnitudes = np.abs(difference[np.isfinite(difference) & (difference != 0)])
    limit = float(np.quantile(magnitudes, _DIFFERENCE_QUANTILE)) if magnitudes.size else 1.0
    colors = [(0.1, 0.5, 1, 1), (0.1, 0.5, 1, 0), (1, 0.15, 0.1, 0), (1, 0.15, 0.1, 1)]
    colormap = Colormap(colors, name="blue-clear-red", controls=[0, 0.4, 0.6, 1])
    return {"colormap": colormap, "contrast_limits": (-limit, limit), "blending": "translucent"}
