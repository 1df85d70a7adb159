"""One column of a user's table, in a form that does not depend on what held it."""

from collections.abc import Callable, Collection
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Looking at this many rows first settles most questions about a whole column.
HEAD = 256
_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9, "ps": 10**12, "fs": 10**15, "as": 10**18}


class TableError(ValueError, TypeError):
    """A ValueError like all bad input, and the TypeError that scikit-learn's users expect."""


class Kind(IntEnum):
    """What a column holds. Saved models store these numbers."""

    NUMBERS = 0
    BLANKS = 1  # nothing but missing values, which fits any other kind
    TEXT = 2
    DATES = 3  # seconds since 1970 began in UTC
    TIMES = 4  # seconds since midnight
    DURATIONS = 5  # seconds


class Column(NamedTuple):
    """Row ``i`` holds ``values[i]``, or ``values[codes[i]]`` if there are codes.

    With codes, an entry that no row uses is marked as missing, unless the column is ordered.
    """

    kind: Kind
    values: NDArray[Any]  # numbers, in which NaN is missing, or str objects
    masked: NDArray[np.bool_] | None = None  # further values that are missing
    codes: NDArray[Any] | None = None
    is_category: bool = False  # by its type
    is_ordered: bool = False
    # If the values are rounded, this lists the distinct ones that are present, as they were.
    unrounded: Callable[[], Collection[Any]] | None = None
    is_boolean: bool = False  # by its type, even if the values are 0 and 1

    def by_row(self, by_value: NDArray[Any]) -> NDArray[Any]:
        return by_value if self.codes is None else by_value.take(self.codes)

    def missing_values(self) -> NDArray[np.bool_]:
        missing = np.zeros(len(self.values), bool) if self.masked is None else self.masked
        return missing | np.isnan(self.values) if self.values.dtype.kind == "f" else missing

    def is_blank(self) -> bool:
        if self.codes is not None:
            missing = self.missing_values()
            return bool(missing[self.codes[:HEAD]].all() and missing[self.codes].all())
        head = Column(self.kind, self.values[:1], None if self.masked is None else self.masked[:1])
        return bool(head.missing_values().all() and self.missing_values().all())

    def numbers(self) -> NDArray[Any]:
        """Each row's number, or NaN."""
        if self.masked is None:
            return self.by_row(self.values)
        return self.by_row(np.where(self.masked, np.nan, self.values))


def dictionary_column(
    codes: NDArray[Any],
    n_entries: int,
    read_entries: Callable[[NDArray[np.intp]], Column],
    is_ordered: bool = False,
) -> Column:
    """A column of categories, whose rows are places in a dictionary, or -1 where missing.

    Only the entries in use are read, so a few rows cost little however long the dictionary is.
    """
    codes = codes.astype(np.intp, copy=False)
    if is_ordered:
        places = wanted = np.arange(n_entries)
    elif len(codes) < n_entries:
        rows = np.flatnonzero(codes >= 0)
        wanted, places, n_entries = codes[rows], rows, len(codes)
        codes = np.arange(n_entries)
    else:
        is_used = np.zeros(n_entries + 1, bool)
        is_used[codes] = True
        places = wanted = np.flatnonzero(is_used[:-1])
    entries = read_entries(wanted)
    values, masked = np.zeros(n_entries + 1, entries.values.dtype), np.ones(n_entries + 1, bool)
    values[places] = entries.by_row(entries.values)
    masked[places] = entries.by_row(entries.missing_values())
    return Column(
        entries.kind, values, masked, codes, True, is_ordered, entries.unrounded, entries.is_boolean
    )


def with_codes(column: Column) -> Column:
    """Numbers as a dictionary of their distinct values, so that few need looking up."""
    if column.codes is not None or column.kind == Kind.TEXT or len(column.values) <= HEAD:
        return column
    is_present = ~column.missing_values()
    present, codes = column.values[is_present], np.full(len(is_present), -1)
    low, high = (present.min().item(), present.max().item()) if len(present) else (0, np.inf)
    is_narrow = max(-low, high) < 2**53 and high - low < len(present)
    if is_narrow and ((whole := present.astype(np.int64)) == present).all():  # spares a sort
        distinct, codes[is_present] = np.arange(int(low), int(high) + 1), whole - int(low)
    else:
        distinct, codes[is_present] = np.unique(present, return_inverse=True)
    return dictionary_column(codes, len(distinct), lambda at: Column(column.kind, distinct[at]))


def seconds(ticks: Any, per_second: int) -> Any:
    """Whole seconds and the rest are rounded apart, so the unit cannot change the result."""
    whole, rest = divmod(ticks, per_second)
    return whole + rest / per_second


def time_column(values: NDArray[Any]) -> Column:
    """From datetime64 or timedelta64 of any unit."""
    unit = np.datetime_data(values.dtype)[0]
    unit = unit if unit in _PER_SECOND else "s"
    ticks = values.astype(f"{values.dtype.kind}8[{unit}]", copy=False).view(np.int64)
    floats = seconds(ticks, _PER_SECOND.get(unit, 1))
    floats[np.isnat(values)] = np.nan
    kind = Kind.DATES if values.dtype.kind == "M" else Kind.DURATIONS
    return Column(kind, floats, unrounded=lambda: np.unique(ticks[~np.isnat(values)]))
