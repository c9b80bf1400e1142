"""The images in a 3D Slicer bundle."""

from collections import Counter
from functools import partial
from operator import attrgetter
from pathlib import Path

from ..registry import ImageLoaders
from .nodes import ImageNode
from .reading import read_bundle


def read(path: Path) -> ImageLoaders:
    loaders: ImageLoaders = {}
    name_counts = Counter[str]()
    for node in read_bundle(path).nodes:
        if isinstance(node, ImageNode):
            name_counts[node.name] += 1
            name = node.name if name_counts[node.name] == 1 else f"{node.name} [{name_counts[node.name]}]"
            loaders[name] = partial(attrgetter("image"), node)
    return loaders
