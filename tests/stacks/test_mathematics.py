"""The tuned code against dense linear algebra and SciPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.cluster.hierarchy import fcluster, is_valid_linkage, linkage

import napari_medseg as ms
from napari_medseg.samples.particles import particles
from napari_medseg.samples.scores import compute_adjusted_rand_index
from napari_medseg.stacks.clustering import hierarchy, ward
from napari_medseg.stacks.preprocessing.ctf import compute_ctf
from napari_medseg.stacks.star_table import read_ctf_parameters


def create_low_rank_stack(count, shape, seed=0):
    rng = np.random.default_rng(seed)
    mixed = np.tensordot(rng.normal(size=(count, 5)) * [9, 7, 5, 3, 2], rng.normal(size=(5, *shape)), 1)
    return np.float32(mixed + rng.normal(size=mixed.shape))


@pytest.mark.parametrize(("count", "shape"), [(60, (20, 24)), (900, (12, 13)), (1200, (36, 36)), (80, (6, 7, 8))])
def test_eigenimages_are_those_of_a_dense_svd(count, shape):
    stack = create_low_rank_stack(count, shape)
    result = ms.classify(stack, classes=3)
    centered = (stack - stack.mean(axis=0, dtype=float)).reshape(count, -1)
    _, singular_values, axes = np.linalg.svd(centered, full_matrices=False)
    actual = result.eigenimages.data.reshape(-1, centered.shape[1])[:5]
    assert result.components == (0, 1, 2, 3, 4)
    np.testing.assert_allclose(np.abs(actual @ axes[:5].T), np.eye(5), atol=1e-4)
    np.testing.assert_allclose(result.eigenvalues[:5], singular_values[:5] ** 2 / (count - 1), rtol=1e-4)
    np.testing.assert_allclose(result.coordinates[:, :5], centered @ actual.T, atol=1e-2)


@given(st.integers(2, 1500), st.integers(1, 20), st.integers(0, 99))
def test_the_tree_equals_scipy_linkage(count, axes, seed):
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(count, axes)) + 4 * rng.integers(3, size=(count, 1))
    np.testing.assert_allclose(ward.compute_ward_linkage(points, np.ones(count)), linkage(points, "ward"), atol=1e-9)


def test_weighted_leaves_equal_repeated_points():
    rng = np.random.default_rng(0)
    points, sizes = rng.normal(size=(40, 3)), rng.integers(1, 5, 40)
    expected = linkage(points.repeat(sizes, axis=0), "ward")[-39:, 2]
    np.testing.assert_allclose(ward.compute_ward_linkage(points, sizes)[:, 2], expected)


def test_cuts_and_their_variances():
    result = ms.classify(create_low_rank_stack(500, (10, 10)), classes=2)
    points = result.coordinates[:, result.components].astype(float)
    np.testing.assert_allclose(result.linkage, linkage(points, "ward"), rtol=1e-6)

    def compute_within_variance(labels):
        return sum(points[labels == k].var(axis=0).sum() * np.mean(labels == k) for k in np.unique(labels))

    for classes in (2, 7, 30):
        unrefined, refined = result.cut(classes, refine=False), result.cut(classes)
        assert compute_adjusted_rand_index(unrefined.labels, fcluster(result.linkage, classes, "maxclust")) == 1
        assert result.variance_within[classes - 1] == pytest.approx(compute_within_variance(unrefined.labels), rel=1e-5)
        assert compute_within_variance(refined.labels) < compute_within_variance(unrefined.labels)
        assert (np.diff(refined.sizes) <= 0).all()
    np.testing.assert_allclose(result.variance_within + result.variance_between, points.var(axis=0).sum(), rtol=1e-5)


def test_a_large_stack_is_preclustered(monkeypatch):
    stack = particles(3000, box=24, random_poses=False)
    assert not ms.classify(stack.image, classes=6).preclustered
    monkeypatch.setattr(hierarchy, "MAX_LEAF_COUNT", 1000)
    monkeypatch.setattr(hierarchy, "PRECLUSTER_COUNT", 256)
    result = ms.classify(stack.image, classes=6)
    assert result.preclustered
    assert is_valid_linkage(result.linkage)
    assert compute_adjusted_rand_index(result.labels, stack.labels) > 0.97


def test_the_ctf_follows_its_formula():
    stack = particles(3, box=16, ctf=True).image
    rows = stack.table["particles"].assign(rlnPhaseShift=[0.0, 40, 90])
    y, x = np.meshgrid(np.fft.fftfreq(16), np.fft.rfftfreq(16), indexing="ij")
    actual = compute_ctf(read_ctf_parameters(stack.replace(table=stack.table | {"particles": rows})), y, x)
    k2, wavelength = (x**2 + y**2) / 20**2, 0.0196875
    for row, values in zip(rows.itertuples(), actual, strict=True):
        off_axis = np.arctan2(y, x) - np.radians(row.rlnDefocusAngle)
        defocus = row.rlnDefocusU * np.cos(off_axis) ** 2 + row.rlnDefocusV * np.sin(off_axis) ** 2
        phase = np.pi * wavelength * k2 * (defocus - 2.7e7 * wavelength**2 * k2 / 2) + np.radians(row.rlnPhaseShift)
        np.testing.assert_allclose(values, np.sqrt(0.99) * np.sin(phase) + 0.1 * np.cos(phase), atol=1e-4)
