"""The plugin's page in napari's preferences, which napari.yaml declares."""

from typing import Any

lazy from napari.settings import get_plugin_settings

PLUGIN_NAME = "napari-medseg"


def is_plugin_enabled() -> bool:
    """Code can add layers while the plugin is disabled in napari. It then has no preferences."""
    return PLUGIN_NAME in get_plugin_settings()


def get_preferences() -> Any:
    """Return the evented model with `convention`, `reslice` and `skip_reader_prompt`. napari saves every change."""
    return get_plugin_settings(PLUGIN_NAME).viewer
