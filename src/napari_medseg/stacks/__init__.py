"""Stack classification: preprocessing, alignment, eigenimages and the Ward tree."""

lazy from .api import classify
lazy from .crops import extract_crops, is_crop_stack, paint_classes
lazy from .images import create_label_image, select_images
lazy from .poses import Poses
lazy from .result import Classification
lazy from .star_table import get_pixel_sizes, get_star_column

__all__ = [
    "Classification",
    "Poses",
    "classify",
    "create_label_image",
    "extract_crops",
    "get_pixel_sizes",
    "get_star_column",
    "is_crop_stack",
    "paint_classes",
    "select_images",
]
