"""ITK's transform files and displacement fields. Like ours they map fixed to moving, but in millimeters, x first."""

lazy from .files import read_transform, write_transform

__all__ = ["read_transform", "write_transform"]
