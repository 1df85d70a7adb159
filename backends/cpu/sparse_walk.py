"""A task walks 64 rows of a sparse table down each tree together, as the bits of a word.

At a split, the rows that have no entry in its feature all go one way, in one step.
"""

from itertools import pairwise
from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from gpuboost.backends.cpu.arrivals import arrive
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.sets import is_set, side_in
from gpuboost.backends.cpu.sparse_spread import last_up_to
from gpuboost.backends.cpu.step import level_of, value_side
from gpuboost.backends.cpu.team import SCRATCH_WORDS, share
from gpuboost.backends.layout import LEAF_BITS, SET_BITS, Array, Routes
from gpuboost.backends.sparse import SparseTable

BLOCK_ROWS = 64
# Trees keep asking for the same features, so a block recalls the values of this many: first each
# one's number and the rows that are known, and then those rows' values.
N_RECALLED = 128
# The trees of one pass over the rows stay in cache. Python sees Ctrl-C only between kernels.
NODES_AT_ONCE, ROWS_AT_ONCE = 2**17, 2**14


def walk_sparse(
    backend: CpuBackend, X: SparseTable, routes: Routes, walk: Any, finds_leaves: bool
) -> Array:
    team, (n_rows, n_features), n_trees = backend.team, X.shape, len(routes.roots)
    X = X if X.has_sorted_indices else X.sorted_indices()
    table = tuple(map(np.ascontiguousarray, (X.indptr, X.indices, X.data)))
    leaves = np.empty((n_trees if finds_leaves else 0, n_rows), np.int32)
    raw = routes.baseline[: 0 if finds_leaves else None, None].repeat(n_rows, axis=1)
    job = team.scratch, np.zeros((team.n_threads, n_features), np.int64), table, raw, leaves
    firsts = np.flatnonzero(np.diff(routes.roots // NODES_AT_ONCE, prepend=-1)).tolist()
    for trees in pairwise([*firsts, n_trees]):
        for first in range(0, n_rows, team.n_threads * ROWS_AT_ONCE):
            rows = first, min(first + team.n_threads * ROWS_AT_ONCE, n_rows)
            _walk_sparse(team.summon(), rows, trees, tuple(routes), job)
    return leaves if finds_leaves else raw


@kernel
def _walk_sparse(
    board: Array, rows: tuple[int, int], trees: tuple[int, int], routes: Any, job: Any
) -> None:
    share(board, -((rows[0] - rows[1]) // BLOCK_ROWS), _walk_block, (rows, trees, routes, job))


@routine
def _walk_block(
    task: int, thread: int, rows: tuple[int, int], trees: tuple[int, int], routes: Any, job: Any
) -> None:
    """Adds to the block's part of ``raw``, or overwrites that of ``leaves``."""
    scratch, all_holders, (indptr, indices, data), raw, leaves = job
    links, _, roots, _, _, sets, set_roots, _ = routes
    first = rows[0] + task * BLOCK_ROWS
    size, found = min(BLOCK_ROWS, rows[1] - first), pointer(scratch, thread * SCRATCH_WORDS)
    # For each feature, the rows that have an entry. They are all 0 between blocks.
    holders = pointer(all_holders, thread * all_holders.shape[1])
    starts, features = pointer(indptr, first), pointer(indices, 0)
    for row in range(size):
        for at in range(starts[row], starts[row + 1]):
            holders[features[at]] |= 1 << row
    recalled = pointer(found, 6 * BLOCK_ROWS)
    for at in range(N_RECALLED):
        recalled[2 * at] = -1
    block = holders, starts, features, pointer(data, 0), recalled
    for tree in range(*trees):
        root, own_sets = pointer(links, 2 * roots[tree]), pointer(sets, set_roots[tree])
        _walk_tree(block, size, root, own_sets, found)
        arrive(found, first, size, tree, routes, raw, leaves)
    for at in range(starts[0], starts[size]):
        holders[features[at]] = 0


@routine
def _walk_tree(block: Any, size: int, root: Pointer, sets: Pointer, found: Pointer) -> None:
    """Overwrite ``found`` with each row's leaf, and use the memory after it.

    It lists each level's nodes and their rows, so that no node waits for another's loads.
    """
    holders = block[0]
    level, below = pointer(found, BLOCK_ROWS), pointer(found, 3 * BLOCK_ROWS + 2)
    level[0], level[1], n_words = 0, ~(-2 << size - 1), 2
    while n_words:
        n_below = 0
        for word in range(0, n_words, 2):
            split, rows = pointer(root, 2 * level[word]), level[word + 1]
            if split[0] >= LEAF_BITS:
                while rows:
                    found[trailing_zeros(rows)], rows = split[0] - LEAF_BITS, rows & rows - 1
                continue
            left, feature = split[1] >> 32, (split[1] & 0xFFFFFFFF) >> 1
            side, stored, others = _side_of(0.0, split, sets), rows & holders[feature], 0
            if stored:
                values = _values_of(block, feature, stored)
                while stored:
                    row, stored = trailing_zeros(stored), stored & stored - 1
                    others |= (_side_of(values[row], split, sets) ^ side) << row
            if others:
                below[n_below], below[n_below + 1], n_below = left + 1 - side, others, n_below + 2
            below[n_below], below[n_below + 1] = left + side, rows ^ others
            n_below += 2 * (rows != others)
        level, below, n_words = below, level, n_below


@routine
def _values_of(block: Any, feature: int, rows: int) -> Pointer:
    """By row, for at least these rows, which all have an entry."""
    _, starts, features, data, recalled = block
    at = feature & N_RECALLED - 1
    head, columns = pointer(recalled, 2 * at), pointer(recalled, 2 * N_RECALLED)
    values = recast(pointer(columns, at * BLOCK_ROWS), np.float64)
    known = head[1] if head[0] == feature else 0
    head[0], head[1], rows = feature, known | rows, rows & ~known
    while rows:
        row, rows = trailing_zeros(rows), rows & rows - 1
        begin, n_entries = np.int64(starts[row]), np.int64(starts[row + 1] - starts[row])
        values[row] = data[begin + last_up_to(pointer(features, begin), n_entries, feature)]
    return values


@routine
def _side_of(value: float, split: Pointer, sets: Pointer) -> Any:
    if is_set(split[0]):
        return side_in(pointer(sets, split[0] - SET_BITS), level_of(value), split[1] & 1)
    return value_side(value, recast(split, np.float64)[0], split[1] & 1)
