"""How often the registration's quality check fails a wrong result, and how often it fails a right one.

    python benchmarks/quality.py [--seed N] [--rounds N] [--csv FILE] [IMAGE ...] [--pair FIXED MOVING ...]

The subjects are generated heads and blurred blobs, each IMAGE against a copy of another contrast, and each real
pair. A pair has no exact ground truth: its default registration serves as that, so inspect it. Every subject goes
through every trial. An outcome is right if it is within 5% of the object's radius of the ground truth (3 mm in a head),
and wrong if it is beyond 15% or no right answer exists. Those between are counted apart. The thresholds were set on
seed 0.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import ndimage
from scipy.linalg import expm

import napari_medseg as ms
from napari_medseg.samples.pair import pair

MAX_RIGHT_ERROR, MIN_WRONG_ERROR = 0.05, 0.15
Generator = np.random.Generator


@dataclass(frozen=True)
class Case:
    name: str
    fixed: ms.Image
    moving: ms.Image
    ground_truth: ms.Transform | None
    """None if there is no right answer."""
    points: np.ndarray
    options: dict[str, Any]

    @property
    def radius(self) -> float:
        return float(np.sqrt(self.points.var(axis=0).sum()))

    def transform_moving(self, linear: np.ndarray, shift: np.ndarray | float = 0.0, **options: Any) -> Case:
        """Transform the moving image's world about the center of its object."""
        center, matrix = self.ground_truth(self.points).mean(axis=0), np.eye(self.fixed.ndim + 1)
        matrix[:-1, :-1], matrix[:-1, -1] = linear, center - linear @ center + shift
        moving = self.moving.replace(affine=matrix @ self.moving.affine)
        return replace(
            self, moving=moving, ground_truth=ms.Linear(matrix) @ self.ground_truth, options=self.options | options
        )

    def rotate_moving(self, rng: Generator, low: float, high: float, **options: Any) -> Case:
        """Rotate by `low` to `high` degrees, and translate by a radius for each 120 of them."""
        ndim, degrees = self.fixed.ndim, rng.uniform(low, high)
        generator, direction = rng.normal(size=(ndim, ndim)), rng.normal(size=ndim)
        rotation = expm(np.radians(degrees) * (generator - generator.T) / np.linalg.norm(generator - generator.T, 2))
        return self.transform_moving(
            rotation, direction / np.linalg.norm(direction) * self.radius * degrees / 120, **options
        )

    def replace_moving(self, values: np.ndarray, rng: Generator) -> Case:
        model = rng.choice(["rigid", "rigid", "similarity", "affine", "deformable"])
        return replace(self, moving=self.moving.with_data(values), ground_truth=None, options={"model": str(model)})


def generate_smooth_noise(shape: tuple[int, ...], cells: int, rng: Generator) -> np.ndarray:
    """Smooth noise with about `cells` bumps along each axis."""
    coarse = rng.normal(size=[min(cells, length) for length in shape]).astype(np.float32)
    return ndimage.gaussian_filter(ndimage.zoom(coarse, np.divide(shape, coarse.shape), order=1), 1)


def threshold_image(image: ms.Image) -> np.ndarray:
    values = np.asarray(image, np.float32)
    return values > values.mean()


def sample_points(image: ms.Image, mask: np.ndarray, rng: Generator) -> np.ndarray:
    return ms.Linear(image.affine)(rng.choice(np.argwhere(mask), 500))


def create_slab_case(case: Case, rng: Generator) -> Case:
    """A quarter of the moving image, or half of a 2D one."""
    axis = int(case.moving.spacing.argmax())
    length = case.moving.shape[axis]
    thickness = length // (4 if case.fixed.ndim == 3 else 2)
    start = int(length * rng.uniform(0.45, 0.6)) - thickness // 2
    offset = np.eye(case.fixed.ndim + 1)
    offset[axis, -1] = start
    values = np.asarray(case.moving).take(range(start, start + thickness), axis)
    moving = case.moving.replace(data=values, affine=case.moving.affine @ offset)
    indices = ms.Linear(np.linalg.inv(moving.affine))(case.ground_truth(case.points))[:, axis]
    return replace(case, moving=moving, points=case.points[(indices > 0) & (indices < thickness)]).rotate_moving(
        rng, 0, 15
    )


def create_masked_case(case: Case, rng: Generator) -> Case:
    """A ball that holds a third of the object."""
    center = (case.points.mean(axis=0) + rng.choice(case.points)) / 2
    distances = np.linalg.norm(case.points - center, axis=1)
    mask_radius = np.quantile(distances, 1 / 3)
    voxels = ms.Linear(case.fixed.affine)(np.moveaxis(np.indices(case.fixed.shape), 0, -1))
    mask = np.linalg.norm(voxels - center, axis=-1) < mask_radius
    return replace(case.rotate_moving(rng, 0, 15, fixed_mask=mask), points=case.points[distances < mask_radius])


def create_noisy_case(case: Case, rng: Generator) -> Case:
    values = np.asarray(case.moving, np.float32)
    values = values + rng.uniform(0.3, 0.8) * values.std() * rng.standard_normal(values.shape, np.float32)
    return replace(case, moving=case.moving.with_data(values)).rotate_moving(rng, 0, 30)


def create_affine_case(case: Case, rng: Generator) -> Case:
    ndim = case.fixed.ndim
    return case.transform_moving(np.eye(ndim) + rng.uniform(-0.1, 0.1, (ndim, ndim)), model="affine").rotate_moving(
        rng, 0, 40
    )


def create_mirrored_case(case: Case, rng: Generator) -> Case:
    flip = np.ones(case.fixed.ndim)
    flip[rng.integers(len(flip))] = -1
    return replace(
        case.transform_moving(np.diag(flip), model=str(rng.choice(["rigid", "affine"]))).rotate_moving(rng, 0, 30),
        ground_truth=None,
    )


def split_case(case: Case, rng: Generator) -> Case:
    """Half of the moving image is displaced by a third of the radius, so no rigid transform is right."""
    values = np.array(case.moving)
    axis, other_axis = rng.permutation(values.ndim)[:2]
    center = ms.Linear(np.linalg.inv(case.moving.affine))(case.ground_truth(case.points).mean(axis=0))
    half = (*[slice(None)] * axis, slice(int(center[axis]), None))
    values[half] = np.roll(values[half], round(case.radius / 3 / case.moving.spacing[other_axis]), other_axis)
    return replace(case, moving=case.moving.with_data(values), ground_truth=None)


def generate_blob(shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    """A textured body that fills most of the array."""
    radii = np.sqrt(sum(np.square(axis, dtype=np.float32) for axis in np.ix_(*(np.linspace(-1, 1, n) for n in shape))))
    return (radii + 0.15 * generate_smooth_noise(shape, 4, rng) < 0.8) * (
        2 + generate_smooth_noise(shape, int(rng.integers(6, 30)), rng)
    )


def create_trials(others: list[Case]) -> dict[str, Callable[[Case, Generator], Case]]:
    def create_unrelated_case(case: Case, rng: Generator) -> Case:
        """Another subject, scaled to this one's size."""
        candidates = [other for other in others if other.fixed.ndim == case.fixed.ndim and other.name != case.name]
        if not candidates:
            return case.replace_moving(generate_blob(case.moving.shape, rng), rng)
        other = candidates[rng.integers(len(candidates))]
        moving = other.transform_moving(np.eye(case.fixed.ndim) * case.radius / other.radius).moving.replace(
            unit=case.fixed.unit
        )
        return replace(case, moving=moving, ground_truth=None)

    return {
        "near": lambda case, rng: case.rotate_moving(rng, 0, 20),
        "far": lambda case, rng: case.rotate_moving(rng, 60, 180),
        "scaled": lambda case, rng: case.transform_moving(
            np.eye(case.fixed.ndim) * rng.uniform(0.8, 1.25), model="similarity"
        ),
        "affine": create_affine_case,
        "deformable": lambda case, rng: case.rotate_moving(rng, 0, 20, model="deformable"),
        "split": split_case,
        "slab": create_slab_case,
        "masked": create_masked_case,
        "noisy": create_noisy_case,
        "no search": lambda case, rng: case.rotate_moving(rng, 70, 180, search=False),
        "no search, affine": lambda case, rng: case.rotate_moving(rng, 90, 180, search=False, model="affine"),
        "too simple a model": lambda case, rng: case.rotate_moving(rng, 25, 90, model="translation"),
        "mirrored": create_mirrored_case,
        "noise": lambda case, rng: case.replace_moving(rng.standard_normal(case.moving.shape, np.float32), rng),
        "blob": lambda case, rng: case.replace_moving(generate_blob(case.moving.shape, rng), rng),
        "unrelated": create_unrelated_case,
    }


def generate_subjects(rng: Generator) -> Iterator[Case]:
    for ndim, sizes in ((3, (48, 72)), (3, (72, 128)), (2, (80, 140)), (2, (140, 300))):
        seed, noise = int(rng.integers(2**31)), rng.uniform(0.02, 0.09)
        scans = pair(int(rng.integers(*sizes)), ndim=ndim, degrees=5, shift=5, noise=noise, seed=seed)
        yield Case("head", scans.fixed, scans.moving, scans.transform, scans.points, {})
    for shape in ((50, 60, 70), (150, 130)):
        blurred = ndimage.gaussian_filter(generate_blob(shape, rng), rng.uniform(0.02, 0.05) * max(shape))
        yield create_synthetic_pair("blob", ms.Image(blurred + 0.05 * rng.standard_normal(shape)), rng)


def create_synthetic_pair(name: str, image: ms.Image, rng: Generator) -> Case:
    """An image replace_moving a copy with its intensities permuted, a bias field and noise."""
    values = np.asarray(image, np.float32)
    levels = np.quantile(values[threshold_image(image)], [0, 0.3, 0.6, 0.95])
    copy = np.interp(values, [values.min(), *levels], [0, *rng.permutation([0.3, 0.5, 0.7, 1])])
    copy = copy * np.exp(0.1 * generate_smooth_noise(values.shape, 3, rng)) + 0.04 * rng.standard_normal(values.shape)
    moving, ground_truth = image.with_data(copy.astype(np.float32)), ms.Linear(np.eye(image.ndim + 1))
    return Case(name, image, moving, ground_truth, sample_points(image, threshold_image(image), rng), {})


def read_real_pair(paths: list[str], rng: Generator) -> Case:
    fixed, moving = (ms.read(path).load() for path in paths)
    ground_truth = ms.register(fixed, moving).transform
    return Case("head", fixed, moving, ground_truth, sample_points(fixed, threshold_image(fixed), rng), {})


def run_trials(arguments: argparse.Namespace) -> Iterator[tuple[str, str, str, ms.Quality]]:
    """The subject, the trial, whether the outcome is right, wrong or between, and the quality assessment."""
    rng = np.random.default_rng(arguments.seed)
    for _ in range(arguments.rounds):
        subjects = [*generate_subjects(rng), *(read_real_pair(paths, rng) for paths in arguments.pair)]
        subjects += [create_synthetic_pair("head", ms.read(path).load(), rng) for path in arguments.head]
        subjects += [create_synthetic_pair(path, ms.read(path).load(), rng) for path in arguments.images]
        for subject in subjects:
            for name, trial in create_trials(subjects).items():
                case = trial(subject, rng)
                result = ms.register(case.fixed, case.moving, **case.options)
                error = np.inf
                if case.ground_truth is not None:
                    error = np.linalg.norm(
                        result.transform(case.points) - case.ground_truth(case.points), axis=1
                    ).mean()
                grade = (
                    "right"
                    if error < MAX_RIGHT_ERROR * subject.radius
                    else "wrong"
                    if error > MIN_WRONG_ERROR * subject.radius
                    else "between"
                )
                yield str(subject.fixed.shape), name, grade, result.quality


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", nargs="*", metavar="IMAGE", help="anything but a human head")
    parser.add_argument("--head", action="append", default=[], help="a human head, so not unrelated to the others")
    parser.add_argument("--pair", action="append", default=[], nargs=2, metavar=("FIXED", "MOVING"), help="of a head")
    parser.add_argument("--csv", type=Path, help="write the measures of each case to this file")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=4)
    return parser


def main() -> None:
    counts: Counter[tuple[str, str]] = Counter()
    flagged: Counter[tuple[str, str]] = Counter()
    arguments = create_parser().parse_args()
    rows = []
    for subject, trial, grade, quality in run_trials(arguments):
        rows.append({"subject": subject, "trial": trial, "grade": grade, "ok": quality.ok, **quality.measures})
        if arguments.csv:
            pd.DataFrame(rows).to_csv(arguments.csv, index=False)
        for key in ((trial, grade), ("all", grade)):
            counts[key] += 1
            flagged[key] += not quality.ok
        if grade != "between" and quality.ok != (grade == "right"):
            print(f"{subject}, {trial}: {grade}, but", " ".join(quality.reasons) or "ok", flush=True)
    print(f"\n{'trial':<20}{'outcome':<10}{'cases':>6}{'not ok':>8}")
    for key in sorted(counts, key=lambda key: (key[0] == "all", key)):
        print(f"{key[0]:<20}{key[1]:<10}{counts[key]:>6}{flagged[key]:>8}{flagged[key] / counts[key]:>8.1%}")


if __name__ == "__main__":
    main()
