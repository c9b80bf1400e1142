"""The figure by which a person judges one result, or several, at a glance."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from PIL import Image as Raster

from ..core.progress import track_stage
from .base import Report
from .rendering import HEIGHT, WIDTH, render_overview


def draw_overview(path: Path, reports: Sequence[Report[Any]]) -> None:
    """Write the overviews of `reports`, one below the other, as a PNG file."""
    with track_stage("Drawing the overview"):
        canvas = Raster.new("RGB", (WIDTH, HEIGHT * len(reports)))
        for index, report in enumerate(reports):
            failures = " ".join(report.list_quality_failures())
            header = f"Quality check failed. {failures}" if failures else report.format_summary()
            figure = render_overview(report.create_overview(), header, "crimson" if failures else "black")
            canvas.paste(figure, (0, index * HEIGHT))
        canvas.save(path, "PNG", compress_level=1)
