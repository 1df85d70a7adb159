"""A task searches a node of a sparse table by the sorted route, or some features of a large one.

A large node picks its rows out of each drawn column, which is in order already. A small one sorts
the entries of its rows. Either way a feature's entries become bins, one of them the lump of zeros,
and the dense route's scan scores those.
"""

from typing import Any

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.cpu import desk as on
from gpuboost.backends.cpu import sparse_choice as chosen
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.criteria import programs_of
from gpuboost.backends.cpu.desk import floats, longs, shorts
from gpuboost.backends.cpu.members import Pointer, node_at, size_of
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.node_rows import guide_on, lay_out_rows
from gpuboost.backends.cpu.sorting import PLACE_BITS, PLACE_MASK, sort_codes
from gpuboost.backends.cpu.sparse_choice import CHOICE_WORDS
from gpuboost.backends.cpu.sparse_desk import (
    COLUMN_BINS,
    COLUMN_ROWS,
    COLUMN_STARTS,
    DRAWN,
    FOUND,
    GATHERED,
    MARKS,
    MAX_GATHERED,
    MEMBER_OF,
    N_BINS,
    N_ENTRIES,
    PLACE_STARTS,
    PLACES,
    ROW_BINS,
    ROW_FEATURES,
    ROW_STARTS,
    SORTED,
    new_desks,
    take_constraints,
    take_tree,
)
from gpuboost.backends.cpu.sparse_scan import try_place
from gpuboost.backends.cpu.split import feature_priority
from gpuboost.backends.cpu.split_rows import tree_gain
from gpuboost.backends.cpu.team import share
from gpuboost.backends.layout import BEGIN, END, Array, Draws, Entries, Growth, Rule, Targets, Work
from gpuboost.formulas.criteria import Criterion
from gpuboost.formulas.splitting import NO_GAIN

# About what these take in nanoseconds: a column and each of its entries; reading an entry of a
# row, and sorting it; the least work that is worth sharing among threads.
COLUMN_COST, COLUMN_ENTRY_COST, ROW_ENTRY_COST, SORTING_COST = 20.0, 1.2, 2.0, 12.0
SHARED_COST = 200_000.0


def split_sparse_rows(
    backend: CpuBackend,
    entries: Entries,
    draws: Draws,
    targets: Targets,
    growth: Growth,
    work: Work,
    rule: Rule,
    criterion: Criterion,
    kept: dict[str, Any],
) -> None:
    team = backend.team
    if not kept:
        kept["desks"] = new_desks(team.n_threads, entries, len(draws.places), targets)
    if not work.first_node:
        take_tree(kept["desks"], draws, targets, growth, rule, criterion)
    if growth.constraints is not None:
        take_constraints(kept["desks"], growth)
    choices = np.empty((work.n_nodes, team.n_threads, CHOICE_WORDS), np.int64)
    given = kept["desks"], growth.nodes, work.first_node, choices
    _split_sparse_rows(team.summon(), *programs_of(criterion, growth.confines), *given)


@kernel
def _split_sparse_rows(
    board: Array, fold: Any, finish: Any, desks: Array, nodes: Array, first: int, choices: Array
) -> None:
    n_nodes, n_parts, _ = choices.shape
    share(board, n_nodes * n_parts, _search_node, ((fold, finish), desks, nodes, first, choices))
    for index in range(n_nodes):
        own = pointer(choices, index * n_parts * CHOICE_WORDS)
        chosen.store_best(node_at(nodes, first + index), own, n_parts)


@routine
def _search_node(
    task: int, thread: int, programs: Any, desks: Array, nodes: Array, first: int, choices: Array
) -> None:
    n_nodes, n_parts, _ = choices.shape
    index, part, desk = task % n_nodes, task // n_nodes, pointer(desks, thread * desks.shape[1])
    node, size = node_at(nodes, first + index), size_of(nodes, first + index)
    choice = pointer(choices, (index * n_parts + part) * CHOICE_WORDS)
    n_drawn, n_places = desk[on.N_DRAWN], desk[on.N_COLUMNS]
    by_rows, by_columns = _costs(desk, size, n_drawn)
    if by_rows < by_columns or by_columns < SHARED_COST:
        n_parts = 1
    chosen.start_choice(choice, node[layout.KEY], 0)
    is_large = node[END] - node[BEGIN] >= desk[on.MIN_SPLIT]
    if part >= n_parts or not is_large or not lay_out_rows(desk, node, first + index):
        return
    drawn = recast(shorts(desk, DRAWN), np.uint32), longs(desk, on.FEATURES), guide_on(desk)
    last_drawn, n_drawn = chosen.draw_places(node[layout.KEY], n_places, n_drawn, *drawn)
    choice[chosen.LAST_DRAWN] = last_drawn
    for n_tried in (n_drawn, n_places):
        by_rows, by_columns = _costs(desk, size, n_tried)
        if n_parts > 1 or by_rows >= by_columns or not _try_rows(programs, desk, choice, n_tried):
            span = part * n_tried // n_parts, (part + 1) * n_tried // n_parts
            _try_columns(programs, desk, choice, span, n_tried == n_places)
        if choice[chosen.GAIN] != NO_GAIN or n_drawn == n_places:
            break
    head, min_gain = recast(desk, np.float64), floats(desk, on.LIMITS)[layout.MIN_GAIN]
    units = head[on.WEIGHT_SCALE], head[on.VALUE_SCALE], desk[on.DEGREE]
    choice[chosen.GAIN] = tree_gain(choice[chosen.GAIN], *units, min_gain)


@routine
def _costs(desk: Pointer, size: int, n_tried: int) -> tuple[float, float]:
    """Of finding a node's entries for this many features, by rows and by columns."""
    tried, in_node = n_tried / desk[on.N_FEATURES], desk[N_ENTRIES] / desk[on.N_ROWS] * size
    by_columns = n_tried * COLUMN_COST + tried * desk[N_ENTRIES] * COLUMN_ENTRY_COST
    return in_node * (ROW_ENTRY_COST + tried * SORTING_COST), by_columns


@routine
def _try_columns(
    programs: Any, desk: Pointer, choice: Pointer, span: tuple[int, int], every: bool
) -> None:
    """For this span of the drawn places, or of ``every`` place."""
    members, member_of, found = (
        shorts(desk, on.MEMBERS),
        shorts(desk, MEMBER_OF),
        longs(desk, FOUND),
    )
    starts, rows = longs(desk, COLUMN_STARTS), shorts(desk, COLUMN_ROWS)
    bins = shorts(desk, COLUMN_BINS)
    for at in range(desk[on.SIZE]):
        member_of[members[at]] = at
    for turn in range(*span):
        place = turn if every else np.int64(shorts(desk, DRAWN)[turn])
        priority = feature_priority(choice[chosen.KEY], place)
        if not chosen.is_wanted(choice, priority):
            continue
        feature, size = longs(desk, on.FEATURES)[place], 0
        for at in range(starts[feature], starts[feature + 1]):
            member = np.int64(member_of[rows[at]])
            found[size] = np.int64(bins[at]) << PLACE_BITS | member
            size += bool(member >= 0)
        if size:
            try_place(programs, desk, choice, priority, feature, found, size)
    for at in range(desk[on.SIZE]):
        member_of[members[at]] = -1


@routine
def _try_rows(programs: Any, desk: Pointer, choice: Pointer, n_tried: int) -> bool:
    """For the drawn places or for all. False if there is no room for the node's entries."""
    drawn, features, marks = shorts(desk, DRAWN), longs(desk, on.FEATURES), shorts(desk, MARKS)
    every = n_tried == desk[on.N_COLUMNS]
    for turn in range(0 if every else n_tried):
        marks[features[drawn[turn]]] = 1
    size = _gather(desk, every)
    for turn in range(0 if every else n_tried):
        marks[features[drawn[turn]]] = 0
    if size <= 0:
        return not size

    room, counters = desk[MAX_GATHERED], shorts(desk, on.DIGITS)
    bins, spare = shorts(desk, GATHERED), longs(desk, SORTED)
    keys = sort_codes(bins, np.int64(0), size, desk[N_BINS], spare, pointer(spare, room), counters)
    owners, members, first = pointer(bins, room), pointer(bins, 2 * room), 0
    starts, places = longs(desk, PLACE_STARTS), longs(desk, PLACES)
    while first < size:
        feature, stop = np.int64(owners[keys[first] & PLACE_MASK]), first
        while stop < size and owners[keys[stop] & PLACE_MASK] == feature:
            keys[stop] = keys[stop] & ~PLACE_MASK | members[keys[stop] & PLACE_MASK]
            stop += 1
        for at in range(starts[feature], starts[feature + 1]):
            priority = feature_priority(choice[chosen.KEY], places[at])
            if chosen.is_wanted(choice, priority):
                own = pointer(keys, first)
                try_place(programs, desk, choice, priority, feature, own, stop - first)
        first = stop
    return True


@routine
def _gather(desk: Pointer, every: bool) -> int:
    """List the bin, feature and member of each marked entry. Returns how many, or -1."""
    starts, features = longs(desk, ROW_STARTS), shorts(desk, ROW_FEATURES)
    row_bins, marks, room = shorts(desk, ROW_BINS), shorts(desk, MARKS), desk[MAX_GATHERED]
    bins, rows, size = shorts(desk, GATHERED), shorts(desk, on.MEMBERS), 0
    owners, members = pointer(bins, room), pointer(bins, 2 * room)
    for member in range(desk[on.SIZE]):
        begin, end = starts[rows[member]], starts[rows[member] + 1]
        if size + end - begin > room:
            return -1
        for at in range(begin, end):
            if every or marks[features[at]]:
                bins[size], owners[size], members[size] = row_bins[at], features[at], member
                size += 1
    return size
