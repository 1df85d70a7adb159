"""Small models with a bit of everything. ``python -m tests.saving.samples`` adds missing files.

The files in ``released`` stand for users' files: once committed, they must never be made again.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from gpuboost.saving.container import VERSION

from ..estimators.every import NAMES, answers, small

RELEASED = Path(__file__).parent / "released"
OPTIONS = {
    "GradientBoostingClassifier": {"subsample": 0.8},
    "GradientBoostingRegressor": {"loss": "huber", "n_iter_no_change": 5},
    "DecisionTreeClassifier": {"class_weight": {"low": 2.0}},
    "DecisionTreeRegressor": {"criterion": "absolute_error"},
    "RandomForestClassifier": {"oob_score": True},
    "RandomForestRegressor": {"oob_score": True},
    "BaggingClassifier": {"max_features": 3, "oob_score": True},
    "BaggingRegressor": {"estimator": small("GradientBoostingRegressor", max_depth=2)},
    "AdaBoostClassifier": {"algorithm": "real"},
}
VARIANTS = {
    "GradientBoostingClassifier-vector": {"multi_strategy": "multi_output_tree"},
    "GradientBoostingRanker": {"min_samples_leaf": 2},
    "GradientBoostingRegressor-quantiles": {"loss": "quantile", "alpha": [0.8, 0.2]},
    "GradientBoostingRegressor-tweedie": {"loss": "tweedie", "monotonic_cst": {"price": 1}},
}


def frame(n_rows=90, first=0):
    """By arithmetic, since the streams of NumPy's generators may change."""
    row = np.arange(first, first + n_rows)
    sizes = pd.Categorical.from_codes(row % 4 - 1, ["S", "M", "L"], ordered=True)
    return pd.DataFrame(
        {
            "città": [None if at % 11 == 0 else f"town {at * 7 % 37}" for at in row],
            "price": np.where(row % 7 == 0, np.nan, row * 31 % 53 / 8),
            "size": sizes,
            "shop": pd.Categorical(row * 5 % 9 * 100),
            "day": np.datetime64("2020-01-01", "s") + (row * 13 % 29).astype("m8[D]"),
        }
    )


def targets(model, n_rows=90):
    row = np.arange(n_rows)
    y = row * 7 % 37 % 3 + row * 31 % 53 / 32 + row * 5 % 9 % 2
    return np.array(["low", "mid", "höch"])[y.astype(int) % 3] if is_classifier(model) else y


def sample(name, **parameters):
    model = small(name, **OPTIONS.get(name, {}) | parameters)
    return model.fit(frame(), targets(model), 1 + np.arange(90) % 3)


def variant(name):
    """A booster with parts that the plain samples lack."""
    model = small(name.partition("-")[0], **VARIANTS[name])
    queries = {"qid": np.arange(90) % 7} if name.endswith("Ranker") else {}
    return model.fit(frame(), targets(model), **queries)


def new_rows():
    rows = frame(16, first=1000)
    rows.loc[3, "città"] = "never seen"
    return rows


def predictions(model):
    return {name: np.asarray(each) for name, each in answers(model, new_rows()).items()}


if __name__ == "__main__":
    from .. import conftest  # noqa: F401  its brief plan keeps GPUBoost's files small

    folder = RELEASED / f"version-{VERSION}"
    folder.mkdir(parents=True, exist_ok=True)
    for name in (*NAMES, *VARIANTS):
        if not (path := folder / f"{name}.gpuboost").exists():
            model = variant(name) if name in VARIANTS else sample(name)
            model.save(path)
            np.savez_compressed(path.with_suffix(".npz"), **predictions(model))
