"""Boosting on a y of several columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_predict, cross_val_score

import gpuboost as gb

from ..support import assert_matches_numpy, assert_same_model, fit, make_table
from ..targets import against_numpy

X, Y = make_table(300, 3, missing=0)
VALUES = np.c_[np.exp(Y / 3), 1e-9 * np.exp(X[:, 2]), 1e9 + 1e8 * X[:, 0] ** 2 + Y]
LABELS = (np.median(VALUES, axis=0) < VALUES).astype(int)
WEIGHTS = np.random.default_rng(0).uniform(0.1, 3, 300)
# With leaves this large no two splits tie, so an output's own seed does not show.
NO_TIES = {"max_depth": 2, "min_samples_leaf": 30}


@against_numpy
@pytest.mark.parametrize(
    ("y", "parameters"),
    [
        (VALUES, {}),
        (VALUES, {"loss": "gamma", "subsample": 0.7, "update": "line_search"}),
        (LABELS, {"update": "newton", "max_leaf_nodes": 5, "n_iter_no_change": 2}),
    ],
)
def test_same_bits(target, y, parameters):
    assert_matches_numpy(target, X, y, WEIGHTS, **parameters)


@pytest.mark.parametrize("update", ["gradient", "newton", "line_search"])
@pytest.mark.parametrize("loss", ["squared_error", "huber", "tweedie"])
def test_each_output_is_the_model_of_its_column(loss, update):
    parameters = {"loss": loss, "update": update, **NO_TIES}
    model = fit(X, VALUES, WEIGHTS, **parameters)
    singles = [fit(X, each, WEIGHTS, **parameters) for each in VALUES.T]
    assert_array_equal(model.predict(X).T, [each.predict(X) for each in singles])
    assert_allclose(model.train_score_, np.mean([each.train_score_ for each in singles], axis=0))
    assert model.apply(X).shape == (300, 3, 3)
    assert_allclose(
        model.init_.predict(X[:1])[0], [each.init_.predict(X[:1])[0] for each in singles]
    )


@pytest.mark.parametrize("loss", ["log_loss", "exponential"])
def test_each_label_is_the_model_of_its_column(loss):
    model = fit(X, LABELS, loss=loss, **NO_TIES)
    singles = [fit(X, each, loss=loss, **NO_TIES) for each in LABELS.T]
    assert_array_equal(model.predict(X).T, [each.predict(X) for each in singles])
    assert_array_equal(model.predict_proba(X).T, [each.predict_proba(X)[:, 1] for each in singles])
    assert_allclose(model.train_score_, np.mean([each.train_score_ for each in singles], axis=0))
    assert_allclose([each[0, 1] for each in model.init_.predict_proba(X)], LABELS.mean(axis=0))


def test_outputs_in_far_apart_units_leave_importances_finite():
    first, second = (fit(X, VALUES[:, :1].repeat(2, axis=1) * [1, unit]) for unit in (1, 1e-200))
    assert_allclose(first.feature_importances_, second.feature_importances_, atol=0.02)


@pytest.mark.parametrize(
    "hold", [lambda y: y == 1, pd.DataFrame, sparse.csr_array, lambda y: np.where(y, "yes", "no")]
)
def test_labels_in_any_form(hold):
    model = gb.GradientBoostingClassifier(n_estimators=3, random_state=0).fit(X, hold(LABELS))
    expected = fit(X, LABELS)
    assert_same_model(model, expected)
    assert model.score(X, hold(LABELS)) == expected.score(X, LABELS) > 0.5


def test_a_label_that_no_row_has():
    model = fit(X, LABELS * [1, 0, 1])
    assert model.predict_proba(X)[:, 1].max() < 1e-9


@pytest.mark.parametrize("n_labels", [2, 3])
def test_labels_work_with_scikit_learns_scorers(n_labels):
    model, y = gb.GradientBoostingClassifier(n_estimators=9), LABELS[:, :n_labels]
    for scoring in ("roc_auc", "average_precision", "f1_macro"):
        assert cross_val_score(model, X, y, scoring=scoring, cv=2, error_score="raise").min() > 0.8
    assert cross_val_predict(model, X, y, cv=2, method="predict_proba").shape == y.shape


def test_an_init_estimator_and_offsets_for_each_output():
    model = fit(X, VALUES, init=LinearRegression(), learning_rate=0)
    expected = LinearRegression().fit(X, VALUES).predict(X)
    assert_allclose(model.predict(X, offset=VALUES), expected + VALUES)


@pytest.mark.parametrize("y", [VALUES, LABELS], ids=["values", "labels"])
def test_saving_and_going_on(y, tmp_path):
    fit(X, y, warm_start=True).save(tmp_path / "model")
    model = gb.load(tmp_path / "model").set_params(n_estimators=5)
    with pytest.raises(ValueError, match="warm_start needs 3 outputs"):
        model.fit(X, y[:, :2])
    assert_same_model(model.fit(X, y), fit(X, y, n_estimators=5))


@pytest.mark.parametrize(
    ("y", "parameters", "message"),
    [
        (LABELS * [1, 2, 1], {}, "same two classes in all; it has 3"),
        (VALUES, {"loss": "quantile", "alpha": [0.2, 0.8]}, "one column of y"),
        (LABELS, {"init": gb.DecisionTreeClassifier()}, "use offset instead"),
    ],
)
def test_what_is_refused(y, parameters, message):
    with pytest.raises(ValueError, match=message):
        fit(X, y, **parameters)
