"""Anatomical views, judged by the pixels that the canvas draws."""

import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.core.affines import apply_affine
from napari_medseg.viewer import add_to_viewer, image_of, mask_of
from napari_medseg.viewer.layers.settings import PLUGIN_NAME, get_preferences
from tests.grids import create_rigid_matrix, reorient_image

MARKER = np.array([12.0, -9.0, 15.0])
"""A small sphere that is superior, anterior and left of the origin."""
OBLIQUE = create_rigid_matrix((14, -20, 17))
TILTED = np.array([[1, 0.4, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
SHEARED = TILTED.T


def create_phantom(matrix=None):
    """The same two spheres in the world, on a grid that `matrix` rotates or shears."""
    affine = (np.eye(4) if matrix is None else matrix) @ create_rigid_matrix(shift=(-32, -32, -32))
    points = apply_affine(affine, np.moveaxis(np.indices((65,) * 3), 0, -1))
    values = 60 * (np.linalg.norm(points, axis=-1) < 29) + 190 * (np.linalg.norm(points - MARKER, axis=-1) < 5)
    return ms.Image(values.astype(np.uint8), affine, unit="mm")


def create_empty_labels(image):
    return image.with_data(np.zeros(image.shape, np.uint8), legend={})


def measure_marker_offset(viewer):
    """Return the marker's position on the canvas, rightwards and downwards from the camera's center, in mm."""
    pixels = viewer.screenshot(canvas_only=True, flash=False)
    rows, columns = np.nonzero(pixels[..., :3].min(axis=-1) > 200)
    offset = np.array([columns.mean(), rows.mean()]) - (np.array(pixels.shape[1::-1]) - 1) / 2
    return offset / viewer.scene.camera.zoom * viewer.canvas.size[0] / pixels.shape[0]


def get_letters(viewer):
    overlays = [viewer.canvas.overlays[key] for key in viewer.canvas.overlays if key.startswith("medseg")]
    return "".join(overlay.text for overlay in overlays if overlay.visible)


def show_view(viewer, panel, name):
    from qtpy.QtWidgets import QPushButton

    next(button for button in panel.findChildren(QPushButton) if button.text() == name).click()
    viewer.dims.point = MARKER
    viewer.scene.camera.center = (0, 0, 0)
    viewer.scene.camera.zoom = 5


@pytest.fixture
def panel(viewer):
    yield viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Views and scene")[1].panel
    get_preferences().convention = "radiological"
    get_preferences().reslice = True


def test_views_are_upright_and_their_letters_true(viewer, panel):
    layer = add_to_viewer(viewer, reorient_image(create_phantom()), contrast_limits=(0, 255))
    assert viewer.dims.axis_labels == ("axial", "coronal", "sagittal")
    expectations = {
        ("radiological", "Axial"): ("APRL", (15, -9)),
        ("radiological", "Coronal"): ("SIRL", (15, -12)),
        ("radiological", "Sagittal"): ("SIAP", (-9, -12)),
        ("neurological", "Sagittal"): ("SIAP", (-9, -12)),
        ("neurological", "Coronal"): ("SILR", (-15, -12)),
        ("neurological", "Axial"): ("APLR", (-15, -9)),
    }
    for (convention, view), (letters, offset) in expectations.items():
        panel.convention.setCurrentText(convention)
        show_view(viewer, panel, view)
        assert get_letters(viewer) == letters
        np.testing.assert_allclose(measure_marker_offset(viewer), offset, atol=0.5)

    viewer.dims.order = (2, 0, 1)  # napari's own controls
    assert get_letters(viewer) == "SIAP"
    viewer.scene.camera.orientation2d = ("down", "left")
    assert get_letters(viewer) == "ISPA"
    layer.visible = False
    add_to_viewer(viewer, create_phantom().replace(unit="um"))
    assert get_letters(viewer) == ""


def test_a_sagittal_scan_of_few_slices_opens_in_that_view(viewer):
    add_to_viewer(viewer, create_phantom().subsample((1, 1, 8)))
    assert (viewer.dims.displayed, get_letters(viewer)) == ((0, 1), "SIAP")


def test_reslicing_works_in_the_background(viewer, qtbot, monkeypatch):
    from napari.settings import get_settings

    monkeypatch.setattr(get_settings().experimental, "async_", True)
    layer = add_to_viewer(viewer, create_phantom(OBLIQUE), contrast_limits=(0, 255))
    viewer.dims.point = MARKER
    viewer.scene.camera.center = (0, 0, 0)
    qtbot.waitUntil(lambda: layer.loaded)
    np.testing.assert_allclose(measure_marker_offset(viewer), (15, -9), atol=0.5)


def test_a_file_without_an_orientation_gets_no_letters(viewer, tmp_path):
    ms.write(tmp_path / "stack.ome.tif", create_phantom())
    viewer.open(tmp_path / "stack.ome.tif", plugin=PLUGIN_NAME)
    assert (viewer.dims.axis_labels, get_letters(viewer)) == (("z", "y", "x"), "")


def test_oblique_scans_are_drawn_in_their_true_position(viewer, panel):
    oblique = create_phantom(OBLIQUE)
    images = {
        "oblique sagittal": reorient_image(oblique),
        "tilted": create_phantom(TILTED),
        "sheared": create_phantom(SHEARED),
        "lazy multiscale": oblique.replace(data=oblique.data, coarser=[oblique.subsample((2, 2, 2))]),
    }
    for name, image in images.items():
        viewer.layers.clear()
        layer = add_to_viewer(viewer, image, name, contrast_limits=(0, 255))
        for view, offset in {"Axial": (15, -9), "Coronal": (15, -12), "Sagittal": (-9, -12)}.items():
            show_view(viewer, panel, view)
            np.testing.assert_allclose(measure_marker_offset(viewer), offset, atol=0.5, err_msg=f"{name}, {view}")
            assert np.ravel(layer.get_value(MARKER, world=True))[-1] == 250
        np.testing.assert_array_equal(image_of(layer), image)

    panel.reslice.setChecked(False)
    assert np.abs(measure_marker_offset(viewer) - offset).max() > 1


def test_tools_paint_the_displayed_plane_of_an_oblique_layer(viewer, panel):
    image = create_phantom(OBLIQUE)
    layer = add_to_viewer(viewer, create_empty_labels(image))
    viewer.dims.point = MARKER
    point = viewer.dims.point  # rounded to the sliders' steps
    layer.mode = "paint"
    layer.brush_size = 21
    layer.paint(layer.world_to_data(point), 3)
    heights = apply_affine(image.affine, np.argwhere(layer.data))[:, 0]
    assert np.abs(heights - point[0]).max() < 0.5
    displayed_count = np.count_nonzero(layer._slice.image.raw)
    assert displayed_count == len(heights) > 300

    layer.mode = "fill"
    layer.fill(layer.world_to_data(point), 4)
    assert np.count_nonzero(layer.data == 4) == displayed_count
    layer.undo()
    layer.undo()
    assert not layer.data.any()


def test_shapes_mask_what_they_cover_of_an_oblique_layer(viewer):
    layer = add_to_viewer(viewer, create_phantom(OBLIQUE))
    corners = MARKER + np.array([[0, -4, -4], [0, -4, 4], [0, 4, 4], [0, 4, -4]])
    mask = mask_of(viewer.add_shapes([corners], shape_type="polygon", units="mm"), layer)
    points = apply_affine(mask.affine, np.argwhere(mask.data))
    np.testing.assert_allclose(points.mean(axis=0)[1:], MARKER[1:], atol=0.51)
    assert np.abs(points - MARKER)[:, 1:].max() <= 4


def test_the_three_views_share_one_crosshair(viewer, panel, qtbot):
    from qtpy.QtCore import QPointF, Qt

    image = create_phantom(OBLIQUE)
    add_to_viewer(viewer, image, contrast_limits=(0, 255))
    labels = add_to_viewer(viewer, create_empty_labels(image))
    panel.side_by_side.setChecked(True)
    three_views = panel.three_views

    def get_pixel(name, point):
        qtbot.waitUntil(lambda: three_views.is_up_to_date)
        view = three_views.views[name]
        view.grab()  # lays out the view
        position = view.box.mapViewToScene(QPointF(point[view.horizontal_axis], point[view.vertical_axis]))
        return view, view.mapFromScene(position)

    for name in ("axial", "coronal"):
        view, pixel = get_pixel(name, MARKER)
        qtbot.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=pixel)
    np.testing.assert_allclose(viewer.dims.point, MARKER, atol=1)
    for name, letters in {"axial": "APRL", "coronal": "SIRL", "sagittal": "SIAP"}.items():
        view, pixel = get_pixel(name, MARKER + 2.5)  # beside the crosshair
        assert view.grab().toImage().pixelColor(pixel).getRgb()[:3] == (250, 250, 250)
        assert "".join(letter.toPlainText() for letter in view.letters) == letters
        assert pixel.y() < view.height() / 2

    labels.n_edit_dimensions = 3
    labels.paint(labels.world_to_data(MARKER), 1)
    view, pixel = get_pixel("sagittal", MARKER + 2)
    assert view.grab().toImage().pixelColor(pixel).red() < 200
    viewer.window.remove_dock_widget(three_views)
    assert not panel.side_by_side.isChecked()


def test_windows(viewer, panel):
    ct = create_phantom().with_data(create_phantom().data * 8.0 - 1000, window=(-15, 85))
    layer = add_to_viewer(viewer, ct)
    add_to_viewer(viewer, create_empty_labels(ct))  # selected, as while painting
    assert tuple(layer.contrast_limits) == (-15, 85)
    assert layer.contrast_limits_range[0] == -1000
    for name, limits in {"lung": (-1350, 150), "brain": (0, 80), "bone": (-500, 1300), "stored": (-15, 85)}.items():
        panel.window_preset.textActivated.emit(name)
        assert tuple(layer.contrast_limits) == limits
    values = np.arange(10_000.0).reshape(100, 100)
    values[0, 0] = 1e6
    assert add_to_viewer(viewer, ms.Image(values, window=(0, 1e6))).contrast_limits[1] < 10_000
    radiograph = add_to_viewer(viewer, ms.Image(np.eye(9), inverted=True))
    assert radiograph.colormap.map(np.array([0.0, 1.0]))[:, 0].tolist() == [1, 0]
    panel.window_preset.textActivated.emit("stored")
    assert "stores no window" in panel.message.text()


def test_three_channels_can_be_displayed_as_colors(viewer):
    values = np.zeros((3, 30, 40), np.float32)
    values[0] = 255
    values[1] = 100
    layer = add_to_viewer(viewer, ms.Image(values, np.eye(3), axes=["channel"]), rgb=True, contrast_limits=(0, 255))
    pixels = viewer.screenshot(canvas_only=True, flash=False)
    np.testing.assert_allclose(pixels[len(pixels) // 2, pixels.shape[1] // 2, :3], (255, 100, 0), atol=1)
    np.testing.assert_array_equal(image_of(layer), values)
    assert not add_to_viewer(viewer, ms.Image(values[0]), rgb=True).rgb


def test_the_layer_list_draws_the_part_of_a_name_that_differs(viewer):
    from qtpy.QtWidgets import QStyleOptionViewItem

    for visit in ("pre", "post"):
        add_to_viewer(viewer, ms.Image(np.eye(9)), f"longitudinal_study_sub-01_ses-{visit}_acq-highres_T1w classes")
    list_view = viewer.window._qt_viewer.layers
    for row, visit in enumerate(("post", "pre")):
        index = list_view.model().index(row, 0)
        option = QStyleOptionViewItem()
        option.rect = list_view.visualRect(index)
        list_view.itemDelegate().initStyleOption(option, index)
        assert visit in option.text
        assert len(option.text) < 40
