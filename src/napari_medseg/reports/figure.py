"""A description of a result's overview figure, independent of how it is rendered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from numpy.typing import ArrayLike, NDArray

Color = str | tuple[float, float, float]
"""A CSS color name, or red, green and blue from 0 to 1."""


@dataclass(frozen=True)
class Caption:
    """Text whose top left corner is at a pixel of a panel."""

    row: float
    column: float
    text: str
    color: Color = "yellow"


@dataclass(frozen=True)
class Panel:
    """A 2D image, shape (rows, columns) or (rows, columns, 3), with values from 0 to 1. NaN is drawn white."""

    pixels: NDArray[Any]
    title: str = ""
    aspect: float = 1.0
    """The height of a pixel over its width."""
    captions: Sequence[Caption] = ()


@dataclass(frozen=True)
class Series:
    """The data of a plot. Without `x`, the values of `y` are at 0, 1, 2 and so on."""

    y: ArrayLike
    x: ArrayLike | None = None
    color: Color = "black"
    style: Literal["line", "points", "area"] = "line"


@dataclass(frozen=True)
class Plot:
    title: str
    series: Sequence[Series]
    vertical_lines: Sequence[tuple[float, Color]] = ()


@dataclass(frozen=True)
class Overview:
    """A grid of panels, listed by row, with a column of plots to its right."""

    panels: Sequence[Sequence[Panel]]
    plots: Sequence[Plot | Panel]
