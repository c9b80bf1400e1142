import dask.array as da
import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.core.color import from_rgb

VALUES = np.arange(4 * 6 * 8, dtype=np.int16).reshape(4, 6, 8)


@pytest.mark.parametrize(
    ("shape", "affine", "spatial", "axes"),
    [
        ((5, 6), None, (5, 6), ()),
        ((1, 5, 6), None, (1, 5, 6), ()),
        ((4, 5, 6, 1), np.eye(4), (4, 5, 6), ()),
        ((2, 4, 5, 6), None, (4, 5, 6), ("time",)),
        ((2, 4, 5, 6), np.eye(3), (5, 6), ("time", "channel")),
    ],
)
def test_spatial_axes_come_last(shape, affine, spatial, axes):
    image = ms.Image(np.zeros(shape), affine)
    assert (image.spatial_shape, image.axes) == (spatial, axes)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"data": np.zeros(5)}, r"shape=\(5,\)"),
        ({"data": np.zeros((0, 5))}, r"shape=\(0, 5\)"),
        ({"data": np.zeros((5, 5), complex)}, "magnitude"),
        ({"data": "scan.nii"}, "read"),
        ({"data": VALUES, "affine": np.diag([1, 0, 1, 1])}, "singular"),
        ({"data": VALUES[0], "affine": [[1, 2, 0], [1, 2, 0], [0, 0, 1]]}, "singular"),
        ({"data": VALUES[0], "affine": np.eye(4)}, r"\(4, 4\).*\(6, 8\)"),
        ({"data": VALUES, "affine": np.diag([1, np.nan, 1, 1])}, "finite"),
        ({"data": VALUES, "axes": ["depth"]}, "depth"),
        ({"data": VALUES, "unit": "inch"}, "inch"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(ms.InputError, match=cause):
        ms.Image(**arguments)


def test_a_tiny_spacing_is_not_singular():
    assert ms.Image(VALUES, np.diag([1e-6, 1e-6, 1e-6, 1])).voxel_volume == pytest.approx(1e-18, rel=1e-12, abs=0)


def test_subsampling_keeps_world_coordinates():
    image = ms.Image(VALUES, [[0, 2, 0, 5], [3, 0, 0, 6], [0, 1, -1, 7], [0, 0, 0, 1]])
    subsampled = image.subsample((2, 3, 2), (1, 0, 1))
    assert subsampled.data[1, 1, 2] == VALUES[3, 3, 5]
    np.testing.assert_allclose(subsampled.affine @ [1, 1, 2, 1], image.affine @ [3, 3, 5, 1])


def test_a_pyramid_halves_the_finest_axes_first():
    image = ms.Image(da.zeros((100, 1024, 1024)), np.diag([4, 1, 1, 1]))
    assert [level.shape for level in image.build_pyramid()] == [(100, 1024, 1024), (100, 512, 512), (100, 256, 256)]


def test_units_are_converted_on_every_level():
    image = ms.Image(VALUES, unit="mm")
    converted = image.replace(coarser=[image.subsample((2, 2, 2))]).in_unit("um")
    np.testing.assert_allclose([converted.spacing, converted.coarser[0].spacing], [[1e3] * 3, [2e3] * 3])


def test_a_snapshot_does_not_see_later_edits():
    values = VALUES.copy()
    snapshot = ms.Image(values).create_snapshot()
    values[:] = 0
    np.testing.assert_array_equal(snapshot.data, VALUES)


def test_gray_stored_as_rgb_is_gray_and_true_color_has_channels():
    gray = np.stack([VALUES[0]] * 3 + [np.full((6, 8), 255)], axis=-1)
    np.testing.assert_array_equal(from_rgb(gray).data, VALUES[0])
    color = from_rgb(np.moveaxis(VALUES, 0, -1))
    assert color.axes == ("channel",)
    np.testing.assert_array_equal(color.data, VALUES[:3])
