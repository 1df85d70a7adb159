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

import gpuboost as gb
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.selection import Choice
from gpuboost.cluster import boosting, waiting
from gpuboost.ensemble.boosting import Booster
from gpuboost.estimators import placement

from ..estimators.every import assert_same, public_state
from ..support import HANG_SECONDS, assert_same_model, make_table
from ..targets import emulated_gpu
from .conftest import LOOPBACK
from .tables import N_ROWS, SIZES, in_parts, mixed_table

X, VALUES, LABELS, WEIGHTS = mixed_table()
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
    started = [number for number, _ in patched.run(rounds_seen, workers=[survivor])[survivor]]
    # The doomed worker's last message of round 4 may die with it.
    assert started in (sorted([*range(9), 4]), sorted([*range(9), 5]))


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
