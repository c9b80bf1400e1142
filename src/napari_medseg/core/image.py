"""An array with its geometry in world coordinates."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .affines import find_nearest_world_axes, from_matvec, select_halving_factors, validate_affine
from .blocks.arrays import Array, RegionArray, copy_contiguous, get_storage_chunk_shape, is_dask, is_lazy, read_region
from .blocks.regions import create_full_region
from .blocks.views import IndexKey, index_lazily
from .errors import InputError
lazy from .blocks.cached import CachedArray

Axis = Literal["time", "channel", "class", "image"]
Unit = Literal["m", "mm", "um", "nm", "angstrom"]
Space = Literal["unknown", "scanner", "aligned", "talairach", "mni", "template"]

METERS_PER_UNIT: dict[Unit, float] = {"m": 1.0, "mm": 1e-3, "um": 1e-6, "nm": 1e-9, "angstrom": 1e-10}
OVERVIEW_VOXELS = 2**24
"""A pyramid ends with a level of at most this many voxels, which a viewer can display at once."""

_DEFAULT_AXES: list[tuple[Axis, ...]] = [(), ("time",), ("time", "channel")]


@dataclass(frozen=True)
class Label:
    """The name and color of one value of a label image. `color` is red, green and blue, from 0 to 1."""

    name: str
    color: tuple[float, float, float] | None = None
    attributes: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """What a file stores about the label besides, such as a 3D Slicer segment's ID and terminology."""


class Image:
    """An array with 2 or 3 spatial axes, which come last, and its index-to-world affine.

    Parameters
    ----------
    data
        A NumPy, dask or zarr array. It is never modified.
    affine
        The matrix that maps an array index to the world: 3 x 3 in 2D, 4 x 4 in 3D. The identity by default.
        For files the world is (superior, posterior, left), so pass a nibabel image to `read_region` rather than
        taking its affine.
    axes
        What each axis before the spatial ones is: "time", "channel", "class" or "image". By default one such
        axis is time, and two are time and channel.
    unit
        The world's unit of length, or None where it is unknown.
    coarser
        The pyramid levels below `data`, finest first.
    legend
        For a label image, the name and color of each value; it may be empty. None for intensities.
    table
        For particles from a STAR file, its blocks by name, as pandas tables.
    particles
        Whether the image came from an electron microscope's format, so that a stack of it needs aligning.
    frame_seconds
        The time between two frames, where it is known.
    window
        The intensities to display as black and white, where the file states them.
    inverted
        Whether low intensities are displayed bright, as in DICOM's MONOCHROME1.
    space
        The name of the world coordinate system, where a NIfTI file states it.
    """

    def __init__(
        self,
        data: Array,
        affine: ArrayLike | None = None,
        *,
        axes: Sequence[Axis] | None = None,
        unit: Unit | None = None,
        coarser: Sequence[Image] = (),
        legend: Mapping[int, Label] | None = None,
        table: Mapping[str, Any] | None = None,
        particles: bool = False,
        frame_seconds: float | None = None,
        window: tuple[float, float] | None = None,
        inverted: bool = False,
        space: Space | None = None,
    ) -> None:
        data = _validate_array(data)
        if axes is None and len(data.shape) == 4 and data.shape[-1] == 1:
            data = index_lazily(data, (slice(None),) * 3 + (0,))  # one frame or channel, stored last
        rank = len(data.shape)
        if affine is None:
            affine = np.eye((min(rank, 3) if axes is None else max(rank - len(axes), 0)) + 1)
        self.affine = validate_affine(affine)
        if self.ndim > rank:
            raise InputError(
                f"affine.shape={self.affine.shape} does not match data.shape={data.shape}; "
                "give a 3 x 3 matrix for 2 spatial axes."
            )
        self.axes = _validate_axes(axes, data.shape, self.ndim)
        if unit is not None and unit not in METERS_PER_UNIT:
            raise InputError(f"unit={unit!r}; choose one of {', '.join(METERS_PER_UNIT)}.")
        self.source: Array = data
        """The array to read regions from. Unlike `data`, accessing it never computes anything."""
        self.unit = unit
        self.coarser = tuple(coarser)
        self.legend = legend
        self.table = table
        self.particles = particles
        self.frame_seconds = frame_seconds
        self.window = window
        self.inverted = inverted
        self.space = space

    @property
    def data(self) -> Array:
        """The finest level. A result is NumPy for NumPy input, computed on first access, and otherwise dask."""
        if isinstance(self.source, RegionArray):
            if self.source.lazy:
                return self.source.as_dask
            self.source = np.asarray(self.source)
        return self.source

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.source.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.source.dtype
        return dtype

    @property
    def ndim(self) -> int:
        """The number of spatial axes."""
        return len(self.affine) - 1

    @property
    def spatial_shape(self) -> tuple[int, ...]:
        return self.shape[-self.ndim :]

    @property
    def spacing(self) -> NDArray[np.float64]:
        """The distance between neighboring voxels along each spatial axis, in `unit`."""
        return np.asarray(np.linalg.norm(self.affine[:-1, :-1], axis=0))

    @property
    def voxel_volume(self) -> float:
        return abs(float(np.linalg.det(self.affine[:-1, :-1])))

    @property
    def canonical_axis_order(self) -> tuple[int, ...]:
        """For each world axis, the closest spatial axis of the array."""
        return tuple(np.argsort(find_nearest_world_axes(self.affine)[0]).tolist())

    @property
    def lazy(self) -> bool:
        return is_lazy(self.source)

    def shares_grid(self, other: Image) -> bool:
        """Whether each voxel of `other` lies within half a voxel of the voxel with the same index."""
        if other.spatial_shape != self.spatial_shape:
            return False
        difference = np.linalg.solve(other.in_unit(self.unit).affine, self.affine) - np.eye(self.ndim + 1)
        return bool(np.max(np.abs(difference[:-1]) @ [*self.spatial_shape, 1]) < 0.5)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self.data, dtype, copy=copy or None)

    def __repr__(self) -> str:
        spacing = " x ".join(f"{step:.4g}" for step in self.spacing)
        return f"Image(shape={self.shape}, dtype={self.dtype}, axes={self.axes}, spacing={spacing}, unit={self.unit})"

    def replace(self, **changes: Any) -> Image:
        """Copy with some constructor arguments changed. New data, affine or axes drop the coarser levels."""
        arguments = dict(vars(self))
        arguments["data"] = arguments.pop("source")
        if changes.keys() & {"data", "affine", "axes"}:
            arguments["coarser"] = ()
        return Image(**arguments | changes)

    def with_data(self, data: Array, **changes: Any) -> Image:
        """Create an image with other values on this grid, without the metadata that describes the old values."""
        cleared = {"legend": None, "table": None, "particles": False, "window": None, "inverted": False}
        return self.replace(data=data, **cleared | changes)

    def map_levels(self, function: Callable[[Image], Image]) -> Image:
        """Apply `function` to this image and to each of its pyramid levels."""
        return function(self).replace(coarser=[function(level) for level in self.coarser])

    def frame(self, index: int) -> Image:
        """Lazily select one entry of the first axis, which must not be spatial."""
        return self.select_index(self.axes[0], index)

    def select_index(self, axis: Axis, index: int) -> Image:
        """Lazily select one entry of a named axis."""
        axis_index = self.axes.index(axis)
        key: IndexKey = (*(slice(None),) * axis_index, index)
        other_axes = self.axes[:axis_index] + self.axes[axis_index + 1 :]
        return self.map_levels(
            lambda level: level.replace(data=index_lazily(level.source, key), axes=other_axes, table=None)
        )

    def get_axis_length(self, axis: Axis) -> int:
        """Return the length of a named axis, and 1 if the image lacks it."""
        return self.shape[self.axes.index(axis)] if axis in self.axes else 1

    def subsample(self, steps: Sequence[int], starts: Sequence[int] | None = None) -> Image:
        """Lazily select every `steps`-th voxel from `starts`, keeping its world coordinates."""
        starts = [0] * self.ndim if starts is None else starts
        key = [slice(int(start), None, int(step)) for start, step in zip(starts, steps, strict=True)]
        data = index_lazily(self.source, (*[slice(None)] * len(self.axes), *key))
        return self.replace(data=data, affine=self.affine @ from_matvec(np.diag(steps), starts))

    def in_unit(self, unit: Unit | None) -> Image:
        """Convert the world coordinates to `unit`. The image is unchanged if either unit is unknown."""
        if unit is None or self.unit in (None, unit):
            return self
        scale = np.diag([METERS_PER_UNIT[self.unit or unit] / METERS_PER_UNIT[unit]] * self.ndim + [1.0])
        return self.map_levels(lambda level: level.replace(affine=scale @ level.affine, unit=unit))

    def select_level(self, min_voxel_count: int) -> Image:
        """Return the coarsest stored level with at least `min_voxel_count` voxels, or else the finest."""
        return next((level for level in self.coarser[::-1] if math.prod(level.spatial_shape) >= min_voxel_count), self)

    def build_pyramid(self) -> list[Image]:
        """List this image, its stored levels, and lazily subsampled ones down to `OVERVIEW_VOXELS`."""
        levels = [self, *self.coarser]
        while math.prod((last := levels[-1]).spatial_shape) > OVERVIEW_VOXELS:
            levels.append(last.subsample(select_halving_factors(last.spatial_shape, last.spacing).tolist()))
        return levels

    def create_snapshot(self) -> Image:
        """Isolate from later edits: copy an array in memory, or give a store its own cache entries."""
        return self.map_levels(lambda level: level.replace(data=_create_array_snapshot(level.source)))

    def load(self) -> Image:
        """Read the finest level into memory."""
        return self.replace(
            data=np.asarray(self.data) if self.lazy else read_region(self.data, create_full_region(self.shape))
        )


def as_image(image: Image | Array, argument_name: str = "image") -> Image:
    """Wrap a plain array as an `Image`. `argument_name` is used in error messages."""
    if isinstance(image, Image):
        return image
    try:
        return Image(image)
    except InputError as error:
        raise InputError(f"{argument_name} is invalid: {error}") from None


def create_multiscale(function: Callable[[Image], Image], image: Image) -> Image:
    """Return `function(image)`. A lazy result gets `function` of each pyramid level as its own pyramid."""
    result = function(image)
    return result.replace(coarser=[function(level) for level in image.build_pyramid()[1:]]) if result.lazy else result


def _create_array_snapshot(array: Array) -> Array:
    if type(array) is np.ndarray and array.flags.writeable:
        return copy_contiguous(array)
    if get_storage_chunk_shape(array) is not None:
        return CachedArray(array)
    return array


def _validate_array(data: Array) -> Array:
    if hasattr(data, "get_fdata") or hasattr(data, "GetSpacing") or isinstance(data, str) or hasattr(data, "suffix"):
        raise InputError(f"data is a {type(data).__name__}, not an array; open it with napari_medseg.read first.")
    if isinstance(data, np.ma.MaskedArray):
        data = np.ma.filled(data.astype(np.result_type(data.dtype, np.float32)), np.nan)
    elif is_dask(data) and hasattr(data, "dims"):
        data = data.data  # xarray around dask
    elif hasattr(data, "dims") or not (hasattr(data, "shape") and isinstance(getattr(data, "dtype", None), np.dtype)):
        data = np.asarray(data)
    if data.dtype.kind not in "biuf":
        remedy = "take its magnitude first" if data.dtype.kind == "c" else "give an array of real numbers"
        raise InputError(f"data.dtype={data.dtype}; {remedy}.")
    if len(data.shape) < 2 or not all(length > 0 for length in data.shape):
        raise InputError(f"data.shape={data.shape}; give an array with at least 2 axes of known, non-zero size.")
    return data


def _validate_axes(axes: Sequence[Axis] | None, shape: tuple[int, ...], ndim: int) -> tuple[Axis, ...]:
    leading_count = len(shape) - ndim
    if axes is None and leading_count < len(_DEFAULT_AXES):
        return _DEFAULT_AXES[leading_count]
    if axes is None or len(axes) != leading_count or len(set(axes) & set(get_args(Axis))) != leading_count:
        raise InputError(
            f"data.shape={shape} has {leading_count} axes before its {ndim} spatial ones, but axes={axes!r}; "
            f"name each of them once, from {', '.join(get_args(Axis))}."
        )
    return tuple(axes)
