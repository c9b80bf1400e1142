import numpy as np
import pytest
from scipy import ndimage

import napari_medseg as ms
from tests.viewer.helpers import assert_same_geometry, run_copied_script

ROWS, COLUMNS = np.indices((96, 96)) / 48 - 1
FIELD = 1.2 - 0.3 * (ROWS**2 + COLUMNS**2) + 0.1 * COLUMNS
FIELD /= FIELD.mean()


def create_tiles(count, seed):
    """Return sparse bright cells on a dim background, under the illumination `FIELD`."""
    rng = np.random.default_rng(seed)
    cells = ndimage.binary_dilation(rng.random((count, 96, 96)) < 0.002, np.ones((1, 5, 5)))
    return np.float32((200 + 800 * cells) * FIELD + rng.normal(0, 2, cells.shape))


def compute_background_variation(tiles):
    background = np.min(tiles, axis=0)  # the cells are brighter
    return background.std() / background.mean()


@pytest.fixture
def panel(viewer, open_panel, run_panel):
    viewer.add_image(create_tiles(12, 0), name="tiles", scale=(1, 0.5, 0.5))
    panel = open_panel("illumination")
    panel.form.controls["offset"].value = 0
    return run_panel(panel)


def test_one_field_corrects_all_tiles(viewer, panel, wait_until_idle, tmp_path):
    corrected = viewer.layers["tiles corrected"]
    assert_same_geometry(corrected, viewer.layers["tiles"], 3)
    assert compute_background_variation(corrected.data) < 0.02 < compute_background_variation(create_tiles(12, 0))
    np.testing.assert_allclose(np.asarray(viewer.layers["tiles illumination"].data), FIELD, rtol=0.05)
    np.testing.assert_array_equal(run_copied_script(panel).field, panel.result.field)
    panel.save(tmp_path)
    wait_until_idle(panel)
    np.testing.assert_array_equal(ms.read(tmp_path / "corrected.tif").data, corrected.data)


def test_a_saved_field_is_applied_to_other_tiles(viewer, panel, open_panel, wait_until_idle, answer_dialogs, tmp_path):
    answer_dialogs(tmp_path / "field.tif")
    panel.save_field_button.click()
    wait_until_idle(panel)
    viewer.window.remove_dock_widget("all")

    new_panel = open_panel("illumination")
    new_panel.load_button.click()
    wait_until_idle(new_panel).target_box.layer = viewer.add_image(create_tiles(5, 1), name="other")
    new_panel.apply_button.click()
    assert compute_background_variation(wait_until_idle(new_panel).viewer.layers["other corrected"].data) < 0.02
