"""Every feature through Python, the command line and the widget.

    python -m benchmarks.speed [--sizes small medium large] [--only WORD]

The widgets need a screen; `xvfb-run` will do.
"""

import argparse
import json
import tempfile
from pathlib import Path

import napari_medseg as ms

from . import components
from .features import FEATURES, SIZES, write_inputs
from .timing import measure_median_time, print_header, print_row, run_command, run_python


def measure_in_process(interface: str, name: str, directory: Path) -> object:
    """Each interface gets a process of its own, so that its peak memory is its own too."""
    feature = FEATURES[name]
    if interface == "widget":
        from .widget import measure_widget

        return measure_widget(feature, directory)
    images = [ms.read(directory / file).load() for file in feature.files]
    return measure_median_time(lambda: feature.run(images), 1 if directory.name == "large" else 3)


def time_features(directory: Path, names: list[str]) -> None:
    print_header(
        directory.name,
        "Python, s",
        "MiB",
        "command, s",
        "MiB",
        "widget, s",
        "pause, first run",
        "napari alone",
        "pause",
        "new classes",
        "new fuzziness",
        "cancel",
    )
    for name in names:
        runs = [
            run_python("-m", __spec__.name, "--in-process", interface, name, directory)
            for interface in ("python", "widget")
        ]
        python, widget = (json.loads(run.output.splitlines()[-1]) for run in runs)
        feature = FEATURES[name]
        process = run_command(
            feature.job,
            *(directory / file for file in feature.files),
            *feature.get_flags(),
            "-o",
            directory / feature.job,
        )
        in_viewer = [
            widget.get(key, "")
            for key in ("second", "first pause", "bare pause", "second pause", "classes", "fuzziness", "cancel")
        ]
        print_row(
            name,
            python,
            round(runs[0].peak_mebibytes),
            process.seconds,
            round(process.peak_mebibytes),
            *in_viewer,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument(
        "--only", default="", help=f"a word of a feature's name, or one of {', '.join(components.BENCHMARKS)}"
    )
    parser.add_argument("--in-process", nargs=3, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.in_process:
        print(json.dumps(measure_in_process(*arguments.in_process[:2], Path(arguments.in_process[2]))))
        return
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as scratch:
            write_inputs(directory := Path(scratch, size), size)
            if names := [name for name in FEATURES if arguments.only in name]:
                time_features(directory, names)
            for name, (benchmark, benchmark_size) in components.BENCHMARKS.items():
                if size == benchmark_size and arguments.only in name:
                    benchmark(directory)


if __name__ == "__main__":
    main()
