"""Tables that the workers cannot hold."""

from contextlib import contextmanager

import dask.dataframe as dd
import numpy as np
import pytest
from distributed import get_worker

from gpuboost.cluster import boosting, waiting
from gpuboost.estimators.boosted_fit import Fit

from ..support import assert_same_model
from .test_boosting import VALUES, X, _patches, eventually, regressor, undo

FRAME = X[["size", "town", "day", "code"]].assign(y=VALUES)


@pytest.fixture
def stored(client, tmp_path, monkeypatch):
    monkeypatch.setattr(boosting, "RESIDENT_SHARE", 0)
    dd.from_pandas(FRAME, npartitions=6).to_parquet(tmp_path)
    return dd.read_parquet(tmp_path)


def fitted_on(frame):
    return regressor().fit(frame.drop(columns="y"), frame["y"])


def statuses(client):
    return {worker["status"] for worker in client.scheduler_info(-1)["workers"].values()}


def fill_memory_once_fitting():
    """In a worker: from the start of a shard's fit, Dask sees 90% of the memory in use."""
    patch, run = _patches.enter_context(pytest.MonkeyPatch.context()), Fit.run

    def run_paused(*arguments):
        worker = get_worker()
        in_use = int(0.9 * worker.memory_manager.memory_limit)
        patch.setattr(worker.monitor, "get_process_memory", lambda: in_use)
        eventually(lambda: worker.status.name == "paused")
        run(*arguments)

    patch.setattr(Fit, "run", run_paused)
    patch.setattr(waiting, "NO_WORKER_SECONDS", 1.0)


@contextmanager
def pausing(client):
    client.run(fill_memory_once_fitting)
    try:
        yield
        assert statuses(client) == {"paused"}
    finally:
        client.run(undo)
        eventually(lambda: statuses(client) == {"running"})


def test_parquet_is_read_by_workers_that_dask_has_paused(client, stored):
    with pausing(client):
        assert_same_model(fitted_on(stored), fitted_on(FRAME))


@pytest.mark.parametrize(
    "change", [lambda frame: frame.persist(), lambda frame: frame.sort_values("y", npartitions=2)]
)
def test_parts_that_need_the_scheduler(stored, use_workers, change):
    use_workers(1)
    frame = change(stored)
    assert_same_model(fitted_on(frame), fitted_on(frame.compute()))


def test_those_are_an_error_on_paused_workers(client, stored):
    with pausing(client), pytest.raises(MemoryError, match="kept a worker paused"):
        fitted_on(stored.persist())


def test_rows_that_move_between_passes_are_an_error(stored):
    def shuffled(part):
        return part.iloc[np.random.default_rng().permutation(len(part))]

    with pytest.raises(ValueError, match="in another order"):
        fitted_on(stored.map_partitions(shuffled))
