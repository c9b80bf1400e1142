"""What the alignment finds for each image."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, eq=False)
class Poses:
    """The transform that aligns each image: a shift, and then a rotation about pixel `box // 2`."""

    angles: NDArray[np.float64]
    """In degrees, from -180 to 180. Positive is counterclockwise when row 0 is at the top, as in napari."""
    shifts: NDArray[np.float64]
    """(image_count, 2): in pixels, along rows and columns (y, x)."""

    def __getitem__(self, indices: slice | NDArray[np.intp]) -> Poses:
        return Poses(self.angles[indices], self.shifts[indices])


class ImageType(IntEnum):
    """What an image holds. Images of the types from `EMPTY` on are rejected one by one."""

    PARTICLE = 0
    CONTAMINANT = 1
    """A match with a reference of ice or carbon."""
    EMPTY = 2
    AGGREGATE = 3
    INVALID = 4
    """Blank, or not finite."""
