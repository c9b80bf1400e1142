"""Resampling an image through a transform, block by block."""
