"""Brain extraction: from an image and the pose of a head model to the brain mask and the tissue priors."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from ..core.affines import FloatArray, apply_affine
from ..core.blocks.arrays import get_chunks
from ..core.blocks.computed import ComputedArray
from ..core.blocks.regions import Region, compute_point_bounds, get_region_shape
from ..core.blocks.tasks import BlockInput
from ..core.errors import InputError
from ..core.image import Image, Label, create_multiscale
from ..core.progress import report_progress
from ..registration import BSpline, Linear, Transform, resample_image
from ..tissue import SegmentationParameters, fit_segmentation
from .alignment.affine import compute_match
from .alignment.deformation import deform_model
from .atlas.head_model import HeadModel
from .parameters import DEFORMATION, EXTRACTION, HEAD_MODEL
from .volumes import (
    Volume,
    downsample_image,
    fill_holes,
    get_length_ratio,
    resample_volume,
    scale_world,
    select_largest_component,
)

_MIN_BRAIN_VOXELS = 1000


@dataclass(frozen=True, eq=False)
class Extraction:
    """What the alignment says about an image. The images lie on a coarse grid in the image's world."""

    image_to_atlas: Transform
    priors: Image
    """The atlas's classes, on a "class" axis."""
    level_set: Image
    """Positive in the brain."""
    has_padding: bool
    """Whether voxels that are exactly 0 are outside the brain."""
    match: float
    coverage: float
    """The fraction of the atlas's brain for which the image has data."""

    def create_mask(self, volume: Image) -> Image:
        """Return the brain mask on the grid of `volume`, one channel of the image."""

        def create_level(level: Image) -> Image:
            level_set = resample_image([Linear(np.eye(4))], self.level_set, level, "linear", -1.0)
            inputs = [BlockInput(level_set.source), *[BlockInput(level.source)] * self.has_padding]
            chunks = get_chunks(level_set.source)
            data = ComputedArray(_threshold_block, *inputs, shape=level.shape, dtype=np.uint8, chunks=chunks)
            return level.with_data(data, legend={1: Label("Brain")})

        mask = create_multiscale(create_level, volume)
        return mask if mask.lazy else mask.load()


def extract_brain(channels: list[Image], model: HeadModel, scale: float, matrix: FloatArray, bias: bool) -> Extraction:
    """Deform `model` onto an image, and find the brain as the voxels whose posterior favors a brain class.

    Parameters
    ----------
    channels
        3D volumes on one grid.
    model
        The priors of the head.
    scale
        The length of the channels' unit in standard mm.
    matrix
        The affine transform from the channels to `model`, both in standard space.
    bias
        Whether to remove a bias field first.
    """
    image = _read_working_image([scale_world(channel, scale) for channel in channels], model, matrix)
    grid = image.frame(0)
    distance = resample_volume(model.distance, grid, Linear(matrix), np.inf)
    is_zero = grid.data == 0
    is_skull = (distance > HEAD_MODEL.skull_depth[0]) & (distance < DEFORMATION.margin)
    is_stripped = bool(is_zero[is_skull].sum() > EXTRACTION.stripped_fraction * is_skull.sum())
    # The zeros around a stripped brain show its surface. Elsewhere they pad a field of view, and show nothing.
    has_data = np.isfinite(image.data).all(axis=0) & (~is_zero | is_stripped)
    is_brain = (distance < -1) & has_data & ~is_zero
    if np.count_nonzero(is_brain) < _MIN_BRAIN_VOXELS:
        raise InputError("The atlas does not overlap the image; check the image's spacing, or pass atlas=None.")
    image = _normalize_intensities(image, is_brain, bias)

    deformed = deform_model(image, has_data & (distance < DEFORMATION.margin), model, matrix)
    report_progress("Extracting the brain")
    threshold = EXTRACTION.stripped_threshold if is_stripped else EXTRACTION.threshold
    level_set = _compute_level_set(deformed.brain_posterior, grid.spacing, threshold)

    first_channel = grid.with_data(np.where(has_data, image.data[0], np.float32(np.nan)))
    to_standard = np.diag([scale, scale, scale, 1])
    unit = model.unit and channels[0].unit
    atlas_scale = (get_length_ratio(model.unit, unit) or 1) / model.scale
    spline = deformed.deformation
    image_to_atlas = BSpline(spline.vectors / scale, np.linalg.solve(to_standard, spline.affine), unit).then(
        Linear(np.diag([atlas_scale, atlas_scale, atlas_scale, 1]) @ matrix @ to_standard, unit)
    )
    grid = scale_world(grid, 1 / scale).replace(unit=channels[0].unit)
    corrected = downsample_image(first_channel, HEAD_MODEL.coarse_spacing)
    return Extraction(
        image_to_atlas=image_to_atlas,
        priors=grid.with_data(deformed.priors, axes=("class",)),
        level_set=grid.with_data(level_set),
        has_padding=bool(is_stripped or np.count_nonzero(is_zero & (distance < 0)) > _MIN_BRAIN_VOXELS),
        match=compute_match(corrected, model, spline.then(Linear(matrix))),
        coverage=_compute_coverage(image.frame(0).with_data(has_data), model, matrix),
    )


def _read_working_image(channels: list[Image], model: HeadModel, matrix: FloatArray) -> Image:
    """Bin the part of each channel that holds the brain and its surroundings."""
    points = apply_affine(model.distance.affine, np.argwhere(model.distance.data < DEFORMATION.margin))
    region = compute_point_bounds(apply_affine(np.linalg.inv(matrix @ channels[0].affine), points), channels[0].shape)
    if min(get_region_shape(region)) < 2:
        raise InputError("The atlas does not overlap the image; check the image's spacing, or pass atlas=None.")
    binned = [downsample_image(channel, HEAD_MODEL.spacing, region) for channel in channels]
    return binned[0].with_data(np.stack([channel.data for channel in binned]), axes=("channel",))


def _normalize_intensities(image: Image, is_brain: NDArray[np.bool_], bias: bool) -> Image:
    """Remove the bias field, and divide each channel by its median in the brain."""
    if bias:
        # This field only has to be good enough for the histograms, so the user's options do not apply to it.
        parameters = SegmentationParameters(
            classes=3, bias=True, stiffness=None, fuzziness=2.0, smoothing=0.0, neighborhood=3
        )
        values = np.asarray(fit_segmentation(image, is_brain, None, parameters).corrected.data)
    else:
        lowest = np.nanquantile(image.data[:, ::2, ::2, ::2], 0.02, axis=(1, 2, 3), keepdims=True)
        values = image.data - np.minimum(lowest, 0)
    medians = np.array([np.median(channel[is_brain]) or 1 for channel in values], np.float32)
    return image.with_data(values / medians[:, None, None, None])


def _compute_level_set(posterior: Volume, spacing: FloatArray, threshold: float) -> Volume:
    """Smooth the posterior of the brain, and correct its topology to one component with no cavity."""
    level_set = ndimage.gaussian_filter(posterior, EXTRACTION.smoothing_std / spacing, truncate=3) - threshold
    mask = fill_holes(select_largest_component(level_set > 0))
    return np.asarray(np.where(mask, np.abs(level_set), -np.abs(level_set)), np.float32)


def _compute_coverage(has_data: Image, model: HeadModel, matrix: FloatArray) -> float:
    indices = apply_affine(np.linalg.inv(matrix @ has_data.affine), model.list_brain_points())
    return float(ndimage.map_coordinates(has_data.data, indices.T, np.uint8, order=0, mode="grid-constant").mean())


def _threshold_block(_region: Region, level_set: Volume, values: NDArray[Any] | None = None) -> NDArray[np.uint8]:
    mask = level_set > 0
    return (mask if values is None else mask & (values != 0)).view(np.uint8)
