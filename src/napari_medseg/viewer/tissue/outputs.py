"""The layers of a segmentation."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Any

from ...core.image import Image
from ...pipelines import AtlasSegmentation
from ...tissue import Segmentation
from ..layers.geometry import LayerGeometry
from ..layers.results import LayerRequest
from ..layers.sources import LayerSource
from ..layers.styles import create_diverging_style

CORRECTED = "corrected"
BIAS_FIELD = "bias field"
QUANTIZED = "quantized"
MEMBERSHIPS = "memberships"
MASK = "mask"
ATLAS_SPACE = "in atlas space"
CLASSES = "classes"

CLASSES_OPACITY = 0.45

StyledImage = tuple[Image, dict[str, Any]]


def create_segmentation_requests(
    sources: Sequence[LayerSource], result: Segmentation, enabled_outputs: Collection[str]
) -> list[LayerRequest]:
    """List the layers of `result`, bottom first. `sources` are its channels."""

    def create_request(source: LayerSource, name: str, create: Callable[[], StyledImage]) -> LayerRequest:
        geometry = sources[0].geometry  # all outputs share the grid of the first channel
        return LayerRequest(source.layer, name, geometry, result, create, name not in (CORRECTED, CLASSES))

    def select_channel(attribute: str, index: int, style: dict[str, Any]) -> StyledImage:
        image: Image = getattr(result, attribute)
        return image.select_index("channel", index) if len(sources) > 1 else image, style

    def create_bias_field(index: int) -> StyledImage:
        image, style = select_channel("bias", index, {"opacity": 0.7, "visible": BIAS_FIELD in enabled_outputs})
        return image, create_diverging_style(image) | style

    requests = []
    for index, source in enumerate(sources):
        input_style = source.get_display_settings()
        if result.stiffness is not None:
            requests.append(create_request(source, CORRECTED, partial(select_channel, "corrected", index, input_style)))
            requests.append(create_request(source, BIAS_FIELD, partial(create_bias_field, index)))
        if QUANTIZED in enabled_outputs:
            requests.append(create_request(source, QUANTIZED, partial(select_channel, "quantized", index, input_style)))
    if MEMBERSHIPS in enabled_outputs:
        membership_style = {"contrast_limits": (0, 1), "colormap": "magma"}
        requests.append(create_request(sources[0], MEMBERSHIPS, lambda: (result.memberships, membership_style)))
    requests.append(create_request(sources[0], CLASSES, lambda: (result.labels, {"opacity": CLASSES_OPACITY})))
    if MASK in enabled_outputs:
        requests.append(create_request(sources[0], MASK, lambda: (result.mask, {"opacity": 0.5})))
    if ATLAS_SPACE in enabled_outputs and isinstance(result, AtlasSegmentation):
        geometry = LayerGeometry.from_image(result.atlas.template)

        def resample_to_atlas(attribute: str, style: dict[str, Any]) -> StyledImage:
            return result.to_atlas_space(getattr(result, attribute)), style

        for name, attribute, style in ((CORRECTED, "corrected", {}), (CLASSES, "labels", {"opacity": CLASSES_OPACITY})):
            create = partial(resample_to_atlas, attribute, style)
            requests.append(LayerRequest(sources[0].layer, f"{name} {ATLAS_SPACE}", geometry, result, create, True))
    return requests
