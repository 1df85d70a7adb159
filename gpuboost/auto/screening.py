"""Finds columns, and combinations of them, whose cells hold what the trees have missed."""

import math
from collections.abc import Collection, Mapping

import numpy as np
from numpy.typing import NDArray

from gpuboost.auto.target_statistics import PRIOR_ROWS
from gpuboost.model.derived import MAX_CELLS, Key, cells_of

# In standard deviations of chance. Each further column of a combination must add one.
MIN_EVIDENCE = 3.5
MAX_COMBINED = 4
N_EXTENDED = 3  # of the best combinations of each size
# Rows times outputs, over all the combinations of one size that are tried.
MAX_WORK = 2**25
MAX_TRIALS = 600

Keys = tuple[Key, ...]


def screen(
    codes: Mapping[Key, NDArray[np.int64]],
    residuals: NDArray[np.float64],
    n_wanted: int,
    categories: Collection[int],
    combines: bool,
) -> list[Keys]:
    """The best of the combinations that pass. ``residuals`` [any, N] are out of fold.

    ``codes`` lists the likeliest columns first.
    """
    residuals = residuals / (np.abs(residuals).max() or 1.0)
    centred = [line - math.fsum(line) / len(line) for line in residuals]
    evidence: dict[Keys, float] = {}
    n_trials = min(MAX_TRIALS, max(MAX_WORK // residuals.size, len(codes)))

    def best_of(combinations: list[Keys]) -> list[Keys]:
        distinct = list({frozenset(keys): keys for keys in combinations}.values())[:n_trials]
        for keys in distinct:
            cells = cells_of(keys, [codes[key] for key in keys])
            evidence[keys] = _evidence(cells, centred) - max(len(keys) - 2, 0)
        return sorted(distinct, key=lambda keys: -evidence[keys])

    singles = best_of([(key,) for key in codes])
    stems = [
        keys for keys in singles if keys[0].column in categories or evidence[keys] > MIN_EVIDENCE
    ]
    for _ in range(1, MAX_COMBINED if combines else 1):
        longer = [(*stem, key) for key in codes for stem in stems if _extends(stem, key)]
        stems = [keys for keys in best_of(longer)[:N_EXTENDED] if evidence[keys] > MIN_EVIDENCE]
    best: dict[frozenset[int], Keys] = {}  # a number may have two keys
    for keys in sorted(evidence, key=lambda keys: -evidence[keys]):
        if evidence[keys] > MIN_EVIDENCE:
            best.setdefault(frozenset(key.column for key in keys), keys)
    return list(best.values())[:n_wanted]


def _extends(stem: Keys, key: Key) -> bool:
    fits = math.prod(each.n_codes for each in (*stem, key)) < MAX_CELLS
    return fits and all(key.column != each.column for each in stem)


def _evidence(cells: NDArray[np.int64], residuals: list[NDArray[np.float64]]) -> float:
    """How far rows of one cell agree with each other, in standard deviations of chance."""
    if cells.max() > 4 * len(cells):
        cells = np.unique(cells, return_inverse=True)[1]
    sizes, total = np.bincount(cells), 0.0
    (shared,) = np.nonzero(sizes > 1)
    weights = 1 / (sizes[shared] + PRIOR_ROWS)
    for line in residuals:
        square = line * line
        sums, squares, fourths = (
            np.bincount(cells, each)[shared] for each in (line, square, square * square)
        )
        variance = 2 * _sum(weights * weights * (squares * squares - fourths))
        total += (
            _sum(weights * (sums * sums - squares)) / math.sqrt(variance) if variance > 0 else 0
        )
    return total / math.sqrt(len(residuals))


def _sum(values: NDArray[np.float64]) -> float:
    """From the first to the last, so that every machine rounds alike."""
    return float(np.cumulative_sum(values, include_initial=True)[-1])
