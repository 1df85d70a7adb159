"""The histograms of a sparse table's nodes: their memory, and which node has which."""

from typing import NamedTuple

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.members import Pointer, built_node, size_of
from gpuboost.backends.cpu.memory import pointer
from gpuboost.backends.cpu.sparse_bounds import SUMMARY_WORDS
from gpuboost.backends.cpu.sparse_choice import BLOCK_PLACES
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import BEGIN, END, PARENT, Array, Entries
from gpuboost.formulas import fixed_point

# The *facts* of a node start with its gradient, hessian and count. Then come its slot, and whether
# its rows are read and it is searched. A slot's owner has the three sums, and then its number.
SLOT, IS_BUILT, IS_IMPURE = 3, 4, 5
FACT_WORDS = 6
OWNER, NOBODY = 3, -1
# Slot 0 holds the bins of the node in hand, and is otherwise all zeros.
NO_SLOT, ROOT_SLOT = 0, 1
MAX_SLOTS = 64
# Features go by groups, whose marks fill a cache line.
GROUP = 64
# A bin takes about as long to search as this many entries take to add up.
BIN_COST = 4

unpack = inline(fixed_point.unpack)


class Memory(NamedTuple):
    """For R ranges of features, one to a task."""

    cells: Array  # int64[N, S]: each row's statistics
    bins: Array  # int64[slots, B, S], with nothing in the zero bins
    summaries: Array  # float64[slots, F, SUMMARY_WORDS]; a feature with nothing stored has no bins
    owners: Array  # int64[slots, 4]
    marks: Array  # uint8[F and more]: whether the node in hand has the feature
    ranges: Array  # int64[R + 1]
    row_starts: Array  # int64[R + 1, N]: where each range starts among a row's entries
    places: Array  # for draw_places


def new_memory(backend: CpuBackend, entries: Entries, n_statistics: int) -> Memory:
    """The slots have about two bins for each entry."""
    (n_rows, n_features), n_entries = entries.shape, len(entries.row_bins)
    n_bins, n_ranges = len(entries.lowest), min(backend.n_threads, 1 + n_entries // n_rows)
    costs = entries.column_starts + BIN_COST * entries.offsets
    ranges = costs.searchsorted(costs[-1] * np.arange(n_ranges + 1) // n_ranges)
    ranges = np.minimum(-(-ranges // GROUP) * GROUP, n_features)
    row_starts = np.empty((n_ranges + 1, n_rows), np.int64)
    _find_ranges(entries.row_starts, entries.row_features, ranges, row_starts)
    n_slots = min(MAX_SLOTS, 2 + 2 * n_entries // n_bins)
    return Memory(
        cells=backend.empty((n_rows, n_statistics), np.int64),
        bins=np.zeros((n_slots, n_bins, n_statistics), np.int64),
        summaries=np.empty((n_slots, n_features, SUMMARY_WORDS)),
        owners=np.empty((n_slots, OWNER + 1), np.int64),
        marks=np.zeros(n_features + GROUP, np.uint8),
        ranges=ranges,
        row_starts=row_starts,
        places=np.empty(2 * (n_features + BLOCK_PLACES), np.uint32),
    )


@kernel
def _find_ranges(starts: Array, features: Array, ranges: Array, row_starts: Array) -> None:
    for row in range(row_starts.shape[1]):
        at = starts[row]
        for part in range(len(ranges) - 1):
            while at < starts[row + 1] and features[at] < ranges[part]:
                at += 1
            row_starts[part, row] = at
        row_starts[len(ranges) - 1, row] = starts[row + 1]


@routine
def plan_root(memory: Memory, planes: Array, packed: bool, rows: Pointer, facts: Pointer) -> None:
    """Also lists the root's ``rows``, fills the cells and frees the other slots."""
    (n_rows, width), gradients, hessians, counts = memory.cells.shape, 0, 0, 0
    first, last = pointer(planes, 0), pointer(planes, (planes.shape[1] - 1) * n_rows)
    for row in range(n_rows):
        cell, rows[row] = pointer(memory.cells, row * width), row
        gradient, hessian = unpack(first[row]) if packed else (first[row], first[n_rows + row])
        count = last[row] if width == 3 else hessian
        cell[0], cell[1], cell[width - 1] = gradient, hessian, count
        gradients, hessians, counts = gradients + gradient, hessians + hessian, counts + count
    facts[0], facts[1], facts[2] = gradients, hessians, counts
    facts[SLOT], facts[IS_BUILT] = ROOT_SLOT, 1
    for slot in range(len(memory.owners)):
        memory.owners[slot, OWNER] = NOBODY
    _claim(memory.owners, facts, 0)


@routine
def plan_siblings(
    memory: Memory, nodes: Array, rows: Array, left: int, least_rows: int, facts: Pointer
) -> None:
    """The larger takes over any slot of their parent's. Others of ``least_rows`` get a free one."""
    small, owners, width = built_node(nodes, left, True, 0), memory.owners, memory.cells.shape[1]
    large, slot = 2 * left + 1 - small, _slot_of(owners, nodes[left, PARENT])
    for number in (large, small):
        if number == large and slot != NO_SLOT:
            continue
        own, gradients, hessians, counts = pointer(facts, (number - left) * FACT_WORDS), 0, 0, 0
        for position in range(nodes[number, BEGIN], nodes[number, END]):
            cell = pointer(memory.cells, rows[position] * width)
            gradients, hessians = gradients + cell[0], hessians + cell[1]
            counts += cell[width - 1]
        own[0], own[1], own[2], own[IS_BUILT] = gradients, hessians, counts, 1
        if size_of(nodes, number) >= least_rows:
            own[SLOT] = _slot_of(owners, NOBODY)
            _claim(owners, own, number)
    if slot != NO_SLOT:
        own = pointer(facts, (large - left) * FACT_WORDS)
        for at in range(3):
            own[at] = owners[slot, at] - facts[(small - left) * FACT_WORDS + at]
        own[SLOT] = slot
        _claim(owners, own, large)


@routine
def _slot_of(owners: Array, number: int) -> int:
    for slot in range(ROOT_SLOT, len(owners)):
        if owners[slot, OWNER] == number:
            return slot
    return NO_SLOT


@routine
def _claim(owners: Array, facts: Pointer, number: int) -> None:
    own = pointer(owners, (OWNER + 1) * facts[SLOT])
    own[0], own[1], own[2], own[OWNER] = facts[0], facts[1], facts[2], number
