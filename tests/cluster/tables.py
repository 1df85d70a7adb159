"""Tables in partitions of chosen sizes."""

import copy
from itertools import accumulate, pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd

SIZES = (0, 70, 1, 0, 109, 20)
N_ROWS = sum(SIZES)


def in_parts(table, sizes=SIZES):
    """An array, frame or series as its Dask counterpart."""
    if isinstance(table, np.ndarray):
        return da.from_array(table, chunks=(sizes, *table.shape[1:]))
    spans = pairwise(accumulate(sizes, initial=0))
    return from_frames([table.iloc[start:stop] for start, stop in spans])


def from_frames(frames):
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(copy.copy, frames, meta=frames[0].iloc[:0], enforce_metadata=False)


def mixed_table():
    """X, values, labels and weights. Much is only in the last of SIZES, or in rows of weight 0."""
    random, rows = np.random.default_rng(0), np.arange(N_ROWS)
    is_last, weights = rows >= N_ROWS - SIZES[-1], random.integers(0, 4, N_ROWS).astype(float)
    weights[70] = 0  # a whole partition
    towns = np.where(is_last, "Aachen", random.choice(["Oslo", "Bern", "Riga"], N_ROWS))
    grades = np.where(is_last, "high", random.choice(["low", "middle"], N_ROWS))
    X = pd.DataFrame(
        {
            "size": random.normal(size=N_ROWS).astype(np.float32),
            "town": np.where(weights == 0, "Nowhere", towns),
            "grade": pd.Categorical(grades, ["low", "unused", "middle", "high"], ordered=True),
            "shop": pd.Categorical(random.integers(5, size=N_ROWS) + 10 * is_last),
            "late": pd.Series(random.choice(["b", "a"], N_ROWS), dtype=object).where(is_last, None),
            "fine": np.where(is_last, random.normal(size=N_ROWS), np.nan),
            "blank": np.nan,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rows % 9, "D"),
            "code": np.where(is_last, 0.5, rows % 4),
        }
    )
    values = X["size"].to_numpy() + (towns == "Oslo") + random.normal(size=N_ROWS) / 2
    labels = np.where(is_last & (rows % 2 == 0), "rare", np.where(values > 0.3, "up", "down"))
    return X, pd.Series(values), pd.Series(labels), pd.Series(weights)
