"""Checks what users pass to ``fit`` and ``predict``, wherever it lies, and never modifies it."""

import math
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.exceptions import DataConversionWarning

from gpuboost.backends.base import Backend
from gpuboost.backends.cuda.arrays import as_gpu_array, gpu_of, on_host
from gpuboost.backends.host import HostBackend
from gpuboost.backends.layout import Array
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.columns import TableError
from gpuboost.data.recoding import learn_table, read_table
from gpuboost.data.schema import Schema
from gpuboost.data.sources import host_series, open_table, series_of
from gpuboost.data.sparse_tables import check_size, is_sparse, refuse_categories
from gpuboost.estimators import features, parameters
from gpuboost.estimators.handover import ReadTable
from gpuboost.estimators.labels import exact_array, refuse_continuous, sort_labels
from gpuboost.estimators.notices import warn

# Short of what an int32 holds, since a CUDA loop steps up to a block of threads past the last row.
MAX_ROWS = 2**31 - 2**16
MAX_COLUMNS = 2**30  # a split packs its column and one more bit in an int32
_FLOATS = np.dtype(np.float64), np.dtype(np.float32)


def check_table(estimator: Any, X: Any, fitting: bool, sample_weight: Any = None) -> Array:
    """``X`` as a float32 or float64 matrix, still on its own device, or a SparseTable.

    A fit sets ``_schema``. A column of categories holds each row's level number, or NaN if that is
    missing or unknown.
    """
    if not fitting and _needs_no_reading(X, estimator._schema):
        return X  # opening it would show in a small prediction
    if isinstance(X, ReadTable):
        if fitting:
            features.note_columns(estimator, X.shape[1], None)
            estimator._schema = X.schema
        return X.matrix
    source = open_table(X)
    (n_rows, n_columns), (marks, unknown) = source.shape, estimator._reading()
    check_shape(n_rows, n_columns)
    if fitting:
        if isinstance(source.block, SparseTable):
            check_size(source.block)  # before anything is allocated for each column
        is_marked = features.marked_columns(marks, n_columns, source.names)
        if is_sparse(X):  # even if it has been made dense, so that its size does not decide
            refuse_categories(is_marked)
        weighted_rows = cache(partial(_weighted_rows, sample_weight, n_rows))
        matrix, estimator._schema = learn_table(source, is_marked, weighted_rows)
        features.note_columns(estimator, n_columns, source.labels)
        return matrix
    features.check_columns(estimator, estimator._schema.names, n_columns, source.names)
    parameters.check_parameters({"unknown_categories": unknown})  # it may have been set since
    return read_table(source, estimator._schema, refuses_unknown=unknown == "error")


def check_shape(n_rows: int, n_columns: int) -> None:
    if n_rows > MAX_ROWS:
        raise ValueError(f"X has {n_rows:,} rows; the limit is {MAX_ROWS:,}.")
    if n_columns > MAX_COLUMNS:
        raise ValueError(f"X has {n_columns:,} columns; the limit is {MAX_COLUMNS:,}.")


def _weighted_rows(sample_weight: Any, n_rows: int) -> NDArray[np.bool_] | None:
    """The rows of positive weight, or None for all."""
    if sample_weight is None:
        return None
    try:
        with HostBackend() as host:
            weights, _ = check_weights(host, on_host(sample_weight), n_rows)
    except ValueError:  # the fit will report it, and not as the fault of a column
        return None
    return None if weights is None or weights.all() else weights > 0


def _needs_no_reading(X: Any, schema: Schema) -> bool:
    is_matrix = type(X) is np.ndarray and X.dtype in _FLOATS and X.flags.aligned
    fits = is_matrix and X.shape[1:] == schema.kinds.shape and 0 < len(X) <= MAX_ROWS
    return fits and schema.names is None and schema.is_plain


def _host_column(values: Any, name: str) -> NDArray[Any]:
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values; none may be missing.")
    if sparse.issparse(values):
        what = "multilabel-indicator for y" if name == "y" else name
        raise TableError(f"sparse {what} is not supported. Pass a dense array.")
    if len(series := series_of(values)) == 1:
        return _host_column(series[0], name)[:, None]
    values = host_series(values)
    # Arrow would turn a null among categories into one of them.
    if isinstance(n_missing := getattr(values, "null_count", 0), int) and n_missing:
        raise ValueError(f"{name} has {n_missing} null value(s); none may be missing.")
    try:
        return exact_array(values)
    except ValueError as error:
        raise ValueError(f"{name} cannot be read as an array: {error}") from error


def check_column(values: Any, name: str, n_rows: int) -> Array:
    """One value for each row, still on its own device."""
    if values is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    column = _host_column(values, name) if gpu_of(values) is None else as_gpu_array(values, name)
    if name == "y" and column.shape[1:] == (1,):
        _warn_of_column_vector()
        column = column[:, 0]
    if column.ndim != 1:
        raise ValueError(f"{name} should be a 1d array; got shape {column.shape}.")
    if column.shape[0] != n_rows:
        table = "X_val" if name.endswith("_val") else "X"
        raise ValueError(f"{table} has {n_rows} rows, but {name} has {column.shape[0]} values.")
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    return column


def _warn_of_column_vector() -> None:
    message = "A column-vector y was passed when a 1d array was expected; it was flattened."
    warn(message, DataConversionWarning)


def check_outputs(y: Any, n_rows: int, name: str = "y", warns: bool = False) -> list[Array]:
    """The columns of a ``y`` that may have several. It ``warns`` of a table with only one."""
    columns = series_of(y)  # each keeps its own dtype
    if not columns and y is not None:
        y = _host_column(y, name) if gpu_of(y) is None else as_gpu_array(y, name)
        columns = [y[:, at] for at in range(y.shape[1] if y.ndim == 2 else 0)]
    if warns and len(columns) == 1:
        _warn_of_column_vector()
    return [check_column(each, name, n_rows) for each in columns or [y]]


def finite_lines(backend: Backend, columns: list[Array], name: str) -> Array:
    """float64[columns, N] on the backend's device."""
    lines = [finite_floats(backend, column, name) for column in columns]
    return lines[0][None, :] if len(lines) == 1 else backend.xp.stack(lines)


def finite_floats(backend: Backend, column: Array, name: str) -> Array:
    """``column`` as float64 on the backend's device."""
    xp = backend.xp
    if column.dtype.kind in "mM":
        raise ValueError(f"{name} must hold numbers, not {column.dtype}.")
    if gpu_of(column) is None and column.dtype != np.float32:
        try:
            column = column.astype(np.float64, copy=False)
        except (TypeError, ValueError) as error:
            raise ValueError(f"{name} must hold numbers, with none missing: {error}") from error
    floats = backend.to_float64(backend.receive(column))
    if not xp.all(xp.isfinite(floats)):
        raise ValueError(f"{name} contains {'NaN' if xp.any(xp.isnan(floats)) else 'infinity'}.")
    return xp.asarray(floats, copy=True) if floats is column else floats  # it may be strided


def check_weights(
    backend: Backend, sample_weight: Any, n_rows: int, name: str = "sample_weight"
) -> tuple[Array | None, int]:
    """The weights divided by ``2**exponent`` so that the largest is in [1, 2), and that exponent.

    So the unit of the weights cannot overflow anything. None stands for weights that are all 1.
    """
    if sample_weight is None:
        return None, 0
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_rows, sample_weight)
    column = check_column(sample_weight, name, n_rows)
    weights = finite_floats(backend, column, name)
    return normalise_weights(backend, weights, name)


def normalise_weights(backend: Backend, weights: Array, name: str) -> tuple[Array | None, int]:
    lightest, heaviest = backend.range_of(weights)
    if lightest < 0:
        raise ValueError(f"{name} must not be negative; got {lightest}.")
    if heaviest == 0:
        raise ValueError(f"{name} is zero for every row; at least one must be non-zero.")
    exponent = math.frexp(heaviest)[1] - 1
    unit = math.ldexp(1.0, exponent)
    return None if lightest == heaviest == unit else weights / unit, exponent


def encode_labels(backend: Backend, y: Array, at_least: int = 2) -> tuple[NDArray[Any], Array]:
    """The sorted classes, and each row's class number on the backend's device."""
    xp = backend.xp
    if y.dtype.kind in "iuf":
        labels = backend.receive(y)
        if y.dtype.kind == "f":
            finite_floats(backend, labels, "y")
        distinct = xp.stack([xp.min(labels), xp.max(labels)])
        numbers = labels != distinct[0]
        if not xp.any(numbers) or xp.any(numbers & (labels != distinct[1])):  # not two classes
            ordered = xp.sort(labels, stable=False)
            distinct = xp.concat([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
            numbers = xp.searchsorted(distinct, labels)
        classes = backend.to_host(distinct)
    else:
        classes, inverse = sort_labels(on_host(y))
        numbers = backend.from_host(inverse)
    refuse_continuous(classes)
    if not backend.shard.is_whole:
        own, classes = classes, sort_labels(np.concat(backend.shard.gather(classes)))[0]
        places = sort_labels(np.concat([own, classes]))[1][: len(own)]
        numbers = backend.from_host(places)[xp.astype(numbers, xp.int64)]
    if len(classes) < at_least:
        raise ValueError(f"y holds one class, {classes[0]}; a classifier needs at least two.")
    return classes, xp.astype(numbers, xp.uint8 if len(classes) <= 256 else xp.int64)
