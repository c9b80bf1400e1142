"""Cheap tests that rule out most images before an atlas is loaded and aligned."""

import numpy as np

from ..core.image import Image
from .parameters import RECOGNITION
from .volumes import get_length_ratio, select_largest_component
lazy from .alignment.coarse_scan import CoarseScan


def has_head_geometry(image: Image) -> bool:
    """Whether the grid of `image` could hold a human head. No voxel is read."""
    if image.ndim != 3 or image.particles or min(image.spatial_shape) < RECOGNITION.min_axis_length:
        return False
    thickness, width, length = np.sort(image.spatial_shape * image.spacing)
    if (scale := get_length_ratio(image.unit, "mm")) is None:
        min_length, max_length = RECOGNITION.unitless_length_range
        is_compact = length <= RECOGNITION.max_aspect_ratio * thickness
        return bool(is_compact and min_length <= max(image.spatial_shape) <= max_length)
    min_side, max_side = RECOGNITION.field_of_view_range
    is_thick = scale * thickness >= RECOGNITION.min_slab_thickness
    return bool(is_thick and min_side <= scale * width and scale * length <= max_side)


def has_head_outline(coarse_scan: CoarseScan) -> bool:
    """Whether an MR-like image shows one solid object of the size of a head or a brain, with a background."""
    foreground = coarse_scan.foreground
    min_radius, max_radius = RECOGNITION.radius_range
    return bool(
        coarse_scan.is_magnitude
        and not foreground.all()
        and min_radius <= coarse_scan.radius <= max_radius
        and coarse_scan.radius >= RECOGNITION.min_radius_voxels * coarse_scan.image.spacing.min()
        and select_largest_component(foreground).sum() >= RECOGNITION.min_component_fraction * foreground.sum()
    )
