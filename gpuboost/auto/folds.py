"""Which rows each booster holds out, and the order in which rows see each other's targets."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.host import HOST
from gpuboost.formulas.hashing import Purpose, derive

NEVER_HELD = -1


class Folds(NamedTuple):
    of_row: NDArray[np.int64]  # the booster that holds each row out, or NEVER_HELD
    size: int
    units: NDArray[np.int64]  # by row, from 0: rows of one unit are never parted
    n_training: int  # any later rows are the user's validation rows, which teach nothing

    @property
    def held_rows(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.of_row != NEVER_HELD)

    def turns(self, seed: int) -> NDArray[np.int64]:
        """The units in a random order, and then all the validation rows."""
        places = _shuffled(int(self.units.max()) + 1, seed, Purpose.ORDER).argsort()
        turns = places[self.units]
        turns[self.n_training :] = len(places)
        return np.asarray(turns)


def deal_folds(
    units: NDArray[np.int64], strata: NDArray[np.int64], n_folds: int, n_boosters: int, seed: int
) -> Folds:
    """Alike in size and in their shares of each stratum. The first ``n_boosters`` are held."""
    _, firsts, sizes = np.unique(units, return_index=True, return_counts=True)
    order = _shuffled(len(sizes), seed, Purpose.VALIDATION)
    order = order[np.lexsort((strata[firsts][order], np.frexp(sizes)[1][order]))]
    n_folds = min(n_folds, len(sizes))
    of_unit = order.argsort() % n_folds
    n_boosters = min(n_boosters, n_folds)
    of_unit[of_unit >= n_boosters] = NEVER_HELD
    return Folds(of_unit[units], n_boosters, units, len(units))


def validated(units: NDArray[np.int64], n_validation: int) -> Folds:
    """One booster, judged by rows that follow these."""
    of_row = np.repeat([NEVER_HELD, 0], [len(units), n_validation])
    return Folds(of_row, 1, np.append(units, np.full(n_validation, units.max() + 1)), len(units))


def _shuffled(size: int, seed: int, purpose: Purpose) -> NDArray[np.intp]:
    keys = HOST.evaluate(derive, HOST.evaluate(derive, seed, purpose), np.arange(size))
    return np.argsort(keys, stable=True)
