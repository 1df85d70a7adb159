"""AdaBoost over shards: threads for the many cases, and worker processes for the way there."""

import os
from functools import partial

import numpy as np
import pytest
from distributed import get_worker
from sklearn.base import clone
from sklearn.tree import DecisionTreeRegressor

import gpuboost as gb
from gpuboost.cluster import boosting, waiting
from gpuboost.cluster.stages import AdaBoostStage
from gpuboost.estimators import learners
from gpuboost.tree import pooled_search
from gpuboost.tree.cart import CartGrower

from ..estimators.every import assert_same, public_state
from ..support import make_level_table
from ..targets import on
from .tables import in_parts, mixed_table
from .threads import N_ROWS, WEIGHTS, fit_in_shards, sorted_table

LEVELS = {"categorical_features": [1, 2], "max_depth": 3}
VALUES, TWO, FOUR = sorted_table(), sorted_table(2), sorted_table(4)

# name: the table, the weights, and the parameters of the ensemble and of its trees
CASES = {
    "stumps": (TWO, None, {}, {}),
    "real": (FOUR, WEIGHTS, {"algorithm": "real"}, {"max_depth": 3, "criterion": "entropy"}),
    "resampled": (FOUR, WEIGHTS, {"weighting": "resample"}, {"class_weight": "balanced"}),
    "R2": (VALUES, None, {}, {"max_depth": 3, "min_samples_leaf": 0.05}),
    "reweighted": (VALUES, WEIGHTS, {"weighting": "reweight"}, {"min_samples_leaf": 200}),
    "deep": (VALUES, WEIGHTS, {"n_estimators": 2, "max_bins": 9}, {"max_depth": None}),
    "best-first": (FOUR, None, {}, {"max_depth": None, "max_leaf_nodes": 6, "max_features": 2}),
    "random": (VALUES, WEIGHTS, {"loss": "square"}, {"max_depth": 3, "splitter": "random"}),
    "limits": (TWO, None, {}, {"max_depth": 4, "ccp_alpha": 0.01, "min_impurity_decrease": 0.002}),
    "monotone": (VALUES, None, {}, {"max_depth": 3, "monotonic_cst": [1, 0, 0, 0, -1]}),
    "groups": (TWO, None, {}, {"max_depth": 3, "interaction_cst": [[0, 1], [2, 3, 4]]}),
    "poisson": ((VALUES[0], np.arange(N_ROWS) // 200 * 1.0), None, {}, {"criterion": "poisson"}),
    "levels": (make_level_table(N_ROWS, (20, 600), 3), WEIGHTS, {}, LEVELS),
    "resampled levels": (make_level_table(N_ROWS, (20, 600)), None, {}, LEVELS),
    "random levels": (make_level_table(N_ROWS, (5, 40)), None, {}, LEVELS | {"splitter": "random"}),
}


def case(name, **changes):
    """An unfitted model, and the arguments of its fit."""
    (X, y), weights, own, of_trees = CASES[name]
    job = "Regressor" if y.dtype.kind == "f" else "Classifier"
    tree = getattr(gb, f"DecisionTree{job}")(**{"max_depth": 1} | of_trees)
    options = {"n_estimators": 3, "max_bins": 255, "random_state": 0, "device": "cpu"}
    return getattr(gb, f"AdaBoost{job}")(tree, **options | own | changes), (X, y, weights)


def assert_same_rounds(found, expected):
    assert [tree.grove_ for tree in found] == [tree.grove_ for tree in expected]
    for name in ("estimator_weights_", "estimator_errors_", "exponential_loss_"):
        assert_same(getattr(found, name, None), getattr(expected, name, None), name)


@on("numpy", "cpu-1", "gpu-kernels")
@pytest.mark.parametrize("name", CASES)
def test_every_shard_ends_with_the_model_of_the_whole(target, name):
    model, rows = case(name)
    expected = clone(model).fit(*rows)
    assert len(expected) > 1
    for found in fit_in_shards(model.set_params(device=target.device), *rows, stage=AdaBoostStage):
        assert_same_rounds(found, expected)


@on("cpu-1")
def test_shards_that_stream(target):
    model, rows = case("real")
    expected = clone(model).fit(*rows)
    for found in fit_in_shards(model, *rows, stage=AdaBoostStage, is_streamed=True):
        assert_same_rounds(found, expected)


@on("emulated-kernels")
def test_the_cuda_kernels_pool_the_same_sums(target):
    model, rows = case("resampled levels", n_estimators=1)
    expected = clone(model).fit(*rows)
    whole = [list(range(5))]
    (found,) = fit_in_shards(model.set_params(device="cuda"), *rows, whole, stage=AdaBoostStage)
    assert_same_rounds(found, expected)


def test_a_shard_of_one_row_and_a_node_at_a_time(monkeypatch):
    monkeypatch.setattr(pooled_search, "CELLS_AT_ONCE", 1)
    model, rows = case("best-first")
    for found in fit_in_shards(model, *rows, [[0], [1, 2, 3, 4]], stage=AdaBoostStage):
        assert_same_rounds(found, clone(model).fit(*rows))


@pytest.mark.parametrize("name", ["real", "resampled levels", "limits"])
def test_a_fit_that_is_broken_off_goes_on_to_the_same_bits(name, monkeypatch):
    monkeypatch.setattr(learners, "REPLAYED_AT_ONCE", 2)
    model, rows = case(name, n_estimators=12)
    trees = fit_in_shards(model, *rows, n_merges=400, stage=AdaBoostStage)[0].model
    assert 2 < len(trees) < 12
    again = partial(AdaBoostStage, trees=trees)
    found = fit_in_shards(model, *rows, [[0, 1, 2], [3, 4]], stage=again)[0]
    assert_same_rounds(found, model.fit(*rows))


def test_shards_with_no_row_of_any_weight_are_named():
    model, (X, y, _) = case("stumps")
    weights = np.where(np.arange(N_ROWS) // 100 == 3, 0.0, 1.0)
    errors = fit_in_shards(model, X, y, weights, stage=AdaBoostStage)
    assert [error.args for error in errors] == [([2],)] * 3


_seeds = []


def die_at_fourth_tree(doomed):
    grow = CartGrower.grow

    def watched(grower, weights, seeds, **options):
        _seeds.append(int(seeds[0]))
        if get_worker().address == doomed and len(_seeds) == 4:
            os._exit(1)
        return grow(grower, weights, seeds, **options)

    watched.__wrapped__, CartGrower.grow = grow, watched


def seeds_grown():
    CartGrower.grow = getattr(CartGrower.grow, "__wrapped__", CartGrower.grow)
    return _seeds


def test_a_lost_worker_costs_no_finished_tree(client):
    X, _, labels, weights = mixed_table()
    model = gb.AdaBoostClassifier(n_estimators=6, max_bins=32, weighting="resample", random_state=0)
    expected = clone(model).fit(X, labels, weights)
    doomed, survivor, _ = waiting.live_workers(client)
    client.run(die_at_fourth_tree, doomed)
    try:
        model.fit(*map(in_parts, (X, labels, weights)))
    finally:
        grown = client.run(seeds_grown)[survivor]
    assert_same(public_state(model), public_state(expected))
    seeds = [tree.random_state for tree in expected]
    # The doomed worker's last message about the third tree may die with it.
    assert grown in (seeds[:4] + seeds[3:], seeds[:3] + seeds[3:], seeds[:3] + seeds[2:])


def test_what_cannot_be_sharded_is_refused_by_name(client, monkeypatch):
    X, values, _, _ = mixed_table()
    monkeypatch.setattr(boosting, "MAX_LEVEL_CODES", 4)
    for name, (tree, max_bins) in {
        "max_bins=None": (None, None),
        "absolute_error": (gb.DecisionTreeRegressor(criterion="absolute_error"), 16),
        "RandomForestRegressor as AdaBoost's member": (gb.RandomForestRegressor(), 16),
        "sklearn's DecisionTreeRegressor as": (DecisionTreeRegressor(), None),
        "over 3 levels, as in column 'town'": (None, 16),
    }.items():
        model = gb.AdaBoostRegressor(tree, max_bins=max_bins)
        with pytest.raises(ValueError, match=name):
            model.fit(in_parts(X), in_parts(values))
        assert not hasattr(model, "estimator_")
