import dask
import pytest

from napari_medseg.core.threads import map_parallel


@pytest.mark.parametrize("thread_count", [1, 2, 8])
def test_nested_work_keeps_its_order_and_does_not_deadlock(thread_count):
    with dask.config.set(num_workers=thread_count):
        table = map_parallel(lambda row: map_parallel(lambda column: 20 * row + column, range(20)), range(20))
    assert [value for row in table for value in row] == list(range(400))


def test_an_error_in_any_worker_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        map_parallel(lambda value: 1 / value, range(-50, 50))
