"""What a fit remembers of its table, so that later tables are read the same way."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from gpuboost.data.columns import Kind


@dataclass(frozen=True, eq=False)
class KnownLevels:
    """A column's levels. The matrix holds each row's place among them."""

    values: tuple[str, ...] | NDArray[Any]

    def places(self) -> dict[Any, int]:
        """A dict matches by value: 1 finds 1.0, and integers of any size stay apart."""
        places = _PLACES.get(self)
        if places is None:
            values = self.values if isinstance(self.values, tuple) else self.values.tolist()
            places = _PLACES[self] = dict(zip(values, range(len(values)), strict=True))
        return places


# Kept outside, so that predicting changes nothing that is saved or pickled.
_PLACES: WeakKeyDictionary[KnownLevels, dict[Any, int]] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Schema:
    """Plain data. A recoded column that is not categorical is ordered, and is split as numbers."""

    names: tuple[str | int, ...] | None
    kinds: NDArray[np.uint8]  # each column's Kind
    is_categorical: NDArray[np.bool_]
    recoded: tuple[int, ...] = ()  # the columns that have levels
    levels: tuple[KnownLevels, ...] = ()  # of each of those

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def n_columns(self) -> int:
        return len(self.kinds)

    @cached_property
    def special_columns(self) -> tuple[int, ...]:
        """Those that need reading even in an array of floats."""
        return tuple(sorted({*self.recoded, *np.flatnonzero(self.kinds > Kind.BLANKS).tolist()}))

    @property
    def is_plain(self) -> bool:
        return not self.special_columns

    def levels_by_column(self) -> dict[int, KnownLevels]:
        return dict(zip(self.recoded, self.levels, strict=True))

    def select(self, columns: Sequence[int] | NDArray[Any]) -> Schema:
        """The schema of these columns, which may repeat. The levels are shared."""
        columns = np.asarray(columns)
        if np.array_equal(columns, np.arange(self.n_columns)):
            return self
        known = self.levels_by_column()
        recoded = tuple(np.flatnonzero(np.isin(columns, self.recoded)).tolist())
        return Schema(
            self.names and tuple(self.names[at] for at in columns),
            self.kinds[columns],
            self.is_categorical[columns],
            recoded,
            tuple(known[columns[at]] for at in recoded),
        )

    def numbers_levels_like(self, other: Schema) -> bool:
        """Whether a tree fitted under one can read a matrix made under the other."""
        return self is other or (
            self.recoded == other.recoded
            and np.array_equal(self.is_categorical, other.is_categorical)
            and all(
                ours.places() == theirs.places()
                for ours, theirs in zip(self.levels, other.levels, strict=True)
            )
        )

    def categories(self) -> list[NDArray[Any] | None]:
        """Each column's levels as a user would write them, or None."""
        found: list[NDArray[Any] | None] = [None] * self.n_columns
        for at, levels in self.levels_by_column().items():
            found[at] = as_given(Kind(self.kinds[at]), levels.values)
        return found


def as_given(kind: Kind, values: Any) -> NDArray[Any]:
    if kind < Kind.DATES:
        return np.array(values, object if kind == Kind.TEXT else None)
    ticks = np.round(np.asarray(values, np.float64) * 1e6).astype(np.int64)
    return ticks.view("M8[us]" if kind == Kind.DATES else "m8[us]")
