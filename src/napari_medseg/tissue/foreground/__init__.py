"""Separating the object from padding and background, where there is no mask."""
