import numpy as np
import pytest
from scipy import ndimage

import napari_medseg as ms
from napari_medseg.samples.scores import compute_adjusted_rand_index

RNG = np.random.default_rng(0)
PATTERNS = ndimage.gaussian_filter(RNG.normal(size=(6, 24, 24)), (0, 2, 2)) * 7
EXPECTED_LABELS = RNG.integers(0, 5, 1200)
NOISE = RNG.normal(size=(1200, 24, 24))
VIEWS = 2 * PATTERNS[5] + 0.5 * PATTERNS[EXPECTED_LABELS]


@pytest.mark.parametrize(
    ("images", "normalized"),
    [
        pytest.param(VIEWS * RNG.lognormal(0, 0.3, (1200, 1, 1)) + NOISE / 2, True, id="uneven exposure"),
        pytest.param(VIEWS + NOISE / 2, False, id="even exposure"),
        pytest.param(PATTERNS[5] * (1 + EXPECTED_LABELS[:, None, None] / 2) + NOISE, False, id="classes of contrast"),
    ],
)
def test_ordinary_images_are_normalized_only_where_exposure_hides_the_classes(images, normalized):
    result = ms.classify(images, classes=5)
    assert result.normalized == normalized
    assert compute_adjusted_rand_index(result.labels, EXPECTED_LABELS) > 0.98
    np.testing.assert_allclose(result.averages.data[0], images[result.labels == 1].mean(axis=0), atol=1e-4)


def test_images_with_nothing_in_common_are_not_normalized():
    images = np.tensordot(RNG.normal(size=(1200, 3)) * [4, 2, 1], PATTERNS[:3], 1) + NOISE
    assert not ms.classify(images, classes=3).normalized
