"""Chooses a fit's derived columns, and gives the training rows their values."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.auto.folds import Folds
from gpuboost.auto.screening import Keys, screen
from gpuboost.auto.target_statistics import CellTargets
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.data.columns import Kind
from gpuboost.data.schema import Schema
from gpuboost.formulas.calendar import PARTS
from gpuboost.model.derived import Derived, Key, Lookup, Part, cells_of

# A number is combined with others by this many ranges, or by each of its values if they repeat.
N_RANGES = 8
MAX_SCREENED_COLUMNS = 40
MAX_SCREENED_ROWS = 100_000


class Freedom(NamedTuple):
    """What the user's constraints leave open."""

    is_free: NDArray[np.bool_]  # by column: whether anything may be derived from it
    combines: bool


class Deriver:
    """``targets`` [any, N] and ``weights`` are host arrays; the validation rows' are not read."""

    def __init__(
        self,
        backend: Backend,
        X: Array,
        schema: Schema,
        freedom: Freedom,
        folds: Folds,
        targets: NDArray[np.float64],
        weights: NDArray[np.float64],
    ) -> None:
        self.backend, self.schema, self.freedom, self.folds = backend, schema, freedom, folds
        teaches = np.arange(len(weights)) < folds.n_training
        self._targets = CellTargets(targets, weights * teaches, folds.units)
        dates = np.flatnonzero((schema.kinds == Kind.DATES) & freedom.is_free).tolist()
        parts = [Part(at, name) for at in dates if at not in schema.recoded for name in PARTS]
        self.derived = Derived(schema.n_columns, tuple(p for p in parts if self._varies(X, p)))
        self._X, self._cells = self.derived.matrix(backend, X), list[NDArray[np.intp]]()

    def matrix(self, seed: int) -> Array:
        """The trees' matrix. A row's statistics come from the rows before it in a random order."""
        if not self._cells:
            return self._X
        backend, turns, columns = self.backend, self.folds.turns(seed), []
        for cells in self._cells:
            columns += [self._targets.means_before(cells, turns), self._targets.other_sizes(cells)]
        more = backend.from_host(np.hstack(columns))
        return backend.xp.concat([backend.to_float64(self._X), more], axis=1)

    def add_screened(
        self, residuals: NDArray[np.float64], gains: NDArray[np.float64], n_keys: int
    ) -> None:
        """``residuals`` are those of the held rows, and ``gains`` those of the matrix's columns."""
        rows, sources = self.folds.held_rows, self.derived.sources
        step = -(-len(rows) // MAX_SCREENED_ROWS)
        ranked = np.argsort(-gains, stable=True).tolist()
        columns = [at for at in ranked if self.freedom.is_free[sources[at][0]]]
        keys = [key for at in columns[:MAX_SCREENED_COLUMNS] for key in self._keys_of(at)]
        codes = {key: self._codes(key)[rows[::step]] for key in keys}
        rules = (
            n_keys,
            set(np.flatnonzero(self.schema.is_categorical).tolist()),
            self.freedom.combines,
        )
        self._add(screen(codes, residuals[:, ::step], *rules))

    def _add(self, combinations: Sequence[Keys]) -> None:
        lookups = []
        for keys in combinations:
            cells = cells_of(keys, [*map(self._codes, keys)])
            known, numbers = np.unique(cells, return_inverse=True)
            means, sizes = self._targets.by_cell(numbers)
            is_taught = sizes[:, 0] > 0
            lookups.append(Lookup(keys, known[is_taught], np.hstack([means, sizes])[is_taught]))
            self._cells.append(numbers)
        self.derived = self.derived._replace(lookups=(*self.derived.lookups, *lookups))

    def _keys_of(self, column: int) -> list[Key]:
        if column < self.schema.n_columns and self.schema.is_categorical[column]:
            n_levels = len(self.schema.levels_by_column()[column].values)
            return [Key(column, np.arange(n_levels - 1, dtype=np.float64))]
        own = self.backend.to_float64(self._X[: self.folds.n_training, column])
        values = np.sort(self.backend.to_host(own)) + 0.0
        values = values[~np.isnan(values)]
        distinct = np.unique(values)
        if len(distinct) <= N_RANGES:
            return [Key(column, distinct[:-1])] if len(distinct) > 1 else []
        ranges = Key(column, np.unique(values[np.arange(1, N_RANGES) * len(values) // N_RANGES]))
        return [Key(column, distinct[:-1]), ranges][2 * len(distinct) > len(values) :]

    def _codes(self, key: Key) -> NDArray[np.int64]:
        backend = self.backend
        return backend.to_host(key.codes(backend, backend.to_float64(self._X[:, key.column])))

    def _varies(self, X: Array, part: Part) -> bool:
        seconds = self.backend.to_float64(X[: self.folds.n_training, part.column])
        values = self.backend.to_host(self.backend.evaluate(PARTS[part.name], seconds))
        return bool(np.fmin.reduce(values) < np.fmax.reduce(values))
