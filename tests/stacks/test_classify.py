import dask.array as da
import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.samples.particles import particles
from napari_medseg.samples.scores import compute_adjusted_rand_index
from tests.grids import LAYOUTS


@pytest.fixture(scope="module")
def raw_stack():
    return particles(600, box=48, classes=4)


@pytest.fixture(scope="module")
def aligned_result(raw_stack):
    return ms.classify(raw_stack.image, classes=4)


@pytest.fixture(scope="module")
def prealigned_stack():
    return particles(400, box=32, classes=4, random_poses=False)


@pytest.fixture(scope="module")
def baseline_result(prealigned_stack):
    return ms.classify(prealigned_stack.image, classes=4)


def test_raw_particles_are_classified_and_aligned(raw_stack, aligned_result):
    assert compute_adjusted_rand_index(aligned_result.labels, raw_stack.labels) > 0.98
    assert (aligned_result.signal > 1).all()
    assert np.median(np.linalg.norm(aligned_result.poses.shifts - raw_stack.poses.shifts, axis=1)) < 1
    for label in range(1, 5):
        members = aligned_result.labels == label
        angles = np.exp(1j * np.radians(aligned_result.poses.angles - raw_stack.poses.angles))[members]
        assert np.median(np.abs(np.angle(angles / angles.mean(), deg=True))) < 3
        mean = aligned_result.aligned.data[members & aligned_result.averaged].mean(axis=0)
        is_passed = np.hypot(*np.meshgrid(np.fft.rfftfreq(48), np.fft.fftfreq(48))) < (
            0.7 * raw_stack.image.spacing[0] / aligned_result.resolution[label - 1]
        )
        actual, expected = np.fft.rfft2([aligned_result.averages.data[label - 1], mean], norm="ortho")[:, is_passed]
        np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("random_poses", [True, False])
def test_the_ctf_is_corrected(random_poses):
    stack = particles(600, classes=3, ctf=True, random_poses=random_poses)
    result = ms.classify(stack.image, classes=3)
    assert compute_adjusted_rand_index(result.labels, stack.labels) > 0.98
    if not random_poses:
        view = stack.views.data[stack.labels[result.members(1)[0]] - 1].ravel()
        blurred = ms.classify(stack.image, classes=3, ctf=False).averages.data[0]
        assert (
            np.corrcoef(result.averages.data[0].ravel(), view)[0, 1] > 0.97 > np.corrcoef(blurred.ravel(), view)[0, 1]
        )


@pytest.mark.parametrize("align", [False, True])
def test_pure_noise_has_no_signal(align):
    stack = np.random.default_rng(0).normal(size=(600, 32, 32))
    assert (ms.classify(stack, classes=4, align=align).signal < 1).all()


def test_averages_variances_and_members(prealigned_stack, baseline_result):
    assert compute_adjusted_rand_index(baseline_result.labels, prealigned_stack.labels) == 1
    members = baseline_result.members(2)
    np.testing.assert_allclose(
        baseline_result.averages.data[1], prealigned_stack.image.data[members].mean(axis=0), atol=1e-5
    )
    np.testing.assert_allclose(
        baseline_result.variances.data[1], prealigned_stack.image.data[members].var(axis=0), atol=1e-4
    )
    assert (np.diff(baseline_result.distances[members]) >= 0).all()
    best = members[: len(members) - len(members) // 4]
    np.testing.assert_allclose(
        baseline_result.cut(4, outliers=0.25).averages.data[1], prealigned_stack.image.data[best].mean(0), atol=1e-5
    )
    np.testing.assert_array_equal(baseline_result.label_image.data[:, 3, 5], baseline_result.labels)
    np.testing.assert_array_equal(baseline_result.subset([2]).data, prealigned_stack.image.data[np.sort(members)])


@pytest.mark.parametrize(
    "options",
    [
        {"metric": "chi-square"},
        {"metric": "modulation"},
        {"normalize": True},
        {"binning": 2},
        {"diameter": 28},
        {"lowpass": 4, "highpass": 30},
    ],
    ids=str,
)
def test_each_preprocessing_option_keeps_the_classes(prealigned_stack, baseline_result, options):
    result = ms.classify(prealigned_stack.image, classes=4, **options)
    assert compute_adjusted_rand_index(result.labels, prealigned_stack.labels) > 0.95
    assert result.eigenvalues[0] != pytest.approx(baseline_result.eigenvalues[0], rel=1e-4)
    assert result.eigenimages.spatial_shape == result.averages.spatial_shape == (32, 32)


def test_mask_and_components_select_the_features():
    rng = np.random.default_rng(0)
    strong, weak = rng.integers(2, size=(2, 300))
    stack = rng.normal(size=(300, 16, 16))
    stack[:, :8] += 4 * strong[:, None, None]
    stack[:, 8:] += 2 * weak[:, None, None]
    result = ms.classify(stack, classes=2)
    assert compute_adjusted_rand_index(result.labels, strong) == 1
    assert compute_adjusted_rand_index(result.on_components([1]).labels, weak) == 1
    assert compute_adjusted_rand_index(ms.classify(stack, classes=2, components=[1]).labels, weak) == 1
    assert (
        compute_adjusted_rand_index(ms.classify(stack, classes=2, mask=np.indices((16, 16))[0] >= 8).labels, weak) == 1
    )


def test_reconstruction_removes_noise(prealigned_stack, baseline_result):
    assert np.std(baseline_result.rebuild(0).data - prealigned_stack.views.data[prealigned_stack.labels[0] - 1]) < 0.2


def test_new_images_are_assigned(raw_stack, aligned_result):
    new_stack = particles(100, box=48, classes=4, seed=5)
    labels = np.r_[aligned_result.labels, aligned_result.assign(new_stack.image)]
    assert compute_adjusted_rand_index(labels, np.r_[raw_stack.labels, new_stack.labels]) > 0.97


def test_an_offset_changes_no_eigenimage(prealigned_stack, baseline_result):
    result = ms.classify(prealigned_stack.image.data + np.float32(1e4), classes=4)
    np.testing.assert_allclose(result.eigenimages.data[:3], baseline_result.eigenimages.data[:3], atol=1e-3)


@pytest.mark.parametrize(
    "convert", [*LAYOUTS.values(), lambda v: v * 1e-6, lambda v: v * 1e6], ids=[*LAYOUTS, "tiny", "huge"]
)
def test_labels_do_not_depend_on_dtype_or_scale(prealigned_stack, baseline_result, convert):
    result = ms.classify(convert(np.rint(100 * prealigned_stack.image.data) + 1000), classes=4)
    np.testing.assert_array_equal(result.labels, baseline_result.labels)


@pytest.mark.parametrize("chunks", [(37, 11, 20), (1, -1, -1), -1])
def test_result_does_not_depend_on_chunks(raw_stack, aligned_result, chunks):
    result = ms.classify(raw_stack.image.replace(data=da.from_array(raw_stack.image.data, chunks)), classes=4)
    np.testing.assert_array_equal(result.coordinates, aligned_result.coordinates)
    np.testing.assert_array_equal(result.labels, aligned_result.labels)
    assert isinstance(result.aligned.data, da.Array)


def test_result_does_not_depend_on_order(prealigned_stack, baseline_result):
    order = np.random.default_rng(0).permutation(400)
    result = ms.classify(prealigned_stack.image.data[order], classes=4)
    np.testing.assert_array_equal(result.labels, baseline_result.labels[order])
    np.testing.assert_allclose(result.eigenimages.data[:3], baseline_result.eigenimages.data[:3], atol=1e-4)


@pytest.mark.parametrize("align", [False, True])
def test_thousands_of_identical_images(prealigned_stack, align):
    result = ms.classify(prealigned_stack.image.data[:1, ::2, ::2].repeat(3000, axis=0), classes=3, align=align)
    assert result.sizes.sum() == 3000
    assert result.classes == np.count_nonzero(result.sizes) == 3


@pytest.mark.parametrize("align", [False, True])
@pytest.mark.parametrize("count", [1, 2, 17])
def test_as_many_classes_as_images(prealigned_stack, count, align):
    result = ms.classify(prealigned_stack.image.data[:count], classes=count, align=align)
    assert sorted(result.labels) == list(range(1, count + 1))
    assert np.isfinite(result.averages.data).all()
    with pytest.raises(ms.InputError, match="fewer classes"):
        result.cut(count + 1)


@pytest.mark.parametrize("value", [0, 7, np.nan, np.inf])
def test_a_blank_image_is_class_zero(prealigned_stack, baseline_result, value):
    result = ms.classify(np.insert(prealigned_stack.image.data, 5, value, axis=0), classes=4)
    np.testing.assert_array_equal(result.labels, np.insert(baseline_result.labels, 5, 0))
    np.testing.assert_allclose(result.averages.data, baseline_result.averages.data, atol=1e-5)
    assert result.excluded.tolist() == [5]


@pytest.mark.parametrize("key", [np.s_[:, :47, :47], np.s_[:, 3:-2]], ids=["odd", "oblong"])
def test_odd_and_rectangular_boxes(raw_stack, key):
    stack = raw_stack.image.data[key].copy()
    stack[3] = np.nan
    result = ms.classify(stack, classes=4, align=True)
    assert compute_adjusted_rand_index(result.labels, raw_stack.labels) > 0.95
    assert result.averages.spatial_shape == stack.shape[1:]


@pytest.mark.parametrize(
    ("stack", "options", "message"),
    [
        (np.eye(9), {}, "first axis"),
        (np.zeros((5, 9, 9)), {}, "all blank"),
        (np.eye(9)[None], {}, "too few"),
        (np.ones((5, 9, 9, 9)), {"align": True}, "Only 2D"),
        (np.eye(9) * np.arange(1, 6)[:, None, None], {"components": [7]}, "from 0 to 3"),
        (np.ones((5, 9, 9)), {"lowpass": 8, "highpass": 4}, "leaves nothing"),
    ],
)
def test_invalid_input_raises(stack, options, message):
    with pytest.raises(ms.InputError, match=message):
        ms.classify(stack, classes=2, **options)
