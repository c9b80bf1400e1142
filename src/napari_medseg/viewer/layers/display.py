"""Conversion of an image to a layer."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
lazy from napari import Viewer
lazy from napari.layers import Layer
lazy from npe2 import PluginManager

from ...core.blocks.arrays import Array, get_chunks, read_region
from ...core.blocks.computed import ComputedArray
from ...core.blocks.regions import Region, create_full_region, get_region_shape
from ...core.blocks.tasks import BlockInput
from ...core.blocks.views import index_lazily, transpose_lazily
from ...core.image import Image
from .geometry import METADATA, LayerGeometry
from .settings import PLUGIN_NAME, is_plugin_enabled
from .setup import setup_viewer
from .styles import compute_contrast_limits, create_label_style, sample_intensities
from .view import ViewState

_IMAGE_ATTRIBUTES = ("legend", "table", "particles", "frame_seconds", "unit", "window", "inverted", "space")
_MAX_PAINTABLE_BYTES = 2**28
_MAX_EAGER_VOXELS = 2**23


class LayerData(NamedTuple):
    """A layer in the form that napari's hooks use."""

    data: Any
    arguments: dict[str, Any]
    layer_type: str


def add_to_viewer(viewer: Viewer, image: Image, name: str = "image", **arguments: Any) -> Layer:
    """Display an `Image` at its world position.

    Parameters
    ----------
    image
        It becomes a Labels layer if it has a legend, and otherwise an Image layer.
    name
        The name of the layer.
    **arguments
        Further arguments of the layer, such as `colormap`.

    Returns
    -------
    Layer
        The new layer. Its axes are those of `image`, transposed to the nearest world axes.
    """
    if is_plugin_enabled():
        PluginManager.instance().activate(PLUGIN_NAME)  # so that napari saves the layer with the plugin's writers
    return add_layer(viewer, name, create_layer_data(image, **arguments))


def add_layer(viewer: Viewer, name: str, layer_data: LayerData) -> Layer:
    data, arguments, layer_type = layer_data
    setup_viewer(viewer)
    # Hidden until it is in the viewer, or it would first compute a slice that is never displayed.
    layer = Layer.create(data, arguments | {"name": name, "visible": False}, layer_type)
    viewer.add_layer(layer)
    layer.visible = arguments.get("visible", True)
    if layer_type == "labels":
        layer.editable = isinstance(data, np.ndarray)
    return layer


def create_layer_data(
    image: Image,
    geometry: LayerGeometry | None = None,
    view: ViewState | None = None,
    *,
    compute_all: bool = True,
    rgb: bool = False,
    **style: Any,
) -> LayerData:
    """Convert `image` to the data and arguments of a layer. This is safe off the main thread.

    Lazy arrays are passed on as they are, not through dask: napari would compute whole chunks for one slice.

    Parameters
    ----------
    geometry
        The geometry of a layer with the grid of `image`; by default, that of `image` itself.
    view
        If given, the slice that it displays of a lazy image is computed here.
    compute_all
        Whether to compute the whole of a deferred image that is not lazy.
    rgb
        Whether to display three channels as colors. It has no effect on any other image.
    **style
        Further arguments of the layer.
    """
    rgb = rgb and image.get_axis_length("channel") == 3 and (geometry is None or "channel" not in geometry.axes)
    geometry = geometry or LayerGeometry.from_image(image.select_index("channel", 0) if rgb else image)
    if compute_all and not image.lazy:
        values = image.data
        # Painting must not modify the result that the layer displays.
        image = image.replace(data=values if image.legend is None else values.copy(), coarser=image.coarser)
    geometry = _match_leading_axes(geometry, image.select_index("channel", 0) if rgb else image)
    pyramid = image.build_pyramid() if image.lazy or geometry.multiscale else [image]
    levels = [(_arrange_color_level if rgb else _arrange_level)(level, geometry) for level in pyramid]
    if view is not None and not rgb and style.get("visible", True):
        levels = view.prefetch_levels(geometry, levels)
    metadata = {name: getattr(image, name) for name in _IMAGE_ATTRIBUTES}
    metadata |= {"shape": geometry.shape, "axes": geometry.axes, "order": geometry.order}
    arguments = geometry.get_layer_arguments() | {"multiscale": len(levels) > 1}
    if image.legend is not None:
        arguments |= create_label_style(image.legend)
    else:
        arguments |= {"rgb": rgb, "colormap": "gray_r" if image.inverted else "gray"}
        if not style.get("contrast_limits"):
            samples = sample_intensities(image)
            style["contrast_limits"] = _select_contrast_limits(samples, image.window)
            metadata["intensity_range"] = compute_contrast_limits(samples, 0)  # the extent of the contrast slider
    arguments |= style | {"metadata": style.get("metadata", {}) | {METADATA: metadata}}
    return LayerData(levels if len(levels) > 1 else levels[0], arguments, "image" if image.legend is None else "labels")


def load_for_painting(image: Image) -> Image:
    """Read labels into memory, if they fit: strokes on a lazy layer would be lost."""
    if image.legend is None or image.coarser or math.prod(image.shape) * image.dtype.itemsize > _MAX_PAINTABLE_BYTES:
        return image
    return image.replace(data=np.asarray(read_region(image.source, create_full_region(image.shape))))


def as_lazy_image(image: Image, max_voxel_count: int = _MAX_EAGER_VOXELS) -> Image:
    """Make a large result lazy, so that its layer computes only the slices that are displayed."""
    if image.lazy or math.prod(image.shape) <= max_voxel_count:
        return image
    array = _map_blocks(partial(_cast_block, image.dtype), image.source, image.shape, image.dtype)
    array.lazy = True
    return image.replace(data=array)


def _select_contrast_limits(samples: NDArray[Any], window: tuple[float, float] | None) -> tuple[float, float]:
    """Many programs store the range of the data as its window, which displays an image with outliers too dark."""
    low, high = compute_contrast_limits(samples, 0)
    return compute_contrast_limits(samples) if window is None or window[0] <= low < high <= window[1] else window


def _match_leading_axes(geometry: LayerGeometry, image: Image) -> LayerGeometry:
    """napari aligns layers on their trailing axes, so the axes of `geometry` come last, and without gaps."""
    shared_axes = [
        axis for index, axis in enumerate(geometry.axes) if set(geometry.axes[: index + 1]) & set(image.axes)
    ]
    axes = [axis for axis in image.axes if axis not in shared_axes] + shared_axes
    lengths = dict(zip(geometry.axes, geometry.shape, strict=False)) | dict(zip(image.axes, image.shape, strict=False))
    return geometry.with_axes(axes, [lengths[axis] for axis in axes])


def _arrange_level(level: Image, geometry: LayerGeometry) -> Array:
    """Return the array of `level` with its axes in the order of `geometry`, and repeated along those that it lacks."""
    leading_order = [level.axes.index(axis) for axis in geometry.axes if axis in level.axes]
    array = transpose_lazily(level.source, [*leading_order, *(len(level.axes) + axis for axis in geometry.order)])
    if not array.dtype.isnative:  # OpenGL ignores the byte order
        native_dtype = array.dtype.newbyteorder("=")
        array = _map_blocks(partial(_cast_block, native_dtype), array, array.shape, native_dtype)
    if len(leading_order) == len(geometry.axes):
        return array
    array = index_lazily(array, tuple(slice(None) if axis in level.axes else None for axis in geometry.axes))
    leading_count = len(geometry.axes)
    shape = (*geometry.shape[:leading_count], *array.shape[leading_count:])
    return _map_blocks(_broadcast_block, array, shape, array.dtype)


def _arrange_color_level(level: Image, geometry: LayerGeometry) -> Array:
    """Arrange `level` with its channel axis last, where napari expects the colors."""
    array = _arrange_level(
        level, geometry.with_axes(("channel", *geometry.axes), (3, *geometry.shape[: -geometry.ndim]))
    )
    return transpose_lazily(array, [*range(1, len(array.shape)), 0])


def _map_blocks(function: Callable[..., NDArray[Any]], array: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    chunks = tuple(
        chunk_sizes if sum(chunk_sizes) == length else (1,) * length
        for chunk_sizes, length in zip(get_chunks(array), shape, strict=True)
    )
    block_input = BlockInput(array, partial(_get_unbroadcast_region, array.shape))
    return ComputedArray(function, block_input, shape=shape, dtype=dtype, chunks=chunks)


def _get_unbroadcast_region(shape: tuple[int, ...], region: Region) -> Region:
    return tuple(span if length > 1 else slice(0, 1) for span, length in zip(region, shape, strict=True))


def _broadcast_block(region: Region, block: NDArray[Any]) -> NDArray[Any]:
    return np.broadcast_to(block, get_region_shape(region))


def _cast_block(dtype: Any, _region: Region, block: NDArray[Any]) -> NDArray[Any]:
    return block.astype(dtype)
