"""An atlas as users give it."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...core.errors import InputError
from ...core.image import Image, as_image
from ...core.masks import validate_mask
lazy from ..priors import validate_priors


@dataclass(frozen=True, eq=False, init=False)
class Atlas:
    """A template and the probability of each tissue class in its world.

    Parameters
    ----------
    template
        A 3D scan, or an average of scans. Its grid is that of results in atlas space.
    priors
        One image for each class, or one image with a leading axis of classes, on any grid in the world of
        `template`. They may have any common scale, such as 0 to 1 or 0 to 255.
    names
        The name of each class. By default "Class 1", "Class 2" and so on.
    mask
        The brain, on any grid in the same world. By default it is where the priors sum to over half of their maximum.
    """

    template: Image
    priors: tuple[Image, ...] = field(repr=False)
    names: tuple[str, ...]
    mask: Image | None = field(repr=False)

    def __init__(
        self,
        template: Image,
        priors: Image | Sequence[Image],
        names: Sequence[str] | None = None,
        mask: Image | None = None,
    ) -> None:
        template = as_image(template, "template").create_snapshot()
        if template.ndim != 3 or template.axes:
            raise InputError(f"template.shape={template.shape}; give one 3D volume.")
        priors = validate_priors(priors, template)
        names = [f"Class {index + 1}" for index in range(len(priors))] if names is None else names
        if isinstance(names, str) or len(names) != len(priors):
            raise InputError(f"names={names!r}, but there are {len(priors)} priors; give one name for each.")
        mask = None if mask is None else validate_mask(mask, template).create_snapshot()
        vars(self).update(template=template, priors=priors, names=tuple(names), mask=mask)
