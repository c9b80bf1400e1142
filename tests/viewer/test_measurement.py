import csv

import dask.array as da
import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.core.image import Label
from napari_medseg.viewer import add_to_viewer, image_of
from tests.grids import ORIENTATIONS, reorient_image

AFFINE = np.diag([2.0, 1.0, 0.5, 1.0])


def create_labels():
    """Label 1 is a hollow box around label 2, so its centroid is not inside it. Voxels have a volume of 1."""
    values = np.zeros((20, 30, 40), np.uint8)
    values[2:12, 5:15, 20:30] = 1
    values[4:10, 7:13, 22:28] = 2
    return ms.Image(values, AFFINE, unit="mm", legend={1: Label("shell"), 2: Label("core")})


@pytest.fixture
def panel(viewer):
    return viewer.window.add_plugin_dock_widget("napari-medseg", "Measure regions")[1].panel


@pytest.fixture
def wait_for_column(panel, qtbot):
    def wait(column, expected):
        def check_column():
            assert [row.get(column) for row in panel.table.rows] == pytest.approx(expected), panel.message.text()
            assert not panel.tasks.is_working

        qtbot.waitUntil(check_column, timeout=30_000)

    return wait


def test_the_table_follows_edits_and_is_exported(viewer, panel, wait_for_column, answer_dialogs, tmp_path, qtbot):
    layer = add_to_viewer(viewer, reorient_image(create_labels()))
    wait_for_column("volume", [784, 216])
    assert panel.table.headers[:3] == ["label", "name", "volume mm³"]
    qtbot.waitUntil(lambda: sum(map(panel.table.columnWidth, range(3))) <= panel.table.viewport().width())
    layer.brush_size = 1
    layer.paint((0, 0, 0), 7)
    wait_for_column("volume", [784, 216, 1])
    layer.undo()
    wait_for_column("volume", [784, 216])

    panel.table.row_clicked.emit(1)
    panel.name_edit.setText("=<b>nucleus</b>")
    panel.name_edit.returnPressed.emit()
    wait_for_column("name", ["shell", "=<b>nucleus</b>"])
    assert image_of(layer).legend[2].name == layer.features.set_index("index").loc[2, "name"] == "=<b>nucleus</b>"
    answer_dialogs(tmp_path / "regions.csv")
    panel.export_button.click()
    rows = list(csv.DictReader((tmp_path / "regions.csv").read_text().splitlines()))
    assert [(row["name"], float(row["volume"]), row["unit"]) for row in rows] == [
        ("shell", pytest.approx(784), "mm"),
        ("'=<b>nucleus</b>", pytest.approx(216), "mm"),
    ]


def test_a_click_goes_into_the_region(viewer, panel, wait_for_column):
    layer = add_to_viewer(viewer, ORIENTATIONS["oblique"](reorient_image(create_labels())))
    wait_for_column("label", [1, 2])
    for row_index in (1, 0):
        panel.table.row_clicked.emit(row_index)
        wait_for_column("label", [1, 2])
        assert layer.get_value(viewer.dims.point, world=True) == layer.selected_label == row_index + 1
        np.testing.assert_allclose(viewer.scene.camera.center[1:], viewer.dims.point[1:], atol=1e-3)


def test_an_image_and_a_reference_add_their_columns(viewer, panel, wait_for_column):
    labels = create_labels()
    layer = viewer.add_labels(labels.data, scale=np.diag(AFFINE)[:3], units="mm")  # not made by the plugin
    image = add_to_viewer(viewer, reorient_image(labels.with_data(10.0 * labels.data)))
    values = np.roll(labels.data, 1, axis=1)
    values[-1, -1, -1] = 5
    reference = add_to_viewer(viewer, labels.replace(data=values))
    panel.labels.layer = layer
    panel.image.layer = image
    panel.reference.layer = reference
    wait_for_column("mean", [10, 20, None])
    assert [row["dice"] for row in panel.table.rows][1:] == pytest.approx([5 / 6, 0])
    assert panel.table.rows[1]["hausdorff"] == pytest.approx(1)
    panel.table.row_clicked.emit(0)
    panel.name_edit.setText("wall")
    panel.name_edit.returnPressed.emit()
    wait_for_column("name", ["wall", "core", ""])
    assert image_of(layer).legend == {1: Label("wall")}
    viewer.layers.clear()
    assert not panel.table.rows
    assert not panel.export_button.isEnabled()


def test_a_click_goes_to_the_frame_of_a_time_series(viewer, panel, wait_for_column):
    frames = np.stack([create_labels().data, np.roll(create_labels().data, 7, axis=0)])
    layer = add_to_viewer(viewer, ORIENTATIONS["oblique"](create_labels().replace(data=frames, axes=["time"])))
    wait_for_column("frame", [0, 0, 1, 1])
    panel.table.row_clicked.emit(3)
    wait_for_column("frame", [0, 0, 1, 1])
    assert (viewer.dims.point[0], layer.get_value(viewer.dims.point, world=True)) == (1, 2)


def test_a_large_lazy_layer_waits_for_the_button(viewer, panel, wait_for_column, monkeypatch):
    monkeypatch.setattr("napari_medseg.viewer.measurement.panel._MAX_AUTOMATIC_LAZY_VOXELS", 1000)
    add_to_viewer(viewer, create_labels().replace(data=da.from_array(create_labels().data, 16)))
    assert not panel.tasks.is_working
    assert "Press Measure" in panel.message.text()
    panel.measure_button.click()
    wait_for_column("volume", [784, 216])
