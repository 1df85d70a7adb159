"""A task sums one piece of a node's rows over a group of features, and adds that to its slot.

It sums in cells of one word for each plane, so a packed gradient and hessian take one addition.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.members import (
    NODE,
    Pointer,
    built_node,
    cut_pieces,
    find_piece,
    node_at,
    rows_at,
    size_of,
)
from gpuboost.backends.cpu.memory import atomic_add, atomic_load, atomic_replace, pointer, recast
from gpuboost.backends.cpu.team import N_THREADS, SCRATCH_WORDS, share
from gpuboost.backends.cpu.tiles import FEATURE_CELLS, MAX_TILE_FEATURES, add_rows
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import TREE, Array, Bins, Codes, Growth, Statistics, Work
from gpuboost.formulas import fixed_point
from gpuboost.formulas.fixed_point import PACKED_ROWS

GROUP_FEATURES = 64  # a cache line of each row
BLOCK_ROWS = 2048  # few enough to stay in the L2 cache from one tile to the next
MIN_PIECE_ROWS = 4096
PIECES_PER_THREAD = 4

unpack = inline(fixed_point.unpack)


def histogram(
    backend: CpuBackend,
    codes: Codes,
    bins: Bins,
    statistics: Statistics,
    growth: Growth,
    work: Work,
) -> None:
    team, planes = backend.team, statistics.planes
    plan = np.empty((work.n_jobs, 2), np.int64)
    locks = np.zeros((work.n_jobs, -(-len(codes.by_feature) // GROUP_FEATURES)), np.int64)
    cell = (0,) * (1 << (planes.shape[1] - 1).bit_length())
    source = codes.by_row, planes, growth.rows, cell
    target = growth.histograms, work.first_slot, bins.offsets, statistics.packed, locks
    _histogram(
        team.summon(),
        team.scratch,
        growth.nodes,
        work.first_node,
        work.paired,
        plan,
        source,
        target,
    )


@kernel
def _histogram(
    board: Array,
    scratch: Array,
    nodes: Array,
    first_node: int,
    paired: bool,
    plan: Array,
    source: Any,
    target: Any,
) -> None:
    n_groups, total = target[-1].shape[1], 0
    for job in range(len(plan)):
        plan[job, NODE] = built_node(nodes, first_node, paired, job)
        total += size_of(nodes, plan[job, NODE])
    even = total * n_groups // (PIECES_PER_THREAD * board[N_THREADS])
    n_pieces = cut_pieces(nodes, plan, min(max(even, MIN_PIECE_ROWS), PACKED_ROWS))
    share(board, n_pieces * n_groups, _sum_piece, (scratch, nodes, plan, source, target))


@routine
def _sum_piece(
    task: int, thread: int, scratch: Array, nodes: Array, plan: Array, source: Any, target: Any
) -> None:
    by_row, planes, rows, cell = source
    histograms, first_slot, offsets, packed, locks = target
    (n_rows, width), group = by_row.shape, task % locks.shape[1]
    job, begin, size = find_piece(nodes, plan, task // locks.shape[1])
    node, first = node_at(nodes, plan[job, NODE]), group * GROUP_FEATURES
    starts, n_features = pointer(offsets, first), min(GROUP_FEATURES, len(offsets) - 1 - first)
    n_tiles, stride = -(-n_features * len(cell) // MAX_TILE_FEATURES), FEATURE_CELLS * len(cell)

    values = pointer(scratch, thread * SCRATCH_WORDS)
    kept = recast(pointer(values, BLOCK_ROWS * len(cell)), np.int32)
    cells = pointer(values, BLOCK_ROWS * (len(cell) + 1))
    for feature in range(n_features):
        for at in range((starts[feature + 1] - starts[feature]) * len(cell)):
            cells[feature * stride + at] = 0

    for done in range(0, size, BLOCK_ROWS):
        n_members = min(BLOCK_ROWS, size - done)
        members = rows_at(rows, node, n_rows, begin + done, n_members, kept)
        n_kept = _gather(planes, node[TREE], members, n_members, cell, kept, values)
        for tile in range(n_tiles):
            low, high = tile * n_features // n_tiles, (tile + 1) * n_features // n_tiles
            codes = pointer(by_row, first + low)
            add_rows(
                pointer(cells, low * stride), high - low, codes, width, kept, values, n_kept, cell
            )

    # A lock is odd while it is held, and 0 until its part of the slot has been written.
    lock = pointer(locks, job * locks.shape[1] + group)
    state = 0
    while not atomic_replace(lock, 0, state, state + 1):
        state = atomic_load(lock, 0) & ~1
    _, n_bins, n_statistics = histograms.shape
    for feature in range(n_features):
        bins = pointer(histograms, ((first_slot + job) * n_bins + starts[feature]) * n_statistics)
        n_codes = starts[feature + 1] - starts[feature]
        _flush(
            pointer(cells, feature * stride), cell, packed, bins, n_codes, n_statistics, state > 0
        )
    atomic_add(lock, 0, 1)


@routine
def _gather(
    planes: Array, tree: int, members: Pointer, size: int, cell: Any, kept: Pointer, values: Pointer
) -> int:
    """List the members that are in the bag with their statistics, and return how many they are."""
    _, n_planes, n_rows = planes.shape
    own, n_kept = pointer(planes, tree * n_planes * n_rows), 0
    for at in range(size):
        row, any_bits = members[at], 0
        for word in range(len(cell)):
            value = own[min(word, n_planes - 1) * n_rows + row]
            values[n_kept * len(cell) + word] = value
            any_bits |= value
        kept[n_kept] = row
        n_kept += any_bits != 0
    return n_kept


@routine
def _flush(
    cells: Pointer,
    cell: Any,
    packed: bool,
    bins: Pointer,
    n_codes: int,
    n_statistics: int,
    adding: bool,
) -> None:
    if not adding:
        for at in range(n_codes * n_statistics):
            bins[at] = 0
    if len(cell) == 1:  # a constant stride lets the commonest case vectorise
        n_statistics = 2
    for code in range(n_codes):
        sums, own = pointer(bins, code * n_statistics), pointer(cells, code * len(cell))
        gradient, hessian = unpack(own[0]) if packed else (own[0], own[1])
        sums[0] += gradient
        sums[1] += hessian
        if n_statistics == 3:
            sums[2] += own[2 - packed]
