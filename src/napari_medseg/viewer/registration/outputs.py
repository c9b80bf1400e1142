"""The layers of a registration."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from napari.utils import Colormap

from ...core.image import Image
from ...registration import Registration
from ..jobs.invocation import JobInvocation
from ..layers.geometry import LayerGeometry
from ..layers.results import LayerRequest
from ..layers.styles import compute_contrast_limits, create_diverging_style, sample_intensities
from ..layers.view import ViewState
from . import overlays

REGISTERED = "registered"
FLICKER = "flicker"

StyledImage = tuple[Image, dict[str, Any]]

_OVERLAY_COLORS = {"yellow": (1, 0.8, 0), "cyan": (0, 0.75, 1), "red": (1, 0, 0)}
_EDGE_QUANTILES = (0.7, 0.93)
"""Of the local maxima of the gradient: weaker ones are invisible, and stronger ones saturated."""


def has_deformation(result: Registration) -> bool:
    return result.model == "deformable" and not result.is_series


def create_registration_requests(
    invocation: JobInvocation[Registration], result: Registration, view_state: ViewState, overlay_names: Collection[str]
) -> list[LayerRequest]:
    """List the resampled image and the overlays named in `overlay_names`, bottom first, on the fixed grid."""
    moving, fixed = invocation.sources
    plane = _get_displayed_plane(fixed.geometry, view_state)
    fixed_style = fixed.get_display_settings()
    moving_style = moving.get_display_settings()
    fixed_frame = _select_channel(result.fixed, invocation.arguments["channel"], fixed_style)
    while fixed_frame.axes:
        fixed_frame = fixed_frame.frame(0)
    requests = []

    def add_request(name: str, create: Callable[[], StyledImage], cache_key: object = result) -> None:
        requests.append(LayerRequest(moving.layer, name, fixed.geometry, cache_key, create))

    def select_resampled_channel() -> Image:
        return _select_channel(result.resampled, invocation.arguments["channel"], moving_style)

    def create_checkerboard() -> StyledImage:
        return overlays.create_checkerboard(fixed_frame, select_resampled_channel()), {"contrast_limits": (0, 1)}

    def create_edges() -> StyledImage:
        image = overlays.create_edge_image(fixed_frame, plane)
        sample = sample_intensities(image if image.lazy else image.load())
        magnitudes = sample[sample > 0]
        limits = compute_contrast_limits(np.quantile(magnitudes, _EDGE_QUANTILES) if magnitudes.size else [0, 1], 0)
        return image, _create_overlay_style("yellow", limits)

    def create_warped_grid() -> StyledImage:
        assert result.deformation is not None
        image = overlays.create_warped_grid(result.deformation, fixed_frame, plane)
        return image, _create_overlay_style("cyan", (0, 1))

    add_request(REGISTERED, lambda: (result.resampled, moving_style | {"colormap": "gray"}))
    if "Colors" in overlay_names:
        magenta_style = _omit_rgb_style(fixed_style) | {"colormap": "magenta"}
        green_style = _omit_rgb_style(moving_style) | {"colormap": "green", "blending": "additive"}
        add_request("magenta (fixed)", lambda: (fixed_frame, magenta_style))
        add_request("green (registered)", lambda: (select_resampled_channel(), green_style))
    if "Checkerboard" in overlay_names:
        add_request("checkerboard", create_checkerboard)
    if "Edges" in overlay_names:
        add_request("fixed edges", create_edges, (result, plane))
    if "Flicker" in overlay_names:
        add_request(FLICKER, lambda: (result.fixed if fixed_style.get("rgb") else fixed_frame, fixed_style))
    if "Coverage" in overlay_names:
        add_request("coverage", lambda: (result.coverage, {"opacity": 0.3}))
    if "Mismatch" in overlay_names and not result.is_series:
        add_request("mismatch", lambda: (result.mismatch, _create_overlay_style("red", (0, 1)) | {"opacity": 0.7}))
    if "Jacobian" in overlay_names and has_deformation(result):
        add_request("Jacobian", lambda: (result.jacobian, create_diverging_style(result.jacobian) | {"opacity": 0.6}))
    if "Warped grid" in overlay_names and has_deformation(result):
        add_request("warped grid", create_warped_grid, (result, plane))
    return requests


def _create_overlay_style(color_name: str, contrast_limits: tuple[float, float]) -> dict[str, Any]:
    """Fade from transparent to one color. Additive blending would be invisible on a bright-field image."""
    color = _OVERLAY_COLORS[color_name]
    colormap = Colormap([(*color, 0), (*color, 1)], name=f"clear-{color_name}")
    return {"colormap": colormap, "contrast_limits": contrast_limits, "blending": "translucent"}


def _omit_rgb_style(style: dict[str, Any]) -> dict[str, Any]:
    """One channel of an RGB layer gets its own contrast limits, so that two stains are equally bright."""
    return {} if style.get("rgb") else style


def _select_channel(image: Image, channel: int | None, style: dict[str, Any]) -> Image:
    """Select the channel to compare: `channel`, or else green of an RGB layer and the first of any other."""
    if "channel" not in image.axes:
        return image
    index = int(style.get("rgb", False)) if channel is None else channel
    return image.select_index("channel", min(index, image.get_axis_length("channel") - 1))


def _get_displayed_plane(geometry: LayerGeometry, view_state: ViewState) -> list[int]:
    """Return the two spatial axes of the layer's `Image` that run along the canvas."""
    leading_count = len(geometry.axes)
    layer_axes = [axis for axis in view_state.get_displayed_axes(geometry) if axis >= leading_count]
    image_axes = [geometry.order[axis - leading_count] for axis in layer_axes]
    return sorted(image_axes[-2:] if len(image_axes) > 1 else geometry.order[-2:])
