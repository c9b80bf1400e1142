"""Driving a `TaskRunner` from Qt's event loop."""

from qtpy.QtCore import QCoreApplication, QObject, QTimer

from ..jobs.tasks import TaskRunner

_POLL_INTERVAL_MS = 5


def create_task_runner(parent: QObject) -> TaskRunner:
    """Create a runner that is polled while it works, and shut down with `parent` or with the application."""
    runner = TaskRunner()
    timer = QTimer(parent)
    timer.setInterval(_POLL_INTERVAL_MS)

    def start_polling() -> None:
        timer.start()

    def poll_runner() -> None:
        runner.poll()
        if not runner.is_working:
            timer.stop()

    runner.started.connect(start_polling)
    timer.timeout.connect(poll_runner)
    timer.destroyed.connect(lambda *_: runner.shut_down())
    if application := QCoreApplication.instance():
        application.aboutToQuit.connect(runner.shut_down)
    return runner
