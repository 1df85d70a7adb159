"""Real tables as frames, in three sets. Nothing is tuned on "held_out"."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.model_selection import train_test_split

from bench.defaults.sources import FIRST, FURTHER, Source, Task
from bench.real import read

SOURCES = FIRST | FURTHER
SETS: dict[str, tuple[str, ...]] = {
    "held_out": tuple(FURTHER)[1::2],
    "tuning": tuple(FURTHER)[0::2],
    "first": tuple(FIRST),
}
TEST_SHARE = 0.25


def load(name: str) -> tuple[pd.DataFrame, NDArray[Any], Task]:
    """Columns of float64, categories and timestamps, with real targets or labels ``0..k-1``."""
    source = SOURCES[name]
    frame = source.item() if callable(source.item) else read(*source.item.split("/"))
    frame = frame.drop(columns=source.dropped.split()).dropna(subset=source.target)
    frame = frame.reset_index(drop=True)
    target = frame.pop(source.target)
    X = pd.DataFrame({label: _typed(column, source) for label, column in frame.items()})
    if source.task == "regression":
        return X, target.to_numpy(np.float64), source.task
    return X, pd.factorize(target, sort=True)[0], source.task


def _typed(column: pd.Series, source: Source) -> pd.Series:
    if column.name in source.timestamps.split():
        return pd.to_datetime(column, utc=True).dt.tz_localize(None)
    if column.name in source.codes.split() or not pd.api.types.is_numeric_dtype(column):
        return column.map(str, na_action="ignore").astype("category")
    return column.astype(np.float64)


def split(
    X: pd.DataFrame, y: NDArray[Any], task: Task, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame, NDArray[Any], NDArray[Any]]:
    """X_train, X_test, y_train and y_test, with each class shared out in proportion."""
    strata = None if task == "regression" else y
    return tuple(train_test_split(X, y, test_size=TEST_SHARE, random_state=seed, stratify=strata))
