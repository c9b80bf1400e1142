"""The command that writes a table of region measurements."""

from pathlib import Path
from typing import Annotated

import typer

from .. import io, measurement, reports
from .arguments import Overwrite, SeriesName, ThreadCount
from .inputs import list_source_files
from .runtime import configure_runtime
from .status import ExitStatus


def measure(
    labels: Annotated[Path, typer.Argument(metavar="LABELS", help="A label image.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The CSV file to write.")],
    image: Annotated[Path | None, typer.Argument(metavar="[IMAGE]", help="Intensities, on any grid.")] = None,
    reference: Annotated[
        Path | None, typer.Option(metavar="LABELS", help="Add Dice and surface distances against these labels.")
    ] = None,
    series: SeriesName = None,
    overwrite: Overwrite = False,
    threads: ThreadCount = None,
) -> ExitStatus:
    """Measure the volume, centroid and intensity of each label."""
    reports.check_inputs_survive([output], list_source_files(path for path in (labels, image, reference) if path))
    io.check_output_path(output, overwrite=overwrite)
    with configure_runtime(threads=threads):
        label_image = io.read(labels)
        table = measurement.measure_regions(label_image, image and io.read(image, series=series))
        if reference:
            table = measurement.join_tables(table, measurement.compare_labels(label_image, io.read(reference)))
    reports.write_table(output, table.assign(unit=label_image.unit), overwrite=overwrite)
    print(f"{labels} -> {output}: {len(table)} rows")
    return ExitStatus.OK
