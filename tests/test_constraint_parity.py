"""Constrained models are the same, bit for bit, on every backend and for sparse tables."""

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from gpuboost.ensemble import derivatives

from .support import assert_matches_numpy, assert_same_model, fit, make_level_table, make_table
from .targets import NUMPY, TARGETS, emulated_gpu, on

EACH_KIND = on("strict", "cpu-3", "emulated-kernels", "gpu-kernels", "gpu-arrays")
# A GPU has no kernels for sparse tables, so the strict arrays stand for it.
SPARSE_KINDS = on("strict", "cpu-3", "gpu-kernels")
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
PENALTIES = {"l1_regularization": 2.0, "l2_regularization": 1.0, "max_step": 0.8}
DRAWS = {"max_features_per_tree": 5, "max_features": 2}
# name: classes, parameters
BOOSTERS = {
    "monotone": (0, {**MONOTONE, "max_depth": 5, "subsample": 0.8}),
    "penalised": (2, {**MONOTONE, **PENALTIES, "min_hessian_leaf": 1.5, "max_depth": 4}),
    "groups": (3, {"interaction_cst": GROUPS, **DRAWS, "max_depth": 4}),
    "best-first": (
        0,
        {**MONOTONE, "interaction_cst": "pairwise", "max_leaf_nodes": 12, "max_depth": None},
    ),
    "exact": (0, {**MONOTONE, **PENALTIES, **DRAWS, "max_bins": None, "max_depth": 4}),
}


def groves(name, X, y, device):
    kind, _, parameters = TREES[name]
    model = kind(**parameters, max_depth=6, random_state=0, device=device)
    model.set_params(**{"n_estimators": 2} if hasattr(model, "n_estimators") else {})
    weights = np.random.default_rng(0).uniform(-0.2, 3, len(y)).clip(0)
    return [tree.grove_ for tree in getattr(model.fit(X, y, weights), "estimators_", [model])]


def mostly_zeros(X):
    return np.where(np.random.default_rng(0).random(X.shape) < 0.6, 0.0, X)


@EACH_KIND
@pytest.mark.parametrize("name", TREES)
def test_trees(target, name):
    X, y = make_table(300, 7, TREES[name][1], missing=0.15)
    found = groves(name, X, y, target.device)
    with NUMPY.active():
        assert found == groves(name, X, y, "cpu")


@SPARSE_KINDS
@pytest.mark.parametrize("name", TREES)
def test_sparse_trees(target, stays_sparse, name):
    X, y = make_table(300, 7, TREES[name][1], missing=0.15)
    X = mostly_zeros(X)
    found = groves(name, sparse.csr_array(X), y, target.device)
    with NUMPY.active():
        assert found == groves(name, X, y, "cpu")


@EACH_KIND
def test_a_tree_with_categories(target):
    X, y = make_level_table(300, (5, 40))
    given = {"monotonic_cst": {0: 1}, "interaction_cst": [[0, 1], [0, 2]], "max_depth": 5}
    tree = gb.DecisionTreeRegressor(categorical_features=[1, 2], random_state=0, **given)
    found = tree.set_params(device=target.device).fit(X, y).grove_
    with NUMPY.active():
        assert found == tree.set_params(device="cpu").fit(X, y).grove_


@EACH_KIND
@pytest.mark.parametrize("name", BOOSTERS)
def test_boosters(target, name):
    n_classes, parameters = BOOSTERS[name]
    assert_matches_numpy(target, *make_table(300, 7, n_classes, missing=0.15), **parameters)


@SPARSE_KINDS
@pytest.mark.parametrize("name", BOOSTERS)
def test_sparse_boosters(target, stays_sparse, name):
    n_classes, parameters = BOOSTERS[name]
    X, y = make_table(300, 7, n_classes, missing=0.15)
    X = mostly_zeros(X)
    model = fit(sparse.csr_array(X), y, device=target.device, **parameters)
    with NUMPY.active():
        assert_same_model(model, fit(X, y, **parameters))


@EACH_KIND
def test_a_booster_with_categories(target):
    X, y = make_level_table(2000, (5, 40, 300))
    given = {"monotonic_cst": {0: 1}, "interaction_cst": [[0, 1], [0, 2, 3]], **PENALTIES}
    assert_matches_numpy(
        target, X, y, categorical_features=[1, 2, 3], max_features_per_tree=3, **given
    )


@on("cpu-3", "emulated-kernels", "gpu-kernels")
@pytest.mark.parametrize("n_per_tree", [3, 30, 60])
def test_narrow_statistics_on_a_wide_table(target, monkeypatch, n_per_tree):
    """Its 70 groups take two words, and its rows several tiles, some with no open feature."""
    monkeypatch.setattr(derivatives, "MIN_NARROW_ROWS", 0)
    groups = [[0, 69, *range(at, 70, 2 + at)] for at in range(70)]
    given = {"monotonic_cst": {0: 1, 69: -1}, "interaction_cst": groups, "n_estimators": 2}
    assert_matches_numpy(target, *make_table(600, 70), max_features_per_tree=n_per_tree, **given)


@pytest.mark.emulated
def test_constraints_add_no_sync_inside_a_tree():
    def syncs(max_depth):
        given = {**MONOTONE, **PENALTIES, **DRAWS, "interaction_cst": GROUPS, "device": "cuda"}
        with emulated_gpu() as gpu, TARGETS["emulated-kernels"].active():
            fit(*make_table(200, 7), max_depth=max_depth, **given)
        assert gpu.counts.graph_launches == 2
        return gpu.counts.syncs

    assert syncs(2) == syncs(5)
