"""Our estimators inside scikit-learn's, and inside each other."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import gpuboost as gb

from ..support import assert_same_bits, make_table

X, Y = make_table(400, 4)
LABELS = np.where(np.median(Y) < Y, "high", "low")
TRAIN, TEST = slice(250), slice(250, None)


def one_of_each(task):
    few = {"n_estimators": 5}
    families = {
        "DecisionTree": {"max_depth": 4},
        "RandomForest": few | {"max_depth": 5},
        "Bagging": few,
        "AdaBoost": few,
        "GradientBoosting": few | {"learning_rate": 0.5},
    }
    return [(k, getattr(gb, k + task)(random_state=0, **own)) for k, own in families.items()]


@pytest.mark.parametrize("weights", [None, [1, 3, 2, 1, 4]], ids=["uniform", "weighted"])
def test_voting_averages_the_members(weights):
    members, rows = one_of_each("Regressor"), np.linspace(0.5, 2, 400)
    blend = ensemble.VotingRegressor(members, weights=weights).fit(X, Y, sample_weight=rows)
    alone = [member.fit(X, Y, rows).predict(X) for _, member in members]
    assert_allclose(blend.predict(X), np.average(alone, axis=0, weights=weights))


def test_classifiers_vote_softly_or_by_majority():
    members = one_of_each("Classifier")
    alone = np.array([member.fit(X, LABELS).predict_proba(X) for _, member in members])
    soft = ensemble.VotingClassifier(members, voting="soft").fit(X, LABELS)
    assert_allclose(soft.predict_proba(X), alone.mean(axis=0))
    majority = soft.classes_[np.median(alone.argmax(axis=2), axis=0).astype(int)]
    assert_array_equal(ensemble.VotingClassifier(members).fit(X, LABELS).predict(X), majority)


def test_linear_blending_learns_weights_from_held_out_predictions():
    members, linear = one_of_each("Regressor"), LinearRegression(positive=True)
    blend = ensemble.StackingRegressor(members, linear, cv=2).fit(X, Y)
    held_out = np.column_stack([cross_val_predict(member, X, Y, cv=2) for _, member in members])
    assert_allclose(blend.final_estimator_.coef_, linear.fit(held_out, Y).coef_)


@pytest.mark.parametrize(
    ("task", "y", "least"), [("Classifier", LABELS, 0.8), ("Regressor", Y, 0.6)]
)
def test_our_model_stacks_ours(task, y, least):
    final = getattr(gb, "GradientBoosting" + task)(n_estimators=30, max_depth=2, random_state=0)
    stack = getattr(ensemble, "Stacking" + task)(one_of_each(task), final, cv=2, passthrough=True)
    assert stack.fit(X[TRAIN], y[TRAIN]).score(X[TEST], y[TEST]) > least


@pytest.mark.parametrize("kind", [gb.AdaBoostClassifier, gb.BaggingClassifier])
def test_a_grid_search_reaches_the_trees_through_a_pipeline(kind):
    random = np.random.default_rng(0)
    table = random.choice(["yes", "no"], (200, 2))
    y = table[:, 0] != table[:, 1]  # stumps cannot add up to this
    model = kind(gb.DecisionTreeClassifier(), n_estimators=3, random_state=0)
    pipeline = make_pipeline(make_column_transformer((OneHotEncoder(), [0, 1])), model)
    depth = f"{kind.__name__.lower()}__estimator__max_depth"
    search = GridSearchCV(pipeline, {depth: [1, 2]}, cv=2, error_score="raise").fit(table, y)
    assert (search.best_params_, search.best_score_) == ({depth: 2}, 1.0)


def test_bagged_boosting_averages_boosters_fitted_to_the_draws():
    booster = gb.GradientBoostingRegressor(n_estimators=5, subsample=0.8)
    model = gb.BaggingRegressor(booster, 3, random_state=0).fit(X, Y)
    draws = zip(model, model.estimators_samples_, strict=True)
    alone = [clone(each).fit(X, Y, np.bincount(rows, None, 400)).predict(X) for each, rows in draws]
    assert_same_bits(model.predict(X), sum(alone) / 3)


@pytest.mark.parametrize("outer", ["Bagging", "AdaBoost"])
@pytest.mark.parametrize("inner", range(1, 5), ids=["forest", "bagging", "adaboost", "boosting"])
@pytest.mark.parametrize(
    ("task", "y", "least"), [("Classifier", LABELS, 0.75), ("Regressor", Y, 0.4)]
)
def test_ensembles_are_members_of_ensembles(outer, inner, task, y, least):
    model = getattr(gb, outer + task)(one_of_each(task)[inner][1], n_estimators=3, random_state=0)
    assert model.fit(X[TRAIN], y[TRAIN]).score(X[TEST], y[TEST]) > least
