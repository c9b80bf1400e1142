"""The fitted model, and applying it to any block of an image."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ..core.blocks.arrays import Array
from ..core.blocks.regions import (
    Region,
    compute_bounding_box,
    get_region_shape,
    get_relative_region,
    pad_and_clip_region,
    pad_region,
)
from ..core.blocks.tasks import BlockInput
from .arrays import BoolArray, Float32Array, Float64Array
from .bias.correction import IntensityCorrection
from .clustering import cmeans
from .clustering.smoothing import Smoothing
from .foreground.outline import Foreground
from .inputs import CanonicalImage, compute_valid_mask, pad_with_nan
from .sampling.neighbors import Neighborhood, compute_block_differences
from .sampling.statistics import IntensityNormalization


@dataclass(frozen=True)
class FrameModel:
    """What was fitted to one frame."""

    correction: IntensityCorrection
    normalization: IntensityNormalization
    centers: Float64Array
    """(class, channel), in normalized intensity."""
    smoothing: Smoothing
    foreground: Foreground | None
    """None if the fit had a mask."""
    fill_values: Float32Array | None = None
    """For each channel, the value that marks voxels outside its field of view, or NaN."""

    @property
    def intensity_centers(self) -> Float64Array:
        """`centers` in the unit of the image."""
        return np.asarray(self.centers * self.normalization.scales + self.normalization.origins)

    def transform_grid(self, new_to_old_index: Float64Array, shape: tuple[int, ...]) -> Self:
        """Express the same model on another grid, which has `shape`."""
        return replace(
            self,
            correction=self.correction.transform_grid(new_to_old_index, shape),
            foreground=self.foreground and self.foreground.transform_grid(new_to_old_index, shape),
        )

    def classify(
        self, box: Region, mask: BoolArray, data_term: cmeans.DataTerm, bias_values: Float32Array, fuzziness: float
    ) -> ClassifiedBlock:
        """Classify the voxels `mask` of `box`."""
        distances = cmeans.compute_distances(data_term, bias_values, self.centers)
        return ClassifiedBlock(box, mask, distances, partial(cmeans.compute_memberships, fuzziness=fuzziness))


@dataclass(frozen=True)
class ClassifiedBlock:
    """The classes of the foreground voxels of one block."""

    box: Region
    """The (z, y, x) image region that holds those voxels. It lies within the block."""
    mask: BoolArray
    """Which voxels of `box` they are."""
    costs: Float32Array
    """(class, voxel). A voxel's label is the class with the lowest cost."""
    compute_memberships: Callable[[Float32Array], Float32Array]
    """Converts `costs` to memberships, which labels alone do not need."""

    @classmethod
    def from_memberships(cls, box: Region, mask: BoolArray, memberships: Float32Array) -> ClassifiedBlock:
        return cls(box, mask, -memberships, np.negative)


@dataclass(frozen=True, kw_only=True)
class SegmentationModel:
    """The fitted frames, on one grid. Block functions take regions of (frame, any, z, y, x)."""

    frames: Sequence[FrameModel]
    fuzziness: float
    neighborhood_width: int
    shape: tuple[int, ...]
    index_to_world: Float64Array
    class_names: Sequence[str] | None = None
    is_intracranial: bool = False
    """Whether the classes fill the cranium, so that the sum of their volumes is the intracranial volume."""

    @property
    def class_count(self) -> int:
        return len(self.frames[0].centers)

    @property
    def bias_limits(self) -> tuple[float, float]:
        """Bounds on the values of all bias fields."""
        log_limits = [field.log_limits for frame in self.frames for field in frame.correction.fields] or [(0, 0)]
        return float(np.exp(np.min(log_limits))), float(np.exp(np.max(log_limits)))

    @property
    def neighborhood(self) -> Neighborhood:
        spacing = np.linalg.norm(self.index_to_world[:3, :3], axis=0)
        return Neighborhood.from_grid(spacing, self.shape, self.neighborhood_width)

    @property
    def halo(self) -> tuple[int, ...]:
        """The margin that `classify_block` needs around a block."""
        has_smoothing = any(frame.smoothing for frame in self.frames)
        has_noise_background = any(frame.foreground and frame.foreground.max_variance for frame in self.frames)
        return tuple(radius * (has_smoothing + has_noise_background) for radius in self.neighborhood.radius)

    def transform_grid(self, inputs: CanonicalImage) -> Self:
        """Express the same model on the grid of `inputs`. A single frame serves all of its frames."""
        new_to_old_index = np.linalg.solve(self.index_to_world, inputs.index_to_world)
        frames = list(self.frames)
        if not np.allclose(new_to_old_index, np.eye(4), 0, 1e-9):
            frames = [frame.transform_grid(new_to_old_index, inputs.shape) for frame in frames]
        frames *= inputs.frame_count // len(frames)
        return replace(self, frames=frames, shape=inputs.shape, index_to_world=inputs.index_to_world)

    def get_block_inputs(self, inputs: CanonicalImage) -> list[BlockInput]:
        """List the arrays whose blocks `classify_block` receives."""
        return inputs.get_block_inputs(self.halo)

    def create_labels(self, inputs: CanonicalImage) -> Array:
        return inputs.create_array(self._compute_labels, self.get_block_inputs(inputs), 1, np.uint8)

    def create_memberships(self, inputs: CanonicalImage) -> Array:
        block_inputs = self.get_block_inputs(inputs)
        return inputs.create_array(self._compute_memberships, block_inputs, self.class_count, np.float32)

    def classify_block(
        self, region: Region, block: NDArray[Any], mask_block: NDArray[Any] | None = None
    ) -> ClassifiedBlock:
        """Classify `region`, given its (1, channel, z, y, x) intensities and its mask, both with the clipped `halo`."""
        frame = self.frames[region[0].start]
        channels = block[0]
        neighborhood = self.neighborhood
        block_region = pad_and_clip_region(region[2:], self.halo, self.shape)
        valid_mask = compute_valid_mask(channels, mask_block, frame.fill_values)
        if frame.foreground is not None and mask_block is None:
            valid_mask = valid_mask & frame.foreground.compute_block_mask(channels, block_region, neighborhood)
        box = compute_bounding_box(valid_mask[get_relative_region(region[2:], block_region)], region[2:])
        mask = np.ascontiguousarray(valid_mask[get_relative_region(box, block_region)])
        if not mask.size:
            return ClassifiedBlock.from_memberships(box, mask, np.ones((self.class_count, 0), np.float32))
        values = select_voxels(channels[:, *get_relative_region(box, block_region)], mask)
        differences = (np.zeros((len(values), 1), np.float32),) * 2
        if frame.smoothing:
            padded = pad_with_nan(channels, block_region, pad_region(box, neighborhood.radius), valid_mask)
            differences = compute_block_differences(padded, neighborhood, mask)
        bias_values = select_voxels(frame.correction.evaluate_bias(box), mask)
        alpha = frame.smoothing.compute_alpha(bias_values)
        data_term = cmeans.DataTerm.from_differences(values, *differences, frame.normalization, alpha)
        return frame.classify(box, mask, data_term, bias_values, self.fuzziness)

    def _compute_labels(self, region: Region, *blocks: NDArray[Any]) -> NDArray[np.uint8]:
        classified = self.classify_block(region, *blocks)
        labels = np.zeros(get_region_shape(region[2:]), np.uint8)
        box = get_relative_region(classified.box, region[2:])
        labels[box][classified.mask] = cmeans.find_nearest_class(classified.costs) + np.uint8(1)
        return labels[None, None]

    def _compute_memberships(self, region: Region, *blocks: NDArray[Any]) -> Float32Array:
        classified = self.classify_block(region, *blocks)
        memberships = np.zeros(get_region_shape(region[1:]), np.float32)
        box = get_relative_region(classified.box, region[2:])
        for target, values in zip(
            memberships, classified.compute_memberships(classified.costs)[region[1]], strict=True
        ):
            target[box][classified.mask] = values
        return memberships[None]


def select_voxels(channels: NDArray[Any], mask: BoolArray) -> Float32Array:
    """Return `channels[:, mask]` as float32, several times faster than that expression."""
    rows = [channel[mask] for channel in channels]
    return np.asarray(rows[0][None] if len(rows) == 1 else rows, np.float32)
