"""Applying, inverting, saving and loading the transform of any registered layer."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image as ImageLayer
from napari.layers import Labels, Layer, Points
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox

from ... import io
from ...core.affines import apply_affine
from ...core.errors import InputError
from ...core.image import Image
from ...registration import Transform, apply, resample_image
from ..components import dialogs
from ..components.controls import FormRows, create_checkbox, create_column, create_row, create_spacer, set_tooltip
from ..components.layer_boxes import FirstAxisComboBox, LayerComboBox
from ..components.panel import JobPanel
from ..jobs.points import add_points_layer, get_world_points
from ..layers.display import LayerData, add_layer, create_layer_data
from ..layers.geometry import TRANSFORMS_KEY
from ..layers.sources import LayerSource
from ..layers.view import ViewState

_FILE_PATTERNS = "ITK transform (*.tfm *.txt *.mat *.h5)"


@dataclass(frozen=True)
class TransformFile:
    """A loaded transform, which can be the argument `initial`."""

    path: Path
    transform: Transform

    @property
    def layers(self) -> list[Layer]:
        return []

    def is_current(self) -> bool:
        return True

    def value(self) -> Transform:
        return self.transform

    def to_code(self) -> str:
        return f"ms.read_transform({str(self.path)!r})"


class InitialTransformCheckBox(QCheckBox):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__("use the loaded one")
        self.file: TransformFile | None = None
        self.setEnabled(False)
        self.toggled.connect(self.changed)
        set_tooltip(self, "Initialize the next run with the loaded transform.")

    def set_file(self, file: TransformFile) -> None:
        self.file = file
        self.setEnabled(True)
        self.changed.emit()

    def create_argument(self) -> TransformFile | None:
        return self.file if self.isChecked() else None

    def get_state(self) -> str | None:
        return self.file.path.name if self.file and self.isChecked() else None

    def set_state(self, file_name: str | None) -> None:
        self.setChecked(self.file is not None and self.file.path.name == file_name)


class TransformControls:
    """The Transform tab, and the button that loads a file."""

    def __init__(
        self, panel: JobPanel[Any], fixed_box: LayerComboBox, moving_box: LayerComboBox, axis_box: FirstAxisComboBox
    ) -> None:
        self._panel = panel
        self._fixed_box = fixed_box
        self._moving_box = moving_box
        self._axis_box = axis_box
        self.initial_checkbox = InitialTransformCheckBox()
        self.transform_box = LayerComboBox(
            panel.viewer,
            (ImageLayer, Labels),
            "A registered layer, whose transform is used; or the loaded file.",
            none_text="loaded file",
            required_metadata=TRANSFORMS_KEY,
        )
        self.invert_checkbox = create_checkbox(
            "Invert", "Use the inverse, which takes a layer from the fixed image to the one selected as Moving."
        )
        self.target_box = LayerComboBox(
            panel.viewer, (ImageLayer, Labels, Points), "The layer to transform.", none_text="select a layer"
        )
        create_button = panel.create_action_button
        self.load_button = create_button("Load…", "Open an ITK transform or displacement field.", self._ask_and_load)
        self.apply_button = create_button("Apply", "Add a transformed copy of this layer.", self._apply_transform)
        self.save_button = create_button("Save transform…", "Write it for ITK, ANTs and 3D Slicer.", self._ask_and_save)
        rows = FormRows()
        rows.add_row("Transform of", self.transform_box)
        rows.add_row("Apply to", self.target_box, self.apply_button)
        self.widget = create_column(rows, create_row(self.invert_checkbox, self.save_button), create_spacer())

    def attach_transforms(self, layer: Layer, transforms: tuple[Transform, ...]) -> None:
        """Store `transforms` on a registered layer, and select them."""
        layer.metadata[TRANSFORMS_KEY] = transforms
        self.transform_box.update_entries()
        self.transform_box.layer = layer

    def load_transform(self, path: Path) -> None:
        def select_transform(transform: Transform) -> None:
            self.initial_checkbox.set_file(TransformFile(path, transform))
            self.transform_box.set_none_text(path.name)
            self.transform_box.layer = None
            self._panel.show_tab(self.widget)

        self._panel.tasks.submit("Loading the transform", partial(io.read_transform, path), select_transform)

    def _get_transforms(self) -> tuple[Transform, ...]:
        if (layer := self.transform_box.layer) is not None:
            return tuple(layer.metadata[TRANSFORMS_KEY])
        if (file := self.initial_checkbox.file) is not None:
            return (file.transform,)
        raise InputError("No transform is selected; press Run, select a registered layer, or load a file.")

    def _get_single_transform(self) -> Transform:
        if len(transforms := self._get_transforms()) > 1:
            raise InputError(f"There are {len(transforms)} transforms, one for each frame; Save results writes them.")
        return transforms[0]

    def _create_source(self, box: LayerComboBox, argument_name: str) -> LayerSource:
        return box.create_source(argument_name, self._axis_box.get_axes(box.layer))

    def _create_reference(self, is_inverted: bool) -> LayerSource:
        """Return the layer whose grid the transformed copy takes."""
        if is_inverted:
            return self._create_source(self._moving_box, "moving image")
        if (registered_layer := self.transform_box.layer) is not None:
            return LayerSource(registered_layer)
        return self._create_source(self._fixed_box, "fixed image")

    def _apply_transform(self) -> None:
        is_inverted = self.invert_checkbox.isChecked()
        transforms = self._get_transforms()
        if self.target_box.layer is None:
            raise InputError("No layer is selected under Apply to; select one that lies on the moving image.")
        reference = self._create_reference(is_inverted)
        if isinstance(self.target_box.layer, Points):
            self._transform_points(self.target_box.layer, reference, is_inverted)
            return
        viewer = self._panel.viewer
        source = self._create_source(self.target_box, "layer to transform")
        view_state = ViewState.from_viewer(viewer)
        style = source.get_display_settings()

        def resample_layer() -> tuple[LayerData, tuple[Transform, ...]]:
            applied = tuple(transform.inverse() for transform in transforms) if is_inverted else transforms
            image = _resample_frames(applied, source.value(), reference.value())
            return create_layer_data(image, reference.geometry, view_state, **style), applied

        def add_resampled_layer(outcome: tuple[LayerData, tuple[Transform, ...]]) -> None:
            layer_data, applied = outcome
            layer_data.arguments["metadata"][TRANSFORMS_KEY] = applied
            add_layer(viewer, f"{source.name} transformed", layer_data)

        self._panel.tasks.submit("Resampling", resample_layer, add_resampled_layer)

    def _transform_points(self, layer: Points, reference: LayerSource, is_inverted: bool) -> None:
        geometry = reference.geometry.with_axes((), ())
        index_to_world, unit = geometry.get_spatial_affine()
        fixed_to_moving = self._get_single_transform().in_unit(unit)
        points = get_world_points(layer, geometry)

        def compute_indices() -> Any:
            # Points move in the direction opposite to the transform that resamples an image.
            transform = fixed_to_moving if is_inverted else fixed_to_moving.inverse()
            return apply_affine(np.linalg.inv(index_to_world), transform(points))

        add_points = partial(
            add_points_layer,
            self._panel.viewer,
            geometry,
            name=f"{layer.name} transformed",
            features=layer.features,
        )
        self._panel.tasks.submit("Transforming the points", compute_indices, add_points)

    def _ask_and_load(self) -> None:
        if path := dialogs.ask_open_path(self._panel, "Load a transform", _FILE_PATTERNS):
            self.load_transform(path)

    def _ask_and_save(self) -> None:
        transform = self._get_single_transform()
        is_inverted = self.invert_checkbox.isChecked()

        def write_transform(path: Path) -> None:
            io.write_transform(path, transform.inverse() if is_inverted else transform, overwrite=True)

        default_name = "inverse.tfm" if is_inverted else "transform.tfm"
        self._panel.ask_and_write("Save the transform", default_name, _FILE_PATTERNS, write_transform)


def _resample_frames(transforms: tuple[Transform, ...], image: Image, reference: Image) -> Image:
    if len(transforms) == 1:
        return apply(transforms[0], image, like=reference)
    if image.get_axis_length("time") != len(transforms) or image.ndim != reference.ndim:
        raise InputError(f"There is a transform for each of {len(transforms)} frames; select a layer with as many.")
    return resample_image(transforms, image.create_snapshot(), reference, "linear")
