"""The inputs of an ONNX graph, and the matrix that the trees read from them."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.columns import Kind
from gpuboost.data.schema import KnownLevels, Schema
from gpuboost.formats import FormatError
from gpuboost.formats.onnx_graph import Value, apply, graph_input, look_up, side_by_side

WHOLE_IN_FLOAT64 = 2**53
_TYPES = {Kind.NUMBERS: None, Kind.BLANKS: None, Kind.TEXT: "object"}  # times are seconds


def is_matrix(schema: Schema) -> bool:
    return schema.names is None and not any(_own_types(schema, "float64"))


def read_columns(schema: Schema, dtype: str) -> tuple[list[Value], Value]:
    """An input (rows,) for each column, and the matrix of float64."""
    names = [f"x{at}" for at in range(schema.n_columns)] if schema.names is None else schema.names
    names, levels = list(map(str, names)), schema.levels_by_column()
    if unfit := [name for name, times in Counter(names).items() if times > 1 or not name]:
        raise FormatError(f"each input needs a name of its own, which the columns {unfit} lack")
    inputs, columns = [], []
    for at, (name, own) in enumerate(zip(names, _own_types(schema, dtype), strict=True)):
        inputs.append(given := graph_input(name, own or dtype))
        column = _level_numbers(given, levels[at]) if at in levels else given.astype(np.float64)
        columns.append(apply("Unsqueeze", column, np.array([1])))
    return inputs, side_by_side(columns)


def read_matrix(schema: Schema, dtype: str) -> tuple[list[Value], Value]:
    """One input (rows, columns), and the matrix of float64."""
    levels, labels = schema.levels_by_column(), schema.names or range(schema.n_columns)
    pairs = zip(labels, _own_types(schema, dtype), strict=True)
    if unfit := [label for label, own in pairs if own not in (None, dtype)]:
        raise FormatError(f"a matrix of {dtype} cannot hold the columns {unfit}")
    given = graph_input("X", dtype, schema.n_columns)
    matrix = given.astype(np.float64)
    numbers = {at: _level_numbers(matrix.columns([at]), own) for at, own in levels.items()}
    return [given], _with_columns(matrix, schema.n_columns, numbers)


def with_listed_codes(matrix: Value, n_columns: int, listed: dict[int, NDArray[np.int64]]) -> Value:
    """As ``Imported._tree_matrix``."""
    numbers = {}
    for at, known in listed.items():
        codes, places = apply("Floor", matrix.columns([at])), np.arange(len(known), dtype=float)
        levels = look_up(codes, known.astype(np.float64), places, len(known))
        numbers[at] = apply("Where", apply("IsNaN", codes), codes, levels)
    return _with_columns(matrix, n_columns, numbers)


def _with_columns(matrix: Value, n_columns: int, replaced: dict[int, Value]) -> Value:
    if not replaced:
        return matrix
    positions = np.arange(n_columns)
    positions[list(replaced)] = n_columns + np.arange(len(replaced))
    return side_by_side([matrix, *replaced.values()]).columns(positions)


def _own_types(schema: Schema, dtype: str) -> list[str | None]:
    """Each column's dtype, or None if the floats of ``dtype`` will do."""
    types = [_TYPES.get(kind, "float64") for kind in schema.kinds.tolist()]
    for at, levels in schema.levels_by_column().items():
        if types[at] is None and _are_long_ids(levels):
            types[at] = np.asarray(levels.values).dtype.name
        elif types[at] is None and not _are_exact(levels, dtype):
            types[at] = "float64"
    return types


def _are_exact(levels: KnownLevels, dtype: str) -> bool:
    """A level that is rounded would pass for another, or for none."""
    values = np.asarray(levels.values, np.float64)
    with np.errstate(over="ignore", under="ignore"):
        return np.array_equal(values.astype(dtype), values)


def _are_long_ids(levels: KnownLevels) -> bool:
    values = np.asarray(levels.values)
    return values.dtype.kind in "iu" and max(map(abs, values.tolist())) > WHOLE_IN_FLOAT64


def _level_numbers(column: Value, levels: KnownLevels) -> Value:
    """NaN where a value is no level."""
    if not len(levels.values):
        return column.astype(np.float64) * np.nan
    if isinstance(levels.values, tuple):
        known = np.array(levels.values, object)
    else:
        dtype = np.int64 if _are_long_ids(levels) else np.float64
        column, known = column.astype(dtype), levels.values.astype(dtype)
    return look_up(column, known, np.arange(len(known), dtype=np.float64), np.nan)
