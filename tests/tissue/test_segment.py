import dask
import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.transform import downscale_local_mean

import napari_medseg as ms
from napari_medseg.core.affines import create_binning_affine
from napari_medseg.samples.head import head
from napari_medseg.samples.scores import compute_dice, compute_field_error
from napari_medseg.tissue.parameters import SamplingSchedule
from tests.counting import CountingStore
from tests.grids import CHUNKINGS


@pytest.mark.parametrize("shading", [0, 0.4, 1.4])
@pytest.mark.parametrize(("size", "ndim"), [(128, 3), (256, 2)])
def test_one_default_serves_any_bias_field(size, ndim, shading):
    scan = head(size, ndim=ndim, shading=shading, seed=3)
    result = ms.segment(scan.image, mask=scan.mask)
    assert compute_field_error(result.bias, scan) < 0.01
    assert compute_dice(result.labels, scan.labels) > 0.93
    assert result.converged
    assert (np.diff(result.centers) > 0).all()


def test_the_images_agree_with_each_other(scan):
    result, inside = ms.segment(scan.image, mask=scan.mask), scan.mask.data > 0
    np.testing.assert_allclose(result.corrected.data * result.bias.data, scan.image.data, rtol=1e-5)
    np.testing.assert_array_equal(result.labels.data > 0, inside)
    np.testing.assert_allclose(result.quantized.data, np.r_[0, result.centers][result.labels.data], rtol=1e-6)
    for row, memberships in zip(result.volumes, result.memberships.data, strict=True):
        values = result.corrected.data[result.labels.data == row["class"]]
        actual = [row[key] for key in ("volume", "fuzzy_volume", "mean", "std")]
        expected = [values.size * 3.5**3, memberships.sum() * 3.5**3, values.mean(), values.std()]
        assert actual == pytest.approx(expected, rel=1e-4)
        assert row["unit"] == "mm^3"


def test_the_foreground_is_the_whole_head(scan):
    labels = ms.segment(scan.image).labels.data
    assert (labels[scan.mask.data > 0] > 0).mean() > 0.999
    assert not labels[:4, :4, :4].any()


def test_tissue_that_is_dark_beside_fat_stays_in_the_foreground(scan):
    values = scan.image.data
    labels = ms.segment(np.where((values > 900) & (scan.mask.data == 0), 5 * values, values)[12:-12]).labels.data
    assert (labels[scan.mask.data[12:-12] > 0] > 0).mean() > 0.99


def test_a_stripped_brain_keeps_its_fluid(scan):
    np.testing.assert_array_equal(ms.segment(scan.image.data * scan.mask.data).labels.data > 0, scan.mask.data > 0)


def test_two_channels_beat_either():
    t1, t2 = (head(256, ndim=2, contrast=name, noise=0.16, seed=seed) for seed, name in enumerate(["t1", "t2"]))
    both = ms.segment([t1.image, t2.image], mask=t1.mask)
    alone = [compute_dice(ms.segment(one.image, mask=one.mask).labels, one.labels) for one in (t1, t2)]
    assert compute_dice(both.labels, t1.labels) > max(alone) + 0.01
    assert both.centers.shape == (3, 2)
    assert max(compute_field_error(both.bias.frame(0), t1), compute_field_error(both.bias.frame(1), t2)) < 0.04


def test_classes_keep_their_numbers_when_their_order_changes_in_time():
    frames = [head(160, ndim=2, contrast=name, seed=seed) for seed, name in enumerate(["t1", "t1", "t2"])]
    series = ms.Image(np.stack([one.image.data for one in frames]), frames[0].image.affine)
    result = ms.segment(series, mask=frames[0].mask)
    for index, frame in enumerate(frames):
        assert compute_dice(result.labels.frame(index), frames[0].labels) > 0.88
        assert compute_field_error(result.bias.frame(index), frame) < 0.015
    assert [row["frame"] for row in result.volumes] == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_seeds_say_which_class_is_which(scan2d):
    expected = np.uint8([0, 2, 3, 1])[scan2d.labels.data]
    seeds = expected * (np.arange(len(expected)) % 40 == 0)[:, None]
    assert compute_dice(ms.segment(scan2d.image, mask=scan2d.mask, seeds=seeds).labels, expected) > 0.9
    with pytest.raises(ms.InputError, match="paint with 1 to 2"):
        ms.segment(scan2d.image, classes=2, seeds=seeds)


@pytest.mark.parametrize("classes", [2, 5, 10])
@pytest.mark.parametrize("pattern", ["stripes", "rings", "squares"])
def test_many_classes_under_a_bias_field(classes, pattern):
    y, x = np.indices((200, 200))
    cells = {"stripes": x // 10, "rings": np.hypot(y - 100, x - 100) // 7, "squares": y // 14 * 3 + x // 14}[pattern]
    truth = cells.astype(int) % classes + 1
    field = np.exp(0.15 * (y / 100 - 1) + 0.1 * (x / 100 - 1))
    values = 100 * truth * field + np.random.default_rng(0).normal(0, 8, truth.shape)
    assert compute_dice(ms.segment(values, classes=classes, mask=truth > 0).labels, truth) > 0.99


def test_a_stiff_field_cannot_follow_ripples(scan2d):
    ripples = np.exp(0.08 * np.sin(np.arange(160) / 12))[:, None]
    errors = [
        compute_field_error(
            ms.segment(scan2d.image.data * ripples, mask=scan2d.mask.data, stiffness=one).bias.data / ripples, scan2d
        )
        for one in (0.2, 5)
    ]
    assert errors[0] < 0.015 < 0.035 < errors[1]


def test_a_fit_applies_to_another_grid():
    coarse, fine = head(96), head(112)
    result = ms.segment(coarse.image, mask=coarse.mask).apply(fine.image, fine.mask)
    assert result.labels.shape == fine.image.shape
    assert compute_dice(result.labels, fine.labels) > 0.9


def test_a_refit_equals_a_new_fit(scan2d):
    result, options = ms.segment(scan2d.image), {}
    for change in (
        {"fuzziness": 3},
        {"classes": 5},
        {"stiffness": 0.4},
        {"neighborhood": 5, "smoothing": 2},
        {"bias": False},
    ):
        result, options = result.refit(**change), options | change
        np.testing.assert_array_equal(result.memberships.data, ms.segment(scan2d.image, **options).memberships.data)
    with pytest.raises(ms.InputError, match="call segment"):
        result.refit(mask=scan2d.mask)


def test_a_later_change_to_the_input_does_not_reach_the_result(scan2d):
    values = scan2d.image.data.copy()
    result = ms.segment(values)
    values[:] = 0
    np.testing.assert_array_equal(result.labels.data, ms.segment(scan2d.image.data).labels.data)


@pytest.mark.parametrize("chunks", CHUNKINGS.values(), ids=CHUNKINGS)
def test_chunked_equals_whole(scan, chunks):
    options = {"smoothing": 1, "neighborhood": 5}
    with dask.config.set(num_workers=1):
        whole = ms.segment(scan.image, **options)
    chunked = ms.segment(scan.image.with_data(da.from_array(scan.image.data, chunks)), **options)
    assert isinstance(chunked.labels.data, da.Array)
    np.testing.assert_array_equal(chunked.labels.data, whole.labels.data)
    np.testing.assert_allclose(chunked.corrected.data, whole.corrected.data, rtol=1e-6)


def test_a_store_is_read_once_and_a_slice_reads_only_its_chunks(scan, monkeypatch):
    store = CountingStore(scan.image.data, (8, 16, 16))
    result = ms.segment(scan.image.with_data(store), mask=scan.mask, smoothing=1)
    assert max(store.reads.values()) == 1
    monkeypatch.setattr("napari_medseg.core.blocks.cached._chunks", {})
    store.reads.clear()
    np.asarray(result.labels.data[27])
    assert {index[0] for index in store.reads} == {3}


def test_the_fit_reads_a_coarse_level_and_one_window_of_the_finest(monkeypatch):
    monkeypatch.setattr("napari_medseg.tissue.fit.SAMPLING", SamplingSchedule(min_level_voxel_count=10_000))
    scan = head(768, ndim=2, noise=0.15)
    coarse = ms.Image(downscale_local_mean(scan.image.data, 4), scan.image.affine @ create_binning_affine([4, 4]))
    store = CountingStore(scan.image.data, (32, 32))
    result = ms.segment(scan.image.with_data(store, coarser=[coarse]), mask=scan.mask, smoothing=1)
    assert not store.reads
    result = result.refit(smoothing=None)
    assert len(store.reads) <= 9 * 9  # of 24 x 20
    whole = ms.segment(scan.image, mask=scan.mask)
    assert result.smoothing == pytest.approx(whole.smoothing, rel=0.3)
    assert compute_dice(result.labels, whole.labels) > 0.95


@pytest.mark.parametrize("masked", [True, False])
@pytest.mark.parametrize("seed", range(10))
def test_a_strong_bias_field_from_any_side(seed, masked):
    scan = head(256, ndim=2, shading=1.4, seed=seed)
    assert compute_field_error(ms.segment(scan.image, mask=scan.mask if masked else None).bias, scan) < 0.015


def test_a_small_class_keeps_its_center():
    rng = np.random.default_rng(0)
    y, x = np.indices((256, 256))
    truth = np.where(np.hypot(y - 128, x - 128) < 14, 1, 2 + (y // 16 + x // 16) % 2).astype(np.uint8)
    texture = ndimage.gaussian_filter(rng.normal(size=truth.shape), 2)
    values = np.array([0, 0.3, 0.7, 1.0])[truth] + 0.08 * texture / texture.std() * (truth == 2)
    result = ms.segment(values + rng.normal(0, 0.03, truth.shape), bias=False, mask=truth)
    np.testing.assert_allclose(result.centers, [0.3, 0.7, 1.0], atol=0.08)
    assert np.mean(result.labels.data == truth) > 0.95


def test_centers_stay_apart_in_noise_that_is_wider_than_their_gap():
    truth = 1 + (np.hypot(*np.indices((256, 256)) - 128) < 80)
    values = truth + np.random.default_rng(0).normal(0, 1.5, truth.shape)
    with pytest.warns(ms.ConvergenceWarning, match="classes=2"):
        result = ms.segment(values, classes=2, bias=False, mask=truth)
    assert "cannot be separated" in result.quality.reasons[0]
    np.testing.assert_allclose(result.centers, [1, 2], atol=0.2)
    assert not result.converged


def test_smoothing_follows_the_field():
    scan = head(256, ndim=2, shading=0, noise=0)
    field = np.geomspace(0.3, 1.7, len(scan.image.data))[:, None]
    values = scan.image.data * field
    values += np.random.default_rng(0).normal(0, 0.04 * values[scan.mask.data > 0].mean(), values.shape)
    result = ms.segment(values, mask=scan.mask.data)
    even = result.refit(smoothing=result.smoothing)
    assert compute_dice(result.labels, scan.labels) > compute_dice(even.labels, scan.labels)


@given(st.lists(st.integers(3, 20), min_size=2, max_size=3), st.integers(2, 6), st.floats(1.1, 5), st.booleans())
def test_memberships_sum_to_one(shape, classes, fuzziness, bias):
    values = np.random.default_rng(0).random(shape) + 1
    result = ms.segment(values, classes=classes, fuzziness=fuzziness, bias=bias, mask=values > 0)
    np.testing.assert_allclose(result.memberships.data.sum(axis=0), 1, rtol=1e-5)
    assert result.memberships.data.min() >= 0


def test_the_field_is_found_at_low_contrast_between_two_tissues():
    scan = head(256, ndim=2, noise=0)
    signal = ndimage.gaussian_filter(np.float32([0, 310, 900, 1000])[scan.labels.data], 0.6)
    values = signal * scan.bias.data + np.random.default_rng(0).normal(0, 20, signal.shape)
    assert compute_field_error(ms.segment(values, mask=scan.mask.data).bias, scan) < 0.015


def test_a_central_peak_without_a_mask():
    scan = head(96, shading=0, noise=0)
    z, y, x = np.ix_(*[np.linspace(-1, 1, length) for length in scan.image.shape])
    field = 0.35 + 1.1 * np.exp(-(z**2 + 0.8 * y**2 + x**2) / 0.35)
    noise = np.random.default_rng(0).normal(0, 15, (2, *field.shape))
    result = ms.segment(np.hypot(scan.image.data * field + noise[0], noise[1]), atlas=None)
    assert np.log(result.bias.data / field)[scan.mask.data > 0].std() < 0.03
    assert [np.bincount(result.labels.data[scan.labels.data == label]).argmax() for label in (1, 2, 3)] == [1, 2, 3]
