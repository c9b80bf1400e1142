"""The same calls on a real cluster of worker processes."""

import os
import signal

import dask.array as da
import distributed
import numpy as np
import pytest

import napari_medseg as ms
from napari_medseg.cli import main
from napari_medseg.samples.particles import particles


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        cluster.get_client() as made,
    ):
        yield made


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_medseg.io.stores.LAZY_BYTES", 1)

    def store(name, image):
        ms.write(tmp_path / name, image)
        return ms.read(tmp_path / name)

    return store


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_segment_from_store_to_store(client, scan, stored, tmp_path, monkeypatch):
    wanted, image = ms.segment(scan.image, smoothing=1), stored("t1.ome.zarr", scan.image)
    before = tasks_done(client)
    with monkeypatch.context() as here:
        here.setattr("napari_medseg.io.stores.Store.read", lambda *_: pytest.fail("The client read the volume."))
        result = ms.segment(image, smoothing=1)
        ms.write_many({tmp_path / "labels.ome.zarr": result.labels, tmp_path / "corrected.nii": result.corrected})
    assert tasks_done(client) > before
    np.testing.assert_array_equal(ms.read(tmp_path / "labels.ome.zarr").data, wanted.labels.data)
    np.testing.assert_allclose(ms.read(tmp_path / "corrected.nii").data, wanted.corrected.data, rtol=1e-5)


def test_register(client, scans, stored):
    fixed, moving = stored("a.ome.zarr", scans.fixed), stored("b.nii.gz", scans.moving)
    wanted, found = (
        ms.register(fixed.load(), moving.load(), model="deformable"),
        ms.register(fixed, moving, model="deformable"),
    )
    np.testing.assert_allclose(found.resampled.data, wanted.resampled.data, atol=0.01)


def test_classify(client, stored):
    stack = stored("a.star", particles(300, box=32, classes=3, ctf=True).image)
    wanted, found = ms.classify(stack.load(), classes=3), ms.classify(stack, classes=3)
    np.testing.assert_array_equal(found.labels, wanted.labels)
    np.testing.assert_allclose(found.averages.data, wanted.averages.data, atol=1e-5)


def test_the_command_line_joins_a_scheduler(client, scan, stored, tmp_path):
    stored("t1.nii", scan.image)
    before = tasks_done(client)
    assert (
        main(["segment", f"{tmp_path}/t1.nii", "-o", f"{tmp_path}/out", "--scheduler", client.scheduler.address]) == 0
    )
    assert tasks_done(client) > before
    np.testing.assert_array_equal(ms.read(tmp_path / "out/labels.nii").data, ms.segment(scan.image).labels.data)


def test_progress_and_cancel(client, scan):
    fractions = []

    def watch(_stage, fraction):
        fractions.append(fraction)
        if fraction and fraction < 1:
            raise ms.Cancelled

    with ms.progress(watch), pytest.raises(ms.Cancelled):
        ms.segment(da.from_array(scan.image.data, 7), atlas=None)
    assert fractions[0] == 0 < fractions[-1] < 1


def test_a_killed_worker_changes_nothing(client, scan):
    victims = [next(iter(client.run(os.getpid).values()))]

    def kill(_stage, fraction):
        if victims and fraction and fraction < 1:
            os.kill(victims.pop(), signal.SIGKILL)

    with ms.progress(kill):
        result = ms.segment(scan.image.with_data(da.from_array(scan.image.data, 10)))
    assert not victims
    np.testing.assert_array_equal(result.labels.data, ms.segment(scan.image).labels.data)
