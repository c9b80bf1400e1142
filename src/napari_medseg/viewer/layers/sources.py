"""Conversion of a layer to the input of a job."""

from collections.abc import Sequence
from typing import Any

import numpy as np
lazy from napari.layers import Labels, Layer

from ...core.affines import create_binning_affine
from ...core.blocks.arrays import Array
from ...core.blocks.views import transpose_lazily
from ...core.color import from_rgb
from ...core.errors import InputError
from ...core.image import Axis, Image
from .geometry import LayerGeometry, get_data_to_world, get_layer_metadata
from .legends import get_legend
from .view import PrefetchedArray

_IMAGE_ATTRIBUTES = ("table", "particles", "frame_seconds", "window", "inverted", "space")


def image_of(layer: Layer, axes: Sequence[Axis] | None = None) -> Image:
    """Convert an Image or Labels layer to an `Image`, without copying its data.

    Parameters
    ----------
    axes
        The meaning of each axis before the spatial ones. By default a fourth axis is time, and a fifth is the channel.

    Returns
    -------
    Image
        It has the layer's geometry, unit and pyramid levels, and the voxel order of the layer's file.
    """
    return LayerSource(layer, axes).value()


def get_array_id(array: Array) -> tuple[int, str | None]:
    """Identify an array without keeping it alive. Python reuses an `id`, but a lazy array's name is unique."""
    return id(array), getattr(array, "name", None)


class LayerSource:
    """A snapshot of a layer at the start of a run. It is created on the main thread; `value` is safe on any thread."""

    def __init__(self, layer: Layer, axes: Sequence[Axis] | None = None) -> None:
        self.layer = layer
        self.name = layer.name
        self.geometry = LayerGeometry.from_layer(layer, axes)
        has_default_axes = axes is None or self.geometry.axes == LayerGeometry.from_layer(layer).axes
        self._overridden_axes = None if has_default_axes else self.geometry.axes
        self._data = layer.data
        self._metadata = get_layer_metadata(layer)
        self._source_path = layer.source.path
        self._levels = list(layer.data) if layer.multiscale else [layer.data]
        self._is_rgb = getattr(layer, "rgb", False)
        self._legend = get_legend(layer) if isinstance(layer, Labels) else None

    @property
    def layers(self) -> list[Layer]:
        return [self.layer]

    @property
    def file(self) -> str | None:
        path: str | None = self._metadata.get("file") or self._source_path
        return path

    @property
    def series(self) -> str | None:
        """The name of the layer's image in `file`, if that holds several."""
        return self._metadata.get("series")

    def has_file_data(self) -> bool:
        """Whether the layer still has the array that was read from `file`. Labels in memory may have been painted."""
        finest_level = self._levels[0]
        is_paintable = self._legend is not None and isinstance(finest_level, np.ndarray)
        return self._metadata.get("data_id") == get_array_id(finest_level) and not is_paintable

    def is_current(self) -> bool:
        """Whether the layer still has the same array and the same geometry."""
        has_same_transform = np.array_equal(get_data_to_world(self.layer), self.geometry.index_to_world)
        return self.layer.data is self._data and has_same_transform and self.layer.units == self.geometry.units

    def value(self) -> Image:
        try:
            finest, *coarser = (self._convert_level(level) for level in self._levels)
        except InputError as error:
            raise InputError(f"'{self.name}' cannot be used. {error}") from None
        return finest.replace(coarser=[level for level in coarser if level.axes == finest.axes])

    def get_display_settings(self) -> dict[str, Any]:
        """Return the arguments that give another layer the contrast and colormap of this one."""
        if self._legend is not None:
            return {}
        if self._is_rgb:
            return {"rgb": True, "contrast_limits": self.layer.contrast_limits}
        return {name: getattr(self.layer, name) for name in ("contrast_limits", "colormap", "gamma")}

    def to_code(self) -> str:
        # A 3D image is a stack along the first axis of its file, which is the layer's unless it was transposed.
        is_stack_in_file_order = self._overridden_axes == ("image",) and self._metadata.get("order") == (0, 1, 2)
        if self._equals_file() and (self._overridden_axes is None or is_stack_in_file_order):
            series_argument = "" if self.series is None else f", series={self.series!r}"
            return f"ms.read({self.file!r}{series_argument})"
        axes_argument = "" if self._overridden_axes is None else f", axes={self._overridden_axes!r}"
        return f"image_of(viewer.layers[{self.layer.name!r}]{axes_argument})"

    def _equals_file(self) -> bool:
        """Whether `read` gives this very image for `file`."""
        file_matrix = self._metadata.get("file_index_to_world")
        if file_matrix is None or self._legend is not None or not self.has_file_data():
            return False
        return np.allclose(file_matrix, self.geometry.index_to_world, rtol=1e-9, atol=1e-12)

    def _convert_level(self, data: Array) -> Image:
        geometry = self.geometry
        leading_count = len(geometry.axes)
        rank = len(geometry.shape)
        data = data.array if isinstance(data, PrefetchedArray) else data
        affine, unit = geometry.get_spatial_affine()
        factors = np.divide(geometry.shape[leading_count:], data.shape[leading_count:rank])
        inverse_order = np.argsort(geometry.order).tolist()
        level_affine = (affine @ create_binning_affine(factors))[:, [*inverse_order, -1]]
        spatial_order = [leading_count + axis for axis in inverse_order]
        data = transpose_lazily(data, [*range(leading_count), *spatial_order, *range(rank, len(data.shape))])
        image = (from_rgb if self._is_rgb else Image)(data, level_affine, axes=geometry.axes)
        attributes = {name: self._metadata[name] for name in _IMAGE_ATTRIBUTES if name in self._metadata}
        return image.replace(unit=unit or self._metadata.get("unit"), legend=self._legend, **attributes)
