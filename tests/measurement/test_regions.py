import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import napari_medseg as ms
from tests.grids import CHUNKINGS, LAYOUTS, create_rigid_matrix, reorient_image

RNG = np.random.default_rng(0)
LABELS = RNG.integers(0, 5, (5, 6, 7)).repeat(3, 0).repeat(4, 1).repeat(4, 2).astype(np.uint8)
VALUES = RNG.integers(0, 900, LABELS.shape).astype(np.float32)
AFFINE = create_rigid_matrix((10, -20, 5), (3, 4, 5)) @ np.diag([3, 1, 0.5, 1])
INTENSITY_COLUMNS = ["mean", "std", "min", "max"]


def compute_expected_intensities(values, labels=LABELS):
    regions = [values[(labels == label) & np.isfinite(values)].astype(float) for label in range(1, 5)]
    return [[region.mean(), region.std(), region.min(), region.max()] for region in regions]


@pytest.mark.parametrize("chunks", [None, *CHUNKINGS.values()])
def test_columns_equal_plain_formulas(chunks):
    data = LABELS if chunks is None else da.from_array(LABELS, chunks)
    table = ms.measure_regions(ms.Image(data, AFFINE, unit="mm", legend={2: ms.Label("Liver")}), VALUES)
    counts = np.bincount(LABELS.ravel())[1:]
    centroids = np.array(ndimage.center_of_mass(LABELS > 0, LABELS, range(1, 5))) @ AFFINE[:3, :3].T + AFFINE[:3, 3]
    assert table["label"].tolist() == [1, 2, 3, 4]
    assert table["name"].tolist() == ["", "Liver", "", ""]
    assert table["voxel_count"].tolist() == counts.tolist()
    assert table.attrs["unit"] == "mm"
    np.testing.assert_allclose(table["volume"], 1.5 * counts)
    np.testing.assert_allclose(table[["centroid_z", "centroid_y", "centroid_x"]], centroids)
    np.testing.assert_allclose(table[INTENSITY_COLUMNS], compute_expected_intensities(VALUES))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_memory_layout_does_not_matter(layout):
    table = ms.measure_regions(LAYOUTS[layout](LABELS), LAYOUTS[layout](VALUES))
    np.testing.assert_allclose(table[INTENSITY_COLUMNS], compute_expected_intensities(VALUES))


def test_large_and_negative_labels_keep_their_values():
    values = np.array([0, -7, 3, 2**40, 2**62 + 1])
    table = ms.measure_regions(da.from_array(values[LABELS], 6), VALUES)
    assert table["label"].tolist() == values[1:].tolist()
    np.testing.assert_allclose(table[INTENSITY_COLUMNS], compute_expected_intensities(VALUES))


def test_large_offset_and_non_finite_values_do_not_disturb_the_moments():
    values = VALUES.astype(float) + 1e11
    values[::2, ::3], values[1, 1] = np.nan, np.inf
    table = ms.measure_regions(da.from_array(LABELS, 7), values)
    np.testing.assert_allclose(table[INTENSITY_COLUMNS], compute_expected_intensities(values), rtol=1e-7)


def test_image_on_another_grid_is_matched_in_world_coordinates():
    labels, image = ms.Image(LABELS, AFFINE, unit="mm"), ms.Image(VALUES, AFFINE, unit="mm")
    table = ms.measure_regions(labels, reorient_image(image).in_unit("um"))
    np.testing.assert_allclose(table[INTENSITY_COLUMNS], compute_expected_intensities(VALUES))


def test_finer_image_is_measured_on_its_own_voxels():
    coarse = ms.Image(LABELS[:, ::4, ::4], [[1, 0, 0, 0], [0, 4, 0, 1.5], [0, 0, 4, 1.5], [0, 0, 0, 1]])
    table = ms.measure_regions(coarse, ms.Image(VALUES))
    np.testing.assert_allclose(table[INTENSITY_COLUMNS], compute_expected_intensities(VALUES))
    np.testing.assert_allclose(table["volume"], np.bincount(LABELS.ravel())[1:])


def test_voxels_outside_the_image_are_not_measured_as_zero():
    labels = np.array([[1, 1, 1, 2]] * 2)
    table = ms.measure_regions(ms.Image(labels), ms.Image(np.full((2, 2), 5)))
    np.testing.assert_array_equal(table[["voxel_count", "mean", "min"]], [[6, 5, 5], [2, np.nan, np.nan]])


def test_time_series_with_channels_has_a_row_for_each_frame():
    series = ms.Image(np.array([[VALUES, -VALUES], [VALUES + 1, VALUES]]))
    table = ms.measure_regions(LABELS, series)
    means = np.array(compute_expected_intensities(VALUES))[:, 0]
    assert table["frame"].tolist() == [0] * 4 + [1] * 4
    np.testing.assert_allclose(table["mean_1"], [*means, *(means + 1)])
    np.testing.assert_allclose(table["mean_2"], [*-means, *means])


def test_empty_labels_give_an_empty_table_with_its_columns():
    table = ms.measure_regions(np.zeros((4, 4), bool), np.ones((4, 4)))
    assert table.empty
    assert list(table) == ["label", "name", "voxel_count", "volume", "centroid_y", "centroid_x", *INTENSITY_COLUMNS]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((VALUES + 0.5,), "integers"),
        ((LABELS, VALUES[1:]), r"labels.shape=\(15, 24, 28\)"),
        ((ms.Image(LABELS), ms.Image(VALUES[0])), "spatial axes"),
        ((ms.Image(np.stack([LABELS] * 2)), ms.Image(np.stack([VALUES] * 3))), "2 frames"),
    ],
)
def test_invalid_input_is_refused(arguments, message):
    with pytest.raises(ms.InputError, match=message):
        ms.measure_regions(*arguments)
