"""Puts a block of rows to every split of small trees, a byte a row, in vector registers.

Each value first becomes its rank among its feature's thresholds, or a bit for each set of levels.
A row starts at its tree's leftmost leaf. At a split whose leftmost leaf it has, going right gives
it that of the right child. No load depends on another, so this beats a walk that tests far less.
"""

from typing import Any

import numpy as np
from numba import types

from gpuboost.backends.cpu import lanes
from gpuboost.backends.cpu.arrivals import arrive, start_scores
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import inlined, intrinsic, kernel, routine
from gpuboost.backends.cpu.encode import count_edges_below
from gpuboost.backends.cpu.matrix import Matrix, item, matrix_of
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import INT64, pointer, recast
from gpuboost.backends.cpu.sets import set_side, word_for
from gpuboost.backends.cpu.step import level_of
from gpuboost.backends.cpu.sweep_plan import HIGHEST_BYTE, LOWEST_BYTE, SETS_PER_BYTE, Plan
from gpuboost.backends.cpu.team import SCRATCH_WORDS, share
from gpuboost.backends.cpu.translate import Emitter
from gpuboost.backends.layout import MAX_CODES, Array, Routes
from gpuboost.formulas.levels import BLOCK_BITS

BLOCK_ROWS = 256
# Python sees Ctrl-C only between kernels, so a thread does about this many tests in one.
TESTS_AT_ONCE = 2**33
# With more rows at once, their leaves would not stay in AVX2's registers.
N_LANES = 128
_WIDTH = (0,) * N_LANES


def sweep(
    backend: CpuBackend, X: Array, routes: Routes, plan: Plan, raw: Array, leaves: Array
) -> None:
    team = backend.team
    lines = backend.empty((team.n_threads, plan.n_lines, BLOCK_ROWS), np.int8)
    job = team.scratch, lines, matrix_of(X), tuple(routes), tuple(plan), raw, leaves
    n_tests = len(plan.tests) + 50 * (plan.n_lines + len(routes.roots) * routes.width)
    step = team.n_threads * BLOCK_ROWS * max(1, TESTS_AT_ONCE // (BLOCK_ROWS * n_tests))
    for first in range(0, len(X), step):
        _sweep(team.summon(), (first, min(first + step, len(X))), job)


def fill_sides(backend: CpuBackend, routes: Routes, plan: Plan) -> None:
    if len(plan.sides):
        given = routes.sets, plan.set_columns, plan.set_splits, plan.sides
        _fill_sides(backend.team.summon(), *given)


@kernel
def _fill_sides(board: Array, sets: Array, columns: Array, splits: Array, sides: Array) -> None:
    share(board, len(splits), _fill_line, (sets, columns, splits, sides))


@routine
def _fill_line(
    line: int, thread: int, sets: Array, columns: Array, splits: Array, sides: Array
) -> None:
    column = len(columns) - 1
    while columns[column, 1] > line:
        column -= 1
    n_levels = columns[column, 3] + 2**BLOCK_BITS
    own = pointer(sides, columns[column, 4] + (line - columns[column, 1]) * n_levels)
    for level in range(n_levels):
        own[level] = 0
    for bit in range(SETS_PER_BYTE):
        words, missing_left = pointer(sets, splits[line, bit, 0]), splits[line, bit, 1]
        for first in range(0, n_levels, 2**BLOCK_BITS):
            word = word_for(words, first)
            for at in range(2**BLOCK_BITS):
                own[first + at] |= set_side(word, first + at, missing_left) << bit


@kernel
def _sweep(board: Array, span: tuple[int, int], job: Any) -> None:
    share(board, -((span[0] - span[1]) // BLOCK_ROWS), _sweep_block, (span, job))


@routine
def _sweep_block(task: int, thread: int, span: tuple[int, int], job: Any) -> None:
    scratch, all_lines, X, routes, plan, raw, leaves = job
    tests, starts, first_leaves, columns, edges, set_columns, _, sides = plan
    _, _, _, _, baseline, _, set_roots, _ = routes
    first = span[0] + task * BLOCK_ROWS
    size, spare = min(BLOCK_ROWS, span[1] - first), pointer(scratch, thread * SCRATCH_WORDS)
    lines = pointer(all_lines, thread * all_lines.shape[1] * BLOCK_ROWS)
    _rank(X, first, size, columns, edges, spare, lines)
    _look_up(X, first, size, set_columns, sides, spare, pointer(lines, 2 * len(edges) * BLOCK_ROWS))
    start_scores(raw, baseline, first, size)
    reached = recast(spare, np.uint8)
    for tree in range(len(first_leaves)):
        own, n_tests = pointer(tests, 5 * starts[tree]), starts[tree + 1] - starts[tree]
        if set_roots[tree] == set_roots[tree + 1]:
            _test_rows(lines, size, own, n_tests, None, first_leaves[tree], reached)
        else:
            _test_rows(lines, size, own, n_tests, True, first_leaves[tree], reached)
        arrive(reached, first, size, tree, routes, raw, leaves)


@inlined
def _test_rows(
    lines: Pointer, size: int, tests: Pointer, n_tests: int, masks: Any, start: int, out: Pointer
) -> None:
    """``masks`` is None for a tree with no sets, which saves a step in five."""
    for part in range(-(-size // N_LANES)):
        leaf = lanes.spread(np.uint8(start), _WIDTH)
        for at in range(n_tests):
            test = pointer(tests, 5 * at)
            line = lanes.load(pointer(lines, test[0] * BLOCK_ROWS), part, _WIDTH)
            leaf = _tested(leaf, line, test, masks)
        lanes.store(out, part, leaf)


@routine
def _rank(
    X: Matrix, first: int, size: int, columns: Array, edges: Array, spare: Pointer, lines: Pointer
) -> None:
    values = recast(pointer(spare, BLOCK_ROWS), np.float64)
    for column in range(len(columns)):
        feature, line = columns[column, 0], pointer(lines, 2 * column * BLOCK_ROWS)
        for at in range(size):
            values[at] = item(X, first + at, feature)
        own = pointer(edges, column * MAX_CODES)
        count_edges_below(values, size, own, columns[column, 1] + 1, spare)
        for at in range(size):
            line[at] = rank = spare[at] + LOWEST_BYTE
            line[BLOCK_ROWS + at] = rank if values[at] == values[at] else HIGHEST_BYTE


@routine
def _look_up(
    X: Matrix, first: int, size: int, columns: Array, sides: Array, spare: Pointer, lines: Pointer
) -> None:
    for column in range(len(columns)):
        feature, n_levels = columns[column, 0], columns[column, 3]
        for at in range(size):
            spare[at] = min(level_of(item(X, first + at, feature)), n_levels)
        for place in range(columns[column, 2]):
            line = pointer(lines, (columns[column, 1] + place) * BLOCK_ROWS)
            own = pointer(sides, columns[column, 4] + place * (n_levels + 2**BLOCK_BITS))
            for at in range(size):
                line[at] = own[spare[at]]


@intrinsic
def _tested(typing: Any, leaf: Any, line: Any, test: Any, masks: Any) -> Any:
    """The rows' leaves after one line of ``Plan.tests``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        leaves, codes, fields, _ = values

        def field(at: int) -> Any:
            word = builder.load(builder.gep(fields, [INT64(at)]))
            return builder.bitcast(Emitter(builder, N_LANES // 4).spread(word), leaves.type)

        mask, cut, old, new = map(field, range(1, 5))
        masked = codes if masks == types.none else builder.and_(codes, mask)
        goes_right = builder.icmp_signed(">", masked, cut)
        moves = builder.and_(goes_right, builder.icmp_signed("==", leaves, old))
        return builder.select(moves, new, leaves)

    return leaf(leaf, line, test, masks), generate
