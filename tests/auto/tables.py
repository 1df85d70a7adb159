"""Seeded frames for GPUBoost."""

import numpy as np
import pandas as pd

import gpuboost as gb


def shops(n_rows=1500, n_classes=0, seed=0):
    """Each pair of a shop and a product has an effect of its own, as has the weekday."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(12, 9))
    shop, product = random.integers(12, size=n_rows), random.integers(9, size=n_rows)
    X = pd.DataFrame(
        {
            "price": np.where(random.random(n_rows) < 0.1, np.nan, random.normal(size=n_rows)),
            "shop": [f"shop {at}" for at in shop],
            "product": pd.Categorical(product),
            "sold": np.datetime64("2021-01-01", "s") + random.integers(10**8, size=n_rows),
        }
    )
    y = 2 * effects[shop, product] + X["price"].fillna(0) + (X["sold"].dt.day_of_week > 4) * 2
    y = y.to_numpy() + random.normal(size=n_rows) / 2
    return X, np.argsort(np.argsort(y)) * n_classes // n_rows if n_classes else y


def boost(X, y, weights=None, *, arguments=None, **parameters):
    kind = gb.GPUBoostRegressor if y.dtype.kind == "f" else gb.GPUBoostClassifier
    model = kind(**{"random_state": 0, "device": "cpu"} | parameters)
    return model.fit(X, y, weights, **arguments or {})


def rmse(predicted, y):
    return np.sqrt(np.mean((predicted - y) ** 2))


X, Y = shops()
NEW_X, NEW_Y = shops(200, seed=1)
NEW_X.loc[:5, "shop"], NEW_X.loc[3:9, "sold"] = "never seen", pd.NaT
WEIGHTS = np.random.default_rng(0).uniform(-0.2, 3, len(Y)).clip(0)
