"""Padding, an offset and noise are background, and the labels do not depend on them."""

from functools import partial

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import napari_medseg as ms
from napari_medseg.samples.head import head
from napari_medseg.samples.scores import compute_dice, compute_field_error

segment = partial(ms.segment, atlas=None)


@pytest.fixture(scope="module", params=[(56, 3), (160, 2)], ids=["3D", "2D"])
def phantom(request):
    size, ndim = request.param
    return head(size, ndim=ndim)


@pytest.fixture(scope="module")
def values(phantom):
    return np.rint(phantom.image.data)


@pytest.fixture(scope="module")
def baseline_labels(values):
    return segment(values).labels.data


@pytest.fixture(scope="module")
def air_mask(baseline_labels):
    return ~ndimage.binary_fill_holes(baseline_labels > 0)


@pytest.mark.parametrize("width", [1, 9])
@pytest.mark.parametrize("fill", [0, 720, 5000, -1000, np.nan])
def test_padding_changes_no_label(values, baseline_labels, fill, width):
    labels = segment(np.pad(values, width, constant_values=fill)).labels.data
    np.testing.assert_array_equal(labels, np.pad(baseline_labels, width))


def test_padding_within_padding(values, baseline_labels):
    padded = np.pad(np.pad(values, 3, constant_values=500), 2)
    np.testing.assert_array_equal(segment(padded).labels.data, np.pad(baseline_labels, 5))


@pytest.mark.parametrize("offset", [0, 800])
def test_corners_filled_with_the_value_of_a_tissue(phantom, values, baseline_labels, air_mask, offset):
    y, x = np.ogrid[-1 : 1 : values.shape[-2] * 1j, -1 : 1 : values.shape[-1] * 1j]
    is_corner = air_mask & (abs(y) + abs(x) > 1.5)
    labels = segment(np.where(is_corner, 720, values) + offset).labels.data
    assert not labels[is_corner].any()
    assert labels[(values == 720) & (phantom.mask.data > 0)].all()
    assert np.mean(labels == baseline_labels) > 0.98


@pytest.mark.parametrize("offset", [100, 5000])
@pytest.mark.parametrize("is_stripped", [False, True])
def test_an_offset_changes_no_label(phantom, values, offset, is_stripped):
    values = values * phantom.mask.data if is_stripped else values
    result = segment(values + offset)
    assert result.offset == pytest.approx(offset, abs=10)
    assert np.mean(result.labels.data == segment(values).labels.data) > 0.995


def test_noisy_air_is_background(phantom, air_mask):
    noisy = head(phantom.image.shape[-2], ndim=phantom.image.ndim, noise=0.15)
    mask = segment(noisy.image).mask.data
    assert mask[air_mask].mean() < 0.03
    assert mask[phantom.labels.data > 1].mean() > 0.99


def test_the_air_of_a_ratio_image_is_background_in_any_chunks(phantom, values, air_mask):
    ratio = np.where(air_mask, np.random.default_rng(0).uniform(0, 1500, values.shape), values)
    labels = segment(ratio, smoothing=1).labels.data
    assert np.mean(labels[air_mask] > 0) < 0.05
    assert np.mean(labels[phantom.mask.data > 0] > 0) > 0.99
    np.testing.assert_array_equal(segment(da.from_array(ratio, 23), smoothing=1).labels.data, labels)


def test_a_crop_within_the_brain_has_no_background(values):
    crop = values[tuple(slice(length * 3 // 10 + 2, length * 7 // 10) for length in values.shape)]
    assert segment(crop).mask.data.all()


def test_the_corners_of_a_noise_free_drawing_are_classes():
    truth = np.indices((60, 60))[1] // 20 + 1
    np.testing.assert_array_equal(segment(100.0 * truth + 500).labels.data, truth)


@pytest.mark.parametrize("has_mask", [False, True])
@pytest.mark.parametrize("fill", [0, 37.5])
def test_voxels_that_a_channel_does_not_cover_are_left_out(scan2d, fill, has_mask):
    is_covered = np.add.outer(np.arange(160), 0.2 * np.arange(scan2d.image.shape[1])) < 115
    t2 = np.where(is_covered, head(160, ndim=2, contrast="t2", seed=1).image.data, fill)
    labels = segment([scan2d.image.data, t2], mask=scan2d.mask.data if has_mask else None).labels.data
    assert not labels[~is_covered].any()
    assert labels[is_covered & (scan2d.mask.data > 0)].all()
    if has_mask:
        assert compute_dice(labels, scan2d.labels.data * is_covered) > 0.9


def test_the_zeros_of_a_sparse_channel_are_no_fill(scan2d):
    stain = scan2d.image.data * (scan2d.labels.data == 2)
    np.testing.assert_array_equal(
        segment([scan2d.image.data, stain], mask=scan2d.mask.data, bias=False).mask.data, scan2d.mask.data
    )


def test_constant_patches_of_a_bright_background_are_no_padding(scan2d):
    patches = np.random.default_rng(0).integers(234, 246, (16, 14)).repeat(10, 0).repeat(10, 1)
    slide = np.where(scan2d.mask.data, scan2d.image.data / 8, patches[:, : scan2d.image.shape[1]])
    assert segment(np.uint8(slide)).mask.data.all()


@pytest.mark.parametrize("noise", [0.03, 0.15])
@pytest.mark.parametrize("is_stripped", [False, True])
def test_a_slice_of_a_head_is_not_taken_for_cells(noise, is_stripped):
    scan = head(256, ndim=2, shading=1.0, noise=noise, seed=2)
    values = scan.image.data * scan.mask.data if is_stripped else scan.image.data
    assert compute_field_error(segment(values).bias.data, scan) < 0.06
