import dask.array as da
import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.core.masks import resample_mask, validate_mask

MASK = np.random.default_rng(0).integers(0, 4, (6, 8), np.uint8)


def test_a_coarser_mask_is_matched_through_the_world_whatever_the_chunks():
    grid = ms.Image(da.zeros((12, 20), chunks=(5, 3)), unit="mm")
    mask = ms.Image(MASK, [[2000, 0, 500], [0, 2000, 500], [0, 0, 1]], unit="um")
    expected = np.pad(MASK.repeat(2, 0).repeat(2, 1), [(0, 0), (0, 4)])
    np.testing.assert_array_equal(np.asarray(resample_mask(validate_mask(mask, grid), grid)), expected)


def test_a_tiny_offset_changes_nothing():
    mask = ms.Image(MASK, [[1, 0, 1e-5], [0, 1, -1e-5], [0, 0, 1]])
    assert resample_mask(mask, ms.Image(MASK)) is MASK


def test_a_plain_array_must_have_the_shape_of_the_grid():
    with pytest.raises(ms.InputError, match=r"\(6, 8\).*\(8, 6\)"):
        validate_mask(MASK, ms.Image(MASK.T))
