"""A sparse table gives the model of its dense copy, bit for bit, on every target."""

import numpy as np
import pytest
from scipy import sparse

import gpuboost as gb
from gpuboost.ensemble import derivatives
from gpuboost.ops import sparse_cuts, sparse_split, sparse_walk

from .estimators.every import answers, assert_same, every_estimator, public_state, small
from .sparse_tables import make_sparse
from .targets import NUMPY, on

pytestmark = pytest.mark.usefixtures("stays_sparse")
on_the_cpu = on("numpy", "cpu-1", "cpu-3")

BOOSTING = {
    "default": {},
    "deep": {"max_depth": None},
    "leaves": {"max_depth": None, "max_leaf_nodes": 12, "l2_regularization": 2.0},
    "few bins": {"max_bins": 6, "update": "newton"},
    "sampled": {"subsample": 0.6, "max_features": 3, "max_depth": 7},
    "leaf sizes": {"min_samples_leaf": 5, "min_samples_split": 14, "max_depth": 6},
    "floors": {"min_impurity_decrease": 1e-3, "min_weight_fraction_leaf": 0.02, "ccp_alpha": 1e-3},
    "exact": {"max_bins": None, "subsample": 0.7, "l2_regularization": 1.0, "max_leaf_nodes": 6},
    "stopping": {"n_iter_no_change": 2, "validation_fraction": 0.3, "update": "line_search"},
}
TREES = {
    "default": {},
    "entropy": {"criterion": "entropy", "min_samples_leaf": 3},
    "error": {"criterion": "error", "max_leaf_nodes": 9},
    "drawn": {"max_features": 2, "min_weight_fraction_leaf": 0.01},
    "random": {"splitter": "random", "max_features": 10},
    "random bins": {"splitter": "random", "max_bins": 5, "min_samples_leaf": 2},
    "bins": {"max_bins": 16, "min_impurity_decrease": 2e-3, "class_weight": "balanced"},
}


def assert_like_dense(target, name, X, y, weights=None, **parameters):
    model = small(name, device=target.device, **parameters).fit(X, y, weights)
    found = answers(model, X)
    with NUMPY.active():
        expected = small(name, **parameters).fit(X.toarray(), y, weights)
        assert_same(found, answers(expected, X.toarray()))
        assert_same(_fitted(model), _fitted(expected))


def _fitted(model):
    state = public_state(model)
    members = [_fitted(each) for each in np.ravel(state.get("estimators_", []))]
    placed = "device", "device_", "estimator", "estimator_", "estimators_"
    return members, {name: value for name, value in state.items() if name not in placed}


def weights_for(y):
    random = np.random.default_rng(len(y))
    return random.exponential(size=len(y)) * (random.random(len(y)) < 0.85)


@on("numpy", "strict", "cpu-2", "emulated-kernels", "gpu-kernels")
@every_estimator
def test_every_estimator(target, name):
    assert_like_dense(target, name, *make_sparse(90, 25, 3 if "Classifier" in name else 0))


@on_the_cpu
@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("parameters", BOOSTING.values(), ids=BOOSTING)
def test_boosting(target, parameters, n_classes):
    X, y = make_sparse(400, 200, n_classes)
    name = "GradientBoosting" + ("Classifier" if n_classes else "Regressor")
    assert_like_dense(target, name, X, y, weights_for(y) if n_classes != 2 else None, **parameters)


@pytest.mark.parametrize("case", ["sampled", "leaf sizes", "leaves"])
def test_boosting_on_narrow_statistics(target, case, monkeypatch):
    monkeypatch.setattr(derivatives, "MIN_NARROW_ROWS", 1)
    X, y = make_sparse(200, 70, 2)
    parameters = BOOSTING[case] | {"update": "newton", "n_estimators": 2}
    assert_like_dense(target, "GradientBoostingClassifier", X, y, **parameters)


@on_the_cpu
@pytest.mark.parametrize("n_classes", [2, 4])
@pytest.mark.parametrize("parameters", TREES.values(), ids=TREES)
def test_classification_trees(target, parameters, n_classes):
    X, y = make_sparse(300, 120, n_classes)
    weights = weights_for(y) if n_classes > 2 else None
    parameters = parameters | {"max_depth": None}
    assert_like_dense(target, "DecisionTreeClassifier", X, y, weights, **parameters)


@pytest.mark.parametrize("criterion", ["squared_error", "poisson", "absolute_error"])
@pytest.mark.parametrize("splitter", ["best", "random"])
def test_regression_trees_on_two_outputs(target, criterion, splitter):
    X, y = make_sparse(80, 20)
    outputs = np.column_stack([np.abs(y), np.exp(np.sin(y))])
    parameters = {"criterion": criterion, "splitter": splitter, "max_features": 8, "max_bins": 9}
    assert_like_dense(target, "DecisionTreeRegressor", X, outputs, weights_for(y), **parameters)


@on_the_cpu
def test_classification_on_two_outputs(target):
    X, y = make_sparse(200, 60, 6)
    outputs = np.column_stack([y % 3, y // 2])
    assert_like_dense(target, "RandomForestClassifier", X, outputs, max_depth=None)


@pytest.mark.parametrize("splitter", ["best", "random"])
def test_bagging_on_repeated_columns(target, splitter):
    tree = gb.DecisionTreeRegressor(splitter=splitter, max_features=0.5, max_depth=6)
    parameters = {"estimator": tree, "bootstrap_features": True, "max_features": 0.8}
    assert_like_dense(target, "BaggingRegressor", *make_sparse(120, 40), **parameters)


@on_the_cpu
@pytest.mark.parametrize("name", ["RandomForestRegressor", "BaggingRegressor"])
def test_out_of_bag_scores(target, name):
    assert_like_dense(target, name, *make_sparse(60, 30), n_estimators=25, oob_score=True)


@on_the_cpu
@pytest.mark.parametrize("max_bins", [None, 8])
def test_adaboost_with_rows_of_no_weight(target, max_bins):
    X, y = make_sparse(200, 40)
    assert_like_dense(target, "AdaBoostRegressor", X, y, weights_for(y), max_bins=max_bins)


@on_the_cpu
@pytest.mark.parametrize("name", ["GradientBoostingRegressor", "ExtraTreesRegressor"])
def test_a_warm_start_may_change_the_kind_of_table(target, name):
    X, y = make_sparse(150, 50)
    model = small(name, warm_start=True, n_estimators=2).fit(X.toarray(), y)
    model.set_params(n_estimators=5).fit(X, y)
    expected = small(name, n_estimators=5).fit(X.toarray(), y)
    assert_same(answers(model, X), answers(expected, X.toarray()))


@on("numpy", "strict")
@pytest.mark.parametrize("name", ["GradientBoostingRegressor", "RandomForestRegressor"])
def test_sizes_of_blocks_do_not_show(target, name, monkeypatch):
    for module in (sparse_cuts, sparse_split):
        monkeypatch.setattr(module, "ENTRIES_AT_ONCE", 100)
    monkeypatch.setattr(sparse_walk, "BLOCK_BYTES", 1000)
    assert_like_dense(target, name, *make_sparse(80, 40), max_features=2, n_estimators=2)
    medians = {"criterion": "absolute_error", "max_depth": 4}
    assert_like_dense(target, "DecisionTreeRegressor", *make_sparse(80, 40), **medians)


@on("cpu-1", "cpu-3")
def test_passes_over_some_trees_and_some_rows(target, monkeypatch):
    monkeypatch.setattr("gpuboost.backends.cpu.sparse_walk.NODES_AT_ONCE", 40)
    monkeypatch.setattr("gpuboost.backends.cpu.sparse_walk.ROWS_AT_ONCE", 64)
    assert_like_dense(target, "GradientBoostingClassifier", *make_sparse(300, 40, 3))


@on("cpu-1", "cpu-3")
@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("GradientBoostingRegressor", {"max_depth": None, "max_leaf_nodes": 40}),
        ("GradientBoostingRegressor", {"max_depth": 9, "l2_regularization": 5.0}),
        ("DecisionTreeRegressor", {"max_depth": 12}),
        ("RandomForestRegressor", {"max_depth": None, "max_features": "sqrt"}),
    ],
)
def test_tables_that_are_large_enough_to_share_among_threads(target, name, parameters):
    X, y = make_sparse(1000, 9000, per_row=60)
    parameters = parameters | ({} if "Tree" in name else {"n_estimators": 1})
    model, expected = (small(name, **parameters).fit(each, y) for each in (X, X.toarray()))
    assert_same(_fitted(model), _fitted(expected))


@on_the_cpu
@pytest.mark.parametrize("name", ["GradientBoostingRegressor", "ExtraTreesRegressor"])
@pytest.mark.parametrize("shape", [(1, 1), (7, 1), (1, 5), (9, 300)])
def test_no_entries_at_all(target, name, shape):
    assert_like_dense(target, name, sparse.csr_array(shape), np.arange(shape[0]) * 1.0)


def test_a_pure_tree_is_the_same_alone_as_in_a_batch():
    """A dense table's trees grow together, and a sparse one's one by one."""
    X, y = make_sparse(3, 70)[0], np.array([-0.0, 1.0, -0.0])
    parameters = {"n_estimators": 12, "min_samples_leaf": 4}
    sparse_fit, dense_fit = (
        small("RandomForestRegressor", **parameters).fit(each, y) for each in (X, X.toarray())
    )
    assert [tree.grove_ for tree in sparse_fit] == [tree.grove_ for tree in dense_fit]
