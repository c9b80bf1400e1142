import pytest
from qtpy.compat import isalive

from napari_medseg import InputError
from napari_medseg.viewer.jobs.tasks import TaskRunner

WIDGET_TITLES = {
    "tissue": "Tissue classes",
    "registration": "Registration",
    "stacks": "Stack classification",
    "illumination": "Illumination correction",
    "visits": "Compare visits",
}


@pytest.fixture
def viewer(qtbot):
    import napari

    viewer = napari.Viewer()
    yield viewer
    viewer.close()


@pytest.fixture(autouse=True)
def unexpected_errors(monkeypatch):
    """Exceptions of background tasks that are not about the input. A widget only displays them, so any fails a test."""
    errors = []
    initialize = TaskRunner.__init__

    def record_error(error):
        if not isinstance(error, InputError | OSError):
            errors.append(error)

    def initialize_with_recorder(runner):
        initialize(runner)
        runner.failed.connect(record_error)

    monkeypatch.setattr(TaskRunner, "__init__", initialize_with_recorder)
    yield errors
    if errors:
        raise errors[0]


@pytest.fixture
def wait_until_idle(qtbot, unexpected_errors):
    def wait(panel):
        qtbot.waitUntil(lambda: not panel.tasks.is_working, timeout=300_000)
        if unexpected_errors:
            raise unexpected_errors.pop()
        return panel

    return wait


@pytest.fixture
def open_panel(viewer, wait_until_idle):
    panels = []

    def open_job_panel(job, *, warm_up=False):
        panel = viewer.window.add_plugin_dock_widget("napari-medseg", WIDGET_TITLES[job])[1].panel
        if not warm_up:
            panel.cancel_warm_up()
        panels.append(panel)
        return panel

    yield open_job_panel
    for panel in panels:
        if isalive(panel):  # PySide6 deletes a panel whose dock was closed, which has stopped it already
            panel.stop()
        wait_until_idle(panel)


@pytest.fixture
def run_panel(wait_until_idle):
    def run(panel):
        panel.run_button.click()
        return wait_until_idle(panel)

    return run


@pytest.fixture
def answer_dialogs(monkeypatch):
    from qtpy.QtWidgets import QFileDialog

    def set_answer(path):
        for dialog in ("getSaveFileName", "getOpenFileName"):
            monkeypatch.setattr(QFileDialog, dialog, lambda *_: (str(path), ""))
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(path))

    return set_answer
