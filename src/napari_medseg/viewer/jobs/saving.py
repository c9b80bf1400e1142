"""Writing a widget's result to an output directory, as the command line does."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

lazy from napari.layers import Image as ImageLayer
lazy from napari.layers import Labels

from ... import io, reports
from ..layers.sources import LayerSource
from .invocation import JobInvocation


def has_results(output_directory: Path) -> bool:
    return reports.read_report(output_directory) is not None


def list_input_paths(invocation: JobInvocation[Any]) -> list[str]:
    """List the files of all input layers, which saving must not replace."""
    raster_layers = [layer for layer in invocation.layers if isinstance(layer, ImageLayer | Labels)]
    return [path for layer in raster_layers if (path := LayerSource(layer).file)]


def get_output_suffix(source: LayerSource, default_suffix: str) -> str:
    """Return the suffix that suits the file of `source`, or `default_suffix` if its layer has no file."""
    return io.get_output_suffix(source.file) if source.file else default_suffix


def create_result_writer(
    invocation: JobInvocation[Any], get_result: Callable[[], Any], default_suffix: str, *, overwrite: bool
) -> Callable[[Path], None]:
    """Return a function that saves `get_result()` in an output directory, and that is safe on any thread."""
    options = invocation.get_report_options()
    input_paths = list_input_paths(invocation)

    def write_result(output_directory: Path) -> None:
        suffix = get_output_suffix(invocation.sources[0], default_suffix)
        reports.save(
            get_result(), output_directory, suffix=suffix, options=options, inputs=input_paths, overwrite=overwrite
        )

    return write_result
