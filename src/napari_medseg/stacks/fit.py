"""The analysis of a stack: preprocessing, eigenimages, and the coordinates of every image on them."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..core.errors import InputError
from ..core.image import Image
from ..core.threads import map_parallel
from .batches import list_batches
from .clustering.eigenimages import compute_principal_components, count_significant_components
from .inputs import validate_components
from .model import EigenimageModel, map_features
from .parameters import FEATURES, MAX_COMPONENT_COUNT, ClassificationParameters
from .preprocessing.metrics import fit_scaling
from .preprocessing.rescaling import rescale_stack
from .preprocessors import FeatureBatch, fit_preprocessor
from .star_table import get_stack_pixel_sizes, read_ctf_parameters

_COPIED_ROW_COUNT = 256
_VALUES_PER_TASK = 2**20


class Analysis(NamedTuple):
    model: EigenimageModel
    eigenvalues: NDArray[np.float64]
    components: tuple[int, ...]
    """The eigenimages to classify on."""
    projection: FeatureBatch
    """The coordinates, type and pose of every image."""


def analyze_stack(stack: Image, parameters: ClassificationParameters) -> Analysis:
    """Fit the preprocessing and the eigenimages to `stack`, or to a sample of it, and project every image."""
    pixel_sizes = get_stack_pixel_sizes(stack)
    pixel_size = None if pixel_sizes is None else float(pixel_sizes[0])
    ctf_parameters = read_ctf_parameters(stack, pixel_size) if parameters.ctf else None
    rescaled = rescale_stack(stack, pixel_sizes, pixel_size)
    preprocessor = fit_preprocessor(rescaled, ctf_parameters, parameters)

    feature_count = math.prod(preprocessor.feature_shape)
    max_count = max(FEATURES.max_value_count // feature_count, 2 * FEATURES.examined_component_count)
    # The sampled images are preprocessed twice, which is costly when that includes their alignment.
    sample_count = min(max_count // 2, FEATURES.max_aligned_sample_count) if preprocessor.aligner else max_count // 2
    regions = list_batches(stack.shape, None if stack.shape[0] <= max_count else sample_count)
    stage = "Aligning the images" if preprocessor.aligner else "Preprocessing the images"
    batch = map_features(preprocessor.compute_features, feature_count, rescaled, ctf_parameters, regions, stage)
    if not batch.valid_mask.any():
        raise InputError("The sampled images of stack are all blank or not finite; leave such images out.")
    features = _compact_rows(batch.values, batch.valid_mask)

    feature_mask = np.broadcast_to(preprocessor.grid.downsample_mask(preprocessor.mask), preprocessor.feature_shape)
    scaling = fit_scaling(features, parameters.metric, feature_mask.ravel())
    scaling.transform_in_place(features)
    mean, scale = _center_features(features)
    eigenvalues, axes, components = _compute_eigenimages(features, parameters, preprocessor.is_denoised)
    model = EigenimageModel(preprocessor, pixel_size, ctf_parameters is not None, scaling, mean, axes)

    if len(batch.values) < stack.shape[0]:
        return Analysis(model, eigenvalues * scale**2, components, model.transform(stack))
    coordinates = np.zeros((stack.shape[0], len(axes)), np.float32)
    coordinates[batch.valid_mask] = np.vstack(map_parallel(lambda rows: rows @ axes.T, _split_rows(features))) * scale
    return Analysis(model, eigenvalues * scale**2, components, batch._replace(values=coordinates))


def _compute_eigenimages(
    features: NDArray[np.float32], parameters: ClassificationParameters, is_denoised: bool
) -> tuple[NDArray[np.float64], NDArray[np.float32], tuple[int, ...]]:
    """Return the leading eigenvalues and eigenvectors, and the indices of those to classify on."""
    available_count = min(max(len(features) - 1, 1), features.shape[1], MAX_COMPONENT_COUNT)
    components: tuple[int, ...] = ()
    if parameters.components is not None:
        components = validate_components(parameters.components, available_count)
        examined_count = _count_retained_components(components)
    elif is_denoised:
        examined_count = FEATURES.max_denoised_component_count
    else:
        examined_count = max(FEATURES.examined_component_count, 2 * parameters.class_count)
    eigenvalues, axes = compute_principal_components(features, min(examined_count, available_count))
    if not components:
        if is_denoised:  # there is no plateau of noise to find the edge of
            count = (
                int(np.searchsorted(eigenvalues.cumsum(), FEATURES.denoised_variance_fraction * eigenvalues.sum())) + 1
            )
        else:
            count = count_significant_components(eigenvalues)
        components = tuple(range(min(max(count, 2), len(axes))))
    retained_count = _count_retained_components(components)
    return eigenvalues[:retained_count], axes[:retained_count], components


def _count_retained_components(components: tuple[int, ...]) -> int:
    return max(components[-1] + 1 + FEATURES.spare_component_count, FEATURES.min_component_count)


def _compact_rows(features: NDArray[np.float32], valid_mask: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return `features[valid_mask]` in the memory of `features`."""
    indices = np.flatnonzero(valid_mask)
    if len(indices) < len(valid_mask):
        for start in range(0, len(indices), _COPIED_ROW_COUNT):
            block = indices[start : start + _COPIED_ROW_COUNT]
            features[start : start + len(block)] = features[block]
    return features[: len(indices)]


def _center_features(features: NDArray[np.float32]) -> tuple[NDArray[np.float32], float]:
    """Subtract the mean in place, and divide by a power of two so that sums of squares fit float32. Return both."""
    blocks = _split_rows(features)
    sums = map_parallel(lambda block: block.sum(axis=0, dtype=np.float64), blocks)
    mean = (np.sum(sums, axis=0) / len(features)).astype(np.float32)
    scale = 2.0 ** int(np.frexp(np.abs(mean).max() + np.abs(features[0]).max())[1])

    def center_block(block: NDArray[np.float32]) -> None:
        block -= mean
        block /= np.float32(scale)

    map_parallel(center_block, blocks)
    return mean, scale


def _split_rows(features: NDArray[np.float32]) -> list[NDArray[np.float32]]:
    return np.array_split(features, 1 + features.size // _VALUES_PER_TASK)
