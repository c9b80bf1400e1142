"""Illumination correction for microscopy: a field and dark offset from the background and the objects on it."""
