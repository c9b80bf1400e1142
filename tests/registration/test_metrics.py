"""The metric kernels against their formulas, and each gradient against finite differences."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage
from scipy.interpolate import BSpline
from scipy.stats import entropy

import napari_medseg as ms
from napari_medseg.registration.metrics.bspline_information import LocalMutualInformation
from napari_medseg.registration.metrics.correlation_kernels import smooth_channels
from napari_medseg.registration.metrics.dense_metric import DenseMetric
from napari_medseg.registration.metrics.mutual_information import compute_bin_indices
from napari_medseg.registration.metrics.objective import Objective, interpolate_level
from napari_medseg.registration.optimization.bspline import create_control_grid
from napari_medseg.registration.parameters import DENSE
from napari_medseg.registration.preprocessing.image_pair import NormalizedImagePair
from napari_medseg.registration.preprocessing.inputs import preprocess_image
from napari_medseg.registration.preprocessing.pyramid import PyramidLevel
from tests.grids import create_rigid_matrix

BIN_COUNT = 16
MATRIX = create_rigid_matrix((1, 2, -1), (0.3, -0.4, 0.2))


def create_texture(shape):
    return np.sin(12 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 3))


def create_objective(is_normalized):
    texture = create_texture((30, 32, 34))
    sampled, interpolated = (
        PyramidLevel(np.float32(values), np.eye(4)) for values in (texture**2, 0.5 + 0.49 * texture)
    )
    points = np.random.default_rng(1).uniform(6, 24, (3, 5000)).astype(np.float32)
    samples = interpolate_level(sampled, points)
    bin_indices = compute_bin_indices(samples[0], BIN_COUNT)
    return Objective(points, bin_indices, samples[1:], interpolated, 1.0, BIN_COUNT, is_normalized)


def create_self_pair(image):
    pyramid = preprocess_image(image, None, "image").pyramid
    return NormalizedImagePair(pyramid, pyramid)


def assert_gradient(function, parameters, step_size, tolerance):
    gradient = function(parameters)[1]
    noise = np.random.default_rng(0).normal(size=parameters.shape) * (gradient != 0)
    for direction in (gradient, gradient + noise * gradient.std()):
        step = step_size * direction / np.abs(direction).max()
        difference = (function(parameters + step)[0] - function(parameters - step)[0]) / 2
        assert np.vdot(gradient, step) == pytest.approx(difference, rel=tolerance)
        assert difference > 0


@pytest.mark.parametrize("is_normalized", [False, True])
def test_mutual_information_matches_parzen_histogram(is_normalized):
    objective = create_objective(is_normalized)
    indices = MATRIX[:3, :3] @ objective.points + MATRIX[:3, 3:]
    values = ndimage.map_coordinates(objective.interpolated_level.volume, indices, order=1)
    window = BSpline.basis_element(np.arange(-2, 3), extrapolate=False)
    weights = np.nan_to_num(window(BIN_COUNT * values[:, None] - np.arange(-1, BIN_COUNT + 2)))
    histogram = np.eye(BIN_COUNT)[objective.bin_indices].T @ weights
    marginal = entropy(histogram.sum(axis=0)) + entropy(histogram.sum(axis=1))
    joint = entropy(histogram.ravel())
    expected = marginal / joint if is_normalized else marginal - joint
    assert objective(MATRIX[None])[0][0] == pytest.approx(expected, 1e-4)


@pytest.mark.parametrize("is_normalized", [False, True])
def test_matrix_gradient(is_normalized):
    objective = create_objective(is_normalized)
    assert_gradient(lambda matrix: [output[0] for output in objective(matrix[None])], MATRIX, 1e-4, 0.01)


@pytest.mark.parametrize(
    ("term", "amplitude"), [("metric", 0.01), ("compute_bending_energy", 0.01), ("compute_jacobian_penalty", 0.3)]
)
def test_bspline_gradients(scans2d, term, amplitude):
    pair = create_self_pair(scans2d.fixed)
    grid = create_control_grid(pair, 20)
    function = LocalMutualInformation(pair, np.eye(4), grid, 0.04, 2**14) if term == "metric" else getattr(grid, term)
    coefficients = np.random.default_rng(1).normal(0, amplitude, (3, *grid.shape))
    coefficients[0] = 0
    assert_gradient(function, coefficients, 3e-4, 0.03)


def test_channel_smoothing_matches_scipy():
    channels = np.random.default_rng(0).normal(size=(2, 5, 6, 7)).astype(np.float32)
    weights = np.float32([0.25, 0.1, -0.07])
    expected = channels
    for axis, weight in enumerate(weights, 1):
        expected = ndimage.convolve1d(expected, [weight, 1 - 2 * weight, weight], axis, mode="nearest")
    actual = np.empty_like(channels)
    smooth_channels(0, 2, channels, weights, actual)
    smooth_channels(2, 5, channels, weights, actual)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_local_correlation_and_its_gradient_match_formula():
    pair = create_self_pair(ms.Image(create_texture((24, 26, 28))))
    metric = DenseMetric(pair, np.eye(4), create_control_grid(pair, None), pair.finest_resolution)
    field = np.float32(ndimage.gaussian_filter(np.random.default_rng(1).normal(0, 6, (3, *metric.shape)), (0, 2, 2, 2)))
    gradient = np.empty((4, *metric.shape), np.float32)
    metric.compute_gradient(field, replace(DENSE.stiff, window_passes=1, noise_floor=0.01), True, gradient)

    node_indices = (np.indices(metric._fixed.shape) - 0.5) / 2
    points = node_indices + [ndimage.map_coordinates(u, node_indices, order=1, mode="nearest") for u in field]
    indices = np.tensordot(metric._node_to_moving, [*points, np.ones_like(points[0])], 1)
    warped = ndimage.map_coordinates(metric._moving, indices, order=1, mode="nearest")
    interior = np.s_[3:-3, 3:-3, 3:-3]
    np.testing.assert_allclose(metric._warped[interior], warped[interior], atol=1e-4)

    def compute_window_means(values):
        cells = values.reshape(metric.shape[0], 2, metric.shape[1], 2, metric.shape[2], 2).mean(axis=(1, 3, 5))
        return ndimage.convolve(cells, np.einsum("i,j,k", *[[0.25, 0.5, 0.25]] * 3))

    def compute_correlation(moving):
        fixed = np.nan_to_num(metric._fixed).astype(float)
        f, m, ff, mm, fm = map(compute_window_means, (fixed, moving, fixed**2, moving**2, fixed * moving))
        return (fm - f * m) / np.sqrt((ff - f * f + 1e-4) * (mm - m * m + 1e-4))

    np.testing.assert_allclose(metric._correlation[interior], compute_correlation(warped)[interior], atol=2e-3)
    cell = np.zeros(warped.shape)
    cell[12:14, 12:14, 14:16] = 1e-4
    for axis in range(3):
        change = cell * 2 * np.gradient(warped, axis=axis)
        values = [compute_correlation(warped + sign * change) for sign in (1, -1)]
        after, before = (r.sum() for r in values)
        assert gradient[axis, 6, 6, 7] == pytest.approx(8 * (after - before) / 2e-4, rel=0.02, abs=0.01)
