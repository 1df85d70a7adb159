"""The bins that no row of bytes fills.

A task sums one unbundled feature of a node. The node's first task also sums its spread.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.constraints import guide_of, is_open, rules_of
from gpuboost.backends.cpu.flush import unpack, write_bins
from gpuboost.backends.cpu.members import Pointer, built_node, node_at, rows_at
from gpuboost.backends.cpu.memory import addresses_of, load_like, pointer, recast
from gpuboost.backends.cpu.team import SCRATCH_WORDS, share
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import (
    BEGIN,
    END,
    MAX_LEVEL_CODES,
    TREE,
    Array,
    Bins,
    Codes,
    Growth,
    Statistics,
    Work,
)
from gpuboost.formulas import levels
from gpuboost.formulas.fixed_point import PACKED_ROWS

square_steps = inline(levels.square_steps)


def sum_unbundled(
    backend: CpuBackend,
    codes: Codes,
    bins: Bins,
    statistics: Statistics,
    growth: Growth,
    work: Work,
) -> None:
    team, (planes, packed, _) = backend.team, statistics
    # With none to read it may be strided, so an array of the usual type takes its place.
    by_feature = codes.by_feature if len(codes.unbundled) else codes.by_row
    table = by_feature, codes.unbundled, codes.has_spread, bins.offsets, rules_of(growth)
    source = (
        growth.rows,
        planes,
        packed,
        levels.square_unit(packed, growth.n_all_rows or planes.shape[2]),
    )
    _sum_unbundled(
        team.summon(), team.scratch, growth.nodes, tuple(work), table, source, growth.histograms
    )


@kernel
def _sum_unbundled(
    board: Array, scratch: Array, nodes: Array, work: Work, table: Any, source: Any, slots: Array
) -> None:
    n_tasks = max(1, len(table[1])) * work[1]
    share(board, n_tasks, _sum_one, (scratch, nodes, work, table, source, slots))


@routine
def _sum_one(
    task: int,
    thread: int,
    scratch: Array,
    nodes: Array,
    work: Work,
    table: Any,
    source: Any,
    slots: Array,
) -> None:
    first_node, n_jobs, paired, first_slot = work
    (by_feature, unbundled, has_spread, offsets, rules), (rows, planes, packed, unit) = (
        table,
        source,
    )
    (_, n_planes, n_rows), (_, n_bins, n_statistics) = planes.shape, slots.shape
    turn, job = task // n_jobs, task % n_jobs
    number = built_node(nodes, first_node, paired, job)
    node = node_at(nodes, number)
    if node[END] == node[BEGIN]:
        return
    (address,) = addresses_of((by_feature,))
    slot = pointer(slots, (first_slot + job) * n_bins * n_statistics)
    bins, n_codes, column = slot, 0, address
    if len(unbundled) and is_open(guide_of(rules, number, node[TREE]), unbundled[turn]):
        feature = unbundled[turn]
        bins, column = (
            pointer(slot, offsets[feature] * n_statistics),
            address + 2 * n_rows * feature,
        )
        n_codes = offsets[feature + 1] - offsets[feature]
    cells = pointer(scratch, thread * SCRATCH_WORDS)
    spare = recast(pointer(cells, MAX_LEVEL_CODES), np.int32)
    own = pointer(planes, node[TREE] * n_planes * n_rows), n_rows, packed
    # Packed cells repay their flush only where there are more rows than codes.
    uses_cells = n_planes == 1 and 0 < n_codes < node[END] - node[BEGIN]
    for at in range(0 if uses_cells else n_codes * n_statistics):
        bins[at] = 0
    needs_spread, squares, count = has_spread and turn == 0, 0, 0
    for first in range(node[BEGIN], node[END], PACKED_ROWS):
        size, spread = min(PACKED_ROWS, node[END] - first), (0, 0)
        members = rows_at(rows, node, n_rows, first, size, spare)
        if uses_cells:
            spread = _sum_packed(cells, n_codes, column, members, size, own[0])
            write_bins(cells, n_codes, bins, ((0,), True, 2, first > node[BEGIN]))
        else:
            _sum_planes(bins, n_statistics, column, members, size if n_codes else 0, own)
            spread = _sum_spread(members, size if needs_spread else 0, own, unit)
        squares, count = squares + spread[0], count + spread[1]
    for at in range(n_statistics if needs_spread else 0):
        slot[(n_bins - 1) * n_statistics + at] = (squares, count, 0)[at]


@routine
def _sum_packed(
    cells: Pointer, n_codes: int, column: int, members: Pointer, size: int, words: Pointer
) -> tuple[int, int]:
    """Returns the spread, which costs little beside the loads."""
    for code in range(n_codes):
        cells[code] = 0
    squares = count = 0
    for at in range(size):
        row = np.int64(members[at])
        word = words[row]
        cells[load_like(column + 2 * row, np.uint16(0))] += word
        squares, count = squares + unpack(word)[0] ** 2, count + (word != 0)
    return squares, count


@routine
def _sum_planes(
    bins: Pointer, n_statistics: int, column: int, members: Pointer, size: int, planes: Any
) -> None:
    words, n_rows, packed = planes
    for at in range(size):
        row = np.int64(members[at])
        sums = pointer(bins, load_like(column + 2 * row, np.uint16(0)) * n_statistics)
        gradient, hessian = unpack(words[row]) if packed else (words[row], words[n_rows + row])
        sums[0], sums[1] = sums[0] + gradient, sums[1] + hessian
        if n_statistics == 3:
            sums[2] += words[(2 - packed) * n_rows + row]


@routine
def _sum_spread(members: Pointer, size: int, planes: Any, unit: float) -> tuple[int, int]:
    (words, n_rows, packed), squares, count = planes, 0, 0
    for at in range(size if packed else 0):  # their squares are exact
        gradient, hessian = unpack(words[members[at]])
        squares, count = squares + gradient * gradient, count + (hessian != 0)
    for at in range(0 if packed else size):
        squares += square_steps(words[members[at]], unit)
        count += words[n_rows + members[at]] != 0
    return squares, count
