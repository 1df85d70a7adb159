"""The mean target and the size of each cell, as seen by rows whose own target is kept out."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.formulas.fixed_point import wide_bits

# A cell's mean is shrunk to the whole table's as if it had this many more rows.
PRIOR_ROWS = 5.0


class CellTargets:
    """Targets [any, N] and weights as integers, so that a sum holds no trace of other rows.

    Rows of weight 0 tell nothing. Those of one ``unit`` never see each other.
    """

    def __init__(
        self, targets: NDArray[np.float64], weights: NDArray[np.float64], units: NDArray[np.int64]
    ) -> None:
        self.units, self._is_used = units, weights > 0
        used, bits = targets[:, self._is_used], wide_bits(len(weights)) - 2
        centres = used.min(axis=1, keepdims=True) / 2 + used.max(axis=1, keepdims=True) / 2
        self._exponent = math.frexp(np.abs(used - centres).max())[1]
        scaled = np.ldexp(np.where(self._is_used, targets - centres, 0.0), -self._exponent)
        lines = np.vstack([weights, scaled * weights])
        self._steps = np.rint(np.ldexp(lines, bits)).astype(np.int64).T.copy()
        self._table: tuple[Any, Any] = None, None  # some turns, and the sums before each
        self._prior = PRIOR_ROWS * int(self._steps[:, 0].sum()) / np.count_nonzero(weights)

    def by_cell(self, cells: NDArray[np.intp]) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """For new rows: how far each cell's means lie from the table's, and its number of rows."""
        totals = np.zeros((cells.max() + 1, self._steps.shape[1]), np.int64)
        np.add.at(totals, cells, self._steps)
        means = self._excess(totals, totals.sum(axis=0, keepdims=True))
        return means, np.bincount(cells, self._is_used)[:, None].astype(np.float64)

    def means_before(
        self, cells: NDArray[np.intp], turns: NDArray[np.int64]
    ) -> NDArray[np.float64]:
        """The same means for each row, from the rows of earlier ``turns`` alone.

        Seeing all the others would give its target away, since a cell's total is fixed.
        """
        if self._table[0] is not turns:
            self._table = turns, self._sums_before(np.zeros_like(cells), turns)
        return self._excess(self._sums_before(cells, turns), self._table[1])

    def other_sizes(self, cells: NDArray[np.intp]) -> NDArray[np.float64]:
        """For each row, how many of other units its cell has."""
        own = np.unique(cells * len(cells) + self.units, return_inverse=True)[1]
        sizes = np.bincount(cells, self._is_used)[cells] - np.bincount(own, self._is_used)[own]
        return np.asarray(sizes[:, None], np.float64)

    def _sums_before(self, cells: NDArray[np.intp], turns: NDArray[np.int64]) -> NDArray[np.int64]:
        keys = cells * (turns.max() + 1) + turns
        order = np.argsort(keys)
        running = np.cumulative_sum(self._steps[order], axis=0, include_initial=True)
        sums = np.empty(self._steps.shape, np.int64)
        sums[order] = running[_run_starts(keys[order])] - running[_run_starts(cells[order])]
        return sums

    def _excess(self, own: NDArray[np.int64], table: NDArray[np.int64]) -> NDArray[np.float64]:
        expected = own[:, :1] * (table[:, 1:] / np.maximum(table[:, :1], 1))
        return np.ldexp((own[:, 1:] - expected) / (own[:, :1] + self._prior), self._exponent)


def _run_starts(ordered: NDArray[np.int64]) -> NDArray[np.int64]:
    is_first = np.append(True, ordered[1:] != ordered[:-1])
    return np.asarray(np.maximum.accumulate(np.arange(len(ordered)) * is_first))
