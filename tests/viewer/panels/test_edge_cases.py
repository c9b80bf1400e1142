import numpy as np
import pytest

from napari_medseg.viewer import add_to_viewer, image_of
from tests.edge_cases import CASES

PANELS = {"segment": "tissue", "register": "registration", "classify": "stacks"}


def get_layer_box(panel, argument):
    if argument == "fixed_mask":
        return panel.mask_boxes["fixed"]
    return getattr(panel, f"{argument}_box")


@pytest.mark.parametrize("name", CASES)
def test_edge_case(viewer, open_panel, run_panel, name):
    case = CASES[name]()
    layers = {argument: add_to_viewer(viewer, image, argument) for argument, image in case.images.items()}
    before = [np.array(layer.data) for layer in layers.values()]
    panel = open_panel(PANELS[case.job])
    for argument, layer in layers.items():
        get_layer_box(panel, argument).layer = layer
    for option, value in case.options.items():
        panel.form.controls[option].value = value

    run_panel(panel)
    for layer, values in zip(layers.values(), before, strict=True):
        np.testing.assert_array_equal(layer.data, values)
    if case.expected_error:
        assert case.expected_error in panel.message.text()
        assert list(viewer.layers) == list(layers.values())
    elif case.quality_warning:
        assert case.quality_warning in panel.quality_banner.text()
    elif case.job == "register":
        case.check(panel.result.transform)
        assert image_of(viewer.layers["moving registered"]).shares_grid(case.images["fixed"])
    elif case.job == "segment":
        case.check(image_of(viewer.layers["image classes"]))
    else:
        case.check(viewer.layers["stack classes"].data[:, 0, 0])
