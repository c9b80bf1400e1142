"""Fitting all frames of an image."""

from functools import partial
from typing import Any

from ..core.blas import limit_blas_threads
from ..core.blocks.arrays import Array
from ..core.errors import InputError
from ..core.image import Image
from ..core.masks import validate_mask
from ..core.progress import track_stage
from ..core.quality import Quality
from .convergence import warn_not_converged
from .frames import FrameFit, StageCache, fit_frame, match_class_labels
from .inputs import CanonicalImage, validate_image
from .mixture.model import ClassPriors
from .model import SegmentationModel
from .options import SegmentationParameters
from .parameters import SAMPLING
from .result import Segmentation


def fit_segmentation(
    image: Any,
    mask: Image | Array | None,
    seeds: Image | Array | None,
    parameters: SegmentationParameters,
    priors: ClassPriors | None = None,
) -> Segmentation:
    """Validate the arguments of `segment`, and fit a bias field and classes to each frame."""
    image = validate_image(image, mask)
    mask = None if mask is None else validate_mask(mask, image).create_snapshot()
    seeds = None if seeds is None else validate_mask(seeds, image, "seeds").create_snapshot()
    return _fit_with_cache(image, mask, seeds, priors, parameters, StageCache())


def _fit_with_cache(
    image: Image,
    mask: Image | None,
    seeds: Image | None,
    priors: ClassPriors | None,
    parameters: SegmentationParameters,
    cache: StageCache,
    /,
    **changes: Any,
) -> Segmentation:
    parameters = parameters.update(**changes)
    inputs = CanonicalImage(image.select_level(SAMPLING.min_level_voxel_count), mask)
    with limit_blas_threads():
        fits = _fit_frames(inputs, CanonicalImage(image, mask), seeds, priors, parameters, cache)
    result = Segmentation(
        image=image,
        quality=Quality.from_frames([fit.quality for fit in fits]),
        input_mask=mask,
        model=SegmentationModel(
            frames=[fit.model for fit in fits],
            fuzziness=parameters.fuzziness,
            neighborhood_width=parameters.neighborhood,
            shape=inputs.shape,
            index_to_world=inputs.index_to_world,
        ),
        histories=[fit.history for fit in fits],
        refit_function=partial(_fit_with_cache, image, mask, seeds, priors, parameters, cache),
    )
    if not result.converged:
        warn_not_converged(f"segment with classes={parameters.classes} did not converge; see quality.reasons.")
    return result


def _fit_frames(
    inputs: CanonicalImage,
    finest: CanonicalImage,
    seeds: Image | None,
    priors: ClassPriors | None,
    parameters: SegmentationParameters,
    cache: StageCache,
) -> list[FrameFit]:
    fits = [fit_frame(inputs, finest, parameters, 0, seeds, cache, priors)]
    if inputs.frame_count == 1:
        return fits
    with track_stage("Fitting the frames") as set_fraction:
        for frame_index in range(1, inputs.frame_count):
            set_fraction(frame_index / inputs.frame_count)
            try:
                fit = fit_frame(inputs, finest, parameters, frame_index, None, StageCache(), priors)
            except InputError as error:
                raise InputError(f"In frame {frame_index}: {error}") from None
            fits.append(fit if priors else match_class_labels(fits[-1], fit))
    return fits
