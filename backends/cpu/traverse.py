"""A task walks a block of rows down each tree, all of them a level at a time."""

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.matrix import Matrix, item, matrix_of
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.team import SCRATCH_WORDS, share
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import Array, Routes
from gpuboost.formulas import splitting

BLOCK_ROWS = 128
# Python sees Ctrl-C only between kernels, so one takes about this many steps down a tree.
STEPS_AT_ONCE = 2**28

value_side = inline(splitting.value_side)


def traverse(backend: CpuBackend, X: Array, routes: Routes) -> Array:
    team, raw = backend.team, np.empty((len(routes.baseline), len(X)))
    step = max(team.n_threads * BLOCK_ROWS, STEPS_AT_ONCE // (1 + int(routes.depths.sum())))
    for first in range(0, len(X), step):
        span = first, min(first + step, len(X))
        _traverse(team.summon(), team.scratch, matrix_of(X), span, tuple(routes), raw)
    return raw


@kernel
def _traverse(
    board: Array, scratch: Array, X: Matrix, span: tuple[int, int], routes: Routes, raw: Array
) -> None:
    share(board, -((span[0] - span[1]) // BLOCK_ROWS), _walk_block, (scratch, X, span, routes, raw))


@routine
def _walk_block(
    task: int,
    thread: int,
    scratch: Array,
    X: Matrix,
    span: tuple[int, int],
    routes: Routes,
    raw: Array,
) -> None:
    all_links, all_values, roots, depths, baseline = routes
    links, thresholds = pointer(all_links, 1), recast(all_links, np.float64)
    values, nodes = pointer(all_values, 0), pointer(scratch, thread * SCRATCH_WORDS)
    first = span[0] + task * BLOCK_ROWS
    size = min(BLOCK_ROWS, span[1] - first)
    for output in range(len(baseline)):
        totals = pointer(raw, output * raw.shape[1] + first)
        for at in range(size):
            totals[at] = baseline[output]
        for tree in range(output, len(roots), len(baseline)):
            for at in range(size):
                nodes[at] = roots[tree]
            for _ in range(depths[tree]):
                for at in range(size):
                    node = nodes[at]
                    link = links[2 * node]
                    value = item(X, first + at, (link & 0xFFFFFFFF) >> 1)
                    nodes[at] = (link >> 32) + value_side(value, thresholds[2 * node], link & 1)
            for at in range(size):
                totals[at] += values[nodes[at]]
