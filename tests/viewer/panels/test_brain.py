import numpy as np
import pandas as pd
import pytest

import napari_medseg as ms
from napari_medseg.pipelines import create_atlas_head
from napari_medseg.samples.scores import compute_dice
from napari_medseg.viewer import add_to_viewer, image_of
from tests.viewer.helpers import assert_same_geometry


@pytest.fixture(scope="module")
def atlas_head():
    return create_atlas_head(3.0)


def test_run_classifies_a_raw_head_with_the_atlas(viewer, open_panel, run_panel, wait_until_idle, atlas_head):
    add_to_viewer(viewer, atlas_head.image, "head")
    panel = run_panel(open_panel("tissue"))
    assert panel.quality_banner.severity == "success"
    rows = panel.volumes_tab.table.rows
    assert [row["name"] for row in rows] == ["CSF", "Gray matter", "White matter"]
    assert panel.volumes_tab.table.headers[1] == "volume (mL)"
    assert f"{panel.result.intracranial_volume:,.0f} mL" in panel.volumes_tab.note.text()

    panel.output_checkboxes["mask"].click()
    panel.output_checkboxes["in atlas space"].click()
    wait_until_idle(panel)
    assert compute_dice(viewer.layers["head mask"].data, atlas_head.mask.data) > 0.95
    assert image_of(viewer.layers["head classes in atlas space"]).shares_grid(panel.result.atlas.template)

    panel.atlas_inputs.atlas_box.setCurrentText("none")
    assert wait_until_idle(panel).result.atlas_transform is None
    assert "atlas=None" in panel.invocation.create_script()
    assert "head classes in atlas space" not in viewer.layers


def test_visits_are_compared_in_one_run(viewer, open_panel, run_panel, wait_until_idle, qtbot, scan2d, tmp_path):
    lesion = np.s_[76:84, 56:64]
    later_values = scan2d.image.data.copy()
    later_values[lesion] *= 0.3
    later_image = scan2d.image.with_data(np.roll(later_values, (3, -4), (0, 1)))
    layers = [add_to_viewer(viewer, image, name) for image, name in ((scan2d.image, "first"), (later_image, "second"))]
    panel = open_panel("visits")
    assert "no second visit" in run_panel(panel).message.text()
    for box, layer in zip(panel.visit_boxes, layers, strict=False):
        box.layers = [layer]
    assert [not box.isHidden() for box in panel.visit_boxes[:4]] == [True, True, True, False]
    panel.mask_box.layer = add_to_viewer(viewer, scan2d.mask, "mask")

    classes = run_panel(panel).viewer.layers["first visit classes"]
    assert_same_geometry(classes, layers[0], 2)
    assert np.mean(classes.data[0] == classes.data[1]) > 0.97
    assert [row["visit"] for row in panel.volumes_tab.table.rows] == [0, 0, 0, 1, 1, 1]
    panel.difference_checkbox.click()
    difference = viewer.layers["first visit difference"]
    assert (difference.visible, classes.visible) == (True, False)
    assert viewer.dims.current_step[0] == 1
    assert difference.contrast_limits[1] == pytest.approx(np.abs(difference.data).max(), rel=0.5)
    assert np.mean(np.asarray(difference.data)[1][lesion]) < -10 * np.median(np.abs(difference.data))

    volume = panel.volumes_tab.table.rows[5]["volume"]
    classes.paint((1, 80, 60), 3)
    qtbot.waitUntil(lambda: panel.volumes_tab.table.rows[5]["volume"] > volume, timeout=60_000)
    panel.save(tmp_path)
    wait_until_idle(panel)
    np.testing.assert_array_equal(ms.read(tmp_path / "visit_1_labels.nii.gz").data, classes.data[1])
    assert pd.read_csv(tmp_path / "changes.csv")["volume"][5] > volume
