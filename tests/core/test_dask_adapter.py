"""Contract tests for the dask internals that the adapter relies on."""

import re
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.core.blocks.dask_adapter import BlockGraph, get_active_client
from napari_medseg.core.blocks.regions import list_block_regions
from tests.counting import CountingStore

VALUES = np.arange(24.0)
REGIONS = list_block_regions(((3,) * 8,))


def ignore_progress(_fraction):
    pass


@pytest.mark.parametrize("thread_count", [1, 2])
def test_progress_callback_counts_finished_tasks(thread_count):
    fractions = []
    with dask.config.set(num_workers=thread_count):
        starts = BlockGraph(lambda region: region[0].start, []).map(REGIONS, None, fractions.append)
    assert starts == list(range(0, 24, 3))
    assert len(fractions) == len(REGIONS)
    assert fractions == sorted(set(fractions))
    assert fractions[-1] == 1


def test_independent_tasks_start_in_region_order():
    started = []
    with dask.config.set(num_workers=1):
        BlockGraph(started.append, []).map(REGIONS, None, ignore_progress)
    assert started == REGIONS


def test_unneeded_chunks_of_a_dependency_are_culled():
    store = CountingStore(VALUES, (4,))
    graph = BlockGraph(lambda _region, block: block.tolist(), [(store.as_dask(), lambda region: region)])
    assert graph.map(REGIONS[1:2], None, ignore_progress) == [[3, 4, 5]]
    assert set(store.reads) == {(0,), (1,)}


def test_reduction_folds_from_left_to_right():
    graph = BlockGraph(lambda region: str(region[0].start // 3), [])
    assert graph.reduce(REGIONS[:3], lambda left, right: f"({left}{right})", None, ignore_progress) == "((01)2)"


def test_graph_becomes_a_dask_array():
    graph = BlockGraph(lambda _region, block: -block, [(da.from_array(VALUES, 5), lambda region: region)])
    np.testing.assert_array_equal(graph.to_dask_array("negated", ((3,) * 8,), float)[2:].compute(), -VALUES[2:])


def test_no_task_outlives_an_error():
    running = set()

    def fail_in_first_region(region):
        running.add(region[0].start)
        time.sleep(0.05 if region[0].start else 0.01)
        running.remove(region[0].start)
        return 1 / region[0].start

    with dask.config.set(num_workers=2), pytest.raises(ZeroDivisionError):
        BlockGraph(fail_in_first_region, []).map(REGIONS, None, ignore_progress)
    assert not running


def test_local_scheduler_is_no_client():
    import distributed  # noqa: F401

    with dask.config.set(scheduler="threads"):
        assert get_active_client() is None


def test_only_the_adapter_imports_dask_internals():
    pattern = re.compile(r"from dask\.(base|highlevelgraph|local|task_spec|_\w+) import")
    sources = Path(ms.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if pattern.search(path.read_text(encoding="utf-8"))] == ["dask_adapter.py"]
