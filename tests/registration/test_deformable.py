"""The dense stage, its choice of regularization, and what is derived from its result."""

from functools import cache

import dask
import numpy as np
import pytest
import SimpleITK as sitk

import napari_medseg as ms
from napari_medseg.samples.pair import pair
from tests.registration.scenes import add_noise, generate_texture

SHAPES = {2: (180, 200), 3: (56, 60, 64)}


@cache
def create_subjects(ndim, contrast="same"):
    """Two textured bodies that differ by a deformation finer than the default B-spline, and points inside."""
    shape = SHAPES[ndim]
    radius = np.linalg.norm(np.indices(shape).T / np.array(shape) * 2 - 1, axis=-1).T
    anatomy = (radius < 0.85) * (1.5 + np.tanh(generate_texture(shape, 1.5)))
    vectors = np.random.default_rng(1).normal(0, 1.6, (ndim, *(np.array(shape) // 6 + 4)))
    affine = np.diag([6.0] * ndim + [1])
    affine[:-1, -1] = -9
    ground_truth = ms.BSpline(vectors, affine)
    fixed = ms.apply(ground_truth, anatomy, like=anatomy, interpolation="cubic").data
    moving = anatomy if contrast == "same" else np.interp(anatomy, [0, 0.5, 2.5], [0, 2.5, 0.8])
    images = [ms.Image(add_noise(values, 0.02, seed), unit="mm") for seed, values in enumerate((fixed, moving))]
    return *images, ground_truth, np.argwhere(radius < 0.7)[::7]


@cache
def register_subjects(ndim, contrast="same", **options):
    return ms.register(*create_subjects(ndim, contrast)[:2], model="deformable", **options)


def measure_error(ndim, contrast="same", **options):
    *_, ground_truth, points = create_subjects(ndim, contrast)
    transform = register_subjects(ndim, contrast, **options).transform
    return np.linalg.norm(transform(points) - ground_truth(points), axis=1).mean()


@pytest.mark.parametrize(("ndim", "contrast"), [(2, "same"), (2, "inverted"), (3, "same")])
def test_dense_stage_recovers_fine_deformation_without_folds(ndim, contrast):
    result = register_subjects(ndim, contrast)
    assert measure_error(ndim, contrast) < 0.6 * measure_error(ndim, contrast, knot_spacing=12)
    assert result.jacobian.data.min() > 0
    assert result.quality.ok
    assert result.history[-2] == pytest.approx(result.information_after, rel=0.1)


def test_rescan_keeps_the_coarse_spline():
    scans = pair(160, ndim=2, model="deformable")
    deformation = ms.register(scans.fixed, scans.moving, model="deformable").deformation
    assert np.linalg.norm(deformation.affine[:2, 0]) > 4 * scans.fixed.spacing[0]


@pytest.mark.parametrize(("size", "model"), [(32, "rigid"), (40, "deformable"), (56, "rigid")])
def test_coarse_images_of_different_contrast_are_not_correlated(size, model):
    scans = pair(size, model=model)
    result = ms.register(scans.fixed, scans.moving, model="deformable")
    assert scans.error(result.transform) < 0.4 * scans.fixed.spacing[0]


def test_smoothness_stiffens_the_result():
    spreads = [register_subjects(2, **options).jacobian.data.std() for options in ({}, {"smoothness": 300})]
    assert spreads[1] < 0.5 * spreads[0]


def test_dense_result_does_not_depend_on_threads():
    with dask.config.set(num_workers=5):
        threaded = ms.register(*create_subjects(3)[:2], model="deformable")
    with dask.config.set(num_workers=1):
        serial = ms.register(*create_subjects(3)[:2], model="deformable")
    np.testing.assert_array_equal(threaded.deformation.vectors, serial.deformation.vectors)


@pytest.mark.parametrize("ndim", [2, 3])
def test_inverse_is_exact_and_its_file_is_close(ndim, tmp_path):
    transform = register_subjects(ndim).transform
    points = np.random.default_rng(0).uniform(-10, 10 + np.array(SHAPES[ndim]), (5000, ndim))
    np.testing.assert_allclose(transform.inverse()(transform(points)), points, atol=1e-3)
    if ndim == 2:
        ms.write_transform(tmp_path / "inverse.h5", transform.inverse())
        np.testing.assert_allclose(ms.read_transform(tmp_path / "inverse.h5")(transform(points)), points, atol=0.02)


def test_simpleitk_reproduces_the_resampled_image(tmp_path):
    result = register_subjects(3)
    path = tmp_path / "transform.tfm"
    ms.write_transform(path, result.transform)
    moving = sitk.GetImageFromArray(result.moving.data)
    expected = sitk.GetArrayFromImage(sitk.Resample(moving, moving, sitk.ReadTransform(str(path))))
    np.testing.assert_allclose(result.resampled.data, expected, atol=1e-3)
    assert path.stat().st_size < 8 * result.deformation.vectors.size


def test_mismatch_map_shows_a_lesion():
    fixed, moving, _, _ = create_subjects(2)
    values = moving.data.copy()
    values[70:100, 80:110] = 1.5 + np.tanh(generate_texture((30, 30), 1.0, seed=7))
    mismatch = ms.register(fixed, moving.with_data(values), model="deformable").mismatch
    assert mismatch.shares_grid(fixed)
    assert mismatch.data[75:95, 85:105].mean() > 0.4
    assert mismatch.data[115:140, 70:130].mean() < 0.15
