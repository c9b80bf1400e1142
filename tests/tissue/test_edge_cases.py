import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.samples.scores import compute_dice
from tests.grids import LAYOUTS, create_rigid_matrix, reorient_image, scale_geometry, transform_geometry


@pytest.fixture(scope="module")
def values(scan):
    return np.rint(scan.image.data)


@pytest.fixture(scope="module")
def mask(scan):
    return scan.mask.data


@pytest.fixture(scope="module")
def baseline_labels(values, mask):
    return ms.segment(values, mask=mask).labels.data


def compute_agreement(actual, baseline_labels):
    return np.mean(np.asarray(actual)[baseline_labels > 0] == baseline_labels[baseline_labels > 0])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_type_and_layout(values, mask, baseline_labels, layout):
    array = LAYOUTS[layout](values)
    np.testing.assert_array_equal(ms.segment(array, mask=mask).labels.data, baseline_labels)
    np.testing.assert_array_equal(array, values)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
@pytest.mark.parametrize("masked", [True, False])
def test_any_scale_of_values(values, mask, factor, masked):
    expected, actual = (ms.segment(one, mask=mask if masked else None).labels.data for one in (values, values * factor))
    assert compute_agreement(actual, expected) > 0.9999


@pytest.mark.parametrize("outlier", [-300, np.nan, np.inf, 50_000])
def test_ten_outliers_change_nothing_else(values, mask, baseline_labels, outlier):
    indices = tuple(np.argwhere(mask)[::2000][:10].T)
    corrupted = values.copy()
    corrupted[indices] = outlier
    result = ms.segment(corrupted, mask=mask)
    assert compute_agreement(result.labels, baseline_labels) > 0.997
    assert np.isfinite(result.bias.data).all()
    assert np.isfinite(result.memberships.data).all()
    assert (result.labels.data[indices] > 0).any() == np.isfinite(outlier)
    np.testing.assert_array_equal(np.isfinite(result.corrected.data), np.isfinite(corrupted))


def test_negative_tissue_needs_the_mode_without_a_field(scan, baseline_labels):
    z_scores = (scan.image.data / scan.bias.data - 800) / 200
    with pytest.raises(ms.InputError, match="bias=False"):
        ms.segment(z_scores, mask=scan.mask.data)
    result = ms.segment(z_scores, mask=scan.mask.data, bias=False)
    assert compute_agreement(result.labels, baseline_labels) > 0.98
    assert (result.bias.data == 1).all()


def test_ct_is_refused_with_a_field_and_classified_without():
    truth = np.pad(np.indices((60, 60))[0] // 20 + 1, 20)
    hounsfield = np.array([-1000, -100, 40, 700])[truth] + np.random.default_rng(0).normal(0, 10, truth.shape)
    with pytest.raises(ms.InputError, match="--no-bias"):
        ms.segment(hounsfield)
    assert compute_dice(ms.segment(hounsfield, bias=False).labels, truth) > 0.99


def test_a_small_object_among_zeros(values, mask, baseline_labels):
    labels = ms.segment(np.pad(values * mask, 40)).labels.data
    assert np.count_nonzero(labels) == mask.sum() < 0.02 * labels.size
    assert compute_agreement(labels[40:-40, 40:-40, 40:-40], baseline_labels) > 0.98


@pytest.mark.parametrize(
    ("image", "options", "cause"),
    [
        (np.ones((20, 20)), {}, "constant"),
        (np.zeros((20, 20)), {}, "constant"),
        (np.full((20, 20), np.nan), {}, "no finite"),
        (np.eye(20) + 1, {"mask": np.zeros((20, 20))}, "mask is empty"),
        (np.eye(20) + 1, {}, "only 2 distinct"),
        (np.eye(20), {"mask": np.ones((20, 21))}, r"\(20, 21\)"),
        (np.eye(20), {"classes": 10**9}, "at most 32"),
        (np.eye(20), {"neighborhood": 4}, "3 or 5"),
        (np.eye(20) * 1j, {}, "magnitude"),
    ],
)
def test_refusals(image, options, cause):
    with pytest.raises(ms.InputError, match=cause):
        ms.segment(image, **options)


@pytest.mark.parametrize("inside", [2, 255, 0.5])
def test_non_zero_is_inside(values, mask, baseline_labels, inside):
    np.testing.assert_array_equal(ms.segment(values, mask=mask * inside).labels.data, baseline_labels)


def test_corrected_integers_are_floats_with_the_same_mean(values, mask):
    bright = (values * (65535 / values[mask > 0].max())).clip(0, 65535).astype(np.uint16)
    corrected = ms.segment(bright, mask=mask).corrected.data
    assert corrected.dtype == np.float32
    assert corrected[mask > 0].mean() == pytest.approx(bright[mask > 0].mean(), rel=2e-3)


def test_a_mask_is_matched_through_the_world(values, mask, baseline_labels):
    finer = ms.Image(mask.repeat(2, axis=2), np.diag([1, 1, 0.5, 1]))
    for other in (
        transform_geometry(ms.Image(mask), create_rigid_matrix(shift=[1e-5] * 3)),
        reorient_image(ms.Image(mask)),
        finer,
    ):
        np.testing.assert_array_equal(ms.segment(values, mask=other).labels.data, baseline_labels)


@pytest.mark.parametrize("spacing", [1e-3, 1e-6])
def test_any_spacing(values, mask, baseline_labels, spacing):
    np.testing.assert_array_equal(
        ms.segment(scale_geometry(ms.Image(values), spacing), mask=mask).labels.data, baseline_labels
    )


@pytest.mark.parametrize(("order", "flips"), [((0, 1, 2), (0, 1, 2)), ((2, 0, 1), ()), ((1, 2, 0), (1,))])
def test_flipping_and_transposing_change_nothing_in_the_world(values, mask, baseline_labels, order, flips):
    result = ms.segment(reorient_image(ms.Image(values), order, flips), mask=ms.Image(mask))
    assert compute_agreement(result.labels, reorient_image(ms.Image(baseline_labels), order, flips).data) > 0.999


def test_an_oblique_sheared_grid(values, mask, baseline_labels):
    affine = create_rigid_matrix((20, 10, -30)) @ (np.eye(4) + 0.1 * np.eye(4, k=1) * [1, 1, 1, 0])
    result = ms.segment(ms.Image(values, affine), mask=mask)
    assert compute_agreement(result.labels, baseline_labels) > 0.995
    np.testing.assert_array_equal(result.labels.affine, affine)


@pytest.mark.parametrize("key", [np.s_[30:31], np.s_[29:32], np.s_[:, 30:31], np.s_[..., None]])
def test_thin_shapes(scan, values, mask, key):
    labels = ms.segment(values[key], mask=mask[key]).labels.data
    assert compute_dice(labels, scan.labels.data[key]) > 0.8


@pytest.mark.parametrize("factor", [1e-25, 1e16])
def test_magnitudes_beyond_float32_squares_are_refused(values, factor):
    with pytest.raises(ms.InputError, match="rescale it"):
        ms.segment(values * np.float32(factor))


def test_an_offset_beyond_float32_precision_is_refused(values):
    with pytest.raises(ms.InputError, match="subtract that offset"):
        ms.segment(values.astype(float) + 1e9, bias=False)


@pytest.mark.filterwarnings("ignore::napari_medseg.ConvergenceWarning")
@pytest.mark.parametrize("shape", [(8, 8, 8), (2, 2), (1, 40), (3, 9, 2), (9, 9), (16, 16), (12, 12, 12)])
def test_tiny_images_of_noise(shape):
    assert ms.segment(np.random.default_rng(0).random(shape, np.float32), classes=2).labels.data.all()


def test_a_plain_rgb_array_has_three_channels(scan2d):
    gray = np.uint8(scan2d.image.data / 8)
    color = np.stack([gray, gray // 2, gray // 3], axis=-1)
    assert ms.segment(color).labels.shape == gray.shape
    assert ms.segment(color / 255, mask=scan2d.mask.data).centers.shape == (3, 3)
    np.testing.assert_array_equal(ms.segment(np.dstack([gray] * 3)).labels.data, ms.segment(gray).labels.data)
    with pytest.raises(ms.InputError, match="may be RGB or a volume"):
        ms.segment(color / 255)
    assert ms.segment(ms.Image(color), atlas=None).labels.shape == color.shape
