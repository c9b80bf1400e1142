import pytest


@pytest.fixture(scope="module")
def module_viewer(qapp):
    import napari

    viewer = napari.Viewer()
    yield viewer
    viewer.close()


@pytest.fixture
def viewer(module_viewer, qtbot):
    """One window for a module's tests, since opening it takes longer than most of them."""
    yield module_viewer
    module_viewer.window.remove_dock_widget("all")
    module_viewer.layers.clear()
    module_viewer.dims.ndisplay = 2
