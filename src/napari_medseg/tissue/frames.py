"""Fitting one frame: sample its foreground, estimate its bias field, and find its classes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
lazy from scipy.optimize import linear_sum_assignment

from ..core.image import Image
from ..core.quality import Quality
from .arrays import Float64Array
from .bias.correction import IntensityCorrection
from .bias.estimation import BiasFieldFit, estimate_bias
from .bias.weighting import compute_inner_mask
from .classes import fit_classes, refit_without_outer_class
from .clustering.initialization import Initialization
from .clustering.smoothing import Smoothing, estimate_smoothing
from .foreground_sample import ForegroundSample, sample_foreground
from .history import FitHistory, Histogram
from .inputs import CanonicalImage
from .mixture.estimation import fit_mixture
from .mixture.model import ClassPriors, MixtureFrameModel
from .model import FrameModel
from .options import SegmentationParameters
from .parameters import CLUSTERING, QUALITY
from .quality import assess_quality
from .sampling.grid import GridIndices, get_cell_edges
from .sampling.sample import Sample, select_noise_patch
from .sampling.statistics import validate_distinct_values
from .seeds import compute_seed_means


@dataclass(frozen=True)
class FrameFit:
    model: FrameModel
    history: FitHistory
    quality: Quality
    grid: GridIndices
    labels: NDArray[np.uint8]
    """On `grid`."""


class StageCache:
    """The last result of each stage, so that a fit with other options repeats only what depends on them."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[object, Any]] = {}

    def get_or_compute[Result](self, stage: str, cache_key: object, compute: Callable[[], Result]) -> Result:
        entry = self._entries.get(stage)
        if entry is None or entry[0] != cache_key:
            entry = self._entries[stage] = (cache_key, compute())
        return cast(Result, entry[1])


def fit_frame(
    inputs: CanonicalImage,
    finest: CanonicalImage,
    parameters: SegmentationParameters,
    frame_index: int,
    seeds: Image | None,
    cache: StageCache,
    priors: ClassPriors | None = None,
) -> FrameFit:
    """Fit one frame of `inputs`, which is a pyramid level of `finest`."""
    sample_key = (parameters.bias, parameters.neighborhood)
    foreground = cache.get_or_compute("sample", sample_key, partial(sample_foreground, inputs, frame_index, parameters))
    statistics = foreground.statistics
    sample = statistics.sample
    normalization = statistics.normalization
    validate_distinct_values(sample, parameters.classes, foreground.description)

    bias_key = (sample_key, parameters.classes, parameters.stiffness)
    bias_fit = cache.get_or_compute("bias", bias_key, partial(_fit_bias, foreground, parameters))
    bias_values = bias_fit.bias_values

    seed_means: Float64Array | None = None
    if seeds is not None:
        seed_means = compute_seed_means(inputs, seeds, bias_fit.correction, parameters.classes)
        seed_means = (seed_means - normalization.origins) / normalization.scales

    def select_smoothing(initialization: Initialization) -> Smoothing:
        if parameters.smoothing is not None:
            return Smoothing(parameters.smoothing)
        finest_sample = cache.get_or_compute("finest", sample_key, partial(_sample_finest_level, foreground, finest))
        smoothing = estimate_smoothing(statistics, finest_sample, bias_values, initialization)
        if priors and np.mean(smoothing.compute_alpha(bias_values)) < priors.min_smoothing:
            return Smoothing(priors.min_smoothing)
        return smoothing

    fit_weighted_classes = partial(fit_classes, statistics, bias_values, parameters, seed_means, select_smoothing)
    classes = fit_weighted_classes(1.0)
    if foreground.illumination is not None:  # a few cells of different brightness are modes, but no tissues
        classes = replace(classes, valley_ratio=1.0)
    elif classes.valley_ratio < QUALITY.retry_valley_ratio and foreground.has_background:
        classes = refit_without_outer_class(classes, compute_inner_mask(sample), fit_weighted_classes)
    clustering = classes.clustering

    offsets = bias_fit.correction.offsets[:, None]
    corrected_values = (sample.values - offsets) / bias_values + offsets
    history = FitHistory(
        objective=np.array(clustering.objective),
        field_objective=np.array(bias_fit.objective),
        converged=clustering.converged and bias_fit.converged,
        stiffness=bias_fit.stiffness,
        smoothing=float(np.mean(classes.smoothing.compute_alpha(bias_values))),
        histograms=list(map(Histogram.from_values, sample.values, corrected_values, strict=True)),
    )
    fit = FrameFit(
        FrameModel(
            bias_fit.correction,
            normalization,
            clustering.centers,
            classes.smoothing,
            foreground.outline,
            foreground.sampler.fill_values,
        ),
        history,
        assess_quality(clustering, bias_fit.converged, classes.valley_ratio, classes.merged_label),
        sample.grid,
        sample.scatter_to_grid(classes.class_indices + np.uint8(1)),
    )
    if priors is None:
        return fit
    mixture_fit = fit_mixture(classes.data_term.smoothed_intensity / bias_values, statistics, priors, inputs)
    converged = mixture_fit.converged and bias_fit.converged
    return replace(
        fit,
        model=MixtureFrameModel(**vars(replace(fit.model, centers=mixture_fit.centers)), mixture=mixture_fit.mixture),
        history=replace(history, objective=np.array(mixture_fit.objective), converged=converged),
        quality=mixture_fit.assess_quality(bias_fit.converged),
    )


def _fit_bias(foreground: ForegroundSample, parameters: SegmentationParameters) -> BiasFieldFit:
    statistics = foreground.statistics
    if not parameters.bias:
        identity = IntensityCorrection((), np.zeros_like(statistics.normalization.origins))
        return BiasFieldFit(identity, np.ones_like(statistics.sample.values), None, [], converged=True)
    if foreground.illumination is not None:
        return foreground.illumination.create_bias_fit(statistics, parameters.stiffness)
    fit = estimate_bias(
        statistics,
        foreground.box,
        foreground.sampler.inputs.spacing,
        parameters.classes,
        parameters.stiffness,
        has_background=foreground.has_background,
    )
    return replace(fit, correction=replace(fit.correction, offsets=foreground.output_offsets))


def _sample_finest_level(foreground: ForegroundSample, finest: CanonicalImage) -> Sample:
    """Return foreground voxels with their own noise, which a coarse level has averaged away."""
    sample = foreground.statistics.sample
    sampler = foreground.sampler
    if sampler.inputs.image is finest.image:
        return sample
    patch = replace(sampler, inputs=finest, extent=None).sample(select_noise_patch(sample, sampler.inputs, finest))
    return patch if patch.size else sample


def match_class_labels(previous: FrameFit, current: FrameFit) -> FrameFit:
    """Give `current` the class numbers of `previous`, even if a contrast agent has changed their intensity order."""
    nearest_indices = map(np.searchsorted, get_cell_edges(previous.grid), current.grid, strict=True)
    size = len(current.model.centers) + 1
    pairs = previous.labels[np.ix_(*nearest_indices)].astype(np.intp) * size + current.labels
    confusion = np.bincount(pairs.ravel(), minlength=size * size).reshape(size, size)[1:, 1:]
    rows, order = linear_sum_assignment(confusion, maximize=True)
    if confusion[rows, order].sum() < CLUSTERING.min_frame_overlap * np.count_nonzero(current.labels):
        order = np.argsort(np.argsort(previous.model.centers[:, 0]))  # the object moved: match by intensity rank
    new_labels = np.r_[0, np.argsort(order) + 1].astype(np.uint8)
    model = replace(current.model, centers=current.model.centers[order])
    return replace(current, model=model, labels=new_labels[current.labels])
