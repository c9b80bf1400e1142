"""Abbreviating a long layer name without losing what distinguishes it from the others."""

import itertools
import re
from collections.abc import Callable, Iterable

_TOKEN = re.compile(r"(?:\d+|[A-Z]\d+|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|.)[\W_]*", re.DOTALL)
"""A word or a number, with the separators that follow it."""
_ELLIPSIS = "…"


def abbreviate_name(name: str, other_names: Iterable[str], fits: Callable[[str], bool]) -> str:
    """Replace words of `name` by an ellipsis until `fits` accepts it, or only distinguishing words remain.

    The last word is kept, and so is the first that differs from each of `other_names` with the same last word.
    """
    tokens = _TOKEN.findall(name)
    required = {len(tokens) - 1}
    for other_tokens in map(_TOKEN.findall, other_names):
        if other_tokens[-1:] == tokens[-1:]:
            pairs = enumerate(itertools.zip_longest(tokens, other_tokens))
            required.add(next((index for index, (own, other) in pairs if own != other), len(tokens) - 1))
    # Words next to a required one give it context, so they are dropped last.
    optional = sorted(set(range(len(tokens))) - required, key=lambda index: min(abs(index - kept) for kept in required))
    text = name
    while optional and not fits(text):
        optional.pop()
        runs = itertools.groupby(range(len(tokens)), (required | set(optional)).__contains__)
        parts = ["".join(tokens[index] for index in run) if is_kept else None for is_kept, run in runs]
        text = "".join(_ELLIPSIS if part is None else part.rstrip(" _-") for part in parts)
    return text
