"""Opens whatever holds a user's table."""

from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from numbers import Integral
from typing import Any, NamedTuple

import narwhals.stable.v2 as nw
import numpy as np
from narwhals import dependencies
from numpy.typing import NDArray

from gpuboost.backends.cuda import driver
from gpuboost.backends.cuda.arrays import as_gpu_array, gpu_of, on_host
from gpuboost.backends.layout import Array
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.cells import read_array
from gpuboost.data.columns import Column, TableError
from gpuboost.data.series import read_arrow, read_pandas, read_pandas_cell, read_polars
from gpuboost.data.sparse_tables import is_sparse, sparse_block

Names = tuple[str | int, ...]
_PLAIN_NUMBERS = {float, int, bool, np.float64, np.float32, np.int64}


class Source(NamedTuple):
    shape: tuple[int, ...]
    read: Callable[[int], Column]  # the column at a position, on the host
    labels: list[Any] | None = None  # of a frame's columns
    block: Array | None = None  # the whole table, if it is one array of numbers
    gpu: int | None = None

    @property
    def names(self) -> Names | None:
        return plain_names(self.labels)


def plain_names(labels: Iterable[Any] | None) -> Names | None:
    """A frame's column labels as plain data."""
    if labels is None:
        return None
    names = tuple(labels)
    if set(map(type, names)) == {str}:
        return names
    return tuple(int(each) if isinstance(each, Integral) else str(each) for each in names)


def open_table(X: Any) -> Source:
    """No column is converted until it is read."""
    if is_sparse(X) and isinstance(X := sparse_block(X), SparseTable):
        return Source(
            X.shape, lambda at: read_array(X.exact()[:, [at]].toarray()[:, 0]), None, X, X.gpu
        )
    if gpu_of(X) is not None:
        array = as_gpu_array(X, "X")
        if array.ndim != 2 or array.size == 0:
            raise ValueError(f"X must have rows and columns; got shape {array.shape}.")
        return Source(
            array.shape, lambda at: read_array(on_host(array[:, at])), None, array, gpu_of(array)
        )
    frame = None if isinstance(X, (np.ndarray, list)) else native_frame(X)
    source = _open_array(_as_array(X)) if frame is None else _open_frame(frame)
    for size, what in zip(source.shape, ("sample", "feature"), strict=True):
        if size == 0:
            raise ValueError(
                f"X has 0 {what}(s) (shape={source.shape}) while a minimum of 1 is required."
            )
    return source


def is_dask(value: Any) -> bool:
    return _is_from_dask(value.__class__)


@lru_cache(maxsize=256)
def _is_from_dask(kind: type) -> bool:
    return any(base.__module__.startswith("dask.") for base in kind.__mro__)


def native_frame(X: Any) -> Any:
    """``X`` as a pandas, polars, Arrow or cuDF frame, or None if it is no frame."""
    if is_dask(X):  # NumPy would collect it without a word
        raise TableError(f"A Dask {type(X).__name__} is not taken here: call its compute() first.")
    X = X.to_native() if dependencies.is_narwhals_dataframe(X) else X
    if dependencies.is_pandas_dataframe(X) or dependencies.is_polars_dataframe(X):
        return X  # the general test would show in a small prediction
    arrow = dependencies.get_pyarrow()
    if arrow is not None and isinstance(X, arrow.RecordBatch):
        return arrow.Table.from_batches([X])
    if dependencies.is_into_dataframe(X):
        return X
    if dependencies.is_narwhals_lazyframe(nw.from_native(X, pass_through=True)):
        raise TableError(f"Got a lazy {type(X).__name__}: collect it into a frame first.")
    return None


def series_of(y: Any) -> list[Any]:
    """The columns of a frame, as its own library's series. Anything else has none."""
    frame = None if isinstance(y, np.ndarray | list | None) else native_frame(y)
    if frame is None:
        return []
    if hasattr(frame, "iloc"):
        return [frame.iloc[:, at] for at in range(frame.shape[1])]
    return [each.to_native() for each in nw.from_native(frame, eager_only=True).iter_columns()]


def host_series(values: Any) -> Any:
    """cuDF will not let NumPy read a series, but Arrow will."""
    if dependencies.is_cudf_series(values):
        return nw.from_native(values, series_only=True).to_arrow()
    return values


def _open_frame(frame: Any) -> Source:
    """Columns are taken by position, which narwhals would refuse where names repeat."""
    if dependencies.is_pandas_dataframe(frame):
        return _open_pandas(frame)
    if dependencies.is_polars_dataframe(frame):
        dtypes = frame.dtypes
        is_block = len(set(map(type, dtypes))) == 1 and dtypes[0].is_float()
        block = frame.to_numpy() if is_block else None
        return Source(
            frame.shape, lambda at: read_polars(frame.to_series(at)), frame.columns, block
        )
    if dependencies.is_pyarrow_table(frame):
        return Source(frame.shape, lambda at: read_arrow(frame.column(at)), frame.column_names)
    wrapped = nw.from_native(frame, eager_only=True)
    gpu = driver.usable_gpu(None) if dependencies.is_cudf_dataframe(frame) else None
    return _open_frame(wrapped.to_arrow())._replace(labels=wrapped.columns, gpu=gpu)


def _open_pandas(frame: Any) -> Source:
    labels, dtypes = frame.columns.tolist(), frame.dtypes.tolist()
    # pandas' own dtypes are slow to compare.
    are_numpy = all(isinstance(dtype, np.dtype) for dtype in dtypes)
    if are_numpy and len(set(dtypes)) == 1 and dtypes[0].kind in "biuf":
        return _open_array(frame.to_numpy())._replace(labels=labels)
    if len(frame) == 1:
        return Source(frame.shape, lambda at: read_pandas_cell(frame, at, dtypes[at]), labels)
    columns = [series for _, series in frame.items()]
    return Source(frame.shape, lambda at: read_pandas(columns[at]), labels)


def _as_array(X: Any) -> NDArray[Any]:
    if isinstance(X[0] if isinstance(X, list | tuple) and X else X, Mapping):
        raise TableError("X is a dict or holds dicts: make a frame of it, as pandas.DataFrame(X).")
    if np.ma.isMaskedArray(X) and (X.dtype.names or np.ma.is_masked(X)):
        return np.ma.array(np.asarray(X.data), mask=X.mask)
    is_nested = isinstance(X, list | tuple) and not all(
        type(row) is np.ndarray and (row.shape, row.dtype) == (X[0].shape, X[0].dtype) for row in X
    )
    # Left to choose, NumPy would turn the numbers beside text into text.
    return np.array(X, object) if is_nested else np.asarray(X)


def _open_array(array: NDArray[Any]) -> Source:
    if (fields := array.dtype.names) and array.ndim == 1:
        shape = len(array), len(fields)
        return Source(shape, lambda at: read_array(array[fields[at]]), list(fields))
    if array.ndim != 2:
        raise TableError(
            f"X must be a frame or a 2D array with rows of one length; got shape {array.shape}. "
            "Reshape your data with reshape(-1, 1) for one column, or reshape(1, -1) for one row."
        )
    block = None
    if type(array) is np.ndarray and array.dtype.kind in "biuf":
        block = array
    elif type(array) is np.ndarray and array.dtype == object:
        block = _block_of_objects(array)
    return Source(array.shape, lambda at: read_array(array[:, at]), None, block)


def _block_of_objects(cells: NDArray[Any]) -> NDArray[np.float64] | None:
    if not all(map(_PLAIN_NUMBERS.__contains__, map(type, cells.flat))):
        return None
    try:
        return cells.astype(np.float64)
    except OverflowError:  # reading by column will say where
        return None
