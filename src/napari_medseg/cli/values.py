"""Options that Python takes as objects, and the command line as text or as files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from .. import io
from ..core.errors import InputError


@dataclass(frozen=True)
class OptionParser:
    parse: Callable[[Any], Any]
    help_suffix: str = ""
    """What the command's help adds to that of the Python function."""
    syntax: Literal["text", "file", "files"] = "file"
    """A "file" is given once for a batch or once for each input. All "files" form one value."""


def _parse_components(text: str) -> int | list[int]:
    try:
        return [int(part) for part in text.rstrip(",").split(",")] if "," in text else int(text)
    except ValueError:
        raise InputError(f"--components={text!r}; give a count, such as 12, or a list, such as 0,2,3.") from None


def _parse_atlas(text: str) -> str | None:
    if text not in ("auto", "mni152", "none"):
        raise InputError(f"--atlas={text!r}; choose auto, mni152 or none, or give your own with --atlas-template.")
    return None if text == "none" else text


def _read_priors(paths: list[Path]) -> Any:
    images = [io.read(path) for path in paths]
    return images if images[1:] else images[0]


# The lambdas defer importing the readers, so that --help stays fast.
_IMAGE_PARSER = OptionParser(lambda path: io.read(path))
_LANDMARK_PARSER = OptionParser(
    lambda path: io.read_landmarks(path), "A CSV file with the columns x, y and, in 3D, z, or 3D Slicer markups."
)
_PARSERS = {
    "atlas": OptionParser(_parse_atlas, "Write auto, mni152 or none.", "text"),
    "priors": OptionParser(_read_priors, "Repeat it for each class.", "files"),
    "components": OptionParser(_parse_components, "Write 12, or 0,2,3.", "text"),
    "initial": OptionParser(lambda path: io.read_transform(path), "An ITK transform file."),
    "fixed_landmarks": _LANDMARK_PARSER,
    "moving_landmarks": _LANDMARK_PARSER,
}


def get_option_parser(name: str) -> OptionParser:
    return _PARSERS.get(name, _IMAGE_PARSER)


def expand_batch_options(options: Mapping[str, Any], input_count: int) -> list[dict[str, Any]]:
    """Return the options of each input."""
    per_input = {
        name: paths
        for name, paths in options.items()
        if isinstance(paths, list) and get_option_parser(name).syntax == "file"
    }
    for name, paths in per_input.items():
        if len(paths) not in (1, input_count):
            raise InputError(
                f"--{name.replace('_', '-')} is given {len(paths)} times for {input_count} inputs; "
                "give it once, or once for each."
            )
    return [
        {**options, **{name: paths[index % len(paths)] for name, paths in per_input.items()}}
        for index in range(input_count)
    ]


def list_option_files(options: Mapping[str, Any]) -> list[Path]:
    values = [entry for value in options.values() for entry in (value if isinstance(value, list) else [value])]
    return [value for value in values if isinstance(value, Path)]


def parse_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Convert one input's options to what the Python function takes."""
    return {
        name: get_option_parser(name).parse(value) if isinstance(value, Path) or (name in _PARSERS and value) else value
        for name, value in options.items()
    }
