"""Options declared in a function's signature, from which validation, help, widgets and the command line derive."""

import functools
import inspect
import numbers
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Literal, get_args, get_origin

import numpy as np

from .errors import InputError

REQUIRED = inspect.Parameter.empty
_VALUE_TYPES: dict[type, tuple[Any, str]] = {
    bool: ((bool, np.bool_), "True or False"),
    int: (numbers.Integral, "an integer"),
    float: (numbers.Real, "a number"),
    str: (str, "a string"),
}


@dataclass(frozen=True)
class Option:
    """The help text of a parameter and its inclusive limits, as in `Annotated[int, Option("...", 2, 32)]`."""

    help: str
    low: float | None = None
    high: float | None = None


@dataclass(frozen=True)
class Parameter:
    """A parameter that is annotated with an `Option`."""

    name: str
    option: Option
    default: Any
    value_type: type | None
    """bool, int, float or str. None for anything else, such as an image, which the function validates itself."""
    choices: tuple[str, ...]
    optional: bool
    """Whether None is allowed, which means "estimate from the data" or "disabled"."""

    def validate(self, value: Any) -> None:
        if self.value_type is None or (value is None and self.optional):
            return
        if self.choices:
            if not isinstance(value, str) or value not in self.choices:
                raise InputError(f"{self.name}={value!r}; choose one of {', '.join(self.choices)}.")
            return
        accepted_types, description = _VALUE_TYPES[self.value_type]
        if not isinstance(value, accepted_types):
            raise InputError(f"{self.name}={value!r}; it must be {description}.")
        low, high = self.option.low, self.option.high
        if (low is not None and not value >= low) or (high is not None and not value <= high):
            limits = [f"at {side} {limit}" for side, limit in (("least", low), ("most", high)) if limit is not None]
            raise InputError(f"{self.name}={value}; it must be {' and '.join(limits)}.")
        if self.value_type is float and not np.isfinite(value):
            raise InputError(f"{self.name}={value}; it must be finite.")


def get_parameters(function: Callable[..., Any]) -> dict[str, Parameter]:
    """Return the parameters of `function` that are annotated with an `Option`, in signature order."""
    parameters = {}
    for name, declaration in inspect.signature(function).parameters.items():
        if get_origin(declaration.annotation) is not Annotated:
            continue
        hint, option = get_args(declaration.annotation)
        members: Sequence[Any] = get_args(hint) if isinstance(hint, UnionType) else [hint]
        first, *others = [member for member in members if member is not type(None)]
        choices = get_args(first) if get_origin(first) is Literal and not others else ()
        value_type = str if choices else first if first in _VALUE_TYPES and not others else None
        parameters[name] = Parameter(name, option, declaration.default, value_type, choices, type(None) in members)
    return parameters


def validate_options[**Arguments, Result](function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Validate keyword options against their annotations, and add a "Parameters" section to the docstring."""
    parameters = get_parameters(function)

    @functools.wraps(function)
    def wrapper(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        for name, value in options.items():
            if name in parameters:
                parameters[name].validate(value)
        return function(*arguments, **options)

    wrapper.__doc__ = _insert_parameters_section(inspect.getdoc(function) or "", parameters)
    return wrapper


def _insert_parameters_section(docstring: str, parameters: dict[str, Parameter]) -> str:
    """Insert the section where NumPy style expects it: after the summary, and before any other section."""
    section = "Parameters\n----------\n" + "\n".join(
        f"{name}\n{textwrap.indent(textwrap.fill(parameter.option.help, 96), '    ')}"
        for name, parameter in parameters.items()
    )
    paragraphs = docstring.split("\n\n")
    index = next((index for index, text in enumerate(paragraphs) if "\n---" in text), len(paragraphs))
    return "\n\n".join([*paragraphs[:index], section, *paragraphs[index:]])
