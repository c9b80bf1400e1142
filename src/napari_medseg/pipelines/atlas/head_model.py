"""The priors of a whole head, derived from an atlas of the brain alone."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.special import expit

from ...core.affines import FloatArray, apply_affine, compute_box_corners, from_matvec
from ...core.blocks.regions import compute_bounding_box
from ...core.errors import InputError
from ...core.image import Image, Unit
from ...core.masks import binarize_mask
from ...core.threads import map_parallel
from ..parameters import HEAD_MODEL
from ..priors import resample_priors
from ..volumes import Volume, downsample_image, fill_holes, resample_volume, scale_world
from .definition import Atlas


@dataclass(frozen=True, eq=False)
class PriorGrid:
    """Class probabilities, shape (z, y, x, class), and the affine from their index to standard space."""

    probabilities: Volume
    affine: FloatArray


@dataclass(frozen=True, eq=False)
class HeadModel:
    """An atlas's classes, followed by the cranial vault, the skull base, the scalp, the air and the face.

    Those five are shells around the brain, so the atlas need not show them. The model lies in standard space: the
    atlas's world multiplied by `scale`, in which any brain has a human size.
    """

    fine: PriorGrid
    coarse: PriorGrid
    anatomy: PriorGrid
    """The priors of the atlas's classes for the final classification, on the fine grid. They extend past the brain."""
    distance: Image
    """The signed distance from the brain's surface, negative inside, on the coarse grid."""
    template: Image
    """The atlas's template at the coarse spacing."""
    scale: float
    unit: Unit | None
    """That of the atlas's world."""
    size_ratio: float
    """The expected length of the atlas's brain over that of a subject's."""

    @classmethod
    def from_atlas(cls, atlas: Atlas, size_ratio: float = 1.0, appearance: Sequence[Image] | None = None) -> HeadModel:
        """`appearance` replaces the atlas's priors in the alignment, where anatomy and intensity disagree."""
        brain = _compute_brain_mask(atlas)
        scale = float(HEAD_MODEL.brain_volume / (np.count_nonzero(brain.data) * brain.voxel_volume)) ** (1 / 3)
        scale = 1.0 if abs(scale - 1) < 0.02 else scale  # keeps the voxels of a human atlas from being interpolated
        brain = scale_world(brain, scale)
        grid = _create_grid(brain)
        inside = resample_volume(brain.with_data(np.float32(brain.data)), grid)
        distance = _compute_signed_distance(grid.with_data(inside))
        inside = ndimage.gaussian_filter(inside, HEAD_MODEL.surface_std / HEAD_MODEL.spacing, truncate=3)

        def resample_within_brain(images: Sequence[Image]) -> Volume:
            values = resample_priors([scale_world(image, scale) for image in images], grid)
            values += np.float32(HEAD_MODEL.min_probability)
            return np.asarray(values * (inside / values.sum(axis=0)))

        anatomy = resample_within_brain(atlas.priors)
        priors = anatomy.copy() if appearance is None else resample_within_brain(appearance)
        # What a mask includes past the atlas's surface most likely belongs to the outermost class: the CSF.
        surface_fractions = anatomy[:, (inside > 0.1) & (inside < 0.9)].sum(axis=1) / anatomy.sum(axis=(1, 2, 3))
        anatomy[surface_fractions.argmax()] += 1 - inside
        shells = map_parallel(lambda shell: resample_volume(shell, grid) * (1 - inside), _create_shells(distance))
        classes = [prior + np.float32(HEAD_MODEL.min_probability) for prior in (*priors, *shells)]

        def blur_prior(prior: Volume) -> Volume:
            binned = downsample_image(grid.with_data(prior), HEAD_MODEL.coarse_spacing)
            return np.asarray(ndimage.gaussian_filter(binned.data, 1, mode="nearest"))

        return cls(
            fine=PriorGrid(np.stack(classes, axis=-1), grid.affine),
            coarse=PriorGrid(np.stack(map_parallel(blur_prior, classes), axis=-1), distance.affine),
            anatomy=PriorGrid(np.stack(list(anatomy), axis=-1), grid.affine),
            distance=distance,
            template=downsample_image(scale_world(atlas.template, scale), HEAD_MODEL.coarse_spacing),
            scale=scale,
            unit=atlas.template.unit,
            size_ratio=size_ratio,
        )

    @property
    def brain_class_count(self) -> int:
        return int(self.anatomy.probabilities.shape[3])

    def get_priors(self, is_coarse: bool) -> PriorGrid:
        return self.coarse if is_coarse else self.fine

    def list_brain_points(self) -> FloatArray:
        """Return the coarse voxels of the brain in standard space, shape (point, 3)."""
        return apply_affine(self.distance.affine, np.argwhere(self.distance.data < 0))


def _compute_brain_mask(atlas: Atlas) -> Image:
    if atlas.mask is None:
        mask = atlas.template.with_data(fill_holes(resample_priors(atlas.priors, atlas.template).sum(axis=0) > 0.5))
    else:
        mask = atlas.mask.with_data(binarize_mask(np.asarray(atlas.mask.data)))
    if not mask.data.any():
        raise InputError("The atlas's mask is empty; mark the brain in it, or leave it out.")
    return mask


def _create_grid(brain: Image) -> Image:
    """Return an axis-aligned grid around the brain, with an even number of voxels along each axis."""
    box = compute_bounding_box(brain.data)
    corners = apply_affine(
        brain.affine, compute_box_corners([axis.start for axis in box], [axis.stop - 1 for axis in box])
    )
    low = corners.min(axis=0) - HEAD_MODEL.margin
    shape = 2 * np.ceil((corners.max(axis=0) + HEAD_MODEL.margin - low) / (2 * HEAD_MODEL.spacing)).astype(int)
    return Image(np.broadcast_to(np.float32(0), shape), from_matvec(HEAD_MODEL.spacing * np.eye(3), low))


def _compute_signed_distance(inside: Image) -> Image:
    coarse = downsample_image(inside, HEAD_MODEL.coarse_spacing)
    mask = coarse.data > 0.5
    outer, inner = map_parallel(ndimage.distance_transform_edt, (~mask, mask))
    steps = np.where(mask, 0.5 - inner, outer - 0.5)
    # In a voxel that the surface crosses, its filled fraction is more precise.
    steps = np.where(np.abs(steps) <= 0.5, 0.5 - coarse.data, steps)
    return coarse.with_data(np.float32(steps * HEAD_MODEL.coarse_spacing))


def _create_shells(distance: Image) -> list[Image]:
    """Divide the space outside the brain among five classes, by its distance and direction from the brain."""

    def exceed(values: NDArray[np.floating], boundary: tuple[float, float]) -> NDArray[np.floating]:
        return np.asarray(expit((values - boundary[0]) / boundary[1]))

    smoothed = ndimage.gaussian_filter(distance.data, HEAD_MODEL.base_normal_std / distance.spacing, mode="nearest")
    below = exceed(-np.gradient(smoothed, distance.spacing[0], axis=0), HEAD_MODEL.base_direction)
    past_skull = exceed(distance.data, HEAD_MODEL.skull_depth)
    past_scalp = exceed(distance.data, HEAD_MODEL.scalp_depth)
    vault = (1 - past_skull) * (1 - below)
    skull_base = (1 - past_skull) * below
    scalp = past_skull * (1 - past_scalp) * (1 - below)
    air = past_skull * past_scalp * (1 - below)
    face = past_skull * below
    return [distance.with_data(np.float32(shell)) for shell in (vault, skull_base, scalp, air, face)]
