"""Turns small trees into tests on lines of bytes. See sweep.py."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.layout import LEAF_BITS, MAX_CODES, SET_BITS, Array, Routes, is_set
from gpuboost.formulas.levels import BLOCK_BITS

# Bytes are compared with their signs, which every CPU can do in one step.
LOWEST_BYTE, HIGHEST_BYTE = -128, 127
SETS_PER_BYTE = 7
MAX_LEAVES = 256
# These bound the memory of a thread's lines, and of the sides of levels.
MAX_LINES, MAX_SIDE_BYTES = 2**14, 2**24


class Plan(NamedTuple):
    """Each threshold column makes two lines: missing values lowest, and then highest."""

    # int32[splits, 5], parents first: a line, a mask, and a cut. A row whose masked byte is above
    # the cut, and whose leaf so far is the fourth, takes the fifth. Those bytes fill their
    # words, which spread faster.
    tests: Array
    starts: Array  # int64[trees + 1], in ``tests``
    first_leaves: Array  # int64[trees]: where a row ends if it always goes left
    columns: Array  # int64[columns, 2]: a feature, and how many thresholds
    edges: Array  # float64[columns, MAX_CODES]: those thresholds in order, from place 1
    # int64[features with sets, 5]: a feature, its first line, how many lines, the first level that
    # is in no set, and its start in ``sides``.
    set_columns: Array
    set_splits: Array  # int64[set lines, SETS_PER_BYTE, 2]: a set's start, and missing_left
    sides: Array  # int8: for each line, a byte for each level. ``fill_sides`` writes it.

    @property
    def n_lines(self) -> int:
        return 2 * len(self.columns) + len(self.set_splits)


def plan_of(routes: Routes) -> Plan | None:
    """For trees of up to MAX_LEAVES. None if it would take too much memory."""
    sizes = routes.sizes
    (bits, links), (splits,) = routes.links.T, (routes.links[:, 0] < LEAF_BITS).nonzero()
    left = leftmost = routes.roots.repeat(sizes) + (links >> 32)
    for _ in range(int(routes.depths.max()).bit_length()):
        leftmost = leftmost[leftmost]
    first_leaves = bits[leftmost] - LEAF_BITS
    tests = np.empty((len(splits), 5), np.int32)
    tests[:, 3], tests[:, 4] = first_leaves[splits], first_leaves[left[splits] + 1]
    bits, feature, missing_left = bits[splits], (links[splits] & 0xFFFFFFFF) >> 1, links[splits] & 1

    (on_sets,), (on_values,) = is_set(bits).nonzero(), (~is_set(bits)).nonzero()
    thresholds = bits[on_values].view(np.float64)
    column, cut, columns = _ranks(feature[on_values], thresholds)
    tests[on_values, 0] = 2 * column + 1 - missing_left[on_values]
    tests[on_values, 1], tests[on_values, 2] = -1, cut + LOWEST_BYTE

    set_starts = (routes.set_roots[:-1].repeat(sizes // 2) + bits - SET_BITS)[on_sets]
    place, set_columns, n_bytes = _set_places(routes.sets, feature[on_sets], set_starts)
    line, bit = np.divmod(place, SETS_PER_BYTE)
    tests[on_sets, 0], tests[on_sets, 1], tests[on_sets, 2] = 2 * len(columns) + line, 1 << bit, 0

    tests[:, 1:] = tests[:, 1:].astype(np.uint8).repeat(4, axis=1).view(np.int32)

    n_set_lines = set_columns[:, 2].sum()
    if 2 * len(columns) + n_set_lines > MAX_LINES or n_bytes > MAX_SIDE_BYTES:
        return None
    edges = np.full((len(columns), MAX_CODES), np.inf)
    edges[column, cut + 1] = thresholds
    set_splits = np.zeros((n_set_lines, SETS_PER_BYTE, 2), np.int64)  # no test reads a spare bit
    set_splits[line, bit, 0], set_splits[line, bit, 1] = set_starts, missing_left[on_sets]
    starts = np.cumulative_sum(sizes // 2, include_initial=True)
    sides = np.empty(n_bytes, np.int8)
    by_tree = starts, first_leaves[routes.roots]
    return Plan(tests, *by_tree, columns, edges, set_columns, set_splits, sides)


def _ranks(feature: Array, thresholds: Array) -> tuple[Array, Array, Array]:
    """Each split's column and its rank there, and ``Plan.columns``."""
    values, value = np.unique(thresholds, return_inverse=True)
    pairs, pair = np.unique(feature * len(values) + value, return_inverse=True)
    owners = pairs // max(1, len(values))
    rank = (np.arange(len(pairs)) - owners.searchsorted(owners)) % (MAX_CODES - 1)
    (firsts,) = (rank == 0).nonzero()
    columns = np.stack([owners[firsts], np.diff(firsts, append=len(pairs))], axis=1)
    return (rank == 0).cumsum()[pair] - 1, rank[pair], columns


def _set_places(sets: Array, feature: Array, set_starts: Array) -> tuple[Array, Array, int]:
    """Each split's bit, counted over all the lines; ``Plan.set_columns``; and the sides' size."""
    features, column, counts = np.unique(feature, return_inverse=True, return_counts=True)
    n_lines, n_levels = -(-counts // SETS_PER_BYTE), np.zeros_like(counts)
    np.maximum.at(n_levels, column, (sets[set_starts + sets[set_starts]] >> 32) + 1 << BLOCK_BITS)
    first_lines, n_bytes = n_lines.cumsum() - n_lines, n_lines * (n_levels + 2**BLOCK_BITS)
    place = np.empty_like(column)
    place[column.argsort()] = np.arange(len(column))
    place += (SETS_PER_BYTE * first_lines - (counts.cumsum() - counts))[column]
    fields = features, first_lines, n_lines, n_levels, n_bytes.cumsum() - n_bytes
    return place, np.stack(fields, axis=1), int(n_bytes.sum())
