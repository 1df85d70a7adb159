"""Constrained models are the same, bit for bit, on every backend and for sparse tables."""

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb

from .support import make_level_table, make_table
from .targets import NUMPY, against_numpy, on

SIGNS = [1, -1, 0, 0, 0, 0, 1]
GROUPS = [[0, 1, 6], [1, 2], [3, 6]]
MONOTONE = {"monotonic_cst": SIGNS}

# name: kind, classes, parameters
TREES = {
    "squares": (gb.DecisionTreeRegressor, 0, {**MONOTONE, "interaction_cst": GROUPS}),
    "drawn": (gb.RandomForestRegressor, 0, {"interaction_cst": GROUPS, "max_features": 2}),
    "random": (gb.ExtraTreesClassifier, 2, {**MONOTONE, "interaction_cst": "pairwise"}),
    "entropy": (gb.DecisionTreeClassifier, 2, {**MONOTONE, "criterion": "entropy"}),
    "medians": (gb.DecisionTreeRegressor, 0, {**MONOTONE, "criterion": "absolute_error"}),
}


def groves(name, X, y, device):
    kind, _, parameters = TREES[name]
    model = kind(**parameters, max_depth=6, random_state=0, device=device)
    model.set_params(**{"n_estimators": 2} if hasattr(model, "n_estimators") else {})
    weights = np.random.default_rng(0).uniform(-0.2, 3, len(y)).clip(0)
    return [tree.grove_ for tree in getattr(model.fit(X, y, weights), "estimators_", [model])]


def mostly_zeros(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.6, 0.0, X)


@against_numpy
@pytest.mark.parametrize("name", TREES)
def test_trees(target, name):
    X, y = make_table(300, 7, TREES[name][1], missing=0.15)
    found = groves(name, X, y, target.device)
    with NUMPY.active():
        assert found == groves(name, X, y, "cpu")


@on("numpy", "strict", "cpu-2", "emulated-kernels")
@pytest.mark.parametrize("name", TREES)
def test_sparse_trees(target, stays_sparse, name):
    X, y = make_table(300, 7, TREES[name][1], missing=0.15)
    X = mostly_zeros(X)
    found = groves(name, sparse.csr_array(X), y, target.device)
    with NUMPY.active():
        assert found == groves(name, X, y, "cpu")


@against_numpy
def test_a_tree_with_categories(target):
    X, y = make_level_table(300, (5, 40))
    given = {"monotonic_cst": {0: 1}, "interaction_cst": [[0, 1], [0, 2]], "max_depth": 5}
    tree = gb.DecisionTreeRegressor(categorical_features=[1, 2], random_state=0, **given)
    found = tree.set_params(device=target.device).fit(X, y).grove_
    with NUMPY.active():
        assert found == tree.set_params(device="cpu").fit(X, y).grove_
