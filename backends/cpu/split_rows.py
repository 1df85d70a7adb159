"""A task finds the splits of a run of small nodes, or tries some features of a large one."""

from typing import Any

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.cpu import desk as on
from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import keep_loops_plain, kernel, routine
from gpuboost.backends.cpu.constraints import rules_of
from gpuboost.backends.cpu.criteria import programs_of
from gpuboost.backends.cpu.desk import floats, longs, shorts
from gpuboost.backends.cpu.draws import columns_on, count_open, order_features
from gpuboost.backends.cpu.entries import order_entries
from gpuboost.backends.cpu.level_rows import count_orderings, has_levels, store_set
from gpuboost.backends.cpu.members import Pointer, size_of
from gpuboost.backends.cpu.memory import addresses_of, atomic_add, pointer, prefetch, recast
from gpuboost.backends.cpu.node_rows import (
    fetch_ahead,
    gather_codes,
    lay_out_rows,
    rows_of,
    take_sign,
)
from gpuboost.backends.cpu.random_cuts import LANES, best_cut, sum_cuts
from gpuboost.backends.cpu.row_scan import scan_entries
from gpuboost.backends.cpu.sorting import PLACE_BITS, PLACE_MASK
from gpuboost.backends.cpu.split import midpoint
from gpuboost.backends.cpu.team import N_THREADS, share
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import (
    BEGIN,
    CUT,
    END,
    FEATURE,
    GAIN,
    N_FIELDS,
    THRESHOLD,
    TREE,
    Array,
    Growth,
    Ranks,
    Rule,
    Targets,
    Work,
)
from gpuboost.formulas import criteria
from gpuboost.formulas.criteria import Criterion
from gpuboost.formulas.fixed_point import wide_bits
from gpuboost.formulas.levels import BLOCK_BITS
from gpuboost.formulas.splitting import NO_GAIN

# A task has its nodes, which part of the features it takes, and how many parts have ended;
FIRST, STOP, PART, N_PARTS, N_ENDED = range(5)
# then the best split so far. A random cut has a row for its code, and a drawn threshold.
BEST_GAIN, PRIORITY, COLUMN, CHANNEL, CODE, MISSING_LEFT, DRAWN = range(5, 12)
TASK_WORDS = 16
TASKS_PER_THREAD = 32
ROOTS_BEFORE_PRESORTING = 2
MAX_PRESORTED = 2**27  # cells, of 8 bytes each

tree_gain = inline(criteria.tree_gain)


def split_rows(
    backend: CpuBackend,
    ranks: Ranks,
    targets: Targets,
    growth: Growth,
    work: Work,
    rule: Rule,
    criterion: Criterion,
) -> None:
    team, X, n_channels = backend.team, ranks.X, targets.n_channels
    (n_lines, n_outputs, n_rows), n_columns = targets.values.shape, rule.features.shape[1]
    presorted = _presorted(backend, ranks, growth, rule) if work.first_node == 0 else 0
    # In the order of the desk's head.
    numbers: Any = n_rows, len(ranks.by_feature), n_columns, n_outputs, n_channels
    numbers += ranks.by_feature.itemsize, targets.labelled, targets.centred, n_lines > 1
    numbers += wide_bits(n_rows), criterion.degree, *rule[1:], presorted
    numbers += (0, 0, 0, 0) if X is None else (X.ctypes.data, *X.strides, X.itemsize)
    level_codes = growth.set_words << BLOCK_BITS
    traits, paths, _, *flags, _ = rules_of(growth)
    numbers += level_codes, traits.shape[2] - layout.TRAIT_GROUPS, *flags
    arrays: Any = *targets[:3], growth.nodes, growth.rows, growth.limits, rule.features
    arrays += ranks.categorical, growth.sets, traits, paths
    # As bytes, so that the width of the codes needs no compilation of its own.
    arrays = ranks.by_feature.view(np.uint8), ranks.by_row.view(np.uint8), *ranks[1:4], *arrays

    sizes = on.part_sizes(n_rows, n_columns, n_outputs, n_channels, level_codes)
    n_words = team.n_threads * (on.HEAD_WORDS + sum(sizes))
    desks = backend.spare_words(n_words)[:n_words]
    tasks = np.zeros((TASKS_PER_THREAD * team.n_threads, TASK_WORDS), np.int64)
    span = work.first_node, work.first_node + work.n_nodes
    # Numba is slow to type a program inside a tuple.
    programs = programs_of(criterion, growth.confines)
    _split_rows(team.summon(), *programs, desks, np.array(numbers), arrays, sizes, span, tasks)


def _presorted(backend: CpuBackend, ranks: Ranks, growth: Growth, rule: Rule) -> int:
    """The address of each column's sorted keys, once roots of all rows keep coming; or 0."""
    codes, root = ranks.by_feature, growth.nodes[0]
    is_whole = root[END] - root[BEGIN] == codes.shape[1]
    if backend.presorted is None or rule.random or codes.itemsize == 1 or not is_whole:
        return 0
    _, n_roots, keys = backend.presorted.get(id(codes), (codes, 0, None))
    if keys is None and n_roots >= ROOTS_BEFORE_PRESORTING and codes.size <= MAX_PRESORTED:
        keys = np.full((len(codes), codes.shape[1] + 1), -1)

        def sort(feature: int) -> None:
            keys[feature, :-1] = codes[feature].astype(np.int64) << PLACE_BITS | np.arange(
                codes.shape[1]
            )
            keys[feature, :-1].sort()

        backend.each(sort, range(len(codes)))
    backend.presorted[id(codes)] = codes, n_roots + 1, keys
    return 0 if keys is None else int(keys.ctypes.data)


@kernel
def _split_rows(
    board: Array,
    fold: Any,
    finish: Any,
    desks: Array,
    numbers: Array,
    arrays: Any,
    sizes: Any,
    span: tuple[int, int],
    tasks: Array,
) -> None:
    keep_loops_plain()
    programs = fold, finish
    addresses, desk_words = addresses_of(arrays), len(desks) // board[N_THREADS]
    desk = pointer(desks, 0)
    for thread in range(board[N_THREADS]):
        desk, used = pointer(desks, thread * desk_words), on.HEAD_WORDS
        for at in range(len(numbers)):
            desk[at] = numbers[at]
        for at in range(len(addresses)):
            desk[len(numbers) + at] = addresses[at]
        for at in range(len(sizes)):
            desk[on.FIRST_PART + at], used = (
                addresses_of((pointer(desk, used),))[0],
                used + sizes[at],
            )
        for at in range(1 + desk[on.N_CHANNELS]):
            longs(desk, on.NOTHING)[at] = 0
    most_parts = -(-desk[on.N_DRAWN] // LANES) if desk[on.RANDOM] else desk[on.N_DRAWN]
    nodes = longs(desk, on.NODES)
    n_tasks = _plan_tasks(nodes, span, board[N_THREADS], most_parts, pointer(tasks, 0))
    share(board, n_tasks, _run_task, (programs, pointer(desks, 0), desk_words, pointer(tasks, 0)))


@routine
def _plan_tasks(
    nodes: Pointer, span: tuple[int, int], n_threads: int, most_parts: int, tasks: Pointer
) -> int:
    keep_loops_plain()
    total = 0
    for number in range(*span):
        total += size_of(nodes, number)
    quota, first, n_rows, n_tasks = total // (8 * n_threads) + 256, span[0], 0, 0
    for number in range(*span):
        size = size_of(nodes, number)
        n_parts = min(most_parts, n_threads, 1 + size // (2 * quota)) if size > 2 * quota else 1
        if n_parts > 1 and first < number:
            task = pointer(tasks, n_tasks * TASK_WORDS)
            task[FIRST], task[STOP], task[N_PARTS] = first, number, 1
            first, n_tasks = number, n_tasks + 1
        n_rows += size
        if n_rows >= quota or number == span[1] - 1:
            for part in range(n_parts):
                task = pointer(tasks, (n_tasks + part) * TASK_WORDS)
                task[FIRST], task[STOP], task[PART] = first, number + 1, part
                task[N_PARTS] = n_parts
            first, n_rows, n_tasks = number + 1, 0, n_tasks + n_parts
    return n_tasks


@routine
def _run_task(
    index: int, thread: int, programs: Any, desks: Pointer, desk_words: int, tasks: Pointer
) -> None:
    task, desk = pointer(tasks, index * TASK_WORDS), pointer(desks, thread * desk_words)
    n_drawn, nodes = desk[on.N_DRAWN], longs(desk, on.NODES)
    for number in range(task[FIRST], task[STOP]):
        node = pointer(nodes, number * N_FIELDS)
        if number + 1 < task[STOP]:
            fetch_ahead(desk, pointer(node, N_FIELDS))
        task[BEST_GAIN], task[PRIORITY] = NO_GAIN, -1
        is_large = node[END] - node[BEGIN] >= desk[on.MIN_SPLIT]
        n_open = count_open(desk) if is_large and lay_out_rows(desk, node, number) else 0
        first, stop = 0, min(n_drawn, n_open)
        if task[N_PARTS] > 1:
            first, stop = (
                task[PART] * stop // task[N_PARTS],
                (task[PART] + 1) * stop // task[N_PARTS],
            )
        if first < stop:
            _try_features(programs, desk, node, task, first, stop)
        if task[N_PARTS] > 1 and not _merge_parts(task):
            return
        if task[BEST_GAIN] == NO_GAIN and n_drawn < n_open:
            _try_features(programs, desk, node, task, n_drawn, n_open)
        _store_split(desk, node, task)
    # By now the values behind the codes have reached the cache.
    for number in range(task[FIRST], task[STOP]):
        node = pointer(nodes, number * N_FIELDS)
        if node[GAIN] != NO_GAIN and not has_levels(desk, node[FEATURE]):
            _place_threshold(desk, node)


@routine
def _try_features(
    programs: Any, desk: Pointer, node: Pointer, task: Pointer, first: int, stop: int
) -> None:
    """Improve on the task's split with these turns of the draw; past ``n_drawn``, only once."""
    order, columns = order_features(desk, node[layout.KEY], stop), columns_on(desk)
    for turn in range(first, stop):
        priority, column = order[turn] >> PLACE_BITS, columns[order[turn] & PLACE_MASK]
        if desk[on.RANDOM]:
            lane = (turn - first) % LANES
            if lane == 0:
                sum_cuts(desk, pointer(order, turn), min(LANES, stop - turn))
            gain, row, missing_left, drawn = best_cut(programs, desk, lane)
            if gain > _gain_to_beat(task, priority):
                task[BEST_GAIN], task[PRIORITY], task[COLUMN] = gain, priority, column
                task[CODE], task[MISSING_LEFT] = row, missing_left
                recast(task, np.float64)[DRAWN] = drawn
        else:
            _try_every_cut(programs, desk, task, column, priority)
        if turn >= desk[on.N_DRAWN] and task[BEST_GAIN] != NO_GAIN:
            return


@routine
def _try_every_cut(programs: Any, desk: Pointer, task: Pointer, column: int, priority: int) -> None:
    take_sign(desk, column)
    for channel in range(count_orderings(desk) if has_levels(desk, column) else 1):
        keys, size, base, is_binned = order_entries(desk, column, channel)
        to_beat = _gain_to_beat(task, priority)
        gain, code, missing_left = scan_entries(programs, desk, keys, size, is_binned, to_beat)
        if gain > to_beat:
            task[BEST_GAIN], task[PRIORITY], task[COLUMN] = gain, priority, column
            task[CHANNEL], task[CODE], task[MISSING_LEFT] = channel, base + code, missing_left


@routine
def _gain_to_beat(task: Pointer, priority: int) -> Any:
    """The lower priority wins a tie."""
    return task[BEST_GAIN] - (priority < task[PRIORITY])


@routine
def _merge_parts(task: Pointer) -> bool:
    """Whether this part ended last. If so, it now has the best split of them all."""
    first = pointer(task, -task[PART] * TASK_WORDS)
    if atomic_add(first, N_ENDED, 1) < task[N_PARTS] - 1:
        return False
    for part in range(task[N_PARTS]):
        other = pointer(first, part * TASK_WORDS)
        if other[BEST_GAIN] > _gain_to_beat(task, other[PRIORITY]):
            for word in range(BEST_GAIN, DRAWN + 1):
                task[word] = other[word]
    return True


@routine
def _store_split(desk: Pointer, node: Pointer, task: Pointer) -> None:
    """Until ``_place_threshold``, THRESHOLD holds the next code, unless the threshold was drawn."""
    keep_loops_plain()
    head = recast(desk, np.float64)
    limits = pointer(floats(desk, on.LIMITS), node[TREE] * layout.N_LIMITS)
    node[GAIN] = NO_GAIN
    if task[BEST_GAIN] != NO_GAIN:
        units = head[on.WEIGHT_SCALE], head[on.VALUE_SCALE], desk[on.DEGREE]
        node[GAIN] = tree_gain(task[BEST_GAIN], *units, limits[layout.MIN_GAIN])
    if node[GAIN] == NO_GAIN:
        node[FEATURE] = node[CUT] = node[layout.MISSING_LEFT] = node[THRESHOLD] = 0
        return
    column, cut, size, codes = task[COLUMN], task[CODE], desk[on.SIZE], shorts(desk, on.CODES)
    node[FEATURE], node[layout.MISSING_LEFT] = column, task[MISSING_LEFT]
    if has_levels(desk, column):
        words = pointer(longs(desk, on.SETS), node[layout.SLOT])
        split = column, task[CHANNEL], 1 if desk[on.RANDOM] else cut, task[MISSING_LEFT]
        store_set(desk, split, task[PRIORITY], recast(task, np.float64)[DRAWN], words)
        node[CUT], node[THRESHOLD] = 0, layout.SET_BITS + node[layout.SLOT]
        return
    if desk[on.RANDOM]:
        codes[0], node[THRESHOLD] = task[CODE], task[DRAWN]
        cut = np.int64(gather_codes(desk, column, codes, 1)[0])
    else:
        gather_codes(desk, column, shorts(desk, on.MEMBERS), size)
        gap = np.uint64(2**63)
        for at in range(size):
            gap = min(gap, np.uint64(codes[at] - cut - 1))
        node[THRESHOLD] = cut if gap >> np.uint64(63) else cut + 1 + np.int64(gap)
        prefetch(desk[on.LOWEST] + 8 * (longs(desk, on.OFFSETS)[column] + node[THRESHOLD]))
    prefetch(desk[on.HIGHEST] + 8 * (longs(desk, on.OFFSETS)[column] + cut))
    # A negative cut marks a node that has rows of weight 0.
    node[CUT] = cut if size == node[END] - node[BEGIN] else -cut


@routine
def _place_threshold(desk: Pointer, node: Pointer) -> None:
    keep_loops_plain()
    start, cut = longs(desk, on.OFFSETS)[node[FEATURE]], abs(node[CUT])
    lowest = pointer(floats(desk, on.LOWEST), start)
    highest = pointer(floats(desk, on.HIGHEST), start)
    threshold, following = recast(node, np.float64)[THRESHOLD], node[THRESHOLD]
    if not desk[on.RANDOM]:
        threshold = np.inf if following == cut else midpoint(highest[cut], lowest[following])
    if node[CUT] < 0:
        size, codes = node[END] - node[BEGIN], shorts(desk, on.CODES)
        gather_codes(desk, node[FEATURE], rows_of(desk, node, shorts(desk, on.MEMBERS)), size)
        for at in range(size):
            if codes[at] > cut and (
                desk[on.RANDOM] or codes[at] < following or threshold == np.inf
            ):
                cut = codes[at] if lowest[codes[at]] <= threshold else cut
    node[CUT] = cut
    recast(node, np.float64)[THRESHOLD] = highest[cut] if highest[cut] > threshold else threshold
