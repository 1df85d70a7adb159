"""Tasks first find the best gain of each node and feature, and then each node's split."""

from typing import Any

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.constraints import Guide, fence_of, guide_of, is_open, rules_of
from gpuboost.backends.cpu.level_bins import (
    N_TOTALS,
    PLACED,
    POOL,
    SQUARES,
    add_totals,
    best_subset_gain,
    store_placed_set,
)
from gpuboost.backends.cpu.members import Pointer, built_node, node_at, size_of
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.scan import EVERY_CUT, best_gain, find_middle, locate
from gpuboost.backends.cpu.team import SCRATCH_WORDS, share
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import MAX_CODES, TREE, Array, Bins, Growth, Statistics, Work
from gpuboost.formulas import hashing, splitting
from gpuboost.formulas.hashing import KEY_RANGE
from gpuboost.formulas.levels import MAX_PLACES, square_unit
from gpuboost.formulas.splitting import NO_GAIN

TASK_FEATURES = 16
TASK_SET_WORDS = 4  # a feature of many levels is work enough for a task

feature_priority = inline(hashing.feature_priority)
midpoint = inline(splitting.midpoint)


def split_histograms(
    backend: CpuBackend,
    bins: Bins,
    statistics: Statistics,
    growth: Growth,
    work: Work,
    n_drawn: int,
) -> None:
    (planes, packed, targets), team = statistics, backend.team
    # Each node's gain by feature, then its totals, and then the last priority that it draws.
    spare = backend.spare_words(2 * work.n_jobs * (len(bins.lowest) + N_TOTALS + 1))
    search: Any = (
        team.scratch,
        growth.histograms,
        bins.offsets,
        growth.limits,
        packed,
        bins.categorical,
    )
    search = (*search, rules_of(growth))
    choice = n_drawn, bins.lowest, bins.highest, growth.sets, growth.set_words
    n_rows = growth.n_all_rows or targets.shape[1]
    unit, rows = square_unit(packed, n_rows), (growth.rows, planes, targets, n_rows)
    _split_histograms(team.summon(), growth.nodes, tuple(work), spare, search, unit, rows, choice)


@kernel
def _split_histograms(
    board: Array,
    nodes: Array,
    work: Work,
    spare: Array,
    given: Any,
    unit: float,
    rows: Any,
    choice: Any,
) -> None:
    (first_node, n_jobs, paired, first_slot), histograms, offsets = work, given[1], given[2]
    n_nodes, n_features, set_words = n_jobs << paired, len(offsets) - 1, choice[4]
    gains, totals = pointer(spare, 0), pointer(spare, n_nodes * n_features)
    last_drawn = pointer(totals, n_nodes * N_TOTALS)
    n_parts = min(n_features, max(-(-n_features // TASK_FEATURES), set_words // TASK_SET_WORDS))
    search = *given, totals, unit, rows[3], last_drawn, n_parts
    for index in range(n_nodes):
        number, job = first_node + index, index >> paired
        node, slot = node_at(nodes, number), first_slot + job
        if number != built_node(nodes, first_node, paired, job):
            slot = nodes[node[layout.PARENT], layout.SLOT]
        node[layout.SLOT] = slot if size_of(nodes, number) else 0
        guide, last_drawn[index] = guide_of(given[6], number, node[TREE]), KEY_RANGE
        if choice[0] < n_features and size_of(nodes, number):
            last_drawn[index] = _last_drawn(n_features, choice[0], node[layout.KEY], guide)
        # Tasks share a node's totals, so those are found, and its spread derived, before them.
        if set_words and size_of(nodes, number):
            own = pointer(totals, index * N_TOTALS)
            few = _fewest_bins(offsets, guide)
            for at in range(N_TOTALS):
                own[at] = 0
            add_totals(own, histograms, slot, few, np.int64(1))
            if slot != first_slot + job:
                add_totals(own, histograms, first_slot + job, few, np.int64(-1))
                for at in range(2 if offsets[-1] < histograms.shape[1] else 0):
                    histograms[slot, -1, at] = own[SQUARES + at]
    share(board, n_jobs * n_parts, _scan_features, (nodes, work, gains, search))
    share(board, n_nodes, _choose_split, (nodes, first_node, gains, search, rows, choice))


@routine
def _last_drawn(n_features: int, n_drawn: int, key: int, guide: Guide) -> int:
    """A priority that only ``n_drawn`` open features do not exceed, or all if there are fewer."""
    low, bit = 0, KEY_RANGE // 2
    while bit:
        n_below = 0
        for feature in range(n_features):
            n_below += feature_priority(key, feature) < low + bit and is_open(guide, feature)
        if n_below == n_drawn:
            return low + bit - 1
        low, bit = low + (bit if n_below < n_drawn else 0), bit >> 1
    return low


@routine
def _fewest_bins(offsets: Array, guide: Guide) -> tuple[int, int]:
    """The span of the open feature that has the fewest."""
    few = 0, offsets[-1] + 1
    for feature in range(len(offsets) - 1):
        if offsets[feature + 1] - offsets[feature] < few[1] - few[0] and is_open(guide, feature):
            few = offsets[feature], offsets[feature + 1]
    return few


@routine
def _bins_of(histograms: Array, slot: int, first_bin: int) -> Pointer:
    return pointer(histograms, (slot * histograms.shape[1] + first_bin) * histograms.shape[2])


@routine
def _scan_features(
    task: int, thread: int, nodes: Array, work: Work, gains: Pointer, search: Any
) -> None:
    """Derives the bins that were not built, and writes to ``gains`` [nodes, features]."""
    first_node, n_jobs, paired, first_slot = work
    scratch, histograms, offsets, n_parts = search[0], search[1], search[2], search[-1]
    n_features, n_statistics = len(offsets) - 1, histograms.shape[2]
    spare = pointer(scratch, thread * SCRATCH_WORDS)
    job, part = task % n_jobs, task // n_jobs  # so a thread keeps to the same features
    first = first_node + (job << paired)
    eldest = guide_of(search[6], first, nodes[first, TREE])  # siblings have the same features open
    for feature in range(part * n_features // n_parts, (part + 1) * n_features // n_parts):
        if not is_open(eldest, feature):
            continue
        n_codes = offsets[feature + 1] - offsets[feature]
        built = _bins_of(histograms, first_slot + job, offsets[feature])
        for index in range(job << paired, (job + 1) << paired):
            if size_of(nodes, first_node + index) == 0:
                continue
            node = node_at(nodes, first_node + index)
            bins = _bins_of(histograms, node[layout.SLOT], offsets[feature])
            if node[layout.SLOT] != first_slot + job:
                for at in range(n_codes * n_statistics):
                    bins[at] -= built[at]
            if feature_priority(node[layout.KEY], feature) > search[-2][index]:
                continue
            fence = fence_of(guide_of(search[6], first_node + index, node[TREE]), feature)
            found = _score(node, index, feature, fence, search, spare)
            gains[index * n_features + feature] = found[1]


@routine
def _score(node: Pointer, index: int, feature: int, fence: Any, search: Any, spare: Pointer) -> Any:
    """What ``best_subset_gain`` returns. A numeric feature has no items."""
    _, histograms, offsets, limits, packed, categorical, _, totals, unit, n_rows, _, _ = search
    bins = _bins_of(histograms, node[layout.SLOT], offsets[feature])
    given = bins, offsets[feature + 1] - offsets[feature], histograms.shape[2]
    own_limits = pointer(limits, layout.N_LIMITS * node[TREE])
    if categorical[feature]:
        whole = pointer(totals, index * N_TOTALS), unit, n_rows
        return best_subset_gain(*given, own_limits, fence, packed, whole, spare)
    gain = best_gain(*given, own_limits, fence, packed, _draws(node, feature, limits), spare)
    return gain, gain, 0


@routine
def _draws(node: Pointer, feature: int, limits: Array) -> Any:
    n_draws = np.int64(limits[node[TREE], layout.N_CUTS])
    return n_draws, feature_priority(node[layout.KEY], feature)


@routine
def _choose_split(
    index: int,
    thread: int,
    nodes: Array,
    first_node: int,
    gains: Pointer,
    search: Any,
    rows: Any,
    choice: Any,
) -> None:
    """Overwrites the node's fields from GAIN on."""
    scratch, histograms, offsets, limits, packed = search[:5]
    _, all_lowest, all_highest, sets, set_words = choice
    node, n_features = node_at(nodes, first_node + index), len(offsets) - 1
    for field in range(layout.GAIN, layout.N_FIELDS):
        node[field] = NO_GAIN if field == layout.GAIN else 0
    if not is_impure(node, rows[0], rows[1], packed, rows[2]):
        return
    guide, own = guide_of(search[6], first_node + index, node[TREE]), index * n_features
    spare = pointer(scratch, thread * SCRATCH_WORDS)
    feature = _choose_feature(node, index, pointer(gains, own), guide, search, spare)
    if feature < 0:
        return

    n_codes = offsets[feature + 1] - offsets[feature]
    bins, n_places = _bins_of(histograms, node[layout.SLOT], offsets[feature]), n_codes
    fence = fence_of(guide, feature)
    gain, node[layout.GAIN], n_items = _score(node, index, feature, fence, search, spare)
    if n_items:
        bins, n_places = (
            pointer(spare, PLACED),
            min(n_items + (spare[POOL + 1] > 0), 1 + MAX_PLACES),
        )
    draws = EVERY_CUT if n_items else _draws(node, feature, limits)
    code, following, missing_left = locate(bins, n_places, histograms.shape[2], gain, draws, spare)
    node[layout.FEATURE], node[layout.MISSING_LEFT] = feature, missing_left
    if n_items:
        start = (first_node + index) * set_words
        store_placed_set(pointer(sets, start), n_codes, n_items, code, missing_left, spare)
        node[layout.THRESHOLD] = layout.SET_BITS + start
        return
    if fence[3]:
        own_limits = pointer(limits, layout.N_LIMITS * node[TREE])
        cut = bins, n_codes, histograms.shape[2], (code, missing_left)
        recast(guide[0], np.float64)[layout.MIDDLE] = find_middle(*cut, own_limits, fence)
    lowest = pointer(all_lowest, feature * MAX_CODES)
    highest = pointer(all_highest, feature * MAX_CODES)
    threshold = np.inf if following == code else midpoint(highest[code], lowest[following])
    while code + 1 < n_codes and lowest[code + 1] <= threshold:
        code += 1
    node[layout.CUT] = code
    recast(node, np.float64)[layout.THRESHOLD] = (
        highest[code] if highest[code] > threshold else threshold
    )


@routine
def is_impure(node: Pointer, rows: Array, planes: Array, packed: bool, targets: Array) -> bool:
    """Whether two of the node's rows in the bag differ in target. It mostly shows at once."""
    tree, seen, first = node[TREE], False, 0.0
    for position in range(node[layout.BEGIN], node[layout.END]):
        row = rows[position] if node[layout.DEPTH] else position - tree * targets.shape[1]
        if planes[tree, 1 - packed, row] != 0:
            if seen and targets[tree, row] != first:
                return True
            seen, first = True, targets[tree, row]
    return False


@routine
def _choose_feature(
    node: Pointer, index: int, gains: Pointer, guide: Guide, search: Any, spare: Pointer
) -> int:
    """The best of the drawn features, or else the next that has a split, or else -1."""
    n_features, last_drawn = len(search[2]) - 1, search[-2][index]
    best, gain, priority = -1, NO_GAIN, -1
    for feature in range(n_features):
        own = feature_priority(node[layout.KEY], feature)
        if own > last_drawn or not is_open(guide, feature):
            continue
        if gains[feature] > gain or (gains[feature] == gain and own < priority):
            best, gain, priority = feature, gains[feature], own
    priority = KEY_RANGE
    for feature in range(n_features if best < 0 else 0):
        own = feature_priority(node[layout.KEY], feature)
        if last_drawn < own < priority and is_open(guide, feature):
            fence = fence_of(guide, feature)
            if _score(node, index, feature, fence, search, spare)[1] > NO_GAIN:
                best, priority = feature, own
    return best
