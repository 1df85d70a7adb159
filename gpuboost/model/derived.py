"""Columns that a model makes from the user's: parts of timestamps, and values looked up by cell."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.sparse import SparseTable
from gpuboost.formulas.calendar import PARTS

MAX_CELLS = 2**53  # of a lookup


class Part(NamedTuple):
    column: int
    name: str  # one of calendar.PARTS


@dataclass(frozen=True, eq=False)
class Key:
    """A column's code is 0 if it is missing, and else 1 plus the number of edges below it."""

    column: int  # one of the user's, or a Part
    edges: NDArray[np.float64]

    @property
    def n_codes(self) -> int:
        return len(self.edges) + 2

    def codes(self, backend: Backend, values: Array) -> Array:
        xp = backend.xp
        below = xp.astype(xp.searchsorted(backend.from_host(self.edges), values), xp.int64)
        return xp.where(xp.isnan(values), 0, below + 1)


class Lookup(NamedTuple):
    """A row's cell has its keys' codes as digits, the first key's the highest."""

    keys: tuple[Key, ...]
    cells: NDArray[np.int64]  # those of the training rows, rising. Any other gets zeros.
    values: NDArray[np.float64]  # [cells, any]: the excess of each target's mean, and last the rows

    @property
    def n_means(self) -> int:
        return int(self.values.shape[1]) - 1

    def columns(self, backend: Backend, column: Callable[[int], Array]) -> Array:
        xp, known = backend.xp, backend.from_host(self.cells)
        cells = cells_of(self.keys, [key.codes(backend, column(key.column)) for key in self.keys])
        places = xp.searchsorted(known[:-1], cells)
        found = xp.take(backend.from_host(self.values), places, axis=0)
        return xp.where((known[places] == cells)[:, None], found, 0.0)


def cells_of(keys: Sequence[Key], codes: Sequence[Array]) -> Array:
    cells = codes[0]
    for key, own in zip(keys[1:], codes[1:], strict=True):
        cells = cells * key.n_codes + own
    return cells


class Derived(NamedTuple):
    """The trees' matrix has the user's columns, then the parts, then the lookups' columns."""

    n_sources: int
    parts: tuple[Part, ...] = ()
    lookups: tuple[Lookup, ...] = ()

    @property
    def sources(self) -> list[tuple[int, ...]]:
        """For each column of the matrix, the user's columns that it is made from."""
        own = [*range(self.n_sources), *(part.column for part in self.parts)]
        sources: list[tuple[int, ...]] = [(column,) for column in own]
        for lookup in self.lookups:
            columns = tuple(dict.fromkeys(own[key.column] for key in lookup.keys))
            sources += [columns] * lookup.values.shape[1]
        return sources

    def matrix(self, backend: Backend, X: Array) -> Array:
        """From the user's matrix, on the backend's device."""
        if not self.parts and not self.lookups:
            return X
        xp = backend.xp

        def column(at: int) -> Array:
            if at >= self.n_sources:
                source, name = self.parts[at - self.n_sources]
                return backend.evaluate(PARTS[name], column(source))
            is_sparse = isinstance(X, SparseTable)
            own = backend.from_host(X.get()[:, [at]].toarray()[:, 0]) if is_sparse else X[:, at]
            return backend.to_float64(own)

        more = [column(self.n_sources + at)[:, None] for at in range(len(self.parts))]
        more += [lookup.columns(backend, column) for lookup in self.lookups]
        if isinstance(X, SparseTable):
            return SparseTable.of(sparse.hstack([X.get(), *map(backend.to_host, more)], "csr"))
        return xp.concat([backend.to_float64(X), *more], axis=1)
