"""A task takes one vector of rows through some trees, depth first.

Its stack has a *frame* for the roots, and one for each side of each depth. A frame belongs to an
edge and to the node that it leads to.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import inlined, kernel, routine
from gpuboost.backends.cpu.lanes import add_to, load, on_lanes, spread, store
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.sets import is_set, side_in
from gpuboost.backends.cpu.step import level_of
from gpuboost.backends.cpu.team import share
from gpuboost.backends.layout import SET_BITS, Array
from gpuboost.backends.tours import Tour
from gpuboost.formulas import shap, splitting

# Rows in a vector. Wide ones share the work that no row affects; a few rows would leave them empty.
NARROW, WIDE = 8, 32
# Python sees Ctrl-C only between kernels, so a thread takes about this many splits and points.
STEPS_AT_ONCE = 2**24
# A frame's vectors: whether rows agree, their pulls, the points' presences and slopes, and then
# for each point a reach, a mean, and with pairs a lever.
AGREES, PULLS, PRESENCES, SLOPES, BY_POINT = 0, 1, 2, 4, 6
REACH, MEAN, LEVER = 0, 1, 2
POINT_LANES = (0,) * 8

add_levered_term, add_term = on_lanes(shap.add_levered_term), on_lanes(shap.add_term)
agreement, pull_of = on_lanes(shap.agreement), on_lanes(shap.pull_of)
chance_of_right, credit = on_lanes(shap.chance_of_right), on_lanes(shap.credit)
edge_lever, value_side = on_lanes(shap.edge_lever), on_lanes(splitting.value_side)
left_reach, right_reach = on_lanes(shap.left_reach), on_lanes(shap.right_reach)
presence_at, slope_at = on_lanes(shap.presence_at), on_lanes(shap.slope_at)
split_mean, split_term = on_lanes(shap.split_mean), on_lanes(shap.split_term)


def credit_players(
    backend: CpuBackend, columns: Array, tour: Tour, rule: Array, pairs: bool
) -> Array:
    (n_columns, n_rows), n_points, team = columns.shape, rule.shape[1], backend.team
    width = WIDE if n_rows > 2 * NARROW else NARROW
    n_blocks, n_cells = -(-n_rows // width), tour.n_outputs * tour.n_cells(pairs)
    blocks = backend.empty((n_columns, n_blocks * width), np.float64)
    blocks[:, :n_rows], blocks[:, n_rows:] = columns, 0.0
    blocks = np.ascontiguousarray(blocks.reshape(n_columns, n_blocks, width).swapaxes(0, 1))
    # Where the blocks are too few to go round, the trees are shared out too.
    n_parts = min(team.n_threads if n_blocks < 4 * team.n_threads else 1, len(tour.first_outputs))
    parts = tour.starts.searchsorted(np.arange(n_parts + 1) * tour.starts[-1] // n_parts)
    totals = backend.empty((n_blocks, n_parts, n_cells, width), np.int64)
    frame = BY_POINT + (3 if pairs else 2) * n_points
    stacks = backend.empty((team.n_threads, 2 * tour.depth + 2, frame, width), np.float64)
    padded = np.full((2, n_points + len(POINT_LANES)), 0.5)
    padded[:, :n_points] = rule
    job = blocks, tuple(tour), padded, n_points, parts, totals, stacks
    cost = tour.values.size * n_points * (1 + pairs * tour.depth) // n_parts
    step, n_tasks = team.n_threads * max(1, STEPS_AT_ONCE // cost), n_blocks * n_parts
    for first in range(0, n_tasks, step):
        options = (0,) * width, True if pairs else None
        _credit_players(team.summon(), first, min(step, n_tasks - first), job, *options)
    whole = (totals.sum(axis=1) if n_parts > 1 else totals[:, 0]).swapaxes(0, 1)
    return whole.reshape(tour.n_outputs, -1, n_blocks * width)[:, :, :n_rows]


@kernel
def _credit_players(board: Array, first: int, size: int, job: Any, width: Any, pairs: Any) -> None:
    """``pairs`` is True or None, so that each compiles to a kernel of its own."""
    share(board, size, _credit_block, (first, job, width, pairs))


@routine
def _credit_block(task: int, thread: int, first: int, job: Any, width: Any, pairs: Any) -> None:
    """Overwrites the task's totals."""
    blocks, fields, rule, n_points, parts, totals, stacks = job
    tour, (block, part) = Tour(*fields), divmod(first + task, len(parts) - 1)
    columns = pointer(blocks, block * blocks.shape[1] * len(width))
    cells = pointer(totals, (first + task) * totals.shape[2] * len(width))
    for cell in range(totals.shape[2]):
        store(cells, cell, spread(np.int64(0), width))
    frame_words = stacks.shape[2] * len(width)
    roots = pointer(stacks, thread * stacks.shape[1] * frame_words)
    walk = roots, frame_words, pointer(rule, 0), n_points
    store(roots, AGREES, spread(1.0, width))
    for point in range(n_points):
        store(roots, _at(point, pairs) + REACH, spread(rule[1, point], width))
    for tree in range(parts[part], parts[part + 1]):
        for place in range(len(tour.values)):
            output, values = tour.first_outputs[tree] + place, tour.values.shape[1] * place
            own = pointer(cells, output * (totals.shape[2] // tour.n_outputs) * len(width))
            for split in range(tour.starts[tree], tour.starts[tree + 1]):
                _enter(tour, np.uint64(split), columns, walk, width, pairs)
                done = split
                is_last = pointer(tour.children, 2 * split)[0] < 0
                while is_last and pointer(tour.children, 2 * done)[1] <= split:
                    _leave(tour, np.uint64(done), values, own, walk, width, pairs)
                    done = pointer(tour.parents, done)[0] >> 1
                    is_last = done >= 0


@inlined
def _at(point: int, pairs: Any) -> int:
    return BY_POINT + point * (2 if pairs is None else 3)


@inlined
def _frame(walk: Any, depth: int, edge: int) -> Pointer:
    """Of the node at ``depth`` that ``edge`` leads to. The roots' edge is -1."""
    return pointer(walk[0], (2 * depth + (edge & 1) - 1) * walk[1])


@inlined
def _enter(tour: Tour, split: int, columns: Pointer, walk: Any, width: Any, pairs: Any) -> None:
    """Work out what the split's children need."""
    _, _, points, n_points = walk
    depth, right_share, earlier = tour.depths[split], tour.shares[split], tour.earlier[split]
    own = _frame(walk, depth, tour.parents[split])
    left, right = _frame(walk, depth + 1, 0), _frame(walk, depth + 1, 1)
    presences, slopes = pointer(own, PRESENCES * len(width)), pointer(own, SLOPES * len(width))
    for at in range(-(-n_points // len(POINT_LANES))):
        store(presences, at, presence_at(load(points, at, POINT_LANES), tour.priors[split]))
        store(slopes, at, slope_at(load(points, at, POINT_LANES), tour.priors[split]))

    sides = _sides(tour, split, columns, recast(left, np.int64), width)
    earlier_depth = pointer(tour.depths, max(earlier, 0) >> 1)[0] + (earlier >= 0)
    agrees = load(_frame(walk, earlier_depth, earlier), AGREES, width)
    pulls = pull_of(agrees, sides, right_share)
    store(own, PULLS, pulls)
    if tour.children[split + split] & tour.children[split + split + np.uint64(1)] < 0:
        return
    store(left, AGREES, agreement(agrees, sides, 0))
    store(right, AGREES, agreement(agrees, sides, 1))
    for point in range(n_points):
        at, chances = _at(point, pairs), chance_of_right(right_share, pulls, presences[point])
        reaches = load(own, at + REACH, width)
        store(left, at + REACH, left_reach(reaches, chances))
        store(right, at + REACH, right_reach(reaches, chances))
        if pairs is not None:
            store(left, at + LEVER, edge_lever(0, chances, pulls, slopes[point]))
            store(right, at + LEVER, edge_lever(1, chances, pulls, slopes[point]))


@inlined
def _sides(tour: Tour, split: int, columns: Pointer, spare: Pointer, width: Any) -> Any:
    column, missing_left = tour.tests[split] >> 1, tour.tests[split] & 1
    if not is_set(tour.thresholds[split]):
        threshold = recast(tour.thresholds, np.float64)[split]
        return value_side(load(columns, column, width), threshold, missing_left)
    words = pointer(tour.sets, tour.thresholds[split] - SET_BITS)
    for lane in range(len(width)):
        spare[lane] = side_in(words, level_of(columns[column * len(width) + lane]), missing_left)
    return load(spare, 0, width)


@inlined
def _leave(
    tour: Tour, split: int, first_value: int, cells: Pointer, walk: Any, width: Any, pairs: Any
) -> None:
    """Work out the split's means from its children's, and credit its player."""
    depth, right_share, n_points = tour.depths[split], tour.shares[split], walk[3]
    own, values = _frame(walk, depth, tour.parents[split]), pointer(tour.values, first_value)
    left, right = _frame(walk, depth + 1, 0), _frame(walk, depth + 1, 1)
    presences, slopes = pointer(own, PRESENCES * len(width)), pointer(own, SLOPES * len(width))
    children = pointer(tour.children, 2 * np.int64(split))
    left_child, right_child = children[0], children[1]
    left_value, right_value = values[max(~left_child, 0)], values[max(~right_child, 0)]
    pulls, total = load(own, PULLS, width), spread(0.0, width)
    for point in range(n_points):
        at, chances = _at(point, pairs), chance_of_right(right_share, pulls, presences[point])
        lefts = spread(left_value, width) if left_child < 0 else load(left, at + MEAN, width)
        rights = spread(right_value, width) if right_child < 0 else load(right, at + MEAN, width)
        store(own, at + MEAN, split_mean(lefts, rights, chances))
        terms = split_term(lefts, rights, load(own, at + REACH, width), slopes[point])
        total = add_term(total, terms)
        if pairs is not None:
            store(left, at + MEAN, terms)
    if pairs is None:
        add_to(cells, tour.players[split], credit(total, pulls))
    else:
        add_to(cells, tour.players[split] * (tour.n_players + 1), credit(total, pulls))
        _credit_pairs(tour, split, left, pulls, cells, walk, width)


@inlined
def _credit_pairs(
    tour: Tour, split: int, terms: Pointer, pulls: Any, cells: Pointer, walk: Any, width: Any
) -> None:
    """``terms`` is a frame that has them in place of means."""
    player, edge = tour.players[split], tour.parents[split]
    for depth in range(tour.depths[split], 0, -1):
        upper, above = pointer(tour.players, edge >> 1)[0], _frame(walk, depth, edge)
        if upper != player:
            total = spread(0.0, width)
            for point in range(walk[3]):
                at = _at(point, True)
                levers = load(above, at + LEVER, width)
                total = add_levered_term(total, load(terms, at + MEAN, width), levers)
            add_to(cells, upper * tour.n_players + player, credit(total, pulls))
        edge = pointer(tour.parents, edge >> 1)[0]
