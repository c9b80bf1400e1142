import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import napari_medseg as ms
from tests.counting import CountingStore
from tests.grids import create_noise_image, create_rigid_matrix

ROTATION = ms.Linear(create_rigid_matrix((25, -15, 30), (4, -3, 2)))


def create_spline(ndim, seed=0):
    vectors = np.random.default_rng(seed).normal(0, 1.5, (ndim, *[3] * ndim))
    control_grid = np.diag([12.0] * ndim + [1])
    control_grid[:-1, -1] = -30
    return ms.BSpline(np.pad(vectors, [(0, 0)] + [(3, 3)] * ndim), control_grid)


@given(st.integers(2, 3), st.integers(0, 99), st.booleans())
def test_a_transform_and_its_inverse_cancel(ndim, seed, has_spline):
    rng = np.random.default_rng(seed)
    matrix = np.eye(ndim + 1)
    matrix[:-1] += rng.uniform(-0.3, 0.3, (ndim, ndim + 1))
    transform = ms.Linear(matrix) @ create_spline(ndim, seed) if has_spline else ms.Linear(matrix)
    points = rng.uniform(0, 40, (200, ndim))
    np.testing.assert_allclose((transform.inverse() @ transform)(points), points, atol=1e-4 if has_spline else 1e-9)


def test_composing_applies_the_right_one_first():
    points = np.random.default_rng(0).uniform(0, 40, (20, 3))
    np.testing.assert_allclose((ROTATION @ create_spline(3))(points), ROTATION(create_spline(3)(points)))


@pytest.mark.parametrize(("interpolation", "order"), [("nearest", 0), ("linear", 1), ("cubic", 3)])
@pytest.mark.parametrize(
    "transform",
    [ROTATION, ROTATION @ create_spline(3), create_spline(3) @ ROTATION],
    ids=["rotation", "spline first", "spline last"],
)
def test_resampling_matches_scipy_in_memory_and_chunked(transform, interpolation, order, monkeypatch):
    image = create_noise_image((30, 34, 38))
    indices = transform(np.moveaxis(np.indices(image.shape), 0, -1))
    inside_mask = ((indices > 0) & (indices < np.subtract(image.shape, 1))).all(axis=-1)
    expected = ndimage.map_coordinates(image.data, indices[inside_mask].T, order=order, mode="mirror")
    in_memory = ms.apply(transform, image, like=image, interpolation=interpolation).data
    np.testing.assert_allclose(in_memory[inside_mask], expected, atol=2e-3)
    monkeypatch.setattr("napari_medseg.registration.resampling.blocks._BLOCK_SIDES", {3: 11})
    chunked = ms.apply(transform, da.from_array(image.data, 9), like=image, interpolation=interpolation)
    np.testing.assert_allclose(chunked.data, in_memory, atol=1e-3)


def test_a_region_reads_only_its_input_region():
    store = CountingStore(np.zeros((96, 96, 96), np.float32), (12, 12, 12))
    np.asarray(ms.apply(ROTATION, store, like=store, interpolation="linear").data[40:44, 40:44, 40:44])
    assert 0 < len(store.reads) <= 8


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_labels_keep_their_ids_and_type(dtype):
    ids = np.array([0, 2**24 + 1, np.iinfo(dtype).max - 1], dtype)
    actual = ms.apply(ROTATION, ids[np.indices((20, 20, 20)).sum(axis=0) // 6 % 3], like=np.zeros((20, 20, 20))).data
    assert actual.dtype == dtype
    np.testing.assert_array_equal(np.unique(actual), ids)


def test_cubic_overshoot_does_not_wrap_around():
    step = np.repeat(np.uint16([[0, 65535]]), 10, axis=1).repeat(8, axis=0)
    actual = ms.apply([[1, 0, 0], [0, 1, 0.4], [0, 0, 1]], step, like=step, interpolation="cubic").data
    assert actual[:, :9].max() < 3000
    assert actual[:, 10:].min() > 62_000


@pytest.mark.parametrize("interpolation", ["nearest", "linear", "cubic"])
def test_a_tilted_slice_reads_only_the_chunks_that_it_crosses(interpolation, monkeypatch):
    monkeypatch.setattr("napari_medseg.registration.resampling.sparse_reading._MAX_CHUNK_SIDE", 16)
    values = create_noise_image((96, 96, 96)).data
    store = CountingStore(values, (16, 16, 16))
    transform = ms.Linear(create_rigid_matrix((0, 25, 25), (10, -5, 20))) @ create_spline(3)
    options = {"like": values, "interpolation": interpolation, "fill": 0}
    actual = np.asarray(ms.apply(transform, store, **options).data[40])
    np.testing.assert_allclose(actual, ms.apply(transform, values, **options).data[40], atol=1e-3)
    assert actual.any()
    assert interpolation == "cubic" or len(store.reads) < 6**3 / 2
