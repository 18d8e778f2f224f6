"""Runs on a local cluster of worker processes."""

import os
import signal
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pnpfast
from pnpfast.cli import executors
from pnpfast.core import memory

from ..support import add_noise, load_photograph

distributed = pytest.importorskip("distributed")

IMAGE = add_noise(load_photograph(100, 330), 0.01).astype(np.float32)


@pytest.fixture(scope="module")
def client():
    no_dashboard = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    }
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **no_dashboard) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_cluster_results_match_local_after_worker_is_killed(run, client, monkeypatch):
    monkeypatch.setattr(memory, "DEFAULT_BUDGET_BYTES", {"cpu": 1.2e7})
    monkeypatch.setattr("pnpfast.tiling.grid.PSF_WIDTH_COUNT", 1)
    Path("in").mkdir()
    for index, image in enumerate([IMAGE, IMAGE[:30, :30], IMAGE[::-1], IMAGE[:40, :40]]):
        np.save(f"in/{index}.npy", image)
    command = "deblur in --psf gaussian:1 --steps 2 -o"
    run(f"{command} local")
    pids, killed, submit = client.run(os.getpid), [], executors.SolveQueue.submit

    def submit_and_kill(queue, *arguments):
        submit(queue, *arguments)
        if not killed and (busy := [worker for worker, tasks in client.processing().items() if tasks]):
            os.kill(pids[busy[0]], signal.SIGKILL)
            killed.append(busy[0])

    monkeypatch.setattr(executors.SolveQueue, "submit", submit_and_kill)
    assert run(f"{command} cluster --scheduler {client.scheduler.address}")[0] == 0
    assert killed[0] not in client.nthreads()
    for index in range(4):
        assert_allclose(np.load(f"cluster/{index}.npy"), np.load(f"local/{index}.npy"), atol=2e-3)


def test_dask_array_is_upscaled_on_cluster(client):
    options = {"memory": 3e7, "method": pnpfast.Anneal(1)}
    lazy = pnpfast.upscale(client.persist(da.from_array(IMAGE, 64)), 2, **options)
    assert lazy.image.npartitions > 1
    assert len(distributed.futures_of(lazy.image)) == len(distributed.futures_of(lazy.noise)) == 12
    assert_allclose(client.compute(lazy.image).result(), pnpfast.upscale(IMAGE, 2, **options).image, atol=2e-3)
