import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import dask
import numpy as np
import pytest
import scipy.linalg  # noqa: F401
from threadpoolctl import threadpool_info, threadpool_limits

from napari_medseg.core.blas import limit_blas_threads
from napari_medseg.core.blocks.computed import ComputedArray
from napari_medseg.core.threads import submit_task


def get_blas_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def set_blas_threads(count):
    # From a thread that ends, so that no living thread owns the setting.
    setter = threading.Thread(target=threadpool_limits, args=(count, "blas"))
    setter.start()
    setter.join()


@pytest.fixture(autouse=True)
def three_blas_threads():
    previous_count = max(get_blas_thread_counts())
    set_blas_threads(3)
    yield
    set_blas_threads(previous_count)


@pytest.fixture
def workers():
    """Two threads that stay alive between jobs, as a viewer's do."""
    with ThreadPoolExecutor(1) as first, ThreadPoolExecutor(1) as second:
        yield first, second


def get_thread_counts_in_job():
    with limit_blas_threads():
        return get_blas_thread_counts()


def test_the_limit_holds_on_whichever_thread_runs_the_next_job(workers):
    assert get_thread_counts_in_job() == {1}
    assert [worker.submit(get_thread_counts_in_job).result() for worker in workers] == [{1}, {1}]
    assert get_thread_counts_in_job() == {1}
    assert get_blas_thread_counts() == {3}


def test_the_limit_lasts_until_the_last_job_ends_even_if_it_began_second(workers):
    jobs = limit_blas_threads(), limit_blas_threads()
    for worker, job in zip(workers, jobs, strict=True):
        worker.submit(job.__enter__).result()
    workers[0].submit(jobs[0].__exit__, None, None, None).result()
    assert workers[1].submit(get_blas_thread_counts).result() == {1}
    workers[1].submit(jobs[1].__exit__, None, None, None).result()
    assert get_blas_thread_counts() == {3}


def test_the_users_own_limit_works_around_a_job_and_after_it(workers):
    workers[0].submit(get_thread_counts_in_job).result()
    with threadpool_limits(2, "blas"):
        assert get_blas_thread_counts() == {2}
        assert get_thread_counts_in_job() == {1}
        assert get_blas_thread_counts() == {2}
    assert get_blas_thread_counts() == {3}


def test_the_limit_reaches_the_pool():
    with dask.config.set(num_workers=2), limit_blas_threads():
        assert submit_task(get_blas_thread_counts).result() == {1}


@pytest.mark.parametrize("chunks", [((4,),), ((2, 2),)])
def test_results_are_computed_under_the_limit_however_they_are_read(chunks):
    def record_thread_count(region):
        return np.full(region[0].stop - region[0].start, max(get_blas_thread_counts()))

    result = ComputedArray(record_thread_count, shape=(4,), dtype=int, chunks=chunks)
    assert result[:].tolist() == result.as_dask.compute().tolist() == [1] * 4


def test_accelerate_is_limited_and_restored(monkeypatch):
    modes = [0]
    accelerate = SimpleNamespace(BLASGetThreading=lambda: modes[-1], BLASSetThreading=modes.append)
    monkeypatch.setattr("napari_medseg.core.blas._load_accelerate", lambda: accelerate)
    with limit_blas_threads():
        assert modes == [0, 1]
    assert modes == [0, 1, 0]
