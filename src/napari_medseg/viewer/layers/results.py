"""The layers that a widget has created, and which of them a later run may update."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
lazy from napari import Viewer
lazy from napari.layers import Layer

from ...core.image import Image
from .display import LayerData, add_layer, create_layer_data
from .geometry import LayerGeometry, get_data_to_world, get_layer_metadata
from .view import ViewState

type ResultKey = tuple[Layer, str]
"""The source layer and the name of the output."""

# Any other display setting, such as opacity and visibility, belongs to the user once the layer exists.
_UPDATED_ATTRIBUTES = {"image": ("contrast_limits",), "labels": ("colormap", "features")}


@dataclass(frozen=True, eq=False)
class LayerRequest:
    """An image that a widget wants displayed. Its layer is named after `source_layer` and `output_name`."""

    source_layer: Layer
    output_name: str
    geometry: LayerGeometry
    cache_key: object
    """What the image is computed from. While that stays equal, the image is not computed again."""
    create_image: Callable[[], tuple[Image, dict[str, Any]]]
    """Returns the image, and the arguments that style its layer. It runs off the main thread."""
    is_slow: bool = False
    """Whether a preview omits it."""

    @property
    def key(self) -> ResultKey:
        return self.source_layer, self.output_name

    def prepare(self, view: ViewState, compute_all: bool = True) -> PreparedLayer:
        image, style = self.create_image()
        layer_data = create_layer_data(image, self.geometry, view, compute_all=compute_all, **style)
        return PreparedLayer(self, image, layer_data, compute_all or image.lazy)


@dataclass(frozen=True, eq=False)
class PreparedLayer:
    request: LayerRequest
    image: Image
    layer_data: LayerData
    is_complete: bool
    """False for a preview, of which only the displayed slice has been computed."""


class _PublishedLayer:
    """A result layer, and its state when the widget published it."""

    def __init__(self, layer: Layer, prepared: PreparedLayer) -> None:
        self.layer = layer
        self.prepared = prepared
        self._data = layer.data
        self._data_to_world = get_data_to_world(layer)
        self._is_painted = False
        if prepared.image.legend is not None:
            layer.events.paint.connect(self._on_paint)

    def _on_paint(self) -> None:
        self._is_painted = True

    def is_edited(self) -> bool:
        layer = self.layer
        image = self.prepared.image
        is_moved = not np.array_equal(get_data_to_world(layer), self._data_to_world)
        if self._is_painted or is_moved or layer.data is not self._data:
            return True
        if get_layer_metadata(layer).get("legend") != image.legend:  # a class has been renamed
            return True
        if image.legend is None or not isinstance(layer.data, np.ndarray):
            return False
        leading_count = len(image.axes)
        order = [*range(leading_count), *(leading_count + axis for axis in self.prepared.request.geometry.order)]
        return not np.array_equal(layer.data, image.data.transpose(order))


class ResultLayers:
    """Adds result layers, and updates those that the user has not edited. Only for the main thread."""

    def __init__(self, viewer: Viewer) -> None:
        self._viewer = viewer
        self._records: dict[ResultKey, _PublishedLayer] = {}

    def find_layers(self, output_name: str, source_layers: Collection[Layer]) -> list[Layer]:
        records = (self._records.get((source_layer, output_name)) for source_layer in source_layers)
        return [record.layer for record in records if record and record.layer in self._viewer.layers]

    def list_layers(self) -> list[Layer]:
        return [record.layer for record in self._records.values() if record.layer in self._viewer.layers]

    def is_published(self, request: LayerRequest) -> bool:
        """Whether `request` has been displayed in full, even if the user has since changed or removed its layer."""
        record = self._records.get(request.key)
        if record is None or not record.prepared.is_complete:
            return False
        return record.prepared.request.cache_key == request.cache_key

    def release(self, layers: Collection[Layer]) -> None:
        """Stop tracking `layers`, so that no later run updates or removes them."""
        self._records = {key: record for key, record in self._records.items() if record.layer not in layers}

    def discard_source(self, source_layer: Layer) -> None:
        self._records = {key: record for key, record in self._records.items() if key[0] is not source_layer}

    def find_stale_keys(self, source_layers: Collection[Layer], requests: Collection[LayerRequest]) -> list[ResultKey]:
        requested_keys = {request.key for request in requests}
        return [key for key in self._records if key[0] in source_layers and key not in requested_keys]

    def remove(self, key: ResultKey) -> None:
        record = self._records.pop(key, None)
        if record and record.layer in self._viewer.layers and not record.is_edited():
            self._viewer.layers.remove(record.layer)

    def show(self, prepared: PreparedLayer) -> None:
        request = prepared.request
        layer = next(iter(self.find_layers(request.output_name, [request.source_layer])), None)
        if layer is None or self._records[request.key].is_edited() or not _is_compatible(layer, prepared.layer_data):
            self.remove(request.key)
            layer = add_layer(self._viewer, f"{request.source_layer.name} {request.output_name}", prepared.layer_data)
        else:
            _update_layer(layer, prepared.layer_data)
        self._records[request.key] = _PublishedLayer(layer, prepared)


def _is_compatible(layer: Layer, layer_data: LayerData) -> bool:
    """Whether a layer can take `layer_data`: it cannot change its type or its number of axes."""
    _, arguments, layer_type = layer_data
    required = (layer_type, arguments["multiscale"], len(arguments["scale"]), arguments.get("rgb"))
    return (type(layer).__name__.lower(), layer.multiscale, layer.ndim, getattr(layer, "rgb", None)) == required


def _update_layer(layer: Layer, layer_data: LayerData) -> None:
    data, arguments, layer_type = layer_data
    layer.data = data
    layer.metadata.update(arguments["metadata"])
    for name in ("scale", "translate", "affine"):
        if not np.array_equal(getattr(layer, name), arguments[name]):
            setattr(layer, name, arguments[name])
    layer.units = arguments["units"]
    for name in _UPDATED_ATTRIBUTES[layer_type]:
        if name != "colormap" or not np.array_equal(getattr(layer.colormap, "colors", ()), arguments[name].colors):
            setattr(layer, name, arguments[name])
    if layer_type == "labels":
        layer.editable = isinstance(data, np.ndarray)
