"""The kernels of the alignment and of the mixture, against plain formulas."""

import numpy as np
import pytest
from scipy import ndimage

from napari_medseg.pipelines.alignment.likelihood import evaluate_likelihood
from napari_medseg.pipelines.atlas.head_model import PriorGrid
from napari_medseg.tissue.mixture.fields import GridField
from napari_medseg.tissue.mixture.model import compute_intensity_costs
from napari_medseg.tissue.mixture.parameters import MIXTURE


def interpolate_components(values, points):
    components = np.moveaxis(values, -1, 0).astype(float)
    return np.array([ndimage.map_coordinates(component, points, order=1, mode="nearest") for component in components])


def test_likelihood_and_its_gradient():
    rng = np.random.default_rng(0)
    priors = rng.random((6, 7, 8, 4), np.float32) + np.float32(0.1)
    points = rng.integers(0, 5, (3, 50)) + rng.uniform(0.1, 0.9, (3, 50))
    likelihoods = rng.random((50, 4), np.float32)

    def compute_joint(points):
        return interpolate_components(priors, points).T * likelihoods

    actual = evaluate_likelihood(PriorGrid(priors, np.eye(4)), points, likelihoods)
    densities = compute_joint(points).sum(axis=1)
    assert actual.log_likelihood == pytest.approx(np.log(densities).sum(), abs=1e-3)
    np.testing.assert_allclose(actual.posteriors, compute_joint(points) / densities[:, None], atol=1e-5)
    differences = [np.log(compute_joint(points + 1e-6 * axis[:, None]).sum(axis=1) / densities) for axis in np.eye(3)]
    np.testing.assert_allclose(actual.gradients, np.array(differences) / 1e-6, atol=1e-4)


def test_field_interpolation():
    rng = np.random.default_rng(0)
    values = rng.random((4, 5, 6, 2), np.float32)
    matrix = np.vstack([rng.normal(0, 0.4, (3, 4)), [0, 0, 0, 1]])
    indices = rng.integers(0, 12, (3, 200))
    expected = interpolate_components(values, matrix[:3, :3] @ indices + matrix[:3, 3:])
    np.testing.assert_allclose(GridField(values, matrix).interpolate(indices), expected, atol=1e-5)


def test_intensity_costs():
    rng = np.random.default_rng(0)
    intensities, means, variances = rng.random((2, 100)), rng.random((3, 2, 100)), np.array([0.03, 0.01, 0.02])
    distances = np.square(intensities - means).sum(axis=1)
    squared_gaps = np.sort(np.square(means[:, None] - means).sum(axis=2), axis=1)[:, 1]
    noise_variances = np.minimum(variances[:, None], variances[distances.argmin(axis=0)])
    expected = (distances - distances.min(axis=0)) / (
        2 * (MIXTURE.partial_volume_std**2 * squared_gaps + noise_variances)
    )
    np.testing.assert_allclose(
        compute_intensity_costs(intensities, means.reshape(6, -1), variances), expected, atol=1e-4
    )
