"""The widget that measures the regions of a Labels layer."""
