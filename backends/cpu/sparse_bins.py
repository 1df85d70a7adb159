"""A task searches one range of a sparse table's features, for every node in the work.

A split mostly peels a few rows off a large node. So only the features that those rows have are
visited: their bins are summed, searched, and taken off the parent's. The large child keeps its
parent's slot, where each feature's summary (``sparse_bounds.py``) spares most of them a search.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu import sparse_choice as chosen
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import keep_loops_plain, kernel, routine
from gpuboost.backends.cpu.constraints import fence_of, guide_of, is_open, rules_of
from gpuboost.backends.cpu.members import Pointer, node_at
from gpuboost.backends.cpu.memory import add_pair, addresses_of, pointer, prefetch, recast
from gpuboost.backends.cpu.scan import EVERY_CUT, best_gain, locate
from gpuboost.backends.cpu.sparse_bounds import STORED, SUMMARY_WORDS, bar_of, can_reach, summarise
from gpuboost.backends.cpu.sparse_choice import CHOICE_WORDS
from gpuboost.backends.cpu.sparse_slots import (
    FACT_WORDS,
    GROUP,
    IS_BUILT,
    IS_IMPURE,
    NO_SLOT,
    ROOT_SLOT,
    SLOT,
    Memory,
    new_memory,
    plan_root,
    plan_siblings,
)
from gpuboost.backends.cpu.split import feature_priority, is_impure, midpoint
from gpuboost.backends.cpu.team import SCRATCH_WORDS, share
from gpuboost.backends.layout import (
    BEGIN,
    END,
    KEY,
    L2,
    Array,
    Draws,
    Entries,
    Growth,
    Statistics,
    Work,
)

# A node with this many entries for each bin visits every feature, and does not mark its own.
ENTRIES_TO_MARK_ALL = 2
# With fewer entries than this for each bin, a root is summed by columns, this many at a time.
ENTRIES_TO_SUM_ROWS, COLUMNS_AT_ONCE = 8, 16
ROWS_AHEAD = 8


def split_sparse_bins(
    backend: CpuBackend,
    entries: Entries,
    draws: Draws,
    statistics: Statistics,
    growth: Growth,
    work: Work,
    kept: dict[str, Any],
) -> None:
    team, planes = backend.team, statistics.planes
    if not kept:
        kept["memory"] = new_memory(backend, entries, planes.shape[1] + statistics.packed)
    facts = np.zeros((work.n_nodes, FACT_WORDS), np.int64)
    choices = np.empty((work.n_nodes, len(kept["memory"].ranges) - 1, CHOICE_WORDS), np.int64)
    state = growth.nodes, growth.rows, growth.limits, facts, choices, team.scratch, rules_of(growth)
    given = work.first_node, (draws.n_drawn, draws.features), tuple(statistics)
    _split_sparse_bins(team.summon(), entries, kept["memory"], state, *given)


@kernel
def _split_sparse_bins(
    board: Array, table: Entries, memory: Memory, state: Any, first: int, draws: Any, given: Any
) -> None:
    nodes, rows, _, facts, choices, _, rules = state
    (planes, packed, targets), (n_nodes, n_ranges, _) = given, choices.shape
    n_features, places = len(table.zero_bins), pointer(memory.places, 0)
    # A slot spares its larger descendants a pass over their rows, but costs one over features.
    least_rows = len(memory.cells) * n_features // (2 * len(table.row_bins) + 1)
    for index in range(0, n_nodes, 2):
        own = pointer(facts, index * FACT_WORDS)
        if first:
            plan_siblings(memory, nodes, rows, first + index, least_rows, own)
        else:
            plan_root(memory, planes, packed, pointer(rows, 0), own)
    for index in range(n_nodes):
        node, last_drawn = node_at(nodes, first + index), 0
        facts[index, IS_IMPURE] = is_impure(node, rows, planes, packed, targets)
        if facts[index, IS_IMPURE]:
            among = pointer(draws[1], 0), guide_of(rules, first + index, np.int64(0))
            last_drawn, _ = chosen.draw_places(node[KEY], n_features, draws[0], places, *among)
        for part in range(n_ranges):
            choice = pointer(choices, (index * n_ranges + part) * CHOICE_WORDS)
            chosen.start_choice(choice, node[KEY], last_drawn)
    share(board, n_ranges, _search_range, (table, memory, state, first, packed))
    for index in range(n_nodes):
        own = pointer(choices, index * n_ranges * CHOICE_WORDS)
        chosen.store_best(node_at(nodes, first + index), own, n_ranges)


@routine
def _search_range(
    part: int, thread: int, table: Entries, memory: Memory, state: Any, first: int, packed: bool
) -> None:
    nodes, rows, limits, facts, choices, scratch, rules = state
    (_, n_bins, width), span = memory.bins.shape, (memory.ranges[part], memory.ranges[part + 1])
    bounds = pointer(table.lowest, 0), pointer(table.highest, 0)
    columns = pointer(table.offsets, 0), pointer(table.zero_bins, 0), *bounds
    shared = columns, width, pointer(limits, 0), packed, pointer(scratch, thread * SCRATCH_WORDS)
    for turn in range(2 * len(facts)):  # those that are built come first
        index = turn % len(facts)
        own = pointer(facts, index * FACT_WORDS)
        if own[IS_BUILT] != (turn < len(facts)):
            continue
        choice = pointer(choices, (index * choices.shape[1] + part) * CHOICE_WORDS)
        rule = *shared, guide_of(rules, first + index, np.int64(0))
        if not first and n_bins * ENTRIES_TO_SUM_ROWS > len(table.row_bins):
            _sum_columns(table, memory, span, limits[0, L2])
        elif own[IS_BUILT]:
            sibling = pointer(facts, (index ^ 1) * FACT_WORDS) if first else own
            _sum_rows(table, memory, part, rows, node_at(nodes, first + index))
            rest = NO_SLOT if sibling[IS_BUILT] else sibling[SLOT]
            _pass_on(memory, span, rule, own, rest, choice)
            continue
        (bins, summaries), bar = _slot_at(memory, own[SLOT]), bar_of(own, rule[2], choice, rule[5])
        for feature in range(span[0], span[1] if own[IS_IMPURE] else 0):
            if can_reach(pointer(summaries, feature * SUMMARY_WORDS), bar):
                _try_feature(rule, bins, feature, own, choice)
                bar = bar_of(own, rule[2], choice, rule[5])


@routine
def _slot_at(memory: Memory, slot: int) -> tuple[Pointer, Pointer]:
    """Its bins and summaries."""
    (_, n_bins, width), n_features = memory.bins.shape, memory.summaries.shape[1]
    summaries = pointer(memory.summaries, slot * n_features * SUMMARY_WORDS)
    return pointer(memory.bins, slot * n_bins * width), summaries


@routine
def _add_cell(sums: Pointer, cell: Pointer, width: int) -> None:
    add_pair(sums, cell)
    if width == 3:
        sums[2] += cell[2]


@routine
def _sum_columns(table: Entries, memory: Memory, span: tuple[int, int], l2: float) -> None:
    """Fill the root's slot in order, which suits bins that are too many for any cache."""
    offsets, zero_bins = pointer(table.offsets, 0), pointer(table.zero_bins, 0)
    rows, entry_bins = pointer(table.column_rows, 0), pointer(table.column_bins, 0)
    (bins, summaries), width = _slot_at(memory, ROOT_SLOT), memory.cells.shape[1]
    for first in range(span[0], span[1], COLUMNS_AT_ONCE):
        stop = min(first + COLUMNS_AT_ONCE, span[1])
        for at in range(offsets[first] * width, offsets[stop] * width):
            bins[at] = 0
        for at in range(table.column_starts[first], table.column_starts[stop]):
            cell = pointer(memory.cells, width * rows[at])
            _add_cell(pointer(bins, width * entry_bins[at]), cell, width)
        for feature in range(first, stop):
            summary = pointer(summaries, feature * SUMMARY_WORDS)
            summarise(bins, width, offsets, zero_bins, feature, l2, summary)


@routine
def _sum_rows(table: Entries, memory: Memory, part: int, rows: Array, node: Pointer) -> None:
    """Add the node's rows to slot 0, and mark their features."""
    keep_loops_plain()
    features, row_bins = pointer(table.row_features, 0), pointer(table.row_bins, 0)
    cells, bins, marks = pointer(memory.cells, 0), pointer(memory.bins, 0), pointer(memory.marks, 0)
    (n_rows, width), size = memory.cells.shape, node[END] - node[BEGIN]
    starts, members = pointer(memory.row_starts, part * n_rows), pointer(rows, node[BEGIN])
    marks_all = size * len(table.row_bins) > ENTRIES_TO_MARK_ALL * n_rows * len(table.lowest)
    for feature in range(memory.ranges[part], memory.ranges[part + 1] if marks_all else 0):
        marks[feature] = 1
    for at in range(size):
        far = members[min(at + 2 * ROWS_AHEAD, size - 1)]
        near = pointer(row_bins, starts[members[min(at + ROWS_AHEAD, size - 1)]])
        wanted = pointer(starts, far), pointer(cells, far * width), near, pointer(near, 16)
        for address in addresses_of(wanted):
            prefetch(address)
        row = np.int64(members[at])
        cell, begin, end = pointer(cells, row * width), starts[row], starts[n_rows + row]
        if not cell[1]:  # outside the bag
            continue
        if width == 2:
            for entry in range(begin, end):
                add_pair(pointer(bins, 2 * row_bins[entry]), cell)
        else:
            for entry in range(begin, end):
                _add_cell(pointer(bins, width * row_bins[entry]), cell, width)
        for entry in range(begin, begin if marks_all else end):
            marks[features[entry]] = 1


@routine
def _pass_on(
    memory: Memory, span: tuple[int, int], rule: Any, facts: Pointer, sibling: int, choice: Pointer
) -> None:
    """Search the marked features of slot 0, move them to the node's slot and off its sibling's."""
    keep_loops_plain()
    (offsets, zero_bins, _, _), width, limits, _, spare, guide = rule
    built, (kept, own) = pointer(memory.bins, 0), _slot_at(memory, facts[SLOT])
    (rest, rests), l2, has_slot = _slot_at(memory, sibling), limits[L2], facts[SLOT] != NO_SLOT
    for feature in range(span[0], span[1] if has_slot else 0):
        own[feature * SUMMARY_WORDS + STORED] = 0.0
    bar, marked = bar_of(facts, limits, choice, guide), pointer(spare, SCRATCH_WORDS - GROUP)
    for first in range(span[0], span[1], GROUP):
        for turn in range(_take_marks(pointer(memory.marks, first), marked)):
            feature = first + marked[turn]
            begin, end = offsets[feature] * width, offsets[feature + 1] * width
            summary = pointer(own, (feature if has_slot else span[0]) * SUMMARY_WORDS)
            summarise(built, width, offsets, zero_bins, feature, l2, summary)
            if not summary[STORED]:
                continue
            if facts[IS_IMPURE] and can_reach(summary, bar):
                _try_feature(rule, built, feature, facts, choice)
                bar = bar_of(facts, limits, choice, guide)
            for at in range(begin, end):  # a slot that is lacking is slot 0 itself
                kept[at] = amount = built[at]
                rest[at] -= amount
                built[at] = 0
            if sibling != NO_SLOT:
                summary = pointer(rests, feature * SUMMARY_WORDS)
                summarise(rest, width, offsets, zero_bins, feature, l2, summary)


@routine
def _take_marks(marks: Pointer, marked: Pointer) -> int:
    """List which of a group's marks are set, and clear them."""
    words, size = recast(marks, np.int64), 0
    for word in range(GROUP // 8):
        if words[word]:
            for at in range(8 * word, 8 * word + 8):
                marked[size] = at
                size += marks[at] != 0
            words[word] = 0
    return size


@routine
def _try_feature(rule: Any, slot: Pointer, feature: int, totals: Pointer, choice: Pointer) -> None:
    """The zero bin is filled for the length of the dense route's scan."""
    (offsets, zero_bins, lowest, highest), width, limits, packed, spare, guide = rule
    priority = feature_priority(choice[chosen.KEY], feature)
    if not chosen.is_wanted(choice, priority) or not is_open(guide, feature):
        return
    start, n_codes = offsets[feature], offsets[feature + 1] - offsets[feature]
    bins, lump = pointer(slot, start * width), pointer(slot, zero_bins[feature] * width)
    for at in range(width):
        rest = totals[at]
        for code in range(n_codes):
            rest -= bins[code * width + at]
        lump[at] = rest
    fence = fence_of(guide, feature)
    gain = best_gain(bins, n_codes, width, limits, fence, packed, EVERY_CUT, spare)
    if gain > chosen.gain_to_beat(choice, priority):
        code, following, missing_left = locate(bins, n_codes, width, gain, EVERY_CUT, spare)
        middle = midpoint(highest[start + code], lowest[start + following])
        middle = np.inf if following == code else middle
        chosen.choose(choice, priority, gain, feature, np.int64(missing_left), middle)
    for at in range(width):
        lump[at] = 0
