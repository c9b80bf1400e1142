"""The size, position and intensity of each region of a label image."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy from pandas import DataFrame

from ..core.affines import apply_affine
from ..core.blocks.arrays import Array, get_chunks
from ..core.blocks.computed import ComputedArray
from ..core.blocks.regions import Region
from ..core.blocks.tasks import BlockInput
from ..core.errors import InputError
from ..core.image import Image, as_image
from ..core.masks import resample_mask
from .inputs import get_label_names, pair_frames, pair_images, split_frames, validate_label_frame
from .moments import LabelMoments, compute_label_moments
from .tables import create_table


def measure_regions(labels: Image | Array, image: Image | Array | None = None) -> DataFrame:
    """Measure each region of a label image, block by block.

    Parameters
    ----------
    labels
        A 2D or 3D image of integers, or a time series of them. 0 is the background.
    image
        Intensities to measure, on any grid. They are sampled on the finer of the two grids, by nearest neighbor.
        NaN and infinite values, and the parts of a region outside `image`, are excluded.

    Returns
    -------
    pandas.DataFrame
        One row for each label that occurs: `label`, `name`, `voxel_count`, `volume` (in the unit of `labels`,
        cubed; an area in 2D) and `centroid_z`, `centroid_y`, `centroid_x` in world coordinates. With `image`, also
        `mean`, `std` (of the population), `min` and `max`, with the suffixes `_1`, `_2`, ... for several channels.
        A time series adds a leading `frame` column. ``attrs["unit"]`` is the unit of length.
    """
    if image is None:
        labels = as_image(labels, "labels")
        return create_table([_measure_frame(frame, []) for frame in split_frames(labels)], labels.unit)
    labels, image = pair_images(labels, image, "image")
    frames = pair_frames(labels, image, "image")
    return create_table([_measure_frame(frame, _split_channels(values)) for frame, values in frames], labels.unit)


def _split_channels(image: Image) -> list[Image]:
    if len(image.axes) > 1:
        raise InputError(f"image.axes={image.axes}; give an image with at most one channel or class axis.")
    return [image.frame(index) for index in range(image.shape[0])] if image.axes else [image]


def _measure_frame(labels: Image, channels: list[Image]) -> dict[str, Any]:
    labels = validate_label_frame(labels, "labels")
    if channels and not labels.shares_grid(channels[0]) and channels[0].voxel_volume < labels.voxel_volume:
        geometry = compute_label_moments(labels.source, [])
        resampled_labels = resample_mask(labels, channels[0])
        intensity = compute_label_moments(resampled_labels, [channel.source for channel in channels])
    else:
        resampled_channels = [_resample_intensities(channel, labels) for channel in channels]
        geometry = intensity = compute_label_moments(labels.source, resampled_channels)
    centroids = apply_affine(labels.affine, geometry.index_sums / geometry.voxel_counts[:, None])
    return {
        "label": geometry.labels.astype(np.uint64 if geometry.labels.dtype == np.uint64 else np.int64),
        "name": get_label_names(labels, geometry.labels),
        "voxel_count": geometry.voxel_counts.astype(np.int64),
        "volume": geometry.voxel_counts * labels.voxel_volume,
        **{f"centroid_{axis}": values for axis, values in zip("zyx"[-labels.ndim :], centroids.T, strict=True)},
        **_get_intensity_columns(intensity.reindex(geometry.labels)),
    }


def _resample_intensities(image: Image, grid: Image) -> Array:
    """Resample by nearest neighbor, with NaN outside `image`."""
    if grid.shares_grid(image):
        return image.source
    coverage = image.with_data(np.broadcast_to(np.uint8(1), image.shape))
    return ComputedArray(
        _fill_uncovered,
        BlockInput(resample_mask(image, grid)),
        BlockInput(resample_mask(coverage, grid)),
        shape=grid.shape,
        dtype=np.float64,
        chunks=get_chunks(grid.source),
    )


def _fill_uncovered(_region: Region, values: NDArray[Any], coverage: NDArray[np.uint8]) -> NDArray[np.float64]:
    return np.where(coverage, values.astype(np.float64), np.nan)


def _get_intensity_columns(moments: LabelMoments) -> dict[str, Any]:
    standard_deviations = np.sqrt(moments.squared_deviations / np.maximum(moments.finite_counts, 1))
    statistics = {"mean": moments.means, "std": standard_deviations, "min": moments.minima, "max": moments.maxima}
    channel_count = moments.means.shape[1]
    return {
        f"{name}_{channel + 1}" if channel_count > 1 else name: np.where(
            moments.finite_counts[:, channel] > 0, values[:, channel], np.nan
        )
        for channel in range(channel_count)
        for name, values in statistics.items()
    }
