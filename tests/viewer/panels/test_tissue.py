import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import napari_medseg as ms
from napari_medseg.samples.head import head
from napari_medseg.samples.scores import compute_dice
from napari_medseg.viewer import add_to_viewer, image_of
from tests.grids import ORIENTATIONS
from tests.viewer.helpers import assert_same_geometry, click_button, get_finest_level, run_copied_script


@pytest.mark.parametrize("orientation", ORIENTATIONS)
def test_results_share_the_geometry_of_their_source(viewer, open_panel, run_panel, scan, orientation):
    image = ORIENTATIONS[orientation](scan.image)
    source = add_to_viewer(viewer, image, "scan")
    before = source.data.copy()
    run_panel(open_panel("tissue"))
    assert [layer.name for layer in viewer.layers] == ["scan", "scan corrected", "scan bias field", "scan classes"]
    np.testing.assert_array_equal(image_of(viewer.layers["scan classes"]).data, ms.segment(image).labels.data)
    np.testing.assert_array_equal(source.data, before)
    for layer in viewer.layers:
        assert_same_geometry(layer, source, 3)
    viewer.dims.ndisplay = 3
    assert viewer.screenshot(flash=False)[..., :3].any()


@pytest.mark.parametrize("layer_type", ["lazy", "multiscale", "rgb", "transformed"])
def test_other_layer_types(viewer, open_panel, run_panel, wait_until_idle, scan2d, layer_type):
    values = np.uint8(scan2d.image.data / 8)
    data = {"lazy": da.from_array(values, 50), "multiscale": [values, values[::2, ::2]], "rgb": np.dstack([values] * 3)}
    geometry = (
        {"scale": (2, 2), "translate": (5, -9), "rotate": 30, "units": "um"} if layer_type == "transformed" else {}
    )
    source = viewer.add_image(data.get(layer_type, values), name="scan", **geometry)
    panel = run_panel(open_panel("tissue"))
    np.testing.assert_array_equal(get_finest_level(viewer.layers["scan classes"]), ms.segment(values).labels.data)
    if layer_type != "rgb":
        assert_same_geometry(viewer.layers["scan classes"], source, 2)
    assert bool(panel.volumes_tab.table.rows) == (layer_type != "lazy")
    panel.volumes_tab.measure_button.click()
    assert len(wait_until_idle(panel).volumes_tab.table.rows) == 3


def test_view_controls(viewer, open_panel, run_panel, wait_until_idle, scan2d, tmp_path, answer_dialogs):
    add_to_viewer(viewer, scan2d.image, "scan")
    panel = run_panel(open_panel("tissue"))
    classes, field = viewer.layers["scan classes"], viewer.layers["scan bias field"]
    assert classes.features["name"].tolist() == ["Class 1", "Class 2", "Class 3"]
    assert len({tuple(classes.get_color(label)) for label in (1, 2, 3)}) == 3
    assert np.mean(field.contrast_limits) == pytest.approx(1)
    assert len(panel.histogram_plot.listDataItems()) == 2
    panel.show_input_button.click()
    panel.output_checkboxes["bias field"].click()
    panel.class_style_box.setCurrentText("contours")
    assert (viewer.layers["scan corrected"].visible, field.visible, classes.contour) == (False, True, 1)
    panel.output_checkboxes["memberships"].click()
    assert wait_until_idle(panel).viewer.layers["scan memberships"].data.shape == (3, *scan2d.image.shape)
    panel.output_checkboxes["memberships"].click()
    assert "scan memberships" not in wait_until_idle(panel).viewer.layers
    answer_dialogs(tmp_path / "volumes.csv")
    panel.volumes_tab.export_button.click()
    wait_until_idle(panel)
    assert (tmp_path / "volumes.csv").read_text().startswith("class,name,voxels,volume,fuzzy_volume")


def test_the_overlay_follows_a_slider(viewer, open_panel, run_panel, wait_until_idle, scan):
    add_to_viewer(viewer, scan.image, "scan")
    panel = run_panel(open_panel("tissue"))
    classes = viewer.layers["scan classes"]
    for count in (4, 6, 5):
        panel.form.controls["classes"].value = count
    panel.form.controls["smoothing"].slider.setValue(0.25)
    wait_until_idle(panel)
    assert isinstance(classes.data, np.ndarray)
    np.testing.assert_array_equal(classes.data, ms.segment(scan.image, classes=5, smoothing=1.6).labels.data)


def test_a_preview_sees_what_was_painted_since(viewer, open_panel, run_panel, wait_until_idle, scan2d):
    add_to_viewer(viewer, scan2d.image, "scan")
    panel = open_panel("tissue")
    panel.mask_box.layer = mask = add_to_viewer(viewer, scan2d.mask, "mask")
    run_panel(panel)
    mask.paint((80, 60), 0)
    panel.form.controls["fuzziness"].value = 2.5
    np.testing.assert_array_equal(wait_until_idle(panel).viewer.layers["scan classes"].data > 0, mask.data > 0)


def test_a_shape_as_the_mask(viewer, open_panel, run_panel, scan):
    viewer.add_image(scan.image.data, name="scan", scale=(2, 2, 2))
    panel = open_panel("tissue")
    panel.mask_box.layer = viewer.add_shapes([[40, 39, 29], [40, 39, 71], [40, 81, 71], [40, 81, 29]])
    expected = np.zeros(scan.image.shape, bool)
    expected[:, 20:41, 15:36] = True
    np.testing.assert_array_equal(run_panel(panel).viewer.layers["scan classes"].data > 0, expected)
    np.testing.assert_array_equal(run_copied_script(panel).labels.data > 0, expected)


def test_channels_a_mask_and_painted_seeds(viewer, open_panel, run_panel, scan2d):
    t2 = add_to_viewer(viewer, head(160, ndim=2, contrast="t2", seed=1).image, "t2")
    mask = add_to_viewer(viewer, scan2d.mask, "mask")
    add_to_viewer(viewer, scan2d.image, "t1")
    panel = open_panel("tissue")
    panel.mask_box.layer = mask
    panel.channels_box.layers = [t2]
    click_button(panel.seeds_box.parent(), "New")
    expected = np.uint8([0, 3, 1, 2])[scan2d.labels.data]
    viewer.layers["t1 seeds"].data[::30] = expected[::30]
    assert compute_dice(run_panel(panel).viewer.layers["t1 classes"].data, expected) > 0.9
    assert viewer.layers["t2 corrected"].data.shape == expected.shape


def test_a_series_of_slices_without_bias_correction(viewer, open_panel, run_panel, scan2d):
    viewer.add_image(np.stack([scan2d.image.data - 1000] * 2), name="ct")
    panel = open_panel("tissue")
    panel.first_axis_box.setCurrentText("time")
    assert "bias=False" in run_panel(panel).message.text()
    panel.form.controls["bias"].value = False
    assert [row["frame"] for row in run_panel(panel).volumes_tab.table.rows] == [0, 0, 0, 1, 1, 1]
    assert [layer.name for layer in viewer.layers] == ["ct", "ct classes"]


def test_inputs_of_the_previous_image_are_reset(viewer, open_panel, run_panel, scan2d):
    t1, t2, next_t1 = (add_to_viewer(viewer, scan2d.image, name) for name in ("t1", "t2", "next t1"))
    panel = open_panel("tissue")
    panel.mask_box.layer = mask = add_to_viewer(viewer, scan2d.mask, "mask")
    panel.image_box.layer = t1
    assert panel.mask_box.layer is mask  # the previous image was only a default
    next(action for action in panel.channels_box.create_menu().actions() if action.text() == "t2").trigger()
    panel.form.controls["fuzziness"].value = 1.5
    assert run_panel(panel).invocation.source_layers == [t1, t2]
    assert panel.options_summary.isVisible() and not panel.more_options.isExpanded()
    assert "Channels: t2; Fuzziness: 1.5" in panel.options_summary.text()

    panel.image_box.layer = next_t1
    assert "Mask, Channels" in panel.message.text()
    assert "t2" not in panel.options_summary.text()
    assert run_panel(panel).invocation.layers == [next_t1]


@pytest.mark.parametrize("orientation", ["plain", "sagittal"])
def test_painted_classes_are_measured_and_saved(
    viewer, open_panel, run_panel, wait_until_idle, qtbot, scan, tmp_path, orientation
):
    add_to_viewer(viewer, ORIENTATIONS[orientation](scan.image), "scan")
    panel = run_panel(open_panel("tissue"))
    layer = viewer.layers["scan classes"]
    original = layer.data.copy()

    def has_voxel_counts(labels):
        return [row["voxels"] for row in panel.volumes_tab.table.rows] == np.bincount(labels.ravel())[1:].tolist()

    layer.paint(np.array(original.shape) // 2, 4)  # a new class
    layer.paint((5, 5, 5), 1)  # outside the mask
    assert not has_voxel_counts(layer.data)
    panel.save(tmp_path)
    wait_until_idle(panel)
    np.testing.assert_array_equal(ms.read(tmp_path / "labels.nii.gz").data, image_of(layer).data)
    assert pd.read_csv(tmp_path / "volumes.csv")["voxels"].tolist() == np.bincount(layer.data.ravel())[1:].tolist()
    qtbot.waitUntil(lambda: has_voxel_counts(layer.data), timeout=60_000)
    assert "your edits" in panel.volumes_tab.note.text()

    layer.undo()
    layer.undo()
    qtbot.waitUntil(lambda: has_voxel_counts(original), timeout=60_000)
    assert "your edits" not in panel.volumes_tab.note.text()


def test_the_volumes_are_in_view_at_the_default_width(viewer, open_panel, run_panel, scan):
    add_to_viewer(viewer, scan.image, "scan")
    table = run_panel(open_panel("tissue")).volumes_tab.table
    assert table.headers[1].startswith("volume (m")
    assert table.columnViewportPosition(2) <= table.viewport().width()


def test_priors_number_the_classes(viewer, open_panel, run_panel, scan2d):
    expected = np.uint8([0, 3, 1, 2])[scan2d.labels.data]
    priors = [scan2d.image.with_data(ndimage.gaussian_filter(np.float32(expected == label), 2)) for label in (1, 2, 3)]
    prior_layers = [add_to_viewer(viewer, prior, f"prior {index}") for index, prior in enumerate(priors)]
    add_to_viewer(viewer, scan2d.image, "scan")
    panel = open_panel("tissue")
    panel.mask_box.layer = add_to_viewer(viewer, scan2d.mask, "mask")
    panel.atlas_inputs.priors_box.layers = prior_layers
    assert compute_dice(run_panel(panel).viewer.layers["scan classes"].data, expected) > 0.9
    np.testing.assert_array_equal(run_copied_script(panel).labels, panel.result.labels)
    panel.image_box.layer = add_to_viewer(viewer, scan2d.image, "other")
    assert not panel.atlas_inputs.priors_box.layers


def test_a_channel_on_another_grid_is_registered(viewer, open_panel, run_panel, scans2d):
    t2 = add_to_viewer(viewer, scans2d.moving.subsample((2, 1)), "t2")
    t1 = add_to_viewer(viewer, scans2d.fixed, "t1")
    panel = open_panel("tissue")
    panel.channels_box.layers = [t2]
    corrected = run_panel(panel).viewer.layers["t2 corrected"]
    assert_same_geometry(corrected, t1, 2)
    expected = ms.apply(scans2d.transform, scans2d.moving, like=scans2d.fixed).data
    is_covered = np.isfinite(corrected.data)
    assert np.corrcoef(corrected.data[is_covered], expected[is_covered])[0, 1] > 0.9
    assert "ms.align_channels([" in panel.invocation.create_script()
