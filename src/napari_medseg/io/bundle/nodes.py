"""The contents of a bundle, independent of any viewer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ...core.affines import FloatArray
from ...core.image import Image, Unit

if TYPE_CHECKING:
    from ...registration import Transform


@dataclass(frozen=True, eq=False)
class ImageNode:
    """An intensity image, or a segmentation if `image.legend` is not None.

    `source` is the file that holds the values of `image` unchanged, and `series` its name in `read_all`. A lazy image
    with a source is referenced and not copied. `state` holds the caller's JSON values, as in every node.
    """

    name: str
    image: Image
    visible: bool = True
    opacity: float = 1.0
    source: Path | None = None
    series: str | None = None
    state: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class PointsNode:
    """`points`, shape (n, ndim), in world coordinates. `labels` is empty or has one entry for each point."""

    name: str
    points: FloatArray
    labels: Sequence[str] = ()
    unit: Unit | None = "mm"
    color: tuple[float, float, float] | None = None
    visible: bool = True
    state: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class TransformNode:
    """`transform` maps the fixed world to the moving world, which Slicer calls the transform from the parent."""

    name: str
    transform: "Transform"  # noqa: UP037  # dataclass evaluates annotations, and registration is slow to import
    state: Mapping[str, Any] = field(default_factory=dict)


Node = ImageNode | PointsNode | TransformNode


@dataclass(frozen=True, eq=False)
class Bundle:
    """`nodes` in drawing order, bottom first, and the caller's JSON `state`."""

    nodes: Sequence[Node] = ()
    state: Mapping[str, Any] = field(default_factory=dict)
