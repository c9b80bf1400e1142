"""DICOM files and directories.

Headers are parsed into `Frame` objects, which are grouped into images, sorted into volumes, and placed on a grid.
Pixels are decoded last, file by file. PS3.3 and PS3.5 are parts of the DICOM standard.
"""

lazy from .reading import read, read_dicom_files

__all__ = ["read", "read_dicom_files"]
