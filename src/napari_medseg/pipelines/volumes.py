"""Small in-memory volumes: binning an image to one, and resampling between them."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from ..core.affines import create_binning_affine, from_matvec
from ..core.blocks.arrays import get_chunks
from ..core.blocks.computed import ComputedArray
from ..core.blocks.regions import Region, create_full_region, get_region_shape, get_region_start
from ..core.blocks.tasks import BlockInput
from ..core.image import METERS_PER_UNIT, Image, Unit
lazy from ..registration import Linear, Transform, read_downsampled, resample_image

Volume = NDArray[np.float32]

_ROUNDING_OFFSET = 0.35
"""A bin may exceed the requested spacing by this fraction of a voxel."""


def downsample_image(image: Image, spacing: float, region: Region | None = None) -> Image:
    """Average `region` of a 3D image over bins of about `spacing`. A bin with no finite voxel is NaN."""
    region = region or create_full_region(image.shape)
    shape = np.array(get_region_shape(region))
    factors = np.clip(np.floor(spacing / image.spacing + _ROUNDING_OFFSET), 1, shape).astype(np.intp)
    starts = get_region_start(region) + shape % factors // 2
    binned_region = tuple(map(slice, starts.tolist(), (starts + shape // factors * factors).tolist(), strict=True))
    means = np.ascontiguousarray(read_downsampled(image.source, None, binned_region, factors))
    return Image(means, image.affine @ create_binning_affine(factors, starts), unit=image.unit)


def crop_image(image: Image, region: Region) -> Image:
    """Select a region of an in-memory volume, keeping its world coordinates."""
    affine = image.affine @ from_matvec(np.eye(3), get_region_start(region))
    return Image(np.ascontiguousarray(image.data[..., *region]), affine, axes=image.axes, unit=image.unit)


def cast_to_float32(image: Image) -> Image:
    """Lazily convert an image, so that it is interpolated as intensities and can hold NaN."""
    source = image.source
    data = ComputedArray(
        _cast_block, BlockInput(source), shape=image.shape, dtype=np.float32, chunks=get_chunks(source)
    )
    return image.with_data(data)


def _cast_block(_region: Region, block: NDArray[Any]) -> Volume:
    return block.astype(np.float32, copy=False)


def get_length_ratio(unit: Unit | None, target_unit: Unit | None) -> float | None:
    """Return the length of `unit` in `target_unit`, or None if either is unknown."""
    return METERS_PER_UNIT[unit] / METERS_PER_UNIT[target_unit] if unit and target_unit else None


def scale_world(image: Image, factor: float) -> Image:
    """Multiply the world coordinates by `factor`, and drop the unit."""
    return Image(image.source, np.diag([factor, factor, factor, 1]) @ image.affine, axes=image.axes)


def resample_volume(volume: Image, grid: Image, transform: Transform | None = None, fill: float = 0.0) -> Volume:
    """Interpolate `volume` linearly at `transform` of each voxel of `grid`."""
    return np.asarray(resample_image([transform or Linear(np.eye(4))], volume, grid, "linear", fill).data)


def compute_local_mean(values: Volume, mask: NDArray[np.bool_], std: ArrayLike) -> Volume:
    """Return the Gaussian-weighted mean of `values` in `mask` around each voxel, and the overall mean far from it."""
    regularization = np.float32(1e-3)
    sums = ndimage.gaussian_filter(np.where(mask, values, np.float32(0)), std, truncate=3)
    weights = ndimage.gaussian_filter(mask.astype(np.float32), std, truncate=3)
    return np.asarray((sums + regularization * values[mask].mean()) / (weights + regularization))


def select_largest_component(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    labels, count = ndimage.label(mask)
    return np.asarray(labels == np.bincount(labels[mask]).argmax()) if count else mask


def fill_holes(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Equivalent to `ndimage.binary_fill_holes`, whose repeated dilations take several times longer."""
    labels, _ = ndimage.label(np.pad(~mask, 1, constant_values=True))
    return np.asarray(labels[1:-1, 1:-1, 1:-1] != labels[0, 0, 0])
