"""The quality checks of an atlas's alignment."""

from typing import cast

import numpy as np

from ..core.quality import Quality
from ..registration import Linear
from .extraction import Extraction
from .parameters import QUALITY


def assess_quality(extraction: Extraction, classification: Quality) -> Quality:
    """Put the checks of the alignment before those of the classification."""
    failed_checks = {}
    if extraction.match < QUALITY.min_match:
        failed_checks[f"The atlas matches the image poorly (correlation {extraction.match:.2f})."] = (
            "Check the mask and the image's spacing. For unusual anatomy give a mask, or an atlas that suits it."
        )
    scales = np.linalg.svd(cast(Linear, extraction.image_to_atlas.steps[-1]).matrix[:3, :3], compute_uv=False)
    stretch = float(scales[0] / scales[-1])
    if stretch > QUALITY.max_stretch:
        failed_checks[f"The head is {stretch:.1f} times as elongated as the atlas."] = (
            "Check the voxel spacing in the file, above all between slices."
        )
    if extraction.coverage < QUALITY.min_coverage:
        failed_checks[f"The image covers only {extraction.coverage:.0%} of the brain."] = (
            "The labels may be right, but do not report their volumes as those of the whole brain."
        )
    return Quality(
        (*failed_checks, *classification.reasons),
        (*failed_checks.values(), *classification.advice),
        {"match": extraction.match, "stretch": stretch, "coverage": extraction.coverage, **classification.measures},
    )
