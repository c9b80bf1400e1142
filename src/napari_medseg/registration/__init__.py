"""Registration: transforms, metrics, optimization, resampling and quality assessment."""

lazy from .api import apply, register
lazy from .parameters import Model
lazy from .preprocessing.binning import read_downsampled
lazy from .resampling.blocks import resample_image
lazy from .result import Registration
lazy from .transforms.base import Composite, Linear, Transform, as_transform
lazy from .transforms.fields import compute_displacement
lazy from .transforms.warps import BSpline, DisplacementField

__all__ = [
    "BSpline",
    "Composite",
    "DisplacementField",
    "Linear",
    "Model",
    "Registration",
    "Transform",
    "apply",
    "as_transform",
    "compute_displacement",
    "read_downsampled",
    "register",
    "resample_image",
]
