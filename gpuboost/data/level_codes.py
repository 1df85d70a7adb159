"""Gives a categorical column, which holds the numbers of its levels, a bin for each level."""

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import MAX_CODES, MAX_LEVEL_CODES, Array
from gpuboost.formulas.levels import level_of
from gpuboost.model.sets import CodeLevels
from gpuboost.ops.groups import RowGroups


class LevelColumn:
    """``levels`` lists those that get a code. The others count as missing.

    Past what a byte holds, a level needs two rows, since one alone tells nothing about new rows.
    With ``keeps_all`` it does not.
    """

    def __init__(self, backend: Backend, values: Array, keeps_all: bool = False) -> None:
        xp, self.backend = backend.xp, backend
        values = backend.to_float64(values)
        self._numbers = backend.evaluate(level_of, xp.where(xp.isnan(values), 0.0, values + 1.0))
        self._size = backend.shard.merge(int(xp.max(self._numbers)), max) + 1
        counts = backend.to_host(RowGroups(backend, self._numbers, self._size).count())[1:]
        self.levels: NDArray[np.int64] = np.flatnonzero(counts)
        self.is_wide = len(self.levels) >= MAX_CODES
        if self.is_wide and not keeps_all:
            commonest = np.sort(np.argsort(-counts, stable=True)[: MAX_LEVEL_CODES - 1])
            self.levels = commonest[counts[commonest] > 1]

    def codes(self) -> Array:
        by_number = np.zeros(self._size, np.uint16)
        by_number[self.levels + 1] = np.arange(1, len(self.levels) + 1)
        return self.backend.from_host(by_number)[self._numbers]


def code_levels(n_features: int, levels: dict[int, NDArray[np.int64]]) -> CodeLevels | None:
    """From the levels behind the codes 1 and up of each categorical feature, in their order."""
    if not levels:
        return None
    sizes = np.zeros(n_features + 1, np.int64)
    sizes[1:][list(levels)] = [len(own) + 1 for own in levels.values()]
    return CodeLevels(sizes.cumsum(), np.concat([np.append(-1, own) for own in levels.values()]))
