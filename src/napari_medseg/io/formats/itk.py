"""SimpleITK's images, and the data model that NRRD and MetaImage share with them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
lazy import SimpleITK as sitk

from ...core.affines import FloatArray, from_matvec
from ...core.blocks.arrays import Array
from ...core.blocks.views import transpose_lazily
from ...core.color import from_rgb
from ...core.image import Axis, Image
from ..embedded_metadata import KEY, Metadata, apply_metadata, parse_metadata
from ..geometry import reverse_axes


def from_simpleitk(image: Any) -> Image:
    metadata = parse_metadata(image.GetMetaData(KEY) if image.HasMetaDataKey(KEY) else None)
    scalar_rank = image.GetDimension()
    converted = create_image(sitk.GetArrayFromImage(image), scalar_rank, get_affine(image), metadata, unit="mm")
    return apply_metadata(converted, metadata, is_unit_implied=True)


def get_affine(image: Any) -> FloatArray:
    """Return our affine for the first 3 dimensions of a SimpleITK image."""
    rank = image.GetDimension()
    linear = np.reshape(image.GetDirection(), (rank, rank)) * image.GetSpacing()
    return reverse_axes(from_matvec(linear[:3, :3], image.GetOrigin()[:3]))


def create_image(
    data: Array, scalar_rank: int, affine: FloatArray, metadata: Metadata | None, **attributes: Any
) -> Image:
    """Create an image from `data`, whose axes are any time, space (`scalar_rank` so far), and then any components."""
    axes: list[Axis] = ["time"] * (scalar_rank - len(affine) + 1)
    if len(data.shape) > scalar_rank:
        if data.dtype == np.uint8 and data.shape[-1] == 3 and metadata is None:
            return from_rgb(data, affine, axes=axes, **attributes)
        data = transpose_lazily(data, [scalar_rank, *range(scalar_rank)])
        axes.insert(0, "channel")
    return Image(data, affine, axes=axes, **attributes)


def to_simpleitk(values: NDArray[Any], affine: FloatArray) -> Any:
    """Convert an array to a SimpleITK image. An axis before the spatial ones becomes the components of a vector."""
    is_vector = values.ndim == len(affine)
    image = sitk.GetImageFromArray(np.moveaxis(values, 0, -1) if is_vector else values, isVector=is_vector)
    origin, spacing, directions = decompose_affine(affine)
    image.SetOrigin(origin.tolist())
    image.SetSpacing(spacing.tolist())
    image.SetDirection(directions.ravel().tolist())
    return image


def decompose_affine(affine: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return ITK's origin, spacing and direction matrix, which has a column for each axis, x first."""
    index_to_lps = reverse_axes(affine)
    spacing = np.linalg.norm(index_to_lps[:-1, :-1], axis=0)
    return index_to_lps[:-1, -1], spacing, index_to_lps[:-1, :-1] / spacing


def resolve_data_files(header_path: Path, field: str, following_lines: Sequence[str]) -> list[Path]:
    """Resolve the field that names detached values: a file, LIST with one on each later line, or a printf pattern."""
    words = field.split()
    names = [field]
    if words[0] == "LIST":
        names = [line.strip() for line in following_lines if line.strip()]
    elif "%" in words[0] and len(words) >= 4:
        first, last, step = map(int, words[1:4])
        names = [words[0] % number for number in range(first, last + (1 if step > 0 else -1), step)]
    return [header_path.parent / name for name in names]


def should_compress(image: Image) -> bool:
    """Labels and memberships are mostly constant, so they shrink many times at little cost."""
    return image.legend is not None or "class" in image.axes
