"""The widget for tissue classification."""
