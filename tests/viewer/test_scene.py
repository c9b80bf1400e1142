import json
from dataclasses import replace

import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg import io
from napari_medseg.viewer import add_to_viewer, image_of
from napari_medseg.viewer.layers.geometry import get_data_to_world
from napari_medseg.viewer.layers.legends import rename_label
from tests.grids import ORIENTATIONS, assert_same_image, create_rigid_matrix


@pytest.fixture
def save_scene(viewer, qtbot, answer_dialogs, tmp_path):
    def save():
        panel = viewer.window.add_plugin_dock_widget("napari-medseg", "Views and scene")[1].panel
        answer_dialogs(tmp_path / "scene.mrb")
        panel.save_button.click()
        qtbot.waitUntil(lambda: not panel.tasks.is_working, timeout=60_000)
        assert panel.message.text() == "Saved scene.mrb."
        return tmp_path / "scene.mrb"

    return save


def test_every_layer_is_restored(viewer, scan, save_scene):
    from napari_medseg.registration import as_transform

    image = ORIENTATIONS["oblique"](ORIENTATIONS["sagittal"](scan.image))
    registered = add_to_viewer(viewer, image, "t1", colormap="magma", gamma=0.7, blending="additive")
    registered.metadata["medseg_transforms"] = (as_transform(create_rigid_matrix((5, 0, 3), (1, 2, 3))),)
    viewer.add_shapes([[[0, 1, 1], [0, 1, 9], [0, 7, 4]]], shape_type="polygon", face_color="red", name="outline")
    labels = add_to_viewer(viewer, scan.labels, "<classes>", opacity=0.3)
    labels.paint((30, 30, 30), 9)
    labels.contour = 1
    rename_label(labels, 2, "cortex")
    viewer.add_labels(np.eye(9, dtype=np.uint16) * 300, name="plain", translate=(4, 5), visible=False)
    viewer.add_image(np.random.default_rng(0).integers(0, 255, (40, 40, 3), np.uint8), name="photo")
    viewer.add_points([[1, 2, 3]], name="landmarks", scale=(2, 1, 1), features={"label": ["AC"]}, text="{label}")
    viewer.add_points(ndim=3, name="empty")
    viewer.dims.order = (2, 0, 1)
    viewer.dims.point = (3, 4, 5)
    expected_point = viewer.dims.point
    expected_layers = list(viewer.layers)

    path = save_scene()
    viewer.layers.clear()
    viewer.open(path, plugin="napari-medseg")
    assert [layer.name for layer in viewer.layers] == [layer.name for layer in expected_layers]
    for actual, expected in zip(viewer.layers, expected_layers, strict=True):
        np.testing.assert_array_equal(actual.data, expected.data)
        np.testing.assert_allclose(get_data_to_world(actual), get_data_to_world(expected), atol=1e-9)
        for name in ("visible", "opacity", "blending", "units", "contour", "gamma", "contrast_limits", "rgb"):
            assert getattr(actual, name, None) == getattr(expected, name, None), (actual.name, name)
    layers = viewer.layers
    assert_same_image(image_of(layers["t1"]), image)
    assert layers["t1"].colormap.name == "magma"
    (transform,) = layers["t1"].metadata["medseg_transforms"]
    np.testing.assert_allclose(transform([0, 0, 0]), (1, 2, 3), atol=1e-9)
    assert image_of(layers["<classes>"]).legend[2].name == "cortex"
    for index, label in ((2, 2), (2, 9), (3, 300)):
        np.testing.assert_allclose(layers[index].get_color(label), expected_layers[index].get_color(label), atol=0.01)
    assert list(layers["landmarks"].text.values) == ["AC"]
    assert (viewer.dims.order, viewer.dims.point) == ((2, 0, 1), pytest.approx(expected_point))
    (points,) = (node for node in io.read_bundle(path).nodes if node.name == "landmarks")
    np.testing.assert_allclose(points.points, [[2, 2, 3]])


def test_the_widgets_are_restored(viewer, scan2d, open_panel, run_panel, wait_until_idle, save_scene):
    add_to_viewer(viewer, scan2d.image, "scan")
    panel = open_panel("tissue")
    panel.form.controls["classes"].value = 4
    expected_state = run_panel(panel).get_state()
    path = save_scene()
    viewer.window.remove_dock_widget("all")
    viewer.layers.clear()

    viewer.open(path, plugin="napari-medseg")
    (restored,) = (widget.panel for widget in viewer.window.dock_widgets.values())
    assert restored is not panel
    assert json.dumps(wait_until_idle(restored).get_state()) == json.dumps(expected_state)
    viewer.open(path, plugin="napari-medseg")  # napari renames the second copy of each layer
    assert wait_until_idle(restored).get_state()["inputs"]["image"] == "scan [1]"


def test_a_lazy_layer_is_referenced(viewer, tmp_path, save_scene, monkeypatch):
    monkeypatch.setattr("napari_medseg.io.stores.LAZY_BYTES", 1000)
    image = ms.Image(np.random.default_rng(0).random((40, 64, 64), np.float32), unit="mm")
    ms.write(tmp_path / "large.nii", image)
    viewer.open(tmp_path / "large.nii", plugin="napari-medseg")[0].translate = (5, 0, 0)
    for _ in range(2):  # the reference survives reopening
        path = save_scene()
        assert path.stat().st_size < image.data.nbytes / 20
        viewer.layers.clear()
        (layer,) = viewer.open(path, plugin="napari-medseg")
        assert_same_image(image_of(layer), image.replace(affine=create_rigid_matrix(shift=(5, 0, 0))))


def test_edits_in_slicer_take_precedence_over_the_saved_state(viewer, scan, save_scene):
    add_to_viewer(viewer, scan.image, "t1")
    add_to_viewer(viewer, scan.labels, "classes")
    viewer.add_points([[1, 2, 3]], name="landmarks", units="mm")
    path = save_scene()
    volume, segmentation, points = io.read_bundle(path).nodes
    moved = volume.image.replace(affine=create_rigid_matrix(shift=(4, 0, 0)) @ volume.image.affine, window=(3, 7))
    cropped = segmentation.image.subsample((1, 1, 1), (5, 6, 7))
    nodes = [
        replace(volume, image=moved),
        replace(segmentation, image=cropped),
        replace(points, points=np.eye(3), labels=()),
    ]
    io.write_bundle(path, io.Bundle(nodes), overwrite=True)

    viewer.layers.clear()
    layers = viewer.open(path, plugin="napari-medseg")
    assert_same_image(image_of(layers[0]), moved)
    assert tuple(layers[0].contrast_limits) == (3, 7)
    assert_same_image(image_of(layers[1]), cropped)
    np.testing.assert_allclose(layers[2].data, np.eye(3))


def test_markups_open_as_points(viewer, tmp_path):
    lines = ["# Markups fiducial file version = 4.11", "# CoordinateSystem = RAS", "id0,1,2,3,0,0,0,1,1,1,0,nasion,,"]
    (tmp_path / "landmarks.fcsv").write_text("\n".join(lines))
    (layer,) = viewer.open(tmp_path / "landmarks.fcsv", plugin=None)
    np.testing.assert_allclose(layer.data, [[3, -2, -1]])
    assert list(layer.text.values) == ["nasion"]
