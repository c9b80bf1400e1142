"""The scalar options of `segment`: their types, help and limits."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

from ..core.errors import InputError
from ..core.options import Option, get_parameters

ClassesOption = Annotated[int, Option("The number of tissue classes.", 2, 32)]
BiasOption = Annotated[
    bool, Option("Estimate and correct the bias field. Turn it off for CT and other data with negative values.")
]
StiffnessOption = Annotated[
    float | None,
    Option(
        "The shortest wavelength of the bias field, as a fraction of the foreground's length: 0.2 is flexible, and 2 "
        "is little more than a ramp. By default it is estimated from the data.",
        0.1,
        10,
    ),
]
FuzzinessOption = Annotated[float, Option("The exponent m. Memberships are nearly binary close to 1.", 1.1, 5)]
SmoothingOption = Annotated[
    float | None,
    Option(
        "The weight alpha of a voxel's neighbors against its own value; 0 ignores them. "
        "By default it is estimated from the noise.",
        0,
        100,
    ),
]
NeighborhoodOption = Annotated[int, Option("The width of the neighborhood in voxels: 3 or 5.", 3, 5)]


@dataclass(frozen=True, kw_only=True)
class SegmentationParameters:
    """The validated scalar options of one fit."""

    classes: ClassesOption
    bias: BiasOption
    stiffness: StiffnessOption
    fuzziness: FuzzinessOption
    smoothing: SmoothingOption
    neighborhood: NeighborhoodOption

    def __post_init__(self) -> None:
        for name, parameter in get_parameters(type(self)).items():
            parameter.validate(getattr(self, name))
        if self.neighborhood not in (3, 5):
            raise InputError(f"neighborhood={self.neighborhood}; choose 3 or 5.")

    def update(self, **changes: Any) -> Self:
        """Return a validated copy with some options changed."""
        for name in changes.keys() - vars(self).keys():
            raise InputError(f"{name} cannot be changed here; change {', '.join(vars(self))}, or call segment.")
        return replace(self, **changes)
