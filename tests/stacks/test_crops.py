"""From objects to crops, to classes, and back."""

import dask.array as da
import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.samples.scores import compute_adjusted_rand_index
from napari_medseg.stacks import extract_crops, paint_classes

SPACING = 36
SIDE_COUNT = 12


@pytest.fixture(scope="module")
def cells():
    """Return two channels, labels, centers, and each cell's shape (of three) and marker (of two)."""
    rng = np.random.default_rng(0)
    shapes = rng.integers(3, size=SIDE_COUNT**2)
    markers = rng.integers(2, size=SIDE_COUNT**2)
    channels = np.zeros((2, SIDE_COUNT * SPACING, SIDE_COUNT * SPACING))
    labels = np.zeros(channels.shape[1:], np.uint16)
    y, x = np.indices((SPACING, SPACING)) - SPACING // 2
    corners = SPACING * np.argwhere(np.ones((SIDE_COUNT, SIDE_COUNT)))
    for index, (top, left) in enumerate(corners):
        positions = (x + 1j * y) * np.exp(2j * np.pi * rng.random())
        ellipse = np.hypot(positions.real / 11, positions.imag / 5) < 1
        dumbbell = np.abs(np.abs(positions.real) - 6 + 1j * positions.imag) < 5
        trefoil = np.abs(positions) < 7 + 4 * np.cos(3 * np.angle(positions))
        mask = (ellipse, dumbbell, trefoil)[shapes[index]]
        region = np.s_[top : top + SPACING, left : left + SPACING]
        channels[:, *region] = mask * np.array([100, 2 * markers[index]])[:, None, None]
        labels[region] = mask * (3 * index + 2)
    channels += rng.normal(size=channels.shape) * np.array([10, 0.2])[:, None, None] + 50
    return channels, labels, corners + SPACING // 2, shapes, markers


def test_crops_are_aligned_by_default_and_painted_back(cells):
    channels, labels, _, shapes, _ = cells
    result = ms.classify(extract_crops(channels[0], labels), classes=3)
    assert compute_adjusted_rand_index(result.labels, shapes) > 0.97
    assert not result.rejected.any()
    painted = paint_classes(labels, result.labels).data
    np.testing.assert_array_equal(painted, np.where(labels > 0, result.labels[labels // 3], 0))


def test_every_channel_counts_whatever_its_scale(cells, tmp_path):
    channels, labels, _, shapes, markers = cells
    crops = extract_crops(list(channels), labels)
    result = ms.classify(crops, classes=6)
    assert compute_adjusted_rand_index(result.labels, 2 * shapes + markers) > 0.97
    assert result.averages.axes == result.eigenimages.axes == ("image", "channel")
    np.testing.assert_allclose(result.averages.data[0], result.aligned.data[result.labels == 1].mean(axis=0), rtol=1e-4)
    np.testing.assert_array_equal(result.assign(crops.data[:9]), result.labels[:9])
    assert result.rebuild(0).shape == result.filter_members([0]).shape[1:] == crops.shape[1:]
    assert result.label_image.shape == (len(shapes), *crops.spatial_shape)
    ms.save(result, tmp_path / "out", suffix=".tif")
    assert ms.read(tmp_path / "out/averages.tif").shape == result.averages.shape


@pytest.mark.parametrize("channel_axis", [0, -1])
def test_points_give_centered_crops(cells, channel_axis):
    channels, _, centers, shapes, _ = cells
    crops = extract_crops(np.moveaxis(channels, 0, channel_axis), centers)
    np.testing.assert_array_equal(crops.data[1], np.float32(channels[:, :SPACING, SPACING : 2 * SPACING]))
    painted = paint_classes(centers, shapes + 1, like=channels, radius=3).data
    np.testing.assert_array_equal(painted[*centers.T], shapes + 1)
    assert np.count_nonzero(painted) == 25 * len(centers)


def test_edges_and_neighbors_are_filled_with_the_background():
    labels = np.zeros((20, 20), np.uint32)
    labels[:3, :3] = 2**31
    labels[4:7, :3] = 5
    image = np.where(labels == 5, 3, np.where(labels, 9, 1))
    crops = extract_crops(da.from_array(image, 2), da.from_array(labels, 5), box=12)
    expected = np.ones((2, 12, 12))
    expected[:, 5:8, 5:8] = np.reshape([3, 9], (2, 1, 1))
    np.testing.assert_array_equal(crops.data, expected)
    assert crops.table["particles"].to_numpy().tolist() == [[5, 5, 1], [2**31, 1, 1]]
    assert extract_crops(image, labels, box=12, mask_neighbors=False).data[0].max() == 9


def test_crops_of_a_volume_have_equal_sides_in_the_world():
    labels = np.zeros((10, 40, 40), np.uint8)
    labels[4:7, 15:26, 15:26] = 1
    crops = extract_crops(ms.Image(labels, np.diag([4, 1, 1, 1])), labels, box=16)
    assert crops.shape == (1, 4, 16, 16)
    assert crops.data.sum() == labels.sum()


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        (np.zeros((9, 9), int), "no non-zero label"),
        (np.ones((9, 9)), "integer label"),
        (np.ones((8, 9), int), r"objects\.shape=\(8, 9\)"),
        (np.array([[4, 20]]), r"objects\[0\]"),
        (np.zeros((0, 2)), "at least one point"),
    ],
)
def test_invalid_objects_raise(objects, message):
    with pytest.raises(ms.InputError, match=message):
        extract_crops(np.eye(9), objects)


def test_painting_needs_one_class_an_object():
    with pytest.raises(ms.InputError, match="2 entries for 1 objects"):
        paint_classes(np.eye(9, dtype=int), [1, 2])
