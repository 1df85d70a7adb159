"""The same cells in each of the containers that a user may bring."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

import gpuboost as gb
from gpuboost.data.columns import HEAD
from gpuboost.estimators.inputs import check_table

# Readers take other routes for one row, for a few and for many.
LONG = HEAD + 44


def frame(column):
    """A frame of the column's own library, which calls it "x"."""
    if isinstance(column, pl.Series):
        return pl.DataFrame({"x": column})
    if isinstance(column, pa.Array | pa.ChunkedArray):
        return pa.table({"x": column})
    return pd.DataFrame({"x": column})


def objects(cells):
    return pd.Series(np.fromiter(cells, object), dtype=object)


def in_chunks(cells):
    """Each chunk numbers its own dictionary."""
    whole, cut = pa.array(cells), len(cells) // 3
    return pa.chunked_array([part.dictionary_encode() for part in (whole[:cut], whole[cut:])])


def _declared(cells):
    """Backwards, and with categories that no row has."""
    return ["~", *sorted({cell for cell in cells if cell is not None}, reverse=True), " "]


TEXT_HOLDERS = {
    "objects": objects,
    "pandas str": lambda cells: pd.Series(cells, dtype="str"),
    "pandas string": lambda cells: pd.Series(cells, dtype="string[python]"),
    "pandas arrow": lambda cells: pd.Series(cells, dtype=pd.ArrowDtype(pa.string())),
    "pandas category": lambda cells: pd.Categorical(cells, _declared(cells)),
    "pandas sparse": lambda cells: pd.arrays.SparseArray(objects(cells)),
    "polars string": lambda cells: pl.Series(cells, dtype=pl.String),
    "polars categorical": lambda cells: pl.Series(cells, dtype=pl.Categorical),
    "polars enum": lambda cells: pl.Series(cells, dtype=pl.Enum(_declared(cells))),
    "arrow string": lambda cells: pa.array(cells, pa.large_string()),
    "arrow view": lambda cells: pa.array(cells, pa.string_view()),
    "arrow bytes": lambda cells: pa.array(cells, pa.string()).cast(pa.binary()),
    "arrow coded views": lambda cells: pa.array(cells, pa.binary_view()).dictionary_encode(),
    "arrow chunks": in_chunks,
    "arrow null entry": lambda cells: pa.array(cells, pa.string()).dictionary_encode("encode"),
}


class Reader:
    """Reads a training table as every estimator does, and then later ones."""

    def __init__(self, X, **parameters):
        self.model = gb.DecisionTreeRegressor(**parameters)
        self.matrix = check_table(self.model, X, fitting=True)

    def __call__(self, X):
        return check_table(self.model, X, fitting=False)

    @property
    def levels(self):
        return [each if each is None else each.tolist() for each in self.model.categories_]
