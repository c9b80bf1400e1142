"""Brain extraction and tissue classes on real scans, beside deepbet, N4 and Atropos.

python -m benchmarks.real_tissue DATA --ants-python PYTHON
"""

import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import napari_medseg as ms

from .public_data import get_annotation_path, list_subjects, parse_arguments
from .timing import print_header, print_row, run_baseline, run_command, time_result

IS_STRIPPED = {"heads": False, "clinical_heads": False, "structures": True}


def compute_scores(labels: ms.Image, image_path: Path) -> list[float | str]:
    """Return the Dice of the brain mask, gray matter and white matter, where each is published."""
    scores: list[float | str] = ["", "", ""]
    if (path := get_annotation_path(image_path, "mask")).exists():
        masks = (image.with_data(np.asarray(image) > 0) for image in (labels, ms.read(path)))
        scores[0] = ms.compare_labels(*masks)["dice"][0]
    if (path := get_annotation_path(image_path, "tissue")).exists():
        scores[1:] = ms.compare_labels(labels, ms.read(path)).set_index("label")["dice"][[2, 3]]
    return scores


def compute_labels(image: ms.Image, mask: ms.Image | None) -> ms.Image:
    return ms.segment(image, mask=mask).labels.load()


def main() -> None:
    arguments = parse_arguments(__doc__, IS_STRIPPED)
    print_header("Scan", "Tool", "Mask Dice", "Gray Dice", "White Dice", "Computation, s", "Whole process, s")
    for case in arguments.only:
        for index, path in enumerate(list_subjects(arguments.data / case)[: arguments.count]):
            name = f"{case} {path.name.removesuffix('_image.nii.gz')}"
            image = ms.read(path)
            mask_paths = [path] * IS_STRIPPED[case]  # a stripped scan is its own mask
            run_job = partial(compute_labels, image, image if mask_paths else None)
            if index == 0:
                run_job()  # loads the kernels
            labels, seconds = time_result(run_job)
            with tempfile.TemporaryDirectory() as directory:
                process = run_command("segment", path, *(f"--mask={mask}" for mask in mask_paths), "-o", directory)
            print_row(name, "napari-medseg", *compute_scores(labels, path), seconds, process.seconds)
            if index < arguments.baseline_count:
                with tempfile.TemporaryDirectory() as directory:
                    times = run_baseline(arguments.ants_python, "atropos", directory, path, *mask_paths)
                    print_row(name, "ANTs", *compute_scores(ms.read(Path(directory, "labels.nii.gz")), path), *times)


if __name__ == "__main__":
    main()
