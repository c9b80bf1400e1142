"""Scores of a result against a sample's ground truth."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .head import Head


def compute_dice(actual: ArrayLike, expected: ArrayLike) -> float:
    """The mean Dice coefficient of the true classes, without class 0."""
    counts = _compute_contingency_table(actual, expected)
    present = np.flatnonzero(counts.sum(axis=0)[1:]) + 1
    return float(np.mean(2 * counts.diagonal()[present] / (counts.sum(axis=0) + counts.sum(axis=1))[present]))


def compute_field_error(actual: ArrayLike, expected: Head) -> float:
    """Return the coefficient of variation, in the brain, of the estimated bias field over the true one."""
    ratio = (np.asarray(actual) / np.asarray(expected.bias))[np.asarray(expected.mask) > 0]
    return float(ratio.std() / ratio.mean())


def compute_adjusted_rand_index(actual: ArrayLike, expected: ArrayLike) -> float:
    """The agreement of two partitions, whatever their numbering: 1 is perfect and 0 is chance."""
    counts = _compute_contingency_table(actual, expected)
    shared_pairs, actual_pairs, expected_pairs, all_pairs = (
        float(np.sum(n * (n - 1) / 2)) for n in (counts, counts.sum(axis=1), counts.sum(axis=0), counts.sum())
    )
    chance = actual_pairs * expected_pairs / all_pairs
    return (shared_pairs - chance) / ((actual_pairs + expected_pairs) / 2 - chance)


def _compute_contingency_table(actual: ArrayLike, expected: ArrayLike) -> NDArray[Any]:
    rows, columns = (np.asarray(labels).ravel().astype(np.intp) for labels in (actual, expected))
    size = max(rows.max(), columns.max()) + 1
    return np.bincount(rows * size + columns, minlength=size * size).reshape(size, size)
