"""The command that corrects the illumination that many microscope images share."""

import math
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import io, reports, tissue
from ..core.errors import InputError
from .arguments import Overwrite, SeriesName
from .inputs import create_directory_names, list_source_files
from .signatures import add_job_options
from .status import ExitStatus

_ILLUMINATION_FILE = "illumination.tif"
_MAX_SAMPLED_FILES = 128
"""The estimate uses no more tiles than this, and a whole plate would not fit in memory."""


@add_job_options(tissue.estimate_illumination)
def correct_illumination(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Tiles or stacks from one camera setting.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write.")],
    illumination: Annotated[
        Path | None, typer.Option(metavar="FILE", help=f"Apply this {_ILLUMINATION_FILE} instead of estimating one.")
    ] = None,
    series: SeriesName = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> ExitStatus:
    """Estimate one illumination field and dark offset from all images, and remove them from each."""
    if illumination and any(value is not None for value in options.values()):
        raise InputError(f"--illumination={illumination} is applied as it is; leave out --offset and --stiffness.")
    names = create_directory_names(images)
    corrected_paths = [
        output / f"{name}_corrected{io.get_output_suffix(path)}" for name, path in zip(names, images, strict=True)
    ]
    output_paths = corrected_paths if illumination else [output / _ILLUMINATION_FILE, *corrected_paths]
    reports.check_inputs_survive(output_paths, list_source_files([*images, *filter(None, [illumination])]))
    for path in output_paths:
        io.check_output_path(path, overwrite=overwrite)

    if illumination:
        correction = tissue.Illumination.from_image(io.read(illumination))
    else:
        sampled_paths = images[:: math.ceil(len(images) / _MAX_SAMPLED_FILES)]
        correction = tissue.estimate_illumination([io.read(path, series=series) for path in sampled_paths], **options)
        io.write(output_paths[0], correction.to_image(), overwrite=overwrite)
    for path, corrected_path in zip(images, corrected_paths, strict=True):
        io.write(corrected_path, correction.apply(io.read(path, series=series)), overwrite=overwrite)
        print(f"{path} -> {corrected_path}", flush=True)
    return ExitStatus.OK
