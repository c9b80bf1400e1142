"""Edge cases and their expected results, for the tests of the command line and of the widgets."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import numpy as np
from scipy import ndimage

import napari_medseg as ms
from napari_medseg.samples.head import head
from napari_medseg.samples.pair import pair
from napari_medseg.samples.particles import particles
from napari_medseg.samples.scores import compute_adjusted_rand_index
from tests.grids import LAYOUTS, create_rigid_matrix, reorient_image, scale_geometry, transform_geometry


@dataclass(frozen=True)
class EdgeCase:
    job: str
    images: dict[str, ms.Image]
    """By the name of the argument."""
    check: Callable | None = None
    """Called with the labels or the transform."""
    options: dict = field(default_factory=dict)
    expected_error: str = ""
    quality_warning: str = ""


@cache
def _create_baseline_head():
    scan = head(48)
    image = scan.image.with_data(np.rint(scan.image.data))
    return image, scan.mask, ms.segment(image, mask=scan.mask).labels


def _assert_labels_agree(expected, min_agreement, labels):
    assert labels.shape == expected.shape
    np.testing.assert_allclose(labels.affine, expected.affine, rtol=1e-5, atol=1e-4 * expected.spacing.min())
    assert np.mean((labels.data == expected.data)[(expected.data > 0) | (labels.data > 0)]) >= min_agreement


def _create_segment_case(
    values=np.asarray, change_geometry=lambda image: image, mask=None, min_agreement=0.999, **options
):
    image, brain, labels = _create_baseline_head()
    images = {
        "image": change_geometry(image.with_data(values(image.data))),
        "mask": mask(brain) if mask else change_geometry(brain),
    }
    return EdgeCase("segment", images, partial(_assert_labels_agree, change_geometry(labels), min_agreement), options)


def _expect_error(case, expected_error):
    return EdgeCase(case.job, case.images, options=case.options, expected_error=expected_error)


def _add_outliers(value, values):
    values = values.astype(np.float32)
    values.flat[np.flatnonzero(values > np.quantile(values, 0.8))[::700][:10]] = value
    return values


def _create_small_object_case():
    image, brain, labels = _create_baseline_head()
    padded = ms.Image(np.pad(image.data * brain.data, 32))
    return EdgeCase(
        "segment", {"image": padded}, partial(_assert_labels_agree, ms.Image(np.pad(labels.data, 32)), 0.97)
    )


def _create_stripes_case(shape, **options):
    truth = np.broadcast_to(np.arange(64) // 22 + 1, shape).astype(np.uint8)
    values = np.array([0, -100, 40, 700] if options else [0, 300, 600, 900])[truth]
    images = {"image": ms.Image(values + np.random.default_rng(0).normal(0, 10, shape)), "mask": ms.Image(truth)}
    return EdgeCase("segment", images, partial(_assert_labels_agree, ms.Image(truth), 0.99), options)


@cache
def _create_pair():
    return pair(48)


def _create_register_case(
    values=np.asarray, fixed=None, moving=None, undo_geometry_change=lambda transform: transform, **images
):
    scans = _create_pair()
    first, second = (image.with_data(values(np.rint(image.data))) for image in (scans.fixed, scans.moving))
    images = {"fixed": fixed(first) if fixed else first, "moving": moving(second) if moving else second, **images}

    def check(transform):
        assert scans.error(undo_geometry_change(transform)) < scans.fixed.spacing[0] / 2

    return EdgeCase("register", images, check)


def _create_tiny_voxel_case():
    shrink = ms.Linear(np.diag([1e-6, 1e-6, 1e-6, 1]))
    change_geometry = partial(scale_geometry, factor=1e-6)
    return _create_register_case(
        fixed=change_geometry,
        moving=change_geometry,
        undo_geometry_change=lambda transform: shrink.inverse() @ transform @ shrink,
    )


def _create_far_start_case():
    far = create_rigid_matrix((70, -90, 40), (500, -400, 300))
    return _create_register_case(
        moving=partial(transform_geometry, matrix=far),
        undo_geometry_change=lambda transform: ms.Linear(far).inverse() @ transform,
    )


def _create_small_mask_case():
    fixed = _create_pair().fixed
    distances = np.linalg.norm(np.indices(fixed.shape).T - (24, 20, 15), axis=-1).T
    return _create_register_case(
        fixed_mask=fixed.with_data((distances < np.quantile(distances, 0.05)).view(np.uint8), legend={})
    )


def _create_unregistrable_case(change, quality_warning):
    return EdgeCase(
        "register",
        _create_register_case(moving=lambda image: image.with_data(change(image.data))).images,
        quality_warning=quality_warning,
    )


def _generate_noise(values):
    return np.random.default_rng(0).normal(size=values.shape)


@cache
def _create_stack():
    return particles(120, box=32, classes=3, snr=2, random_poses=False)


def _create_classify_case(values=np.asarray, image_indices=slice(None), corrupted_value=None):
    images, truth = (
        values(_create_stack().image.data[image_indices].copy()),
        _create_stack().labels[image_indices].copy(),
    )
    if corrupted_value is not None:
        images[7], truth[7] = corrupted_value, 0

    def check(labels):
        assert compute_adjusted_rand_index(labels, truth) == 1
        np.testing.assert_array_equal(labels == 0, truth == 0)

    return EdgeCase("classify", {"stack": ms.Image(images, axes=["image"])}, check, {"classes": 3})


def _create_singleton_class_case(classes):
    def check(labels):
        assert sorted(labels) == list(range(1, 13))

    return EdgeCase("classify", _create_classify_case(image_indices=slice(12)).images, check, {"classes": classes})


_SHEAR = create_rigid_matrix((20, 10, -30)) @ (np.eye(4) + 0.1 * np.eye(4, k=1) * [1, 1, 1, 0])
CASES = {
    **{f"segment {name}": partial(_create_segment_case, LAYOUTS[name]) for name in ("int64", "big-endian", "reversed")},
    **{
        f"segment times {factor}": partial(_create_segment_case, partial(np.multiply, factor)) for factor in (1e-6, 1e6)
    },
    **{
        f"segment outliers of {v}": partial(_create_segment_case, partial(_add_outliers, v), min_agreement=0.99)
        for v in (-9, np.nan, np.inf, 5e4)
    },
    "segment z-scores": lambda: _expect_error(_create_segment_case(lambda values: (values - 800) / 200), "negative"),
    "segment CT without a field": partial(_create_stripes_case, (8, 64, 64), bias=False),
    "segment a small object": _create_small_object_case,
    "segment a constant": lambda: _expect_error(_create_segment_case(np.ones_like), "constant"),
    "segment two values": lambda: _expect_error(
        _create_segment_case(lambda values: 1 + (values > 800)), "only 2 distinct"
    ),
    "segment an empty mask": lambda: _expect_error(
        _create_segment_case(mask=lambda image: image.with_data(image.data * 0)), "empty"
    ),
    "segment a mask of 255": partial(
        _create_segment_case, mask=lambda image: image.with_data(image.data * np.uint8(255))
    ),
    "segment a mask off by 1e-5": partial(
        _create_segment_case, mask=partial(transform_geometry, matrix=create_rigid_matrix(shift=[1e-5] * 3))
    ),
    "segment a mask on another grid": partial(_create_segment_case, mask=reorient_image),
    "segment a mask in micrometres": partial(_create_segment_case, mask=lambda image: image.in_unit("um")),
    "segment tiny voxels": partial(_create_segment_case, change_geometry=partial(scale_geometry, factor=1e-6)),
    "segment a sagittal grid": partial(_create_segment_case, change_geometry=reorient_image, min_agreement=0.995),
    "segment a sheared grid": partial(
        _create_segment_case, change_geometry=partial(transform_geometry, matrix=_SHEAR), min_agreement=0.99
    ),
    **{f"segment {slices} slices": partial(_create_stripes_case, (slices, 64, 64)) for slices in (1, 3)},
    **{
        f"register {name}": partial(_create_register_case, LAYOUTS[name])
        for name in ("uint16", "big-endian", "Fortran")
    },
    **{
        f"register times {factor}": partial(_create_register_case, partial(np.multiply, factor))
        for factor in (1e-6, 1e6)
    },
    **{
        f"register outliers of {value}": partial(_create_register_case, partial(_add_outliers, value))
        for value in (np.nan, 7e4)
    },
    "register Hounsfield units": partial(_create_register_case, lambda values: values - 1000),
    "register a constant": lambda: _expect_error(_create_register_case(np.ones_like), "constant"),
    "register tiny voxels": _create_tiny_voxel_case,
    "register mm and micrometres": partial(_create_register_case, moving=lambda image: image.in_unit("um")),
    "register sagittal grids": partial(
        _create_register_case, fixed=reorient_image, moving=partial(reorient_image, order=(1, 2, 0))
    ),
    "register from afar": _create_far_start_case,
    "register a small mask": _create_small_mask_case,
    "register noise": partial(_create_unregistrable_case, _generate_noise, "No clear"),
    "register unrelated": partial(
        _create_unregistrable_case, lambda values: ndimage.gaussian_filter(_generate_noise(values), 3), "optimum"
    ),
    "register a mirror image": partial(_create_unregistrable_case, partial(np.flip, axis=2), "mirror"),
    "classify an offset": partial(_create_classify_case, lambda values: values + np.float32(1e4)),
    "classify half floats": partial(_create_classify_case, np.float16),
    "classify a shuffled stack": partial(
        _create_classify_case, image_indices=np.random.default_rng(0).permutation(120)
    ),
    "classify identical images": partial(_create_classify_case, image_indices=np.arange(3000) % 12),
    "classify an odd box": partial(_create_classify_case, lambda values: values[:, 1:, 5:]),
    **{f"classify an image of {value}": partial(_create_classify_case, corrupted_value=value) for value in (0, np.nan)},
    "classify into one class each": partial(_create_singleton_class_case, 12),
    "classify into too many": lambda: _expect_error(_create_singleton_class_case(13), "too few"),
}
