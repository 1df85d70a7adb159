"""Monotone features, and groups of features, in boosters, trees and ensembles of trees."""

import numpy as np
import pandas as pd
import pytest
import sklearn.tree
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier

import gpuboost as gb

from ..support import assert_same_bits, fit

SIGNS = [1, -1, 0, 0]
GRID = np.array([-np.inf, *np.linspace(-3, 3, 40), np.inf])
FEW = {"n_estimators": 4, "random_state": 0}


def wavy_table(n_rows=300):
    """Its trend has the SIGNS, and its waves do not. It has blanks and infinities."""
    random = np.random.default_rng(0)
    X = random.normal(size=(n_rows, 4))
    y = (
        X[:, 0]
        - X[:, 1]
        + 2 * np.sin(4 * X[:, 0]) * np.cos(X[:, 2])
        + np.sin(5 * X[:, 1]) * X[:, 3]
    )
    X[random.random(X.shape) < 0.15] = np.nan
    X[abs(X) > 2.2] *= np.inf
    return X, y + random.standard_t(3, n_rows)


def rises(model, X, feature):
    """The changes in every output as a feature runs over the grid, for some rows."""
    rows = np.repeat(X[:40], len(GRID), axis=0)
    rows[:, feature] = np.tile(GRID, 40)
    if is_classifier(model):
        outputs = model.predict_proba(rows)
        outputs = outputs[:, 1] if model.predict(X[:1]).ndim == 1 else outputs
    else:
        outputs = model.predict(rows)
    return np.diff(outputs.reshape(40, len(GRID), -1), axis=1)


def assert_monotone(model, X):
    for feature in (0, 1):
        steps = SIGNS[feature] * rises(model, X, feature)
        assert steps.min() >= 0
        assert (steps.max(axis=(0, 1)) > 0).all()


def features_by_path(tree, columns=None):
    nodes, paths = tree.tree_, {0: frozenset()}
    for node in np.flatnonzero(nodes.children_left > 0):
        feature = nodes.feature[node] if columns is None else columns[nodes.feature[node]]
        for child in (nodes.children_left[node], nodes.children_right[node]):
            paths[child] = paths[node] | {int(feature)}
    return set(paths.values())


def all_paths(model):
    return set().union(*map(features_by_path, np.ravel(getattr(model, "estimators_", [model]))))


def test_the_table_is_not_monotone_by_itself():
    X, y = wavy_table()
    assert rises(fit(X, y, max_depth=5), X, 0).min() < 0


@pytest.mark.parametrize("update", ["gradient", "newton", "line_search"])
@pytest.mark.parametrize(
    "loss", ["squared_error", "absolute_error", "huber", "quantile", "poisson", "gamma", "log_loss"]
)
def test_every_loss_and_update_is_monotone(loss, update):
    X, y = wavy_table()
    y = {"poisson": np.exp(y / 3), "gamma": np.exp(y / 3), "log_loss": y > 0}.get(loss, y)
    given = {"loss": loss, "update": update, "max_depth": 5, "learning_rate": 0.7}
    assert_monotone(fit(X, y, monotonic_cst=SIGNS, **given), X)


@pytest.mark.parametrize(
    "parameters",
    [
        {"max_leaf_nodes": 14, "max_depth": None, "loss": "quantile"},
        {"ccp_alpha": 0.001, "loss": "absolute_error", "subsample": 0.7},
        {"max_bins": None, "loss": "huber", "min_impurity_decrease": 0.005},
        {"l1_regularization": 3.0, "l2_regularization": 5.0, "max_step": 1.0},
        {"loss": "quantile", "alpha": [0.2, 0.5, 0.8]},
    ],
    ids=["best-first", "pruned", "exact", "penalised", "quantiles"],
)
def test_other_ways_of_boosting_are_monotone(parameters):
    X, y = wavy_table()
    assert_monotone(fit(X, y, monotonic_cst=SIGNS, **{"max_depth": 6} | parameters), X)


def test_every_output_is_monotone():
    X, y = wavy_table()
    for targets in (np.column_stack([y, 2 * y[::-1] + y]), np.column_stack([y > -1, y > 1]) + 0):
        assert_monotone(fit(X, targets, monotonic_cst=SIGNS, max_depth=5), X)


@pytest.mark.parametrize(
    "model",
    [
        gb.DecisionTreeRegressor(),
        gb.DecisionTreeRegressor(criterion="poisson", max_leaf_nodes=30),
        gb.DecisionTreeRegressor(criterion="absolute_error", ccp_alpha=0.004, max_depth=6),
        gb.DecisionTreeClassifier(ccp_alpha=0.002),
        gb.DecisionTreeClassifier(criterion="error", class_weight="balanced"),
        gb.ExtraTreeClassifier(criterion="gain_ratio"),
        gb.RandomForestClassifier(4, criterion="entropy", max_bins=16),
        gb.ExtraTreesRegressor(4),
    ],
    ids=repr,
)
def test_trees_and_forests_are_monotone_also_once_saved(model, tmp_path):
    X, y = wavy_table()
    y = y > 0 if is_classifier(model) else np.exp(y / 3)
    model = clone(model).set_params(monotonic_cst=SIGNS, random_state=0).fit(X, y)
    assert_monotone(model, X)
    model.save(tmp_path / "model")
    loaded = gb.load(tmp_path / "model")
    assert_same_bits(loaded.predict(X), model.predict(X))
    assert_same_bits(loaded.feature_importances_, model.feature_importances_)


@pytest.mark.parametrize("kind", [gb.DecisionTreeClassifier, gb.DecisionTreeRegressor])
def test_nodes_show_what_they_predict_and_the_impurity_of_their_rows(kind):
    X, y = wavy_table()
    y = (y > 0) * 1.0
    tree = kind(monotonic_cst=SIGNS, random_state=0).fit(X, y)
    passes = tree.decision_path(X).toarray()
    means = y @ passes / passes.sum(axis=0)
    factor = 2 if is_classifier(tree) else 1
    assert_allclose(tree.tree_.impurity, factor * means * (1 - means), atol=1e-12)
    values = tree.tree_.value[:, 0, -1]
    assert abs(values - means).max() > 0.05  # some were confined
    predicted = tree.predict_proba(X)[:, 1] if is_classifier(tree) else tree.predict(X)
    assert_array_equal(values[tree.apply(X)], predicted)
    pruned = tree.prune(X[::2], y[::2])
    assert 2 < pruned.get_n_leaves() < tree.get_n_leaves()
    assert_monotone(pruned, X)


def test_a_stump_is_that_of_scikit_learn():
    X = np.linspace(0, 6, 90)[:, None]
    y, given = np.where(X[:, 0] < 1, 5, X[:, 0] / 2), {"max_depth": 1, "monotonic_cst": [1]}
    ours, theirs = (
        library.DecisionTreeRegressor(**given).fit(X, y) for library in (gb, sklearn.tree)
    )
    assert ours.get_n_leaves() == 2
    assert_allclose(ours.predict(X), theirs.predict(X))


@pytest.mark.parametrize("max_bins", [None, 255])
@pytest.mark.parametrize("sign", [1, -1])
def test_missing_values_may_lie_on_either_side_of_all_others(max_bins, sign):
    X, y = np.array([[1.0], [2.0], [np.nan]] * 5), np.array([0.0, 0.0, 6.0] * 5)
    given = {"monotonic_cst": [sign], "max_bins": max_bins, "max_depth": 1}
    booster = fit(X, y, n_estimators=1, learning_rate=1.0, **given)
    assert_allclose(booster.predict(X), y, atol=1e-12)
    assert_array_equal(gb.DecisionTreeRegressor(**given).fit(X, y).predict(X), y)


def test_a_warm_start_may_add_monotone_trees_to_others(tmp_path):
    X, y = wavy_table()
    forest = gb.RandomForestClassifier(2, warm_start=True, random_state=0).fit(X, y > 0)
    before = forest[0].tree_.impurity
    forest.set_params(n_estimators=4, monotonic_cst=SIGNS).fit(X, y > 0).save(tmp_path / "model")
    loaded = gb.load(tmp_path / "model")
    assert_same_bits(loaded[0].tree_.impurity, before)
    assert_same_bits(loaded[3].tree_.impurity, forest[3].tree_.impurity)
    assert_monotone(loaded[3], X)


def test_quantiles_of_a_monotone_forest_are_still_targets():
    X, y = wavy_table()
    forest = gb.RandomForestRegressor(1, monotonic_cst=SIGNS, random_state=0).fit(X, y)
    assert np.isin(forest.predict_quantiles(X, 0.5), y).all()


@pytest.mark.parametrize(
    "member", [gb.DecisionTreeRegressor(), gb.GradientBoostingRegressor(n_estimators=2)], ids=repr
)
def test_bagging_keeps_constraints_with_their_columns(member):
    X, y = wavy_table()
    given = {"monotonic_cst": {"a": 1, "b": -1}, "interaction_cst": [["a", "c"]]}
    bagging = gb.BaggingRegressor(
        clone(member).set_params(**given),
        6,
        max_features=3,
        bootstrap_features=True,
        random_state=0,
    )
    bagging.fit(pd.DataFrame(X, columns=list("abcd")), y)
    with pytest.warns(UserWarning, match="feature names"):
        assert_monotone(bagging, X)
    for own, columns in zip(bagging, bagging.estimators_features_, strict=True):
        assert own.monotonic_cst == [SIGNS[at] for at in columns]
        for tree in np.ravel(getattr(own, "estimators_", [own])):
            assert all(path <= {0, 2} or path <= {1, 3} for path in features_by_path(tree, columns))


@pytest.mark.parametrize("algorithm", ["discrete", "real", None])
def test_adaboost_of_monotone_trees_is_monotone(algorithm):
    X, y = wavy_table()
    given = {"max_depth": 5, "monotonic_cst": SIGNS}
    if algorithm is None:
        model = gb.AdaBoostRegressor(gb.DecisionTreeRegressor(**given), **FEW).fit(X, y)
    else:
        model = gb.AdaBoostClassifier(
            gb.DecisionTreeClassifier(**given), algorithm=algorithm, **FEW
        )
        model.fit(X, y > 0)
    assert_monotone(model, X)


MODELS = [
    gb.GradientBoostingRegressor(max_depth=5, max_features=1, **FEW),
    gb.GradientBoostingRegressor(max_depth=5, max_bins=None, max_features=1, **FEW),
    gb.RandomForestRegressor(max_features=1, **FEW),
]


@pytest.mark.parametrize("model", MODELS, ids=["binned", "exact", "forest"])
def test_paths_keep_to_their_groups_and_use_them_in_full(model):
    X, y = wavy_table()

    def paths(given):
        return all_paths(clone(model).set_params(interaction_cst=given).fit(X, y))

    assert max(map(len, paths(None))) > 2
    assert max(map(len, paths("pairwise"))) == 2
    assert max(map(len, paths("no_interactions"))) == 1
    assert {path for path in paths([{0, 1}, (1, 2)]) if len(path) > 1} == {
        frozenset({0, 1}),
        frozenset({1, 2}),
    }
    assert {path for path in paths([[0]]) if 0 in path} == {frozenset({0})}


def test_equal_spellings_give_equal_models():
    X, y = wavy_table()
    frame = pd.DataFrame(X, columns=list("abcd"))

    def forest(monotonic_cst, interaction_cst):
        return fit(frame, y, monotonic_cst=monotonic_cst, interaction_cst=interaction_cst).forest_

    expected = forest(SIGNS, [[0, 2], [1, 3]])
    assert forest({"a": 1, 1: -1}, [["a", 2]]) == expected
    assert forest(np.array(SIGNS, float), np.array([[2, 0]])) == expected
    assert forest([0] * 4, []) == forest({}, [range(4)]) == forest(None, None) != expected
    pairs = [(first, second) for first in range(4) for second in range(first)]
    assert forest(None, pairs) == forest(None, "pairwise")


@pytest.mark.parametrize("kind", [gb.GradientBoostingClassifier, gb.RandomForestClassifier])
@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"monotonic_cst": [1, 0, 0]}, "shape 3 but the input data X has 2"),
        ({"monotonic_cst": [2, 0]}, "array-like of -1, 0 or 1"),
        ({"monotonic_cst": {0, 1}}, "array-like of -1, 0 or 1"),
        ({"monotonic_cst": pd.Series({"town": 0, "age": 1})}, "or a dict"),
        ({"monotonic_cst": {"size": 1}}, "lists 'size', which X lacks"),
        ({"monotonic_cst": {"age": 1, 0: -1}}, "both 1 and -1"),
        ({"monotonic_cst": {"town": 1}}, r"categorical columns \['town'\]"),
        ({"monotonic_cst": {"age": 1}}, "multiclass"),
        ({"interaction_cst": [0, 1]}, "a list of groups"),
        ({"interaction_cst": ["age"]}, "a list of groups"),
        ({"interaction_cst": [[-1]]}, "a list of groups"),
        ({"interaction_cst": [[2]]}, "lists 2, which X lacks"),
    ],
)
def test_bad_constraints_are_refused_by_name(kind, parameters, message):
    frame = pd.DataFrame({"age": range(6), "town": list("xyzxyz")})
    y = [0, 1, 2] * 2 if message == "multiclass" else [0, 1] * 3
    with pytest.raises(ValueError, match=message):
        kind(**parameters).fit(frame, y)


def test_multi_output_trees_keep_to_groups_and_refuse_what_they_cannot_do():
    X, y = wavy_table()
    y, given = np.column_stack([y, -y]), {"multi_strategy": "multi_output_tree", "max_depth": 5}
    assert max(map(len, all_paths(fit(X, y, interaction_cst="pairwise", **given)))) == 2
    assert max(map(len, all_paths(fit(X, y, max_features_per_tree=1, **given)))) == 1
    with pytest.raises(ValueError, match="monotonic_cst does not work"):
        fit(X, y, monotonic_cst=SIGNS, **given)


def test_a_tree_of_several_outputs_cannot_be_monotone():
    with pytest.raises(ValueError, match="multiple outputs"):
        gb.DecisionTreeRegressor(monotonic_cst=[1]).fit([[0], [1]], [[0, 1], [1, 2]])
