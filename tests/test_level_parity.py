"""Splits on levels give the array code's bits on every backend: by operation, and as whole fits."""

import numpy as np
import pytest

import gpuboost as gb
from gpuboost.backends.layout import is_set

from .ops.watching import compare_on, watch_fit, watched
from .support import assert_matches_numpy, assert_same_bits, make_level_table, predictions
from .targets import NUMPY, against_numpy

# name: rows, levels, classes, whether statistics are packed, parameters
BOOSTED = {
    "few": (300, (2, 5, 16), 0, False, {}),
    "several, counted": (900, (40, 255), 2, False, {"update": "newton", "min_samples_leaf": 3}),
    "many, packed": (6000, (3, 700), 3, True, {"subsample": 0.8}),
    "many, packed and counted": (
        5000,
        (600,),
        2,
        True,
        {"update": "newton", "min_samples_leaf": 9},
    ),
    "many, best-first": (4000, (500, 33), 0, False, {"max_leaf_nodes": 9, "max_depth": None}),
    "mostly single": (400, (9000, 7), 0, False, {"max_features": 1}),
    "unlimited": (150, (20, 4), 0, False, {"max_depth": None, "l2_regularization": 1.0}),
    "exact": (500, (90, 4), 3, False, {"max_bins": None, "subsample": 0.7}),
    "pruned": (500, (9, 70), 0, False, {"ccp_alpha": 0.02, "min_impurity_decrease": 1e-3}),
}
# name: the estimator, rows, levels, classes, parameters
CART = {
    "values": ("DecisionTreeRegressor", 700, (3, 300), 0, {}),
    "ids": ("DecisionTreeRegressor", 600, (100_000, 5), 0, {"min_samples_leaf": 4}),
    "two classes": ("DecisionTreeClassifier", 300, (12, 40), 2, {"criterion": "entropy"}),
    "five classes": ("DecisionTreeClassifier", 300, (12, 40), 5, {"max_leaf_nodes": 12}),
    "medians": ("DecisionTreeRegressor", 100, (6, 9), 0, {"criterion": "absolute_error"}),
    "large": ("DecisionTreeClassifier", 5000, (2500, 30), 3, {"max_depth": 3, "ccp_alpha": 0.004}),
    "binned": ("RandomForestClassifier", 400, (4, 900), 3, {"max_bins": 8, "n_estimators": 3}),
    "drawn": ("ExtraTreesRegressor", 300, (2, 70), 0, {"n_estimators": 2, "max_features": 2}),
    "drawn, binned": ("ExtraTreesClassifier", 300, (5, 70), 3, {"n_estimators": 2, "max_bins": 9}),
    "bagged": ("BaggingRegressor", 200, (6, 50), 0, {"n_estimators": 3, "max_features": 2}),
    "boosted": ("AdaBoostClassifier", 600, (6, 400), 3, {"n_estimators": 5}),
}


def weights_for(y):
    return np.random.default_rng(0).uniform(-0.2, 2, len(y)).clip(0)


@against_numpy
@pytest.mark.parametrize("name", BOOSTED)
def test_operations_of_boosting(backend, name):
    n_rows, n_levels, n_classes, narrow, parameters = BOOSTED[name]
    X, y = make_level_table(n_rows, n_levels, n_classes)
    y = y if n_classes else y**5  # which makes some light levels striking
    parameters = parameters | {"categorical_features": range(1, X.shape[1]), "n_estimators": 1}
    watch_fit(lambda call: compare_on(backend, call), X, y, narrow=narrow, **parameters)


@against_numpy
@pytest.mark.parametrize("name", BOOSTED)
def test_boosted_models(target, name):
    n_rows, n_levels, n_classes, _, parameters = BOOSTED[name]
    X, y = make_level_table(n_rows, n_levels, n_classes, missing=0.1 * (n_rows % 200 == 0), seed=1)
    marked = {"categorical_features": range(1, X.shape[1])}
    model = assert_matches_numpy(target, X, y, weights_for(y), **parameters, **marked)
    assert is_set(model.forest_.trees.threshold.view(np.int64)).any()


@against_numpy
def test_a_table_of_one_column_of_many_levels(target):
    X, y = make_level_table(70_000, (40_000,), missing=0.01)
    X[:, 1], parameters = X[:, 1] % 300, {"max_depth": 2, "categorical_features": [0]}
    assert len(assert_matches_numpy(target, X[:, 1:], y, **parameters).forest_.trees.sets)


def fit_cart(name, device, missing, weighted):
    kind, n_rows, n_levels, n_classes, parameters = CART[name]
    X, y = make_level_table(n_rows, n_levels, n_classes, missing=missing)
    model = getattr(gb, kind)(**parameters, random_state=0, device=device)
    model.set_params(categorical_features=range(1, X.shape[1]))
    model.fit(X, y, weights_for(y) if weighted else None)
    new = make_level_table(200, n_levels, seed=1)[0]
    return [tree.grove_ for tree in getattr(model, "estimators_", [model])], predictions(model, new)


@against_numpy
@pytest.mark.parametrize("name", CART)
def test_operations_of_cart(backend, name):
    with watched(lambda call: compare_on(backend, call)):
        trees, _ = fit_cart(name, "cpu", missing=0.1, weighted=True)
    assert any(len(tree.sets) for tree in trees)


@against_numpy
@pytest.mark.parametrize("name", CART)
def test_cart_models(target, name):
    trees, actual = fit_cart(name, target.device, missing=0, weighted=False)
    with NUMPY.active():
        expected_trees, expected = fit_cart(name, "cpu", missing=0, weighted=False)
    assert trees == expected_trees
    for own, wanted in zip(actual, expected, strict=True):
        assert_same_bits(own, wanted)
