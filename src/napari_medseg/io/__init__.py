"""Files in and out. Only this package knows of RAS, or of axes in x-first order."""

lazy from .atomic import check_output_path, remove_output, write_atomically
lazy from .bids import BidsScan, find_bids_scans, is_bids_directory
lazy from .bundle.markups import read_markups
lazy from .bundle.nodes import Bundle, ImageNode, PointsNode, TransformNode
lazy from .bundle.reading import read_bundle
lazy from .bundle.writing import write_bundle
lazy from .dtypes import ScaledIntegers
lazy from .formats.dicom import read_dicom_files
lazy from .landmarks import read_landmarks
lazy from .reading import list_source_files, read, read_all
lazy from .registry import (
    BUNDLE_SUFFIX,
    MARKUPS_SUFFIXES,
    READ_SUFFIXES,
    TRANSFORM_SUFFIXES,
    VIEWER_SUFFIXES,
    WRITE_SUFFIXES,
    get_output_suffix,
    get_stem,
    is_viewer_format,
)
lazy from .transforms import read_transform, write_transform
lazy from .writing import write, write_many, write_with_callback

__all__ = [
    "BUNDLE_SUFFIX",
    "MARKUPS_SUFFIXES",
    "READ_SUFFIXES",
    "TRANSFORM_SUFFIXES",
    "VIEWER_SUFFIXES",
    "WRITE_SUFFIXES",
    "BidsScan",
    "Bundle",
    "ImageNode",
    "PointsNode",
    "ScaledIntegers",
    "TransformNode",
    "check_output_path",
    "find_bids_scans",
    "get_output_suffix",
    "get_stem",
    "is_bids_directory",
    "is_viewer_format",
    "list_source_files",
    "read",
    "read_all",
    "read_bundle",
    "read_dicom_files",
    "read_landmarks",
    "read_markups",
    "read_transform",
    "remove_output",
    "write",
    "write_atomically",
    "write_bundle",
    "write_many",
    "write_transform",
    "write_with_callback",
]
