"""L1, the least hessian, the step cap, and features drawn for each tree."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from gpuboost.ensemble import derivatives

from ..support import assert_same_bits, fit, make_table

ROUTES = pytest.mark.parametrize("max_bins", [255, None], ids=["binned", "exact"])
UPDATES = pytest.mark.parametrize("update", ["gradient", "newton", "line_search"])
ONE_TREE = {"n_estimators": 1, "learning_rate": 1.0, "init": "zero"}


def naive_tree(X, y, weights, rows, depth, bounds, *, signs, l1, l2):
    """The rows and value of each leaf, every gain taken from the definition of the loss."""

    def value(own):
        total = weights[own] @ y[own]
        return np.clip(
            np.sign(total) * max(abs(total) - l1, 0) / (weights[own].sum() + l2), *bounds
        )

    def loss(own):
        step = value(own)
        return weights[own] @ (y[own] - step) ** 2 + 2 * l1 * abs(step) + l2 * step**2

    best, found = 1e-9, None
    for feature, sign in enumerate(signs if depth else ()):
        for cut in np.unique(X[rows, feature])[:-1]:
            left, right = rows & (X[:, feature] <= cut), rows & (X[:, feature] > cut)
            gain = loss(rows) - loss(left) - loss(right)
            if gain > best and sign * (value(right) - value(left)) >= 0:
                best, found = gain, (left, right, sign)
    if found is None:
        return [(rows, value(rows))]
    left, right, sign = found
    middle = (value(left) + value(right)) / 2
    sides = [(bounds[0], middle), (middle, bounds[1])][::sign] if sign else [bounds] * 2
    given = {"signs": signs, "l1": l1, "l2": l2}
    both = zip((left, right), sides, strict=True)
    below = [naive_tree(X, y, weights, own, depth - 1, side, **given) for own, side in both]
    return below[0] + below[1]


@ROUTES
@pytest.mark.parametrize(
    ("signs", "l1", "l2", "cap"),
    [
        ([0] * 3, 9.0, 0.0, None),
        ([0] * 3, 0.0, 2.0, 1.5),
        ([1, -1, 1], 0, 0, None),
        ([1, 0, -1], 4, 3, 3),
    ],
)
def test_a_tree_is_the_naive_one(max_bins, signs, l1, l2, cap):
    X, y = make_table(120, 3, missing=0)
    weights, reach = np.random.default_rng(0).uniform(1, 9, 120), cap or np.inf
    given = {"monotonic_cst": signs, "l1_regularization": l1, "l2_regularization": l2}
    model = fit(X, y, weights, max_bins=max_bins, max_step=cap, **given, **ONE_TREE)
    rule = {"signs": signs, "l1": l1, "l2": l2}
    leaves = naive_tree(X, y, weights, np.ones(120, bool), 3, (-reach, reach), **rule)
    found = model.apply(X).ravel()
    assert len(set(found)) == len(leaves) > 4
    for rows, value in leaves:
        assert len(set(found[rows])) == 1
        if not any(signs):  # otherwise the middles may have moved, to confine fewer leaves
            assert_allclose(model.predict(X[rows]), value, atol=1e-12)


@UPDATES
@pytest.mark.parametrize("loss", ["squared_error", "quantile", "huber", "poisson", "log_loss"])
def test_no_leaf_steps_past_the_cap_and_a_large_l1_stops_all(loss, update):
    X, y = make_table(200, 3)
    y = y > 0 if loss == "log_loss" else np.exp(y / 2)
    given = {"loss": loss, "update": update, "learning_rate": 0.5}
    assert abs(fit(X, y, max_step=0.125, **given).forest_.trees.leaf_values).max() == 0.0625
    assert not fit(X, y, l1_regularization=1e300, **given).forest_.trees.leaf_values.any()


def leaf_hessians(model, X, weights):
    """Of every leaf of every tree after the first round."""
    leaves = model.apply(X)
    for number, shares in zip(
        range(1, leaves.shape[1]), model.staged_predict_proba(X), strict=False
    ):
        for output in range(leaves.shape[2]):
            share = shares[:, output - leaves.shape[2]]
            own = np.unique(leaves[:, number, output], return_inverse=True)[1]
            yield from np.bincount(own, weights * share * (1 - share))


@ROUTES
@UPDATES
@pytest.mark.parametrize("n_classes", [2, 3])
def test_leaves_have_the_least_true_hessian_in_the_units_of_the_weights(
    max_bins, update, n_classes
):
    X, y = make_table(200, 3, n_classes)
    weights = np.random.default_rng(0).uniform(10, 90, 200)
    given = {"max_bins": max_bins, "update": update, "learning_rate": 0.8, "max_depth": 5}
    model = fit(X, y, weights, min_hessian_leaf=100.0, **given)
    assert 100 <= min(leaf_hessians(model, X, weights)) < 110


def test_narrow_rounding_lets_no_light_leaf_through(monkeypatch):
    """A row of next to no weight still has one step of hessian."""
    monkeypatch.setattr(derivatives, "MIN_NARROW_ROWS", 0)
    X, y = make_table(200, 1, missing=0)
    X[:20], y[:20], weights = 9.0, 30.0, np.where(np.arange(200) < 20, 2e-5, 1.0)
    for limit, is_apart in ((3e-4, True), (5e-4, False)):
        model = fit(X, y, weights, min_hessian_leaf=limit, max_depth=8, n_estimators=1)
        assert (model.forest_.trees.weight.min() < 0.1) == is_apart


@ROUTES
def test_the_units_of_targets_and_weights_do_not_matter(max_bins):
    X, y = make_table(200, 3)

    def predicted(unit, weight):
        given = {"l1_regularization": 3 * unit * weight, "min_hessian_leaf": 6 * weight}
        given |= {"max_step": 2 * unit, "monotonic_cst": [1, 0, 1], "max_bins": max_bins}
        return fit(X, y * unit, np.full(200, weight), **given).predict(X) / unit

    assert_same_bits(predicted(2.0**-300, 2.0**200), predicted(1.0, 1.0))


@ROUTES
def test_each_tree_draws_its_features_and_each_split_among_those(max_bins):
    X = np.arange(256)[:, None] >> np.arange(8) & 1
    y = X @ 2.0 ** np.arange(8)

    def trees(**given):
        model = fit(X, y, max_bins=max_bins, n_estimators=20, learning_rate=0.0, **given)
        return [tree.tree_.feature for tree in model.estimators_[:, 0]]

    def roots(**given):
        return [int(features[0]) for features in trees(max_depth=1, **given)]

    used = [
        set(features[features >= 0]) for features in trees(max_features_per_tree=0.25, max_depth=4)
    ]
    assert max(map(len, used)) == 2
    assert len(set().union(*used)) >= 7
    # Only two features are out of the root's reach.
    assert min(roots(max_features_per_tree=7, max_features=6)) >= 5
    assert roots(max_features_per_tree=4, max_features=1.0) == roots(max_features_per_tree=4)
    assert sum(roots(max_features_per_tree=4, max_features=0.25)) < sum(
        roots(max_features_per_tree=4)
    )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("l1_regularization", -1.0),
        ("min_hessian_leaf", np.nan),
        ("max_step", 0),
        ("max_features_per_tree", 1.5),
    ],
)
def test_bad_values_are_refused_by_name(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        fit(*make_table(20, 2), **{name: value})
