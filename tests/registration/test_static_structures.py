"""Structures that are fixed to the scanner must not anchor the result, and partial motion must be noticed."""

import numpy as np
import pytest
from scipy import ndimage

import napari_medseg as ms
from tests.grids import create_rigid_matrix
from tests.registration.scenes import add_noise, create_ct, create_vignetting, crop_scene, generate_texture

HEAD_POINTS = np.random.default_rng(0).uniform(-50, 50, (100, 3))
SIZE = 160
STATIC_PATTERNS = {
    "vignetting": create_vignetting(SIZE),
    "aperture": np.hypot(*np.indices((SIZE, SIZE)) - SIZE / 2) < 0.45 * SIZE,
    "dust": 1 - 0.6 * ndimage.gaussian_filter(np.float32(generate_texture((SIZE, SIZE), 3, seed=1) > 2), 1),
}


@pytest.mark.parametrize(
    ("degrees", "shift", "padding"), [((1, 0.5, 0), (1, 1, 1), None), ((5, 2, 3), (3, 3, 4), -3024)]
)
def test_ct_holder_and_padding_do_not_anchor_the_head(degrees, shift, padding):
    motion = create_rigid_matrix(degrees, shift)
    fixed, moving = (create_ct(m, seed, has_holder=True, padding=padding) for seed, m in enumerate([None, motion]))
    result = ms.register(fixed, moving)
    assert np.linalg.norm(result.transform(HEAD_POINTS) - ms.Linear(motion)(HEAD_POINTS), axis=1).mean() < 0.3
    assert result.quality.ok
    assert result.fixed_range[0] > -1100


@pytest.mark.parametrize("pattern", STATIC_PATTERNS.values(), ids=STATIC_PATTERNS)
def test_static_pattern_does_not_anchor_a_faint_sample(pattern):
    scene = 1 + 0.03 * generate_texture((220, 220))
    shifts = [(0, 0), (2, -1.5), (4.3, -2.6), (6.5, -4.2)]
    frames = np.stack([add_noise(crop_scene(scene, s, SIZE) * pattern, 0.005, i) for i, s in enumerate(shifts)])
    result = ms.register(frames[0], frames[-1])
    assert result.transform([80, 80]) - 80 == pytest.approx(shifts[-1], abs=0.15)
    assert result.quality.ok
    transforms = ms.register(frames, frames).transforms
    np.testing.assert_allclose([transform([80, 80]) - 80 for transform in transforms], shifts, atol=0.15)


def test_moving_peripheral_part_does_not_displace_a_static_object(scans2d):
    values = scans2d.fixed.data.copy()
    values[100:] = np.roll(values[100:], 3, axis=1)
    result = ms.register(scans2d.fixed, scans2d.fixed.with_data(add_noise(values, 10)))
    assert np.abs(result.transform(scans2d.points) - scans2d.points).max() < 0.3


def test_parts_that_move_differently_fail_the_quality_check(scans2d):
    values = scans2d.moving.data.copy()
    values[len(values) // 2 :] = np.roll(values[len(values) // 2 :], 7, axis=1)
    quality = ms.register(scans2d.fixed, scans2d.moving.with_data(values)).quality
    assert any(reason.startswith("Parts move differently") for reason in quality.reasons)
