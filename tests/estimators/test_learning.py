"""What the estimators learn: against the textbook, scikit-learn, and their own promises."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, ensemble
from sklearn.metrics import log_loss

from gpuboost.ensemble.derivatives import MIN_NARROW_ROWS

from ..support import assert_same_model, awkward_floats, column, fit, make_table

SIZES = [500, MIN_NARROW_ROWS + 1000]
EXACT = {"n_estimators": 1, "learning_rate": 1.0, "max_depth": None}


def scores(model, X):
    return getattr(model, "decision_function", model.predict)(X)


def test_example_8_2_of_li_hang(target):
    X = column(np.arange(1.0, 11.0))
    y = np.array([5.56, 5.70, 5.91, 6.40, 6.80, 7.05, 8.90, 8.70, 9.00, 9.05])
    stumps = {"init": "zero", "learning_rate": 1.0, "max_depth": 1, "device": target.device}
    models = [fit(X, y, n_estimators=n, **stumps) for n in range(1, 7)]
    losses = [round(((model.predict(X) - y) ** 2).sum(), 6) for model in models]
    assert losses == [1.930008, 0.800675, 0.478008, 0.305559, 0.228915, 0.172178]
    assert models[-1].forest_.trees.threshold[::3].tolist() == [6.5, 3.5, 6.5, 4.5, 6.5, 2.5]


@pytest.mark.parametrize("n_classes", [0, 2, 4])
@pytest.mark.parametrize("init", [None, "zero"])
def test_scores_are_scikit_learns_when_no_values_share_a_bin(n_classes, init):
    X, y = make_table(250, 4, n_classes, missing=0, dtype="float32")
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))  # these break ties between splits
    parameters = {"n_estimators": 15, "init": init, "min_samples_leaf": 8, "random_state": 0}
    model = fit(X, y, weights, **parameters)
    expected = getattr(ensemble, type(model).__name__)(**parameters).fit(X, y, weights)
    assert_allclose(scores(model, X), scores(expected, X), atol=1e-9)
    assert_allclose(model.feature_importances_, expected.feature_importances_, atol=1e-9)
    if n_classes:
        assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-9)


@pytest.mark.parametrize("n_classes", [0, 2])
def test_newton_scores_are_those_of_scikit_learns_histogram_boosting(n_classes):
    X, y = make_table(250, 3, n_classes, missing=0.1)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(y))
    shared = {"max_depth": 3, "min_samples_leaf": 10, "l2_regularization": 2.0}
    model = fit(X, y, weights, update="newton", n_estimators=5, **shared)
    expected = getattr(ensemble, f"Hist{type(model).__name__}")(max_iter=5, **shared)
    assert_allclose(scores(model, X), scores(expected.fit(X, y, weights), X), atol=1e-5)


@pytest.mark.parametrize("update", ["gradient", "newton"])
@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
def test_held_out_loss_on_real_tables_is_near_scikit_learns(load, update):
    X, y = load(return_X_y=True)
    parameters = {"n_estimators": 30, "random_state": 0}
    ours = fit(X[::2], y[::2], update=update, **parameters)
    theirs = ensemble.GradientBoostingClassifier(**parameters).fit(X[::2], y[::2])
    loss, expected = (log_loss(y[1::2], each.predict_proba(X[1::2])) for each in (ours, theirs))
    assert loss < 1.25 * expected


@pytest.mark.parametrize("n_classes", [0, 2, 3])
@pytest.mark.parametrize("update", ["gradient", "newton"])
def test_weights_equal_repeated_rows(n_classes, update):
    X, y = make_table(600, 3, n_classes)
    repeats = np.random.default_rng(0).integers(0, 4, len(y))
    parameters = {"update": update, "l2_regularization": 1.0, "n_estimators": 5}
    weighted = fit(X, y, repeats, **parameters)
    repeated = fit(np.repeat(X, repeats, axis=0), np.repeat(y, repeats), **parameters)
    assert_allclose(scores(weighted, X), scores(repeated, X), atol=1e-10)


def test_rows_of_no_weight_have_no_effect():
    X, y = make_table(300, 3)
    used = np.arange(300) % 3 > 0
    expected = fit(X[used], y[used])
    X[~used], y[~used] = 1e30, -1e300
    assert_same_model(fit(X, y, used), expected)


@pytest.mark.parametrize("n_rows", SIZES)
@pytest.mark.parametrize("unit", [2.0**-600, 2.0**600], ids=["tiny", "huge"])
def test_units_do_not_matter(n_rows, unit):
    X, y = make_table(n_rows, 3)
    weights = np.random.default_rng(0).uniform(0.5, 2, n_rows)
    model = fit(X, y, weights)
    expected = model.predict(X)
    assert_same_model(fit(X, y, weights * unit), model)
    assert_array_equal(fit(X * unit, y, weights).predict(X * unit), expected)
    scaled = fit(X, y * unit, weights)
    assert_array_equal(scaled.predict(X), expected * unit)
    assert_array_equal(scaled.feature_importances_, model.feature_importances_)


@pytest.mark.parametrize("unit", [1e-310, 1e-7, 3.0, 1e307])
def test_equal_weights_of_any_size_are_no_weights(unit):
    X, y = make_table(300, 3)
    assert_allclose(fit(X, y, np.full(300, unit)).predict(X), fit(X, y).predict(X), rtol=1e-12)


@pytest.mark.parametrize("n_rows", SIZES)
@pytest.mark.parametrize("init", [None, "zero"])
def test_an_offset_in_y_does_not_matter(n_rows, init):
    X, y = make_table(n_rows, 3)
    errors = [
        np.std(fit(X, shifted, init=init, learning_rate=1.0).predict(X) - shifted)
        for shifted in (y, y + 1e9)
    ]
    assert errors[1] == pytest.approx(errors[0], rel=0.01)


@pytest.mark.parametrize("n_rows", SIZES)
def test_one_huge_target_does_not_hurt_the_other_rows(n_rows):
    X, y = make_table(n_rows, 3)
    X[:, 1] = np.arange(n_rows) == 0  # lets a tree set that row apart
    parameters = {"n_estimators": 40, "learning_rate": 0.5}
    clean = fit(X[1:], y[1:], max_depth=3, **parameters)
    spoilt = fit(X, np.r_[1e9, y[1:]], max_depth=4, **parameters)  # which takes one level
    assert spoilt.score(X[1:], y[1:]) > clean.score(X[1:], y[1:]) - 0.002


@pytest.mark.parametrize("n_rows", SIZES)
@pytest.mark.parametrize("seed", range(3))
def test_a_huge_target_on_an_ordinary_row_is_set_apart(n_rows, seed):
    X, y = make_table(n_rows + 1000, 3, missing=0, seed=seed)
    errors = []
    for first in (y[0], 1e9):
        model = fit(X[:n_rows], np.r_[first, y[1:n_rows]], n_estimators=60, learning_rate=0.3)
        errors.append(np.quantile(np.abs(model.predict(X[n_rows:]) - y[n_rows:]), [0.5, 0.95]))
    assert (errors[1] < 1.15 * errors[0]).all()


def test_a_constant_target_is_exact():
    X, _ = make_table(77, 2)
    model = fit(X, np.full(77, 0.1))
    assert_array_equal(model.predict(X), 0.1)
    assert_array_equal(model.feature_importances_, 0)


@pytest.mark.parametrize("update", ["gradient", "newton"])
@pytest.mark.parametrize("n_classes", [2, 3])
def test_probabilities_stay_finite_once_classes_are_separated(update, n_classes):
    X, y = column(np.arange(30.0)), np.arange(30) * n_classes // 30
    model = fit(X, y, update=update, learning_rate=20.0, n_estimators=60)
    assert_allclose(model.predict_proba(X), np.eye(n_classes)[y], atol=1e-12)


def test_subsample_is_each_rows_chance_and_the_seed_decides():
    X, y = column(np.arange(250.0)), np.arange(250.0)
    first, again, other = (fit(X, y, subsample=0.3, random_state=n, **EXACT) for n in (1, 1, 2))
    assert first.forest_ == again.forest_ != other.forest_
    assert np.isclose(first.predict(X), y).mean() == pytest.approx(0.3, abs=0.08)


@pytest.mark.parametrize("y", [[0.0, 0, 4, 4, 0], [0.0, 0, 4, 4, 4], [0.0, 0, 0, 0, 4]], ids=str)
def test_missing_values_go_left_right_or_alone(target, y):
    X = column([1, 2, 3, 4, np.nan])
    model = fit(X, np.array(y), device=target.device, **EXACT | {"max_depth": 1, "init": "zero"})
    assert_array_equal(model.predict(np.vstack([X, [[-np.inf], [np.inf]]])), [*y, y[0], y[3]])


@pytest.mark.parametrize("y", [[1.0, 1, 1, 9], [9.0, 1, 1, 1]], ids=str)
def test_missing_values_first_seen_at_prediction_follow_the_majority(target, y):
    model = fit(column([1.0, 2, 3, 4]), np.array(y), device=target.device, **EXACT)
    assert model.predict([[np.nan]]) == 1


def test_a_column_that_is_all_missing_is_ignored(target):
    X, y = make_table(100, 3)
    X[:, 0] = np.nan
    assert fit(X, y, device=target.device).feature_importances_[0] == 0
    model = fit(X[:, :1], y, device=target.device)
    assert_allclose(model.predict([[np.nan], [1.0]]), y.mean())


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_any_two_distinct_values_can_be_told_apart(dtype):
    X = column(np.unique(awkward_floats(dtype)))
    y = np.arange(len(X), dtype=float)
    assert_array_equal(fit(X, y, init="zero", **EXACT).predict(X), y)
