"""Tissue classes, registration and stack classification for MR, CT and microscope images."""

lazy from .core.errors import Cancelled, ConvergenceWarning, InputError
lazy from .core.image import Image, Label
lazy from .core.progress import progress
lazy from .core.quality import Quality
lazy from .io import read, read_all, read_transform, write, write_many, write_transform
lazy from .measurement import compare_labels, measure_regions
lazy from .pipelines import Atlas, AtlasSegmentation, LongitudinalSegmentation, align_channels, segment, segment_visits
lazy from .registration import (
    BSpline,
    Composite,
    DisplacementField,
    Linear,
    Registration,
    Transform,
    apply,
    register,
)
lazy from .reports import save
lazy from .stacks import Classification, classify, extract_crops, paint_classes
lazy from .tissue import Illumination, Segmentation, estimate_illumination

__all__ = [
    "Atlas",
    "AtlasSegmentation",
    "BSpline",
    "Cancelled",
    "Classification",
    "Composite",
    "ConvergenceWarning",
    "DisplacementField",
    "Illumination",
    "Image",
    "InputError",
    "Label",
    "Linear",
    "LongitudinalSegmentation",
    "Quality",
    "Registration",
    "Segmentation",
    "Transform",
    "align_channels",
    "apply",
    "classify",
    "compare_labels",
    "estimate_illumination",
    "extract_crops",
    "measure_regions",
    "paint_classes",
    "progress",
    "read",
    "read_all",
    "read_transform",
    "register",
    "save",
    "segment",
    "segment_visits",
    "write",
    "write_many",
    "write_transform",
]
