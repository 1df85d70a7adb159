"""The table that an ensemble hands to a member or an ``init`` estimator that it fits whole."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuboost.backends.cuda.arrays import on_host
from gpuboost.backends.layout import Array
from gpuboost.data.schema import Schema
from gpuboost.data.sources import native_frame
from gpuboost.estimators.features import Features


@dataclass(frozen=True)
class ReadTable:
    """A table that has been read. Our estimators take its matrix and share its schema."""

    matrix: Array
    schema: Schema

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape  # type: ignore[no-any-return]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self.matrix, dtype, copy=copy)


def takes_matrix(estimator: Any) -> bool:
    return isinstance(estimator, Features) and estimator._takes_matrix()


def table_for(estimator: Any, given: Any, matrix: Array, schema: Schema) -> Any:
    """Level numbers would mislead other libraries, so those get categories as ``given``."""
    if sparse.issparse(given) and schema.is_plain:
        return given.tocsr()
    if takes_matrix(estimator) and (schema.names or not schema.is_plain):
        return ReadTable(matrix, schema)
    if not schema.recoded:
        return matrix
    frame = native_frame(given)
    if frame is not None:
        return frame
    return np.array(given, object) if isinstance(given, list | tuple) else given


def to_host(table: Any) -> Any:
    if isinstance(table, ReadTable):
        return ReadTable(on_host(table.matrix), table.schema)
    return on_host(table)


def is_frame_of_more_than_numbers(X: Any) -> bool:
    if (frame := native_frame(X)) is None:
        return False
    if hasattr(frame, "iloc"):  # narwhals refuses repeated names
        return any(dtype.kind not in "biuf" for dtype in frame.dtypes)
    dtypes = nw.from_native(frame, eager_only=True).schema.values()
    return not all(dtype.is_numeric() or dtype == nw.Boolean for dtype in dtypes)


def take_rows(table: Any, rows: NDArray[Any]) -> Any:
    """Of a table on the host, by position."""
    if isinstance(table, ReadTable):
        return ReadTable(table.matrix[rows], table.schema)
    if hasattr(table, "iloc"):
        return table.iloc[rows]
    if native_frame(table) is None:
        return table[rows]
    return nw.from_native(table, eager_only=True)[rows].to_native()


def take_columns(table: Any, columns: NDArray[Any]) -> Any:
    if np.array_equal(columns, np.arange(table.shape[1])):
        return table
    if isinstance(table, ReadTable):
        return ReadTable(table.matrix[:, columns], table.schema.select(columns))
    if native_frame(table) is None:
        return table[:, columns]
    # A draw may repeat a column, but few libraries let a frame repeat a name.
    frame, picks, times = nw.from_native(table, eager_only=True), [], Counter[str]()
    for name in map(frame.columns.__getitem__, columns):
        picks.append(frame.get_column(name).alias(f"{name}_{times[name]}" if times[name] else name))
        times[name] += 1
    return frame.select(picks).to_native()
