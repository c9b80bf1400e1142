import dask
import dask.array as da
import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.samples.pair import pair
from tests.counting import CountingStore
from tests.grids import CHUNKINGS, create_rigid_matrix, transform_geometry


@pytest.mark.parametrize(("size", "ndim"), [(72, 3), (160, 2)])
@pytest.mark.parametrize("model", ["translation", "rigid", "similarity", "affine", "deformable"])
def test_each_model_finds_its_motion(model, size, ndim):
    scans = pair(size, ndim=ndim, model=model, seed=2)
    result = ms.register(scans.fixed, scans.moving, model=model)
    assert scans.error(result.transform) < (0.5 if model == "deformable" else 0.2) * scans.fixed.spacing[0]
    assert result.quality.ok
    assert result.information_after > result.information_before + 0.2
    assert (result.history[0], result.history[-1]) == (result.information_before, result.information_after)
    assert result.history[-2] == pytest.approx(result.information_after, rel=0.05)
    assert len(result.history) == len(result.history_levels)
    assert result.resampled.shares_grid(scans.fixed)
    assert result.jacobian.data.min() > 0


@pytest.mark.parametrize("options", [{"metric": "normalized"}, {"bins": 16}, {"bins": 128}])
def test_other_metrics(scans, options):
    result = ms.register(scans.fixed, scans.moving, **options)
    assert scans.error(result.transform) < 1
    assert (result.information_before > 1) == ("metric" in options)
    assert result.histogram_after.shape == (options.get("bins", 57),) * 2
    assert result.metric_name == ("normalized " if "metric" in options else "") + "mutual information"


def test_the_fields_describe_the_transform():
    scans = pair(96, ndim=2, model="deformable")
    result = ms.register(scans.fixed, scans.moving, model="deformable")
    world = ms.Linear(scans.fixed.affine)(np.moveaxis(np.indices(scans.fixed.shape), 0, -1))
    mapped = result.transform(world)
    np.testing.assert_allclose(np.moveaxis(result.displacement.data, 0, -1), mapped - world, atol=1e-3)
    jacobians = np.stack([(result.transform(world + 1e-4 * axis) - mapped) / 1e-4 for axis in np.eye(2)], -1)
    np.testing.assert_allclose(result.jacobian.data, np.linalg.det(jacobians), atol=1e-3)


def test_landmarks_or_a_transform_give_the_initial_transform(scans2d):
    rotation = np.diag([-1.0, -1, 1])
    moving = transform_geometry(scans2d.moving, rotation)
    ground_truth = ms.Linear(rotation) @ scans2d.transform
    landmarks = scans2d.points[:3]
    initializations = [
        {},
        {"fixed_landmarks": landmarks, "moving_landmarks": ground_truth(landmarks) + 2},
        {"initial": rotation},
    ]
    results = [ms.register(scans2d.fixed, moving, search=False, **initialization) for initialization in initializations]
    assert [scans2d.error(ms.Linear(rotation) @ item.transform) < 0.5 for item in results] == [False, True, True]
    assert [item.quality.ok for item in results] == [False, True, True]


@pytest.mark.parametrize("side", ["fixed", "moving"])
def test_a_mask_chooses_which_of_two_motions_counts(scans2d, side):
    values = scans2d.fixed.data
    lower = np.indices(values.shape)[0] > 75
    split_image = scans2d.fixed.with_data(np.where(lower, np.roll(values, 6, axis=1), values))
    for mask, shift in ((lower, 6), (~lower, 0)):
        actual = ms.register(scans2d.fixed, split_image, model="translation", **{f"{side}_mask": mask}).transform
        assert actual.matrix[:2, 2] / split_image.spacing == pytest.approx([0, shift], abs=0.1)


def test_a_time_series(scans2d):
    image = scans2d.fixed
    shifts = [(0, 0), (3, -2), (-4, 1)]
    frames = [np.roll(image.data, shift, (0, 1)) for shift in shifts]
    series = image.with_data(np.stack([*frames, 0 * frames[0]]), axes=["time"])
    result = ms.register(series, series)
    actual = [(row["shift_y"], row["shift_x"]) for row in result.motion[:3]]
    np.testing.assert_allclose(actual, shifts * image.spacing, atol=0.1)
    assert [row["ok"] for row in result.motion] == [True, True, True, False]
    assert result.quality.reasons == ("Frame 3: The image is blank.",)
    assert np.corrcoef(result.resampled.data[2, 8:-8, 8:-8].ravel(), image.data[8:-8, 8:-8].ravel())[0, 1] > 0.999


@pytest.mark.parametrize("model", ["rigid", "deformable"])
def test_any_number_of_threads_gives_the_same_transform(scans, model):
    actual = []
    for threads in (1, 8, 8):
        with dask.config.set(num_workers=threads):
            actual.append(ms.register(scans.fixed, scans.moving, model=model).transform(scans.points))
    np.testing.assert_array_equal(actual[0], actual[1])
    np.testing.assert_array_equal(actual[1], actual[2])


@pytest.mark.parametrize("chunks", CHUNKINGS.values(), ids=CHUNKINGS)
def test_chunked_equals_whole(scans, chunks):
    in_memory = ms.register(scans.fixed, scans.moving)
    chunked = ms.register(*(item.with_data(da.from_array(item.data, chunks)) for item in (scans.fixed, scans.moving)))
    np.testing.assert_array_equal(chunked.transform.matrix, in_memory.transform.matrix)
    assert isinstance(chunked.resampled.data, da.Array)
    np.testing.assert_allclose(chunked.resampled.data, in_memory.resampled.data, atol=1e-2)


def test_a_store_is_read_once(scans):
    store = CountingStore(scans.moving.data, (16, 16, 16))
    ms.register(scans.fixed, transform_geometry(scans.moving.with_data(store), create_rigid_matrix((0, 90, 0))))
    assert set(store.reads.values()) == {1}
