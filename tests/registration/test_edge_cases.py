from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

import napari_medseg as ms
from napari_medseg.registration.parameters import REFINEMENT, BfgsSchedule
from napari_medseg.registration.quality import assess_quality
from napari_medseg.samples.pair import pair
from tests.grids import LAYOUTS, create_rigid_matrix, reorient_image, scale_geometry, transform_geometry


@pytest.fixture(scope="module")
def integer_images(scans):
    return [image.with_data(np.rint(image.data)) for image in (scans.fixed, scans.moving)]


@pytest.fixture(scope="module")
def baseline_points(scans, integer_images):
    return ms.register(*integer_images).transform(scans.points)


def create_outlier_function(value):
    def add_outliers(values):
        values = values.copy()
        values.flat[np.flatnonzero(values > 500)[::900][:10]] = value
        return values

    return add_outliers


VALUES = {
    **{name: (change, 1e-9) for name, change in LAYOUTS.items()},
    "tiny": (lambda values: values * 1e-6, 0.02),
    "huge": (lambda values: values * 1e6, 0.02),
    "z-scores": (lambda values: (values - values.mean()) / values.std(), 0.02),
    "Hounsfield": (lambda values: values - 1000, 0.02),
    "beyond float32": (lambda values: values * np.float64(1e300), 0.02),
    "below float32": (lambda values: values * np.float64(1e-300), 0.02),
    "large offset": (lambda values: values + np.float64(1e12), 0.02),
    **{f"outliers of {value}": (create_outlier_function(value), 0.2) for value in (np.nan, np.inf, -500, 70_000)},
}


@pytest.mark.parametrize(("change", "tolerance"), VALUES.values(), ids=VALUES)
def test_any_values(scans, integer_images, baseline_points, change, tolerance):
    result = ms.register(*(image.with_data(change(image.data)) for image in integer_images))
    assert np.abs(result.transform(scans.points) - baseline_points).max() < tolerance
    assert np.count_nonzero(~np.isfinite(result.resampled.data)) <= 20


@pytest.mark.parametrize("factor", [1e-3, 1e-6])
def test_any_spacing(scans, integer_images, baseline_points, factor):
    transform = ms.register(*(scale_geometry(image, factor) for image in integer_images)).transform
    np.testing.assert_allclose(transform(scans.points * factor) / factor, baseline_points, atol=0.02)


@pytest.mark.parametrize(("spacing", "origin"), [(1e-25, 0), (1e25, 0), (1, 1e11)])
def test_extreme_geometry_gives_the_same_result(scans2d, spacing, origin):
    matrix = np.array([[spacing, 0, origin], [0, spacing, -origin], [0, 0, 1]])
    result = ms.register(transform_geometry(scans2d.fixed, matrix), transform_geometry(scans2d.moving, matrix))
    expected = ms.register(scans2d.fixed, scans2d.moving)
    assert result.information_after == pytest.approx(expected.information_after, abs=0.01)
    np.testing.assert_allclose(result.resampled.data, expected.resampled.data, atol=10)


def test_mixed_units(scans, integer_images, baseline_points):
    transform = ms.register(integer_images[0], integer_images[1].in_unit("um")).transform
    assert transform.unit == "mm"
    np.testing.assert_allclose(transform(scans.points), baseline_points, atol=0.02)


def test_one_image_eight_times_as_fine():
    fine, coarse = pair(512, ndim=2), pair(64, ndim=2)
    assert fine.error(ms.register(fine.fixed, coarse.moving).transform) < 0.7


def test_flipping_and_transposing_change_nothing_in_the_world(scans, integer_images, baseline_points):
    transform = ms.register(
        reorient_image(integer_images[0]), reorient_image(integer_images[1], (1, 2, 0), (1, 2))
    ).transform
    np.testing.assert_allclose(transform(scans.points), baseline_points, atol=1e-6)


def test_a_sheared_grid(scans):
    shear = np.eye(4) + 0.2 * np.eye(4, k=1) * [1, 1, 1, 0]
    fixed = ms.apply(np.eye(4), scans.fixed, like=transform_geometry(scans.fixed, shear), interpolation="cubic")
    assert scans.error(ms.register(fixed, scans.moving).transform) < 1


@pytest.mark.parametrize("key", [np.s_[None], np.s_[:, None]])
def test_one_slice_of_a_volume(scans2d, key):
    fixed = ms.Image(scans2d.fixed.data[key])
    moving = ms.Image(np.roll(scans2d.fixed.data, 5, axis=1)[key])
    np.testing.assert_allclose(ms.register(fixed, moving).transform([[0, 0, 50]]), [[0, 0, 55]], atol=0.1)


def test_three_slices(scans):
    values = scans.fixed.data[24:27]
    np.testing.assert_allclose(
        ms.register(values, np.roll(values, 2, 2)).transform([[1, 28, 20]]), [[1, 28, 22]], atol=0.2
    )


@pytest.mark.parametrize("degrees", [(0, 0, 0), (180, 0, 0), (70, -90, 40), (0, 130, -100)])
def test_any_rotation_with_no_overlap(scans, degrees):
    far = create_rigid_matrix(degrees, (500, -400, 300))
    result = ms.register(scans.fixed, transform_geometry(scans.moving, far))
    assert scans.error(ms.Linear(far).inverse() @ result.transform) < 1
    assert result.quality.ok


@pytest.mark.parametrize("slab_is_fixed", [True, False])
def test_a_thin_slab_against_a_whole_head(slab_is_fixed):
    scans = pair(96, degrees=10)
    slab = ms.Image(scans.fixed.data[44:54], scans.fixed.affine @ create_rigid_matrix(shift=(44, 0, 0)))
    result = ms.register(slab, scans.moving) if slab_is_fixed else ms.register(scans.moving, slab)
    assert scans.error(result.transform if slab_is_fixed else result.transform.inverse()) < 1.5
    assert result.quality.ok


def test_a_mask_of_five_per_cent(scans):
    distances = np.linalg.norm(np.indices(scans.fixed.shape).T - (28, 24, 18), axis=-1).T
    mask = distances < np.quantile(distances, 0.05)
    assert scans.error(ms.register(scans.fixed, scans.moving, fixed_mask=mask).transform) < 2


@pytest.mark.parametrize(
    ("content", "reason"), [("noise", "No clear"), ("unrelated", "optimum"), ("mirrored", "mirror")]
)
def test_an_unregistrable_pair_is_not_ok(scans, content, reason):
    values = np.random.default_rng(0).normal(size=scans.moving.shape)
    values = {
        "noise": values,
        "unrelated": ndimage.gaussian_filter(values, 3),
        "mirrored": scans.moving.data[..., ::-1],
    }
    quality = ms.register(scans.fixed, scans.moving.with_data(values[content])).quality
    assert not quality.ok
    assert reason in " ".join(quality.reasons)
    assert len(quality.advice) == len(quality.reasons)


def test_implausible_scaling_is_not_ok(scans2d):
    quality = ms.register(scans2d.fixed, scale_geometry(scans2d.moving, 5), model="similarity").quality
    assert any("scaling" in reason for reason in quality.reasons)


@pytest.mark.parametrize(
    ("moving", "options", "cause"),
    [
        (np.ones((20, 20)), {}, "constant"),
        (np.ones((20, 20, 20)), {}, "two 2D or two 3D"),
        (np.eye(4), {}, "8 or more"),
        (ms.Image(np.eye(20), np.diag([1e40, 1e40, 1])), {}, "another unit"),
        (1e308 * np.eye(20), {}, "rescale its intensities"),
        (np.eye(20), {"fixed_mask": np.zeros((20, 20))}, "empty mask"),
        (np.eye(20), {"fixed_landmarks": [[1, 2]]}, "same number"),
        (np.eye(20), {"initial": np.diag([1, 0, 1])}, "singular"),
        (np.eye(20), {"model": "deformable", "knot_spacing": 1e-9}, "knots"),
        (np.eye(20), {"model": "elastic"}, "choose one of"),
        (ms.Image(np.ones((3, 20, 20)), axes=["channel"]), {"channel": 3}, "3 channels"),
        (np.eye(20, dtype=np.uint8), {"fill": -1}, "fill=-1"),
    ],
)
def test_invalid_input_raises(moving, options, cause):
    with pytest.raises(ms.InputError, match=cause):
        ms.register(np.eye(20), moving, **options)


def test_swapping_images_of_different_resolution_gives_the_inverse(scans):
    thick = scans.moving.subsample((3, 1, 1))
    forward = ms.register(scans.fixed, thick).transform
    backward = ms.register(thick, scans.fixed).transform
    np.testing.assert_allclose(backward(forward(scans.points)), scans.points, atol=0.05)


def test_different_structures_with_no_unique_match_are_not_ok():
    centers = np.random.default_rng(0).random((300, 300)) < 6e-4
    distances = ndimage.distance_transform_edt(~centers)
    disks, rings = (ndimage.gaussian_filter(np.float32(mask), 1.5) for mask in (distances < 6, abs(distances - 9) < 3))
    result = ms.register(disks, rings)
    assert not result.quality.ok or np.abs(result.transform([150, 150]) - 150).max() < 1


def test_result_worse_than_its_start_is_not_ok(scans2d):
    result = ms.register(scans2d.fixed, scans2d.moving)
    assert result.quality.measures["improvement"] > 2
    quality = assess_quality({**result.quality.measures, "improvement": 0.7}, result.parameters)
    assert quality.reasons == ("The metric is worse than at the start: it fell to 70% of that value.",)


def test_unfinished_fit_warns(scans2d, monkeypatch):
    parameters = replace(REFINEMENT, final_schedule=BfgsSchedule(1, 1e-6, 0.01), max_final_drift=0)
    monkeypatch.setattr("napari_medseg.registration.optimization.refinement.REFINEMENT", parameters)
    with pytest.warns(ms.ConvergenceWarning, match="did not converge"):
        ms.register(scans2d.fixed, scans2d.moving)
