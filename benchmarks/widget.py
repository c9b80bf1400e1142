"""Timing a feature in a real viewer, with a timer on the event loop."""

import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QEventLoop, QTimer

from .features import Feature

_WIDGET_TITLES = {"segment": "Tissue classes", "register": "Registration", "classify": "Stack classification"}


def wait_until(condition: Callable[[], object]) -> tuple[float, float]:
    """Return the seconds until `condition` holds, and the longest pause of the event loop."""
    loop = QEventLoop()
    timer = QTimer()
    tick_times = [time.perf_counter()]

    def record_tick() -> None:
        tick_times.append(time.perf_counter())
        if condition():
            loop.quit()

    timer.timeout.connect(record_tick)
    timer.start(2)
    loop.exec()
    timer.stop()
    return tick_times[-1] - tick_times[0], max(stop - start for start, stop in pairwise(tick_times))


def run_event_loop(seconds: float) -> float:
    """Return the longest pause within `seconds`."""
    end_time = time.perf_counter() + seconds
    return wait_until(lambda: time.perf_counter() > end_time)[1]


def open_panel(feature: Feature, directory: Path) -> Any:
    viewer = napari.Viewer()
    for name in feature.files:
        viewer.open(directory / name, plugin="napari-medseg")
    panel = viewer.window.add_plugin_dock_widget("napari-medseg", _WIDGET_TITLES[feature.job])[1].panel
    panel.form.set_values_without_signals(feature.options)
    run_event_loop(1)
    wait_until(lambda: not panel.warm_up_tasks.is_working)
    return panel


def measure_bare_pause(viewer: napari.Viewer) -> float:
    """Return the pause of napari alone, when it adds one Labels layer with the shape of the first layer."""
    source = viewer.layers[0]
    labels = np.ones(source.data.shape, np.uint8)
    QTimer.singleShot(10, lambda: viewer.add_labels(labels, scale=source.scale, units=source.units))
    return run_event_loop(1)


def measure_widget(feature: Feature, directory: Path) -> dict[str, float]:
    """Time two runs and their pauses, the overlay's response to two options, and Cancel, in seconds."""
    panel = open_panel(feature, directory)
    seconds = {}

    def is_idle() -> bool:
        return not panel.tasks.is_working

    for run_name in ("first", "second"):
        panel.run_button.click()
        seconds[run_name], seconds[f"{run_name} pause"] = wait_until(is_idle)
        assert panel.result is not None, panel.message.text()
    for name in ("classes", "fuzziness"):
        if name in panel.form.controls:
            (layer,) = panel.controller.find_result_layers("classes")
            panel.form.controls[name].value += 1
            seconds[name], _ = wait_until(lambda layer=layer, previous=layer.data: layer.data is not previous)
            wait_until(is_idle)
    panel.run_button.click()
    run_event_loop(seconds["second"] / 4)
    panel.cancel_button.click()
    seconds["cancel"], _ = wait_until(is_idle)
    seconds["bare pause"] = measure_bare_pause(panel.viewer)
    panel.viewer.close()
    return seconds
