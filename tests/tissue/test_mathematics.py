"""The tuned code abias_valuest the formulas, written out in plain NumPy."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.interpolate import NdBSpline

import napari_medseg as ms
from napari_medseg.tissue.bias.field import BSplineBiasField, Knots
from napari_medseg.tissue.bias.least_squares import WeightedSamples, evaluate_bias
from napari_medseg.tissue.sampling.neighbors import Neighborhood


@pytest.mark.parametrize(("alpha", "fuzziness", "width"), [(0, 2, 3), (1.5, 2, 3), (0.7, 1.6, 5)])
def test_memberships_follow_from_the_objective(scan, alpha, fuzziness, width):
    result = ms.segment(scan.image, mask=scan.mask, smoothing=alpha, fuzziness=fuzziness, neighborhood=width)
    mask, y, b = scan.mask.data > 0, scan.image.data.astype(float), result.bias.data
    weights = Neighborhood.from_grid(scan.image.spacing, y.shape, width).weights.astype(float)

    def average_neighbors(values):
        sums, counts = (ndimage.correlate(array * mask, weights, mode="constant") for array in (values, 1.0))
        return sums / np.maximum(counts, 1e-20)

    first, second = average_neighbors(y), average_neighbors(y**2)
    terms = np.array([(y - b * c) ** 2 + alpha * (second - 2 * b * c * first + (b * c) ** 2) for c in result.centers])
    inverse_terms = terms[:, mask] ** (-1 / (fuzziness - 1))
    np.testing.assert_allclose(result.memberships.data[:, mask], inverse_terms / inverse_terms.sum(axis=0), atol=2e-3)
    assert np.mean(result.labels.data[mask] == inverse_terms.argmax(axis=0) + 1) > 0.9999


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_the_objective_of_the_classes_never_rises(scan, classes):
    objective = ms.segment(scan.image, mask=scan.mask, classes=classes, smoothing=1).objective
    assert objective[-1] < objective[0]
    assert (np.diff(objective) <= 1e-6 * objective[0]).all()


def test_the_objective_of_the_field_never_rises_while_the_weights_are_fixed(scan, monkeypatch):
    take_step = WeightedSamples.take_step
    costs = []

    def compute_cost(voxels, coefficients, prior):
        b, y, w = evaluate_bias(voxels.sample, voxels.basis, coefficients).astype(float), voxels.values, voxels.weights
        total = 0.0
        for cluster in np.unique(voxels.clusters):
            is_member = voxels.clusters == cluster
            center = np.sum((w * b * y)[is_member]) / np.sum((w * b * b)[is_member])
            total += np.sum((w * (y - b * center) ** 2)[is_member])
        return (
            total / np.sum(w * y**2) + coefficients[1:] @ prior.compute_penalty_matrix(voxels.basis) @ coefficients[1:]
        )

    def record_step(voxels, coefficients, bias_values, equations, prior):
        step = take_step(voxels, coefficients, bias_values, equations, prior)
        costs.append((compute_cost(voxels, coefficients, prior), compute_cost(voxels, step[0], prior), step[2]))
        return step

    monkeypatch.setattr(WeightedSamples, "take_step", record_step)
    ms.segment(scan.image, mask=scan.mask)
    before, after, reported = np.transpose(costs)
    assert after[0] < before[0]
    assert (after <= before * (1 + 1e-4)).all()
    np.testing.assert_allclose(reported, after, rtol=1e-3)


def test_the_field_is_the_exponential_of_a_cubic_spline():
    shape, span_counts = (9, 14, 11), (2, 4, 3)
    coefficients = np.random.default_rng(0).normal(0, 0.3, np.add(span_counts, 3))
    knots = tuple(Knots.from_slice(slice(0, length), count) for length, count in zip(shape, span_counts, strict=True))
    spline = NdBSpline(tuple(np.arange(-3.0, count + 4) for count in span_counts), coefficients, 3)
    expected = np.exp(spline((np.moveaxis(np.indices(shape), 0, -1) + 0.5) * span_counts / shape))
    np.testing.assert_allclose(
        BSplineBiasField(knots, coefficients, (-9, 9)).evaluate(tuple(slice(0, n) for n in shape)), expected, 1e-5
    )


def test_thick_slices_are_not_neighbors():
    assert Neighborhood.from_grid(np.array([1.0, 1, 1]), (9, 9, 9), 3).radius == (1, 1, 1)
    assert Neighborhood.from_grid(np.array([5.0, 1, 1]), (9, 9, 9), 3).radius == (0, 1, 1)
