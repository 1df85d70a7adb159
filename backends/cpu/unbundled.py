"""The bins that no row of bytes fills. A task sums a node's spread, or one unbundled feature."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.flush import unpack, write_bins
from gpuboost.backends.cpu.members import Pointer, built_node, node_at, rows_at
from gpuboost.backends.cpu.memory import load_like, pointer, recast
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
    table = codes.by_feature.ctypes.data, codes.unbundled, codes.has_spread, bins.offsets
    source = growth.rows, planes, packed, levels.square_unit(packed, planes.shape[2])
    _sum_unbundled(
        team.summon(), team.scratch, growth.nodes, tuple(work), table, source, growth.histograms
    )


@kernel
def _sum_unbundled(
    board: Array, scratch: Array, nodes: Array, work: Work, table: Any, source: Any, slots: Array
) -> None:
    n_tasks = (len(table[1]) + table[2]) * work[1]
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
    (address, unbundled, _, offsets), (rows, planes, packed, unit) = table, source
    (_, n_planes, n_rows), (_, n_bins, n_statistics) = planes.shape, slots.shape
    turn, job = task // n_jobs, task % n_jobs
    node = node_at(nodes, built_node(nodes, first_node, paired, job))
    if node[END] == node[BEGIN]:
        return
    first_bin, n_codes, column = n_bins - 1, 1, address
    if turn < len(unbundled):
        first_bin, column = offsets[unbundled[turn]], address + 2 * n_rows * unbundled[turn]
        n_codes = offsets[unbundled[turn] + 1] - first_bin
    bins = pointer(slots, ((first_slot + job) * n_bins + first_bin) * n_statistics)
    cells, own = (
        pointer(scratch, thread * SCRATCH_WORDS),
        pointer(planes, node[TREE] * n_planes * n_rows),
    )
    spare = recast(pointer(cells, MAX_LEVEL_CODES), np.int32)
    is_single = turn < len(unbundled) and n_planes == 1
    for at in range(0 if is_single else n_codes * n_statistics):
        bins[at] = 0
    for first in range(node[BEGIN], node[END], PACKED_ROWS):
        size = min(PACKED_ROWS, node[END] - first)
        members = rows_at(rows, node, n_rows, first, size, spare)
        if is_single:
            _sum_packed(cells, n_codes, column, members, size, own)
            write_bins(cells, n_codes, bins, ((0,), True, 2, first > node[BEGIN]))
        elif turn < len(unbundled):
            _sum_planes(bins, n_statistics, column, members, size, (own, n_rows, packed))
        else:
            _sum_spread(bins, members, size, (own, n_rows, packed), unit)


@routine
def _sum_packed(
    cells: Pointer, n_codes: int, column: int, members: Pointer, size: int, words: Pointer
) -> None:
    for code in range(n_codes):
        cells[code] = 0
    for at in range(size):
        row = np.int64(members[at])
        cells[load_like(column + 2 * row, np.uint16(0))] += words[row]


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
def _sum_spread(sums: Pointer, members: Pointer, size: int, planes: Any, unit: float) -> None:
    (words, n_rows, packed), squares, count = planes, 0, 0
    for at in range(size if packed else 0):  # their squares are exact
        gradient, hessian = unpack(words[members[at]])
        squares, count = squares + gradient * gradient, count + (hessian != 0)
    for at in range(0 if packed else size):
        squares += square_steps(words[members[at]], unit)
        count += words[n_rows + members[at]] != 0
    sums[0], sums[1] = sums[0] + squares, sums[1] + count
