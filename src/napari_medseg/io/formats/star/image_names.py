"""The column rlnImageName, whose entries look like 000012@Extract/stack.mrcs."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ....core.errors import InputError

IMAGE_NAME = "rlnImageName"


@dataclass(frozen=True, eq=False)
class ImageNames:
    """Row i names image `image_numbers[i]`, counted from 1, of `file_names[file_indices[i]]`. 0 is the whole file."""

    file_names: Sequence[str]
    file_indices: NDArray[np.intp]
    image_numbers: NDArray[np.int64]

    def format_column(self) -> list[str]:
        # RELION takes any other suffix for a single map, unless the name ends with the format.
        stack_names = [name if name.endswith(".mrcs") else f"{name}:mrcs" for name in self.file_names]
        return [
            f"{number:06d}@{stack_names[index]}" if number else self.file_names[index]
            for number, index in zip(self.image_numbers.tolist(), self.file_indices.tolist(), strict=True)
        ]


def parse_image_names(column: Iterable[object], table_path: Path) -> ImageNames:
    indices_by_name: dict[str, int] = {}
    file_indices = []
    image_numbers = []
    for row_index, text in enumerate(map(str, column)):
        prefix, separator, name = text.partition("@")
        if not separator or not prefix.lstrip("+-").isdecimal():
            name = text
            image_numbers.append(0)
        elif 0 < int(prefix) < 2**31:
            image_numbers.append(int(prefix))
        else:
            raise InputError(
                f"Row {row_index + 1} of {table_path} has {IMAGE_NAME}={text!r}, but images are counted from 1; "
                "correct it."
            )
        file_indices.append(indices_by_name.setdefault(name, len(indices_by_name)))
    file_names = [name.removesuffix(":mrcs").removesuffix(":mrc").replace("\\", "/") for name in indices_by_name]
    return ImageNames(file_names, np.array(file_indices, np.intp), np.array(image_numbers, np.int64))
