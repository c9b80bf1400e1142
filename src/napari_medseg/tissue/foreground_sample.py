"""Sampling the part of a frame that is classified: the mask, or else the foreground."""

import math
from dataclasses import dataclass, replace

import numpy as np

from ..core.blocks.regions import Region, get_region_shape
from ..core.errors import InputError
from ..core.masks import compute_mask_bounding_box
from .arrays import Float32Array
from .foreground.detection import ForegroundDetection, detect_foreground
from .foreground.outline import Foreground
from .foreground.padding import Padding, find_fill_values, find_padding, is_padding_genuine
from .inputs import CanonicalImage
from .options import SegmentationParameters
from .parameters import FOREGROUND, SAMPLING
from .particles import BackgroundIllumination, measure_background
from .sampling.grid import GridIndices, create_sampling_grid
from .sampling.sample import FrameSampler, Sample
from .sampling.statistics import SampleStatistics, remove_outliers, validate_distinct_values, validate_positive

_WITHIN_MASK = "image within mask"
_WITHIN_FOREGROUND = "The foreground of image (a mask can include the background)"


@dataclass(frozen=True)
class ForegroundSample:
    sampler: FrameSampler
    statistics: SampleStatistics
    box: Region
    outline: Foreground | None = None
    """None if a mask gives it."""
    illumination: BackgroundIllumination | None = None
    """For small objects on a background, which gives the bias field more precisely than they do."""

    @property
    def output_offsets(self) -> Float32Array:
        """The offsets that the corrected image keeps. A negligible one is 0, which leaves a plain division."""
        normalization = self.statistics.normalization
        return normalization.origins * (normalization.origins > FOREGROUND.min_relative_offset * normalization.scales)

    @property
    def has_background(self) -> bool:
        """Whether the sample is a whole object in air."""
        return self.outline is not None and self.outline.has_background

    @property
    def description(self) -> str:
        """For error messages."""
        return _WITHIN_MASK if self.outline is None else _WITHIN_FOREGROUND


def sample_foreground(inputs: CanonicalImage, frame_index: int, parameters: SegmentationParameters) -> ForegroundSample:
    """Sample one frame within its mask or, without one, within the foreground."""
    sampler = FrameSampler(inputs, frame_index, parameters.neighborhood)
    if inputs.mask is None:
        return _sample_without_mask(sampler, parameters)
    box, voxel_count = compute_mask_bounding_box(inputs.resample_labels(inputs.mask))
    if not voxel_count:
        raise InputError("mask is empty, or lies outside the image; mark the part to classify, or leave it out.")
    required_count = SAMPLING.min_foreground_count * math.prod(get_region_shape(box)) / voxel_count
    point_count = int(np.clip(required_count, SAMPLING.point_count, SAMPLING.max_point_count))
    sampler, sample = _sample_covered_voxels(sampler, create_sampling_grid(box, inputs.spacing, point_count))
    validate_distinct_values(sample, 2, _WITHIN_MASK)
    offsets: Float32Array | None = None
    illumination = None
    if parameters.bias:
        validate_positive(sample)
        offsets = np.zeros(inputs.channel_count, np.float32)
        # A solid mask in a volume, such as a brain's, is spared this second pass.
        if min(inputs.shape) == 1 or sample.mask.mean() < FOREGROUND.max_sparse_mask_fraction:
            illumination = _measure_illumination_around_mask(sampler)
    if illumination is not None:
        offsets = illumination.correction.offsets
    statistics = SampleStatistics.from_sample(remove_outliers(sample), offsets)
    return ForegroundSample(sampler, statistics, box, illumination=illumination)


def _measure_illumination_around_mask(sampler: FrameSampler) -> BackgroundIllumination | None:
    """Return the illumination of the whole frame, if it shows small objects on a background."""
    unmasked = replace(sampler, inputs=CanonicalImage(sampler.inputs.image))
    padding, unmasked, sample = _sample_within_padding(unmasked, has_bias=True)
    if not sample.size:
        return None
    illumination = measure_background(
        unmasked, sample, detect_foreground(sample, padding, has_bias=True), padding.extent
    )
    return illumination if illumination and illumination.has_particles else None


def _sample_covered_voxels(sampler: FrameSampler, grid: GridIndices) -> tuple[FrameSampler, Sample]:
    """Sample `grid`, without the voxels that a channel does not cover."""
    sample = sampler.sample(grid)
    if (fill_values := find_fill_values(sample)) is None:
        return sampler, sample
    sampler = replace(sampler, fill_values=fill_values)
    return sampler, sampler.sample(grid)


def _sample_without_mask(sampler: FrameSampler, parameters: SegmentationParameters) -> ForegroundSample:
    inputs = sampler.inputs
    padding, sampler, sample = _sample_within_padding(sampler, has_bias=parameters.bias)
    is_cropped = get_region_shape(padding.extent) != inputs.shape
    validate_distinct_values(sample, parameters.classes, _WITHIN_FOREGROUND if is_cropped else "image")
    detection = detect_foreground(sample, padding, has_bias=parameters.bias)
    outline = detection.outline
    offsets: Float32Array | None = None
    illumination = None
    if parameters.bias:
        if detection.is_content.any():
            validate_positive(sample.select(detection.is_content))
        offsets = detection.offsets
        if illumination := measure_background(sampler, sample, detection, padding.extent):
            offsets = illumination.correction.offsets
        if illumination and illumination.has_particles:
            outline = _detect_corrected_foreground(sample, padding, detection, illumination)
        else:
            illumination = None

    sample = sample.select(outline.compute_sample_mask(sample))
    box = sample.get_bounding_region(padding.extent) if sample.size else padding.extent
    if sample.size < SAMPLING.min_foreground_count and sample.mask.size < math.prod(get_region_shape(padding.extent)):
        sample = sampler.sample(create_sampling_grid(box, inputs.spacing))
        sample = sample.select(outline.compute_sample_mask(sample))
    validate_distinct_values(sample, 2, _WITHIN_FOREGROUND)
    statistics = SampleStatistics.from_sample(remove_outliers(sample), offsets)
    return ForegroundSample(sampler, statistics, box, outline, illumination)


def _sample_within_padding(sampler: FrameSampler, *, has_bias: bool) -> tuple[Padding, FrameSampler, Sample]:
    """Sample the frame as if it had been cropped to its content, so that padding does not move the grid."""
    inputs = sampler.inputs
    zero = np.zeros((int(has_bias), inputs.channel_count), np.float32)

    def sample_extent(padding: Padding) -> tuple[Padding, FrameSampler, Sample]:
        cropped = replace(sampler, extent=padding.extent, padding_values=np.concatenate([padding.inner_values, zero]))
        return padding, *_sample_covered_voxels(cropped, create_sampling_grid(padding.extent, inputs.spacing))

    padding, cropped, sample = sample_extent(find_padding(inputs, sampler.frame_index))
    if not is_padding_genuine(padding, sample):
        return sample_extent(Padding.create_empty(inputs))
    return padding, cropped, sample


def _detect_corrected_foreground(
    sample: Sample, padding: Padding, detection: ForegroundDetection, illumination: BackgroundIllumination
) -> Foreground:
    """Threshold the corrected image, in which a shaded background has become one narrow peak."""
    correction = illumination.correction
    bias_values = illumination.evaluate_bias(sample)
    offsets = correction.offsets[:, None]
    corrected = Sample(
        sample.grid,
        sample.mask,
        values=np.where(detection.is_content, (sample.values - offsets) / bias_values + offsets, sample.values),
        mean_difference=sample.mean_difference / bias_values,
        mean_squared_difference=sample.mean_squared_difference / bias_values**2,
        gradient_energy=sample.gradient_energy / bias_values**2,
        noise=sample.noise / bias_values,
    )
    outline = detect_foreground(corrected, padding, has_bias=True, particle_offsets=correction.offsets).outline
    return replace(outline, correction=correction)
