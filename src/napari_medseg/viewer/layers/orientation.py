"""Upright axial, coronal and sagittal views, and the letters that mark their sides."""

from typing import Literal

import numpy as np
lazy from napari import Viewer
lazy from napari.components.overlays import TextOverlay
lazy from napari.layers import Image as ImageLayer
lazy from napari.layers import Layer

from .geometry import ANATOMICAL_AXIS_LABELS, get_layer_shape, is_anatomical
from .settings import get_preferences

type Vertical = Literal["up", "down"]
type Horizontal = Literal["left", "right"]

VIEW_AXES = dict(zip(ANATOMICAL_AXIS_LABELS, [(0, 1, 2), (1, 0, 2), (2, 0, 1)], strict=True))
"""For each view, the world axes that are sliced, vertical and horizontal."""

_SUPERIOR_AXIS = 0
_LEFT_AXIS = 2
_AXIS_LETTERS = ("IS", "AP", "RL")
"""For each world axis, the side at its low and at its high coordinates."""
_LETTER_POSITIONS = ("top_center", "bottom_center", "middle_left", "middle_right")
LETTER_COLOR = "#ffd24a"
_LETTER_SIZE = 14
_MAX_SLICE_FRACTION = 1 / 3


def get_upright_directions(vertical_axis: int, horizontal_axis: int) -> tuple[Vertical, Horizontal]:
    """Return the directions in which two world axes must increase on the screen, under the convention in use."""
    is_mirrored = horizontal_axis == _LEFT_AXIS and get_preferences().convention == "neurological"
    return "up" if vertical_axis == _SUPERIOR_AXIS else "down", "left" if is_mirrored else "right"


def get_side_letters(vertical_axis: int, horizontal_axis: int, vertical: str, horizontal: str) -> str:
    """Return the letters of the top, bottom, left and right edge, given the direction in which each axis increases."""
    top_bottom = _AXIS_LETTERS[vertical_axis][:: 1 if vertical == "down" else -1]
    left_right = _AXIS_LETTERS[horizontal_axis][:: 1 if horizontal == "right" else -1]
    return top_bottom + left_right


def has_anatomical_layer(viewer: Viewer) -> bool:
    return any(layer.visible and is_anatomical(layer) for layer in viewer.layers)


def set_view(viewer: Viewer, view: str) -> None:
    """Show the "axial", "coronal" or "sagittal" slice through the current point. The viewer needs 3 or more axes."""
    leading_count = viewer.dims.ndim - 3
    viewer.dims.ndisplay = 2
    viewer.dims.order = (*range(leading_count), *(leading_count + axis for axis in VIEW_AXES[view]))
    viewer.dims.last_used = leading_count + VIEW_AXES[view][0]
    orient_camera(viewer)


def show_acquired_view(viewer: Viewer, layer: Layer) -> None:
    """Show a coronal or sagittal scan of few slices in that view: its axial slices are thin strips."""
    if isinstance(layer, ImageLayer) and is_anatomical(layer) and viewer.dims.ndisplay == 2:
        shape = get_layer_shape(layer)[-3:]
        slice_count, second_length, _ = sorted(shape)
        if slice_count <= _MAX_SLICE_FRACTION * second_length:
            set_view(viewer, ANATOMICAL_AXIS_LABELS[shape.index(slice_count)])


def orient_camera(viewer: Viewer) -> bool:
    """Turn a 2D view upright, and keep a 3D view from being a mirror image. Return whether the view is anatomical."""
    axes = _get_displayed_world_axes(viewer)
    if not axes:
        return False
    camera = viewer.scene.camera
    vertical, horizontal = get_upright_directions(*axes[-2:])
    depth = "towards"
    if len(axes) == 3:
        # (superior, posterior, left) has the handedness of (away, down, right); each flip or swap reverses it.
        sign = np.linalg.det(np.eye(3)[axes]) * (-1) ** ((vertical == "up") + (horizontal == "left"))
        depth = "away" if sign > 0 else "towards"
    camera.orientation = (depth, vertical, horizontal)
    return True


def update_letters(viewer: Viewer) -> None:
    """Mark the edges of the canvas. The letters follow the camera, so they stay true if the user flips it."""
    axes = _get_displayed_world_axes(viewer)
    directions = map(str, viewer.scene.camera.orientation2d)
    letters = get_side_letters(axes[0], axes[1], *directions) if len(axes) == 2 else ""
    overlays = viewer.canvas.overlays
    for index, position in enumerate(_LETTER_POSITIONS):
        key = f"medseg_{position}"
        if letters and key not in overlays:
            overlays[key] = TextOverlay(
                position=position, color=LETTER_COLOR, font_size=_LETTER_SIZE, box=False, gridded=True
            )
        if key in overlays:
            overlays[key].text = letters[index : index + 1]
            overlays[key].visible = bool(letters)


def _get_displayed_world_axes(viewer: Viewer) -> list[int]:
    """Return the displayed axes as indices into (superior, posterior, left), or none unless the view is anatomical."""
    axes = [axis - (viewer.dims.ndim - 3) for axis in viewer.dims.displayed]
    return axes if has_anatomical_layer(viewer) and min(axes) >= 0 and viewer.dims.ndim >= 3 else []
