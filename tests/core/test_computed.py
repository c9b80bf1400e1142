from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
import zarr
from scipy import ndimage

import napari_medseg as ms
from napari_medseg.core.blocks.arrays import get_chunks
from napari_medseg.core.blocks.computed import ComputedArray
from napari_medseg.core.blocks.regions import get_relative_region, list_block_regions, pad_and_clip_region
from napari_medseg.core.blocks.tasks import BlockInput, map_regions, reduce_regions
from napari_medseg.core.blocks.views import index_lazily, transpose_lazily
from tests.counting import CountingStore

VALUES = np.random.default_rng(0).random((13, 17, 11), np.float32)
ARRAY_TYPES = {
    "numpy": lambda: VALUES,
    "ragged": lambda: da.from_array(VALUES, ((1, 1, 9, 2), (5, 12), (11,))),
    "zarr": lambda: ms.Image(zarr.create_array({}, data=VALUES, chunks=(4, 5, 6))).create_snapshot().source,
}
for_each_array_type = pytest.mark.parametrize("array_type", ARRAY_TYPES)


def smooth_block(get_input_region, region, block):
    return ndimage.uniform_filter(block, 5)[get_relative_region(region, get_input_region(region))]


def create_smoothed_array(array, chunks=None):
    get_input_region = partial(pad_and_clip_region, halo=(2, 2, 2), shape=array.shape)
    chunks = chunks or get_chunks(array)
    return ComputedArray(
        partial(smooth_block, get_input_region),
        BlockInput(array, get_input_region),
        shape=array.shape,
        dtype="f4",
        chunks=chunks,
    )


@for_each_array_type
def test_blocks_with_halos_equal_the_whole(array_type):
    data = ms.Image(create_smoothed_array(ARRAY_TYPES[array_type](), ((6, 1, 6), (8, 9), (11,)))).data
    assert isinstance(data, np.ndarray if array_type == "numpy" else da.Array)
    np.testing.assert_allclose(data, ndimage.uniform_filter(VALUES, 5), atol=1e-6)


@for_each_array_type
@pytest.mark.parametrize(
    "key", [3, -1, np.s_[2:9:3, ::-2], np.s_[..., 4], np.s_[None, 1], np.s_[1, [5, 2]], np.s_[4:4]]
)
def test_indexing_follows_numpy(array_type, key):
    expected = ndimage.uniform_filter(VALUES, 5)[key]
    result = create_smoothed_array(ARRAY_TYPES[array_type]())
    np.testing.assert_allclose(result[key], expected, atol=1e-6, strict=True)
    np.testing.assert_allclose(result.as_dask[key].compute(), expected, atol=1e-6, strict=True)


@for_each_array_type
def test_views_follow_numpy(array_type):
    key = np.s_[1::5, None, 4, 2:10:2]
    np.testing.assert_array_equal(np.asarray(index_lazily(ARRAY_TYPES[array_type](), key)), VALUES[key], strict=True)
    np.testing.assert_array_equal(
        np.asarray(transpose_lazily(ARRAY_TYPES[array_type](), (2, 0, 1))), VALUES.transpose(2, 0, 1)
    )


def test_outputs_with_halos_decode_each_chunk_once():
    store = CountingStore(VALUES, (4, 5, 6))
    source = ms.Image(store).create_snapshot().source
    dask.compute(*(create_smoothed_array(source, ((4, 4, 5), (5, 12), (11,))).as_dask for _ in range(3)))
    assert set(store.reads.values()) == {1}


def test_a_slice_reads_only_the_chunks_that_it_needs():
    store = CountingStore(VALUES, (1, 17, 11))
    create_smoothed_array(ms.Image(store).create_snapshot().source).as_dask[6].compute()
    assert sorted(index[0] for index in store.reads) == [4, 5, 6, 7, 8]


def test_work_shared_by_the_chunks_of_a_dask_array_is_done_once():
    store = CountingStore(VALUES, (4, 5, 6))
    lazy = store.as_dask()
    create_smoothed_array(lazy - lazy.mean()).as_dask.compute()
    assert set(store.reads.values()) == {1}


@for_each_array_type
def test_reduction_adds_in_order(array_type):
    regions = list_block_regions(((1,) * 13, (17,), (11,)))
    rows = reduce_regions(
        lambda region, block: [block[0, 0, 0]], regions, BlockInput(ARRAY_TYPES[array_type]()), stage="Adding"
    )
    assert rows == VALUES[:, 0, 0].tolist()


def test_cancelling_stops_the_remaining_blocks():
    finished_regions = []

    def cancel_after_first_block(stage, fraction):
        if finished_regions:
            raise ms.Cancelled

    with ms.progress(cancel_after_first_block), dask.config.set(num_workers=2), pytest.raises(ms.Cancelled):
        map_regions(finished_regions.append, list_block_regions(((1,) * 500,)), stage="Working")
    assert len(finished_regions) < 20
