"""Registration of real scans, scored on expert labels, landmarks or fiducial markers, beside greedy.

python -m benchmarks.real_registration DATA --baseline-python PYTHON
"""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import napari_medseg as ms

from .public_data import get_annotation_path, list_subjects, parse_arguments
from .timing import print_header, print_row, run_baseline, time_result

MODELS = dict.fromkeys(["cortex", "structures", "mouse", "lung", "histology"], "deformable") | {"ct_mr": "rigid"}
RAS_TO_WORLD = np.array([[0, 0, 1, 0], [0, -1, 0, 0], [-1, 0, 0, 0], [0, 0, 0, 1]])


def compute_mean_dice(fixed_path: Path, moving_path: Path, transform: ms.Transform) -> float:
    """Average over the labels that both subjects have."""
    fixed, moving = (ms.read(get_annotation_path(path, "labels")) for path in (fixed_path, moving_path))
    resampled = ms.apply(transform, moving, like=fixed, interpolation="nearest", fill=0)
    first, second = (np.asarray(image, np.intp).ravel() for image in (fixed, resampled))
    length = max(first.max(), second.max()) + 1
    overlaps = np.bincount(first[first == second], minlength=length)
    totals = np.bincount(first, minlength=length) + np.bincount(second, minlength=length)
    shared_labels = np.intersect1d(first, np.asarray(moving, np.intp))[1:]
    return float(np.mean(2 * overlaps[shared_labels] / totals[shared_labels]))


def compute_landmark_error(directory: Path, ndim: int, transform: ms.Transform) -> float:
    fixed_points, moving_points = (
        ms.Linear(RAS_TO_WORLD)(np.loadtxt(directory / f"{name}_points.txt"))[:, -ndim:] for name in ("fixed", "moving")
    )
    return float(np.linalg.norm(transform(fixed_points) - moving_points, axis=1).mean())


def list_pairs(directory: Path) -> Iterator[tuple[Path, Path, Callable[[ms.Transform], float]]]:
    """Yield the fixed and the moving file of each pair, and the function that scores a transform."""
    for fixed_path, moving_path in itertools.pairwise(list_subjects(directory)):
        yield fixed_path, moving_path, partial(compute_mean_dice, fixed_path, moving_path)
    for path in sorted(directory.rglob("fixed.nii.gz")):
        yield path, path.with_name("moving.nii.gz"), partial(compute_landmark_error, path.parent, ms.read(path).ndim)


def read_greedy_transform(directory: Path) -> ms.Transform:
    linear = ms.Linear(RAS_TO_WORLD @ np.loadtxt(directory / "matrix.txt") @ RAS_TO_WORLD.T, "mm")
    return linear @ ms.read_transform(directory / "warp.nii") if (directory / "warp.nii").exists() else linear


def main() -> None:
    arguments = parse_arguments(__doc__, MODELS)
    print_header("Pair", "Dice or error", "Quality ok", "s", "greedy: Dice or error", "s")
    for case in arguments.only:
        for index, (*paths, compute_score) in enumerate(list(list_pairs(arguments.data / case))[: arguments.count]):
            images = [ms.read(path).load() for path in paths]
            run_job = partial(ms.register, *images, model=MODELS[case])
            if index == 0:
                run_job()  # loads the kernels
            result, seconds = time_result(run_job)
            baseline_cells = ["", ""]
            if index < arguments.baseline_count and images[0].ndim == 3:
                with tempfile.TemporaryDirectory() as directory:
                    baseline_seconds, _ = run_baseline(
                        arguments.baseline_python, "greedy", directory, *paths, MODELS[case]
                    )
                    baseline_cells = [compute_score(read_greedy_transform(Path(directory))), baseline_seconds]
            print_row(
                f"{case} {index + 1}", compute_score(result.transform), result.quality.ok, seconds, *baseline_cells
            )


if __name__ == "__main__":
    main()
