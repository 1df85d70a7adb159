"""Pruning against plain recursion over every subtree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone

import gpuboost as gb

from ..estimators.test_trees import VALUE_CRITERIA, table_for, tree_for
from ..support import column

CRITERIA = "gini", "entropy", "error", *VALUE_CRITERIA


def cheapest(tree, alpha, node=0):
    """The least impurity plus ``alpha`` a leaf, over all subtrees."""
    sizes, children = tree.weighted_n_node_samples, (tree.children_left, tree.children_right)
    own = tree.impurity[node] * sizes[node] / sizes[0] + alpha
    if children[0][node] < 0:
        return own
    return min(own, sum(cheapest(tree, alpha, side[node]) for side in children))


def loss(tree, X, y, weights):
    predicted = tree.predict(X)
    if tree.criterion == "poisson":
        return weights @ (predicted - y * np.log(predicted))
    power = {"squared_error": 2, "absolute_error": 1}.get(tree.criterion)
    return weights @ (np.abs(predicted - y) ** power if power else predicted != y)


@pytest.mark.parametrize("criterion", CRITERIA)
def test_each_step_of_the_path_is_the_cheapest_subtree(criterion):
    X, y = table_for(criterion)
    tree = tree_for(criterion, max_depth=5).fit(X, y)
    path = tree.cost_complexity_pruning_path(X, y)
    for alpha in path.ccp_alphas[1::4]:
        pruned = clone(tree).set_params(ccp_alpha=alpha).fit(X, y).tree_
        leaves = pruned.feature < 0
        cost = pruned.impurity[leaves] @ pruned.n_node_samples[leaves] / len(y)
        assert cost + alpha * pruned.n_leaves == pytest.approx(cheapest(tree.tree_, alpha))


@pytest.mark.parametrize("criterion", CRITERIA)
def test_prune_picks_the_best_subtree_and_then_the_smallest(criterion):
    X, y = table_for(criterion, 200)
    train, held_out = (X[:80], y[:80]), (X[80:], y[80:], np.arange(120) % 3)
    tree = tree_for(criterion, max_depth=5).fit(*train)
    n_leaves, alphas = tree.get_n_leaves(), tree.cost_complexity_pruning_path(*train).ccp_alphas
    subtrees = [clone(tree).set_params(ccp_alpha=alpha).fit(*train) for alpha in np.unique(alphas)]
    best = min(subtrees, key=lambda each: (round(loss(each, *held_out), 9), each.get_n_leaves()))

    pruned = tree.prune(*held_out)
    assert 1 < pruned.get_n_leaves() == best.get_n_leaves() < n_leaves == tree.get_n_leaves()
    assert_allclose(pruned.predict(X), best.predict(X))
    assert clone(pruned).fit(*train).grove_ == pruned.grove_


@pytest.mark.parametrize("unit", [2.0**-700, 2.0**700])
def test_the_unit_of_y_does_not_change_the_choice(unit):
    X, y = table_for("squared_error", 200)
    plain, scaled = (
        tree_for("squared_error").fit(X[:100], each[:100]).prune(X[100:], each[100:])
        for each in (y, y * unit)
    )
    assert_array_equal(scaled.predict(X), plain.predict(X) * unit)
    assert 0 < scaled.ccp_alpha < np.inf


def test_a_validation_row_of_no_weight_counts_for_nothing():
    X, y = table_for("squared_error", 400)
    tree = tree_for("squared_error").fit(X[:200], y[:200])
    held_out = np.r_[y[200:-1], 1e300], np.r_[np.ones(199), 0]
    assert tree.prune(X[200:], *held_out).grove_ == tree.prune(X[200:-1], y[200:-1]).grove_


def test_a_label_that_the_tree_never_saw_is_always_wrong():
    tree = gb.DecisionTreeClassifier().fit(column([0, 1, 2]), list("aab"))
    assert_array_equal(tree.prune(column([0, 2]), list("az")).predict([[2]]), ["a"])
    assert_array_equal(tree.prune(column([2, 2]), list("bz")).predict([[2]]), ["b"])


@pytest.mark.parametrize(
    ("criterion", "y", "message"),
    [
        ("gini", ["a", "b"], "none of the tree's classes"),
        ("gini", [[1, 1], [2, 2]], "y has 2 outputs"),
        ("gini", [1], "2 rows, but y has 1"),
        ("poisson", [1, -1], "negative"),
        ("squared_error", [1, np.nan], "y contains NaN"),
    ],
)
def test_bad_validation_rows_are_refused(criterion, y, message):
    tree = tree_for(criterion).fit([[0], [1]], [1, 2])
    with pytest.raises(ValueError, match=message):
        tree.prune([[0], [1]], y)
