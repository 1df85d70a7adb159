"""A task walks a block of rows down each tree, all of them a level at a time."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.matrix import Matrix, item, matrix_of
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.team import SCRATCH_WORDS, share
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import LEAF_BITS, Array, Routes
from gpuboost.formulas import splitting

# Small trees stay in cache beside a small block. A large one must meet many rows at a time.
MIN_BLOCK_ROWS, MAX_BLOCK_ROWS = 128, 2**14
# Rows that have reached their leaves are set aside after this many levels, and again and again.
FIRST_LEVELS, LATER_LEVELS = 10, 3
# Python sees Ctrl-C only between kernels, so one takes about this many steps down a tree.
STEPS_AT_ONCE = 2**28

value_side = inline(splitting.value_side)


def traverse(backend: CpuBackend, X: Array, routes: Routes) -> Array:
    raw = np.empty((len(routes.baseline), len(X)))
    _run(backend, X, routes, raw, np.empty((0, 0), np.int32))
    return raw


def find_leaves(backend: CpuBackend, X: Array, routes: Routes) -> Array:
    leaves = np.empty((len(routes.roots), len(X)), np.int32)
    _run(backend, X, routes, np.empty((0, 0)), leaves)
    return leaves


def _run(backend: CpuBackend, X: Array, routes: Routes, raw: Array, leaves: Array) -> None:
    team, tree_size = backend.team, len(routes.links) // len(routes.roots)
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
    scratch, X, (links, values, roots, depths, baseline, width), raw, leaves = job
    first = span[0] + task * span[2]
    size, spare = min(span[2], span[1] - first), pointer(scratch, thread * SCRATCH_WORDS)
    for output in range(len(raw)):
        totals = pointer(raw, output * raw.shape[1] + first)
        for at in range(size):
            totals[at] = baseline[output]
    for tree in range(len(roots)):
        root = pointer(links, 2 * roots[tree])
        _walk(X, first, size, root, depths[tree], spare)
        if len(leaves):
            found = pointer(leaves, tree * leaves.shape[1] + first)
            for at in range(size):
                found[at] = root[2 * spare[at]] - LEAF_BITS
        for place in range(width if len(raw) else 0):
            totals = pointer(raw, (tree * width + place) % len(raw) * raw.shape[1] + first)
            own = pointer(values, (roots[tree] + tree) // 2 * width + place)
            for at in range(size):
                totals[at] += own[(root[2 * spare[at]] - LEAF_BITS) * width]


@routine
def _walk(X: Matrix, first: int, size: int, root: Pointer, depth: int, nodes: Pointer) -> None:
    """Overwrite ``nodes`` with each row's leaf, and use as much memory again after them."""
    for at in range(size):
        nodes[at] = 0
    for _ in range(min(depth, FIRST_LEVELS)):
        for at in range(size):
            nodes[at] = _step(X, first + at, root, nodes[at])
    if depth <= FIRST_LEVELS:
        return
    walking = pointer(nodes, size)  # a node << 32 | a row
    for at in range(size):
        walking[at] = nodes[at] << 32 | at
    while size:
        for _ in range(LATER_LEVELS - 1):
            for at in range(size):
                row = walking[at] & 0xFFFFFFFF
                walking[at] = _step(X, first + row, root, walking[at] >> 32) << 32 | row
        n_left = 0
        for at in range(size):
            node, row = walking[at] >> 32, walking[at] & 0xFFFFFFFF
            nodes[row] = following = _step(X, first + row, root, node)
            walking[n_left] = following << 32 | row
            n_left += root[2 * node] < LEAF_BITS
        size = n_left


@routine
def _step(X: Matrix, row: int, root: Pointer, node: int) -> Any:
    link, threshold = root[2 * node + 1], recast(root, np.float64)[2 * node]
    value = item(X, row, (link & 0xFFFFFFFF) >> 1)
    return (link >> 32) + value_side(value, threshold, link & 1)
