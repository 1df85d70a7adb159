"""A task reads a block of the table's rows, a column at a time, while they stay in cache."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gpuboost.backends.cpu import lanes
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import intrinsic, kernel, routine
from gpuboost.backends.cpu.matrix import Matrix, item, matrix_of
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import INT64, pointer, recast
from gpuboost.backends.cpu.team import SCRATCH_WORDS, share
from gpuboost.backends.cpu.translate import Emitter, inline
from gpuboost.backends.layout import MAX_CODES, Array, Bins, Codes, key_limits
from gpuboost.formulas import elementary
from gpuboost.formulas.kinds import Floats, Ints, Namespace
from gpuboost.formulas.splitting import MISSING_CODE

BLOCK_ROWS = 512
# A value meets so many edges at once: the first of each run, and then those of its own run.
RUN = 16
_WIDTH = (0,) * RUN
# Up to this many, it is quicker for a run of values to meet each edge in turn.
FEW_EDGES = 40

sort_key = inline(elementary.sort_key)


@lanes.on_lanes
def _count_if_below(xp: Namespace, count: Ints, edge: Floats, value: Floats) -> Ints:
    return count + xp.where(edge < value, 1, 0)


def column_keys(backend: CpuBackend, X: Array) -> Array:
    keys = backend.empty(X.shape[::-1], f"i{X.itemsize}")
    bits = matrix_of(X.view(keys.dtype))
    _column_keys(backend.team.summon(), bits, *key_limits(X.itemsize), keys)
    return keys


def encode(backend: CpuBackend, X: Array, bins: Bins, codes: Codes) -> None:
    team = backend.team
    _encode(team.summon(), team.scratch, matrix_of(X), bins.offsets, bins.highest, codes[:4])


@kernel
def _column_keys(board: Array, bits: Matrix, infinity: int, largest: int, keys: Array) -> None:
    share(board, -(-keys.shape[1] // BLOCK_ROWS), _key_block, (bits, infinity, largest, keys))


@routine
def _key_block(
    task: int, thread: int, bits: Matrix, infinity: int, largest: int, keys: Array
) -> None:
    n_columns, n_rows = keys.shape
    for column in range(n_columns):
        target = pointer(keys, column * n_rows)
        for row in range(task * BLOCK_ROWS, min((task + 1) * BLOCK_ROWS, n_rows)):
            target[row] = sort_key(item(bits, row, column), infinity, largest)


@kernel
def _encode(
    board: Array, scratch: Array, X: Matrix, offsets: Array, highest: Array, codes: Any
) -> None:
    n_tasks = -(-len(codes[0]) // BLOCK_ROWS)
    share(board, n_tasks, _encode_block, (scratch, X, offsets, highest, codes))


@routine
def _encode_block(
    task: int, thread: int, scratch: Array, X: Matrix, offsets: Array, highest: Array, codes: Any
) -> None:
    by_row, by_feature, bundles, digits = codes
    (n_rows, width), first = by_row.shape, task * BLOCK_ROWS
    size = min(BLOCK_ROWS, n_rows - first)
    passed = pointer(scratch, thread * SCRATCH_WORDS)
    values = recast(pointer(passed, BLOCK_ROWS), np.float64)
    block = pointer(by_row, first * width)
    for at in range(size * width):
        block[at] = 0
    byte = 0
    for digit in range(len(digits)):
        feature, place = digits[digit, 0], digits[digit, 1]
        byte += digit == bundles[byte + 1]
        for at in range(size):
            values[at] = item(X, first + at, feature)
        edges, n_codes = (
            pointer(highest, feature * MAX_CODES),
            offsets[feature + 1] - offsets[feature],
        )
        count_edges_below(values, size, edges, n_codes, passed)
        column = pointer(by_feature, feature * n_rows + first)
        for at in range(size):
            code = passed[at] + 1 if values[at] == values[at] else MISSING_CODE
            column[at] = code
            block[at * width + byte] += code * place


@routine
def count_edges_below(
    values: Pointer, size: int, edges: Pointer, n_places: int, passed: Pointer
) -> None:
    """``edges`` rise from place 1, and are infinite from ``n_places`` on. A NaN passes none.

    ``values`` and ``passed`` must have room for whole runs.
    """
    if n_places <= FEW_EDGES:
        for part in range(-(-size // RUN)):
            own, counts = lanes.load(values, part, _WIDTH), lanes.spread(np.int64(0), _WIDTH)
            for place in range(1, n_places):
                counts = _count_if_below(counts, edges[place], own)
            lanes.store(passed, part, counts)
        return
    spare = recast(passed, np.float64)
    for run in range(RUN):
        spare[run] = edges[run * RUN]
    firsts = lanes.load(spare, 0, _WIDTH)
    for at in range(size):
        passed[at] = _count_below(firsts, values[at])
    for at in range(size):
        run = passed[at]
        passed[at] = run * RUN + _count_below(lanes.load(edges, run, _WIDTH), values[at])


@intrinsic
def _count_below(typing: Any, edges: Any, value: Any) -> Any:
    """The first edge does not count."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        below = builder.fcmp_ordered("<", values[0], Emitter(builder, RUN).spread(values[1]))
        bits = builder.zext(builder.bitcast(below, ir.IntType(RUN)), INT64)
        return builder.ctpop(builder.lshr(bits, INT64(1)))

    return types.int64(edges, types.float64), generate
