"""Time series and serial sections."""

import dask
import numpy as np
import pytest
from scipy import ndimage

import napari_medseg as ms
from tests.grids import create_rigid_matrix
from tests.registration.scenes import add_noise, create_vignetting, crop_scene, generate_texture

SIZE = 128
SCENE = generate_texture((260, 260), 3)


def generate_drift(frame_count):
    drift = np.cumsum(np.random.default_rng(0).normal([1, -0.7], 0.6, (frame_count, 2)), axis=0)
    return drift - drift[0]


def create_movie(drift, noise=0.1):
    return np.stack([add_noise(crop_scene(SCENE, shift, SIZE), noise, seed) for seed, shift in enumerate(drift)])


def get_shifts(result):
    return np.array([transform([64, 64]) - 64 for transform in result.transforms])


@pytest.fixture(scope="module")
def migrating_cells():
    rng = np.random.default_rng(2)
    drift = generate_drift(20)
    positions = rng.uniform(0, 300, (160, 2))
    velocities = rng.normal(0, 1, positions.shape)
    frames = []
    for index, shift in enumerate(drift):
        velocities = 0.8 * velocities + rng.normal(0, 0.6, velocities.shape)
        positions += velocities
        scene = np.zeros((300, 300))
        scene[*np.rint(positions).astype(int).T % 300] = 1
        cells = np.tanh(300 * ndimage.gaussian_filter(scene, 3))
        signal = 200 * np.exp(-index / 20) * crop_scene(cells, shift, 200) + 20
        frames.append(rng.poisson(signal * create_vignetting(200)) + 100)
    return np.uint16(frames), drift


def test_drift_is_tracked_while_cells_migrate(migrating_cells):
    movie, drift = migrating_cells
    result = ms.register(movie, movie, model="translation")
    assert np.linalg.norm(get_shifts(result) - drift, axis=1).max() < 4
    assert result.quality.ok
    assert result.resampled.shape == movie.shape


def test_cells_that_coincide_by_chance_are_not_static_structures(migrating_cells, monkeypatch):
    monkeypatch.setattr("napari_medseg.registration.series.pipeline.find_static_structures", pytest.fail)
    movie, _ = migrating_cells
    assert ms.register(movie, movie, model="translation").quality.ok


def test_one_frame_as_fixed_image_uses_the_neighbors_too(migrating_cells):
    movie, drift = migrating_cells
    result = ms.register(movie[-1], ms.Image(movie, axes=["time"]), model="translation")
    assert np.linalg.norm(get_shifts(result) - (drift - drift[-1]), axis=1).max() < 4


def test_errors_do_not_accumulate_or_depend_on_threads():
    drift = np.tile(generate_drift(10), (5, 1))
    movie = create_movie(drift, noise=0.5)
    shifts = []
    for thread_count in (1, 4):
        with dask.config.set(num_workers=thread_count):
            shifts.append(get_shifts(ms.register(movie, movie.copy(), reference=20)))
    assert np.abs(shifts[0] - drift).max() < 0.2
    np.testing.assert_array_equal(*shifts)


def test_damaged_frame_fails_and_does_not_break_the_chain():
    drift = generate_drift(8)
    movie = create_movie(drift)
    movie[4] = generate_texture((SIZE, SIZE), 3, seed=5)
    result = ms.register(movie, movie)
    assert [row["frame"] for row in result.motion if not row["ok"]] == [result.worst_frame] == [4]
    assert result.quality.reasons[0].startswith("Frame 4: The frame jumps")
    assert np.abs(np.delete(get_shifts(result) - drift, 4, axis=0)).max() < 0.1


def test_real_stage_jump_is_recovered():
    drift = generate_drift(8)
    drift[5:] += (25, 30)
    movie = create_movie(drift)
    result = ms.register(movie, movie)
    assert np.abs(get_shifts(result) - drift).max() < 0.1
    assert result.quality.ok


@pytest.mark.parametrize("noise", [0, 0.1])
def test_default_reference_has_content(noise):
    drift = generate_drift(6)
    movie = create_movie(drift)
    movie[0] = add_noise(np.zeros((SIZE, SIZE)), noise)
    result = ms.register(movie, movie)
    assert result.reference == 1
    np.testing.assert_array_equal(get_shifts(result)[0], 0)
    assert [row["ok"] for row in result.motion] == [False] + [True] * 5
    assert np.abs(get_shifts(result) - (drift - drift[1]))[1:].max() < 0.1


def test_serial_sections_at_any_angle(scans2d):
    image = ms.Image(np.pad(scans2d.fixed.data, ((6, 6), (18, 18))))
    center = ms.Linear(create_rigid_matrix(shift=(0, 70, 70))[1:, 1:])
    rotations = [ms.Linear(create_rigid_matrix((angle, 0, 0))[1:, 1:]) for angle in (0, 100, -30, 175)]
    transforms = [center @ rotation @ center.inverse() for rotation in rotations]
    sections = np.stack([ms.apply(transform.inverse(), image, like=image).data for transform in transforms])
    result = ms.register(sections, sections)
    points = [[50, 50], [90, 80]]
    np.testing.assert_allclose([t(points) for t in result.transforms], [t(points) for t in transforms], atol=0.3)


def test_volume_series_registers_to_another_contrast(scans):
    frames = [np.roll(scans.moving.data, shift, axis=1) for shift in (0, 1, 2)]
    result = ms.register(scans.fixed, scans.moving.with_data(np.stack(frames), axes=["time"]))
    for shift, transform in enumerate(result.transforms):
        motion = ms.Linear(create_rigid_matrix(shift=(0, shift * scans.moving.spacing[1], 0)))
        assert scans.error(motion.inverse() @ transform) < 1
    assert result.coverage.shape == result.resampled.shape == (3, *scans.fixed.shape)


def test_mask_selects_the_motion_to_track():
    drift = generate_drift(5)
    movie = create_movie(drift)
    movie[:, 50:] = create_movie(-drift)[:, 50:]
    mask = np.indices((SIZE, SIZE))[0] < 40
    result = ms.register(movie, movie, model="translation", fixed_mask=mask)
    assert np.abs(get_shifts(result) - drift).max() < 0.2


def test_deformable_series():
    drift = generate_drift(2)
    movie = create_movie(drift)
    result = ms.register(movie, movie, model="deformable")
    assert np.abs(get_shifts(result) - drift).max() < 0.2
    assert result.frame(1).deformation is not None
