"""The kinds of table that users hold the same numbers in."""

from typing import Any

import numpy as np
import pandas as pd
import polars as pl


def dense_sources(X: Any) -> dict[str, Any]:
    frame = pd.DataFrame(X).add_prefix("x")
    return {
        "float32": X,
        "float64, by column": np.asfortranarray(X, np.float64),
        "pandas": frame,
        "polars": pl.from_pandas(frame),
    }
