"""Command-line options generated from the signatures of the Python functions, so that the two cannot diverge."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from ..core.options import Parameter, get_parameters
from .runtime import configure_runtime
from .values import get_option_parser

Command = Callable[..., int]


def add_job_options(job: Callable[..., Any]) -> Callable[[Command], Command]:
    """Expand a command's `**options` to the keyword options of `job`, and run it under `configure_runtime`."""

    def decorate(command: Command) -> Command:
        own_parameters = dict(inspect.signature(command).parameters)
        del own_parameters["options"]
        job_signature = inspect.signature(job).parameters
        job_parameters = [
            parameter
            for name, parameter in get_parameters(job).items()
            if job_signature[name].kind is inspect.Parameter.KEYWORD_ONLY and name not in own_parameters
        ]
        runtime_parameters = get_parameters(configure_runtime)

        def wrapper(**values: Any) -> int:
            for parameter in job_parameters:
                parameter.validate(values[parameter.name])  # at once, and not again for each input of a batch
            with configure_runtime(**{name: values.pop(name) for name in runtime_parameters}):
                return command(**values)

        generated = map(_create_typer_parameter, [*job_parameters, *runtime_parameters.values()])
        parameters = [*own_parameters.values(), *generated]
        vars(wrapper)["__signature__"] = inspect.Signature(parameters)
        wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        wrapper.__name__ = command.__name__
        wrapper.__doc__ = command.__doc__
        return wrapper

    return decorate


def _create_typer_parameter(parameter: Parameter) -> inspect.Parameter:
    value_type: Any = Literal[parameter.choices] if parameter.choices else parameter.value_type
    help_text = parameter.option.help
    metavar = None
    if value_type is None:
        parser = get_option_parser(parameter.name)
        value_type, metavar = (str, "TEXT") if parser.syntax == "text" else (list[Path], "FILE")
        help_text = f"{help_text} {parser.help_suffix}"
    option = typer.Option(help=help_text, metavar=metavar)
    hint = Annotated[value_type | None if parameter.optional else value_type, option]  # type: ignore[valid-type]
    return inspect.Parameter(parameter.name, inspect.Parameter.KEYWORD_ONLY, default=parameter.default, annotation=hint)
