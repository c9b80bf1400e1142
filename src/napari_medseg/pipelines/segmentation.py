"""The course of `segment`: choose an atlas, extract the brain, and classify it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

import numpy as np

from ..core.affines import select_halving_factors
from ..core.blocks.arrays import Array
from ..core.errors import InputError
from ..core.image import Image, as_image
from ..core.masks import validate_mask
from ..tissue import ClassPriors, Segmentation, SegmentationParameters, fit_segmentation, validate_image
from .atlas.definition import Atlas
from .parameters import CLASSIFICATION
lazy from .brain import Brain, find_brain
lazy from .priors import Priors, resample_priors, validate_priors
lazy from .quality import assess_quality
lazy from .recognition import has_head_geometry
lazy from .result import AtlasSegmentation

_DEFAULT_CLASS_COUNT = 3


def run_segmentation(
    image: Any,
    mask: Image | Array | None,
    seeds: Image | Array | None,
    atlas: str | Atlas | None,
    priors: Priors | None,
    parameters: SegmentationParameters,
) -> Segmentation:
    """Validate the arguments of `segment`, and dispatch on `atlas` and `priors`."""
    if not (atlas is None or isinstance(atlas, Atlas) or (isinstance(atlas, str) and atlas in ("auto", "mni152"))):
        raise InputError(f"atlas={atlas!r}; choose 'auto', 'mni152', None or an Atlas.")
    is_forced = atlas not in ("auto", None)
    class_sources = [name for name, value in (("seeds", seeds), ("priors", priors)) if value is not None]
    if len(class_sources) + is_forced > 1:
        names = " and ".join(["atlas"] * is_forced + class_sources)
        raise InputError(f"{names} each number the classes; give only one of them.")
    if priors is not None:
        return _segment_with_priors(validate_image(image, mask), mask, priors, parameters)
    if not is_forced and (atlas is None or mask is not None or seeds is not None or not _may_be_head(image)):
        return fit_segmentation(image, mask, seeds, parameters)

    image = validate_image(image, mask)
    mask = None if mask is None else validate_mask(mask, image).create_snapshot()
    if is_forced:
        parameters = _match_class_count(parameters, len(atlas.priors) if isinstance(atlas, Atlas) else 3, "atlas")
    return _AtlasSegmenter(image, mask, atlas, {}).segment(parameters)


def _may_be_head(image: Any) -> bool:
    """Test the grid of the raw argument, so that a large image of something else is not copied twice."""
    is_channel_list = isinstance(image, list | tuple) and image and hasattr(image[0], "shape")
    return has_head_geometry(as_image(image[0] if is_channel_list else image))


@dataclass(frozen=True, eq=False)
class _AtlasSegmenter:
    """Keeps the alignment and the fits of one input, so that `refit` gives what a new call would, but sooner."""

    image: Image
    mask: Image | None
    atlas: str | Atlas | None
    cache: dict[object, Any]

    def segment(self, parameters: SegmentationParameters, /, **changes: Any) -> Segmentation:
        parameters = parameters.update(**changes)
        brain = self._find_brain(parameters)
        if brain is None:
            result = self._fit(None, parameters, partial(fit_segmentation, self.image, None, None))
        else:
            parameters = _match_class_count(parameters, len(brain.atlas.priors), "atlas")
            result = _add_atlas(self._fit(brain, parameters, partial(self._classify, brain)), brain)
        return replace(result, refit_function=partial(self.segment, parameters))

    def _find_brain(self, parameters: SegmentationParameters) -> Brain | None:
        if self.atlas == "auto" and parameters.classes != _DEFAULT_CLASS_COUNT:
            return None
        key = ("brain", parameters.bias)
        if key not in self.cache:
            self.cache[key] = find_brain(self.image, self.atlas, parameters.bias)
        brain: Brain | None = self.cache[key]
        return brain

    def _classify(self, brain: Brain, parameters: SegmentationParameters) -> Segmentation:
        priors = ClassPriors(brain.extraction.priors, brain.min_smoothing)
        mask = brain.create_mask() if self.mask is None else self.mask
        return fit_segmentation(self.image, mask, None, parameters, priors)

    def _fit(
        self,
        brain: Brain | None,
        parameters: SegmentationParameters,
        fit: Callable[[SegmentationParameters], Segmentation],
    ) -> Segmentation:
        if brain in self.cache:
            first_result: Segmentation = self.cache[brain]
            return first_result.refit_function(**vars(parameters))
        self.cache[brain] = result = fit(parameters)
        return result


def _add_atlas(result: Segmentation, brain: Brain) -> Segmentation:
    annotated = replace(
        result,
        model=replace(result.model, class_names=brain.atlas.names, is_intracranial=True),
        quality=assess_quality(brain.extraction, result.quality),
        atlas_transform=brain.extraction.image_to_atlas,
    )
    return AtlasSegmentation(
        **{field.name: getattr(annotated, field.name) for field in fields(result)}, atlas=brain.atlas
    )


def _segment_with_priors(
    image: Image, mask: Image | Array | None, priors: Priors, parameters: SegmentationParameters
) -> Segmentation:
    prior_images = validate_priors(priors, image)
    parameters = _match_class_count(parameters, len(prior_images), "priors")
    grid = Image(np.broadcast_to(np.float32(0), image.spatial_shape), image.affine, unit=image.unit)
    while math.prod(grid.shape) > CLASSIFICATION.max_prior_voxels:
        grid = grid.subsample(select_halving_factors(grid.shape, grid.spacing).tolist())
    probabilities = grid.with_data(resample_priors(prior_images, grid), axes=("class",))
    return fit_segmentation(image, mask, None, parameters, ClassPriors(probabilities))


def _match_class_count(parameters: SegmentationParameters, count: int, argument_name: str) -> SegmentationParameters:
    if parameters.classes not in (_DEFAULT_CLASS_COUNT, count):
        raise InputError(f"classes={parameters.classes}, but {argument_name} has {count} classes; leave classes out.")
    return parameters.update(classes=count)
