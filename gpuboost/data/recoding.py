"""From a user's table to the matrix of floats that the engine reads."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.cuda.arrays import gpu_of, on_host, to_gpu
from gpuboost.backends.layout import Array
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.columns import HEAD, Column, Kind, TableError, with_codes
from gpuboost.data.schema import KnownLevels, Schema, as_given
from gpuboost.data.sources import Source
from gpuboost.data.sparse_tables import blank_columns, with_columns

# float32 holds every integer up to this.
_WHOLE_IN_FLOAT32 = 2**24
_NO_LEVELS = KnownLevels(())

Convert = Callable[[int, Column], NDArray[Any]]  # a position and its column, to a number a row
RowMask = NDArray[np.bool_]


def learn_table(
    source: Source, is_marked: NDArray[np.bool_], weighted_rows: Callable[[], RowMask | None]
) -> tuple[Array, Schema]:
    """The matrix of a training table, and its schema. Marked columns are categories.

    Only ``weighted_rows`` give levels, or all if that is None. Only categories ask for it.
    """
    kinds, is_categorical = np.zeros(len(is_marked), np.uint8), is_marked.copy()
    levels: dict[int, KnownLevels] = {}

    def convert(at: int, column: Column) -> NDArray[Any]:
        if column.is_blank():
            kinds[at] = Kind.BLANKS
            if is_marked[at]:
                levels[at] = KnownLevels(())
            return np.full(source.shape[0], np.nan, np.float32)
        kinds[at] = column.kind
        if not (is_marked[at] or column.is_category):
            return column.numbers()
        if is_marked[at] and column.is_ordered:
            column = _held_by(column, slice(None))._replace(is_ordered=False)
        column, is_categorical[at] = _as_levels(column), not column.is_ordered
        rows = None if column.is_ordered else weighted_rows()
        levels[at] = find_levels(column if rows is None else _held_by(column, rows))
        return _level_numbers(column, levels[at], refuses_unknown=False)

    special = is_marked if source.block is None else is_marked | _may_be_blank(source.block)
    # A blank column is read only to note its kind, which needs no copy of the block.
    for at in np.flatnonzero(special & ~is_marked).tolist():
        convert(at, source.read(at))
    matrix = _matrix(source, np.flatnonzero(is_marked).tolist(), convert, source.labels)
    return matrix, Schema(source.names, kinds, is_categorical, (*levels,), (*levels.values(),))


def read_table(source: Source, schema: Schema, refuses_unknown: bool) -> Array:
    """The matrix of a later table, which has the schema's number of columns."""
    levels = schema.levels_by_column()

    def convert(at: int, column: Column) -> NDArray[Any]:
        kind = schema.kinds.item(at)
        if column.kind == kind or (kind, column.kind) == (Kind.BLANKS, Kind.NUMBERS):
            if at not in levels:
                return column.numbers()
            return _level_numbers(_as_levels(column), levels[at], refuses_unknown)
        if kind == Kind.BLANKS and (column.is_category or at in levels):
            return _level_numbers(_as_levels(column), _NO_LEVELS, refuses_unknown)
        if kind == Kind.BLANKS or column.is_blank():
            return np.full(source.shape[0], np.nan, np.float32)
        raise TableError(
            f"holds {column.kind.name.lower()}, but it held {Kind(kind).name.lower()} in fit"
        )

    return _matrix(source, schema.special_columns, convert, schema.names or source.labels)


def _as_levels(column: Column) -> Column:
    """Refuses a column in which rounding could make one level of two."""
    coded = with_codes(column)
    if column.unrounded is None:
        return coded
    given, kept = column.unrounded(), set(coded.values[~coded.missing_values()].tolist())
    # A long id that is rounded could meet its neighbour in another table.
    numbers = given if column.kind == Kind.NUMBERS else ()
    if len(given) > len(kept) or any(abs(each) > 2**53 for each in numbers if each not in kept):
        raise TableError("holds levels that 64 bits cannot keep apart; give them as text")
    return coded


def find_levels(column: Column) -> KnownLevels:
    present = column.values[~column.missing_values()]
    if column.kind == Kind.TEXT:
        texts = dict.fromkeys(present.tolist())
        return KnownLevels(tuple(texts if column.is_ordered else sorted(texts)))
    distinct, firsts = np.unique(present, return_index=True)
    if column.is_ordered:
        distinct = present[np.sort(firsts)]
    # One dtype for the same values, whatever held them.
    is_whole = (np.abs(distinct.astype(np.float64)) < 2**63).all() and not (distinct % 1).any()
    other = np.float64 if distinct.dtype.kind == "f" else f"{distinct.dtype.kind}8"
    return KnownLevels(distinct.astype(np.int64 if is_whole else other))


def _held_by(column: Column, rows: RowMask | slice) -> Column:
    """Marks as missing each value that none of these rows refers to."""
    is_unused = np.ones(len(column.values), bool)
    is_unused[rows if column.codes is None else column.codes[rows]] = False
    return column._replace(masked=column.missing_values() | is_unused)


def level_dtype(levels: KnownLevels) -> type[np.floating[Any]]:
    return np.float32 if len(levels.values) <= _WHOLE_IN_FLOAT32 else np.float64


def _level_numbers(column: Column, levels: KnownLevels, refuses_unknown: bool) -> NDArray[Any]:
    """Looks up each entry of the column's dictionary, and never each row."""
    dtype, place_of = level_dtype(levels), levels.places().get

    def look_up(values: NDArray[Any]) -> NDArray[Any]:
        return np.fromiter(map(place_of, values.tolist(), repeat(np.nan)), dtype, len(values))

    if column.masked is None:  # a NaN is no level
        numbers = look_up(column.values)
    else:
        numbers, is_present = np.full(len(column.values), np.nan, dtype), ~column.masked
        numbers[is_present] = look_up(column.values[is_present])
    if (
        refuses_unknown
        and (is_unknown := column.by_row(np.isnan(numbers) & ~column.missing_values())).any()
    ):
        first = column.by_row(column.values)[is_unknown][:1]
        level = as_given(column.kind, first).tolist()[0]
        raise TableError(
            f"holds the level {level!r}, which fit never saw, and unknown_categories is 'error'"
        )
    return column.by_row(numbers)


def _may_be_blank(block: Array) -> NDArray[np.bool_]:
    if isinstance(block, SparseTable):
        return blank_columns(block)
    return np.asarray(np.isnan(on_host(block[:HEAD, :])).all(axis=0))


def _matrix(source: Source, special: Iterable[int], convert: Convert, names: Any) -> Array:
    """Of a block of numbers, only the ``special`` columns are converted. Every fault is named."""
    faults = []

    def converted(at: int) -> NDArray[Any]:
        try:
            return convert(at, _read(source, at))
        except TableError as error:
            faults.append(f"Column {at if names is None else names[at]!r} of X {error}.")
            return np.zeros(source.shape[0], np.float32)

    if source.block is None:
        matrix = _stack(source.shape, map(converted, range(source.shape[1])))
        matrix = matrix if source.gpu is None else to_gpu(matrix, source.gpu)
    else:
        matrix = _patch(source.block, {at: converted(at) for at in special})
    if faults:
        more = [f"And {len(faults) - 10} more columns."] if len(faults) > 10 else []
        raise TableError("\n".join(faults[:10] + more))
    return matrix


def _read(source: Source, at: int) -> Column:
    try:
        return source.read(at)
    except TableError:
        raise
    except (ArithmeticError, NotImplementedError, TypeError, ValueError) as error:
        raise TableError(f"cannot be read ({type(error).__name__}: {error})") from error


def _stack(shape: tuple[int, ...], columns: Iterable[NDArray[Any]]) -> NDArray[Any]:
    """float32 until a column needs more. Only one column is held at a time."""
    if shape[0] == 1:
        return _one_row(list(columns))
    matrix: NDArray[Any] = np.empty(shape, np.float32, order="F")
    for at, values in enumerate(columns):
        if matrix.dtype == np.float32 and not _fits_float32(values):
            matrix, narrow = np.empty(shape, np.float64, order="F"), matrix[:, :at]
            matrix[:, :at] = narrow
            del narrow
        matrix[:, at] = values
    return matrix


def _one_row(cells: list[NDArray[Any]]) -> NDArray[Any]:
    """One look at the whole row is far quicker than one at each cell."""
    row = np.concatenate(cells, dtype=np.float64, casting="unsafe")
    is_single = _fits_float32(row) and all(
        _fits_float32(cells[at]) for at in np.flatnonzero(np.abs(row) > _WHOLE_IN_FLOAT32)
    )
    return (row.astype(np.float32) if is_single else row)[None, :]


def _patch(block: Array, columns: dict[int, NDArray[Any]]) -> Array:
    """The block as floats on its device, with these columns replaced. It is copied if need be."""
    if isinstance(block, SparseTable):
        return with_columns(block, columns)
    gpu = gpu_of(block)
    with nullcontext() if gpu is None else block.device:
        is_double = block.dtype.kind == "f" and block.dtype.itemsize > 4
        is_single = not is_double and all(map(_fits_float32, (block, *columns.values())))
        dtype = np.dtype(np.float32 if is_single else np.float64)
        if block.dtype == dtype and not columns and (gpu is not None or block.flags.aligned):
            return block
        matrix = block.astype(dtype)
        for at, values in columns.items():
            matrix[:, at] = values if gpu is None else to_gpu(values.astype(dtype), gpu)
        return matrix


def _fits_float32(values: Array) -> bool:
    if values.dtype.itemsize <= (4 if values.dtype.kind == "f" else 2):
        return True
    if values.dtype.kind != "f":
        return max(-int(values.min()), int(values.max())) <= _WHOLE_IN_FLOAT32
    with np.errstate(over="ignore", under="ignore", invalid="ignore"):
        parts = (values[:HEAD], values) if len(values) > HEAD else (values,)
        return all(((part.astype(np.float32) == part) | np.isnan(part)).all() for part in parts)
