"""The options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

OutputDirectory = Annotated[
    Path, typer.Option("--output", "-o", metavar="DIR", help="Where to write. A batch gets a subdirectory per input.")
]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace existing outputs. Inputs are never replaced.")]
Resume = Annotated[
    bool, typer.Option("--resume", help="Skip the inputs that have a complete result from the same files and options.")
]
ThreadCount = Annotated[int | None, typer.Option(help="The maximum number of threads. By default, all.")]
SeriesName = Annotated[
    str | None, typer.Option(metavar="NAME", help="The series to open, where an input holds several. See info.")
]
FixedSeriesName = Annotated[str | None, typer.Option(metavar="NAME", help="The same for the fixed image.")]
ExtraChannels = Annotated[
    list[str] | None,
    typer.Option(
        "--extra-channel",
        metavar="OLD=NEW",
        help="Add to each input the file whose name has NEW in place of OLD, such as T1=T2. It may be repeated.",
    ),
]
