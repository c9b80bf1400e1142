"""Segmenting heads with the built-in atlas."""

import json

import dask
import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import napari_medseg as ms
from napari_medseg.pipelines import brain, create_atlas_head
from tests.grids import create_rigid_matrix, reorient_image, scale_geometry, transform_geometry


def compute_dice(first, second):
    return 2 * np.sum(first & second) / (first.sum() + second.sum())


def assert_correct_tissues(labels, expected, min_dice=0.9):
    labels, expected = np.asarray(labels), np.asarray(expected)
    assert compute_dice(labels > 0, expected > 0) > 0.975
    assert min(compute_dice(labels == label, expected == label) for label in (2, 3)) > min_dice


def test_head_gets_named_tissues_and_volumes(atlas_head, baseline_result):
    assert_correct_tissues(baseline_result.labels, atlas_head.labels, 0.94)
    assert baseline_result.quality.ok
    assert [row["name"] for row in baseline_result.volumes] == ["CSF", "Gray matter", "White matter"]
    milliliters = np.bincount(atlas_head.labels.data.ravel())[1:] * atlas_head.image.voxel_volume / 1000
    assert baseline_result.intracranial_volume == pytest.approx(milliliters.sum(), rel=0.03)
    assert [row["fuzzy_volume_ml"] for row in baseline_result.volumes[1:]] == pytest.approx(milliliters[1:], rel=0.06)
    np.testing.assert_allclose(baseline_result.memberships.data.sum(axis=0), baseline_result.mask.data, atol=1e-5)


def test_corrected_image_covers_the_scalp(atlas_head, baseline_result):
    np.testing.assert_allclose(baseline_result.corrected.data * baseline_result.bias.data, atlas_head.image, rtol=1e-5)
    assert np.log(baseline_result.bias.data / atlas_head.bias.data)[atlas_head.mask.data > 0].std() < 0.015


def test_labels_keep_their_meaning_in_t2_and_with_two_channels(atlas_head):
    t2 = create_atlas_head(2.5, contrast="t2").image
    result = ms.segment(t2)
    assert_correct_tissues(result.labels, atlas_head.labels)
    assert list(np.argsort(result.centers)) == [2, 1, 0]
    assert_correct_tissues(ms.segment([t2, atlas_head.image]).labels, atlas_head.labels)


@pytest.mark.parametrize(
    "modify",
    [
        lambda image: transform_geometry(image, create_rigid_matrix((0, 0, 40), (300, -200, 50))),
        lambda image: transform_geometry(image, create_rigid_matrix((0, 90, 0))),
        lambda image: image.in_unit("m"),
        lambda image: image.data,
    ],
    ids=["tilted", "exchanged axes", "meters", "plain array"],
)
def test_geometry_does_not_matter(atlas_head, modify):
    assert_correct_tissues(ms.segment(modify(atlas_head.image)).labels, atlas_head.labels)


def test_voxel_order_does_not_matter(atlas_head, baseline_result):
    labels = ms.segment(reorient_image(atlas_head.image)).labels
    assert np.mean(labels.data == reorient_image(baseline_result.labels).data) > 0.995


def test_chunks_and_threads_do_not_matter(atlas_head, baseline_result):
    with dask.config.set(num_workers=3):
        result = ms.segment(atlas_head.image.replace(data=da.from_array(atlas_head.image.data, (30, 41, 50))))
        assert result.labels.lazy
        np.testing.assert_array_equal(result.labels, baseline_result.labels)


def test_stripped_brain_is_kept_whole(atlas_head):
    result = ms.segment(atlas_head.image.with_data(atlas_head.image.data * atlas_head.mask.data))
    assert result.atlas_transform is not None
    assert compute_dice(result.mask.data > 0, atlas_head.mask.data > 0) > 0.998
    assert not result.mask.data[atlas_head.mask.data == 0].any()


def test_thick_slices(atlas_head):
    thick = ndimage.uniform_filter1d(atlas_head.image.data, 3, axis=0)
    result = ms.segment(atlas_head.image.with_data(thick).subsample([3, 1, 1]))
    assert compute_dice(result.mask.data > 0, atlas_head.mask.data[::3] > 0) > 0.96


def test_strong_central_bias_field(atlas_head):
    z, y, x = np.ix_(*[np.linspace(-1, 1, length) for length in atlas_head.image.shape])
    field = 0.35 + 1.1 * np.exp(-(z**2 + 0.8 * y**2 + x**2) / 0.35)
    result = ms.segment(atlas_head.image.with_data(np.float32(atlas_head.image.data * field)))
    assert_correct_tissues(result.labels, atlas_head.labels)


def test_noise_in_the_air_of_a_ratio_image(atlas_head):
    noise = np.random.default_rng(0).uniform(0, 1400, atlas_head.image.shape).astype(np.float32)
    is_air = ~ndimage.binary_fill_holes(ndimage.binary_closing(atlas_head.image.data > 400, iterations=2))
    result = ms.segment(atlas_head.image.with_data(np.where(is_air, noise, atlas_head.image.data)))
    assert_correct_tissues(result.labels, atlas_head.labels)


def test_intensity_overrules_the_atlas_in_an_enlarged_ventricle(atlas_head):
    cavity = ndimage.binary_erosion(atlas_head.labels.data == 3, iterations=2)
    cavity[..., : cavity.shape[2] // 2] = False
    values = np.where(cavity, 300 * atlas_head.bias.data, atlas_head.image.data)
    assert np.mean(ms.segment(atlas_head.image.with_data(values)).labels.data[cavity] == 1) > 0.9


def test_forced_atlas_keeps_a_given_mask(atlas_head):
    mask = atlas_head.mask.data.copy()
    mask[..., : mask.shape[2] // 2] = 0
    assert ms.segment(atlas_head.image, mask=mask).atlas_transform is None
    result = ms.segment(atlas_head.image, mask=mask, atlas="mni152")
    np.testing.assert_array_equal(result.mask, mask)
    assert_correct_tissues(result.labels, atlas_head.labels.data * mask)


def test_refit_equals_a_new_call(atlas_head, baseline_result):
    plain = baseline_result.refit(classes=4)
    assert plain.atlas_transform is None
    np.testing.assert_array_equal(plain.labels, ms.segment(atlas_head.image, classes=4).labels)
    np.testing.assert_array_equal(plain.refit(classes=3).labels, baseline_result.labels)
    np.testing.assert_array_equal(
        baseline_result.refit(smoothing=2).labels, ms.segment(atlas_head.image, smoothing=2).labels
    )


def test_apply_on_a_coarser_grid(atlas_head, baseline_result):
    labels = baseline_result.apply(atlas_head.image.subsample([2, 2, 2])).labels
    assert_correct_tissues(labels, atlas_head.labels.data[::2, ::2, ::2])


def test_atlas_space(atlas_head, baseline_result):
    template = baseline_result.atlas.template
    labels = baseline_result.to_atlas_space(baseline_result.labels)
    assert labels.shares_grid(template)
    assert compute_dice(labels.data > 0, template.data > 0) > 0.96
    # Resampled coordinates, passed through the forward transform, must be the template's own.
    indices = np.argwhere(template.data[::8, ::8, ::8] > 0) * 8
    image = atlas_head.image
    coordinates = np.tensordot(image.affine[:3, :3], np.indices(image.shape), 1) + image.affine[:3, 3, None, None, None]
    points = baseline_result.to_atlas_space(image.with_data(coordinates, axes=["channel"])).data[:, *indices.T].T
    expected = indices @ template.affine[:3, :3].T + template.affine[:3, 3]
    assert np.quantile(np.linalg.norm(baseline_result.atlas_transform(points) - expected, axis=1), 0.99) < 0.2


def test_saved_directory(baseline_result, tmp_path):
    ms.save(baseline_result, tmp_path / "out")
    np.testing.assert_array_equal(ms.read(tmp_path / "out/brain_mask.nii.gz"), baseline_result.mask)
    points = [[0, 0, 0], [30, -20, 15]]
    transform = ms.read_transform(tmp_path / "out/atlas_transform.tfm")
    np.testing.assert_allclose(transform(points), baseline_result.atlas_transform(points), atol=1e-3)
    metrics = json.loads((tmp_path / "out/report.json").read_text())["figures"]
    assert metrics["intracranial_volume_ml"] == pytest.approx(baseline_result.intracranial_volume)


@pytest.mark.parametrize("is_padded", [False, True])
def test_partial_coverage_fails_the_quality_check(atlas_head, is_padded):
    values = atlas_head.image.data.copy()
    values[:30] = 0
    result = ms.segment(atlas_head.image.replace(data=values if is_padded else values[30:]))
    expected = atlas_head.mask.data[30:].sum() / atlas_head.mask.data.sum()
    assert result.quality.measures["coverage"] == pytest.approx(expected, abs=0.04)
    assert "covers only" in result.quality.reasons[0]
    assert_correct_tissues(result.labels.data[-len(values) + 30 :], atlas_head.labels.data[30:])


def test_missing_contrast_fails_the_quality_check(atlas_head):
    noise = np.random.default_rng(0).normal(0, 30, atlas_head.image.shape)
    values = np.where(atlas_head.labels.data > 1, (800 + noise) * atlas_head.bias.data, atlas_head.image.data)
    result = ms.segment(atlas_head.image.with_data(np.float32(values)), atlas="mni152")
    assert any("Classes 2 and 3 hardly differ" in reason for reason in result.quality.reasons)


def test_object_with_only_the_outline_of_a_head_is_not_one(atlas_head):
    texture = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=atlas_head.image.shape), 1.5)
    values = np.where(atlas_head.mask.data, np.where(texture > 0, 1000, 720) + 100 * texture, atlas_head.image.data)
    image = atlas_head.image.with_data(np.float32(values))
    np.testing.assert_array_equal(ms.segment(image).labels, ms.segment(image, atlas=None).labels)
    assert "matches the image poorly" in ms.segment(image, atlas="mni152").quality.reasons[0]


@pytest.mark.parametrize("name", ["mouse", "slice", "CT", "cells"])
def test_other_images_do_not_load_the_atlas(atlas_head, name, monkeypatch):
    monkeypatch.setattr(brain, "load_icbm152", lambda: pytest.fail("The atlas was loaded."))
    cells = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(64, 64, 64)), 2)
    images = {
        "mouse": scale_geometry(atlas_head.image, 0.1),
        "slice": atlas_head.image.data[40],
        "CT": atlas_head.image.with_data(atlas_head.image.data - 1000),
        "cells": 1 + 1000 * np.maximum(cells - 0.06, 0) + cells,
    }
    assert ms.segment(images[name], bias=False).atlas_transform is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"atlas": "mni"}, "atlas='mni'"),
        ({"atlas": "mni152", "classes": 4}, "classes=4"),
        ({"atlas": "mni152", "seeds": np.ones((2, 2, 2))}, "atlas and seeds"),
    ],
)
def test_invalid_options(atlas_head, options, message):
    with pytest.raises(ms.InputError, match=message):
        ms.segment(atlas_head.image, **options)


def test_forced_atlas_needs_a_volume(atlas_head):
    with pytest.raises(ms.InputError, match="needs a volume"):
        ms.segment(atlas_head.image.data[40], atlas="mni152")


def test_wrong_slice_spacing_fails_the_quality_check(atlas_head):
    result = ms.segment(transform_geometry(atlas_head.image, np.diag([1.6, 1, 1, 1])), atlas="mni152")
    assert any("elongated" in reason for reason in result.quality.reasons)


def test_noisy_head_is_recognized():
    noisy = create_atlas_head(2.0, noise=0.25)
    result = ms.segment(noisy.image)
    assert result.atlas_transform is not None
    assert compute_dice(result.mask.data > 0, noisy.mask.data > 0) > 0.95
