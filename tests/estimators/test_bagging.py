"""Bagging's draws, averages, out-of-bag scores, warm starts and metadata routing."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.linear_model import LogisticRegression, Perceptron, Ridge
from sklearn.metrics import r2_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import gpuboost as gb

from ..support import assert_same_bits, column, make_table

X, Y = make_table(120, 5, missing=0)
LABELS = np.array(["a", "b", "c"])[make_table(120, 5, 3, missing=0)[1]]
SUBSETS = {"max_samples": 0.7, "max_features": 3, "random_state": 0}


def answers(model, method, table=X):
    pairs = zip(model, model.estimators_features_, strict=True)
    return np.array([getattr(member, method)(table[:, columns]) for member, columns in pairs])


@pytest.mark.parametrize("member", [None, Ridge(), KNeighborsRegressor()])
@pytest.mark.parametrize("replace", [False, True])
def test_members_are_fitted_to_their_draws_and_averaged(member, replace):
    model = gb.BaggingRegressor(member, 4, bootstrap=replace, bootstrap_features=replace, **SUBSETS)
    model.fit(X, Y)
    for fitted, rows, columns in zip(
        model, model.estimators_samples_, model.estimators_features_, strict=True
    ):
        assert (len(rows), len(columns), len(set(rows)) < 84) == (84, 3, replace)
        again = clone(fitted).fit(X[rows][:, columns], Y[rows])
        assert_allclose(fitted.predict(X[:, columns]), again.predict(X[:, columns]), atol=1e-9)
    assert_allclose(model.predict(X), answers(model, "predict").mean(axis=0))


def test_bagged_trees_are_a_forest_that_sees_every_feature():
    bagging = gb.BaggingClassifier(random_state=3).fit(X, LABELS)
    forest = gb.RandomForestClassifier(10, max_features=None, random_state=3).fit(X, LABELS)
    assert_same_bits(bagging.predict_proba(X), forest.predict_proba(X))


def test_members_without_probabilities_vote():
    model = gb.BaggingClassifier(Perceptron(), **SUBSETS).fit(X, LABELS)
    votes = answers(model, "predict")[..., None] == np.arange(3)
    assert_allclose(model.predict_proba(X), votes.mean(axis=0))
    assert_allclose(model.decision_function(X), answers(model, "decision_function").mean(axis=0))
    assert not hasattr(gb.BaggingClassifier().fit(X, LABELS), "decision_function")


@pytest.mark.parametrize("member", [KNeighborsClassifier(1), make_pipeline(LogisticRegression())])
def test_members_may_miss_a_class(member):
    y = np.where(np.arange(120) == 0, "A", LABELS)
    model = gb.BaggingClassifier(member, 30, oob_score=True, random_state=0).fit(X, y)
    assert {len(each.classes_) for each in model} == {3, 4}
    by_member = [each.predict_proba(X) for each in model]
    padded = [np.pad(each, [(0, 0), (4 - each.shape[1], 0)]) for each in by_member]
    assert_allclose(model.predict_proba(X), np.mean(padded, axis=0))
    assert_allclose(np.exp(model.predict_log_proba(X)), model.predict_proba(X))
    if hasattr(member, "decision_function"):
        with pytest.raises(ValueError, match="drew only some classes"):
            model.decision_function(X)


@pytest.mark.parametrize("member", [None, Ridge()])
@pytest.mark.parametrize("y", [Y, np.column_stack([Y, X[:, 0]])], ids=["one output", "two"])
def test_out_of_bag_predictions_come_from_members_that_left_the_row_out(member, y):
    model = gb.BaggingRegressor(member, 20, oob_score=True, **SUBSETS).fit(X, y)
    is_out = np.array([~np.isin(np.arange(120), rows) for rows in model.estimators_samples_])
    values = answers(model, "predict")
    expected = [values[is_out[:, row], row].mean(axis=0) for row in range(120)]
    assert_allclose(model.oob_prediction_, expected, atol=1e-12)
    assert model.oob_score_ == pytest.approx(r2_score(y, expected))
    assert model.predict(X).shape == y.shape
    assert not hasattr(model.set_params(oob_score=False).fit(X, y), "oob_score_")


def test_rows_that_every_member_drew_are_not_scored():
    with pytest.warns(UserWarning, match="do not have OOB scores"):
        model = gb.BaggingClassifier(n_estimators=1, oob_score=True).fit(X, LABELS)
    is_out = ~np.isin(np.arange(120), model.estimators_samples_[0])
    assert_array_equal(np.isnan(model.oob_decision_function_[:, 0]), ~is_out)
    assert model.oob_score_ == model.score(X[is_out], LABELS[is_out])


@pytest.mark.parametrize("member", [None, Ridge()])
def test_a_warm_start_equals_one_fit(member):
    whole = gb.BaggingRegressor(member, 7, **SUBSETS).fit(X, Y)
    model = gb.BaggingRegressor(member, 3, warm_start=True, **SUBSETS).fit(X, Y)
    model.predict(X)
    model.set_params(n_estimators=7).fit(X, Y)
    assert_same_bits(model.predict(X), whole.predict(X))
    assert_array_equal(model.estimators_samples_, whole.estimators_samples_)
    with pytest.warns(UserWarning, match="without increasing n_estimators"):
        assert_same_bits(model.fit(X, Y).predict(X), whole.predict(X))


def test_a_warm_start_may_change_the_draws_and_the_estimator():
    model = gb.BaggingRegressor(None, 2, warm_start=True, **SUBSETS).fit(X, Y)
    for change in (
        {"max_features": 2, "max_samples": 30},
        {"estimator": Ridge()},
        {"estimator": None},
    ):
        model.set_params(n_estimators=len(model) + 1, **change).fit(X, Y)
        assert_allclose(model.predict(X), answers(model, "predict").mean(axis=0))
    assert list(map(len, model.estimators_samples_)) == [84, 84, 30, 30, 30]


def test_weights_without_replacement_warn_and_leave_out_rows_of_weight_zero():
    with pytest.warns(UserWarning, match="recommended to use bootstrap=True"):
        model = gb.BaggingRegressor(bootstrap=False).fit(X, Y, np.arange(120) % 2)
    assert_array_equal(model.estimators_samples_[0], np.arange(1, 120, 2))


def test_workers_do_not_change_the_model():
    one, two = (gb.BaggingRegressor(Ridge(), n_jobs=n, **SUBSETS).fit(X, Y) for n in (1, 2))
    assert_same_bits(one.predict(X), two.predict(X))


def test_other_members_get_text_and_sparse_tables_as_they_are():
    text = column(LABELS)
    model = gb.BaggingClassifier(make_pipeline(OneHotEncoder(), LogisticRegression()))
    assert model.fit(text, LABELS).score(text, LABELS) == 1
    model = gb.BaggingRegressor(Listener(), **SUBSETS).fit(sparse.coo_array(X), Y)
    assert sparse.issparse(model[0].X_)


class Listener(RegressorMixin, BaseEstimator):
    def fit(self, X, y, sample_weight=None, tags=None):
        self.X_, self.weights_, self.tags_ = X, sample_weight, tags
        return self

    def predict(self, X, shift=0):
        return np.full(X.shape[0], shift)


@pytest.mark.parametrize("wants_weights", [False, True])
@pytest.mark.parametrize("container", [np.array, list])
def test_metadata_reaches_members_that_ask_for_it(wants_weights, container):
    tags = container(range(120))
    with sklearn.config_context(enable_metadata_routing=True):
        member = Listener().set_fit_request(tags=True, sample_weight=wants_weights)
        model = gb.BaggingRegressor(member.set_predict_request(shift=True)).fit(X, Y, tags=tags)
        assert_array_equal(model.predict(X, shift=2), 2)
        with pytest.raises(TypeError, match="colour"):
            model.predict(X, colour=2)
    rows = model.estimators_samples_[0]
    assert_array_equal(model[0].tags_, tags if wants_weights else rows)
    assert_array_equal(model[0].weights_, np.bincount(rows, None, 120) if wants_weights else None)
    with pytest.raises(ValueError, match="enable_metadata_routing=True"):
        model.fit(X, Y, tags=tags)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"max_features": 6}, "max_features must be <= n_features=5"),
        ({"max_samples": 121, "bootstrap": False}, "max_samples=121 must be <= n_samples=120"),
        ({"oob_score": True, "bootstrap": False}, "oob_score needs bootstrap=True"),
        ({"oob_score": True, "warm_start": True}, "warm_start=False"),
    ],
)
def test_impossible_draws_are_refused(parameters, message):
    with pytest.raises(ValueError, match=message):
        gb.BaggingRegressor(**parameters).fit(X, Y)
