"""Boosting over shards that are threads, which tries many cases quickly and needs no Dask."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from sklearn.base import clone

import gpuboost as gb
from gpuboost.cluster.peers import Mailbox, Peer
from gpuboost.data import bins
from gpuboost.ensemble import derivatives

from ..support import assert_same_model, fit, make_level_table, make_table
from ..targets import on
from .threads import N_ROWS, WEIGHTS, fit_in_shards, sorted_table

LEVELS = {"categorical_features": [1, 2], "max_depth": 4}


def with_outlier():
    X, y = make_table(N_ROWS, 3, dtype="float32")
    y[310] = 1e6
    return X, y


# name: the table, the weights and the parameters
CASES = {
    "defaults": (sorted_table(), None, {"max_depth": 5}),
    "classes": (sorted_table(4), None, {"update": "newton", "class_weight": "balanced"}),
    "best-first": (sorted_table(2), WEIGHTS, {"max_leaf_nodes": 9, "max_depth": None}),
    "deep": (sorted_table(2), None, {"max_depth": None, "n_estimators": 2, "max_bins": 30}),
    "labels": ((sorted_table()[0], sorted_table()[1][:, None] > [0, 3]), WEIGHTS, {"init": "zero"}),
    "drawn": (sorted_table(), WEIGHTS, {"subsample": 0.5, "max_features_per_tree": 2}),
    "limits": (sorted_table(), None, {"min_samples_leaf": 0.05, "min_impurity_decrease": 0.01}),
    "pruned": (sorted_table(), None, {"ccp_alpha": 0.02, "monotonic_cst": [1, 0, 0, 0, 0]}),
    "levels": (make_level_table(N_ROWS, (20, 400), 3), WEIGHTS, LEVELS),
    "outlier": (with_outlier(), None, {"max_bins": 64}),
    "quantiles": (sorted_table(), None, {"loss": "quantile", "alpha": [0.2, 0.7]}),
    "huber": (sorted_table(), WEIGHTS, {"loss": "huber"}),
    "line search": (sorted_table(2), None, {"update": "line_search"}),
    "poisson": ((sorted_table()[0], np.arange(N_ROWS) // 200 * 1.0), None, {"loss": "poisson"}),
    "stopping": (sorted_table(3), WEIGHTS, {"n_iter_no_change": 1, "validation_fraction": 0.3}),
}


@on("numpy", "cpu-1", "gpu-kernels")
@pytest.mark.parametrize("narrow", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_every_shard_ends_with_the_model_of_the_whole(target, name, narrow, monkeypatch):
    if narrow:
        monkeypatch.setattr(derivatives, "MIN_NARROW_ROWS", 500)
        monkeypatch.setattr(derivatives, "POOLED_ROWS", 1)  # or train_score_ rounds by shard
    (X, y), weights, parameters = CASES[name]
    expected = fit(X, y, weights, **parameters)
    for model in fit_in_shards(clone(expected).set_params(device=target.device), X, y, weights):
        assert_same_model(model, expected)


@on("numpy", "cpu-1")
def test_a_tree_may_have_more_leaves_than_any_shard_has_rows(target):
    X, y = make_table(N_ROWS, 4)
    expected = fit(X, y, max_depth=None, n_estimators=1, max_bins=12)
    assert expected.estimators_[0, 0].get_n_leaves() > 360
    for model in fit_in_shards(clone(expected), X, y, None, [[at] for at in range(5)]):
        assert_same_model(model, expected)


@pytest.mark.parametrize("n_shards", range(1, 9))
def test_any_number_of_shards_merges(n_shards):
    boxes = [Mailbox() for _ in range(n_shards)]

    def run(rank):
        peer = Peer(rank, [[0]] * n_shards, [1], boxes[rank], lambda at, *a: boxes[at].post(*a))
        return peer.sum(10**rank), peer.gather(rank)

    with ThreadPoolExecutor(n_shards) as pool:
        found = list(pool.map(run, range(n_shards)))
    assert found == [(int("1" * n_shards), list(range(n_shards)))] * n_shards


@pytest.mark.parametrize("n_merges", range(300, 316, 2))
def test_a_fit_that_is_broken_off_anywhere_goes_on_to_the_same_bits(n_merges):
    (X, y), options = sorted_table(3), {"subsample": 0.8, "n_iter_no_change": 50, "max_depth": 2}
    expected = fit(X, y, n_estimators=14, **options)
    lost = fit_in_shards(clone(expected), X, y, None, n_merges=n_merges)[0]
    assert 0 < lost.model.n_estimators_ < 14
    again = lost.model.set_params(warm_start=True)
    assert_same_model(fit_in_shards(again, X, y, None, [[0, 1, 2], [3, 4]])[0], expected)


def test_shards_with_no_row_of_any_weight_are_named():
    X, y = sorted_table()
    weights = np.where(np.arange(N_ROWS) // 100 == 3, 0.0, 1.0)
    errors = fit_in_shards(gb.GradientBoostingRegressor(), X, y, weights)
    assert [error.args for error in errors] == [([2],)] * 3


@on("numpy", "cpu-2")
@pytest.mark.parametrize("name", ["defaults", "levels", "stopping"])
def test_shards_that_stream_end_with_it_too(target, name, monkeypatch):
    (X, y), weights, parameters = CASES[name]
    X = np.hstack([X, X[:, :1] ** np.arange(2, 8)])  # so that a pass reads several groups
    expected = fit(X, y, weights, **parameters)
    monkeypatch.setattr(bins, "MAX_GROUP_VALUES", 1)
    for model in fit_in_shards(clone(expected), X, y, weights, is_streamed=True):
        assert_same_model(model, expected)
