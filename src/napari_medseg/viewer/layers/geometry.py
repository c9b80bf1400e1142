"""The grid of a layer in napari's world, and the mapping of an image's axes to the layer's."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy import pint
lazy from napari.layers import Layer

from ...core.affines import FloatArray, create_binning_affine, from_matvec
from ...core.errors import InputError
from ...core.image import METERS_PER_UNIT, Axis, Image, Unit

METADATA = "medseg"
"""The key of `layer.metadata` for the attributes of an `Image` that a layer lacks."""
TRANSFORMS_KEY = "medseg_transforms"
"""The key of `layer.metadata` under which a registered layer keeps one transform for each frame."""
DISPLAY_ONLY_KEY = "medseg_display_only"
"""The key of `layer.metadata` that marks a layer as a figure, which is neither an input nor part of a scene."""
ANATOMICAL_AXIS_LABELS = ("axial", "coronal", "sagittal")
"""The axis labels of a layer whose world is (superior, posterior, left): each slider is named after its slices."""
PLAIN_AXIS_LABELS = ("z", "y", "x")
TRANSFORM_EVENTS = ("scale", "translate", "rotate", "shear", "affine", "units")
"""The events of a layer that change its geometry."""

_AXIS_BY_LABEL: dict[str, Axis] = {"t": "time", "time": "time", "c": "channel", "channel": "channel"}
_DEFAULT_AXES: tuple[Axis, ...] = ("time", "channel")
_MAX_VOXEL_OFFSET = 0.01
_PROBE_STEP = 2.0**20
"""A long step, so that the digits of a fine spacing are not lost against a distant origin."""


@dataclass(frozen=True, eq=False)
class LayerGeometry:
    """The grid of a layer. A result that is given a layer's geometry overlays that layer exactly."""

    shape: tuple[int, ...]
    index_to_world: FloatArray
    """Over all the layer's axes, in its own `units`."""
    units: tuple[Any, ...]
    axes: tuple[Axis, ...]
    """The meaning of each axis before the spatial ones."""
    order: tuple[int, ...]
    """The spatial axis of the `Image` that each spatial axis of the layer shows."""
    multiscale: bool
    spatial_axis_labels: tuple[str, ...]

    @classmethod
    def from_layer(cls, layer: Layer, axes: Sequence[Axis] | None = None) -> LayerGeometry:
        """Get the geometry of an Image or Labels layer. `axes` overrides the meaning of its leading axes."""
        metadata = get_layer_metadata(layer)
        axes = tuple(metadata.get("axes", _infer_axes(layer)) if axes is None else axes)
        shape = get_layer_shape(layer)
        ndim = layer.ndim - len(axes)
        if ndim not in (2, 3):
            raise InputError(
                f"'{layer.name}' has the shape {shape}, which leaves {ndim} spatial axes "
                f"after axes={axes}; choose a layer with 2 or 3."
            )
        order = tuple(metadata["order"] if len(metadata.get("order", ())) == ndim else range(ndim))
        labels = tuple(layer.axis_labels[-ndim:])
        return cls(shape, get_data_to_world(layer), layer.units, axes, order, layer.multiscale, labels)

    @classmethod
    def from_image(cls, image: Image, *, oriented: bool = True) -> LayerGeometry:
        """Transpose the image's axes to the nearest world axes: napari cannot slice a sagittal or coronal array.

        A volume in millimeters is taken for anatomical, unless `oriented=False` says that its file has no orientation.
        """
        order = image.canonical_axis_order
        leading_count = len(image.axes)
        matrix = np.eye(len(image.shape) + 1)
        matrix[leading_count:, leading_count:] = image.affine[:, [*order, -1]]
        shape = (*image.shape[:leading_count], *(image.spatial_shape[axis] for axis in order))
        units = ("pixel",) * leading_count + (image.unit or "pixel",) * image.ndim
        is_anatomical = oriented and image.ndim == 3 and image.unit == "mm" and image.space != "unknown"
        labels = ANATOMICAL_AXIS_LABELS if is_anatomical else PLAIN_AXIS_LABELS[-image.ndim :]
        return cls(shape, matrix, units, image.axes, order, image.lazy or bool(image.coarser), labels)

    @property
    def ndim(self) -> int:
        return len(self.order)

    def get_spatial_affine(self) -> tuple[FloatArray, Unit | None]:
        """Return the affine of the spatial axes, in the layer's axis order, and its unit."""
        unit, factors = find_common_unit(self.units[-self.ndim :])
        return np.diag([*factors, 1.0]) @ self.index_to_world[-self.ndim - 1 :, -self.ndim - 1 :], unit

    def describes(self, image: Image) -> bool:
        """Whether a layer with this geometry puts each voxel of `image` at its world position."""
        if (
            image.ndim != self.ndim
            or tuple(image.spatial_shape[axis] for axis in self.order) != self.shape[-self.ndim :]
        ):
            return False
        affine, unit = self.get_spatial_affine()
        difference = np.linalg.solve(affine, image.in_unit(unit).affine[:, [*self.order, -1]]) - np.eye(self.ndim + 1)
        return bool(np.max(np.abs(difference) @ [*self.shape[-self.ndim :], 1]) < _MAX_VOXEL_OFFSET)

    def with_axes(self, axes: Sequence[Axis], lengths: Sequence[int]) -> LayerGeometry:
        """Return the same spatial grid with other leading axes. An axis that exists already keeps its transform."""
        source_axes = [self.axes.index(axis) if axis in self.axes else None for axis in axes]
        source_axes += range(len(self.axes), len(self.shape) + 1)
        pairs = [(index, axis) for index, axis in enumerate(source_axes) if axis is not None]
        targets, sources = zip(*pairs, strict=True)
        matrix = np.eye(len(source_axes))
        matrix[np.ix_(targets, targets)] = self.index_to_world[np.ix_(sources, sources)]
        units = tuple("pixel" if axis is None else self.units[axis] for axis in source_axes[:-1])
        shape = (*lengths, *self.shape[-self.ndim :])
        return replace(self, shape=shape, index_to_world=matrix, units=units, axes=tuple(axes))

    def downsample(self, step: int) -> LayerGeometry:
        """Return the same extent in voxels that are `step` times as long."""
        coarse_to_fine = create_binning_affine([step] * len(self.shape))
        shape = tuple(-(-length // step) for length in self.shape)
        return replace(self, shape=shape, index_to_world=self.index_to_world @ coarse_to_fine)

    def get_layer_arguments(self) -> dict[str, Any]:
        """Return the arguments that give a layer this geometry."""
        linear = self.index_to_world[:-1, :-1]
        if np.count_nonzero(linear - np.diag(np.diag(linear))):
            scale = np.linalg.norm(linear, axis=0)
            translate: FloatArray = np.zeros(len(linear))
            outer_affine = self.index_to_world / [*scale, 1]
        else:
            scale = np.diag(linear).copy()
            translate = self.index_to_world[:-1, -1].copy()
            outer_affine = np.eye(len(linear) + 1)
        return {
            "scale": scale,
            "translate": translate,
            "affine": outer_affine,
            "units": self.units,
            "axis_labels": (*self.axes, *self.spatial_axis_labels),
        }


def get_data_to_world(layer: Layer) -> FloatArray:
    """Return the full transform of a layer: `layer.affine` is only its outer factor."""
    origin = np.array(layer.data_to_world(np.zeros(layer.ndim)))
    columns = [(layer.data_to_world(_PROBE_STEP * axis) - origin) / _PROBE_STEP for axis in np.eye(layer.ndim)]
    return from_matvec(np.transpose(columns), origin)


def get_layer_shape(layer: Layer) -> tuple[int, ...]:
    return tuple(int(length) for length in layer.data.shape[: layer.ndim])


def get_layer_metadata(layer: Layer) -> dict[str, Any]:
    """Return the plugin's metadata of a layer. It is void after cropping or projecting, which copy it unchanged."""
    metadata: dict[str, Any] = layer.metadata.get(METADATA, {})
    return metadata if metadata and metadata["shape"] == get_layer_shape(layer) else {}


def is_anatomical(layer: Layer) -> bool:
    return tuple(layer.axis_labels[-3:]) == ANATOMICAL_AXIS_LABELS


def find_common_unit(units: Sequence[Any]) -> tuple[Unit | None, list[float]]:
    """Return one unit for some axes of a layer, and each axis's factor to it. It is None unless all are lengths."""
    lengths = [pint.get_application_registry().Quantity(1.0, unit) for unit in units]
    if not all(length.check("[length]") for length in lengths):
        return None, [1.0] * len(units)
    meters = [float(length.to("m").magnitude) for length in lengths]
    unit = min(METERS_PER_UNIT, key=lambda name: abs(np.log(METERS_PER_UNIT[name] / meters[-1])))
    return unit, [float(f"{length / METERS_PER_UNIT[unit]:.12g}") for length in meters]


def compute_unit_factors(source_units: Sequence[Any], target_units: Sequence[Any] | None) -> FloatArray:
    """Return the factor from each of `source_units` to `target_units`, which align on their trailing axes.

    The canvas uses the smallest unit among its layers, and has `target_units=None` if one of them has no unit.
    """
    factors = np.ones(len(source_units))
    for offset, pair in enumerate(zip(reversed(source_units), reversed(target_units or ()), strict=False), 1):
        if pair[0] != pair[1]:
            _, (source_factor, target_factor) = find_common_unit(pair)
            factors[-offset] = source_factor / target_factor
    return factors


def compute_canvas_to_data(index_to_world: FloatArray, displayed_axes: Sequence[int]) -> FloatArray:
    """Return the matrix from a position on the canvas to the voxel that napari draws there without reslicing.

    It is not the inverse for an oblique layer, since napari's 2D view drops any rotation out of its plane.
    """
    rank = len(index_to_world) - 1
    in_plane = np.ix_(*[[*displayed_axes, rank]] * 2)
    out_of_plane = np.ix_(*[[axis for axis in range(rank + 1) if axis not in displayed_axes]] * 2)
    matrix = np.eye(rank + 1)
    matrix[in_plane] = np.linalg.inv(index_to_world[in_plane])
    matrix[out_of_plane] = np.linalg.inv(index_to_world)[out_of_plane]
    return matrix


def _infer_axes(layer: Layer) -> tuple[Axis, ...]:
    labeled_axes = (_AXIS_BY_LABEL.get(label.lower()) for label in layer.axis_labels[:-2])
    leading_axes = tuple(axis for axis in itertools.takewhile(bool, labeled_axes) if axis)
    return leading_axes if layer.ndim - len(leading_axes) <= 3 else _DEFAULT_AXES[: layer.ndim - 3]
