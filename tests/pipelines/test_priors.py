"""Priors and atlases that users give."""

import numpy as np
import pytest
from scipy import ndimage

import napari_medseg as ms
from napari_medseg.samples.head import head
from tests.grids import create_rigid_matrix, scale_geometry, transform_geometry


def create_priors(labels, order=(1, 2, 3)):
    return [labels.with_data(ndimage.gaussian_filter(np.float32(labels.data == label), 1)) for label in order]


def test_priors_number_the_classes(scan2d):
    priors = [prior.subsample([2, 2]) for prior in create_priors(scan2d.labels, (3, 1, 2))]
    result = ms.segment(scan2d.image, mask=scan2d.mask, priors=priors)
    mask = scan2d.mask.data > 0
    assert np.mean(result.labels.data[mask] == np.take([0, 2, 3, 1], scan2d.labels.data[mask])) > 0.95
    assert result.quality.ok


def test_priors_separate_classes_of_equal_intensity():
    expected = np.where(np.arange(80) < 40, 1, 2) * np.ones((60, 1), int)
    image = np.random.default_rng(0).normal(100, 5, expected.shape)
    result = ms.segment(image, priors=np.stack([expected == 1, expected == 2]), mask=expected > 0, bias=False)
    assert result.classes == 2
    assert np.mean(result.labels.data == expected) > 0.99
    assert "hardly differ" in result.quality.reasons[0]


def test_own_atlas_of_a_small_animal():
    template = head(96, shading=0, noise=0)
    priors = [scale_geometry(prior, 0.08) for prior in create_priors(template.labels)]
    atlas = ms.Atlas(scale_geometry(template.image, 0.08), priors, names=["Fluid", "Cortex", "Tracts"])
    subject = head(80, seed=1)
    image = transform_geometry(scale_geometry(subject.image, 0.085), create_rigid_matrix((10, 50, -20), (4, 2, 0)))
    result = ms.segment(image.in_unit("um"), atlas=atlas)
    is_brain = subject.mask.data > 0
    assert np.mean(result.mask.data == is_brain) > 0.99
    baseline_labels = ms.segment(subject.image, mask=subject.mask).labels.data
    is_both = is_brain & (result.mask.data > 0)
    baseline_accuracy = np.mean(baseline_labels[is_both] == subject.labels.data[is_both])
    assert np.mean(result.labels.data[is_both] == subject.labels.data[is_both]) > baseline_accuracy > 0.88
    assert [row["name"] for row in result.volumes] == ["Fluid", "Cortex", "Tracts"]
    mask = result.to_atlas_space(result.mask).data
    assert np.mean(mask == template.mask.data) > 0.98


@pytest.mark.parametrize(
    ("modify", "options", "message"),
    [
        (lambda priors: priors[:1], {}, "holds 1 images"),
        (lambda priors: priors, {"classes": 4}, "classes=4"),
        (lambda priors: [priors[0], -priors[1].data], {}, r"priors\[1\] ranges"),
        (lambda priors: [priors[0], np.ones((3, 3))], {}, r"priors\[1\].shape"),
        (lambda priors: priors, {"atlas": "mni152"}, "atlas and priors"),
    ],
)
def test_invalid_priors(scan2d, modify, options, message):
    with pytest.raises(ms.InputError, match=message):
        ms.segment(scan2d.image, priors=modify(create_priors(scan2d.labels)), **options)


def test_invalid_atlas(scan, scan2d):
    with pytest.raises(ms.InputError, match="3D volume"):
        ms.Atlas(scan2d.image, create_priors(scan2d.labels))
    with pytest.raises(ms.InputError, match="one name for each"):
        ms.Atlas(scan.image, create_priors(scan.labels), names=["CSF"])
