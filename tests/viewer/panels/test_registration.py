import dask.array as da
import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.viewer import add_to_viewer, image_of
from tests.grids import ORIENTATIONS, reorient_image, transform_geometry
from tests.viewer.helpers import assert_same_geometry, get_finest_level, run_copied_script


@pytest.fixture
def panel(viewer, open_panel, scans2d):
    panel = open_panel("registration")
    add_to_viewer(viewer, scans2d.fixed, "fixed")
    add_to_viewer(viewer, scans2d.moving, "moving")
    return panel


@pytest.mark.parametrize("orientation", ["sagittal", "oblique", "lazy"])
def test_the_result_and_each_overlay_share_the_fixed_grid(
    viewer, open_panel, run_panel, wait_until_idle, scans, orientation
):
    fixed = (
        scans.fixed.with_data(da.from_array(scans.fixed.data, 20))
        if orientation == "lazy"
        else ORIENTATIONS[orientation](scans.fixed)
    )
    source = add_to_viewer(viewer, fixed, "fixed")
    add_to_viewer(viewer, reorient_image(scans.moving, (1, 0, 2)).in_unit("um"), "moving")
    panel = open_panel("registration")
    panel.form.controls["model"].value = "deformable"
    assert run_panel(panel).quality_banner.severity == "success"
    expected = ms.register(fixed, scans.moving, model="deformable").resampled
    assert np.corrcoef(np.ravel(image_of(viewer.layers["moving registered"])), np.ravel(expected))[0, 1] > 0.995
    for control in [*panel.comparison_buttons.values(), *panel.overlay_checkboxes.values()]:
        previous_layers = set(viewer.layers)
        control.click()
        added = set(wait_until_idle(panel).viewer.layers) - previous_layers
        assert added
        for layer in added:
            assert_same_geometry(layer, source, 3)
            assert get_finest_level(layer).std() > 0
    assert not {"moving checkerboard", "moving fixed edges"} & {layer.name for layer in viewer.layers}


def test_flicker_and_the_plots(viewer, panel, run_panel, wait_until_idle, qtbot, scans2d):
    assert scans2d.error(run_copied_script(run_panel(panel)).transform) < 0.5
    (curve,) = panel.convergence_plots.history_plot.listDataItems()
    label = f"Mutual information: {curve.yData[0]:.3f} before, {curve.yData[-1]:.3f} after."
    assert panel.convergence_plots.metric_label.text() == label
    assert panel.convergence_plots.histogram_plots[1].image_item.image.shape[:2] == panel.result.histogram_after.shape
    panel.comparison_buttons["Flicker"].click()
    layer = wait_until_idle(panel).viewer.layers["moving flicker"]
    for opacity in (0, 1):
        qtbot.waitUntil(lambda expected=opacity: layer.opacity == expected)
    panel.comparison_buttons["Flicker"].click()
    assert len(wait_until_idle(panel).viewer.layers) == 3


def test_a_failed_quality_check_is_a_banner_with_advice(viewer, panel, run_panel):
    viewer.layers["moving"].data = np.random.default_rng(0).random((100, 100))
    assert run_panel(panel).quality_banner.severity == "error"
    assert panel.quality_banner.isVisible()
    assert "No clear optimum" in panel.quality_banner.text() and "Try this" in panel.quality_banner.text()


def test_landmarks_are_picked_alternately(viewer, open_panel, run_panel, scans2d):
    half_rotation = ms.Linear(np.diag([-1.0, -1, 1]))
    images = [
        add_to_viewer(viewer, scans2d.fixed, "fixed"),
        add_to_viewer(viewer, transform_geometry(scans2d.moving, half_rotation.matrix), "moving"),
    ]
    panel = open_panel("registration")
    panel.form.controls["search"].value = False
    panel.pick_button.click()
    for point in scans2d.points[:3]:
        for image, position in zip(images, (point, half_rotation(scans2d.transform(point))), strict=True):
            assert f"'{image.name}'" in panel.message.text()
            assert [layer for layer in images if layer.visible] == [image]
            points = viewer.layers.selection.active
            points.add(points.world_to_data(position))
    assert scans2d.error(half_rotation @ run_panel(panel).result.transform) < 0.5
    assert all(image.visible for image in images)
    assert scans2d.error(half_rotation @ run_copied_script(panel).transform) < 0.5


def test_a_transform_is_saved_loaded_and_applied(
    viewer, panel, run_panel, wait_until_idle, scans2d, tmp_path, answer_dialogs
):
    answer_dialogs(tmp_path / "a.tfm")
    run_panel(panel).transform_controls.save_button.click()
    assert "Saved" in wait_until_idle(panel).message.text()
    panel.transform_controls.load_button.click()
    wait_until_idle(panel)
    labels = ms.apply(scans2d.transform.inverse(), scans2d.labels, like=scans2d.moving)
    points = viewer.add_points(scans2d.transform(scans2d.points[:5]), name="points", units=("mm", "mm"))
    for layer in (add_to_viewer(viewer, labels, "labels"), points):
        panel.transform_controls.target_box.layer = layer
        panel.transform_controls.apply_button.click()
        wait_until_idle(panel)
    assert np.mean(viewer.layers["labels transformed"].data == scans2d.labels.data) > 0.95
    actual = viewer.layers["points transformed"]
    np.testing.assert_allclose([actual.data_to_world(point) for point in actual.data], scans2d.points[:5], atol=0.7)
    panel.transform_controls.initial_checkbox.click()
    assert "initial=ms.read_transform" in run_panel(panel).invocation.create_script()


def test_a_time_series_is_motion_corrected(viewer, open_panel, run_panel, wait_until_idle, scans2d):
    viewer.add_image(np.stack([np.roll(scans2d.fixed.data, shift, 1) for shift in (0, 3, -2)]), name="series")
    panel = open_panel("registration")
    assert [row["shift_x"] for row in run_panel(panel).motion_table.rows] == pytest.approx([0, 3, -2], abs=0.05)
    assert panel.motion_plot.listDataItems()[-1].yData == pytest.approx([0, 3, -2], abs=0.05)
    panel.comparison_buttons["Checkerboard"].click()
    assert wait_until_idle(panel).viewer.layers[-1].data.shape == viewer.layers["series"].data.shape


def test_inputs_of_the_previous_image_are_reset(viewer, panel, run_panel, scans2d):
    for side, box in panel.mask_boxes.items():
        box.layer = viewer.add_labels(np.ones((500, 500), np.uint8), name=f"{side} mask", translate=(-250, -250))
    run_panel(panel)
    panel.moving_box.layer = add_to_viewer(viewer, scans2d.moving, "other")
    assert [box.get_state() for box in panel.mask_boxes.values()] == ["fixed mask", None]


def test_each_registered_layer_keeps_its_transform(
    viewer, panel, run_panel, wait_until_idle, scans2d, tmp_path, answer_dialogs
):
    first_transform = run_panel(panel).result.transform
    panel.moving_box.layer = add_to_viewer(viewer, scans2d.fixed, "other")
    run_panel(panel)
    controls = panel.transform_controls
    assert controls.transform_box.layer.name == "other registered"

    controls.transform_box.layer = viewer.layers["moving registered"]
    controls.invert_checkbox.click()
    answer_dialogs(tmp_path / "inverse.tfm")
    controls.save_button.click()
    wait_until_idle(panel)
    inverse = ms.read_transform(tmp_path / "inverse.tfm")
    np.testing.assert_allclose(inverse(first_transform(scans2d.points)), scans2d.points, atol=1e-3)

    panel.moving_box.layer = viewer.layers["moving"]
    controls.target_box.layer = add_to_viewer(viewer, scans2d.labels, "labels")
    controls.apply_button.click()
    wait_until_idle(panel)
    expected = ms.apply(scans2d.transform.inverse(), scans2d.labels, like=scans2d.moving)
    assert_same_geometry(viewer.layers["labels transformed"], viewer.layers["moving"], 2)
    assert np.mean(image_of(viewer.layers["labels transformed"]).data == expected.data) > 0.95


def test_a_single_volume_is_not_taken_for_a_time_series(viewer, open_panel, run_panel, scans):
    add_to_viewer(viewer, scans.fixed, "volume")
    assert "both the fixed and the moving" in run_panel(open_panel("registration")).message.text()


def test_fill_and_coverage_mark_what_the_moving_image_lacks(viewer, panel, run_panel, scans2d):
    viewer.layers["moving"].data = scans2d.moving.data[:90]
    panel.form.controls["fill"].value = -7
    panel.overlay_checkboxes["Coverage"].click()
    run_panel(panel)
    is_covered = viewer.layers["moving coverage"].data > 0
    assert 0.5 < is_covered.mean() < 0.9
    assert np.mean((viewer.layers["moving registered"].data == -7) != is_covered) > 0.99


def test_rgb_layers_are_registered(viewer, open_panel, run_panel, scans2d):
    fixed = np.uint8(255 * np.multiply.outer(scans2d.fixed.data / scans2d.fixed.data.max(), [1, 0.6, 0.3]).clip(0))
    viewer.add_image(fixed, name="fixed")
    viewer.add_image(np.roll(fixed[..., ::-1], (4, -3), (0, 1)), name="moving")
    panel = open_panel("registration")
    panel.comparison_buttons["Checkerboard"].click()
    np.testing.assert_allclose(run_panel(panel).result.transform([[60, 60]]), [[64, 57]], atol=0.1)
    registered = viewer.layers["moving registered"]
    assert registered.rgb
    assert np.abs(registered.data.astype(float) - fixed[..., ::-1])[10:-10, 10:-10].mean() < 1
