import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.tree import DecisionTreeRegressor

from gpuboost.model.forest import LEAF
from gpuboost.tree import grower

from ..support import assert_same_model, column, fit, make_level_table, make_table
from ..targets import NUMPY

ONE_TREE = {"n_estimators": 1, "learning_rate": 1.0}


@pytest.mark.parametrize(
    "shape",
    [
        {"max_depth": 5},
        {"max_depth": None},
        {"max_depth": None, "max_leaf_nodes": 2},
        {"max_depth": None, "max_leaf_nodes": 31},
        {"max_depth": 4, "max_leaf_nodes": 11},
        {"max_depth": None, "min_samples_leaf": 7},
        {"max_depth": None, "min_samples_leaf": 0.05, "min_samples_split": 0.2},
    ],
    ids=str,
)
@pytest.mark.parametrize("weighted", [False, True])
def test_one_tree_is_scikit_learns(shape, weighted):
    X, y = make_table(250, 4, missing=0, dtype="float32")
    weights = np.random.default_rng(0).uniform(0.1, 5, len(y)) if weighted else None
    model = fit(X, y, weights, **ONE_TREE, **shape)
    expected = DecisionTreeRegressor(random_state=0, **shape).fit(X, y, weights)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-12)
    assert model.forest_.trees.sizes.tolist() == [expected.tree_.node_count]


def set_budget(monkeypatch, budget_for):
    start = grower.Grower.__init__

    def start_on_a_budget(self, backend, search, *arguments):
        vars(backend).update({name: int(size) for name, size in budget_for(search).items()})
        start(self, backend, search, *arguments)

    monkeypatch.setattr(grower.Grower, "__init__", start_on_a_budget)


@pytest.mark.parametrize("n_leaves", [None, 7])
def test_replays_of_unequal_batches_keep_their_sets(target, monkeypatch, n_leaves):
    X, y = make_level_table(300, (9, 14), n_classes=3)
    shape = {"max_depth": 3, "max_leaf_nodes": n_leaves, "n_estimators": 4}
    with NUMPY.active():
        expected = fit(X, y, categorical_features=[1, 2], **shape)
    n_trees = 2 / (grower.BEST_FIRST_BATCHES if n_leaves else 1)
    set_budget(
        monkeypatch, lambda search: {"batch_bytes": n_trees * (search.bytes_per_tree + 3100)}
    )
    model = fit(X, y, categorical_features=[1, 2], device=target.device, **shape)
    assert_same_model(model, expected)


def test_replays_follow_nodes_that_have_moved(target, monkeypatch):
    X, y = make_table(400, 1)
    shape = {"max_depth": None, "max_leaf_nodes": 6, "n_estimators": 5}
    with NUMPY.active():
        expected = fit(X, y, **shape)
    start, rounds = grower.Grower.start, itertools.count()

    def outgrow_in_the_third_round(self, *arguments):
        if next(rounds) == 2:
            self._reserve(self.growth.nodes.shape[0] + 1)
        return start(self, *arguments)

    monkeypatch.setattr(grower.Grower, "start", outgrow_in_the_third_round)
    assert_same_model(fit(X, y, device=target.device, **shape), expected)


@pytest.mark.parametrize(
    "shape", [{"max_depth": 4}, {"max_depth": None, "max_leaf_nodes": 9}], ids=["levels", "best"]
)
@pytest.mark.parametrize(
    "budget",
    [
        {"batch_bytes": 1},
        {"batch_bytes": 200_000},
        {"histogram_bytes": 1},
        {"histogram_bytes": 1e5},
        {"sync_bytes": 0},
        {"sync_bytes": 3e5},
        {"sync_bytes": 1e9, "histogram_bytes": 1e5},
    ],
    ids=str,
)
def test_memory_budgets_change_nothing(target, monkeypatch, shape, budget):
    X, y = make_table(300, 3, 5)
    with NUMPY.active():
        expected = fit(X, y, max_features=2, **shape)
    set_budget(monkeypatch, lambda search: budget)
    assert_same_model(fit(X, y, max_features=2, device=target.device, **shape), expected)


def test_fixed_work_lists_change_nothing(monkeypatch):
    X, y = make_table(200, 5, 3)
    expected = fit(X, y, max_depth=6, max_features=2)
    monkeypatch.setattr(grower, "MAX_FIXED_DEPTH", 0)
    assert_same_model(fit(X, y, max_depth=6, max_features=2), expected)


def test_a_tree_with_more_leaves_than_16_bits_can_label():
    X = (np.arange(2**15)[:, None] >> np.arange(15) & 1).astype(np.float32)
    y = np.arange(2.0**15)
    assert_array_equal(fit(X, y, n_estimators=1, learning_rate=1, max_depth=None).predict(X), y)


def test_a_split_of_no_gain_opens_the_way_to_xor(target):
    X, y = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0.0, 1, 1, 0])
    assert_array_equal(fit(X, y, device=target.device, **ONE_TREE).predict(X), y)


def test_a_pure_node_is_a_leaf(target):
    X = column(np.arange(100.0))
    model = fit(X, np.where(X[:, 0] < 30, 0.1, 0.7), device=target.device, **ONE_TREE)
    assert model.forest_.trees.feature.tolist() == [0, LEAF, LEAF]
    assert model.forest_.trees.threshold[0] == 29.5


def test_a_node_draws_on_past_constant_features(target):
    X, y = np.zeros((40, 35)), np.arange(40.0)
    X[:, 33] = y
    model = fit(X, y, max_features=1, device=target.device)
    assert model.forest_.trees.sizes.tolist() == [15] * 3


def test_ties_favour_no_column():
    X, y = make_table(100, 1)
    features = fit(np.tile(X, 4), y, n_estimators=60).forest_.trees.feature
    counts = np.bincount(features[features != LEAF], minlength=4)
    assert counts.min() > 0.7 * counts.mean()


@pytest.mark.parametrize(("max_features", "chance"), [(1, 1 / 8), (0.5, 1 / 2), ("log2", 3 / 8)])
def test_the_best_feature_is_drawn_as_often_as_max_features_says(max_features, chance):
    X = np.random.default_rng(0).normal(size=(30, 8))
    stumps = {"max_depth": 1, "n_estimators": 300, "learning_rate": 0}
    features = fit(X, X[:, 5], max_features=max_features, **stumps).forest_.trees.feature[::3]
    assert (features == 5).mean() == pytest.approx(chance, abs=0.08)
