"""What is fitted to a stack, and applying it to images to get their poses and their coordinates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.regions import Region
from ..core.blocks.tasks import BlockInput, map_regions
from ..core.errors import InputError
from ..core.image import Image
from ..core.progress import scale_progress
from .batches import list_batches
from .poses import Poses
from .preprocessing.ctf import CtfParameters
from .preprocessing.metrics import MetricScaling
from .preprocessing.rescaling import rescale_stack
from .preprocessors import FeatureBatch, Preprocessor
from .star_table import get_stack_pixel_sizes, read_ctf_parameters

_VALUES_PER_PASS = 2**23
_MIN_BATCHES_PER_PASS = 16

FeatureFunction = Callable[[NDArray[Any], CtfParameters | None], FeatureBatch]


@dataclass(frozen=True, eq=False)
class EigenimageModel:
    preprocessor: Preprocessor
    pixel_size: float | None
    """In angstroms. Images whose table gives another are rescaled to it."""
    corrects_ctf: bool
    scaling: MetricScaling
    mean: NDArray[np.float32]
    components: NDArray[np.float32]
    """(eigenimage_count, feature_count)."""

    def prepare_stack(self, stack: Image) -> tuple[Image, CtfParameters | None]:
        """Return `stack` at the model's pixel size, and the CTF of each image if the model corrects for it."""
        ctf_parameters = read_ctf_parameters(stack, self.pixel_size) if self.corrects_ctf else None
        if self.corrects_ctf and ctf_parameters is None:
            raise InputError(
                "The classes were corrected for the CTF, but stack has none; give images with a STAR table that has "
                "rlnDefocusU."
            )
        return rescale_stack(
            stack, get_stack_pixel_sizes(stack) if stack.table else None, self.pixel_size
        ), ctf_parameters

    def transform(self, stack: Image) -> FeatureBatch:
        """Return the coordinates on the eigenimages, the type and the pose of every image."""
        stack, ctf_parameters = self.prepare_stack(stack)
        regions = list_batches(stack.shape)
        return map_features(
            self._transform_batch, len(self.components), stack, ctf_parameters, regions, "Projecting the images"
        )

    def inverse_transform(self, coordinates: NDArray[Any]) -> NDArray[np.float32]:
        """Return the preprocessed images that have these coordinates, at the full box size."""
        features = self.scaling.inverse_transform(self.mean + coordinates.astype(np.float32) @ self.components)
        images = self.render_features(features)
        if (gains := self.preprocessor.channel_gains) is not None:
            np.moveaxis(images, 1, -1)[:] /= np.where(gains > 0, gains, np.inf)
        return images

    def render_features(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return feature vectors as images of the full box size."""
        grid = self.preprocessor.grid
        images = grid.upsample_images(features.reshape(-1, *grid.shape)) * (self.preprocessor.mask > 0)
        return np.reshape(images, (len(features), *self.preprocessor.feature_shape[: -len(grid.box)], *grid.box))

    def _transform_batch(self, images: NDArray[Any], ctf_parameters: CtfParameters | None) -> FeatureBatch:
        batch = self.preprocessor.compute_features(images, ctf_parameters)
        self.scaling.transform_in_place(batch.values)
        return batch._replace(values=(batch.values - self.mean) @ self.components.T * batch.valid_mask[:, None])


def map_features(
    function: FeatureFunction,
    feature_count: int,
    stack: Image,
    ctf_parameters: CtfParameters | None,
    regions: Sequence[Region],
    stage: str,
) -> FeatureBatch:
    """Concatenate `function` of the images in `regions`, in passes, so that the values are never held twice."""
    image_count = sum(region[0].stop - region[0].start for region in regions)
    values = np.empty((image_count, feature_count), np.float32)
    image_types = np.empty(image_count, np.int8)
    poses = []
    pass_size = max(_VALUES_PER_PASS * len(regions) // values.size, _MIN_BATCHES_PER_PASS)
    compute_batch = partial(_compute_batch, function, ctf_parameters)
    offset = 0
    for start in range(0, len(regions), pass_size):
        stop = min(start + pass_size, len(regions))
        with scale_progress(stage, start / len(regions), stop / len(regions)):
            batches = map_regions(compute_batch, regions[start:stop], BlockInput(stack.source), stage=stage)
        for batch in batches:
            indices = slice(offset, offset + len(batch.values))
            offset = indices.stop
            values[indices] = batch.values
            image_types[indices] = batch.image_types
            poses += [batch.poses] if batch.poses else []
    if not poses:
        return FeatureBatch(values, image_types, None)
    angles = np.concatenate([batch.angles for batch in poses])
    return FeatureBatch(values, image_types, Poses(angles, np.vstack([batch.shifts for batch in poses])))


def _compute_batch(
    function: FeatureFunction, ctf_parameters: CtfParameters | None, region: Region, images: NDArray[Any]
) -> FeatureBatch:
    return function(images, None if ctf_parameters is None else ctf_parameters[region[0]])
