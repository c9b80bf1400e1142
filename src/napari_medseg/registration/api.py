"""The entry points, and the one place where their options are declared."""

from typing import Annotated

from numpy.typing import ArrayLike

from ..core.blocks.arrays import Array
from ..core.image import Image
from ..core.options import Option, validate_options
from .parameters import Interpolation, Metric, Model, RegistrationParameters
from .transforms.base import Transform, as_transform
lazy from .arguments import interpret_color
lazy from .fit import RegistrationInputs, fit_registration
lazy from .resampling.blocks import apply_transform
lazy from .result import Registration

Fill = Annotated[
    float | None,
    Option("The value of voxels outside the resampled image. By default its background, such as air in CT."),
]


@validate_options
def register(
    fixed: Annotated[Image | Array, Option("The target image, whose grid the result takes.")],
    moving: Annotated[Image | Array, Option("The image to register to it. Each frame of a time series is registered.")],
    *,
    model: Annotated[
        Model,
        Option(
            "The degrees of freedom: translation; also rotation; also scale; also shear; also a smooth deformation."
        ),
    ] = "rigid",
    fixed_mask: Annotated[
        Image | Array | None, Option("The region of the fixed image to match. Non-zero is inside.")
    ] = None,
    moving_mask: Annotated[
        Image | Array | None, Option("The region of the moving image to match. Non-zero is inside.")
    ] = None,
    fixed_landmarks: Annotated[
        ArrayLike | None, Option("Points of the fixed world, (n, ndim), whose pairs give the initial transform.")
    ] = None,
    moving_landmarks: Annotated[
        ArrayLike | None, Option("The corresponding points in the moving world, in the same order.")
    ] = None,
    initial: Annotated[
        Transform | ArrayLike | None,
        Option("The initial transform. By default the identity, or the fit to the landmarks."),
    ] = None,
    search: Annotated[
        bool, Option("Search all positions and rotations. If off, only the initial transform is refined.")
    ] = True,
    metric: Annotated[
        Metric, Option("Mutual information, or its normalized form, (H(fixed) + H(moving)) / H(both).")
    ] = "mutual-information",
    bins: Annotated[
        int | None, Option("Intensity bins for each image. By default up to 64, and fewer for small images.", 8, 256)
    ] = None,
    knot_spacing: Annotated[
        float | None,
        Option("For the deformable model, the B-spline's control point spacing. By default the data decide.", 0),
    ] = None,
    smoothness: Annotated[
        float, Option("For the deformable model, a factor on the regularization. Higher is stiffer.", 0, 10_000)
    ] = 1.0,
    interpolation: Annotated[
        Interpolation, Option("How the resampled image is interpolated. Labels always take the nearest voxel.")
    ] = "linear",
    fill: Fill = None,
    reference: Annotated[
        int | None,
        Option("If the fixed image is a time series, the frame to register to. By default the first with content.", 0),
    ] = None,
    channel: Annotated[
        int | None,
        Option("For images with channels, the one to match, from 0. By default their mean. All are resampled.", 0),
    ] = None,
) -> "Registration":  # noqa: UP037  # quoted, or reading the signature would import the whole job
    """Find the transform that registers `moving` to `fixed`, by maximizing their mutual information.

    The images may differ in contrast, grid, spacing and unit, and may start in any pose. To correct the motion in a
    time series, give it as both images.

    Returns
    -------
    Registration
        The transform from the fixed to the moving world, and the resampled image. Check `quality.ok` before use.

    References
    ----------
    Mattes et al. 2003, IEEE Trans. Med. Imaging 22:120; Rueckert et al. 1999, the same journal, 18:712.
    """
    inputs = RegistrationInputs(
        fixed=fixed,
        moving=moving,
        fixed_mask=fixed_mask,
        moving_mask=moving_mask,
        fixed_landmarks=fixed_landmarks,
        moving_landmarks=moving_landmarks,
        initial=initial,
    )
    parameters = RegistrationParameters(
        model=model,
        search=search,
        metric=metric,
        bins=bins,
        knot_spacing=knot_spacing,
        smoothness=smoothness,
        interpolation=interpolation,
        fill=fill,
        reference=reference,
        channel=channel,
    )
    return fit_registration(inputs, parameters)


@validate_options
def apply(
    transform: Annotated[Transform | ArrayLike, Option("The map from the world of `like` to the world of the image.")],
    image: Annotated[Image | Array, Option("The image or labels to resample, with all its frames and channels.")],
    *,
    like: Annotated[Image | Array, Option("The image whose grid the result takes: usually the fixed image.")],
    interpolation: Annotated[
        Interpolation | None,
        Option("By default nearest for label-like values, and else linear. Known labels always take the nearest."),
    ] = None,
    fill: Fill = None,
) -> Image:
    """Resample an image through a transform, onto the grid of `like`.

    Returns
    -------
    Image
        It has the type of `image`: integers are rounded, and clipped to their range. It is computed on demand, and
        each block reads only the region of `image` that it needs.
    """
    transform = as_transform(transform)
    if transform.ndim == 2:
        image, like = interpret_color(image, "image"), interpret_color(like, "like")
    return apply_transform(transform, image, like, interpolation, fill)
