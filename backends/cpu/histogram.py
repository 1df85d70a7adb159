"""A task sums one piece of a node's rows over a group of features, and adds that to its slot.

It sums in cells of one word for each plane, so a packed gradient and hessian take one addition.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.members import (
    Pointer,
    built_node,
    count_parts,
    node_at,
    piece_of,
    rows_at,
    size_of,
)
from gpuboost.backends.cpu.memory import atomic_add, atomic_load, atomic_replace, pointer, recast
from gpuboost.backends.cpu.team import N_THREADS, SCRATCH_WORDS, share
from gpuboost.backends.cpu.tiles import FEATURE_CELLS, TILE_FEATURES, add_rows
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import TREE, Array, Bins, Codes, Growth, Statistics, Work
from gpuboost.formulas import fixed_point
from gpuboost.formulas.fixed_point import PACKED_ROWS

GROUP_FEATURES = 64  # a cache line of each row
BLOCK_ROWS = 4096  # few enough to stay in the L2 cache from one tile to the next
MIN_PIECE_ROWS = 2048
PART_ROWS = 2**15

# For each number of planes, the plane that each word of a cell sums. A vector cannot have three.
_WORDS = {1: (0,), 2: (0, 1), 3: (0, 1, 2, 2)}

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
    locks = np.zeros((work.n_jobs, -(-len(codes.by_feature) // GROUP_FEATURES)), np.int64)
    source = codes.by_row, planes, growth.rows, _WORDS[planes.shape[1]]
    target = growth.histograms, bins.offsets, statistics.packed, locks
    _histogram(team.summon(), team.scratch, growth.nodes, tuple(work), source, target)


@kernel
def _histogram(
    board: Array, scratch: Array, nodes: Array, work: Work, source: Any, target: Any
) -> None:
    (first_node, n_jobs, paired, _), n_groups, n_rows = work, target[-1].shape[1], 0
    for job in range(n_jobs):
        n_rows += size_of(nodes, built_node(nodes, first_node, paired, job))
    n_parts = count_parts(board[N_THREADS], n_jobs, n_rows, PART_ROWS)
    share(
        board,
        n_parts * n_jobs * n_groups,
        _sum_piece,
        (scratch, nodes, work, n_parts, source, target),
    )


@routine
def _sum_piece(
    task: int,
    thread: int,
    scratch: Array,
    nodes: Array,
    work: Work,
    n_parts: int,
    source: Any,
    target: Any,
) -> None:
    first_node, n_jobs, paired, first_slot = work
    histograms, offsets, packed, locks = target
    group, job, words = task % locks.shape[1], task // locks.shape[1] % n_jobs, source[-1]
    node = node_at(nodes, built_node(nodes, first_node, paired, job))
    begin, size = piece_of(node, task // locks.shape[1], n_jobs, n_parts, MIN_PIECE_ROWS)
    first, stride = group * GROUP_FEATURES, FEATURE_CELLS * len(words)
    starts, n_features = pointer(offsets, first), min(GROUP_FEATURES, len(offsets) - 1 - first)
    cells, (_, n_bins, n_statistics) = pointer(scratch, thread * SCRATCH_WORDS), histograms.shape
    slot = pointer(histograms, (first_slot + job) * n_bins * n_statistics)

    for done in range(0, size, PACKED_ROWS):
        for feature in range(n_features):
            for at in range((starts[feature + 1] - starts[feature]) * len(words)):
                cells[feature * stride + at] = 0
        _add_piece(
            cells, first, n_features, node, begin + done, min(PACKED_ROWS, size - done), source
        )

        # A lock is odd while it is held, and 0 until its part of the slot has been written.
        lock, state = pointer(locks, job * locks.shape[1] + group), 0
        while not atomic_replace(lock, 0, state, state + 1):
            state = atomic_load(lock, 0) & ~1
        for feature in range(n_features):
            own, bins = (
                pointer(cells, feature * stride),
                pointer(slot, starts[feature] * n_statistics),
            )
            n_codes = starts[feature + 1] - starts[feature]
            _flush(own, words, packed, bins, n_codes, n_statistics, state > 0)
        atomic_add(lock, 0, 1)


@routine
def _add_piece(
    cells: Pointer,
    first_feature: int,
    n_features: int,
    node: Pointer,
    begin: int,
    size: int,
    source: Any,
) -> None:
    by_row, planes, rows, words = source
    (n_rows, width), stride = by_row.shape, FEATURE_CELLS * len(words)
    spare = recast(pointer(cells, GROUP_FEATURES * stride), np.int32)
    own = pointer(planes, node[TREE] * planes.shape[1] * n_rows)
    for first in range(begin, begin + size, BLOCK_ROWS):
        n_members = min(BLOCK_ROWS, begin + size - first)
        members = rows_at(rows, node, n_rows, first, n_members, spare), n_members
        for low in range(0, n_features, TILE_FEATURES):
            codes, count = (
                (pointer(by_row, first_feature + low), width),
                min(TILE_FEATURES, n_features - low),
            )
            add_rows(pointer(cells, low * stride), count, codes, members, (own, n_rows), words)


@routine
def _flush(
    cells: Pointer,
    words: Any,
    packed: bool,
    bins: Pointer,
    n_codes: int,
    n_statistics: int,
    adding: bool,
) -> None:
    if len(words) == 1:  # a constant stride lets the commonest case vectorise
        n_statistics = 2
    for code in range(n_codes):
        sums, own = pointer(bins, code * n_statistics), pointer(cells, code * len(words))
        gradient, hessian = unpack(own[0]) if packed or len(words) == 1 else (own[0], own[1])
        if n_statistics == 3:
            sums[2] = own[2 - packed] + (sums[2] if adding else 0)
        if adding:
            gradient, hessian = gradient + sums[0], hessian + sums[1]
        sums[0], sums[1] = gradient, hessian
