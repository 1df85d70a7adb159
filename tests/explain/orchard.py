"""A frame with every kind of column and blanks in each, and models fitted to it."""

import datetime as dt
from functools import cache

import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier

import gpuboost as gb

from ..estimators.every import NAMES, small

N_ROWS, GRADES = 300, ["poor", "fair", "good", "best"]
KINDS = [f"kind{number:02}" for number in range(40)]


def _orchard():
    random = np.random.default_rng(0)
    days, minutes, hours = (random.integers(0, most, N_ROWS) for most in (200, 1440, 100))
    kinds, grades = random.integers(0, 40, N_ROWS), random.integers(0, 4, N_ROWS)
    X = pd.DataFrame(
        {
            "rain": random.normal(size=N_ROWS).round(2),
            "variety": np.array(KINDS)[kinds],
            "grade": pd.Categorical.from_codes(grades, GRADES, ordered=True),
            "sown": np.datetime64("2030-03-01", "ms") + days.astype("m8[D]"),
            "watered": [dt.time(*divmod(each, 60)) for each in minutes.tolist()],
            "stored": hours.astype("m8[h]").astype("m8[s]"),
            "row": pd.Categorical(random.choice([40, 10, 700], N_ROWS)),
        }
    )
    y = X["rain"] + 2 * (kinds % 3 == 0) + grades + days / 70 + minutes / 500 + hours / 35
    y += 1.5 * (X["row"] == 40)
    is_blank = random.random(X.shape) < 0.1
    return X.mask(is_blank), y.to_numpy() + 3 * is_blank[:, 0]


X, Y = _orchard()
LABELS = np.array(["low", "mid", "top"])[np.digitize(Y, np.quantile(Y, [0.3, 0.6]))]
BOOSTER = gb.GradientBoostingRegressor(n_estimators=2, random_state=0)
# GPUBoost's trees read derived columns too: see tests/auto.
MODELS = {name: small(name) for name in NAMES if not name.startswith("GPUBoost")} | {
    "vector leaves": small("GradientBoostingClassifier", multi_strategy="multi_output_tree"),
    "bagged forests": small("BaggingClassifier", estimator=small("RandomForestClassifier")),
    "bagged columns": small("BaggingRegressor", max_features=4, bootstrap_features=True),
    "bagged boosters": small("BaggingRegressor", estimator=BOOSTER, max_features=5),
    "ranker": small("GradientBoostingRanker"),
}
every_model = pytest.mark.parametrize("name", MODELS)


def target_for(model):
    return LABELS if is_classifier(model) else Y


@cache
def fitted(name):
    """Shared between tests, which must not change it."""
    model = MODELS[name]
    if name == "ranker":
        return model.fit(X, np.round(Y / 4).clip(0), qid=np.arange(N_ROWS) // 30)
    return model.fit(X, target_for(model))
