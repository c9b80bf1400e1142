"""Rates of the atlas quality checks on damaged head scans: python benchmarks/brain_quality.py SCAN [SCAN ...]

A result is wrong if its gray and white matter agree with those of the intact scan by a mean Dice below
`MAX_WRONG_DICE`, or if its brain volume differs by over `MAX_VOLUME_ERROR`. It is right above `MIN_RIGHT_DICE`.
"""

import sys
import warnings
from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy import ndimage

import napari_medseg as ms

MAX_WRONG_DICE = 0.75
MIN_RIGHT_DICE = 0.85
MAX_VOLUME_ERROR = 0.1


def generate_damaged_scans(image: ms.Image, intact: ms.Segmentation) -> Iterator[tuple[str, ms.Image]]:
    rng = np.random.default_rng(0)
    values = np.asarray(image.data, np.float32)
    mask = np.asarray(intact.mask.data) > 0
    _, gray, white = intact.centers
    vertical, horizontal, _ = image.canonical_axis_order
    indices = np.indices(values.shape, np.float32, sparse=True)
    heights = sum(step * index for step, index in zip(image.affine[0], indices, strict=False)) + 0 * values

    for fraction in (0.04, 0.2, 0.5):
        noise = rng.standard_normal((2, *values.shape), np.float32) * np.float32(fraction * white)
        yield f"noise {fraction}", image.with_data(np.hypot(values + noise[0], noise[1]))
    for fraction in (0.15, 0.5):
        ghost = np.roll(values, round(20 / image.spacing[horizontal]), horizontal)
        yield f"ghost {fraction}", image.with_data((1 - fraction) * values + fraction * ghost)
    for std in (0.7, 6):
        yield f"blur {std} mm", image.with_data(ndimage.gaussian_filter(values, std / image.spacing))
    for factor in (1.08, 2):
        affine = image.affine.copy()
        affine[:, vertical] *= factor
        yield f"slice spacing x {factor}", image.replace(affine=affine)
    for fraction in (0.01, 0.2, 0.5):
        yield f"cropped {fraction}", image.with_data(values * (heights > np.quantile(heights[mask], fraction)))
    yield "bias", image.with_data(values * np.exp((heights - heights[mask].mean()) / 150))
    white_fraction = np.asarray(intact.memberships.data)[2] * np.asarray(intact.bias.data)
    noise = rng.standard_normal(values.shape, np.float32) * np.float32(0.04 * white)
    yield "no contrast", image.with_data(np.abs(values + np.float32(gray - white) * white_fraction + noise))


def main(paths: list[str]) -> None:
    warnings.simplefilter("ignore", ms.ConvergenceWarning)
    counts: Counter[tuple[str, bool]] = Counter()
    for path in paths:
        image = ms.read(path).load()
        intact = ms.segment(image)
        expected = np.asarray(intact.labels.data)
        for name, damaged in generate_damaged_scans(image, intact):
            result = ms.segment(damaged)
            actual = np.asarray(result.labels.data)
            dice = np.mean(
                [2 * np.sum((actual == k) & (expected == k)) / np.sum([actual == k, expected == k]) for k in (2, 3)]
            )
            volume_ratio = (
                np.count_nonzero(actual) * damaged.voxel_volume / np.count_nonzero(expected) / image.voxel_volume
            )
            is_wrong = dice < MAX_WRONG_DICE or abs(volume_ratio - 1) > MAX_VOLUME_ERROR
            outcome = "wrong" if is_wrong else "right" if dice > MIN_RIGHT_DICE else "between"
            counts[outcome, result.quality.ok] += 1
            measures = " ".join(f"{key} {value:.2f}" for key, value in result.quality.measures.items())
            print(f"{name:20} Dice {dice:.2f} volume {volume_ratio:.2f} {outcome:7} ok={result.quality.ok} {measures}")
    for outcome in ("wrong", "between", "right"):
        print(f"{outcome}: {counts[outcome, False]} of {counts[outcome, False] + counts[outcome, True]} fail a check")


if __name__ == "__main__":
    main(sys.argv[1:])
