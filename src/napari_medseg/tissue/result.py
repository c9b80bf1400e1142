"""The result of `segment`."""

import colorsys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from ..core.block_axes import get_image_region
from ..core.blocks.arrays import Array, get_chunks
from ..core.blocks.regions import list_block_regions
from ..core.blocks.tasks import BlockInput, map_regions
from ..core.errors import InputError
from ..core.image import Axis, Image, Label, create_multiscale
from ..core.masks import validate_mask
from ..core.quality import Quality
from .arrays import Float64Array
from .bias.correction import create_bias_array, create_corrected_array
from .derived import create_edited_memberships, create_mask_array, create_quantized_array
from .history import FitHistory, Histogram
from .inputs import CanonicalImage, validate_image
from .model import SegmentationModel
from .volumes import VolumeAccumulator, VolumeRow

# Okabe and Ito's palette, whose colors differ for color-blind readers too.
_CLASS_COLORS = [
    (0.0, 0.45, 0.7),
    (0.0, 0.62, 0.45),
    (0.94, 0.89, 0.26),
    (0.84, 0.37, 0.0),
    (0.8, 0.47, 0.65),
    (0.34, 0.71, 0.91),
    (0.9, 0.62, 0.0),
]


@dataclass(frozen=True, eq=False, kw_only=True)
class Segmentation:
    """Tissue classes and the bias field. Each image is computed on first access, and lazily for lazy input.

    For a time series, `objective`, `field_objective`, `stiffness`, `smoothing` and `histograms` are the first frame's.

    Attributes
    ----------
    image
        The input, as it was at the call.
    quality
        The outcome of the automatic quality checks.
    atlas_transform
        The transform from the image's world to the atlas's, or None if no atlas was used.
    """

    image: Image
    quality: Quality
    atlas_transform: Any = field(default=None, repr=False)
    input_mask: Image | None = field(repr=False)
    """The mask that restricts the classes, on its own grid."""
    model: SegmentationModel = field(repr=False)
    histories: Sequence[FitHistory] = field(repr=False)
    refit_function: Callable[..., Segmentation] = field(repr=False)
    """Validates changed options, and fits the original image with them."""
    is_mask_replaced: bool = field(default=False, repr=False)
    """Whether `apply` has replaced the mask of the fit."""
    edited_labels: Image | None = field(default=None, repr=False)

    @cached_property
    def corrected(self) -> Image:
        """The input without its bias field, as float32. Its mean in the foreground is the input's."""
        return self._create_image(
            lambda model, inputs: create_corrected_array([frame.correction for frame in model.frames], inputs),
            self._inputs.channel_axis,
        )

    @cached_property
    def bias(self) -> Image:
        """The multiplicative field: `image - offset = bias * (corrected - offset)`."""
        return self._create_image(
            lambda model, inputs: create_bias_array([frame.correction for frame in model.frames], inputs),
            self._inputs.channel_axis,
        )

    @cached_property
    def labels(self) -> Image:
        """0 outside the foreground, then 1 to `classes`."""
        if self.edited_labels is not None:
            return self.edited_labels
        extra_colors = (colorsys.hsv_to_rgb(0.618 * n % 1, 0.45 + 0.25 * (n % 3), 0.9) for n in range(self.classes))
        names = self.model.class_names or [f"Class {index + 1}" for index in range(self.classes)]
        legend = dict(enumerate(map(Label, names, [*_CLASS_COLORS, *extra_colors], strict=False), 1))
        return self._create_image(self._create_labels, None, legend=legend)

    @cached_property
    def mask(self) -> Image:
        """1 at the voxels that have a class, and 0 elsewhere."""
        return self._create_image(
            lambda model, inputs: create_mask_array(inputs, self._create_labels(model, inputs)),
            None,
            legend={1: Label("Brain" if self.model.is_intracranial else "Foreground")},
        )

    @cached_property
    def memberships(self) -> Image:
        """Each voxel's membership in each class, on a "class" axis. They sum to 1 in `mask`, and are 0 outside."""
        return self._create_image(self._create_memberships, "class")

    @cached_property
    def quantized(self) -> Image:
        """Each voxel replaced by the center of its class, and 0 outside `mask`."""
        return self._create_image(
            lambda model, inputs: create_quantized_array(inputs, self._create_labels(model, inputs), self._centers),
            self._inputs.channel_axis,
        )

    @property
    def classes(self) -> int:
        return self.model.class_count

    @property
    def centers(self) -> Float64Array:
        """The corrected intensity of each class: ([frame,] class [, channel])."""
        return self._drop_absent_axes(self._centers)

    @property
    def offset(self) -> Float64Array:
        """The intensity at zero signal, such as a camera's dark level: ([frame] [, channel])."""
        return self._drop_absent_axes(self._stack_frames([frame.correction.offsets for frame in self.model.frames]))

    @cached_property
    def volumes(self) -> list[VolumeRow]:
        """A row for each class (and frame): its counted and membership-weighted volume, mean and standard deviation."""
        images = (self.corrected, self.labels, self.memberships)
        inputs = [BlockInput(image.source, partial(get_image_region, image.axes, image.shape)) for image in images]
        regions = list_block_regions(get_chunks(self.labels.source))
        accumulator = create_volume_accumulator(self)
        blocks = map_regions(accumulator.sum_block, regions, *inputs, stage="Measuring volumes")
        return accumulator.create_rows(blocks, self.labels)

    @property
    def objective(self) -> Float64Array:
        """J at each iteration of the classes, in the fitted field."""
        return self.histories[0].objective

    @property
    def field_objective(self) -> Float64Array:
        """J after each iteration of the bias field. The voxels are reweighted between iterations."""
        return self.histories[0].field_objective

    @property
    def converged(self) -> bool:
        return all(history.converged for history in self.histories)

    @property
    def stiffness(self) -> float | None:
        """As given, or as estimated for the first channel. None without a bias field."""
        return self.histories[0].stiffness

    @property
    def smoothing(self) -> float:
        """As given, or the foreground's mean of what was estimated from the noise."""
        return self.histories[0].smoothing

    @property
    def histograms(self) -> list[Histogram]:
        """One for each channel."""
        return self.histories[0].histograms

    def refit(self, **options: Any) -> Segmentation:
        """Return what `segment` gives with some scalar options changed, reusing the stages that they do not affect."""
        result = self.refit_function(**options)
        input_mask = self.input_mask if self.is_mask_replaced else result.input_mask
        return replace(result, image=self.image, input_mask=input_mask, is_mask_replaced=self.is_mask_replaced)

    def apply(self, image: Image | Array | Sequence[Image], mask: Image | Array | None = None) -> Self:
        """Apply the same bias field and classes to another image.

        Parameters
        ----------
        image
            On any grid in the same world, with the same channels.
        mask
            Replaces the mask of the fit.
        """
        image = validate_image(image, mask).in_unit(self.image.unit)
        inputs = CanonicalImage(image)
        is_compatible = (image.ndim, inputs.channel_count) == (self.image.ndim, self._inputs.channel_count)
        if not is_compatible or self._inputs.frame_count not in (1, inputs.frame_count):
            raise InputError(
                f"image.shape={image.shape} and image.axes={image.axes}, but the fit was made on {self.image.shape} "
                f"and {self.image.axes}; give an image with the same dimension, channels and frames."
            )
        input_mask = self.input_mask if mask is None else validate_mask(mask, image).create_snapshot()
        is_replaced = self.is_mask_replaced or mask is not None
        return replace(self, image=image, input_mask=input_mask, is_mask_replaced=is_replaced, edited_labels=None)

    def with_labels(self, labels: Image | Array) -> Self:
        """Replace the labels by a manually edited copy.

        `mask`, `quantized` and `volumes` follow it, and `memberships` are one-hot where it differs from the fit.

        Parameters
        ----------
        labels
            Non-negative integers on the grid of `labels`. A value above `classes` gets a row in `volumes`.
        """
        legend = getattr(labels, "legend", None) or self.labels.legend
        data = labels.source if isinstance(labels, Image) else labels
        is_on_grid = not isinstance(labels, Image) or self.labels.shares_grid(labels)
        if tuple(data.shape) != self.labels.shape or data.dtype.kind not in "iu" or not is_on_grid:
            raise InputError(
                f"labels has shape {tuple(data.shape)} and dtype {data.dtype}; give integers on the grid of the "
                f"result's labels, which have shape {self.labels.shape}."
            )
        return replace(self, edited_labels=self.labels.with_data(data, legend=legend).create_snapshot())

    @property
    def _inputs(self) -> CanonicalImage:
        return CanonicalImage(self.image)

    @property
    def _centers(self) -> Float64Array:
        """(frame, class, channel)."""
        return self._stack_frames([frame.intensity_centers for frame in self.model.frames])

    def _stack_frames(self, per_frame: Sequence[Any]) -> Float64Array:
        return np.broadcast_to(np.array(per_frame, float), (self._inputs.frame_count, *np.shape(per_frame[0])))

    def _drop_absent_axes(self, values: Float64Array) -> Float64Array:
        frame_key = slice(None) if self._inputs.frame_axes else 0
        return np.asarray(values[frame_key, ..., slice(None) if self._inputs.channel_axis else 0])

    def _create_labels(self, model: SegmentationModel, inputs: CanonicalImage) -> Array:
        return model.create_labels(inputs) if self.edited_labels is None else CanonicalImage(self.edited_labels).values

    def _create_memberships(self, model: SegmentationModel, inputs: CanonicalImage) -> Array:
        memberships = model.create_memberships(inputs)
        if self.edited_labels is None:
            return memberships
        edited_labels = self._create_labels(model, inputs)
        return create_edited_memberships(inputs, memberships, model.create_labels(inputs), edited_labels)

    def _create_image(
        self,
        create_array: Callable[[SegmentationModel, CanonicalImage], Array],
        second_axis: Axis | None,
        **metadata: Any,
    ) -> Image:
        def create_level(level: Image) -> Image:
            inputs = CanonicalImage(level, self.input_mask)
            return inputs.wrap_as_image(
                create_array(self.model.transform_grid(inputs), inputs), second_axis, **metadata
            )

        # Edits exist at the finest level only.
        return create_multiscale(create_level, self.image) if self.edited_labels is None else create_level(self.image)


def create_volume_accumulator(result: Segmentation) -> VolumeAccumulator:
    """Create the accumulator for blocks of `result.corrected`, `result.labels` and `result.memberships`."""
    axes = result.image.axes
    channel_axis = axes.index("channel") if "channel" in axes else None
    return VolumeAccumulator(result._centers, bool(result.labels.axes), channel_axis, result.model.is_intracranial)
