"""Points layers in the coordinates of an image."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy from napari import Viewer
lazy from napari.layers import Points

from ...core.affines import apply_affine
from ...core.errors import InputError
from ...core.image import METERS_PER_UNIT
from ..layers.geometry import LayerGeometry, find_common_unit, get_data_to_world

_POINTS_PER_IMAGE_SIDE = 50


def get_world_points(layer: Points, geometry: LayerGeometry) -> NDArray[np.float64]:
    """Return the points of `layer`, (n, ndim), in the spatial world coordinates and unit of `geometry`."""
    ndim = geometry.ndim
    if layer.ndim < ndim:
        raise InputError(f"'{layer.name}' has {layer.ndim}D points, but the image is {ndim}D; pick them on the image.")
    _, image_unit = geometry.get_spatial_affine()
    points_unit, factors = find_common_unit(layer.units[-ndim:])
    scale = METERS_PER_UNIT[points_unit] / METERS_PER_UNIT[image_unit] if points_unit and image_unit else 1
    return np.asarray(apply_affine(get_data_to_world(layer), layer.data)[:, -ndim:] * factors * scale)


def add_points_layer(viewer: Viewer, geometry: LayerGeometry, indices: ArrayLike, **arguments: Any) -> Points:
    """Add points, (n, ndim), that are given as indices of a layer with `geometry`, which has only spatial axes.

    The new layer has that spacing but no rotation, even for an oblique image: napari cannot slice rotated points.
    """
    spacing = np.linalg.norm(geometry.index_to_world[:-1, :-1], axis=0)
    points = apply_affine(geometry.index_to_world, indices) / spacing
    arguments = {"size": max(geometry.shape) / _POINTS_PER_IMAGE_SIDE} | arguments
    return viewer.add_points(points, ndim=geometry.ndim, scale=spacing, units=geometry.units, **arguments)
