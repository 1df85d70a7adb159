import dask
import pytest
from distributed import Client, LocalCluster

from gpuboost.cluster import waiting

from ..support import HANG_SECONDS

N_WORKERS = 3
LOOPBACK = {
    "threads_per_worker": 1,
    "protocol": "tcp",
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard": False, "dashboard_address": "127.0.0.1:0"},
}


@pytest.hookimpl(tryfirst=True)  # xdist reads the marks in its own hook
def pytest_collection_modifyitems(items):
    for item in items:
        if "cluster" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("cluster"))


@pytest.fixture(scope="session")
def cluster():
    # Or a worker that is restarting 15 seconds after an earlier death is dropped for good.
    patience = dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"})
    with patience, LocalCluster(n_workers=N_WORKERS, **LOOPBACK) as cluster:
        yield cluster


@pytest.fixture
def client(cluster):
    """The current client, for this test alone, with every worker there."""
    with Client(cluster) as client:
        client.wait_for_workers(N_WORKERS, HANG_SECONDS)
        yield client


@pytest.fixture
def use_workers(client, monkeypatch):
    """`use_workers(n)` hides all but n workers from `waiting.live_workers`, and lists those."""

    def use(n_workers):
        hidden, nthreads = waiting.live_workers(client)[n_workers:], client.nthreads
        monkeypatch.setattr(
            client, "nthreads", lambda: {at: n for at, n in nthreads().items() if at not in hidden}
        )
        return waiting.live_workers(client)

    return use
