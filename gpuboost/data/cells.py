"""Reads a column from a NumPy array or from Python objects."""

import datetime as dt
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from enum import Enum
from functools import lru_cache
from itertools import compress, count
from numbers import Complex, Real
from typing import Any
from uuid import UUID

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.columns import Column, Kind, TableError, seconds, time_column

_COMPLEX = "holds complex numbers. Complex data not supported"
_MICROSECOND = dt.timedelta(microseconds=1)
# In order, since a timedelta64 is also an integer. Names spare us importing pandas.
_KINDS: list[tuple[Kind, tuple[type, ...], tuple[str, ...]]] = [
    (Kind.BLANKS, (type(None),), ("NAType", "NaTType", "MaskedConstant")),
    (Kind.TEXT, (str, bytes, Enum, UUID), ("Interval",)),
    (Kind.DATES, (dt.date, np.datetime64), ("Period",)),
    (Kind.TIMES, (dt.time,), ()),
    (Kind.DURATIONS, (dt.timedelta, np.timedelta64), ()),
    (Kind.NUMBERS, (Real, Decimal, np.bool_), ()),
]


def read_array(values: NDArray[Any]) -> Column:
    """From an array of one dimension and any dtype, which may be masked."""
    if isinstance(values, np.ma.MaskedArray):
        masked = np.ma.getmaskarray(values)
        if values.dtype.kind in "biufmM":
            column = read_array(values.data)._replace(masked=masked)
            if column.unrounded is None:
                return column
            return column._replace(unrounded=read_array(values.compressed()).unrounded)
        return read_array(np.where(masked, np.array(None), values.data.astype(object)))
    if values.dtype.kind == "f" and values.itemsize > 8:
        floats = values.astype(float)
        return Column(Kind.NUMBERS, floats, unrounded=lambda: np.unique(values[~np.isnan(values)]))
    if values.dtype.kind in "biuf":
        return Column(Kind.NUMBERS, values, is_boolean=values.dtype.kind == "b")
    if values.dtype.kind in "mM":
        return time_column(values)
    return read_objects(values.tolist())


def read_objects(cells: list[Any]) -> Column:
    codes = None
    # Text repeats, so only its distinct values are looked at. Equal datetimes may differ in fold.
    if len(cells) > 1 and isinstance(next(filter(_is_present, cells), None), str | bytes):
        with suppress(TypeError):  # what cannot be hashed is named below
            cells, codes = number_distinct(cells)
    types = set(map(type, cells))
    if types == {float}:
        return Column(Kind.NUMBERS, np.array(cells))
    if types == {str}:
        return Column(Kind.TEXT, np.array(cells, object), None, codes, is_category=True)
    is_present = list(map(_is_present, cells))
    cells = list(compress(cells, is_present))
    types = set(map(type, cells))
    found = sorted(set(map(_kind_of, types))) or [Kind.BLANKS]
    if len(found) > 1:
        examples = [
            next(cell for cell in cells if _kind_of(cell.__class__) == kind) for kind in found
        ]
        names = " and ".join(kind.name.lower() for kind in found)
        raise TableError(f"mixes {names}, such as {' and '.join(map(repr, examples))}")
    present = _CONVERTERS[found[0]](cells)
    values, masked = np.zeros(len(is_present), present.dtype), ~np.array(is_present, bool)
    values[~masked] = present
    if found[0] == Kind.TEXT:
        return Column(Kind.TEXT, values, masked, codes, is_category=True)
    is_boolean = bool(types) and types <= {bool, np.bool_}
    return Column(
        found[0], values, masked, codes, unrounded=lambda: set(cells), is_boolean=is_boolean
    )


def number_distinct(cells: list[Any]) -> tuple[list[Any], NDArray[np.intp]]:
    """The distinct cells as they first appear, and each cell's place among them, in one pass."""
    places: dict[Any, int] = defaultdict(count().__next__)
    codes = np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    return list(places), codes


def _is_present(cell: Any) -> bool:
    try:
        return _kind_of(cell.__class__) is not Kind.BLANKS and bool(cell == cell)
    except InvalidOperation:  # a signalling NaN will not be compared
        return False


@lru_cache(maxsize=256)
def _kind_of(cell_type: type) -> Kind:
    for kind, bases, names in _KINDS:
        if issubclass(cell_type, bases) or cell_type.__name__ in names:
            return Kind.NUMBERS if kind == Kind.TEXT and issubclass(cell_type, int) else kind
    if issubclass(cell_type, Complex):
        raise TableError(_COMPLEX)
    raise TableError(
        f"holds {cell_type.__name__} objects, but each cell of this argument must be "
        "a string, a number, a date or a time"
    )


def _numbers(cells: list[Any]) -> NDArray[Any]:
    """Whole numbers stay integers, so that long ids stay apart."""
    try:
        floats = np.array(cells, np.float64)
    except OverflowError as error:
        raise TableError("holds a number too large for float64") from error
    if 2**53 <= np.abs(floats).max(initial=0) <= 2**64:
        whole = list(map(int, cells))
        for dtype in (np.int64, np.uint64):
            limits = np.iinfo(dtype)
            if limits.min <= min(whole) and max(whole) <= limits.max and whole == cells:
                return np.array(whole, dtype)
    return floats


def _text(cell: Any) -> str:
    if isinstance(cell, str):
        return str.__str__(cell)  # a subclass may print as something else
    if isinstance(cell, bytes):
        return cell.decode(errors="surrogateescape")
    if isinstance(cell, Enum):
        return cell.name
    if isinstance(getattr(cell, "left", None), Real):  # (0, 1] is the same interval as (0.0, 1.0]
        cell = type(cell)(float(cell.left), float(cell.right), cell.closed)
    return str(cell)


def _seconds(cell: Any) -> float:
    cell = getattr(cell, "start_time", cell)  # pandas' periods
    cell = getattr(cell, "asm8", cell)  # pandas' scalars, which have nanoseconds
    if isinstance(cell, np.generic):
        return float(time_column(np.array([cell])).values[0])
    if isinstance(cell, dt.time):
        cell = dt.datetime.combine(dt.date(1970, 1, 1), cell)
    if isinstance(cell, dt.datetime):
        cell = cell - dt.datetime(1970, 1, 1, tzinfo=None if cell.utcoffset() is None else dt.UTC)
    elif isinstance(cell, dt.date):
        cell = cell - dt.date(1970, 1, 1)
    return float(seconds(cell // _MICROSECOND, 10**6))


def _times(cells: list[Any]) -> NDArray[Any]:
    return np.array(list(map(_seconds, cells)))


_CONVERTERS: dict[Kind, Callable[[list[Any]], NDArray[Any]]] = {
    Kind.NUMBERS: _numbers,
    Kind.BLANKS: _numbers,
    Kind.TEXT: lambda cells: np.array(list(map(_text, cells)), object),
    Kind.DATES: _times,
    Kind.TIMES: _times,
    Kind.DURATIONS: _times,
}
