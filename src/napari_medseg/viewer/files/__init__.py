"""napari's reader and writer hooks."""
