"""The result of `segment` with an atlas."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from ..core.affines import apply_affine, from_matvec
from ..core.image import Image
from ..registration import DisplacementField, Transform, apply
from ..tissue import Segmentation
from .atlas.definition import Atlas

_INVERSE_GRID_LENGTH = 56
"""Points along each axis of the template: about three between two control points of the deformation."""


@dataclass(frozen=True, eq=False, kw_only=True)
class AtlasSegmentation(Segmentation):
    """A `Segmentation` whose classes, and unless one was given its mask, come from `atlas`."""

    atlas: Atlas = field(repr=False)

    @property
    def intracranial_volume(self) -> float | None:
        """The volume of `mask` in mL, of the first frame. None if the image has no unit."""
        return self.volumes[0].get("intracranial_volume_ml")

    def to_atlas_space(self, image: Image) -> Image:
        """Resample `image`, which lies in the world of the input, to the grid of the atlas's template.

        Labels take the nearest voxel, and all else is interpolated linearly. Values are not scaled by the Jacobian.
        """
        return apply(self._atlas_to_image, image, like=self.atlas.template)

    @cached_property
    def _atlas_to_image(self) -> Transform:
        """The inverse of `atlas_transform`, with its deformation sampled on a grid parallel to the template's.

        Resampling then evaluates it one axis at a time, which is many times faster.
        """
        transform = self.atlas_transform
        to_image = transform.steps[-1].inverse()
        template = self.atlas.template.in_unit(transform.unit)
        shape = np.minimum(template.shape, _INVERSE_GRID_LENGTH)
        affine = template.affine @ from_matvec(np.diag((np.array(template.shape) - 1) / (shape - 1)), np.zeros(3))
        points = apply_affine(affine, np.moveaxis(np.indices(shape.tolist()), 0, -1))
        displacements = np.moveaxis(transform(to_image(points)) - points, -1, 0)
        return DisplacementField(displacements, affine, transform.unit).inverse().then(to_image)
