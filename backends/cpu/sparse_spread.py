"""Writes each split's column of a sparse table to the line that partitions read, on one thread."""

from typing import Any

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.members import Pointer, node_at, rows_at
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.layout import BEGIN, END, Array, Entries, Growth, Work
from gpuboost.formulas.splitting import NO_GAIN

# Looking for a feature in one row takes about as long as reading this many of a column's entries.
ENTRIES_PER_ROW = 32


def spread_splits(
    backend: CpuBackend, entries: Entries, growth: Growth, work: Work, whole_bins: bool, line: Array
) -> None:
    span = work.first_node, work.first_node + work.n_nodes
    spare = backend.spare_words(line.size)[: line.size].view(np.int32)
    _spread_splits(entries, growth.nodes, growth.rows, span, whole_bins, line, spare)


@kernel
def _spread_splits(
    table: Entries,
    nodes: Array,
    rows: Array,
    span: tuple[int, int],
    whole_bins: bool,
    line: Array,
    spare: Array,
) -> None:
    offsets, zero_bins, lowest, highest = (
        table.offsets,
        table.zero_bins,
        table.lowest,
        table.highest,
    )
    n_rows, codes, found = line.shape[1], pointer(line, 0), pointer(spare, line.shape[1])
    for number in range(*span):
        node = node_at(nodes, number)
        if node[layout.GAIN] == NO_GAIN:
            continue
        feature, size = node[layout.FEATURE], node[END] - node[BEGIN]
        members = rows_at(rows, node, n_rows, node[BEGIN], size, pointer(spare, 0))
        for at in range(size):
            found[members[at]] = zero_bins[feature]
        _find_bins(table, feature, members, size, found)

        start, middle = offsets[feature], recast(node, np.float64)[layout.THRESHOLD]
        reached = last_up_to(pointer(lowest, start), offsets[feature + 1] - start, middle)
        cut = reached if whole_bins else 0
        for at in range(size):
            codes[members[at]] = code = found[members[at]] - start
            cut = max(cut, code if code <= reached else 0)
        top = highest[start + cut]
        recast(node, np.float64)[layout.THRESHOLD] = top if top > middle else middle
        node[layout.SLOT], node[layout.FEATURE], node[layout.CUT] = feature, 0, cut


@routine
def _find_bins(table: Entries, feature: int, members: Pointer, size: int, found: Pointer) -> None:
    """Write the feature's stored bins to ``found``, by row: the members', and perhaps others."""
    row_starts, row_features, starts = table.row_starts, table.row_features, table.column_starts
    if size * ENTRIES_PER_ROW > starts[feature + 1] - starts[feature]:
        rows, bins = pointer(table.column_rows, 0), pointer(table.column_bins, 0)
        for at in range(starts[feature], starts[feature + 1]):
            found[rows[at]] = bins[at]
        return
    for member in range(size):
        begin, end = row_starts[members[member]], row_starts[members[member] + 1]
        at = begin + last_up_to(pointer(row_features, begin), end - begin, feature)
        if at < end and row_features[at] == feature:
            found[members[member]] = table.row_bins[at]


@routine
def last_up_to(rising: Pointer, size: int, value: Any) -> int:
    """The last place whose item does not pass ``value``, or 0. It never reads the first item."""
    low = 0
    while size > 1:
        half = size // 2
        low, size = low + (half if rising[low + half] <= value else 0), size - half
    return low
