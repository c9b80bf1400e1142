"""The commands for registration and stacks: each reads its files, calls the Python function, and saves the result."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import io, registration, reports, stacks
from .arguments import FixedSeriesName, OutputDirectory, Overwrite, Resume, SeriesName
from .batch import Batch
from .inputs import create_inputs, list_source_files
from .signatures import add_job_options
from .status import ExitStatus


@add_job_options(registration.register)
def register(
    fixed: Annotated[Path, typer.Argument(metavar="FIXED", help="The reference image.")],
    moving: Annotated[list[Path], typer.Argument(metavar="MOVING...", help="The images to register to it.")],
    output: OutputDirectory,
    fields: Annotated[bool, typer.Option("--fields", help="Also write the displacement and its Jacobian.")] = False,
    series: SeriesName = None,
    fixed_series: FixedSeriesName = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    **options: Any,
) -> ExitStatus:
    """Register images to a fixed image."""
    fixed_image = io.read(fixed, series=fixed_series)

    def run_job(paths: Sequence[Path], **job_options: Any) -> Any:
        return registration.register(fixed_image, io.read(paths[0], series=series), **job_options)

    inputs = create_inputs([[path] for path in moving])
    command_options = {"fixed": fixed, "series": series, "fixed_series": fixed_series, "fields": fields}
    batch = Batch(
        "register", run_job, inputs, output, options, command_options, fields=fields, overwrite=overwrite, resume=resume
    )
    return batch.run()


@add_job_options(registration.apply)
def apply(
    transform: Annotated[Path, typer.Argument(metavar="TRANSFORM", help="An ITK transform or displacement field.")],
    image: Annotated[Path, typer.Argument(metavar="IMAGE", help="The image or labels to resample.")],
    like: Annotated[Path, typer.Option(metavar="FIXED", help="The image whose grid the result takes.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="Its suffix selects the format.")],
    invert: Annotated[bool, typer.Option("--invert", help="Resample from the fixed image to the moving one.")] = False,
    series: SeriesName = None,
    fixed_series: FixedSeriesName = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> ExitStatus:
    """Resample an image, or labels, through a saved transform."""
    reports.check_inputs_survive([output], list_source_files([transform, image, like]))
    io.check_output_path(output, overwrite=overwrite)
    mapping = io.read_transform(transform)
    grid = io.read(like, series=fixed_series)
    resampled = registration.apply(
        mapping.inverse() if invert else mapping, io.read(image, series=series), like=grid, **options
    )
    io.write(output, resampled, overwrite=overwrite)
    print(f"{image} -> {output}")
    return ExitStatus.OK


@add_job_options(stacks.classify)
def classify(
    stack_paths: Annotated[
        list[Path], typer.Argument(metavar="STACK...", help="STAR, MRCS, TIFF or other files, or image directories.")
    ],
    output: OutputDirectory,
    series: SeriesName = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    **options: Any,
) -> ExitStatus:
    """Sort stacks of noisy images into classes, by eigenimages and a Ward tree."""

    def run_job(paths: Sequence[Path], **job_options: Any) -> Any:
        return stacks.classify(io.read(paths[0], series=series), **job_options)

    inputs = create_inputs([[path] for path in stack_paths])
    batch = Batch("classify", run_job, inputs, output, options, {"series": series}, overwrite=overwrite, resume=resume)
    return batch.run()
