"""The Qt components that the widgets are built from."""
