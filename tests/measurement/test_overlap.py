import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import napari_medseg as ms
from tests.grids import reorient_image

SPACING = (2.0, 1.0, 0.5)


def create_labels(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(12, 20, 24)), 2)
    return np.digitize(noise, np.quantile(noise, [0.4, 0.7])).astype(np.uint8)


def compute_expected_row(first, second):
    surfaces = [mask & ~ndimage.binary_erosion(mask) for mask in (first, second)]
    distances = np.concatenate(
        [ndimage.distance_transform_edt(~target, SPACING)[source] for source, target in (surfaces, surfaces[::-1])]
    )
    dice = 2 * np.sum(first & second) / (first.sum() + second.sum())
    return [dice, distances.mean(), np.percentile(distances, 95), distances.max()]


@pytest.mark.parametrize("variant", ["numpy", "chunked", "reoriented"])
def test_scores_equal_plain_formulas(variant):
    first, second = create_labels(0), create_labels(1)
    labels = ms.Image(da.from_array(first, 5) if variant == "chunked" else first, np.diag([*SPACING, 1]))
    reference = labels.with_data(second)
    table = ms.compare_labels(labels, reorient_image(reference) if variant == "reoriented" else reference)
    expected = [compute_expected_row(first == label, second == label) for label in (1, 2)]
    np.testing.assert_allclose(table[["dice", "mean_surface_distance", "hausdorff_95", "hausdorff"]], expected)


def test_reference_outside_the_grid_of_the_labels_still_counts():
    table = ms.compare_labels(ms.Image(np.ones((4, 4), int)), ms.Image(np.ones((4, 12), int)))
    assert table[["dice", "hausdorff"]].to_numpy().tolist() == [[0.5, 8]]


def test_label_in_only_one_image_has_no_distance():
    reference = ms.Image(2 * np.eye(4, dtype=int), legend={2: ms.Label("Lesion")})
    table = ms.compare_labels(np.eye(4, dtype=int), reference)
    assert table[["label", "name", "dice"]].to_numpy().tolist() == [[1, "", 0], [2, "Lesion", 0]]
    assert table["hausdorff"].isna().all()


def test_disjoint_grids_are_refused():
    distant = ms.Image(np.eye(4), [[1, 0, 1e6], [0, 1, 1e6], [0, 0, 1]])
    with pytest.raises(ms.InputError, match="do not overlap"):
        ms.compare_labels(ms.Image(np.eye(4)), distant)
