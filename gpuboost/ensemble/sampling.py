"""Rows drawn with replacement, the same on every device."""

import numpy as np

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import ROW_NUMBER, Array
from gpuboost.formulas.hashing import Purpose, derive, uniform_below
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.groups import running_sum


def member_seeds(seed: int, first: int, stop: int) -> Array:
    """The ``random_state`` of each of these members of an ensemble."""
    return HOST.evaluate(
        derive, HOST.evaluate(derive, seed, Purpose.MEMBER), np.arange(first, stop)
    )


class Bootstrap:
    """Each draw takes a row with a chance in proportion to ``weights``, which are below 2."""

    def __init__(self, backend: Backend, n_rows: int, n_draws: int, weights: Array | None) -> None:
        self.backend, self.n_rows, self.n_draws = backend, n_rows, n_draws
        self._ends, self._total = None, float(n_rows)
        if weights is not None:
            steps = backend.xp.ceil(weights * 2.0 ** (51 - n_rows.bit_length()))
            self._ends = running_sum(backend, backend.xp.astype(steps, backend.xp.int64))[1:]
            self._total = float(int(self._ends[-1]))

    def rows(self, seed: int) -> Array:
        """int64[n_draws]"""
        xp, key = self.backend.xp, int(HOST.evaluate(derive, seed, Purpose.BAG))
        drawn = self.backend.empty((1, self.n_draws), xp.int64)
        map_rows(self.backend, uniform_below, (key, ROW_NUMBER, self._total), (drawn,))
        if self._ends is None:
            return drawn[0, :]
        return xp.searchsorted(self._ends, drawn[0, :], side="right")

    def counts(self, seed: int) -> Array:
        """float64[n_rows]: how often each row is among ``rows``."""
        xp, rows = self.backend.xp, self.rows(seed)
        counts = xp.zeros(self.n_rows, dtype=xp.int64)
        self.backend.scatter_add(counts, rows, xp.ones_like(rows))
        return xp.astype(counts, xp.float64)
