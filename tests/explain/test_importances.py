import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import gpuboost as gb
from gpuboost.estimators.explaining import MatrixColumns

from .orchard import X, Y, every_model, fitted

KINDS = ["gain", "splits", "cover"]


@every_model
def test_totals_are_sums_over_the_splits(name):
    frame = fitted(name).trees_frame()
    weights = frame["tree_weight"]
    amounts = {"gain": frame["gain"] * weights, "splits": 1.0, "cover": frame["cover"] * weights}
    totals = frame.assign(**amounts).groupby("column", observed=False)[KINDS].sum()
    for kind in KINDS:
        expected = totals[kind][list(X)]
        assert fitted(name).importances(kind, normalize=False) == pytest.approx(dict(expected))
        assert fitted(name).importances(kind) == pytest.approx(dict(expected / expected.sum()))


@pytest.mark.parametrize("name", ["DecisionTreeClassifier", "GradientBoostingClassifier", "ranker"])
def test_the_gain_of_a_tree_or_a_booster_is_feature_importances_(name):
    assert_allclose(list(fitted(name).importances().values()), fitted(name).feature_importances_)


@pytest.mark.parametrize("holder", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    "model",
    [gb.DecisionTreeRegressor(), gb.GradientBoostingRegressor(n_estimators=1, learning_rate=1)],
)
def test_a_tree_worked_by_hand(model, holder):
    # Means of 1 and 7 over weights of 6 each, and then twice 2 apart over weights of 3 each.
    model.fit(holder([[0, 0], [0, 1], [1, 0], [1, 1]]), [0, 2, 6, 8], [3, 3, 3, 3])
    found = [list(model.importances(kind, normalize=False).values()) for kind in KINDS]
    assert_allclose(found, [[108, 12], [1, 2], [12, 12]])


@pytest.mark.parametrize("name", ["DecisionTreeRegressor", "GradientBoostingRegressor"])
@pytest.mark.parametrize("kind", KINDS)
def test_shares_do_not_depend_on_units(name, kind):
    model = type(fitted(name))(**fitted(name).get_params())
    model.fit(X, Y * 2.0**600, np.full(len(Y), 2.0**1014))
    assert model.importances(kind) == pytest.approx(fitted(name).importances(kind))


def test_a_model_with_no_split_has_no_shares():
    tree = gb.DecisionTreeRegressor().fit([[1], [2]], [3, 3])
    assert [tree.importances(kind) for kind in KINDS] == [{0: 0.0}] * 3


def test_repeated_names_stay_apart():
    frame = pd.DataFrame([[0, 0, 0], [0, 1, 0]], columns=["a", "a", "b"])
    tree = gb.DecisionTreeRegressor().fit(frame, [0, 1])
    assert tree.importances() == {"a (column 0)": 0, "a (column 1)": 1, "b": 0}


def test_derived_columns_are_shown_by_name_and_credited_to_their_sources():
    class Deriving(gb.DecisionTreeRegressor):
        def _matrix_columns(self):
            return MatrixColumns(self.derived, [(1,), (0, 1), (0,)])

    matrix = pd.DataFrame({"b squared": [0, 0, 1, 1], "a times b": [0, 1, 0, 1], "a": 0})
    model = Deriving().fit(matrix, [0, 2, 6, 8])
    model.derived = model._schema
    model._schema = gb.DecisionTreeRegressor().fit(pd.DataFrame({"a": [0], "b": [0]}), [0])._schema
    assert model.importances() == pytest.approx({"a": 0.05, "b": 0.95})
    assert "[2] a times b <= 0.5" in model.tree_text()
    assert model.trees_frame()["column"][0] == "b squared"


def test_an_unknown_kind_lists_the_known():
    with pytest.raises(
        ValueError, match="kind must be 'gain' or 'splits' or 'cover'; got 'weight'"
    ):
        fitted("DecisionTreeRegressor").importances("weight")
