"""The entry points, and the one place where their options are declared."""

from collections.abc import Sequence
from dataclasses import fields
from typing import Annotated, Literal

from ..core.blocks.arrays import Array
from ..core.image import Image
from ..core.options import Option, get_parameters, validate_options
from ..tissue import (
    BiasOption,
    ClassesOption,
    FuzzinessOption,
    NeighborhoodOption,
    SegmentationParameters,
    SmoothingOption,
    StiffnessOption,
)
from .atlas.definition import Atlas
lazy from ..tissue import Segmentation
lazy from .longitudinal import LongitudinalSegmentation, run_longitudinal_segmentation
lazy from .segmentation import run_segmentation

AtlasOption = Annotated[
    Literal["auto", "mni152"] | Atlas | None,
    Option(
        "The atlas that finds the brain and names its tissues. With auto, a human head gets mni152 if there are 3 "
        "classes and no mask, seeds or priors. None classifies by intensity alone."
    ),
]


@validate_options
def segment(
    image: Annotated[
        Image | Array | Sequence[Image],
        Option("The image, with or without time and channel axes, or a list of aligned images as its channels."),
    ],
    *,
    classes: ClassesOption = 3,
    mask: Annotated[
        Image | Array | None,
        Option("The part to classify, on any grid. Non-zero is inside. By default the brain or foreground is found."),
    ] = None,
    seeds: Annotated[
        Image | Array | None,
        Option("Painted labels, on any grid: the tissue under the value k becomes class k. 0 is unpainted."),
    ] = None,
    atlas: AtlasOption = "auto",
    priors: Annotated[
        Image | Array | Sequence[Image] | None,
        Option("The probability of each class, on any grid in the image's world: a list, or a leading axis."),
    ] = None,
    bias: BiasOption = True,
    stiffness: StiffnessOption = None,
    fuzziness: FuzzinessOption = 2.0,
    smoothing: SmoothingOption = None,
    neighborhood: NeighborhoodOption = 3,
) -> "Segmentation":  # noqa: UP037  # quoted, or reading the signature would import the whole job
    """Correct the bias field of an image and classify its voxels.

    In an MR scan of a human head, the classes are 1 CSF, 2 gray matter and 3 white matter, and cover the brain. Any
    other image is classified by fuzzy c-means, with classes from 1, dark to bright in the first channel, unless
    `seeds` or `priors` number them. Check `quality.ok` on the result before you use it.

    Returns
    -------
    Segmentation
        The corrected image, bias field, mask, labels, memberships, class volumes and quality assessment.

    References
    ----------
    Ahmed et al. 2002, IEEE Trans. Med. Imaging 21:193. Ashburner and Friston 2005, NeuroImage 26:839.
    """
    parameters = SegmentationParameters(
        classes=classes,
        bias=bias,
        stiffness=stiffness,
        fuzziness=fuzziness,
        smoothing=smoothing,
        neighborhood=neighborhood,
    )
    return run_segmentation(image, mask, seeds, atlas, priors, parameters)


@validate_options
def segment_visits(
    visits: Annotated[
        Sequence[Image | Array | Sequence[Image]],
        Option("Each visit's scan, or a list of its scans with the contrasts in the same order. Any grids will do."),
    ],
    *,
    reference: Annotated[int, Option("The visit, from 0, that gives the common grid and the baseline.", 0)] = 0,
    classes: ClassesOption = 3,
    mask: Annotated[
        Image | Array | None,
        Option("The part to classify, in the reference visit's world. By default the brain or foreground is found."),
    ] = None,
    atlas: AtlasOption = "auto",
    bias: BiasOption = True,
) -> "LongitudinalSegmentation":  # noqa: UP037
    """Register several visits of one subject rigidly, segment them with the same classes, and measure their change.

    Returns
    -------
    LongitudinalSegmentation
        The corrected images, labels and differences on a common grid, a table of change, and a quality assessment.
    """
    parameters = _create_default_parameters().update(classes=classes, bias=bias)
    return run_longitudinal_segmentation(visits, reference, mask, atlas, parameters)


def _create_default_parameters() -> SegmentationParameters:
    declarations = get_parameters(segment)
    return SegmentationParameters(
        **{field.name: declarations[field.name].default for field in fields(SegmentationParameters)}
    )
