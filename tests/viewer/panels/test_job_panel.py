"""What all three widgets do, shown on one of them."""

import json
import threading

import numpy as np
import pytest
from qtpy.QtWidgets import QAbstractButton, QAbstractSpinBox, QComboBox, QLineEdit, QScrollArea, QTabBar

import napari_medseg as ms
from napari_medseg.core.progress import report_progress
from napari_medseg.viewer import add_to_viewer, demo
from napari_medseg.viewer.jobs.invocation import JobInvocation
from tests.viewer.helpers import run_copied_script


@pytest.fixture
def panel(viewer, open_panel, scan2d):
    add_to_viewer(viewer, scan2d.image, "scan")
    return open_panel("tissue")


@pytest.fixture
def blocked_run(monkeypatch, qtbot, panel):
    """A run that has started, and continues only once the yielded event is set."""
    started = threading.Event()
    released = threading.Event()
    evaluate = JobInvocation.evaluate

    def evaluate_when_released(invocation):
        started.set()
        while not released.wait(0.005):
            report_progress("Waiting", 0.5)
        return evaluate(invocation)

    monkeypatch.setattr(JobInvocation, "evaluate", evaluate_when_released)
    panel.run_button.click()
    qtbot.waitUntil(started.is_set, timeout=60_000)
    yield released
    released.set()


@pytest.mark.parametrize("job", ["tissue", "registration", "stacks", "visits", "illumination"])
def test_an_empty_viewer_gets_a_message_and_every_control_a_tooltip(viewer, open_panel, run_panel, job):
    viewer.window.resize(1280, 720)
    panel = run_panel(open_panel(job))
    assert "There is no" in panel.message.text()
    control_types = (QAbstractButton, QComboBox, QAbstractSpinBox, QLineEdit)
    for control in (child for control_type in control_types for child in panel.findChildren(control_type)):
        is_internal = control.objectName().startswith("qt_") or isinstance(control.parent(), QTabBar)
        if not is_internal and getattr(control, "text", str)() != "More options":
            while control is not panel and not control.toolTip():
                control = control.parent()
            assert control is not panel
    assert {name for name, parameter in panel.form.parameters.items() if parameter.value_type} <= set(
        panel.form.controls
    )
    panel.tabs.show()
    assert panel.findChild(QScrollArea).widget().minimumSizeHint().width() <= panel.minimumWidth()
    assert panel.minimumSizeHint().height() < 400


def test_a_second_run_updates_its_layers_unless_both_are_kept(viewer, panel, run_panel):
    first = list(run_panel(panel).viewer.layers)
    panel.live_preview.setChecked(False)
    panel.form.controls["classes"].value = 5
    assert list(run_panel(panel).viewer.layers) == first
    assert viewer.layers["scan classes"].data.max() == 5
    panel.keep_layers.setChecked(True)
    assert len(run_panel(panel).viewer.layers) == 2 * len(first) - 1


def test_painted_labels_are_not_overwritten(viewer, panel, run_panel):
    painted = run_panel(panel).viewer.layers["scan classes"]
    painted.paint((3, 3), 2)
    run_panel(panel)
    assert painted in viewer.layers
    assert painted.data[3, 3] == 2
    assert viewer.layers["scan classes [1]"].data[3, 3] == 0


def test_cancel_stops_the_work(viewer, panel, blocked_run, wait_until_idle):
    panel.cancel_button.click()
    assert wait_until_idle(panel).result is None
    assert len(viewer.layers) == 1


def test_renaming_during_a_run(viewer, panel, blocked_run, wait_until_idle):
    viewer.layers["scan"].name = "<b>=new</b>"
    blocked_run.set()
    assert "<b>=new</b> classes" in wait_until_idle(panel).viewer.layers
    assert panel.image_box.currentText() == "<b>=new</b>"


def test_removing_the_layer_during_a_run(viewer, panel, blocked_run, wait_until_idle):
    viewer.layers.remove("scan")
    assert "was removed" in wait_until_idle(panel).message.text()
    assert not viewer.layers


def test_a_stale_result_is_discarded(viewer, panel, blocked_run, wait_until_idle):
    viewer.layers["scan"].scale = (3, 3)
    blocked_run.set()
    assert "discarded" in wait_until_idle(panel).message.text()
    assert len(viewer.layers) == 1


def test_closing_the_widget_during_a_run(viewer, panel, blocked_run, wait_until_idle):
    viewer.window.remove_dock_widget("all")
    assert wait_until_idle(panel).result is None
    assert len(viewer.layers) == 1


def test_bad_input_is_named_as_plain_text(viewer, open_panel, run_panel):
    from qtpy.QtCore import Qt

    viewer.add_image(np.eye(9), name="<i>one</i>")
    message = run_panel(open_panel("stacks")).message
    assert message.text().startswith("'<i>one</i>' is a single image")
    assert (message.severity, message.textFormat()) == ("error", Qt.TextFormat.PlainText)


def test_copy_and_save_give_what_the_command_line_would(
    viewer, open_panel, run_panel, wait_until_idle, scan, tmp_path, answer_dialogs
):
    from napari_medseg.cli import main
    from tests.grids import reorient_image

    ms.write(tmp_path / "t1.nrrd", reorient_image(scan.image))
    viewer.open(tmp_path / "t1.nrrd", plugin="napari-medseg")
    panel = open_panel("tissue")
    panel.form.controls["fuzziness"].value = 1.5
    np.testing.assert_array_equal(run_copied_script(run_panel(panel)).memberships.data, panel.result.memberships.data)
    assert "viewer" not in panel.invocation.create_script()
    answer_dialogs(tmp_path / "widget")
    panel.save_button.click()
    wait_until_idle(panel)
    main(["segment", str(tmp_path / "t1.nrrd"), "--fuzziness", "1.5", "-o", str(tmp_path / "command")])
    reports = [json.loads((tmp_path / directory / "report.json").read_text()) for directory in ("widget", "command")]
    assert reports[0]["files"] == reports[1]["files"]
    labels = [ms.read(tmp_path / directory / "labels.nrrd") for directory in ("widget", "command")]
    np.testing.assert_array_equal(*labels)
    np.testing.assert_allclose(labels[0].affine, labels[1].affine, atol=1e-9)


def test_the_demo_runs_all_three_jobs(viewer, wait_until_idle):
    panels = [wait_until_idle(panel) for panel in demo.run_jobs(viewer)]
    assert panels[1].result.quality.ok
    assert [viewer.layers[name].visible for name in ("head classes", "T2 registered", "particles classes")] == [
        True,
        False,
        False,
    ]


def test_an_internal_error_is_shown_and_fails_the_test(panel, run_panel, monkeypatch):
    monkeypatch.setattr(JobInvocation, "evaluate", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_panel(panel)
    assert "ZeroDivisionError" in panel.message.text()
    assert panel.message.severity == "error"


@pytest.mark.parametrize("job", ["tissue", "registration", "stacks", "illumination"])
def test_opening_a_widget_warms_up_its_job_without_side_effects(viewer, open_panel, qtbot, job):
    panel = open_panel(job, warm_up=True)
    errors = []
    panel.warm_up_tasks.failed.connect(errors.append)
    qtbot.waitUntil(lambda: panel.warm_up_tasks.is_working, timeout=60_000)
    assert not panel.cancel_button.isEnabled()
    qtbot.waitUntil(lambda: not panel.warm_up_tasks.is_working, timeout=300_000)
    assert (errors, list(viewer.layers), panel.message.text()) == ([], [], "")


def test_a_long_layer_name_keeps_what_distinguishes_it(viewer, panel, qtbot):
    name_template = f"{'study_' * 8}visit{{}}_{'preprocessed_' * 4}T1w"
    viewer.layers["scan"].name = name_template.format(17)
    viewer.add_image(np.eye(9), name=name_template.format(28))
    qtbot.waitUntil(lambda: panel.image_box.width() > 150)
    text = panel.image_box.get_displayed_text()
    assert "17" in text and text.endswith("T1w") and "…" in text


def test_the_state_is_restored_from_json(viewer, panel, open_panel, run_panel, qtbot, scan2d):
    panel.mask_box.layer = add_to_viewer(viewer, scan2d.mask, "mask")
    panel.form.controls["fuzziness"].value = 1.5
    state = json.loads(json.dumps(run_panel(panel).get_state(), allow_nan=False))
    viewer.window.remove_dock_widget("all")

    restored = open_panel("tissue")
    restored.set_state(state)
    assert not restored.tasks.is_working
    assert (restored.image_box.layer.name, restored.mask_box.layer.name) == ("scan", "mask")
    assert restored.form.get_values() == panel.form.get_values()
    qtbot.waitUntil(restored.volumes_tab.table.isVisible)
    assert restored.volumes_tab.table.rows == panel.result.volumes


def test_saving_never_replaces_an_input(viewer, panel, run_panel, wait_until_idle, scan2d, tmp_path):
    ms.write(tmp_path / "labels.nii.gz", scan2d.mask)
    mask_bytes = (tmp_path / "labels.nii.gz").read_bytes()
    (panel.mask_box.layer,) = viewer.open(tmp_path / "labels.nii.gz", plugin="napari-medseg")
    run_panel(panel).save(tmp_path, overwrite=True)
    assert wait_until_idle(panel).message.severity == "error"
    assert (tmp_path / "labels.nii.gz").read_bytes() == mask_bytes
