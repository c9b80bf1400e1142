"""Several visits of one subject, and channels on different grids."""

import numpy as np
import pandas as pd
import pytest

import napari_medseg as ms
from napari_medseg.pipelines import align_channels
from napari_medseg.samples.head import head
from tests.grids import create_rigid_matrix, transform_geometry

MOTION = create_rigid_matrix((6, -4, 3), (5, -8, 3))


@pytest.fixture(scope="module")
def lesion(atlas_head):
    """A ball in the white matter."""
    offsets = np.indices(atlas_head.labels.shape) - np.reshape((46, 44, 24), (3, 1, 1, 1))
    return (np.linalg.norm(offsets, axis=0) < 5) & (atlas_head.labels.data == 3)


@pytest.fixture(scope="module")
def result(atlas_head, lesion):
    values = np.where(lesion, 300 * atlas_head.bias.data, atlas_head.image.data)
    gain = np.linspace(2, 3, values.shape[2], dtype=np.float32)
    followup = transform_geometry(atlas_head.image.with_data(values * gain), MOTION)
    return ms.segment_visits([atlas_head.image, followup])


def test_change_is_measured(atlas_head, lesion, result):
    assert result.quality.ok
    np.testing.assert_allclose(result.transforms[1][0].matrix, MOTION, atol=0.1)
    milliliters = lesion.sum() * atlas_head.image.voxel_volume / 1000
    assert milliliters > 5
    assert [row["change"] for row in result.changes[:3]] == [0, 0, 0]
    assert [row["change"] for row in result.changes[3:]] == pytest.approx([milliliters, 0, -milliliters], abs=3)
    assert {row["unit"] for row in result.changes} == {"mL"}


def test_difference_shows_the_lesion_and_not_the_gain(atlas_head, lesion, result):
    baseline, difference = result.difference.data
    assert not baseline.any()
    assert difference[lesion].mean() == pytest.approx(-700, rel=0.1)
    assert np.abs(difference[(atlas_head.mask.data > 0) & ~lesion]).mean() < 5


def test_edited_labels_change_the_table(result):
    labels = result.labels.data.copy()
    labels[1][labels[1] == 3] = 2
    assert result.with_labels(labels).changes[5]["percent_change"] < -90


def test_saved_directory(result, tmp_path):
    ms.save(result, tmp_path / "out")
    np.testing.assert_array_equal(ms.read(tmp_path / "out/visit_1_difference.nii.gz"), result.difference.data[1])
    table = pd.read_csv(tmp_path / "out/changes.csv")
    assert list(table["change"]) == pytest.approx([row["change"] for row in result.changes], rel=1e-4)


def test_channels_and_coverage_without_an_atlas():
    first, second = head(128, ndim=2), head(128, ndim=2, contrast="t2", seed=1)
    cropped = second.image.replace(data=second.image.data[:80])
    result = ms.segment_visits([[first.image, cropped], [first.image, second.image]], reference=1, mask=first.mask)
    assert result.corrected.axes == ("time", "channel")
    assert not result.labels.data[:, 81:].any()
    assert np.mean(result.labels.data[:, :78] == first.labels.data[:78]) > 0.97
    assert max(abs(row["percent_change"]) for row in result.changes) < 2


def test_align_channels(scan):
    t2 = head(64, contrast="t2", seed=1).image
    moved = transform_geometry(t2.replace(data=t2.data[:40]), MOTION)
    first, aligned, unchanged = align_channels([scan.image, moved, t2])
    assert first is scan.image
    assert unchanged is t2
    assert np.isnan(aligned.data[42:]).all()
    assert np.corrcoef(aligned.data[5:35, 5:-5, 5:-5].ravel(), t2.data[5:35, 5:-5, 5:-5].ravel())[0, 1] > 0.98
    with pytest.raises(ms.InputError, match=r"images\[1\] could not be registered"):
        align_channels([scan.image, ms.Image(np.random.default_rng(0).random((30, 30, 30)), np.diag([6, 6, 6, 1]))])


def test_invalid_visits(scan):
    with pytest.raises(ms.InputError, match="at least 2"):
        ms.segment_visits([scan.image])
    with pytest.raises(ms.InputError, match=r"\[1, 2\] channels"):
        ms.segment_visits([scan.image, [scan.image, scan.image]])
    with pytest.raises(ms.InputError, match="reference=2"):
        ms.segment_visits([scan.image, scan.image], reference=2)
