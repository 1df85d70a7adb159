"""A task sums one piece of a node's rows over a group of bundles, and adds that to its slot.

It sums in cells of one word for each plane, so a packed gradient and hessian take one addition.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.flush import count_cells, flush_bundle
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
from gpuboost.backends.cpu.tiles import BUNDLE_CELLS, TILE_BUNDLES, add_rows
from gpuboost.backends.layout import TREE, Array, Bins, Codes, Growth, Statistics, Work
from gpuboost.formulas.fixed_point import PACKED_ROWS

GROUP_BUNDLES = 64  # a cache line of each row
BLOCK_ROWS = 4096  # few enough to stay in the L2 cache from one tile to the next
MIN_PIECE_ROWS = 2048
PART_ROWS = 2**15

# For each number of planes, the plane that each word of a cell sums. A vector cannot have three.
_WORDS = {1: (0,), 2: (0, 1), 3: (0, 1, 2, 2)}


def histogram(
    backend: CpuBackend,
    codes: Codes,
    bins: Bins,
    statistics: Statistics,
    growth: Growth,
    work: Work,
) -> None:
    team, planes = backend.team, statistics.planes
    locks = np.zeros((work.n_jobs, -(-(len(codes.bundles) - 1) // GROUP_BUNDLES)), np.int64)
    source = codes.by_row, planes, growth.rows, _WORDS[planes.shape[1]]
    target = (
        growth.histograms,
        statistics.packed,
        locks,
        (codes.bundles, codes.digits, bins.offsets),
    )
    _histogram(team.summon(), team.scratch, growth.nodes, tuple(work), source, target)


@kernel
def _histogram(
    board: Array, scratch: Array, nodes: Array, work: Work, source: Any, target: Any
) -> None:
    (first_node, n_jobs, paired, _), locks, n_rows = work, target[2], 0
    for job in range(n_jobs):
        n_rows += size_of(nodes, built_node(nodes, first_node, paired, job))
    n_parts = count_parts(board[N_THREADS], n_jobs, n_rows, PART_ROWS)
    share(board, n_parts * locks.size, _sum_piece, (scratch, nodes, work, n_parts, source, target))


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
    histograms, packed, locks, bundling = target
    group, job, words = task % locks.shape[1], task // locks.shape[1] % n_jobs, source[-1]
    node = node_at(nodes, built_node(nodes, first_node, paired, job))
    begin, size = piece_of(node, task // locks.shape[1], n_jobs, n_parts, MIN_PIECE_ROWS)
    first, stride = group * GROUP_BUNDLES, BUNDLE_CELLS * len(words)
    n_bundles = min(GROUP_BUNDLES, len(bundling[0]) - 1 - first)
    cells, (_, n_bins, n_statistics) = pointer(scratch, thread * SCRATCH_WORDS), histograms.shape
    slot = pointer(histograms, (first_slot + job) * n_bins * n_statistics)
    spare = pointer(cells, GROUP_BUNDLES * stride)

    for done in range(0, size, PACKED_ROWS):
        for at in range(n_bundles):
            for word in range(count_cells(bundling, first + at) * len(words)):
                cells[at * stride + word] = 0
        span = begin + done, begin + min(done + PACKED_ROWS, size)
        _add_span(cells, first, n_bundles, node, span, source, recast(spare, np.int32))

        # A lock is odd while it is held, and 0 until its part of the slot has been written.
        lock, state = pointer(locks, job * locks.shape[1] + group), 0
        while not atomic_replace(lock, 0, state, state + 1):
            state = atomic_load(lock, 0) & ~1
        form = words, packed, n_statistics, state > 0
        for at in range(n_bundles):
            flush_bundle(pointer(cells, at * stride), bundling, first + at, slot, form, spare)
        atomic_add(lock, 0, 1)


@routine
def _add_span(
    cells: Pointer,
    first_bundle: int,
    n_bundles: int,
    node: Pointer,
    span: tuple[int, int],
    source: Any,
    spare: Pointer,
) -> None:
    by_row, planes, rows, words = source
    (n_rows, width), stride = by_row.shape, BUNDLE_CELLS * len(words)
    own = pointer(planes, node[TREE] * planes.shape[1] * n_rows), n_rows
    for first in range(span[0], span[1], BLOCK_ROWS):
        n_members = min(BLOCK_ROWS, span[1] - first)
        members = rows_at(rows, node, n_rows, first, n_members, spare), n_members
        for low in range(0, n_bundles, TILE_BUNDLES):
            codes = pointer(by_row, first_bundle + low), width
            count = min(TILE_BUNDLES, n_bundles - low)
            add_rows(pointer(cells, low * stride), count, codes, members, own, words)
