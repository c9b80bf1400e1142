"""The leading eigenvectors of a stack's covariance, and how many of them stand out from the noise."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...core.progress import report_progress
from ...core.threads import map_parallel

_STAGE = "Finding eigenimages"
_MAX_DIRECT_SIZE = 1024
"""A covariance of up to this side is formed and solved directly."""
_KRYLOV_STEPS = 7  # the leading eigenvectors then match a dense SVD to 1e-4 in the tests
_VALUES_PER_BATCH = 2**20
_BATCHES_PER_REPORT = 16


def compute_principal_components(
    centered: NDArray[np.float32], count: int
) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
    """Compute the leading eigenpairs of a sample covariance.

    Parameters
    ----------
    centered : (image_count, pixel_count)
        Features whose mean over the images is zero.
    count
        The number of eigenpairs.

    Returns
    -------
    variances : (count,)
        The eigenvalues, largest first.
    components : (count, pixel_count)
        The orthonormal eigenvectors.
    """
    image_count, pixel_count = centered.shape
    components: NDArray[np.floating]
    if image_count < pixel_count and image_count <= _MAX_DIRECT_SIZE:
        squares, weights = _compute_top_eigenpairs(_sum_over_batches(lambda batch: batch.T @ batch, centered.T), count)
        components = np.linalg.qr(centered.T @ weights.astype(np.float32))[0]
    elif pixel_count <= _MAX_DIRECT_SIZE:
        squares, components = _compute_top_eigenpairs(_sum_over_batches(lambda batch: batch.T @ batch, centered), count)
    else:
        squares, components = _run_block_lanczos(centered, count)
    # The stronger lobe is positive. The ramp breaks a tie between two lobes in a way that ignores the stack's order.
    signs = np.where(np.linspace(1, 2, pixel_count) @ (components * components * components) < 0, -1, 1)
    return np.maximum(squares, 0) / max(image_count - 1, 1), np.ascontiguousarray((components * signs).T, np.float32)


def _compute_top_eigenpairs(symmetric: NDArray[Any], count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    values, vectors = np.linalg.eigh(symmetric)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def _run_block_lanczos(centered: NDArray[np.float32], count: int) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Rayleigh-Ritz on a block Krylov space (Musco and Musco 2015), from an initial block that ignores the order."""
    pixel_count = centered.shape[1]
    block = np.random.default_rng(0).standard_normal((pixel_count, count), np.float32)
    basis = np.empty((pixel_count, 0), np.float32)
    products = []
    for _ in range(min(_KRYLOV_STEPS, pixel_count // count)):
        for _ in range(2):  # once the space holds all the data, the first pass leaves only rounding error
            block = np.linalg.qr(block - basis @ (basis.T @ block))[0]
        basis = np.hstack([basis, block])
        block = _sum_over_batches(partial(_multiply_by_gram, block), centered).astype(np.float32)
        products.append(block)
    squares, mixtures = _compute_top_eigenpairs((basis.T @ np.hstack(products)).astype(np.float64), count)
    return squares, basis @ mixtures


def _multiply_by_gram(vectors: NDArray[np.float32], batch: NDArray[np.float32]) -> NDArray[np.float32]:
    return batch.T @ (batch @ vectors)


def _sum_over_batches(
    term: Callable[[NDArray[np.float32]], NDArray[np.float32]], rows: NDArray[np.float32]
) -> NDArray[Any]:
    """Sum `term` over fixed batches of the rows, in a fixed order."""
    step = max(_VALUES_PER_BATCH // rows.shape[1], 128)
    batches = [rows[start : start + step] for start in range(0, len(rows), step)]
    result = np.zeros(())
    for first in range(0, len(batches), _BATCHES_PER_REPORT):
        report_progress(_STAGE)
        result = result + sum(map_parallel(term, batches[first : first + _BATCHES_PER_REPORT]))
    return result


def count_significant_components(eigenvalues: NDArray[np.float64]) -> int:
    """Return how many eigenvalues lie above the upper edge of the noise, which may be 0.

    Near that edge, the j-th eigenvalue of noise of any color falls in proportion to j^(2/3) (Onatski 2010). A line
    through the last eigenvalues gives the edge, and its slope gives the scale of chance gaps.
    """
    nonzero = eigenvalues[eigenvalues > 1e-6 * eigenvalues[0]]
    if len(nonzero) < len(eigenvalues) or len(nonzero) < 8:
        return len(nonzero)
    ranks = np.arange(len(nonzero) // 2, len(nonzero))
    count = 0
    while True:
        slope, edge = np.polyfit((ranks - count + 0.5) ** (2 / 3), nonzero[ranks], 1)
        significant_count = min(np.count_nonzero(nonzero > edge - 2 * slope), ranks[0])
        if significant_count <= count:
            return count
        count = int(significant_count)
