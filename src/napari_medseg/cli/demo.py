"""The command that runs the jobs on generated samples."""

from pathlib import Path
from typing import Annotated, Any

import typer

from .. import io, pipelines, registration, reports, stacks
from .arguments import Overwrite, ThreadCount
from .runtime import configure_runtime
from .status import ExitStatus
lazy from ..samples import scores
lazy from ..samples.head import head
lazy from ..samples.pair import pair
lazy from ..samples.particles import particles
lazy from ..viewer import demo as viewer

_DEFAULT_OUTPUT_DIRECTORY = Path("napari-medseg-demo")


def demo(
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", metavar="DIR", help="Write the results here instead of opening napari."),
    ] = None,
    overwrite: Overwrite = False,
    threads: ThreadCount = None,
) -> ExitStatus:
    """Run all three jobs on generated samples, and show the results in napari."""
    if output is None and viewer.has_display():
        with configure_runtime(threads=threads):
            viewer.show_demo()
        return ExitStatus.OK
    if output is None:
        output = _DEFAULT_OUTPUT_DIRECTORY
        print(f"There is no display or no Qt binding, so the results go to {output}.")
    io.check_output_path(output / reports.OVERVIEW, overwrite=overwrite)

    with configure_runtime(threads=threads):
        results = {
            "brain": _segment_sample("Brain tissues", pipelines.create_atlas_head(), use_mask=False),
            "tissue": _segment_sample("Tissue classes in a mask", head(), use_mask=True),
            "registration": _register_sample(),
            "stack": _classify_sample(),
        }
    for name, result in results.items():
        reports.save(result, output / name, suffix=".mrcs" if name == "stack" else ".nii.gz", overwrite=overwrite)
    with io.write_atomically(output / reports.OVERVIEW, overwrite=overwrite) as staging_path:
        reports.draw_overview(staging_path, [reports.create_report(result) for result in results.values()])
    print(f"See {output / reports.OVERVIEW}")
    return ExitStatus.OK


def _segment_sample(title: str, sample: Any, *, use_mask: bool) -> Any:
    result = pipelines.segment(sample.image, mask=sample.mask if use_mask else None)
    dice = scores.compute_dice(result.labels, sample.labels)
    print(
        f"{title}: Dice {dice:.3f}, bias field error {scores.compute_field_error(result.bias, sample):.2%}", flush=True
    )
    return result


def _register_sample() -> Any:
    sample = pair()
    result = registration.register(sample.fixed, sample.moving)
    quality = "ok" if result.quality.ok else "failed"
    print(f"Registration: error {sample.error(result.transform):.3f} mm, quality check {quality}", flush=True)
    return result


def _classify_sample() -> Any:
    sample = particles()
    result = stacks.classify(sample.image, classes=sample.views.shape[0], align=True)
    agreement = scores.compute_adjusted_rand_index(result.labels, sample.labels)
    print(f"Stack classification: adjusted Rand index {agreement:.3f}", flush=True)
    return result
