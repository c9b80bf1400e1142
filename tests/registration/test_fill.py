"""Voxels outside the moving image, and color."""

import dask.array as da
import numpy as np
import pytest

import napari_medseg as ms
from tests.grids import create_rigid_matrix
from tests.registration.scenes import add_noise, create_ct, generate_texture

SHIFT = np.array([[1, 0, 30], [0, 1, 0], [0, 0, 1]])
BODY = np.hypot(*np.indices((80, 80)) - 40) < 28
TISSUE = generate_texture(BODY.shape)
BACKGROUNDS = {
    "fluorescence with an offset": (add_noise(100 + BODY * (300 + 50 * TISSUE), 3), 100),
    "bright field": (add_noise(240 - BODY * (120 + 30 * TISSUE), 2), 240),
    "magnitude": (np.abs(add_noise(BODY * (800 + 100 * TISSUE), 20)), 0),
    "no background": (np.float32(TISSUE), 0),
    "labels": (np.uint8(7 - 4 * BODY), 0),
}


@pytest.mark.parametrize(("values", "expected"), BACKGROUNDS.values(), ids=BACKGROUNDS)
def test_default_fill_is_the_background(values, expected):
    filled = ms.apply(SHIFT, values, like=values).data[60:]
    np.testing.assert_allclose(filled, expected, rtol=0.02)
    np.testing.assert_array_equal(ms.apply(SHIFT, da.from_array(values, 30), like=values).data[60:], filled)


@pytest.mark.parametrize("padding", [None, -3024])
def test_ct_is_filled_with_air_and_coverage_shows_where(padding):
    fixed = create_ct(padding=padding)
    moving = fixed.replace(data=fixed.data[10:], affine=fixed.affine @ create_rigid_matrix(shift=(10, 0, 0)))
    result = ms.register(fixed, moving)
    np.testing.assert_allclose(result.resampled.data[:10], -1000, atol=5)
    assert not result.coverage.data[:10].any()
    assert result.coverage.data[10:].all()


def test_fill_option(scans2d):
    result = ms.register(scans2d.fixed, scans2d.moving.replace(data=scans2d.moving.data[:90]), fill=-5)
    np.testing.assert_array_equal(result.resampled.data == -5, result.coverage.data == 0)
    assert 0 < result.coverage.data.mean() < 0.9


@pytest.mark.parametrize("component_count", [3, 4])
def test_rgb_arrays_register_without_a_channel(component_count):
    background = np.array([245, 230, 210, 255][:component_count])
    stain = np.array([1, 1.5, 0.6, 0][:component_count])
    fixed = np.uint8(np.clip(background - (BODY * (80 + 20 * TISSUE))[..., None] * stain, 0, 255))
    result = ms.register(fixed, np.roll(fixed, (4, -3), (0, 1)))
    assert result.transform([40, 40]) == pytest.approx([44, 37], abs=0.05)
    assert result.resampled.axes == ("channel",)
    np.testing.assert_array_equal(result.resampled.data[:, -1, 0], background[:3])
