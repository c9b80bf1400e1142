"""OME-Zarr: versions 0.1 to 0.5 are read, and 0.5 is written. zarr handles the arrays."""

lazy from .layout import has_geometry_metadata, list_image_entries
lazy from .reader import read
lazy from .writer import create_writer

__all__ = ["create_writer", "has_geometry_metadata", "list_image_entries", "read"]
