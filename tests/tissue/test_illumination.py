import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

import napari_medseg as ms
from napari_medseg.samples.tiles import create_tiles, create_vignetting
from napari_medseg.tissue import Illumination, estimate_illumination
from tests.counting import CountingStore

FIELD = create_vignetting()
SPECIMENS = {
    "sparse": {},
    "no offset": {"offset": 0},
    "dense": {"cell_count": 350},
    "bright background": {"background": 300},
    "bright field": {"is_bright_field": True},
}


def compute_field_error(estimate, field):
    return float(np.log(np.asarray(estimate) / field).std())


@pytest.fixture(scope="module")
def tiles():
    return create_tiles(FIELD, 6)


@pytest.fixture(scope="module")
def illumination(tiles):
    return estimate_illumination(tiles)


@pytest.mark.parametrize("specimen", SPECIMENS)
def test_field_from_twenty_tiles_and_from_one(specimen):
    images = create_tiles(FIELD, 20, **SPECIMENS[specimen])
    assert compute_field_error(estimate_illumination(images).field, FIELD) < 0.02
    assert compute_field_error(estimate_illumination(images[0]).field, FIELD) < 0.04
    assert compute_field_error(ms.segment(images[0], classes=2).bias, FIELD) < 0.04


def test_objects_give_the_field_on_a_black_background():
    images = create_tiles(FIELD, 20, cell_count=100, background=0)
    assert compute_field_error(estimate_illumination(images).field, FIELD) < 0.04


def test_the_objects_reveal_an_offset_that_has_shot_noise():
    rng = np.random.default_rng(0)
    spots = ndimage.gaussian_filter(30_000.0 * (rng.random((20, *FIELD.shape)) < 0.001), (0, 3, 3))
    assert estimate_illumination(rng.poisson(100 + FIELD * (300 + spots))).offset == pytest.approx(100, abs=15)


def test_tissue_without_a_background():
    rng = np.random.default_rng(0)
    texture = ndimage.gaussian_filter(rng.normal(size=(20, *FIELD.shape)), (0, 2, 2))
    images = rng.poisson(400 * np.exp(0.4 * texture / texture.std()) * FIELD) + 100
    assert compute_field_error(estimate_illumination(images, offset=100).field, FIELD) < 0.02


def test_uniform_illumination_is_left_alone():
    images = create_tiles(np.ones_like(FIELD), 1)
    assert compute_field_error(estimate_illumination(images).field, 1) < 0.005
    assert compute_field_error(ms.segment(images[0]).bias, 1) < 0.005


def test_apply_follows_the_formula(tiles, illumination):
    assert illumination.offset == pytest.approx(100, abs=3)
    assert illumination.field.data.mean() == pytest.approx(1, abs=0.005)
    expected = (tiles - illumination.offset) / illumination.field.data + illumination.offset
    np.testing.assert_allclose(illumination.apply(tiles).data, expected, rtol=1e-5)
    np.testing.assert_allclose(illumination.apply(tiles[0]).data, expected[0], rtol=1e-5)


def test_lists_series_and_chunks_give_the_same_field(tiles, illumination):
    with_blank_tile = [*tiles, np.zeros_like(tiles[0])]
    for images in (list(tiles), ms.Image(tiles, axes=["time"]), da.from_array(tiles, (2, 50, 70))):
        np.testing.assert_allclose(estimate_illumination(images).field.data, illumination.field.data, rtol=1e-4)
    assert compute_field_error(estimate_illumination(with_blank_tile).field, FIELD) < 0.03


@pytest.mark.parametrize("axes", [("time", "channel"), ("channel", "time")])
def test_each_channel_has_its_own_field_and_offset(tiles, axes):
    channels = [tiles, create_tiles(FIELD[::-1], 6, offset=300, seed=1)]
    image = ms.Image(np.stack(channels, axes.index("channel")), axes=axes)
    result = estimate_illumination(image)
    np.testing.assert_allclose(result.offset, [100, 300], atol=4)
    assert compute_field_error(result.field.data[1], FIELD[::-1]) < 0.03
    corrected = result.apply(image).select_index("channel", 1).data
    np.testing.assert_allclose(
        corrected, (channels[1] - result.offset[1]) / result.field.data[1] + result.offset[1], 1e-5
    )


def test_a_large_plate_is_sampled_and_corrected_lazily(tiles):
    store = CountingStore(np.broadcast_to(tiles[0], (100_000, *FIELD.shape)), (1, *FIELD.shape))
    plate = ms.Image(store, axes=["image"])
    corrected = estimate_illumination(plate).apply(plate)
    assert corrected.lazy
    assert len(store.reads) == 128
    np.asarray(corrected.frame(7))
    assert len(store.reads) <= 129


def test_a_saved_illumination_gives_the_same_correction(tiles, illumination, tmp_path):
    ms.write(tmp_path / "illumination.tif", illumination.to_image())
    loaded = Illumination.from_image(ms.read(tmp_path / "illumination.tif"))
    np.testing.assert_array_equal(loaded.apply(tiles).data, illumination.apply(tiles).data)


def test_refusals(tiles, illumination):
    with pytest.raises(ms.InputError, match=r"\(1, 100, 256\)"):
        illumination.apply(tiles[:, :100])
    with pytest.raises(ms.InputError, match=r"images\[1\]"):
        estimate_illumination([tiles[0], tiles[1, :100]])
    with pytest.raises(ms.InputError, match="constant"):
        estimate_illumination(np.ones((3, 32, 32)))
    with pytest.raises(ms.InputError, match="at least 16"):
        estimate_illumination(tiles[:, :5, :5])
    with pytest.raises(ms.InputError, match="constant offset"):
        Illumination.from_image(ms.Image(tiles[:2], axes=["image"]))


def test_segment_removes_the_field_above_the_offset(tiles):
    result = ms.segment(tiles[0], classes=2)
    assert result.offset == pytest.approx(100, abs=4)
    expected = (tiles[0] - result.offset) / result.bias.data + result.offset
    np.testing.assert_allclose(result.corrected.data, expected, rtol=1e-5)
    is_cell = (tiles[0] - 100.0) / FIELD > 200
    assert result.mask.data[is_cell].mean() > 0.98
    assert result.mask.data[~ndimage.binary_dilation(is_cell, iterations=3)].mean() < 0.01
    assert result.refit(stiffness=2).stiffness == 2


def test_the_background_around_a_mask_gives_the_field(tiles):
    mask = (tiles[0] - 100.0) / FIELD > 200
    result = ms.segment(tiles[0], classes=2, mask=mask)
    assert compute_field_error(result.bias, FIELD) < 0.04
    np.testing.assert_array_equal(result.mask.data, mask)


def test_a_hazy_background_still_gives_the_field():
    haze = ndimage.gaussian_filter(np.random.default_rng(1).normal(size=FIELD.shape), 3)
    image = create_tiles(FIELD, 1, background=300, offset=0)[0] + 20 * haze / haze.std() * FIELD
    assert compute_field_error(ms.segment(image).bias, FIELD) < 0.04
