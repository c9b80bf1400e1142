"""The widget for illumination correction."""
