"""From the objects of an image to a stack of crops, and from their classes back to the objects."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
lazy import pandas as pd
lazy from scipy.spatial import KDTree

from ..core.blocks.arrays import Array, get_chunks, read_region
from ..core.blocks.computed import ComputedArray
from ..core.blocks.regions import Region, get_region_shape, get_region_start, list_block_regions
from ..core.blocks.tasks import BlockInput, map_regions
from ..core.blocks.views import transpose_lazily
from ..core.errors import InputError
from ..core.image import Image, as_image
from ..core.masks import resample_mask, validate_mask
from ..core.options import Option, validate_options
from ..core.progress import report_progress
from ..core.threads import map_parallel
from .parameters import CROPS

_OBJECT_COLUMN = "object"

Channels = Image | Array | Sequence[Image | Array]


def is_crop_stack(stack: Image) -> bool:
    return stack.table is not None and not stack.particles and _OBJECT_COLUMN in stack.table["particles"]


@validate_options
def extract_crops(
    image: Annotated[Channels, Option("A 2D image or a volume, with or without channels, or a list of channels.")],
    objects: Annotated[
        Image | Array, Option("A label image, or points as an array of shape (n, ndim), in array indices of the image.")
    ],
    *,
    box: Annotated[
        int | None,
        Option(
            "The side of each crop, in pixels. By default it follows the objects' size or the points' spacing.", 4, 2048
        ),
    ] = None,
    mask_neighbors: Annotated[
        bool,
        Option("Replace the other labelled objects in a crop with its background, so they do not affect its class."),
    ] = True,
) -> Image:
    """Cut a crop around each object, for `classify`, which aligns 2D crops by default.

    Crop i is centered, at pixel `box // 2`, on the i-th point or on the centroid of the i-th smallest label. Where it
    extends beyond the image, it is filled with its background: the median of its unlabelled pixels.

    The result is a float32 `Image` with the axes ("image",) or ("image", "channel"). Its table has the label or the
    index of each point in the column `object`, and the center's array index in the columns `y` and `x` (and `z`).
    """
    image = _validate_image(image, objects)
    if _is_points(objects):
        label_array = None
        centers = _validate_points(objects, image)
        identifiers = np.arange(len(centers))
        radius = _estimate_point_spacing(centers * image.spacing / image.spacing.min()) / 2
        box = box or int(np.clip(2 * round(radius), *CROPS.point_box_limits))
    else:
        label_array = resample_mask(_validate_labels(objects, image), image)
        identifiers, centers, half_extents = _measure_objects(label_array)
        radius = float(
            np.quantile((half_extents * image.spacing / image.spacing.min()).max(axis=1), CROPS.size_quantile)
        )
        box = box or max(2 * math.ceil(CROPS.margin * radius), CROPS.min_box)

    # In a volume with thick slices, a crop covers the same length along each axis.
    shape = np.full(2, box) if image.ndim == 2 else np.ceil(box * image.spacing.min() / image.spacing).astype(np.intp)
    crop_shape = (*image.shape[: len(image.axes)], *shape.tolist())
    if (byte_count := 4 * len(centers) * math.prod(crop_shape)) > CROPS.max_byte_count:
        raise InputError(
            f"{len(centers)} crops of shape {crop_shape} need {byte_count / 2**30:.3g} GiB, and the limit is "
            f"{CROPS.max_byte_count / 2**30:g}; lower box, or give fewer objects."
        )
    crops = np.empty((len(centers), *crop_shape), np.float32)
    starts = np.rint(centers).astype(np.intp) - shape // 2
    source = image.create_snapshot().source if image.lazy else image.source

    def extract_crop(index: int) -> None:
        report_progress("Extracting the crops", index / len(crops))
        lower = starts[index].clip(0)
        upper = np.minimum(starts[index] + shape, image.spatial_shape)
        region = tuple(map(slice, lower.tolist(), upper.tolist(), strict=True))
        values = read_region(source, (*(slice(0, length) for length in crop_shape[: -image.ndim]), *region))
        labels = (
            np.zeros(get_region_shape(region), np.intp) if label_array is None else read_region(label_array, region)
        )
        background = np.median(values[..., (labels == 0) | labels.all()], axis=-1)[..., *[None] * image.ndim]
        if mask_neighbors:
            values = np.where((labels == 0) | (labels == identifiers[index]), values, background)
        crops[index] = background
        target: Any = (index, ..., *map(slice, lower - starts[index], upper - starts[index], strict=True))
        crops[target] = values

    map_parallel(extract_crop, range(len(crops)))
    table = pd.DataFrame({_OBJECT_COLUMN: identifiers} | dict(zip("zyx"[-image.ndim :], centers.T, strict=True)))
    affine = np.diag([*image.spacing, 1])
    return Image(crops, affine, axes=["image", *image.axes], unit=image.unit, table={"particles": table})


def paint_classes(
    objects: Image | Array, labels: ArrayLike, *, like: Channels | None = None, radius: float | None = None
) -> Image:
    """Fill each object with the class of its crop.

    Parameters
    ----------
    objects
        The label image or the points that `extract_crops` was given.
    labels : (object_count,)
        The class of each crop, as in `Classification.labels`.
    like
        The image that `extract_crops` was given. Points need it; with labels, the result takes its grid.
    radius
        Of the disk around each point, in pixels. By default it follows the points' spacing.

    Returns
    -------
    Image
        A label image, 0 outside the objects. It is computed where it is read.
    """
    classes = np.asarray(labels)
    if classes.ndim != 1 or classes.dtype.kind not in "iu" or not classes.size or classes.min() < 0:
        raise InputError(
            f"labels has shape {classes.shape} and dtype {classes.dtype}; give one class, from 0, an object."
        )
    classes = classes.astype(np.min_scalar_type(classes.max()))
    if like is None and _is_points(objects):
        raise InputError("like=None, but objects are points, which have no grid; pass the image as like.")
    grid = as_image(objects, "objects") if like is None else _validate_image(like, objects)
    grid = grid.select_index("channel", 0) if "channel" in grid.axes else grid
    if _is_points(objects):
        centers = _validate_points(objects, grid)
        steps = grid.spacing / grid.spacing.min()
        radius = radius or np.clip(_estimate_point_spacing(centers * steps) / 4, *CROPS.point_radius_limits)
        object_count = len(centers)
        paint_region = partial(_paint_points, KDTree(centers * steps), steps, radius, classes)
        inputs = []
    else:
        label_array = resample_mask(_validate_labels(objects, grid), grid)
        identifiers = _measure_objects(label_array)[0]
        object_count = len(identifiers)
        paint_region = partial(_paint_labels, identifiers, classes)
        inputs = [BlockInput(label_array)]
    if len(classes) != object_count:
        raise InputError(
            f"labels has {len(classes)} entries for {object_count} objects; give those that extract_crops was given."
        )
    values = ComputedArray(
        paint_region, *inputs, shape=grid.shape, dtype=classes.dtype, chunks=get_chunks(grid.source), lazy=grid.lazy
    )
    return grid.with_data(values, legend={})


def _is_points(objects: Image | Array) -> bool:
    return not isinstance(objects, Image) and np.ndim(objects) == 2 and np.shape(objects)[1] in (2, 3)


def _validate_image(image: Channels, objects: Image | Array) -> Image:
    """Return `image` with no leading axis but "channel". A plain array with one axis more than `objects` has one."""
    if isinstance(image, list | tuple):
        image = _stack_channels([as_image(channel, "image") for channel in image])
    if not isinstance(image, Image):
        array = as_image(image, "image").source
        ndim = np.shape(objects)[1] if _is_points(objects) else len(as_image(objects, "objects").shape)
        if len(array.shape) == ndim + 1:
            # RGB and similar arrays have their channels last.
            is_last = array.shape[-1] <= 4 < array.shape[0] if _is_points(objects) else array.shape[1:] != objects.shape
            array = transpose_lazily(array, (ndim, *range(ndim))) if is_last else array
            image = Image(array, axes=["channel"])
    image = as_image(image, "image")
    if image.axes not in ((), ("channel",)):
        raise InputError(f"image.axes={image.axes}; select one frame, so that only a channel axis is left.")
    return image


def _stack_channels(channels: list[Image]) -> Image:
    if len(channels) == 1:
        return channels[0]
    if not channels or any(channel.axes or not channels[0].shares_grid(channel) for channel in channels):
        raise InputError(f"image={channels}; give a list of single-channel images that share one grid.")
    return channels[0].with_data(np.stack([channel.data for channel in channels]), axes=["channel"])


def _validate_points(points: ArrayLike, image: Image) -> NDArray[np.float64]:
    centers = np.asarray(points, np.float64)
    if not len(centers) or centers.shape[1] != image.ndim:
        raise InputError(f"objects has shape {centers.shape}; give at least one point with {image.ndim} coordinates.")
    is_within = (np.rint(centers) >= 0) & (np.rint(centers) < image.spatial_shape)
    if (outside := np.flatnonzero(~is_within.all(axis=1))).size:
        raise InputError(
            f"objects[{outside[0]}]={centers[outside[0]].tolist()} is outside the shape {image.spatial_shape}; "
            "give points in array indices, or remove it."
        )
    return centers


def _validate_labels(objects: Image | Array, image: Image) -> Image:
    labels = validate_mask(objects, image, "objects")
    if labels.dtype.kind not in "iu":
        raise InputError(
            f"objects has dtype {labels.dtype}; give an integer label for each object, as scipy.ndimage.label does."
        )
    return labels


def _estimate_point_spacing(points: NDArray[np.float64]) -> float:
    """Return the median distance to the nearest neighbor."""
    return float(np.median(KDTree(points).query(points, 2)[0][:, 1])) if len(points) > 1 else CROPS.point_box_limits[1]


def _measure_objects(labels: Array) -> tuple[NDArray[Any], NDArray[np.float64], NDArray[np.float64]]:
    """Return the sorted labels, their centroids, and how far each extends from its centroid along each axis."""
    regions = list_block_regions(get_chunks(labels))
    rows = pd.concat(map_regions(_measure_block, regions, BlockInput(labels), stage="Measuring the objects"))
    if rows.empty:
        raise InputError("objects has no non-zero label on the image's grid; label the objects first.")
    sums, minima, maxima = (rows.xs(name, axis=1, level=1).groupby(level=0).agg(name) for name in ("sum", "min", "max"))
    centroids = sums.to_numpy() / rows[0, "count"].groupby(level=0).sum().to_numpy()[:, None]
    return (
        sums.index.to_numpy(),
        centroids,
        np.maximum(centroids - minima.to_numpy(), maxima.to_numpy() - centroids) + 0.5,
    )


def _measure_block(region: Region, labels: NDArray[Any]) -> Any:
    indices = np.argwhere(labels) + get_region_start(region)
    identifiers = labels[labels != 0].astype(labels.dtype.newbyteorder("="))
    return pd.DataFrame(indices).groupby(identifiers).agg(["count", "sum", "min", "max"])


def _paint_labels(
    identifiers: NDArray[Any], classes: NDArray[Any], _region: Region, labels: NDArray[Any]
) -> NDArray[Any]:
    return np.where(labels != 0, classes.take(np.searchsorted(identifiers, labels), mode="clip"), 0).astype(
        classes.dtype
    )


def _paint_points(
    tree: Any, steps: NDArray[np.float64], radius: float, classes: NDArray[Any], region: Region
) -> NDArray[Any]:
    positions = np.moveaxis(np.mgrid[region], 0, -1) * steps
    nearest = tree.query(positions, distance_upper_bound=radius)[1]  # the point count where none is that close
    return np.asarray(np.append(classes, 0).astype(classes.dtype)[nearest])
