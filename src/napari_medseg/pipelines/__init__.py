"""What combines the jobs: brain segmentation with an atlas, and several visits of one subject."""

lazy from .api import segment, segment_visits
lazy from .atlas.definition import Atlas
lazy from .channels import align_channels
lazy from .longitudinal import LongitudinalSegmentation
lazy from .result import AtlasSegmentation
lazy from .sample import create_atlas_head

__all__ = [
    "Atlas",
    "AtlasSegmentation",
    "LongitudinalSegmentation",
    "align_channels",
    "create_atlas_head",
    "segment",
    "segment_visits",
]
