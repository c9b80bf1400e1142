"""The commands that segment scans."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from .. import io, pipelines
from ..core.errors import InputError
from .arguments import ExtraChannels, OutputDirectory, Overwrite, Resume, SeriesName
from .batch import Batch
from .inputs import create_bids_inputs, create_inputs, list_channel_paths
from .signatures import add_job_options
from .status import ExitStatus

AtlasTemplate = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Your own atlas: its template, in whose world --priors then lie.")
]


@add_job_options(pipelines.segment)
def segment(
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGE...", help="Files or DICOM directories, or one BIDS directory.")
    ],
    output: OutputDirectory,
    channels: Annotated[
        bool,
        typer.Option("--channels", help="The images are channels of one scan. In a BIDS directory, use all contrasts."),
    ] = False,
    extra_channels: ExtraChannels = None,
    atlas_template: AtlasTemplate = None,
    atlas_space: Annotated[bool, typer.Option("--atlas-space", help="Also write the images in atlas space.")] = False,
    series: SeriesName = None,
    overwrite: Overwrite = False,
    resume: Resume = False,
    **options: Any,
) -> ExitStatus:
    """Correct the bias field of scans, and classify their voxels into tissues."""
    if atlas_template and (not options["priors"] or options["atlas"] != "auto"):
        raise InputError(f"--atlas-template={atlas_template} needs --priors for each class, and no --atlas.")

    def run_job(paths: Sequence[Path], **job_options: Any) -> Any:
        if atlas_template:
            job_options["atlas"] = pipelines.Atlas(io.read(atlas_template), job_options.pop("priors"))
        scans = [io.read(path, series=series) for path in paths]
        return pipelines.segment(pipelines.align_channels(scans) if scans[1:] else scans[0], **job_options)

    is_bids = len(images) == 1 and io.is_bids_directory(images[0])
    if extra_channels and (channels or is_bids):
        raise InputError("--extra-channel cannot be combined with --channels or a BIDS directory; leave it out.")
    if is_bids:
        inputs = create_bids_inputs(images[0], channels)
    else:
        inputs = create_inputs([images] if channels else [list_channel_paths(path, extra_channels) for path in images])
    command_options = {"series": series, "atlas_template": atlas_template, "atlas_space": atlas_space}
    batch = Batch(
        "segment",
        run_job,
        inputs,
        output,
        options,
        command_options,
        fields=atlas_space,
        overwrite=overwrite,
        resume=resume,
    )
    return batch.run()


@add_job_options(pipelines.segment_visits)
def segment_visits(
    visits: Annotated[list[Path], typer.Argument(metavar="VISIT...", help="One subject's scans, in order of time.")],
    output: OutputDirectory,
    extra_channels: ExtraChannels = None,
    series: SeriesName = None,
    overwrite: Overwrite = False,
    **options: Any,
) -> ExitStatus:
    """Segment several visits of one subject on a common grid, and measure their change."""
    visit_paths = [list_channel_paths(path, extra_channels) for path in visits]

    def run_job(_paths: Sequence[Path], **job_options: Any) -> Any:
        scans = [[io.read(path, series=series) for path in paths] for paths in visit_paths]
        return pipelines.segment_visits(scans, **job_options)

    inputs = create_inputs([[path for paths in visit_paths for path in paths]])
    return Batch("segment-visits", run_job, inputs, output, options, {"series": series}, overwrite=overwrite).run()
