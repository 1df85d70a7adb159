"""Gradient boosting on worker processes."""

import gc
import os
import pickle
import threading
import time
from contextlib import ExitStack

import numpy as np
import pytest
from distributed import Client, LocalCluster, Status, get_worker, wait
from sklearn.exceptions import DataConversionWarning

import gpuboost as gb
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.selection import Choice
from gpuboost.cluster import boosting, boosting_shard, mail, waiting
from gpuboost.cluster.peers import Mailbox
from gpuboost.ensemble.boosting import Booster
from gpuboost.estimators import placement

from ..estimators.every import assert_same, public_state
from ..support import HANG_SECONDS, assert_same_model, make_table
from ..targets import emulated_gpu
from .conftest import LOOPBACK
from .tables import N_ROWS, SIZES, from_frames, in_parts, mixed_table

X, VALUES, LABELS, WEIGHTS = mixed_table()
ONE_COLUMN = X[["size"]]  # of float32, which is binned in half the round trips
_patches, _rounds = ExitStack(), []


def regressor(**parameters):
    return gb.GradientBoostingRegressor(**{"n_estimators": 4, "random_state": 0} | parameters)


def on_cluster(model, *arguments, **options):
    return model.fit(*map(in_parts, arguments), **options)


def eventually(condition):
    deadline = time.monotonic() + HANG_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def once_boosting(client, action):
    def wait_and_act():
        eventually(lambda: all(client.run(rounds_seen).values()))
        action()

    threading.Thread(target=wait_and_act, daemon=True).start()


def watch_rounds(doomed=None, n_rounds=None):
    """In a worker: note each round that starts, and die at one if this is the doomed worker."""
    add_round = Booster._add_round

    def watched(booster):
        backend = booster.maker.backend
        _rounds.append((len(booster.scores), backend.name if backend.kernels else "arrays"))
        if get_worker().address == doomed and len(booster.scores) == n_rounds:
            os._exit(1)
        add_round(booster)

    _patches.enter_context(pytest.MonkeyPatch.context()).setattr(Booster, "_add_round", watched)


def die_after_the_last_round():
    fit = boosting_shard._fit

    def fit_and_die(job, shard, *parts):
        report = fit(job, shard, *parts)
        if shard.rank == 0 and report.is_complete:
            time.sleep(0.2)  # for its last messages to leave
            os._exit(1)
        return report

    patch = _patches.enter_context(pytest.MonkeyPatch.context())
    patch.setattr(boosting_shard, "_fit", fit_and_die)


def drop_a_connection_in_round(number):
    post, drops = Mailbox.post, [OSError("dropped by the test")]

    def post_or_drop(*arguments):
        if len(_rounds) > number and drops:
            raise drops.pop()
        post(*arguments)

    _patches.enter_context(pytest.MonkeyPatch.context()).setattr(Mailbox, "post", post_or_drop)


def refuse_to_connect():
    async def connect(*arguments, **options):
        raise OSError("refused by the test")

    _patches.enter_context(pytest.MonkeyPatch.context()).setattr(mail, "connect", connect)


def use_emulated_gpu():
    _patches.enter_context(emulated_gpu())
    patch = _patches.enter_context(pytest.MonkeyPatch.context())
    patch.setattr(placement, "choose_device", lambda *_: Choice(0, "the test asks for it"))


def load_kernels():
    patch = _patches.enter_context(pytest.MonkeyPatch.context())
    patch.setattr(CpuBackend, "routes_loaded", {None, "histogram"})


def pause(dask_worker):
    patch = _patches.enter_context(pytest.MonkeyPatch.context())
    patch.setattr(dask_worker.memory_manager, "memory_pause_fraction", False)  # or it would resume
    patch.setattr(dask_worker, "status", Status.paused)


def rounds_seen():
    return _rounds


def rounds_started(client, worker):
    return [number for number, _ in client.run(rounds_seen, workers=[worker])[worker]]


def undo():
    _patches.close()
    _rounds.clear()


def n_boosters():
    gc.collect()
    return sum(type(each) is Booster for each in gc.get_objects())


@pytest.fixture
def patched(client):
    yield client
    client.run(undo)


@pytest.mark.parametrize("n_workers", [1, 2, 3])
def test_it_is_the_model_of_one_process(use_workers, n_workers):
    use_workers(n_workers)
    model = gb.GradientBoostingClassifier(n_estimators=3, subsample=0.7, random_state=0)
    found = on_cluster(model, X, LABELS, WEIGHTS)
    expected = gb.GradientBoostingClassifier(**model.get_params()).fit(X, LABELS, WEIGHTS)
    assert_same(public_state(found), public_state(expected))
    assert b"dask" not in pickle.dumps(found)


def test_arrays_offsets_and_a_warm_start(client):
    table, y = make_table(N_ROWS, 4, dtype="float32")
    offset, model = np.linspace(0, 1, N_ROWS), regressor(loss="huber", warm_start=True)
    on_cluster(model, table, y, offset=in_parts(offset))
    on_cluster(model.set_params(n_estimators=7), table, y, offset=offset)
    assert_same_model(model, regressor(loss="huber", n_estimators=7).fit(table, y, offset=offset))


@pytest.mark.parametrize("sizes", [(N_ROWS,), SIZES, (N_ROWS - 2, 1, 1)])
def test_validation_rows(client, sizes):
    options, y_val = {"n_estimators": 30, "n_iter_no_change": 2}, VALUES * (X["size"] > 0)
    held = {"X_val": in_parts(X, sizes), "y_val": in_parts(y_val, sizes)}
    found = on_cluster(regressor(**options), X, VALUES, **held)
    assert_same_model(found, regressor(**options).fit(X, VALUES, X_val=X, y_val=y_val))
    assert found.n_estimators_ < 30


def test_probabilities_as_targets(client):
    chances, options = VALUES.rank(pct=True), {"loss": "cross_entropy", "n_estimators": 2}
    found = on_cluster(
        gb.GradientBoostingClassifier(random_state=0, **options), ONE_COLUMN, chances
    )
    assert_same_model(
        found, gb.GradientBoostingClassifier(**found.get_params()).fit(ONE_COLUMN, chances)
    )


def test_the_shards_warnings_reach_the_callers_line_once(client):
    with pytest.warns(DataConversionWarning, match="column-vector y") as caught:
        on_cluster(regressor(n_estimators=1), ONE_COLUMN, VALUES.to_frame())
    assert [each.filename for each in caught] == [__file__]


def test_a_fault_in_the_validation_rows_is_laid_to_them(client):
    with pytest.raises(ValueError, match=r"validation rows cannot be used: .* 5 values"):
        on_cluster(regressor(), X, VALUES, X_val=in_parts(X), y_val=VALUES[:5])


def test_a_partition_that_changes_its_size_is_an_error(client, tmp_path):
    def shrinking(part):
        (tmp_path / str(n_reads := len(list(tmp_path.iterdir())))).touch()
        return part.iloc[n_reads:]

    table = from_frames([X.assign(y=VALUES)])
    table = table.map_partitions(shrinking, meta=table._meta, enforce_metadata=False)
    with pytest.raises(ValueError, match=r"Partition 0 of X had 200 rows .* now has 199"):
        regressor().fit(table[["size"]], table["y"])


def test_a_worker_whose_rows_have_no_weight_is_left_out(client):
    weights = WEIGHTS.where(np.arange(N_ROWS) >= 70, 0.0)
    found = on_cluster(regressor(n_iter_no_change=3), X, VALUES, weights)
    assert_same_model(found, regressor(n_iter_no_change=3).fit(X, VALUES, weights))


@pytest.mark.emulated
def test_workers_with_and_without_a_gpu_agree(patched):
    patched.run(watch_rounds)
    patched.run(use_emulated_gpu, workers=waiting.live_workers(patched)[:1])
    with gb.config_context(kernels=True):
        found = on_cluster(regressor(max_features_per_tree=2), X, VALUES)
    assert_same_model(found, regressor(max_features_per_tree=2).fit(X, VALUES))
    devices = [rounds[0][1] for rounds in patched.run(rounds_seen).values()]
    assert sorted(devices) == ["cpu", "cpu", "cuda:0"]


def test_workers_do_not_choose_kernels_each_for_itself(patched):
    patched.run(watch_rounds)
    patched.run(load_kernels, workers=waiting.live_workers(patched)[:1])
    with gb.config_context(kernels="auto"):
        on_cluster(regressor(n_estimators=1), X, VALUES)
    assert list(patched.run(rounds_seen).values()) == [[(0, "arrays")]] * 3


def test_a_lost_worker_costs_no_finished_round(patched):
    doomed, survivor, _ = waiting.live_workers(patched)
    patched.run(watch_rounds, doomed, 5)
    options = {"n_estimators": 9, "subsample": 0.8}
    found = on_cluster(regressor(**options), X, VALUES)
    assert_same(public_state(found), public_state(regressor(**options).fit(X, VALUES)))
    started = rounds_started(patched, survivor)
    # The doomed worker's last message of round 4 may die with it.
    assert started in (sorted([*range(9), 4]), sorted([*range(9), 5]))


def test_a_worker_that_dies_as_the_fit_ends_does_not_restart_it(patched):
    first, survivor, _ = waiting.live_workers(patched)
    patched.run(watch_rounds)
    patched.run(die_after_the_last_round, workers=[first])
    assert_same_model(
        on_cluster(regressor(), ONE_COLUMN, VALUES), regressor().fit(ONE_COLUMN, VALUES)
    )
    assert rounds_started(patched, survivor).count(0) == 1


def test_a_fit_goes_on_after_a_connection_breaks(patched):
    patched.run(watch_rounds)
    worker = waiting.live_workers(patched)[1]
    patched.run(drop_a_connection_in_round, 2, workers=[worker])
    assert_same_model(
        on_cluster(regressor(), ONE_COLUMN, VALUES), regressor().fit(ONE_COLUMN, VALUES)
    )
    assert rounds_started(patched, worker) == [0, 1, 2, 2, 3]


def test_workers_that_cannot_reach_each_other_are_an_error(patched):
    patched.run(refuse_to_connect, workers=waiting.live_workers(patched)[:1])
    with pytest.raises(RuntimeError, match="must be able to reach each other"):
        on_cluster(regressor(), X, VALUES)


def test_losing_the_last_worker_is_an_error(monkeypatch):
    monkeypatch.setattr(waiting, "NO_WORKER_SECONDS", 1.0)
    with LocalCluster(n_workers=1, **LOOPBACK) as cluster, Client(cluster) as client:
        client.run(watch_rounds)
        once_boosting(client, lambda: cluster.scale(0))
        model = regressor(n_estimators=10**6)
        with pytest.raises(RuntimeError, match="no worker for 1 seconds"):
            on_cluster(model, X, VALUES)
    assert not hasattr(model, "n_features_in_")


def test_a_worker_that_pauses_before_its_shard_starts_is_an_error(patched, monkeypatch):
    def pause_first(*arguments):
        shares = share_out(*arguments)
        patched.run(pause, workers=list(shares)[:1])
        return shares

    share_out = boosting._share_out
    monkeypatch.setattr(boosting, "_share_out", pause_first)
    monkeypatch.setattr(waiting, "NO_WORKER_SECONDS", 1.0)
    with pytest.raises(MemoryError, match="kept a worker paused"):
        on_cluster(regressor(), X, VALUES)


def test_a_cancelled_fit_frees_the_workers(patched, monkeypatch):
    def interrupted_wait(*arguments, **options):  # a background job ignores the real signal
        if all(patched.run(rounds_seen).values()):
            raise KeyboardInterrupt
        return wait(*arguments, **options)

    patched.run(watch_rounds)
    monkeypatch.setattr(boosting, "wait", interrupted_wait)
    with pytest.raises(KeyboardInterrupt):
        on_cluster(regressor(n_estimators=10**6), X, VALUES)
    eventually(lambda: not any(patched.run(n_boosters).values()))
    eventually(lambda: not any(patched.has_what().values()))


def test_one_shards_bad_target_is_reported(client):
    with pytest.raises(ValueError, match="y contains NaN"):
        on_cluster(regressor(), X, VALUES.where(np.arange(N_ROWS) != 190))


@pytest.mark.parametrize(
    ("parameters", "options", "name"),
    [
        ({"max_bins": None}, {}, "max_bins=None"),
        ({"multi_strategy": "multi_output_tree"}, {}, "multi_output_tree"),
        ({"min_impurity_split": 0.1}, {}, "min_impurity_split"),
        ({"loss": lambda y, raw: (raw - y, 1.0)}, {}, "a function as loss"),
        ({"init": regressor()}, {}, "an estimator as init"),
        ({"scoring": "r2"}, {}, "scoring"),
        ({}, {"callbacks": [print]}, "callbacks"),
        ({}, {"monitor": print}, "monitor"),
        ({}, {"X_val": X, "y_val": VALUES}, "X_val must be"),
    ],
)
def test_what_cannot_be_sharded_is_refused_by_name(client, parameters, options, name):
    with pytest.raises((TypeError, ValueError), match=name):
        on_cluster(regressor(**parameters), X, VALUES, **options)
