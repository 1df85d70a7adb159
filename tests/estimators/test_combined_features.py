"""Features that work alone, where they meet."""

import numpy as np
import pandas as pd
import pytest
from sklearn import tree
from sklearn.datasets import make_classification
from sklearn.metrics import log_loss, mean_pinball_loss
from sklearn.pipeline import make_pipeline

import gpuboost as gb

from ..support import fit, make_table

X, Y = make_table(300, 4, missing=0)
LEVELS = {"loss": "quantile", "alpha": [0.4, 0.5, 0.6]}


def test_ensembles_of_a_list_of_quantiles():
    member = gb.GradientBoostingRegressor(n_estimators=2, **LEVELS)
    assert gb.BaggingRegressor(member, n_estimators=2).fit(X, Y).predict(X).shape == (300, 3)
    for ensemble in (gb.BaggingRegressor(member, oob_score=True), gb.AdaBoostRegressor(member)):
        with pytest.raises(ValueError, match="a row; members give 3"):
            ensemble.fit(X, Y)


def test_listed_quantiles_are_validated_as_they_are_predicted():
    X_val, y_val = make_table(200, 4)
    model = fit(X, Y, learning_rate=1, arguments={"X_val": X_val, "y_val": y_val}, **LEVELS)
    pairs = zip(model.predict(X_val).T, LEVELS["alpha"], strict=True)
    expected = np.mean([mean_pinball_loss(y_val, own, alpha=level) for own, level in pairs])
    assert model.validation_score_[-1] == pytest.approx(expected)


def test_a_warm_start_cannot_reorder_quantiles():
    model = fit(X, Y, warm_start=True, **LEVELS).set_params(alpha=[0.6, 0.5, 0.4])
    with pytest.raises(ValueError, match="warm_start cannot change"):
        model.fit(X, Y)


def test_a_line_search_learns_a_target_that_is_mostly_zero():
    y = np.maximum(X[:, 3] - 0.3, 0)
    assert fit(X, y, loss="absolute_error", update="line_search", n_estimators=40).score(X, y) > 0.9


def test_a_tiny_least_hessian_does_not_let_rare_classes_diverge():
    shares = [0.5, 0.2, 0.1, 0.1, 0.03, 0.02, 0.02, 0.01, *[0.005] * 4]
    shape = {"n_informative": 8, "n_classes": 12, "n_clusters_per_class": 1, "weights": shares}
    X, y = make_classification(3000, 10, random_state=0, **shape)
    trees = {"max_depth": 4, "min_samples_leaf": 20, "update": "newton", "min_hessian_leaf": 1e-3}
    model = fit(X[:1500], y[:1500], n_estimators=10, learning_rate=0.3, **trees)
    assert log_loss(y[1500:], model.predict_proba(X[1500:])) < 1.2


@pytest.mark.parametrize(
    "member",
    [
        make_pipeline(gb.DecisionTreeRegressor(monotonic_cst={2: 1})),
        tree.DecisionTreeRegressor(monotonic_cst=[0, 0, 1, 0]),
    ],
)
def test_bagging_does_not_move_a_constraint_to_another_column(member):
    assert len(gb.BaggingRegressor(member, n_estimators=2).fit(X, Y)) == 2
    with pytest.raises(ValueError, match="monotonic_cst cannot be restated"):
        gb.BaggingRegressor(member, bootstrap_features=True, random_state=0).fit(X, Y)


def test_signs_in_a_series_are_not_read_out_of_order():
    with pytest.raises(ValueError, match="monotonic_cst must be"):
        fit(X, Y, monotonic_cst=pd.Series({3: 1, 2: 0, 1: 0, 0: 0}))


def test_a_ranker_cannot_stop_by_queries_with_nothing_to_order():
    y, rows = np.abs(Y).round(), np.arange(300)
    model = gb.GradientBoostingRanker(n_iter_no_change=3)
    with pytest.raises(ValueError, match="No query of qid_val"):
        model.fit(X, y, qid=pd.DataFrame({"qid": rows % 9}), X_val=X, y_val=y, qid_val=rows)
