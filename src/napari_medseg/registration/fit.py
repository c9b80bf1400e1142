"""From the arguments of `register` to its result: validation, the initial transform, and reading the images."""

import math
import operator
import warnings
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from ..core.blas import limit_blas_threads
from ..core.blocks.arrays import Array
from ..core.errors import ConvergenceWarning, InputError
from ..core.image import Image
from ..core.masks import validate_mask
from ..core.threads import map_parallel
from .arguments import interpret_arrays, is_same_image
from .parameters import PREPROCESSING, REFINEMENT, RegistrationParameters
from .pipeline import FrameResult, register_pair
from .preprocessing.inputs import PreprocessedImage, preprocess_image, select_channel
from .preprocessing.intensity import ConstantImageError
from .resampling.background import validate_fill
from .result import Registration
from .series.pipeline import register_series
from .series.reference import choose_reference_frame
from .transforms.base import Linear, Transform, as_transform
from .transforms.landmarks import fit_landmarks, validate_landmarks


@dataclass(frozen=True, kw_only=True)
class RegistrationInputs:
    """The arguments of `register` that are images, points or transforms."""

    fixed: Image | Array
    moving: Image | Array
    fixed_mask: Image | Array | None
    moving_mask: Image | Array | None
    fixed_landmarks: ArrayLike | None
    moving_landmarks: ArrayLike | None
    initial: Transform | ArrayLike | None

    @property
    def has_landmarks(self) -> bool:
        return self.fixed_landmarks is not None or self.moving_landmarks is not None

    @property
    def has_initialization(self) -> bool:
        return self.has_landmarks or self.initial is not None


@dataclass(frozen=True)
class _Source:
    """An image with no leading axis but time, and its mask."""

    image: Image
    mask: Image | None
    argument_name: str
    max_voxel_count: int

    @property
    def frame_count(self) -> int:
        return self.image.get_axis_length("time")

    def read_frame(self, index: int = 0) -> PreprocessedImage:
        frame = self.image.frame(index) if self.image.axes else self.image
        return preprocess_image(frame, self.mask, self.argument_name, self.max_voxel_count)

    def try_read_frame(self, index: int) -> PreprocessedImage | None:
        """Return None for a blank frame."""
        try:
            return self.read_frame(index)
        except ConstantImageError:
            return None

    def choose_frame(self, fixed: PreprocessedImage | None = None) -> int:
        return choose_reference_frame(self.try_read_frame, self.frame_count, fixed) if self.frame_count > 1 else 0


def fit_registration(inputs: RegistrationInputs, parameters: RegistrationParameters) -> Registration:
    fixed, moving = interpret_arrays(inputs.fixed, inputs.moving, may_be_series=not inputs.has_initialization)
    if fixed.ndim != moving.ndim:
        raise InputError(
            f"fixed is {fixed.ndim}D, with shape {fixed.shape}, and moving is {moving.ndim}D, with shape "
            f"{moving.shape}; give two 2D or two 3D images, and name any time or channel axis."
        )
    frame_count = fixed.get_axis_length("time")
    if (parameters.reference or 0) >= frame_count:
        raise InputError(f"reference={parameters.reference}; choose a frame of fixed, from 0 to {frame_count - 1}.")
    validate_fill(parameters.fill, moving.dtype)
    initial = _create_initial_transform(fixed, moving, inputs, parameters)
    is_same_series = frame_count > 1 and is_same_image(fixed, moving)
    is_deformable = parameters.model == "deformable"

    def create_source(image: Image, mask: Image | Array | None, argument_name: str) -> _Source:
        image = select_channel(image, parameters.channel, argument_name)
        if mask is not None:
            mask = validate_mask(mask, image, f"{argument_name}_mask").in_unit(initial.unit).create_snapshot()
        is_unbinned = is_deformable and math.prod(image.spatial_shape) <= PREPROCESSING.max_deformable_voxel_count
        max_voxel_count = PREPROCESSING.max_deformable_voxel_count if is_unbinned else PREPROCESSING.max_voxel_count
        return _Source(image.in_unit(initial.unit), mask, argument_name, max_voxel_count)

    with limit_blas_threads():
        reference = parameters.reference
        if reference is None:
            reference = create_source(fixed, inputs.fixed_mask, "fixed").choose_frame() if frame_count > 1 else 0
        fixed = fixed.select_index("time", reference) if "time" in fixed.axes else fixed
        fixed, moving = map_parallel(Image.create_snapshot, (fixed, moving))
        fixed_source = create_source(fixed, inputs.fixed_mask, "fixed")
        moving_source = create_source(moving, inputs.moving_mask, "moving")
        if moving_source.frame_count == 1:
            frames = [_register_sources(fixed_source, moving_source, initial, parameters)]
        else:
            fixed_image = fixed_source.read_frame()
            index = reference if is_same_series else moving_source.choose_frame(fixed_image)
            frames = register_series(
                fixed_image,
                moving_source.try_read_frame,
                moving_source.frame_count,
                (index, moving_source.read_frame(index)),
                initial,
                parameters,
                is_self_registration=is_same_series and not inputs.has_initialization,
                has_fixed_mask=inputs.fixed_mask is not None,
            )
    if any(frame.quality.ok and not frame.converged for frame in frames):
        message = (
            f"The registration did not converge in {REFINEMENT.final_schedule.max_iterations} iterations at full "
            "resolution; pass its transform as initial to continue."
        )
        warnings.warn(message, ConvergenceWarning, stacklevel=4)
    return Registration(fixed, moving, parameters, reference, tuple(frames))


def _register_sources(
    fixed: _Source, moving: _Source, initial: Transform, parameters: RegistrationParameters
) -> FrameResult:
    def read_image(source: _Source) -> PreprocessedImage:
        image = source.read_frame()
        _ = image.pyramid.foreground  # computed here, on this image's thread
        return image

    readers = [partial(read_image, source) for source in (fixed, moving)]
    is_lazy = fixed.image.lazy or moving.image.lazy  # a store is read with all threads, or on the cluster
    fixed_image, moving_image = map(operator.call, readers) if is_lazy else map_parallel(operator.call, readers)
    return register_pair(fixed_image, moving_image, initial, parameters)


def _create_initial_transform(
    fixed: Image, moving: Image, inputs: RegistrationInputs, parameters: RegistrationParameters
) -> Transform:
    unit = fixed.unit or moving.unit
    if inputs.has_landmarks:
        if inputs.initial is not None:
            raise InputError("Both landmarks and initial are given; give only one of them.")
        fixed_points, moving_points = validate_landmarks(inputs.fixed_landmarks, inputs.moving_landmarks, fixed.ndim)
        scale = moving.in_unit(unit).spacing[0] / moving.spacing[0]
        return Linear(fit_landmarks(fixed_points, scale * moving_points, parameters.model), unit)
    initial = as_transform(np.eye(fixed.ndim + 1) if inputs.initial is None else inputs.initial, "initial")
    if initial.ndim != fixed.ndim:
        raise InputError(f"initial.ndim={initial.ndim}, but the images are {fixed.ndim}D; give a matching transform.")
    return initial.in_unit(unit)
