import numpy as np
from qtpy.QtWidgets import QApplication, QPushButton


def click_button(parent, text):
    next(button for button in parent.findChildren(QPushButton) if button.text().startswith(text)).click()


def get_finest_level(layer):
    return np.asarray(layer.data[0] if layer.multiscale else layer.data)


def assert_same_geometry(layer, source, ndim):
    assert layer.data.shape[-ndim:] == source.data.shape[-ndim:]
    assert layer.units[-ndim:] == source.units[-ndim:]
    for index in np.vstack([np.zeros(ndim), 9 * np.eye(ndim)]):
        points = [each.data_to_world([*[0] * (each.ndim - ndim), *index])[-ndim:] for each in (layer, source)]
        np.testing.assert_allclose(*points, atol=1e-6)


def run_copied_script(panel):
    """Return the result of the script of "Copy as Python"."""
    panel.copy_button.click()
    namespace = {}
    exec(QApplication.clipboard().text(), namespace)
    return namespace["result"]
