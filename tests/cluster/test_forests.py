import gc
import os
import pickle
import time
from contextlib import ExitStack
from unittest import mock

import dask
import numpy as np
import pytest
from distributed import Client, LocalCluster, Status, WorkerPlugin, get_client
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import gpuboost as gb
from gpuboost.backends import selection
from gpuboost.cluster import forests, waiting

from ..estimators.every import answers, assert_same, small
from ..support import HANG_SECONDS
from ..targets import emulated_gpu
from .conftest import LOOPBACK
from .tables import in_parts, mixed_table

X, VALUES, LABELS, WEIGHTS = mixed_table()
NUMBERS = X[["size", "fine", "code"]].to_numpy()
pytestmark = pytest.mark.filterwarnings("ignore:Some inputs do not have OOB")


def assert_same_model(model, expected, table=X):
    assert_same(model, expected)
    assert_same(answers(model, table), answers(expected, table))


def assert_same_fit(model, table, y, weights=None):
    expected = clone(model).fit(table, y, weights)
    model.fit(in_parts(table), in_parts(y), None if weights is None else in_parts(weights))
    assert_same_model(model, expected, table)
    return expected


@pytest.mark.parametrize(
    ("n_workers", "name", "parameters"),
    [
        (1, "RandomForestClassifier", {"oob_score": True, "class_weight": "balanced_subsample"}),
        (2, "RandomForestRegressor", {"oob_score": True, "max_samples": 0.5, "max_bins": 8}),
        (3, "ExtraTreesClassifier", {"class_weight": "balanced"}),
        (
            3,
            "ExtraTreesRegressor",
            {"categorical_features": ["code"], "unknown_categories": "error"},
        ),
        (3, "BaggingClassifier", {"oob_score": True, "max_features": 0.6}),
        (
            2,
            "BaggingRegressor",
            {"estimator": small("GradientBoostingRegressor"), "oob_score": True},
        ),
    ],
)
def test_the_model_is_that_of_one_process(use_workers, tmp_path, n_workers, name, parameters):
    use_workers(n_workers)
    model = small(name, n_estimators=5, **parameters)
    y, known = LABELS if is_classifier(model) else VALUES, (WEIGHTS > 0).to_numpy()
    expected = clone(model).fit(X, y, WEIGHTS)
    model.fit(in_parts(X), in_parts(y), in_parts(WEIGHTS))
    assert_same_model(model, expected, X[known])
    assert b"dask" not in pickle.dumps(model)
    model.save(tmp_path / "model")
    assert_same_model(gb.load(tmp_path / "model"), expected, X[known])


@pytest.mark.emulated
@pytest.mark.parametrize("n_gpus", [1, 3])
def test_workers_with_gpus_grow_the_same_trees(client, n_gpus):
    def plug_in(dask_worker):
        dask_worker.gpu = ExitStack()
        dask_worker.gpu.enter_context(emulated_gpu())
        dask_worker.gpu.enter_context(mock.patch.object(selection, "MIN_GPU_CORE_SECONDS", 0))

    model = small("RandomForestRegressor", device="auto", oob_score=True, max_depth=2)
    expected, chosen = clone(model).fit(X, VALUES, WEIGHTS), waiting.live_workers(client)[:n_gpus]
    client.run(plug_in, workers=chosen)
    try:
        model.fit(in_parts(X), VALUES, WEIGHTS)
    finally:
        client.run(lambda dask_worker: dask_worker.gpu.close(), workers=chosen)
    assert model.device_ == "cuda:0"
    model.device_ = "cpu"
    assert_same_model(model, expected)


def test_a_worker_may_load_its_kernels_between_two_tasks():
    model = small("RandomForestRegressor").fit(NUMBERS, VALUES)
    table = forests._encode((model, False), {"X": NUMBERS, "y": VALUES, "sample_weight": None})
    for kernels in (False, True):
        with gb.config_context(kernels=kernels), model._members_backend(NUMBERS, 3) as backend:
            given = table.on(backend), table.found, model._new_members(0), {}
            assert model._fit_members(backend, *given) == [tree.grove_ for tree in model]


def test_arrays_several_outputs_and_a_generator(client):
    model = small("RandomForestRegressor", n_estimators=13, random_state=np.random.RandomState(0))
    assert_same_fit(model, NUMBERS, np.column_stack([VALUES, WEIGHTS]))


@pytest.mark.parametrize("name", ["RandomForestClassifier", "BaggingClassifier"])
def test_a_warm_start_adds_the_same_trees(client, name):
    model = small(name, warm_start=True, oob_score="Forest" in name).fit(X, LABELS)
    expected = pickle.loads(pickle.dumps(model)).set_params(n_estimators=6).fit(X, LABELS)
    assert_same_model(model.set_params(n_estimators=6).fit(in_parts(X), LABELS), expected)
    with pytest.warns(UserWarning, match="does not fit new trees"):
        assert_same_model(model.fit(in_parts(X), LABELS), expected)
    with pytest.raises(ValueError, match="warm_start needs the classes"):
        model.set_params(n_estimators=7).fit(in_parts(X), LABELS.str.upper())


def test_warnings_and_reports_reach_the_client(client, capsys):
    model = small("RandomForestRegressor", oob_score=True, max_samples=0.02, verbose=1)
    with pytest.warns(UserWarning, match="low number") as caught:
        model.fit(in_parts(NUMBERS), VALUES)
    assert caught[0].filename == __file__
    assert "Grew 3 of 3" in capsys.readouterr().out


def test_what_cannot_be_distributed_is_refused(client):
    with pytest.raises(TypeError, match=r"with Ridge\(\) as its member"):
        gb.BaggingRegressor(Ridge()).fit(in_parts(NUMBERS), VALUES)
    with pytest.raises(TypeError, match=r"routes no metadata.*'offset'"):
        gb.BaggingRegressor().fit(in_parts(NUMBERS), VALUES, offset=VALUES)
    with pytest.raises(TypeError, match="y is a Dask collection, but X is not"):
        gb.BaggingRegressor().fit(NUMBERS, in_parts(VALUES))
    model = gb.RandomForestRegressor()
    with pytest.raises(ValueError, match="y contains NaN"):
        model.fit(in_parts(NUMBERS), in_parts(X["fine"]))
    with pytest.raises(NotFittedError):
        model.predict(NUMBERS)


def test_a_fit_needs_a_client():
    with pytest.raises(RuntimeError, match=r"needs a distributed\.Client"):
        gb.RandomForestRegressor().fit(in_parts(NUMBERS), VALUES)


def held_by_workers(client):
    def count(dask_worker):
        tables = sum(type(each).__name__ == "_Table" for each in gc.get_objects())
        return tables + len(dask_worker.data) + dask_worker.state.executing_count

    return sum(client.run(count).values())


def wait_until(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_every_worker_grows_trees(client):
    class Watch(WorkerPlugin):
        def setup(self, worker):
            self.worker, worker.n_grown = worker, 0

        def transition(self, key, start, finish, **_):
            self.worker.n_grown += "grow" in str(key) and finish == "executing"

    client.register_plugin(Watch(), "watch")
    small("RandomForestRegressor", n_estimators=12).fit(in_parts(NUMBERS), VALUES)
    assert all(client.run(lambda dask_worker: dask_worker.n_grown).values())
    client.unregister_worker_plugin("watch")


def test_an_interrupted_fit_leaves_nothing_on_the_workers(client, monkeypatch):
    def is_growing(dask_worker):
        return any("grow" in task.key for task in dask_worker.state.executing)

    def interrupt(*_):
        wait_until(lambda: all(client.run(is_growing).values()))
        raise KeyboardInterrupt

    monkeypatch.setattr(forests, "_collect", interrupt)
    # Left to finish, each running task would outlast the wait below.
    member = small("GradientBoostingRegressor", n_estimators=20)
    model = small("BaggingRegressor", estimator=member, n_estimators=240_000)
    with pytest.raises(KeyboardInterrupt) as _kept_traceback:
        model.fit(in_parts(NUMBERS), VALUES)
    assert not hasattr(model, "n_features_in_")
    wait_until(lambda: held_by_workers(client) == 0)


def test_the_trees_of_a_killed_worker_are_grown_again(client):
    class Die(WorkerPlugin):
        """At its second share, so that it takes the table and finished trees with it."""

        def setup(self, worker):
            self.is_doomed, self.n_started = worker.address == victim, 0

        def transition(self, key, start, finish, **_):
            self.n_started += "grow" in str(key) and finish == "executing"
            if self.is_doomed and self.n_started == 2:
                os._exit(1)

    victim = waiting.live_workers(client)[0]
    client.register_plugin(Die(), "die")
    assert_same_fit(small("RandomForestClassifier", n_estimators=24, oob_score=True), X, LABELS)
    client.unregister_worker_plugin("die")
    assert victim not in waiting.live_workers(client)


@pytest.fixture
def lone_worker(monkeypatch):
    """In this process, whose memory Dask is told to ignore."""
    monkeypatch.setattr(waiting, "NO_WORKER_SECONDS", 0.5)
    ignoring = {f"distributed.worker.memory.{name}": False for name in ("target", "spill", "pause")}
    with (
        dask.config.set(ignoring),
        LocalCluster(n_workers=1, processes=False, memory_limit="1 MiB", **LOOPBACK) as cluster,
        Client(cluster),
    ):
        yield cluster


def test_a_table_that_fits_no_worker_is_refused(lone_worker):
    with pytest.raises(MemoryError, match=r"200 rows of 300 columns take about 1\.\d+ MiB"):
        gb.RandomForestRegressor().fit(in_parts(np.tile(NUMBERS, 100)), VALUES)


def test_a_fit_that_loses_its_last_worker_ends(lone_worker, monkeypatch):
    monkeypatch.setattr(forests, "_reporting", lambda found, _: lone_worker.scale(0) or found)
    with pytest.raises(RuntimeError, match=r"no worker for 0\.5 seconds"):
        small("RandomForestRegressor", n_estimators=40).fit(in_parts(NUMBERS), VALUES)


def test_a_fit_that_waits_for_a_paused_worker_ends(lone_worker):
    get_client().run(lambda dask_worker: setattr(dask_worker, "status", Status.paused))
    with pytest.raises(MemoryError, match="paused"):
        gb.RandomForestRegressor().fit(in_parts(NUMBERS), in_parts(VALUES))
