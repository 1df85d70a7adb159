"""scikit-learn's own inspection tools, on a frame with categories, times and blanks."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.inspection import PartialDependenceDisplay, partial_dependence, permutation_importance

import gpuboost as gb

from .orchard import GRADES, KINDS, MODELS, N_ROWS, X, Y, fitted

every_predictor = pytest.mark.parametrize("name", [name for name in MODELS if name != "ranker"])
GRIDS = {
    "rain": [-1.0, 1.0, np.nan],
    "variety": [*KINDS[:2], None],
    "grade": GRADES[::3],
    "sown": pd.to_datetime(["2030-03-10", "2030-09-01"]),
    "row": [40, 700],
}


@every_predictor
def test_permutation_importance_finds_the_one_column_that_matters(name):
    table = X[["variety", "grade", "sown", "rain"]].assign(constant="same")
    y = table["variety"].isin(KINDS[::2]).to_numpy(int)
    model = clone(MODELS[name]).fit(table, y)
    falls = permutation_importance(model, table, y, n_repeats=1, random_state=0).importances_mean
    assert falls[0] > 2 * np.abs(falls[1:]).max()
    assert falls[-1] == 0


def test_permutation_importance_of_a_ranker_takes_its_queries_through_a_scorer():
    qid, y = np.arange(N_ROWS) // 30, (X["grade"] >= "good").to_numpy(int)
    ranker = gb.GradientBoostingRanker(n_estimators=2, max_depth=1).fit(X, y, qid=qid)
    found = permutation_importance(
        ranker, X, y, scoring=lambda m, X, y: m.score(X, y, qid=qid), n_repeats=1, random_state=0
    )
    assert list(X.columns[found.importances_mean != 0]) == ["grade"]


@every_predictor
def test_partial_dependence_is_the_mean_prediction_with_a_column_set(name):
    model, rows = fitted(name), X[:40]
    predict = model.predict_proba if is_classifier(model) else model.predict
    for column, grid in GRIDS.items():
        found = partial_dependence(
            model, rows, [column], custom_values={column: grid}, method="brute"
        )
        tables = [rows.assign(**{column: pd.Series(value, rows.index)}) for value in grid]
        means = [np.atleast_1d(predict(table).mean(axis=0)) for table in tables]
        assert_allclose(found["average"], np.transpose(means), err_msg=column)


def test_a_trees_own_method_agrees_where_one_column_decides():
    y = (X["rain"] > 0) + 2 * X["rain"].isna()
    tree, grid = gb.DecisionTreeRegressor().fit(X, y), {"rain": [1.0, -1.0, np.nan]}
    found = partial_dependence(tree, X, ["rain"], custom_values=grid, method="recursion")
    assert_array_equal(found["average"], [[1, 0, 2]])


@pytest.mark.parametrize("name", ["GradientBoostingRegressor", "DecisionTreeRegressor"])
def test_the_display_has_a_bar_for_each_level(name):
    table = X[["rain", "variety"]].dropna()
    model = clone(MODELS[name]).fit(table, Y[table.index])
    display = PartialDependenceDisplay.from_estimator(
        model, table, ["variety"], categorical_features=["variety"], ax=Figure().subplots()
    )
    assert [label.get_text() for label in display.axes_[0, 0].get_xticklabels()] == KINDS
