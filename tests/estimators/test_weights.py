"""Row weights on a table of mixed columns: their unit, and rows that have none."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from .every import small

RANDOM = np.random.default_rng(4)
X = pd.DataFrame({"depth": RANDOM.normal(size=300), "rock": RANDOM.choice(list("cegkmp"), 300)})
Y = np.sin(X["depth"].to_numpy()) + X["rock"].isin(["c", "k"]).to_numpy()
WEIGHTS = RANDOM.uniform(0.5, 4, 300)


@pytest.mark.parametrize("kind", ["DecisionTree", "RandomForest", "GradientBoosting", "AdaBoost"])
@pytest.mark.parametrize("unit", [2.0**-900, 2.0**900])
def test_the_unit_changes_neither_predictions_nor_importances(kind, unit):
    plain, scaled = (small(f"{kind}Regressor").fit(X, Y, WEIGHTS * each) for each in (1, unit))
    assert_allclose(scaled.predict(X), plain.predict(X))
    assert_allclose(scaled.feature_importances_, plain.feature_importances_, equal_nan=False)


@pytest.mark.parametrize("kind", ["DecisionTree", "GradientBoosting"])
@pytest.mark.parametrize("max_bins", [None, 16])
def test_values_and_levels_in_weightless_rows_change_nothing(kind, max_bins):
    extra = pd.DataFrame({"depth": np.linspace(0, 0.1, 90), "rock": list("adz") * 30})
    table, y, weights = pd.concat([extra, X]), np.r_[[-1e7] * 90, Y], np.r_[[0] * 90, WEIGHTS]
    model = small(f"{kind}Regressor", max_bins=max_bins)
    expected = model.fit(X, Y, WEIGHTS).predict(table)
    assert_allclose(model.fit(table, y, weights).predict(table), expected, atol=1e-9)
