"""The intensity clusters, robust weights and cross-validation folds of the bias field estimate."""

import numpy as np

from ...core.blocks.regions import Region, get_region_shape
from ..arrays import BoolArray, Float32Array, Float64Array, IndexArray, compute_quantile
from ..clustering.cmeans import DataTerm, compute_distances, find_nearest_class
from ..parameters import BIAS
from ..sampling.sample import Sample
from ..sampling.statistics import compute_homogeneity_weights


def assign_clusters(
    values: Float32Array,
    edge_strength: Float32Array,
    bias_values: Float32Array,
    centers: Float64Array,
    cell_indices: IndexArray,
) -> tuple[IndexArray, Float32Array]:
    """Return each voxel's cluster and weight. It is lower on an edge, for a large residual, and in a dense cell."""
    distances = compute_distances(DataTerm(values, np.zeros(values.shape[1], np.float32)), bias_values, centers)
    clusters = find_nearest_class(distances).astype(np.intp)
    squared_residuals = distances.min(axis=0)
    homogeneity = compute_homogeneity_weights(edge_strength / bias_values.mean(axis=0))
    residual_scale = BIAS.residual_scale * (compute_quantile(squared_residuals[homogeneity >= 0.5], 0.5) + 1e-8)
    groups = cell_indices * len(centers) + clusters
    cell_capacity = np.bincount(cell_indices).max() * homogeneity.mean()
    cell_density = np.bincount(groups, homogeneity).astype(np.float32).take(groups) / cell_capacity
    density_divisor = 1 + cell_density / BIAS.saturation_density
    residual_divisor = np.square(1 + np.minimum(squared_residuals / residual_scale, 1e6))
    return clusters, homogeneity / (density_divisor * residual_divisor).astype(np.float32)


def merge_close_clusters(centers: Float64Array, min_count: int, min_contrast: float) -> Float64Array:
    """Merge the closest centers while they differ by less than `min_contrast`, down to `min_count` of them."""
    while len(centers) > min_count:
        first, second = np.triu_indices(len(centers), 1)
        magnitudes = np.maximum(np.maximum(centers[first], centers[second]), 1e-12)
        contrasts = (np.abs(centers[first] - centers[second]) / magnitudes).max(axis=1)
        if contrasts.min() > min_contrast:
            break
        pair = [first[contrasts.argmin()], second[contrasts.argmin()]]
        centers = np.vstack([np.delete(centers, pair, 0), centers[pair].mean(axis=0)])
    return centers


def select_merge_contrast(
    values: Float32Array,
    edge_strength: Float32Array,
    bias_values: Float32Array,
    centers: Float64Array,
    cell_indices: IndexArray,
    class_count: int,
) -> float:
    """Return the contrast below which clusters are merged. It is lowered if two tissues would form one cluster.

    Gray and white matter may differ by less than a residual field does. They then make up nearly all of the signal,
    and unlike two sides of a field, they lie in the same cells.
    """

    def assign_merged_clusters(min_contrast: float) -> tuple[IndexArray, Float64Array]:
        merged_centers = merge_close_clusters(centers, class_count, min_contrast)
        clusters, weights = assign_clusters(values, edge_strength, bias_values, merged_centers, cell_indices)
        return clusters, np.bincount(clusters, weights * np.square(values).sum(axis=0), len(merged_centers)).astype(
            float
        )

    _, energies = assign_merged_clusters(BIAS.min_cluster_contrast)
    if energies.max() < BIAS.max_fold_fraction * energies.sum():
        return BIAS.min_cluster_contrast
    clusters, energies = assign_merged_clusters(BIAS.min_tissue_contrast)
    counts = np.array([np.bincount(cell_indices, clusters == cluster) for cluster in np.argsort(energies)[-2:]])
    overlap = (counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)).min(axis=0).sum()
    return BIAS.min_tissue_contrast if overlap > BIAS.min_tissue_overlap else BIAS.min_cluster_contrast


def select_first_fold(clusters: IndexArray, signal_energy: Float32Array, checkerboard_mask: BoolArray) -> BoolArray:
    """Select the cluster with the most signal, or a checkerboard if the others have too little to validate it."""
    energies = np.bincount(clusters, signal_energy)
    if energies.max() < BIAS.max_fold_fraction * energies.sum():
        return np.asarray(clusters == energies.argmax())
    return checkerboard_mask


def compute_inner_mask(sample: Sample) -> BoolArray:
    """Return the voxels beneath the foreground's outer layer."""
    depths = sample.compute_distance_transform()
    return np.asarray(depths > np.minimum(np.quantile(depths, BIAS.outer_fraction), depths.max() - 1))


def assign_cells(sample: Sample, box: Region, spacing: Float64Array) -> tuple[IndexArray, BoolArray]:
    """Divide `box` into cells. Returns each voxel's cell index, and its color in a checkerboard of the cells."""
    lengths = np.array(get_region_shape(box))
    extents = np.where(lengths > 1, lengths * spacing, 0)
    # Odd counts make the checkerboard symmetric under flips.
    counts = np.maximum(np.ceil(extents / extents.max() * (BIAS.cell_count / 2) - 1e-6).astype(int) * 2 - 1, 1)
    z, y, x = np.ix_(
        *(
            np.floor((indices - span.start + 0.5 - length / 2) * count / length + count / 2).astype(np.intp)
            for indices, span, length, count in zip(sample.grid, box, lengths, counts, strict=True)
        )
    )
    return sample.gather_from_grid((z * counts[1] + y) * counts[2] + x), sample.gather_from_grid((z + y + x) % 2 == 0)
