"""A task sums one piece of a node's rows over a group of bundles, and adds that to its slot.

It sums in cells of one word for each plane, so a packed gradient and hessian take one addition.
Where features may be closed, it *picks* the bundles with an open one, in a build of its own.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.constraints import Guide, guide_of, is_open, rules_of
from gpuboost.backends.cpu.flush import count_cells, flush_bundle
from gpuboost.backends.cpu.members import (
    Pointer,
    built_node,
    count_parts,
    has_all_rows,
    node_at,
    piece_of,
    rows_at,
    size_of,
)
from gpuboost.backends.cpu.memory import atomic_add, atomic_load, atomic_replace, pointer, recast
from gpuboost.backends.cpu.team import N_THREADS, SCRATCH_WORDS, share
from gpuboost.backends.cpu.tiles import (
    BUNDLE_CELLS,
    FEW_BUNDLES,
    PREFETCH_ROWS,
    TILE_BUNDLES,
    add_rows,
)
from gpuboost.backends.cpu.unbundled import sum_unbundled
from gpuboost.backends.layout import TREE, Array, Bins, Codes, Growth, Statistics, Work
from gpuboost.formulas.fixed_point import PACKED_ROWS

GROUP_BUNDLES = 64  # a cache line of each row
BLOCK_ROWS = 4096  # few enough to stay in the L2 cache from one tile to the next
MIN_PIECE_ROWS = 2048
PART_ROWS = 2**15
SMALL_JOB_ROWS = 2**13
MIN_GROUP_BUNDLES = 10
# Picking a bundle's byte costs more than taking the next, so it pays only up to this share of them.
MOST_PICKED = 0.625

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
    team, planes, n_bundles = backend.team, statistics.planes, len(codes.bundles) - 1
    if n_bundles:
        locks = backend.spare_words((team.n_threads + n_bundles // GROUP_BUNDLES) * work.n_jobs)
        source = codes.by_row, planes, growth.rows, _WORDS[planes.shape[1]]
        target = (
            growth.histograms,
            statistics.packed,
            locks,
            (codes.bundles, codes.digits, bins.offsets),
        )
        rules = rules_of(growth) if growth.closes else None
        _histogram(team.summon(), team.scratch, growth.nodes, tuple(work), source, target, rules)
    if codes.has_spread or len(codes.unbundled):
        sum_unbundled(backend, codes, bins, statistics, growth, work)


@kernel
def _histogram(
    board: Array, scratch: Array, nodes: Array, work: Work, source: Any, target: Any, rules: Any
) -> None:
    (first_node, n_jobs, paired, _), n_bundles, n_rows = work, len(target[3][0]) - 1, 0
    for job in range(n_jobs):
        n_rows += size_of(nodes, built_node(nodes, first_node, paired, job))
    n_threads, n_groups = board[N_THREADS], -(-n_bundles // GROUP_BUNDLES)
    if n_rows < n_jobs * SMALL_JOB_ROWS:
        # Threads that share a job by bundles, and not by rows, have no sums to merge.
        n_groups = max(n_groups, min(n_threads, n_bundles // MIN_GROUP_BUNDLES))
        n_threads = -(-n_threads // n_groups)
    for lock in range(n_groups * n_jobs):
        target[2][lock] = 0
    grid = n_groups, count_parts(n_threads, n_rows // n_jobs, PART_ROWS)
    given = scratch, nodes, work, grid, source, target, rules
    share(board, n_groups * grid[1] * n_jobs, _sum_piece, given)


@routine
def _sum_piece(
    task: int,
    thread: int,
    scratch: Array,
    nodes: Array,
    work: Work,
    grid: tuple[int, int],
    source: Any,
    target: Any,
    rules: Any,
) -> None:
    first_node, n_jobs, paired, first_slot = work
    histograms, packed, locks, bundling = target
    (n_groups, n_parts), words, all_bundles = grid, source[-1], len(bundling[0]) - 1
    group, piece, job = task // (n_parts * n_jobs), task % (n_parts * n_jobs), task % n_jobs
    number = built_node(nodes, first_node, paired, job)
    node = node_at(nodes, number)
    begin, size = piece_of(node, piece, n_jobs, n_parts, MIN_PIECE_ROWS)
    first, stride = group * all_bundles // n_groups, BUNDLE_CELLS * len(words)
    n_bundles = (group + 1) * all_bundles // n_groups - first
    cells, (_, n_bins, n_statistics) = pointer(scratch, thread * SCRATCH_WORDS), histograms.shape
    slot = pointer(histograms, (first_slot + job) * n_bins * n_statistics)
    picks = pointer(cells, GROUP_BUNDLES * stride)
    spare = pointer(picks, GROUP_BUNDLES)
    for at in range(n_bundles):
        picks[at] = first + at
    n_all = n_bundles
    if rules is not None:
        n_bundles = _pick_open(picks, n_all, bundling, guide_of(rules, number, node[TREE]), spare)

    for done in range(0, size if n_bundles else 0, PACKED_ROWS):
        for at in range(n_bundles):
            for word in range(count_cells(bundling, picks[at]) * len(words)):
                cells[at * stride + word] = 0
        span = begin + done, begin + min(done + PACKED_ROWS, size)
        if n_bundles == n_all:
            _add_span(cells, picks, n_bundles, node, span, source, recast(spare, np.int32), None)
        else:
            _add_span(cells, picks, n_bundles, node, span, source, recast(spare, np.int32), rules)

        # A lock is odd while it is held, and 0 until its part of the slot has been written.
        lock, state = pointer(locks, group * n_jobs + job), 0
        while not atomic_replace(lock, 0, state, state + 1):
            state = atomic_load(lock, 0) & ~1
        form = words, packed, n_statistics, state > 0
        for at in range(n_bundles):
            flush_bundle(pointer(cells, at * stride), bundling, picks[at], slot, form, spare)
        atomic_add(lock, 0, 1)


@routine
def _pick_open(picks: Pointer, n_bundles: int, bundling: Any, guide: Guide, spare: Pointer) -> int:
    """Keep the bundles with an open feature, or all of them, and return how many."""
    (bundles, digits, _), n_open = bundling, 0
    for at in range(n_bundles):
        spare[n_open], has_open = picks[at], False
        for digit in range(bundles[picks[at]], bundles[picks[at] + 1]):
            has_open |= is_open(guide, digits[digit, 0])
        n_open += has_open
    if n_open > MOST_PICKED * n_bundles:
        return n_bundles
    for at in range(n_open):
        picks[at] = spare[at]
    return n_open


@routine
def _add_span(
    cells: Pointer,
    picks: Pointer,
    n_bundles: int,
    node: Pointer,
    span: tuple[int, int],
    source: Any,
    spare: Pointer,
    rules: Any,
) -> None:
    by_row, planes, rows, words = source
    (n_rows, width), stride = by_row.shape, BUNDLE_CELLS * len(words)
    own = pointer(planes, node[TREE] * planes.shape[1] * n_rows), n_rows
    for first in range(span[0], span[1], BLOCK_ROWS):
        n_members = min(BLOCK_ROWS, span[1] - first)
        members = spare, n_members, first - node[TREE] * n_rows
        if n_bundles > FEW_BUNDLES or not has_all_rows(node, n_rows):
            members = rows_at(rows, node, n_rows, first, n_members, spare), n_members, -1
        if first + n_members + PREFETCH_ROWS > len(rows) and members[2] < 0:
            for at in range(n_members):
                spare[at] = members[0][at]
            members = spare, n_members, -1
        for low in range(0, n_bundles, TILE_BUNDLES):
            codes, tile = (pointer(by_row, picks[low]), width), pointer(cells, low * stride)
            count = min(TILE_BUNDLES, n_bundles - low)
            if rules is None:
                add_rows(tile, count, codes, members, own, words, None)
            else:
                add_rows(tile, count, codes, members, own, words, pointer(picks, low))
