"""The optimizers against plain formulas, and on problems with known optima."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.linalg import expm

from napari_medseg.core.affines import apply_affine
from napari_medseg.registration.optimization.bfgs import (
    compute_exponentials,
    create_generators,
    maximize_bfgs,
    update_inverse_hessians,
)
from napari_medseg.registration.optimization.composition import compose_update
from napari_medseg.registration.optimization.lbfgs import compute_lbfgs_direction, maximize_lbfgs
from napari_medseg.registration.parameters import BfgsSchedule
from napari_medseg.registration.transforms.invertibility import fade_to_identity, remove_folds
from napari_medseg.registration.transforms.warps import BSpline
from tests.grids import create_rigid_matrix
from tests.registration.test_metrics import MATRIX, create_objective


def create_hessian(size):
    factor = np.random.default_rng(0).normal(size=(size, size))
    return factor @ factor.T + np.eye(size)


def apply_bfgs_formula(inverse_hessian, s, y):
    projector = np.eye(len(s)) - np.outer(s, y) / (s @ y)
    return projector @ inverse_hessian @ projector.T + np.outer(s, s) / (s @ y)


def test_exponential_matches_scipy():
    matrices = np.random.default_rng(0).uniform(-0.4, 0.4, (5, 4, 4))
    np.testing.assert_allclose(compute_exponentials(matrices), expm(matrices), atol=1e-4)


def test_bfgs_update_matches_formula():
    step = np.random.default_rng(1).normal(size=6)
    difference = create_hessian(6) @ step
    actual = update_inverse_hessians(np.eye(6)[None], step[None], difference[None], is_first=False)[0]
    np.testing.assert_allclose(actual, apply_bfgs_formula(np.eye(6), step, difference), atol=1e-12)
    np.testing.assert_allclose(actual @ difference, step)


def test_bfgs_finds_optimum_from_each_initial_matrix_and_stays_rigid():
    objective = create_objective(False)
    initial = np.stack([MATRIX, create_rigid_matrix((-2, 0, 1), (0.5, 0.5, -0.5))])
    generators = create_generators("rigid", False)
    results = maximize_bfgs(objective, initial, generators, BfgsSchedule(40, 1e-3))
    assert results.converged.all()
    assert objective.compute_distances(results.matrices, np.eye(4)).max() < 0.1
    assert objective.compute_distances(results.matrices[1:], results.matrices[0]) < 0.01
    linear = results.matrices[:, :3, :3]
    np.testing.assert_allclose(linear @ linear.mT, [np.eye(3)] * 2, atol=1e-6)
    assert not maximize_bfgs(objective, initial, generators, BfgsSchedule(2, 1e-3)).converged.any()


def test_lbfgs_direction_matches_dense_bfgs():
    hessian = create_hessian(8)
    *steps, gradient = np.random.default_rng(1).normal(size=(4, 8))
    memory = [(step, hessian @ step, step @ hessian @ step) for step in steps]
    _, difference, curvature = memory[-1]
    inverse_hessian = np.eye(8) * curvature / (difference @ difference)
    for step, difference, _ in memory:
        inverse_hessian = apply_bfgs_formula(inverse_hessian, step, difference)
    np.testing.assert_allclose(compute_lbfgs_direction(gradient, memory, np.copy), inverse_hessian @ gradient)


def test_lbfgs_maximizes_quadratic():
    hessian = create_hessian(8)
    optimum = np.linspace(-1, 1, 8)

    def evaluate(x):
        return 100 - (x - optimum) @ hessian @ (x - optimum) / 2, hessian @ (optimum - x)

    iterates, values = zip(*maximize_lbfgs(evaluate, np.zeros(8), np.copy, 0.05, 100), strict=True)
    np.testing.assert_allclose(iterates[-1], optimum, atol=0.01)
    assert (np.diff(values) > 0).all()


def test_dense_update_is_composed_with_field():
    rng = np.random.default_rng(0)
    field, offset, previous = rng.normal(0, 0.3, (3, 3, 5, 6, 7)).astype(np.float32)
    gradient = rng.uniform([-1, -1, -1, 0], 1, (7, 6, 5, 4)).T.astype(np.float32, order="C")
    step = 0.5 * previous + 0.8 * gradient[:3] / (gradient[3] + 2)
    step *= np.minimum(1, 0.25 / np.linalg.norm(step, axis=0))
    indices = np.indices(field.shape[1:]) + step
    expected = step + offset + [ndimage.map_coordinates(u, indices, order=1, mode="nearest") for u in field]
    actual = np.empty_like(field)
    compose_update(0, 5, field, gradient, np.float32([0.8, 2, 0.5, 0.25]), offset, previous, actual)
    np.testing.assert_allclose(previous, step, atol=1e-6)
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_folds_are_removed_locally():
    coefficients = np.full((3, 16, 16, 16), 0.3)
    coefficients[2, 7:9, 7:9, 7] = 3
    faded, padding = fade_to_identity(coefficients)
    affine = create_rigid_matrix(shift=-padding)
    points = apply_affine(affine, np.random.default_rng(0).uniform(0, faded.shape[1], (50_000, 3)))

    def compute_min_jacobian():
        spline = BSpline(faded, affine)
        return np.linalg.det(np.stack([spline(points + 1e-4 * e) - spline(points) for e in np.eye(3)], -1) / 1e-4).min()

    assert compute_min_jacobian() < 0
    assert remove_folds(faded)
    assert compute_min_jacobian() > 0
    assert BSpline(faded, affine)([2, 2, 2]) == pytest.approx([2.3] * 3)
