"""A task finds the splits of a run of small nodes, or tries some features of a large one."""

from typing import Any

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.cpu import desk as on
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import kernel, routine
from gpuboost.backends.cpu.criteria import many_channels, single_channel
from gpuboost.backends.cpu.desk import lay_out_rows, part, short_part
from gpuboost.backends.cpu.members import Pointer, node_at, rows_at, size_of
from gpuboost.backends.cpu.memory import address_of, atomic_add, pointer, recast
from gpuboost.backends.cpu.row_scan import BINS, DIGITS, best_split, gather_codes
from gpuboost.backends.cpu.sorting import FEW_KEYS, PLACE_BITS, PLACE_MASK, count_below, sort_keys
from gpuboost.backends.cpu.split import feature_priority, midpoint
from gpuboost.backends.cpu.team import N_THREADS, SCRATCH_WORDS, share
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import BEGIN, END, TREE, Array, Growth, Ranks, Rule, Targets, Work
from gpuboost.formulas import criteria
from gpuboost.formulas.criteria import Criterion
from gpuboost.formulas.fixed_point import wide_bits
from gpuboost.formulas.hashing import KEY_RANGE
from gpuboost.formulas.splitting import NO_GAIN

# A gain, the feature's priority and place, the code, the side for missing values; a drawn threshold.
Best = tuple[int, int, int, int, int, float]
NO_SPLIT: Any = (*np.array([NO_GAIN, -1, 0, 0, 0]), 0.0)  # Numba would specialise on plain ints
# A task: its nodes, which part of the features it has, how many parts have ended, and its Best.
FIRST, STOP, PART, N_PARTS, N_ENDED, BEST = range(6)
TASK_WORDS = 16
TASKS_PER_THREAD = 32

random_threshold, tree_gain = inline(criteria.random_threshold), inline(criteria.tree_gain)


def split_rows(
    backend: CpuBackend,
    ranks: Ranks,
    targets: Targets,
    growth: Growth,
    work: Work,
    rule: Rule,
    criterion: Criterion,
) -> None:
    team, (_, n_outputs, n_rows), n_channels = (
        backend.team,
        targets.values.shape,
        int(targets.channels[-1]),
    )
    is_single = n_channels == 1 and not targets.labelled
    programs = single_channel(criterion) if is_single else many_channels(criterion)
    sizes = on.part_sizes(n_rows, rule.features.shape[1], n_outputs, n_channels)
    desks = backend.spare_bytes(8 * team.n_threads * (on.HEAD_WORDS + sum(sizes))).view(np.int64)
    head = (
        n_outputs,
        n_channels,
        +targets.labelled,
        +targets.centred,
        rule.min_leaf,
        wide_bits(n_rows),
    )
    rows = growth.rows, targets.weights, targets.values, growth.limits
    search = rule.features, rule.n_drawn, rule.random, rule.min_split, criterion.degree
    job = programs, team.scratch, growth.nodes, rows, tuple(ranks), search
    tasks = np.zeros((TASKS_PER_THREAD * team.n_threads, TASK_WORDS), np.int64)
    span = work.first_node, work.first_node + work.n_nodes
    _split_rows(team.summon(), desks, (head, targets.channels, sizes), span, tasks, job)


@kernel
def _split_rows(
    board: Array, desks: Array, plan: Any, span: tuple[int, int], tasks: Array, job: Any
) -> None:
    (head, channels, sizes), n_threads = plan, board[N_THREADS]
    desk_words = len(desks) // n_threads
    for thread in range(n_threads):
        desk, used = pointer(desks, thread * desk_words), on.HEAD_WORDS
        for at in range(len(head)):
            desk[at] = head[at]
        desk[on.CHANNELS] = address_of(channels)
        for at in range(len(sizes)):
            desk[on.TOTALS + at], used = address_of(pointer(desk, used)), used + sizes[at]
    n_tasks = _plan_tasks(job[2], span, n_threads, job[5][1], tasks)
    share(board, n_tasks, _run_task, (desks, desk_words, tasks, job))


@routine
def _plan_tasks(
    nodes: Array, span: tuple[int, int], n_threads: int, n_drawn: int, tasks: Array
) -> int:
    total = 0
    for number in range(*span):
        total += size_of(nodes, number)
    quota, first, n_rows, n_tasks = total // (8 * n_threads) + 256, span[0], 0, 0
    for number in range(*span):
        size = size_of(nodes, number)
        n_parts = min(n_drawn, n_threads, 1 + size // (2 * quota)) if size > 2 * quota else 1
        if n_parts > 1 and first < number:
            tasks[n_tasks, FIRST], tasks[n_tasks, STOP], tasks[n_tasks, N_PARTS] = first, number, 1
            first, n_tasks = number, n_tasks + 1
        n_rows += size
        if n_rows >= quota or number == span[1] - 1:
            for own in range(n_parts):
                task = pointer(tasks, (n_tasks + own) * TASK_WORDS)
                task[FIRST], task[STOP], task[PART], task[N_PARTS] = first, number + 1, own, n_parts
            first, n_rows, n_tasks = number + 1, 0, n_tasks + n_parts
    return n_tasks


@routine
def _run_task(
    index: int, thread: int, desks: Array, desk_words: int, tasks: Array, job: Any
) -> None:
    programs, all_scratch, nodes, (rows, weights, values, limits), ranks, search = job
    features, n_drawn, is_random, min_split, degree = search
    task, desk = pointer(tasks, index * TASK_WORDS), pointer(desks, thread * desk_words)
    scratch, n_rows = pointer(all_scratch, thread * SCRATCH_WORDS), weights.shape[1]
    table = (
        pointer(ranks[0], 0),
        n_rows,
        pointer(ranks[1], 0),
        pointer(ranks[2], 0),
        pointer(ranks[3], 0),
    )
    turns = task[PART] * n_drawn // task[N_PARTS], (task[PART] + 1) * n_drawn // task[N_PARTS]
    for number in range(task[FIRST], task[STOP]):
        node = node_at(nodes, number)
        tree, size = node[TREE], node[END] - node[BEGIN]
        own_limits = pointer(limits, tree * layout.N_LIMITS)
        own_values = pointer(values, tree * desk[on.N_OUTPUTS] * n_rows * (len(values) > 1)), n_rows
        members = rows_at(rows, node, n_rows, node[BEGIN], size, short_part(desk, on.MEMBERS))
        if (
            size < min_split
            or not lay_out_rows(
                desk, members, size, pointer(weights, tree * n_rows), own_values, own_limits
            )
            or desk[on.SIZE] < min_split
        ):
            _store(node, NO_GAIN, 0, 0, 0, 0.0)
            continue

        columns = pointer(features, tree * features.shape[1]), features.shape[1]
        draw, best = (node[layout.KEY], n_drawn, is_random), NO_SPLIT
        best = _try_features(programs, desk, scratch, table, columns, draw, turns, best)
        if task[N_PARTS] > 1:
            is_last, best = _merge_parts(task, best)
            if not is_last:
                continue
        if best[0] == NO_GAIN and n_drawn < columns[1]:
            rest = n_drawn, columns[1]
            best = _try_features(programs, desk, scratch, table, columns, draw, rest, best)

        floats = recast(desk, np.float64)
        units = floats[on.WEIGHT_SCALE], floats[on.VALUE_SCALE], degree
        gain, feature = tree_gain(best[0], *units, own_limits[layout.MIN_GAIN]), columns[0][best[2]]
        if gain == NO_GAIN:
            _store(node, NO_GAIN, 0, 0, 0, 0.0)
            continue
        if size > desk[on.SIZE]:  # the desk's members may have overwritten them
            spare = recast(part(desk, on.KEYS), np.int32)
            members = rows_at(rows, node, n_rows, node[BEGIN], size, spare)
        cut, threshold = _place_threshold(desk, table, feature, best, is_random, members, size)
        _store(node, gain, feature, cut, best[4], threshold)


@routine
def _store(
    node: Pointer, gain: int, feature: int, cut: int, missing_left: int, threshold: float
) -> None:
    node[layout.GAIN], node[layout.FEATURE], node[layout.CUT] = gain, feature, cut
    node[layout.MISSING_LEFT], recast(node, np.float64)[layout.THRESHOLD] = missing_left, threshold


@routine
def _merge_parts(task: Pointer, best: Best) -> tuple[bool, Best]:
    """Post this part's result. The part that ends last gets the best of them all."""
    first, own = pointer(task, -task[PART] * TASK_WORDS), pointer(task, BEST)
    own[0], own[1], own[2], own[3], own[4], recast(own, np.float64)[5] = best
    if atomic_add(first, N_ENDED, 1) < task[N_PARTS] - 1:
        return False, best
    for other in range(task[N_PARTS]):
        own = pointer(first, other * TASK_WORDS + BEST)
        if own[0] > best[0] - (own[1] < best[1] and own[0] != NO_GAIN):
            best = own[0], own[1], own[2], own[3], own[4], recast(own, np.float64)[5]
    return True, best


@routine
def _try_features(
    programs: Any,
    desk: Pointer,
    scratch: Pointer,
    table: Any,
    columns: tuple[Pointer, int],
    draw: tuple[int, int, bool],
    turns: tuple[int, int],
    best: Best,
) -> Best:
    """The best of these turns of the draw; past ``n_drawn``, the first that has a split."""
    (key, n_drawn, is_random), (by_feature, n_rows, offsets, lowest, highest) = draw, table
    order = _order_features(desk, scratch, key, columns[1], turns[1], n_drawn == columns[1])
    for turn in range(*turns):
        priority, place = order[turn] >> PLACE_BITS, order[turn] & PLACE_MASK
        feature, drawn = columns[0][place], 0.0
        base, top = gather_codes(desk, pointer(by_feature, feature * n_rows))
        if is_random and top:
            values, codes = pointer(lowest, offsets[feature]), short_part(desk, on.CODES)
            drawn = random_threshold(highest[offsets[feature] + base + 1], values[top], priority)
            if top - base > desk[on.SIZE] * 8 and desk[on.SIZE] < 16:
                for at in range(desk[on.SIZE]):
                    codes[at] = (codes[at] > 0) + (values[codes[at]] > drawn)
            else:
                cut = _last_reached(values, base + 1, top, drawn)
                for at in range(desk[on.SIZE]):
                    codes[at] = (codes[at] > 0) + (codes[at] > cut)
            base, top = 0, 2
        to_beat = best[0] - (priority < best[1])
        gain, code, missing_left = best_split(programs, desk, scratch, base, top, to_beat)
        if gain > to_beat:
            best = gain, priority, place, code, missing_left, drawn
            if turn >= n_drawn:
                break
    return best


@routine
def _last_reached(values: Pointer, first: int, last: int, threshold: float) -> int:
    """The last code whose value is at most ``threshold``. That of ``first`` is."""
    size = last - first + 1
    while size > 1:
        half = size >> 1
        first, size = first + (half & -np.int64(values[first + half] <= threshold)), size - half
    return first


@routine
def _order_features(
    desk: Pointer, scratch: Pointer, key: int, n_features: int, n_wanted: int, takes_all: bool
) -> Pointer:
    """Keys of priority and place, the ``n_wanted`` lowest first. Any order serves to take all."""
    order, counters = part(desk, on.ORDER), recast(pointer(scratch, DIGITS), np.int32)
    if takes_all:
        for place in range(n_features):
            order[place] = feature_priority(key, place) << PLACE_BITS | place
        return order
    spare, size = pointer(order, n_features + 1), 0
    bound = KEY_RANGE // n_features * (2 * n_wanted + 4)
    while size < n_wanted:  # sorts only those that are likely to be wanted
        size = 0
        for place in range(n_features):
            priority = feature_priority(key, place)
            order[size] = priority << PLACE_BITS | place
            size += priority < bound
        bound *= 2
    if size > FEW_KEYS:
        return sort_keys(order, spare, size, KEY_RANGE - 1, counters)
    priorities = recast(pointer(scratch, BINS), np.int32)
    for at in range(size):
        priorities[at] = (order[at] >> PLACE_BITS) - KEY_RANGE // 2
    count_below(priorities, size, counters)
    for at in range(size):
        spare[counters[at]] = order[at]
    return spare


@routine
def _place_threshold(
    desk: Pointer, table: Any, feature: int, best: Best, is_random: bool, rows: Pointer, size: int
) -> tuple[int, float]:
    """``rows`` has the node's rows of weight 0 too."""
    column, start = pointer(table[0], feature * table[1]), table[2][feature]
    lowest, highest = pointer(table[3], start), pointer(table[4], start)
    cut, members = best[3], short_part(desk, on.MEMBERS)
    if is_random:
        threshold = best[5] if cut == 1 else np.inf
        base, top = gather_codes(desk, column)
        cut = _last_reached(lowest, base + 1, top, threshold)
        threshold = np.inf if cut == top else threshold
    else:
        gap = np.uint32(2**32 - 1)
        for at in range(desk[on.SIZE]):
            gap = min(gap, np.uint32(column[members[at]] - cut - 1))
        threshold = np.inf if gap >> 31 else midpoint(highest[cut], lowest[cut + 1 + gap])
    if is_random or size > desk[on.SIZE]:
        last, cut = (
            _last_reached(lowest, cut, table[2][feature + 1] - start - 1, threshold)
            if size > desk[on.SIZE]
            else cut,
            0,
        )
        for at in range(size):
            code = np.int64(column[rows[at]])
            cut = max(cut, code & -np.int64(code <= last))
    return cut, highest[cut] if highest[cut] > threshold else threshold
