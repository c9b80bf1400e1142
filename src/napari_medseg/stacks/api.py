"""The entry point, with the declaration of its options."""

from collections.abc import Sequence
from typing import Annotated

from ..core.blocks.arrays import Array
from ..core.image import Image
from ..core.options import Option, validate_options
from .parameters import MAX_COMPONENT_COUNT, ClassCount, ClassificationParameters, Metric, OutlierFraction, Refine
lazy from .result import Classification


@validate_options
def classify(
    stack: Annotated[Image | Array, Option("The images, or aligned volumes, one after another along the first axis.")],
    *,
    classes: ClassCount,
    align: Annotated[
        bool | None,
        Option("Rotate and shift the images into register. By default, for particles from STAR or MRC, and for crops."),
    ] = None,
    components: Annotated[
        int | Sequence[int] | None,
        Option(
            "How many leading eigenimages to classify on, or a list of exactly which, counted from 0. "
            "By default, those that stand out from the noise.",
            1,
            MAX_COMPONENT_COUNT,
        ),
    ] = None,
    mask: Annotated[
        Image | Array | None,
        Option("The part of each image to classify on, after alignment. Non-zero is inside; 0 to 1 is a soft edge."),
    ] = None,
    diameter: Annotated[
        float | None,
        Option("The diameter of a soft circular mask, in pixels. By default, estimated when particles are aligned.", 4),
    ] = None,
    diameter_angstroms: Annotated[
        float | None, Option("The same diameter in angstroms, for a stack whose pixel size is known.", 1)
    ] = None,
    normalize: Annotated[
        bool | None,
        Option("Give each image a mean of 0 and a variance of 1. By default, for particles and for uneven exposure."),
    ] = None,
    lowpass: Annotated[
        float | None,
        Option(
            "Ignore detail finer than this period, in pixels. By default, chosen from the spectrum or the diameter.", 2
        ),
    ] = None,
    highpass: Annotated[float | None, Option("Ignore variation broader than this period, in pixels.", 2)] = None,
    binning: Annotated[
        int | None,
        Option("Downsample the images by this factor for the analysis. By default, only large ones are.", 1, 256),
    ] = None,
    metric: Annotated[
        Metric,
        Option("The distance between images. Chi-square suits counts; modulation ignores each image's contrast."),
    ] = "euclidean",
    ctf: Annotated[bool, Option("Correct for the contrast transfer function, if the stack's table has it.")] = True,
    max_shift: Annotated[
        float | None,
        Option("The largest shift of a particle along each axis, in pixels. By default 15% of the box.", 0),
    ] = None,
    refine: Refine = True,
    outliers: OutlierFraction = 0.0,
    seed: Annotated[int, Option("The seed of the alignment's random initialization.", 0)] = 0,
) -> "Classification":  # noqa: UP037  # quoted, or reading the signature would import the whole job
    """Sort a stack of images into classes, by eigenimages and Ward's hierarchical classification.

    A 3D array or `Image` is a stack of 2D images, and a 4D one a stack of volumes. An `Image` with the axes
    ("image", "channel") is classified on all its channels. Blank images, and those with NaN or infinite values, get
    class 0.

    References: van Heel and Frank 1981, Ultramicroscopy 6:187; Ward 1963, J. Am. Stat. Assoc. 58:236.
    """
    parameters = ClassificationParameters(
        class_count=classes,
        align=align,
        components=components,
        mask=mask,
        diameter=diameter,
        diameter_angstroms=diameter_angstroms,
        normalize=normalize,
        lowpass=lowpass,
        highpass=highpass,
        binning=binning,
        metric=metric,
        ctf=ctf,
        max_shift=max_shift,
        refine=refine,
        outlier_fraction=outliers,
        seed=seed,
    )
    return Classification.from_stack(stack, parameters)
