"""A widget's call of a job, to evaluate off the main thread or to export as a script."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

lazy from napari.layers import Layer

from ...core.options import get_parameters
from ..layers.sources import LayerSource


@runtime_checkable
class LayerArgument(Protocol):
    """An argument that is captured from layers or files. Any other argument is exported with `repr`."""

    @property
    def layers(self) -> list[Layer]: ...

    def is_current(self) -> bool: ...

    def value(self) -> Any: ...

    def to_code(self) -> str: ...


@dataclass(frozen=True)
class ArgumentList:
    """A list of arguments, such as the layers that are the channels of one image."""

    items: Sequence[LayerArgument]

    @property
    def layers(self) -> list[Layer]:
        return [layer for item in self.items for layer in item.layers]

    def is_current(self) -> bool:
        return all(item.is_current() for item in self.items)

    def value(self) -> Any:
        return [item.value() for item in self.items]

    def to_code(self) -> str:
        return f"[{', '.join(item.to_code() for item in self.items)}]"


@dataclass(frozen=True)
class CallArgument:
    """The return value of a public function, such as `extract_crops`, for some captured arguments."""

    function: Callable[..., Any]
    items: Sequence[LayerArgument]

    @property
    def layers(self) -> list[Layer]:
        return ArgumentList(self.items).layers

    def is_current(self) -> bool:
        return ArgumentList(self.items).is_current()

    def value(self) -> Any:
        return self.function(*ArgumentList(self.items).value())

    def to_code(self) -> str:
        return f"ms.{self.function.__name__}({', '.join(item.to_code() for item in self.items)})"


def combine_arguments(items: Sequence[LayerArgument]) -> LayerArgument:
    """Return a single argument as it is, and several as a list."""
    return items[0] if len(items) == 1 else ArgumentList(items)


@dataclass(frozen=True, eq=False)
class JobInvocation[Result]:
    """A public function with the arguments that a widget's controls held when a run began.

    Attributes
    ----------
    sources
        The layers that the job works on, and that its result layers are named after.
    followup_options
        Options that were changed on the finished result.
    followup_code
        The Python statements that change them.
    """

    function: Callable[..., Result]
    sources: Sequence[LayerSource]
    arguments: Mapping[str, Any]
    followup_options: Mapping[str, Any] = field(default_factory=dict)
    followup_code: Sequence[str] = ()

    @property
    def source_layers(self) -> list[Layer]:
        return [source.layer for source in self.sources]

    @property
    def layers(self) -> list[Layer]:
        """Every layer that an argument was captured from."""
        return [layer for argument in self._get_layer_arguments().values() for layer in argument.layers]

    def get_report_options(self) -> dict[str, Any]:
        """Return the arguments to record in a report, with layers replaced by their names."""
        layer_names = {
            name: ", ".join(layer.name for layer in argument.layers) or argument.to_code()
            for name, argument in self._get_layer_arguments().items()
        }
        return {**self.arguments, **layer_names, **self.followup_options}

    def is_current(self) -> bool:
        """Whether every layer still has the data and geometry that were captured."""
        return all(argument.is_current() for argument in self._get_layer_arguments().values())

    def evaluate(self) -> Result:
        values = {name: argument.value() for name, argument in self._get_layer_arguments().items()}
        return self.function(**{**self.arguments, **values})

    def create_script(self) -> str:
        """Return Python code that reproduces the result. Options at their defaults are omitted."""
        defaults = {name: parameter.default for name, parameter in get_parameters(self.function).items()}
        layer_arguments = self._get_layer_arguments()
        lines = [
            f"    {name}={layer_arguments[name].to_code() if name in layer_arguments else repr(value)},"
            for name, value in self.arguments.items()
            if name in layer_arguments or name not in defaults or value != defaults[name]
        ]
        body = "\n".join([f"result = ms.{self.function.__name__}(", *lines, ")", *self.followup_code])
        converters = [name for name in ("image_of", "mask_of") if f"{name}(viewer.layers[" in body]
        if not converters:
            return f"import napari_medseg as ms\n\n{body}\n"
        return (
            "# For napari's console: some of the input exists only as layers.\n"
            f"import napari\nimport napari_medseg as ms\nfrom napari_medseg.viewer import {', '.join(converters)}\n\n"
            f"viewer = napari.current_viewer()\n{body}\n"
        )

    def _get_layer_arguments(self) -> dict[str, LayerArgument]:
        return {name: value for name, value in self.arguments.items() if isinstance(value, LayerArgument)}
