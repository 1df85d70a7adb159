"""Boosting's losses and limits: against scikit-learn, against brute force, and on every backend."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize_scalar
from sklearn import datasets, ensemble, metrics

import gpuboost as gb
from gpuboost.ensemble.derivatives import MIN_NARROW_ROWS

from ..support import assert_matches_numpy, assert_same_model, column, fit, make_table
from ..targets import against_numpy

LARGE = MIN_NARROW_ROWS + 1
BEST_FIRST = {"max_depth": None, "max_leaf_nodes": 9}
EXACT = {"max_bins": None}
# Without this, rounding makes scikit-learn split some nodes whose gradients are all equal.
NO_NOISE = {"min_impurity_decrease": 1e-13}
ROUTES = pytest.mark.parametrize("max_bins", [255, None], ids=["binned", "exact"])
# name: classes
LOSSES = {"squared_error": 0, "absolute_error": 0, "huber": 0, "quantile": 0, "exponential": 2}
ALL_LOSSES = pytest.mark.parametrize(
    ("loss", "n_classes"), [*LOSSES.items(), ("log_loss", 2), ("log_loss", 3)]
)


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def weights_for(y):
    """They break ties between splits."""
    return np.random.default_rng(0).uniform(0.5, 3, len(y))


def fit_both(X, y, weights, max_bins, **parameters):
    parameters = {"n_estimators": 10, "random_state": 0} | parameters
    ours = fit(X, y, weights, max_bins=max_bins, **parameters)
    return ours, getattr(ensemble, type(ours).__name__)(**parameters).fit(X, y, weights)


@ALL_LOSSES
def test_exact_boosting_is_scikit_learns_on_real_tables(loss, n_classes):
    load = {0: datasets.load_diabetes, 2: datasets.load_breast_cancer, 3: datasets.load_wine}
    X, y = load[n_classes](return_X_y=True)
    X, y = X.astype(np.float32), y if n_classes else y + weights_for(y) ** 2 / 10
    ours, theirs = fit_both(X, y, weights_for(y), None, loss=loss, n_estimators=20, **NO_NOISE)
    assert_allclose(scores(ours, X), scores(theirs, X), rtol=0, atol=1e-9)
    assert_allclose(ours.train_score_, theirs.train_score_, rtol=1e-9)
    if n_classes:
        assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), rtol=0, atol=1e-9)


@pytest.mark.parametrize("loss", ["absolute_error", "huber", "quantile"])
def test_unweighted_quantiles_are_scikit_learns(loss):
    X, y = make_table(100, 1, missing=0, dtype="float32")
    ours, theirs = fit_both(X, y, None, None, loss=loss, max_depth=None, alpha=0.75, **NO_NOISE)
    assert_allclose(ours.init_.constant_, theirs.init_.constant_, rtol=1e-14)
    assert_allclose(ours.predict(X), theirs.predict(X), rtol=0, atol=1e-9)


@ROUTES
@pytest.mark.parametrize("n_classes", [0, 3])
@pytest.mark.parametrize(
    "limit",
    [
        {"min_weight_fraction_leaf": 0.12},
        {"min_weight_fraction_leaf": 0.05, "min_samples_leaf": 13},
        {"min_impurity_decrease": 0.008},
        {"min_impurity_decrease": 0.008, **BEST_FIRST},
        {"ccp_alpha": 0.008, "max_depth": 5},
        {"ccp_alpha": 0.008, **BEST_FIRST},
    ],
    ids=str,
)
def test_limits_are_scikit_learns(max_bins, n_classes, limit):
    X, y = make_table(250, 4, n_classes, missing=0, dtype="float32")
    y = y if n_classes else y / 5
    ours, theirs = fit_both(X, y, weights_for(y), max_bins, **limit)
    assert_allclose(scores(ours, X), scores(theirs, X), rtol=0, atol=1e-9)
    assert_allclose(ours.train_score_, theirs.train_score_, rtol=1e-9)
    free = fit(X, y, weights_for(y), n_estimators=10, **limit | {next(iter(limit)): 0})
    assert np.abs(scores(free, X) - scores(ours, X)).max() > 1e-3


@ROUTES
@pytest.mark.parametrize("shape", [{"max_depth": None}, BEST_FIRST], ids=["levels", "best"])
def test_min_impurity_split_stops_just_the_nodes_below_it(max_bins, shape):
    X, y = make_table(200, 3)
    weights, floor = weights_for(y), 1.3
    model = fit(X, y, weights, n_estimators=1, min_impurity_split=floor, max_bins=max_bins, **shape)
    tree = model.estimators_[0, 0]
    inside = tree.decision_path(X).toarray().T.astype(bool)
    variances = np.array([np.cov(y[rows], aweights=weights[rows], ddof=0) for rows in inside])
    is_leaf = tree.tree_.children_left < 0
    assert (variances[~is_leaf] >= floor).all()
    if "max_leaf_nodes" in shape:
        assert is_leaf.sum() == shape["max_leaf_nodes"]
    else:
        assert 0.9 * floor < variances[is_leaf].max() < floor


@pytest.mark.parametrize("l2", [0.0, 3.0])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_two_routes_agree_on_newton_trees_of_a_bag(n_classes, l2):
    X, y = make_table(250, 1, n_classes)
    X[:, 0] += np.random.default_rng(0).normal(size=250)
    parameters = {"update": "newton", "l2_regularization": l2, "subsample": 0.7}
    parameters |= {"min_samples_leaf": 5, "min_weight_fraction_leaf": 0.05, "ccp_alpha": 0.01}
    binned, exact = (fit(X, y, weights_for(y), max_bins=n, **parameters) for n in (255, None))
    assert_allclose(scores(binned, X), scores(exact, X), rtol=0, atol=1e-12)


@ALL_LOSSES
def test_a_line_search_takes_the_best_step_along_a_tree_of_means(loss, n_classes):
    X, y = make_table(200, 3, n_classes)
    weights, one_tree = weights_for(y), {"n_estimators": 1, "learning_rate": 1.0, "max_depth": 2}
    model = fit(X, y, weights, loss=loss, update="line_search", **one_tree)
    trees, raw = model.forest_.trees, scores(model, X).reshape(len(y), -1)
    last = trees.between(len(trees.sizes) - 1, len(trees.sizes))
    ratios = last.leaf_values / last.residual
    assert_allclose(ratios, ratios[0], rtol=1e-12)

    output, start = model.estimators_[0, -1].predict(X), model.forest_.baseline[-1]
    delta = np.quantile(abs(y - start), 0.9, weights=weights, method="inverted_cdf")

    def total(factor):
        moved = np.column_stack([raw[:, :-1], start + factor * output])
        error, size = y - moved[:, 0], abs(y - moved[:, 0])
        if loss == "log_loss":
            moved = np.column_stack([0 * y, moved]) if n_classes == 2 else moved
            return weights @ (np.logaddexp.reduce(moved, axis=1) - moved[np.arange(len(y)), y])
        by_loss = {
            "squared_error": size**2,
            "absolute_error": size,
            "quantile": np.maximum(0.9 * error, -0.1 * error),
            "huber": np.where(size < delta, size**2 / 2, delta * (size - delta / 2)),
            "exponential": np.exp((1 - 2 * y) * moved[:, 0]),
        }
        return weights @ by_loss[loss]

    best = minimize_scalar(total, bounds=(0, 3), options={"xatol": 1e-9})
    assert best.x == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("loss", ["log_loss", "exponential"])
def test_a_line_search_along_a_perfect_tree_stays_finite(loss):
    X, y = column(np.arange(10.0)), np.arange(10) // 5
    model = fit(X, y, loss=loss, update="line_search", learning_rate=1.0, n_estimators=60)
    assert np.isfinite(model.decision_function(X)).all()
    assert_allclose(model.predict_proba(X), np.eye(2)[y], atol=1e-12)


@pytest.mark.parametrize(
    "parameters",
    [{"loss": "huber"}, {"loss": "quantile", "update": "line_search"}, EXACT],
    ids=str,
)
@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600], ids=["tiny", "huge"])
def test_units_do_not_matter(parameters, unit):
    X, y = make_table(200, 3)
    model = fit(X, y, weights_for(y), **parameters)
    assert_same_model(fit(X, y, weights_for(y) * unit, **parameters), model)
    scaled = fit(X, y * unit, weights_for(y), **parameters)
    assert_array_equal(scaled.predict(X), model.predict(X) * unit)


def test_a_quantile_has_its_share_of_new_rows_below_it():
    X, y = make_table(4000, 2)
    model = fit(X[::2], y[::2], loss="quantile", alpha=0.2, n_estimators=40, learning_rate=0.3)
    assert (y[1::2] < model.predict(X[1::2])).mean() == pytest.approx(0.2, abs=0.04)


@pytest.mark.parametrize(("n_rows", "weighted"), [(300, False), (LARGE, False), (LARGE, True)])
@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_the_training_score_is_the_loss_of_each_stage(n_rows, weighted, n_classes):
    X, y = make_table(n_rows, 2, n_classes)
    weights = weights_for(y) if weighted else None
    model = fit(X, y, weights)
    metric = metrics.log_loss if n_classes else metrics.mean_squared_error
    stages = model.staged_predict_proba(X) if n_classes else model.staged_predict(X)
    expected = np.array([metric(y, each, sample_weight=weights) for each in stages])
    assert_allclose(model.train_score_, expected * (2 if n_classes == 2 else 1), rtol=1e-10)


def test_the_training_score_of_rows_that_are_badly_misjudged():
    X, y = make_table(100, 2, 2)
    offset = np.where(np.arange(100) < 3, 80.0 * (1 - 2 * y), 0.0)
    model = fit(X, y, n_estimators=1, arguments={"offset": offset})
    margins = model.decision_function(X, offset) * (1 - 2 * y)
    assert margins.max() > 40
    assert model.train_score_[0] == pytest.approx(2 * np.logaddexp(0, margins).mean(), rel=1e-12)


def test_scores_in_and_out_of_the_bag():
    X, y = column(np.arange(200.0)), np.random.default_rng(0).normal(size=200)
    weights = weights_for(y)
    model = fit(X, y, weights, subsample=0.5, n_estimators=1, learning_rate=0.5, max_depth=None)
    start = model.init_.predict(X)
    in_bag = np.isclose(model.estimators_[0, 0].predict(X), y - start, rtol=1e-12, atol=1e-14)
    inside, outside, before = (
        np.average((y - predicted) ** 2, weights=weights * rows)
        for predicted, rows in [
            (model.predict(X), in_bag),
            (model.predict(X), ~in_bag),
            (start, ~in_bag),
        ]
    )
    actual = *model.train_score_, *model.oob_scores_, model.oob_score_, *model.oob_improvement_
    assert_allclose(actual, [inside, outside, outside, before - outside], rtol=1e-12)


# name: (rows, features, classes), weighted, parameters
OPTIONS = {
    "absolute": ((200, 3, 0), False, {"loss": "absolute_error", "subsample": 0.7, **BEST_FIRST}),
    "huber": ((200, 3, 0), True, {"loss": "huber", "n_iter_no_change": 1}),
    "quantile, empty bags": ((6, 2, 0), False, {"loss": "quantile", "subsample": 0.1}),
    "exponential": ((200, 3, 2), True, {"loss": "exponential", "update": "newton"}),
    "line search": ((150, 3, 3), True, {"update": "line_search", "n_estimators": 1}),
    "exact": ((200, 3, 0), False, {**EXACT, "max_features": 2, "min_impurity_split": 1.5}),
    "exact newton": (
        (200, 3, 3),
        True,
        {**EXACT, "update": "newton", "l2_regularization": 1.0, "subsample": 0.7},
    ),
    "heavy leaves": ((300, 3, 3), True, {"min_weight_fraction_leaf": 0.1, "ccp_alpha": 0.004}),
    "floors": (
        (300, 3, 3),
        False,
        {"min_impurity_decrease": 0.003, "min_impurity_split": 0.1, **BEST_FIRST},
    ),
    "init": (
        (200, 3, 0),
        True,
        {"init": gb.DecisionTreeRegressor(max_depth=1, random_state=0, device="cpu")},
    ),
}


@against_numpy
@pytest.mark.parametrize("name", OPTIONS)
def test_every_backend_gives_the_same_bits(target, name):
    shape, weighted, parameters = OPTIONS[name]
    X, y = make_table(*shape)
    assert_matches_numpy(target, X, y, weights_for(y) if weighted else None, **parameters)


@pytest.mark.parametrize(
    "parameters",
    [{"update": "line_search"}, {**EXACT, "min_impurity_split": 0.1}, {"ccp_alpha": 0.004}],
    ids=str,
)
def test_the_size_of_a_batch_changes_nothing(monkeypatch, parameters):
    X, y = make_table(200, 3, 3)
    expected = fit(X, y, **parameters)
    monkeypatch.setattr("gpuboost.backends.base.Backend.batch_bytes", 1)
    assert_same_model(fit(X, y, **parameters), expected)


@pytest.mark.parametrize("n_classes", [0, 2, 3])
def test_starting_from_an_estimator_is_as_in_scikit_learn(n_classes):
    X, y = make_table(250, 4, n_classes, missing=0, dtype="float32")
    X = X.astype(np.float64)
    init = ensemble.RandomForestClassifier(3, max_depth=1, random_state=0)
    init = init if n_classes else ensemble.RandomForestRegressor(3, max_depth=1, random_state=0)
    ours, theirs = fit_both(X, y, weights_for(y), 255, init=init, min_samples_leaf=8)
    assert_allclose(scores(ours, X), scores(theirs, X), rtol=0, atol=1e-9)


@pytest.mark.parametrize("update", ["gradient", "newton", "line_search"])
@pytest.mark.parametrize("max_bins", [255, None])
def test_a_bag_of_tiny_weights_steps_as_any_other(update, max_bins):
    X, y = np.arange(5.0)[:, None], np.array([9, 3, 3, 7, 8.9])
    options = {"n_estimators": 4, "subsample": 0.5, "update": update, "max_bins": max_bins}
    for seed in range(6):
        tiny, small = (
            fit(X, y, [1] + [weight] * 4, random_state=seed, min_samples_leaf=2, **options)
            for weight in (1e-300, 1e-30)
        )
        np.testing.assert_allclose(tiny.predict(X), small.predict(X), rtol=1e-9)
        assert np.isfinite(tiny.feature_importances_).all()
