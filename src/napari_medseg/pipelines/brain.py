"""Finding the brain in an image: recognition, the atlas's pose, and extraction."""

from dataclasses import dataclass

from ..core.blas import limit_blas_threads
from ..core.errors import InputError
from ..core.image import Image
from ..core.progress import report_progress
from .alignment.coarse_scan import CoarseScan
from .atlas.definition import Atlas
from .parameters import CLASSIFICATION, QUALITY, RECOGNITION
from .recognition import has_head_outline
from .volumes import get_length_ratio
lazy from .alignment.affine import find_pose
lazy from .atlas.head_model import HeadModel
lazy from .atlas.icbm152 import load_icbm152
lazy from .extraction import Extraction, extract_brain

_MIN_LEVEL_VOXELS = 2**21
"""A pyramid level of this size is about a head at 1.7 mm."""


@dataclass(frozen=True, eq=False)
class Brain:
    atlas: Atlas
    extraction: Extraction
    volume: Image
    """The first channel of the image's first frame."""
    scale: float
    """The length of the image's unit in standard mm."""

    @property
    def min_smoothing(self) -> float:
        """The alpha that blurs over the same distance at any spacing: anatomical boundaries are smooth."""
        fraction = CLASSIFICATION.neighbor_fraction / max(1, round(self.scale * self.volume.spacing.min(), 3)) ** 2
        return float(fraction / (1 - fraction))

    def create_mask(self) -> Image:
        return self.extraction.create_mask(self.volume)


def find_brain(image: Image, atlas: str | Atlas | None, bias: bool) -> Brain | None:
    """Align `atlas` to the first frame of `image`. With "auto", return None unless it shows a human brain."""
    if image.ndim != 3 or min(image.spatial_shape) < RECOGNITION.min_axis_length:
        raise InputError(
            f"image.shape={image.shape}, but an atlas needs a volume of at least {RECOGNITION.min_axis_length} "
            "slices; pass atlas=None."
        )
    report_progress("Recognizing the image")
    is_auto = atlas == "auto"
    channels = _list_channels(image.select_level(_MIN_LEVEL_VOXELS))
    with limit_blas_threads():
        model = HeadModel.from_atlas(atlas) if isinstance(atlas, Atlas) else None
        scale = get_length_ratio(image.unit, model.unit if model else "mm")
        coarse_scan = CoarseScan.from_volume(channels[0], scale and scale * (model.scale if model else 1))
        if is_auto and (coarse_scan is None or not has_head_outline(coarse_scan)):
            return None
        if coarse_scan is None:
            raise InputError("image has no foreground to align the atlas to; check its spacing, or pass atlas=None.")
        if not isinstance(atlas, Atlas) or model is None:
            report_progress("Loading the atlas")
            atlas, model = load_icbm152()
        pose = find_pose(coarse_scan, model, has_known_scale=scale is not None, is_exhaustive=not is_auto)
        if is_auto and pose.match < RECOGNITION.min_match:
            return None
        extraction = extract_brain(channels, model, coarse_scan.scale, pose.image_to_model, bias)
    # Without a scalp, intensity alone gives valid classes, so a doubtful atlas has nothing to offer.
    if is_auto and coarse_scan.is_stripped and extraction.match < QUALITY.min_match:
        return None
    return Brain(atlas, extraction, _list_channels(image)[0], coarse_scan.scale)


def _list_channels(image: Image) -> list[Image]:
    for axis in set(image.axes) - {"channel"}:
        image = image.select_index(axis, 0)
    return [image.frame(index) for index in range(image.shape[0])] if image.axes else [image]
