"""The entries of napari's sample menu. Each is generated, and comes with its ground truth in hidden layers."""

from typing import Any

from ..core.image import Image
from .layers.display import LayerData, create_layer_data
from .layers.styles import create_diverging_style
lazy from ..pipelines import create_atlas_head
lazy from ..registration import apply
lazy from ..samples.pair import pair
lazy from ..samples.particles import particles
lazy from ..stacks import create_label_image

_HEAD_SPACING_MM = 1.5


def create_head_layers() -> list[LayerData]:
    scan = create_atlas_head(_HEAD_SPACING_MM)
    return [
        _create_hidden_layer("true bias field", scan.bias, **create_diverging_style(scan.bias)),
        _create_hidden_layer("true classes", scan.labels),
        _create_hidden_layer("brain mask", scan.mask),
        create_layer_data(scan.image, name="head"),
    ]


def create_pair_layers() -> list[LayerData]:
    scans = pair()
    return [
        _create_hidden_layer("T2 truly aligned", apply(scans.transform, scans.moving, like=scans.fixed)),
        create_layer_data(scans.fixed, name="T1"),
        create_layer_data(scans.moving, name="T2", colormap="green", blending="additive"),
    ]


def create_particle_layers() -> list[LayerData]:
    stack = particles()
    return [
        _create_hidden_layer("true views", stack.views),
        _create_hidden_layer("true particle classes", create_label_image(stack.image, stack.labels)),
        create_layer_data(stack.image, name="particles"),
    ]


def _create_hidden_layer(name: str, image: Image, **style: Any) -> LayerData:
    return create_layer_data(image, name=name, visible=False, **style)
