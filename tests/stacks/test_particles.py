"""Particles with continuous views and junk: the classes, their resolution, and the selection."""

import dask
import numpy as np
import pandas as pd
import pytest

import napari_medseg as ms
from napari_medseg.samples.particles import particles
from napari_medseg.samples.scores import compute_adjusted_rand_index
from napari_medseg.stacks import Poses, get_pixel_sizes, get_star_column
from napari_medseg.stacks.images import apply_poses


@pytest.fixture(scope="module")
def stack():
    return particles(1500, box=32, classes=300, snr=0.5, ctf=True, junk=0.25)


@pytest.fixture(scope="module")
def result(stack):
    return ms.classify(stack.image, classes=16)


def test_continuous_views_are_sorted(stack, result):
    assert stack.compute_angular_spread(np.ones_like(result.labels)) > 65
    assert stack.compute_angular_spread(result.labels) < 26


def test_default_selection_keeps_particles_and_drops_junk(stack, result):
    selected = result.select_members(np.flatnonzero(result.accepted) + 1)
    assert np.mean(stack.labels[selected] > 0) > 0.97
    assert len(selected) > 0.95 * np.count_nonzero(stack.labels)
    assert result.scores[result.accepted].min() > result.scores[~result.accepted].max()


def test_junk_is_rejected_by_image_and_left_out_of_averages(stack, result):
    assert np.mean(stack.labels[result.rejected] == 0) > 0.9
    assert result.rejected.sum() > np.count_nonzero(stack.labels == 0) / 3  # edges are rejected by class instead
    merged = result.cut(1)
    np.testing.assert_array_equal(merged.averaged, ~result.rejected)
    np.testing.assert_array_equal(merged.subset([1], keep_rejected=False).data, stack.image.data[~result.rejected])


def test_a_finer_cut_is_as_good_once_refined(stack, result):
    refined = result.cut(24).refine_classes()
    assert refined.classes == 24
    assert stack.compute_angular_spread(refined.labels) < 0.92 * stack.compute_angular_spread(result.labels)


def test_accepted_star_holds_the_selection(stack, result, tmp_path):
    selection = result.with_accepted(np.arange(result.classes) == np.flatnonzero(result.accepted)[0])
    ms.save(selection, tmp_path / "out", suffix=".mrcs")
    indices = result.select_members(np.flatnonzero(selection.accepted) + 1)
    np.testing.assert_array_equal(ms.read(tmp_path / "out/accepted.star").data, stack.image.data[indices])
    table = pd.read_csv(tmp_path / "out/class_statistics.csv")
    np.testing.assert_array_equal(table["accepted"], selection.accepted)
    np.testing.assert_allclose(table["resolution"], result.resolution, rtol=1e-6)
    assert selection.cut(3).selection is None
    with pytest.raises(ms.InputError, match="16 booleans"):
        result.with_accepted([1, 2])


def test_filtered_members_resemble_their_average(result):
    label = result.scores.argmax() + 1
    indices = result.members(label)[:20]
    average = result.averages.data[label - 1].ravel()
    filtered, unfiltered = (
        np.corrcoef(average, images.reshape(20, -1))[0, 1:].mean()
        for images in (result.filter_members(indices), result.aligned.data[indices])
    )
    assert filtered > max(unfiltered + 0.1, 0.6)


@pytest.mark.parametrize("align", [False, True])
def test_averages_of_pure_noise_are_featureless(align):
    noise = np.random.default_rng(0).normal(size=(600, 32, 32))
    result = ms.classify(ms.Image(noise, axes=["image"], particles=True), classes=4, align=align)
    assert not result.accepted.any()
    np.testing.assert_array_equal(result.resolution, 32)
    unfiltered = np.asarray(result.aligned.data)[result.labels == 1].mean(axis=0)
    assert result.averages.data[0].std() < 0.25 * unfiltered.std()


def test_a_class_of_one_image_is_not_accepted():
    result = ms.classify(particles(12, box=24, classes=2, snr=20).image, classes=11)
    assert not result.accepted[result.sizes == 1].any()


@pytest.mark.parametrize("period", [4, 8])
def test_resolution_is_the_band_limit_of_the_signal(period):
    rng = np.random.default_rng(0)
    is_passed = np.hypot(*np.meshgrid(np.fft.rfftfreq(48), np.fft.fftfreq(48))) <= 1 / period
    signal = np.fft.irfft2(np.fft.rfft2(rng.normal(size=(48, 48))) * is_passed)
    images = signal + rng.normal(size=(100, 48, 48))
    image = ms.Image(images, np.diag([2, 2, 1]), axes=["image"], unit="angstrom", particles=True)
    result = ms.classify(image, classes=1, align=False)
    # The mask and the smoothing each spread a sharp limit by one ring.
    assert 48 / period <= 2 * 48 / result.resolution[0] <= 48 / period + 2
    assert np.std(result.averages.data[0] - signal) < 0.9 * np.std(images.mean(axis=0) - signal)


def test_diameter_is_estimated_or_given_in_angstroms():
    image = particles(300, box=32, classes=2, snr=1).image
    padded = np.random.default_rng(0).normal(size=(300, 64, 64))
    padded[:, 16:48, 16:48] = image.data
    assert 20 < ms.classify(image.replace(data=padded), classes=2, normalize=False).diameter < 32
    assert ms.classify(image, classes=2, diameter_angstroms=280).diameter == pytest.approx(28)
    with pytest.raises(ms.InputError, match="give only one"):
        ms.classify(image, classes=2, diameter=28, diameter_angstroms=280)
    with pytest.raises(ms.InputError, match="no pixel size"):
        ms.classify(padded, classes=2, diameter_angstroms=280)


@pytest.mark.parametrize(("box", "options"), [(8, {}), (32, {"lowpass": 8}), (32, {"binning": 4})], ids=str)
def test_estimated_diameter_leaves_enough_detail_to_align(box, options):
    assert ms.classify(particles(60, box=box, classes=2, snr=2).image, classes=2, **options).diameter == box


def test_result_does_not_depend_on_the_thread_count():
    image = particles(300, box=24, classes=2, ctf=True).image
    coordinates = []
    for thread_count in (1, 3):
        with dask.config.set(num_workers=thread_count):
            coordinates.append(ms.classify(image, classes=2).coordinates)
    np.testing.assert_array_equal(*coordinates)


def test_optics_groups_with_different_pixel_sizes_share_classes():
    fine = particles(200, box=48, classes=3, snr=1)
    coarse = particles(200, box=36, classes=3, snr=1, seed=1)
    images = np.random.default_rng(0).normal(size=(400, 48, 48))
    images[:200] = fine.image.data
    images[200:, 6:42, 6:42] = coarse.image.data
    table = {
        "optics": pd.DataFrame({"rlnOpticsGroup": [2, 1], "rlnImagePixelSize": [320 / 36, 320 / 48]}),
        "particles": pd.DataFrame({"rlnOpticsGroup": np.repeat([1, 2], 200)}),
    }
    result = ms.classify(fine.image.replace(data=images, table=table), classes=3)
    assert compute_adjusted_rand_index(result.labels, np.r_[fine.labels, coarse.labels]) > 0.97
    errors = result.table["particles"]["rlnOriginXAngst"][200:] - coarse.poses.shifts[:, 1] * 320 / 36
    assert np.median(np.abs(errors)) < 3


def test_images_marked_as_ctf_corrected_are_not_corrected_again():
    image = particles(60, box=24, classes=1, snr=5, random_poses=False, ctf=True).image
    optics = image.table["optics"].assign(rlnCtfDataAreCtfCorrected=1)
    result = ms.classify(image.replace(table=image.table | {"optics": optics}), classes=1)
    np.testing.assert_allclose(result.averages.data[0], image.data.mean(axis=0), atol=1e-5)


def test_a_column_comes_from_the_row_or_else_the_optics_group():
    optics = pd.DataFrame({"rlnOpticsGroup": [7, 3], "rlnVoltage": [200, 300], "rlnImagePixelSize": [1.0, 2.0]})
    rows = pd.DataFrame({"rlnOpticsGroup": [3, 7, 3], "rlnImagePixelSize": [4.0, 5.0, 6.0]})
    table = {"optics": optics, "particles": rows}
    assert get_star_column(table, "rlnVoltage").tolist() == [300, 200, 300]
    assert get_pixel_sizes(table).tolist() == [4, 5, 6]
    assert get_star_column(table, "rlnPhaseShift") is None
    with pytest.raises(ms.InputError, match="rlnOpticsGroup"):
        get_star_column({"optics": optics, "particles": rows[["rlnImagePixelSize"]]}, "rlnVoltage")


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("normalize", [False, True])
@pytest.mark.parametrize("scale", [1e-13, 1e13])
def test_extreme_scales_give_the_same_classes(scale, normalize, align):
    stack = particles(120, box=24, classes=2, snr=2, random_poses=align)
    result = ms.classify(stack.image.replace(data=stack.image.data * scale), classes=2, normalize=normalize)
    assert compute_adjusted_rand_index(result.labels, stack.labels) == 1
    assert result.accepted.all()
    assert np.isfinite(result.variances.data).all()


@pytest.mark.parametrize("scale", [1e-300, 1e-25, 1e25, 1e300])
def test_values_beyond_the_range_of_float32_sums_raise(scale):
    with pytest.raises(ms.InputError, match=r"rescale the stack|overflowing"):
        ms.classify(np.random.default_rng(0).normal(size=(30, 12, 12)) * scale, classes=2)


def test_mirror_images_are_separate_classes_and_a_symmetric_view_is_one():
    rng = np.random.default_rng(0)
    first, second = particles(2, box=32, classes=2, snr=0.5).views.data
    mirrored_first, mirrored_second = np.roll([first, second], -1, axis=2)[..., ::-1]
    views = np.array([first, mirrored_first, (second + mirrored_second) / 2])
    expected = rng.choice(3, 600, p=[0.15, 0.15, 0.7])
    images = apply_poses(views[expected], Poses(rng.uniform(-180, 180, 600), rng.uniform(-1, 1, (600, 2))))
    result = ms.classify(images + rng.normal(size=images.shape), classes=3, align=True)
    assert compute_adjusted_rand_index(result.labels, expected) > 0.95
