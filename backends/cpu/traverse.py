"""A task walks a block of rows down each tree, all of them a level at a time."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.arrivals import arrive, start_scores
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.few_rows import FEW_ROWS, walk_few_rows
from gpuboost.backends.cpu.matrix import Matrix, matrix_of
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer
from gpuboost.backends.cpu.step import step_down
from gpuboost.backends.cpu.sweep import sweep
from gpuboost.backends.cpu.sweep_choice import plan_if_quicker
from gpuboost.backends.cpu.team import SCRATCH_WORDS, share
from gpuboost.backends.layout import LEAF_BITS, Array, Routes

# Small trees stay in cache beside a small block. A large one must meet many rows at a time.
MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 128, 2**15
# This many rows go all the way down together, so that their values stay in the nearest cache.
GROUP_ROWS = 512
# Rows that have reached their leaves are set aside after this many levels, and again and again.
FIRST_LEVELS, LATER_LEVELS = 12, 4
# Python sees Ctrl-C only between kernels, so one takes about this many steps down a tree.
STEPS_AT_ONCE = 2**28
NO_SCORES, NO_LEAVES = np.empty((0, 0)), np.empty((0, 0), np.int32)


def traverse(backend: CpuBackend, X: Array, routes: Routes) -> Array:
    raw = np.empty((len(routes.baseline), len(X)))
    _run(backend, X, routes, raw, NO_LEAVES)
    return raw


def find_leaves(backend: CpuBackend, X: Array, routes: Routes) -> Array:
    leaves = np.empty((len(routes.roots), len(X)), np.int32)
    _run(backend, X, routes, NO_SCORES, leaves)
    return leaves


def _run(backend: CpuBackend, X: Array, routes: Routes, raw: Array, leaves: Array) -> None:
    if len(X) <= FEW_ROWS:
        walk_few_rows(backend, X, routes, raw, leaves)
        return
    team, tree_size = backend.team, len(routes.links) // len(routes.roots)
    if plan := plan_if_quicker(backend, routes, X.shape):
        sweep(backend, X, routes, plan, raw, leaves)
        return
    block = max(MIN_BLOCK_ROWS, min(tree_size, MAX_BLOCK_ROWS))
    n_blocks = team.n_threads * -(-len(X) // (team.n_threads * block))
    block = max(MIN_BLOCK_ROWS, -(-len(X) // n_blocks))
    n_rounds = STEPS_AT_ONCE // (team.n_threads * block * (1 + int(routes.depths.sum())))
    step = team.n_threads * block * max(1, n_rounds)
    for first in range(0, len(X), step):
        span = first, min(first + step, len(X)), block
        _traverse(team.summon(), span, (team.scratch, matrix_of(X), tuple(routes), raw, leaves))


@kernel
def _traverse(board: Array, span: tuple[int, int, int], job: Any) -> None:
    share(board, -((span[0] - span[1]) // span[2]), _walk_block, (span, job))


@routine
def _walk_block(task: int, thread: int, span: tuple[int, int, int], job: Any) -> None:
    """Overwrites the block's part of ``raw`` or of ``leaves``, whichever is not empty."""
    scratch, X, routes, raw, leaves = job
    links, _, roots, depths, baseline, sets, set_roots, _ = routes
    first = span[0] + task * span[2]
    size, spare = min(span[2], span[1] - first), pointer(scratch, thread * SCRATCH_WORDS)
    start_scores(raw, baseline, first, size)
    for tree in range(len(roots)):
        root = pointer(links, 2 * roots[tree])
        for done in range(0, size, GROUP_ROWS):
            row, n_rows = first + done, min(GROUP_ROWS, size - done)
            if set_roots[tree] == set_roots[tree + 1]:
                _walk(X, row, n_rows, root, None, depths[tree], spare)
            else:
                _walk(X, row, n_rows, root, pointer(sets, set_roots[tree]), depths[tree], spare)
            arrive(spare, row, n_rows, tree, routes, raw, leaves)


@routine
def _walk(
    X: Matrix, first: int, size: int, root: Pointer, sets: Pointer, depth: int, leaves: Pointer
) -> None:
    """Overwrite ``leaves`` with each row's leaf, and use three times that memory after them.

    ``sets`` is None for a tree with none, which then compiles to a loop with no branch.
    """
    nodes, starts = pointer(leaves, size), pointer(leaves, 2 * size)
    rows = pointer(leaves, 3 * size)
    for at in range(size):
        starts[at] = X[0] + (first + at) * X[1]
        nodes[at] = step_down(X, starts[at], root, sets, 0)
    n_levels = min(depth, FIRST_LEVELS) - 1
    for at in range(size if depth > FIRST_LEVELS else 0):
        rows[at] = at
    while size:
        for _ in range(n_levels):
            for at in range(size):
                nodes[at] = step_down(X, starts[at], root, sets, nodes[at])
        if depth <= FIRST_LEVELS:
            for at in range(size):
                leaves[at] = root[2 * nodes[at]] - LEAF_BITS
            return
        n_left = 0
        for at in range(size):
            node, start, row = nodes[at], starts[at], rows[at]
            leaves[row] = root[2 * node] - LEAF_BITS
            nodes[n_left], starts[n_left], rows[n_left] = node, start, row
            n_left += root[2 * node] < LEAF_BITS
        size, n_levels = n_left, LATER_LEVELS
