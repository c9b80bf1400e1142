"""The quality assessment, edited labels, and saved files."""

import csv

import numpy as np
import pytest

import napari_medseg as ms


@pytest.fixture(scope="module")
def result(scan2d):
    return ms.segment(scan2d.image, mask=scan2d.mask)


def create_stripes(intensities, widths):
    truth = np.tile(np.repeat(np.arange(len(widths)), widths), (160, 4))
    return np.take(intensities, truth) + np.random.default_rng(0).normal(0, 10, truth.shape)


def test_a_good_fit_passes(result, scan2d):
    assert result.quality.ok
    assert result.atlas_transform is None
    np.testing.assert_array_equal(result.mask.data, scan2d.mask.data)


def test_merged_tissues_fail_until_there_are_enough_classes():
    values = create_stripes([200, 700, 850, 2500], [10, 16, 16, 5])
    merged = ms.segment(values, mask=values > 0, bias=False)
    assert merged.quality.reasons[0].startswith("Class 2 merges two tissues")
    assert merged.refit(classes=4).quality.ok


def test_edited_labels_reach_every_output(result, tmp_path):
    labels = result.labels.data.copy()
    labels[70:75, 50:80] = 1
    labels[80:85, 50:80] = 0
    labels[90:92, 50:80] = 9
    edited = result.with_labels(labels)
    is_changed = labels != result.labels.data
    np.testing.assert_array_equal(edited.mask.data, labels > 0)
    np.testing.assert_array_equal(edited.memberships.data[:, is_changed], labels[is_changed] == np.c_[[1, 2, 3]])
    np.testing.assert_array_equal(edited.memberships.data[:, ~is_changed], result.memberships.data[:, ~is_changed])
    expected_counts = {label: np.count_nonzero(labels == label) for label in (1, 2, 3, 9)}
    assert {row["class"]: row["voxels"] for row in edited.volumes} == expected_counts

    ms.save(edited, tmp_path / "out")
    np.testing.assert_array_equal(ms.read(next((tmp_path / "out").glob("labels.*"))).data, labels)
    with (tmp_path / "out" / "volumes.csv").open(newline="") as file:
        assert [int(row["voxels"]) for row in csv.DictReader(file)] == [*expected_counts.values()]
    with pytest.raises(ms.InputError, match="on the grid"):
        result.with_labels(labels[1:])


@pytest.mark.parametrize("bias", [True, False])
def test_nifti_files_hold_scaled_integers(scan, tmp_path, bias):
    result = ms.segment(scan.image, mask=scan.mask, bias=bias)
    ms.save(result, tmp_path, suffix=".nii")
    np.testing.assert_allclose(ms.read(tmp_path / "memberships.nii").data, result.memberships.data, atol=0.5001 / 255)
    np.testing.assert_allclose(ms.read(tmp_path / "bias.nii").data, result.bias.data, rtol=2e-5)
    assert (tmp_path / "memberships.nii").stat().st_size < 1.1 * result.memberships.data.size
