import numpy as np
import pandas as pd
import pytest
import treelite
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import Ridge

import gpuboost as gb

from ..estimators.every import small
from ..support import assert_same_bits, awkward_floats, column, make_level_table, make_table
from . import cases
from .cases import BOOSTER, REGRESSOR


def matrix_for(exported, X):
    """From nothing but the exported model, as a service would make it."""
    columns = []
    for name, levels in zip(X, exported.attributes["categories"], strict=True):
        values = X[name]
        if levels is not None:
            values = values.astype(object).map({level: at for at, level in enumerate(levels)})
        elif values.dtype.kind == "M":
            values = (values - pd.Timestamp(0)).dt.total_seconds()
        columns.append(values.astype(float))
    return np.column_stack(columns)


def assert_agrees(model, X, **options):
    exported = treelite.Model.deserialize_bytes(model.to_treelite(**options).serialize_bytes())
    matrix = matrix_for(exported, X) if isinstance(X, pd.DataFrame) else X
    found = treelite.gtil.predict(exported, matrix, nthread=1)
    expected = getattr(model, "predict_proba", model.predict)(X)
    link = model._tree_sum().link
    if isinstance(expected, list):
        found = [found[:, at, : own.shape[1]] for at, own in enumerate(expected)]
        found, expected = np.hstack(found), np.hstack(expected)
    elif link.name == "sigmoid" and expected.shape[1:] == (2,) and found[0].size == 1:
        expected = expected[:, 1]
    tolerance = 1e-6 if link.name == "softmax" else 1e-13  # Treelite's softmax is in float32
    np.testing.assert_allclose(found.reshape(expected.shape), expected, tolerance, 1e-14)
    if hasattr(model, "decision_function"):
        scores = model.decision_function(X) * (link.factor if link.name == "softmax" else 1)
        margins = treelite.gtil.predict(exported, matrix, nthread=1, pred_margin=True)
        np.testing.assert_allclose(margins.reshape(scores.shape), scores, 1e-13, 1e-14)
    return exported, matrix


@cases.each_of([case for case in cases.SUMS if not case[0].startswith("GPUBoost")])
def test_every_sum_agrees_and_comes_back(name, parameters, kind):
    model = cases.fitted(name, parameters, kind)
    X = cases.on_thresholds(model, cases.frame(seed=1))
    exported, matrix = assert_agrees(model, X)
    back = gb.from_treelite(exported)
    expected, found = cases.answers(model, X), cases.answers(back, matrix)
    assert list(found) == list(expected)
    assert found["predict"].shape == expected["predict"].shape
    for method in [name for name in found if "proba" in name] or ["predict"]:
        np.testing.assert_allclose(found[method], expected[method], 1e-13, 1e-14, strict=True)
    assert_same_bits(back._tree_sum().covers, model._tree_sum().covers)
    assert_same_bits(back._tree_sum().counts, model._tree_sum().counts)


@pytest.mark.parametrize("family", ["GradientBoosting", "RandomForest"])
@pytest.mark.parametrize("table", cases.REAL)
def test_real_tables(table, family):
    assert_agrees(*cases.real_model(table, family))


@pytest.mark.parametrize("n_levels", [3, 33, 700])
def test_levels_that_are_numbers_stand_for_themselves(n_levels):
    X, y = make_level_table(1500, (n_levels, 5))
    X[:, 1] = X[:, 1] * 1000 + 7
    tree = gb.DecisionTreeRegressor(categorical_features=[1, 2]).fit(X[:1000], y[:1000])
    assert_agrees(tree, X)


@pytest.mark.parametrize(
    "levels", [[-1, 0, 1], [0.5, 1, 2], [0, 1, 2**32], pd.Categorical([1, 2, 3], ordered=True)]
)
def test_other_numbers_go_by_position_only_if_asked(levels):
    X = pd.DataFrame({"grade": pd.Categorical(levels)})
    tree = gb.DecisionTreeRegressor().fit(X, [5, 1, 3])
    with pytest.raises(ValueError, match=r"columns \['grade'\] are not. With by_position=True"):
        tree.to_treelite()
    assert_agrees(tree, X, by_position=True)


def test_awkward_numbers():
    X = column(awkward_floats("float64"))
    assert_agrees(gb.DecisionTreeRegressor().fit(X, range(len(X))), X)


def test_what_the_model_says_of_itself():
    exported = cases.fitted(BOOSTER, {}, 3).to_treelite()
    assert exported.attributes["feature_names"] == list(cases.frame())
    assert exported.attributes["classes"] == ["höch", "low", "mid"]
    assert exported.attributes["categories"][2:] == [["S", "M", "L"], None, None, None]
    ranker = cases.fitted("GradientBoostingRanker", {}, "grades")
    assert '"kLearningToRank"' in ranker.to_treelite().dump_as_json()


@pytest.mark.parametrize(
    ("name", "parameters", "cause"),
    [
        ("AdaBoostRegressor", {}, "weighted median"),
        (REGRESSOR, {"init": Ridge()}, "init estimator, Ridge"),
        (REGRESSOR, {"loss": "quantile", "alpha": [0.1, 0.9]}, "Treelite cannot.*quantiles"),
        ("BaggingClassifier", {"estimator": small(BOOSTER)}, "a link of its own"),
        ("BaggingRegressor", {"estimator": Ridge()}, "it holds Ridge"),
        (REGRESSOR, {"unknown_categories": "error", "categorical_features": [0]}, "='error'"),
    ],
)
def test_models_that_are_refused(name, parameters, cause):
    model = small(name, **parameters)
    with pytest.raises(NotFittedError):
        model.to_treelite()
    with pytest.raises(ValueError, match=cause):
        model.fit(*make_table(60, 3, 3, missing=0)).to_treelite()
