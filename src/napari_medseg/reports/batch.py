"""The summary of a batch: a CSV table, and a self-contained HTML page to review the results in."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from html import escape
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
lazy from PIL import Image as Raster

from .. import io
from .directory import OVERVIEW
from .tables import write_csv

SUMMARY = "summary.csv"
PAGE = "summary.html"

_OUTLIER_METRICS = re.compile(r"(intracranial_)?volume(_ml)?(_\d+)?|information_after|displacement|accepted_\w+")
"""The metrics that describe the subject or the match. Iteration counts and fitted settings vary harmlessly."""
_MAX_ROBUST_Z_SCORE = 3.5
"""The usual limit for the modified z-score of Iglewicz and Hoaglin."""
_MAD_PER_STD = 0.6745
_MIN_RELATIVE_STD = 0.02
"""Keeps a batch of nearly equal values from flagging differences of a few percent."""
_MIN_SAMPLE_COUNT = 5
_JPEG_QUALITY = 80

_STYLE = """
body { font: 14px system-ui, sans-serif; margin: 1.5em; color: #1b1b1b; background: white }
table { border-collapse: collapse }
.inputs { width: 100%; table-layout: fixed }
.inputs > tbody > tr > td { border-top: 1px solid #bbb; padding: 0.8em; vertical-align: top; overflow-wrap: anywhere }
.inputs > tbody > tr > td:first-child { width: 27em; border-left: 6px solid var(--color) }
.metrics td { padding: 0 1em 0 0; overflow-wrap: normal; font-variant-numeric: tabular-nums }
h2 { font-size: 1.1em; margin: 0 0 0.3em }
img { max-width: 100%; height: auto }
.status { color: var(--color); font-weight: bold }
.path { color: #595959 }
.ok { --color: #1d7a3e } .outlier { --color: #9a5b00 } .failed { --color: #b3261e }
"""


@dataclass(frozen=True)
class BatchEntry:
    """The outcome for one input. `directory_name` is empty if nothing was written."""

    input_path: Path
    status: str
    message: str
    directory_name: str = ""
    metrics: dict[str, Any] = field(default_factory=dict)


def write_batch_summary(directory: Path, entries: Sequence[BatchEntry], *, overwrite: bool = False) -> None:
    """Write `SUMMARY` in input order, and `PAGE` with the failures and outliers first."""
    rows = [
        {"input": str(entry.input_path), "status": entry.status, "folder": entry.directory_name}
        | {"message": entry.message, **entry.metrics}
        for entry in entries
    ]
    columns = dict.fromkeys(column for row in rows for column in row)
    write_csv(directory / SUMMARY, [columns | row for row in rows], overwrite=overwrite)
    with io.write_atomically(directory / PAGE, overwrite=overwrite) as staging_path:
        staging_path.write_text(_render_page(directory, entries), encoding="utf-8", errors="backslashreplace")


def find_outliers(entries: Sequence[BatchEntry]) -> list[dict[str, float]]:
    """Return, for each entry, the batch median of each metric in which it is an outlier."""
    outliers: list[dict[str, float]] = [{} for _ in entries]
    for name in dict.fromkeys(name for entry in entries for name in entry.metrics if _OUTLIER_METRICS.fullmatch(name)):
        values = np.array([entry.metrics.get(name) for entry in entries], np.float64)
        if np.count_nonzero(np.isfinite(values)) < _MIN_SAMPLE_COUNT:
            continue
        median = float(np.nanmedian(values))
        deviations = np.abs(values - median)
        robust_std = max(float(np.nanmedian(deviations)) / _MAD_PER_STD, _MIN_RELATIVE_STD * abs(median))
        for index in np.flatnonzero(deviations > _MAX_ROBUST_Z_SCORE * robust_std):
            outliers[index][name] = median
    return outliers


def _render_page(directory: Path, entries: Sequence[BatchEntry]) -> str:
    rows = list(zip(entries, find_outliers(entries), strict=True))
    rows.sort(key=lambda row: (bool(row[0].directory_name), row[0].status == "ok", not row[1]))
    ok_count = sum(entry.status == "ok" for entry in entries)
    outlier_count = sum(bool(outliers) for _, outliers in rows)
    title = f"{ok_count} of {len(entries)} inputs are ok; outliers: {outlier_count}"
    return f"""<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>{_STYLE}</style>
<h1>{title}</h1>
<table class="inputs"><tbody>
{"\n".join(_render_row(directory, entry, outliers) for entry, outliers in rows)}
</tbody></table>
</html>
"""


def _render_row(directory: Path, entry: BatchEntry, outliers: dict[str, float]) -> str:
    severity = "failed" if entry.status != "ok" else "outlier" if outliers else "ok"
    metrics = "".join(
        f'<tr class="outlier status"><td>{escape(name)}<td>{_format_value(value)} '
        f"(median {_format_value(outliers[name])})"
        if name in outliers
        else f"<tr><td>{escape(name)}<td>{_format_value(value)}"
        for name, value in entry.metrics.items()
    )
    figure = _render_figure(directory / entry.directory_name / OVERVIEW) if entry.directory_name else ""
    return (
        f'<tr class="{severity}"><td><h2>{escape(entry.directory_name or entry.input_path.name)}</h2>'
        f'<div class="path">{escape(str(entry.input_path))}</div>'
        f'<p><span class="status">{escape(entry.status)}{", outlier" if outliers else ""}</span> '
        f'{escape(entry.message)}</p><table class="metrics">{metrics}</table><td>{figure}'
    )


def _format_value(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
    return escape("" if value is None else str(value))


def _render_figure(path: Path) -> str:
    with Raster.open(path) as figure:
        figure.save(buffer := BytesIO(), "JPEG", quality=_JPEG_QUALITY)
    source = "data:image/jpeg;base64," + base64.b64encode(buffer.getvalue()).decode()
    return (
        f'<img alt="Overview of the result" loading="lazy" width={figure.width} height={figure.height} src="{source}">'
    )
