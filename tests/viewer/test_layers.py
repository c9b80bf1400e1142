"""The parts of displaying a layer that need no viewer."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

from napari_medseg.core.affines import apply_affine
from napari_medseg.viewer.layers import planes
from napari_medseg.viewer.layers.names import abbreviate_name
from napari_medseg.viewer.layers.shapes import rasterize_polygon
from tests.grids import create_rigid_matrix

SHAPE = (14, 30, 26)
INDEX_TO_WORLD = create_rigid_matrix((12, -17, 21), (3, -20, 11)) @ np.diag([2.5, -1, 1.2, 1])


@pytest.mark.parametrize("displayed_axes", [(1, 2), (0, 2), (1, 0)])
@pytest.mark.parametrize("interpolate", [False, True])
def test_a_plane_has_the_values_at_its_world_positions(displayed_axes, interpolate, monkeypatch):
    values = np.random.default_rng(0).random(SHAPE)
    point = apply_affine(INDEX_TO_WORLD, (4.3, 11.1, 9.7))
    plane = planes.SlicePlane.from_point(INDEX_TO_WORLD, SHAPE, displayed_axes, point)
    spans = [slice(0, SHAPE[axis]) for axis in plane.displayed_axes]
    pixels = np.zeros((*(span.stop for span in spans), 3))
    pixels[..., plane.displayed_axes] = np.moveaxis(np.mgrid[spans], 0, -1)
    indices = apply_affine(plane.plane_to_index, pixels)
    sliced_axis = 3 - sum(displayed_axes)
    np.testing.assert_allclose(apply_affine(INDEX_TO_WORLD, indices)[..., sliced_axis], point[sliced_axis])

    is_inside = np.all((indices >= -0.5) & (indices < np.subtract(SHAPE, 0.5)), axis=-1)
    expected = ndimage.map_coordinates(values, np.moveaxis(indices, -1, 0), order=int(interpolate), mode="nearest")
    monkeypatch.setattr(planes, "_MAX_SLAB_VOXELS", 500)  # the lazy array is read in several parts
    for array in (values, da.from_array(values, 8)):
        actual, valid_mask = plane.sample(array, *spans, interpolate=interpolate)
        np.testing.assert_array_equal(valid_mask, is_inside)
        np.testing.assert_allclose(actual, expected * is_inside, atol=1e-6)


def test_a_rotation_within_the_plane_needs_no_reslicing():
    matrix = create_rigid_matrix((25, 0, 0))
    assert planes.SlicePlane.from_point(matrix, SHAPE, (1, 2), (3, 0, 0)).depth_axis is None
    assert planes.SlicePlane.from_point(matrix, SHAPE, (0, 2), (3, 0, 0)).depth_axis == 1


def test_a_polygon_covers_the_pixel_centers_inside_it_and_on_its_outline():
    rows, columns = np.mgrid[:12, :14]
    triangle = np.array([[2.0, 1], [2, 9], [10, 1]])
    np.testing.assert_array_equal(
        rasterize_polygon(triangle, rows.shape), (rows >= 2) & (columns >= 1) & (rows + columns <= 11)
    )
    concave = np.array([[-3, -3], [-3, 20], [8.5, 20], [8.5, 9.5], [3.5, 9.5], [3.5, 4.5], [8.5, 4.5], [8.5, -3]])
    is_notch = (rows > 3.5) & (columns > 4.5) & (columns < 9.5)
    np.testing.assert_array_equal(rasterize_polygon(concave, rows.shape), (rows < 8.5) & ~is_notch)


@pytest.mark.parametrize(
    "stems",
    [
        ["patient_2024_brain_T1", "patient_2024_brain_T2"],
        ["OAS1_0001_MR1_mpr_n4_anon_111_t88", "OAS1_0002_MR1_mpr_n4_anon_111_t88"],
        ["study_sub-01_ses-pre_acq-highres_T1w", "study_sub-01_ses-post_acq-highres_T1w"],
    ],
)
def test_abbreviated_names_fit_and_stay_distinct(stems):
    names = [f"{stem} {output}" for stem in stems for output in ("corrected", "classes")] + stems
    abbreviations = [abbreviate_name(name, names, lambda text: len(text) <= 20) for name in names]
    assert len(set(abbreviations)) == len(names)
    assert max(map(len, abbreviations)) <= 20
    assert abbreviations[0].endswith("corrected")
    assert abbreviate_name("t1 classes", names, lambda text: len(text) <= 20) == "t1 classes"
