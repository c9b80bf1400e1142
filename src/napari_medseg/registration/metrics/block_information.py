"""Local mutual information between two volumes on one grid, with its derivative by each voxel of the second."""

import itertools

import numpy as np

from ...core.blocks.regions import Region
from ...core.threads import map_parallel
from ..parameters import DENSE, METRIC
from ..preprocessing.binning import Volume
from .mutual_information import (
    add_to_histogram,
    compute_bin_indices,
    compute_mutual_information,
    compute_point_gradients,
    create_histogram,
)


class BlockInformation:
    """Each block of `fixed` has its own histogram. Blocks consist of whole cells of two voxels a side."""

    def __init__(self, fixed: Volume) -> None:
        side = DENSE.block_sides[len(fixed) == 1]
        edges = [2 * np.linspace(0, (n + 1) // 2, max(1, round(n / side)) + 1).astype(int) for n in fixed.shape]
        self._regions = list(itertools.product(*([slice(*e) for e in itertools.pairwise(axis)] for axis in edges)))
        bin_count = np.sqrt(fixed[self._regions[0]].size / (2 * METRIC.samples_per_joint_bin))
        self._bin_count = int(np.clip(bin_count, METRIC.bin_range[0], DENSE.max_bin_count))
        self._bin_indices = compute_bin_indices(np.nan_to_num(fixed), self._bin_count)

    def evaluate(self, warped: Volume, derivatives: Volume, curvatures: Volume) -> float:
        """Return the mean over the blocks.

        `derivatives` receives d log p(fixed | warped) / d warped at each voxel, and `curvatures` its mean square over
        the block, the Fisher information, at each cell.
        """

        def evaluate_block(region: Region) -> tuple[float, float]:
            bin_indices = self._bin_indices[region].flatten()
            samples = np.ones((4, len(bin_indices)), np.float32)
            samples[0] = warped[region].ravel()
            histogram = create_histogram(self._bin_count)
            histogram_derivatives = np.empty_like(histogram)
            add_to_histogram(bin_indices, samples[0], histogram)
            value, count = compute_mutual_information(histogram, False, histogram_derivatives)
            compute_point_gradients(bin_indices, count * histogram_derivatives, samples)
            derivatives[region] = samples[1].reshape(derivatives[region].shape)
            cells = tuple(slice(axis.start // 2, axis.stop // 2) for axis in region)
            curvatures[cells] = np.square(samples[1]).sum() / max(count, 1)
            return value * count, count

        total, count = np.sum(map_parallel(evaluate_block, self._regions), axis=0)
        return float(total / max(count, 1))
