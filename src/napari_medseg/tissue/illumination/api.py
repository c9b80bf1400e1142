"""The entry point of illumination correction."""

from collections.abc import Sequence
from typing import Annotated

from ...core.blocks.arrays import Array
from ...core.image import Image
from ...core.options import Option, validate_options
from ..options import StiffnessOption
lazy from .fit import fit_tiles
lazy from .result import Illumination


@validate_options
def estimate_illumination(
    images: Annotated[
        Image | Array | Sequence[Image | Array],
        Option("One image or a list of them. Each plane of the last two axes is a tile; channels are kept apart."),
    ],
    *,
    offset: Annotated[
        float | None, Option("The camera's dark level, if it is known. By default it is estimated from the data.")
    ] = None,
    stiffness: StiffnessOption = None,
) -> "Illumination":  # noqa: UP037  # quoted, or reading the signature would import the whole job
    """Estimate the illumination field and dark offset that tiles, frames or slices from one microscope share.

    The model is `image = offset + field * signal`. At most 128 tiles are read, so `images` may be larger than memory.

    Returns
    -------
    Illumination
        The field and offset, which `apply` removes from these or other images.
    """
    return fit_tiles(images, offset, stiffness)
