"""Create the screenshots in docs/images from generated data. It needs a display; xvfb-run will do."""

import os
import sys
import time
from pathlib import Path

os.environ["NAPARI_CONFIG"] = ""  # napari must neither read nor change the user's settings

import napari
from qtpy.QtWidgets import QApplication

from napari_medseg.pipelines import create_atlas_head
from napari_medseg.viewer import add_to_viewer

_MIN_WAIT_SECONDS = 0.5


def wait_until_idle(panel) -> None:
    earliest_end = time.monotonic() + _MIN_WAIT_SECONDS
    while panel.tasks.is_working or time.monotonic() < earliest_end:
        QApplication.processEvents()
        time.sleep(0.005)


def open_panel(viewer, title: str):
    panel = viewer.window.add_plugin_dock_widget("napari-medseg", title)[1].panel
    panel.cancel_warm_up()
    wait_until_idle(panel)
    viewer.reset_view()
    return panel


def show_tissue(viewer):
    add_to_viewer(viewer, create_atlas_head(1.0).image, "head")
    panel = open_panel(viewer, "Tissue classes")
    viewer.dims.set_point(0, 14)
    panel.run()
    return panel


def show_registration(viewer):
    viewer.open_sample("napari-medseg", "pair")
    panel = open_panel(viewer, "Registration")
    viewer.dims.set_point(0, 14)
    panel.run()
    wait_until_idle(panel)
    viewer.layers["T2"].visible = False
    panel.comparison_buttons["Checkerboard"].click()
    return panel


def show_stacks(viewer):
    viewer.open_sample("napari-medseg", "particles")
    panel = open_panel(viewer, "Stack classification")
    panel.form.controls["classes"].value = 8
    panel.run()
    wait_until_idle(panel)
    panel.browser.show_members(1)
    return panel


def save_screenshot(name: str) -> None:
    viewer = napari.Viewer()
    viewer.window.resize(1280, 720)
    panel = SCENES[name](viewer)
    wait_until_idle(panel)
    panel.show_message("")
    wait_until_idle(panel)
    viewer.window.screenshot(str(Path(__file__).parent / "images" / f"{name}.png"), flash=False)
    viewer.close()


SCENES = {"tissue": show_tissue, "registration": show_registration, "stacks": show_stacks}

if __name__ == "__main__":
    for scene_name in sys.argv[1:] or SCENES:
        save_screenshot(scene_name)
