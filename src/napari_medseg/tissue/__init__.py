"""Tissue classes: fuzzy c-means, the bias field and the foreground."""

lazy from .fit import fit_segmentation
lazy from .history import Histogram
lazy from .illumination.api import estimate_illumination
lazy from .illumination.result import Illumination
lazy from .inputs import validate_image
lazy from .mixture.model import ClassPriors
lazy from .options import (
    BiasOption,
    ClassesOption,
    FuzzinessOption,
    NeighborhoodOption,
    SegmentationParameters,
    SmoothingOption,
    StiffnessOption,
)
lazy from .result import Segmentation, create_volume_accumulator

__all__ = [
    "BiasOption",
    "ClassPriors",
    "ClassesOption",
    "FuzzinessOption",
    "Histogram",
    "Illumination",
    "NeighborhoodOption",
    "Segmentation",
    "SegmentationParameters",
    "SmoothingOption",
    "StiffnessOption",
    "create_volume_accumulator",
    "estimate_illumination",
    "fit_segmentation",
    "validate_image",
]
