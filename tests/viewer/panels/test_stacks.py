import numpy as np
import pytest
from qtpy.QtCore import QPoint, QPointF, Qt

import napari_medseg as ms
from napari_medseg.samples.particles import particles
from napari_medseg.samples.scores import compute_adjusted_rand_index
from napari_medseg.viewer import add_to_viewer
from napari_medseg.viewer.stacks.selection import ClassSelection
from tests.viewer.helpers import assert_same_geometry, run_copied_script

STACK = particles(300, box=32, classes=4, snr=0.5, ctf=True)
LEFT, RIGHT = Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton


@pytest.fixture
def panel(viewer, open_panel, run_panel):
    add_to_viewer(viewer, STACK.image, "stack")
    panel = open_panel("stacks")
    panel.form.controls["classes"].value = 4
    return run_panel(panel)


@pytest.fixture
def click_thumbnail(qtbot, wait_until_idle, panel):
    def click(gallery, row):
        qtbot.mouseClick(gallery.viewport(), LEFT, pos=gallery.visualRect(gallery.model().index(row)).center())
        wait_until_idle(panel)

    return click


@pytest.fixture
def click_montage(viewer, qtbot, wait_until_idle, panel):
    """Click the canvas on the class at a position of the sort order."""

    def click(rank, button=LEFT):
        montage = panel.browser.montage
        center = montage.grid.get_tile_rect(rank).center()
        camera = viewer.scene.camera
        offset = np.subtract(montage.layer.data_to_world((center.y(), center.x())), camera.center[-2:]) * camera.zoom
        canvas = viewer.window._qt_viewer.canvas.native
        qtbot.mouseClick(canvas, button, pos=canvas.rect().center() + QPoint(round(offset[1]), round(offset[0])))
        wait_until_idle(panel)

    return click


def is_framed_in_green(montage, rank):
    tile = montage.grid.get_tile_rect(rank)
    red, green, _, _ = montage.layer.data[tile.top() - 1, tile.left() - 1].astype(int)
    return green > 2 * red


def test_each_image_is_filled_with_its_class(viewer, panel):
    assert compute_adjusted_rand_index(viewer.layers["stack classes"].data[:, 7, 9], STACK.labels) > 0.97
    names = [layer.name.removeprefix("stack ") for layer in viewer.layers]
    assert names == ["stack", "eigenimages", "aligned", "class averages", "classes", "montage"]
    for layer in viewer.layers[:-1]:
        assert_same_geometry(layer, viewer.layers["stack"], 2)
    assert panel.stack_box.findText("stack montage") == -1


def test_the_montage_shows_each_average_with_its_size_and_resolution(panel):
    result = panel.result
    browser = panel.browser
    assert browser.selection.mask.tolist() == result.accepted.tolist()
    for rank, label in enumerate(browser.order):
        size, resolution = browser.summary.captions[label - 1].removesuffix(" Å").split(" · ")
        assert int(size) == result.sizes[label - 1]
        assert float(resolution) == pytest.approx(result.resolution[label - 1], rel=0.05)
        tile = browser.montage.grid.get_tile_rect(rank)
        step = tile.width() // 32
        pixels = browser.montage.layer.data[tile.top() + 2 :: step, tile.left() + 2 :: step, 0][8:32, :32]
        assert np.corrcoef(pixels.ravel(), result.averages.data[label - 1, 8:].ravel())[0, 1] > 0.98


def test_clicks_toggle_classes_and_survive_sorting(panel, click_montage):
    browser = panel.browser
    browser.buttons["All"].click()
    click_montage(1)
    assert browser.selection.labels == [1, 3, 4]
    assert f"{len(panel.result.select_members([1, 3, 4]))} of 300 images" in browser.count_label.text()
    click_montage(3, RIGHT)
    assert browser.selection.labels == [1, 3, 4]
    assert "class 4" in browser.member_label.text()

    for key, values in (("resolution", panel.result.resolution), ("score", -panel.result.scores)):
        browser.sort_box.setCurrentText(key)
        assert values[np.subtract(browser.order, 1)].tolist() == sorted(values)
    browser.sort_box.setCurrentText("similarity")
    assert browser.order == panel.result.similarity_order.tolist()
    assert [is_framed_in_green(browser.montage, rank) for rank in range(4)] == [label != 2 for label in browser.order]
    click_montage(browser.order.index(3))
    assert browser.selection.labels == [1, 4]
    browser.buttons["Undo"].click()
    assert browser.selection.labels == [1, 3, 4]


def test_a_selection_follows_its_images_through_another_cut():
    selection = ClassSelection()
    coarse_labels = np.int32([1, 1, 1, 2, 2, 0])
    fine_labels = np.int32([1, 1, 3, 2, 2, 0])
    selection.set_classes(fine_labels, np.array([True, False, True]), keep_edits=False)
    selection.toggle(3)
    selection.set_classes(coarse_labels, np.array([False, True]), keep_edits=True)
    assert selection.labels == [1]
    selection.set_classes(fine_labels, np.array([True, False, True]), keep_edits=True)
    assert selection.labels == [1]
    selection.undo()
    assert selection.labels == [1, 3]
    selection.redo()
    assert selection.labels == [1]


def test_the_classes_follow_the_cut_which_can_be_refined(viewer, panel, wait_until_idle):
    line = panel.dendrogram.cut_line
    heights = panel.result.linkage[::-1, 2]
    for class_count in (2, 9, 7):
        line.setValue(heights[class_count - 2 : class_count].mean())
        line.sigDragged.emit(line)
    assert wait_until_idle(panel).result.classes == len(panel.browser.order) == 7
    np.testing.assert_array_equal(viewer.layers["stack classes"].data[:, 0, 0], panel.result.labels)
    np.testing.assert_array_equal(viewer.layers["stack class averages"].data, panel.result.averages.data)

    cut_result = panel.result
    panel.refine_button.click()
    assert wait_until_idle(panel).result.model is not cut_result.model
    assert panel.browser.summary.result is panel.result
    np.testing.assert_array_equal(run_copied_script(panel).labels, panel.result.labels)


def test_checkboxes_select_the_eigenimages(panel, click_thumbnail):
    panel.tabs.setCurrentIndex(1)
    expected = tuple(component for component in panel.result.components if component != 1)
    click_thumbnail(panel.eigenimages_tab.gallery, 1)
    assert panel.result.components == expected
    np.testing.assert_array_equal(run_copied_script(panel).labels, panel.result.labels)


def test_clicking_a_member_shows_it_also_after_keeping_a_stack(
    viewer, panel, click_montage, click_thumbnail, wait_until_idle
):
    members = panel.result.members(2)
    gallery = panel.browser.member_gallery
    panel.browser.buttons["None"].click()
    click_montage(1)
    assert gallery.captions[:5] == [str(index) for index in members[:5]]
    assert np.corrcoef(gallery.thumbnails[0, ..., 0].ravel(), panel.result.averages.data[1].ravel())[0, 1] > 0.6
    panel.keep_button.click()
    assert wait_until_idle(panel).stack_box.layer.name == "stack selected"

    click_thumbnail(gallery, 2)
    assert viewer.dims.current_step[0] == members[2]
    assert [layer.name for layer in viewer.layers if layer.visible] == ["stack", "stack montage"]


def test_the_selection_is_saved_and_classified_again(viewer, panel, wait_until_idle, tmp_path, answer_dialogs):
    panel.browser.buttons["None"].click()
    panel.star_button.click()
    assert "No image is selected" in panel.message.text()
    panel.browser.montage.class_clicked.emit(2, True)
    expected = STACK.image.data[panel.result.select_members([2])]
    answer_dialogs(tmp_path / "selected.star")
    panel.star_button.click()
    wait_until_idle(panel)
    np.testing.assert_array_equal(ms.read(tmp_path / "selected.star").data, expected)
    panel.save(tmp_path / "results")
    wait_until_idle(panel)
    np.testing.assert_array_equal(ms.read(tmp_path / "results" / "accepted.star").data, expected)

    panel.rerun_button.click()
    np.testing.assert_array_equal(wait_until_idle(panel).result.stack.data, expected)
    assert "rlnDefocusU" in panel.result.stack.table["particles"]
    assert [layer.name for layer in viewer.layers if "montage" in layer.name] == ["stack selected montage"]


def test_clicking_a_point_shows_its_image(viewer, panel, wait_until_idle, qtbot):
    plot = panel.scatter_tab.plot
    panel.tabs.setCurrentIndex(2)
    panel.scatter_tab.component_boxes[1].setValue(2)
    wait_until_idle(panel)
    qtbot.waitUntil(lambda: plot.getViewBox().width() > 100)
    points = panel.result.coordinates[:, [0, 2]]
    scaled = points / np.ptp(points, axis=0)
    most_isolated = np.sort(np.linalg.norm(scaled[:, None] - scaled, axis=2))[:, 1].argmax()
    position = plot.mapFromScene(plot.getViewBox().mapViewToScene(QPointF(*points[most_isolated].tolist())))
    qtbot.mouseClick(plot.viewport(), LEFT, pos=position)
    assert viewer.dims.current_step[0] == most_isolated


def test_a_stack_of_volumes(viewer, open_panel, run_panel):
    rng = np.random.default_rng(0)
    expected = np.arange(60) % 10
    viewer.add_image(rng.normal(size=(10, 5, 8, 8))[expected] + rng.normal(0, 0.2, (60, 5, 8, 8)), name="volumes")
    run_panel(open_panel("stacks"))
    assert compute_adjusted_rand_index(viewer.layers["volumes classes"].data[:, 1, 2, 3], expected) == 1


def create_cell_image():
    """Return 36 noisy cells that are discs or rotated rods, their labels, their centers and their types."""
    rng = np.random.default_rng(0)
    centers = 20 + 40 * np.argwhere(np.ones((6, 6)))
    cell_types = rng.permutation(np.arange(36) % 2)
    rows, columns = np.indices((240, 240))
    labels = np.zeros((240, 240), np.int32)
    for index, ((row, column), cell_type) in enumerate(zip(centers, cell_types, strict=True)):
        offsets = (rows - row + 1j * (columns - column)) * np.exp(1j * rng.uniform(0, np.pi))
        radii = (12, 4) if cell_type else (7, 7)
        labels[np.hypot(offsets.real / radii[0], offsets.imag / radii[1]) < 1] = 3 * index + 5
    return (labels > 0) + rng.normal(0, 0.1, labels.shape), labels, centers, cell_types


@pytest.mark.parametrize("object_type", ["labels", "points"])
def test_classes_are_painted_onto_objects(viewer, open_panel, run_panel, wait_until_idle, object_type):
    image, labels, centers, cell_types = create_cell_image()
    geometry = {"scale": (0.5, 0.5), "translate": (7, -3)}
    other_channel = viewer.add_image(image[::-1, ::-1] * 0.01, name="background", **geometry)
    source = viewer.add_image(image, name="cells", **geometry)
    panel = open_panel("stacks")
    if object_type == "labels":
        panel.objects_box.layer = viewer.add_labels(labels, **geometry)
    else:
        panel.objects_box.layer = viewer.add_points(0.5 * centers + (7, -3))
    panel.form.controls["classes"].value = 2
    painted = run_panel(panel).viewer.layers["cells classes"]
    assert_same_geometry(painted, source, 2)
    assert compute_adjusted_rand_index(painted.data[*centers.T], cell_types) == 1
    assert painted.data[0, 0] == 0
    assert panel.browser.montage.layer.extent.world[0, 1] > source.extent.world[1, 1]
    np.testing.assert_array_equal(run_copied_script(panel).labels, panel.result.labels)

    panel.show_image(8)
    marker = panel.object_marker.layer
    np.testing.assert_allclose(marker.data_to_world(marker.data[0]), source.data_to_world(centers[8]), atol=0.05)

    panel.channels_box.layers = [other_channel]
    assert run_panel(panel).result.stack.axes == ("image", "channel")
    panel.browser.buttons["All"].click()
    panel.rerun_button.click()
    assert wait_until_idle(panel).result.stack.shape[:2] == (36, 2)
