"""Giving the plugin's reader and writers precedence over napari's own, which claim the same files and fail on them."""

import os
from contextlib import suppress
from typing import Any

lazy from napari import current_viewer
lazy from napari.settings import get_settings
lazy from npe2 import PluginManager

from ..layers.settings import PLUGIN_NAME, get_preferences
lazy from ..layers.setup import setup_viewer

_SUFFIXES = (".nii", ".nii.gz", ".mgh", ".nrrd", ".nhdr", ".mha", ".mhd", ".img.gz", ".dcm", ".dicom")
"""Those that napari's own reader lists too, and that hold nothing but medical images."""
_DIRECTORY_PATTERNS = (f"*[!r]{os.sep}", f"*[!r]r{os.sep}")
"""Every directory whose name does not end like ".zarr", which other readers open better than they do DICOM."""


def activate(_context: Any) -> None:
    """npe2 calls this once, before the first command of the plugin. Nothing of a plugin runs any earlier."""
    _prefer_writers()
    if (viewer := current_viewer()) is not None:
        setup_viewer(viewer)
        if get_preferences().skip_reader_prompt:
            prefer_reader()


def prefer_reader() -> None:
    """Add to napari's File Reader preferences. A choice of the user stays, as does one between two plugins."""
    readers = [
        reader
        for manifest in PluginManager.instance().iter_manifests(disabled=False)
        if manifest.name not in ("napari", PLUGIN_NAME)
        for reader in manifest.contributions.readers or ()
    ]
    claimed_patterns = {pattern for reader in readers for pattern in reader.filename_patterns}
    patterns = [f"*{suffix}" for suffix in _SUFFIXES if f"*{suffix}" not in claimed_patterns]
    if not any(reader.accepts_directories for reader in readers):
        patterns += _DIRECTORY_PATTERNS
    settings = get_settings().plugins
    additions = {pattern: PLUGIN_NAME for pattern in patterns if pattern not in settings.extension2reader}
    if additions:
        settings.extension2reader = settings.extension2reader | additions


def _prefer_writers() -> None:
    """Make the plugin's writers the first file types of the save dialog, which uses the first whatever name is typed.

    npe2 lists them in the order of installation, and has no public way to change that.
    """
    with suppress(AttributeError):
        PluginManager.instance()._contrib._writers.sort(key=lambda entry: entry[-1].plugin_name != PLUGIN_NAME)
