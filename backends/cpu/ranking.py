"""A task takes the queries that start in a block of positions, one at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuboost.backends.cpu.backend import CpuBackend
from gpuboost.backends.cpu.compiling import intrinsic, kernel, routine
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import INT64, pointer, recast
from gpuboost.backends.cpu.spans import Program, map_span, program
from gpuboost.backends.cpu.team import share
from gpuboost.backends.cpu.translate import Emitter, inline
from gpuboost.backends.layout import Array
from gpuboost.backends.queries import Queries, Ranking
from gpuboost.formulas import ranking as formulas
from gpuboost.formulas.kinds import Floats, Ints, Namespace

BLOCK_ROWS = 2048
# Runs of this many rows are sorted by comparing all pairs, and then merged.
RUN_ROWS = 192
KEY_LANES, ODDS_LANES, PAIR_LANES = 16, 8, 4
SORTING_LINES, PAIRING_LINES = 4, 9

_falling_key, _score_of_key = inline(formulas.falling_key), inline(formulas.score_of_key)
_query_unit, _in_units = inline(formulas.query_unit), inline(formulas.in_units)
_tied_gain = inline(formulas.tied_gain)


def rank_rows(backend: CpuBackend, queries: Queries, raw: Array, ranking: Ranking) -> None:
    space = _workspace(backend, queries, SORTING_LINES)
    _rank_rows(backend.team.summon(), queries, raw, ranking, space)


def discounted_gains(
    backend: CpuBackend, queries: Queries, ranking: Ranking, discounts: Array
) -> Array:
    totals = np.empty(len(queries.starts) - 1, np.int64)
    _discounted_gains(backend.team.summon(), queries, ranking, discounts, totals)
    return totals


def lambdas(
    backend: CpuBackend,
    queries: Queries,
    ranking: Ranking,
    discounts: Array,
    ideal: Array,
    gradients: Array,
    hessians: Array,
) -> None:
    programs = (
        program(formulas.odds, ("float", "float"), width=ODDS_LANES),
        program(_add_pair, ("int", "int", *("float",) * 8), width=PAIR_LANES),
    )
    space = _workspace(backend, queries, PAIRING_LINES)
    given = queries, ranking, discounts, ideal, gradients, hessians, space, *programs
    _lambdas(backend.team.summon(), given)


def _add_pair(xp: Namespace, slopes: Ints, curvatures: Ints, *pair: Floats) -> tuple[Ints, ...]:
    """The lower row's new sums, the pair's terms, and the size of its slope."""
    slope, curvature = formulas.pair_terms(xp, *pair)
    size = xp.where(slope < 0, -slope, slope)
    return slopes + slope, curvatures + curvature, slope, curvature, size


def _workspace(backend: CpuBackend, queries: Queries, n_lines: int) -> Array:
    """int64[threads, lines, any]. A line holds a query and a vector more."""
    shape = backend.team.n_threads, n_lines, (queries.longest // KEY_LANES + 2) * KEY_LANES
    size = shape[0] * shape[1] * shape[2]
    return backend.spare_words(size)[:size].reshape(shape)


@routine
def _line(space: Array, thread: int, line: int) -> Pointer:
    return pointer(space, (thread * space.shape[1] + line) * space.shape[2])


@routine
def _n_tasks(queries: Queries) -> int:
    return -(-len(queries.rows) // BLOCK_ROWS)


@routine
def _first_query(queries: Queries, task: int) -> int:
    before = min(task * BLOCK_ROWS, len(queries.rows))
    return queries.owners[before - 1] + 1 if before else 0


@kernel
def _rank_rows(board: Array, queries: Queries, raw: Array, ranking: Ranking, space: Array) -> None:
    share(board, _n_tasks(queries), _rank_block, (queries, raw, ranking, space))


@routine
def _rank_block(
    task: int, thread: int, queries: Queries, raw: Array, ranking: Ranking, space: Array
) -> None:
    for query in range(_first_query(queries, task), _first_query(queries, task + 1)):
        first, size = queries.starts[query], queries.starts[query + 1] - queries.starts[query]
        keys, rows = _line(space, thread, 0), _line(space, thread, 1)
        spare_keys, spare_rows = _line(space, thread, 2), _line(space, thread, 3)
        for at in range(0, size, RUN_ROWS):
            given, run = pointer(queries.rows, first + at), (pointer(keys, at), pointer(rows, at))
            _sort_run(pointer(raw, 0), given, min(RUN_ROWS, size - at), run, spare_keys, spare_rows)
        width = RUN_ROWS
        while width < size:
            for at in range(0, size, 2 * width):
                middle, end = min(at + width, size), min(at + 2 * width, size)
                _merge((keys, rows), at, middle, end, (spare_keys, spare_rows))
            keys, rows, spare_keys, spare_rows = spare_keys, spare_rows, keys, rows
            width *= 2
        ranked, scores = pointer(ranking.rows, first), pointer(ranking.scores, first)
        for at in range(size):
            ranked[at], scores[at] = rows[at], _score_of_key(keys[at])


@intrinsic
def _count_below(typing: Any, own: Any, keys: Any, size: Any, counts: Any) -> Any:
    """For KEY_LANES of the int64 ``keys``, how many of all are less."""

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        emitter, vector = Emitter(builder, KEY_LANES), ir.VectorType(INT64, KEY_LANES)
        source, target = (builder.bitcast(given[at], vector.as_pointer()) for at in (0, 3))
        mine, total = (
            builder.load(source, align=8),
            cgutils.alloca_once_value(builder, vector(None)),
        )
        with cgutils.for_range(builder, given[2]) as loop:
            is_less = builder.icmp_signed(
                "<", emitter.spread(builder.load(builder.gep(given[1], [loop.index]))), mine
            )
            builder.store(builder.sub(builder.load(total), builder.sext(is_less, vector)), total)
        builder.store(builder.load(total), target, align=8)

    return types.none(own, keys, types.int64, counts), generate


@routine
def _sort_run(
    raw: Pointer, rows: Pointer, size: int, run: Any, keys: Pointer, counts: Pointer
) -> None:
    """Write the keys and the rows to ``run``, in order. The last two are spare."""
    sorted_keys, sorted_rows = run
    for at in range(size):
        keys[at], sorted_keys[at] = _falling_key(raw[rows[at]]), 0
    for at in range(0, size, KEY_LANES):
        _count_below(pointer(keys, at), keys, size, pointer(counts, at))
    n_tied = sorted_keys  # which have the same count, and so take the places from it on
    for at in range(size):
        below = counts[at]
        counts[at] = below + n_tied[below]
        n_tied[below] += 1
    for at in range(size):
        sorted_keys[counts[at]], sorted_rows[counts[at]] = keys[at], rows[at]


@routine
def _merge(source: Any, begin: int, middle: int, end: int, target: Any) -> None:
    """Merge two neighbouring runs of keys and rows, without a branch on the keys."""
    (keys, rows), (merged_keys, merged_rows) = source, target
    left, right, at = begin, middle, begin
    while left < middle and right < end:
        is_right = int(keys[right] < keys[left])
        taken = left ^ (left ^ right) & -is_right
        merged_keys[at], merged_rows[at] = keys[taken], rows[taken]
        left, right, at = left + 1 - is_right, right + is_right, at + 1
    rest = left if left < middle else right
    for step in range(end - at):
        merged_keys[at + step], merged_rows[at + step] = keys[rest + step], rows[rest + step]


@kernel
def _discounted_gains(
    board: Array, queries: Queries, ranking: Ranking, discounts: Array, totals: Array
) -> None:
    share(board, _n_tasks(queries), _gain_block, (queries, ranking, discounts, totals))


@routine
def _gain_block(
    task: int, thread: int, queries: Queries, ranking: Ranking, discounts: Array, totals: Array
) -> None:
    gains = pointer(queries.gains, 0)
    for query in range(_first_query(queries, task), _first_query(queries, task + 1)):
        first, size = queries.starts[query], queries.starts[query + 1] - queries.starts[query]
        rows, scores = pointer(ranking.rows, first), pointer(ranking.scores, first)
        n_top, begin, total = min(size, len(discounts)), 0, 0
        while begin < n_top:
            end, shared = begin + 1, np.int64(gains[rows[begin]])
            while end < size and scores[end] == scores[begin]:
                end, shared = end + 1, shared + np.int64(gains[rows[end]])
            for place in range(begin, min(end, n_top)):
                total += _tied_gain(shared, end - begin, discounts[place])
            begin = end
        totals[query] = total


@kernel
def _lambdas(board: Array, given: Any) -> None:
    share(board, _n_tasks(given[0]), _lambda_block, given)


@routine
def _lambda_block(
    task: int,
    thread: int,
    queries: Queries,
    ranking: Ranking,
    discounts: Array,
    ideal: Array,
    gradients: Array,
    hessians: Array,
    space: Array,
    find_odds: Program,
    add_pair: Program,
) -> None:
    slopes, curvatures = _line(space, thread, 0), _line(space, thread, 1)
    scores, odds = _floats(space, thread, 2), _floats(space, thread, 3)
    gains, by_place = _floats(space, thread, 4), _floats(space, thread, 5)
    gain_of, upper_sums = pointer(queries.gains, 0), _line(space, thread, 6)
    gradient_of, hessian_of = pointer(gradients, 0), pointer(hessians, 0)
    for query in range(_first_query(queries, task), _first_query(queries, task + 1)):
        first, size = queries.starts[query], queries.starts[query + 1] - queries.starts[query]
        rows, ranked = pointer(ranking.rows, first), pointer(ranking.scores, first)
        n_top, end, total = min(size, len(discounts)), size + (-size & PAIR_LANES - 1), 0
        for at in range(size):
            scores[at], gains[at] = ranked[at], gain_of[rows[at]]
            slopes[at], curvatures[at], by_place[at] = 0, 0, discounts[at] if at < n_top else 0.0
        if ideal[query]:
            span = 0, size + (-size & ODDS_LANES - 1)
            map_span(find_odds, (scores, scores[n_top // 2]), (odds,), 0, span, slopes)
            # Rows with no gain and no odds fill the last vector, and add nothing to any pair.
            for at in range(size, size + PAIR_LANES):
                scores[at], odds[at], gains[at], by_place[at] = 0.0, 0.0, 0.0, 0.0
            lines, sums = (scores, odds, gains, by_place), (slopes, curvatures)
            total = _sum_pairs(add_pair, lines, min(n_top, size - 1), end, sums, upper_sums)
        unit = _query_unit(total, ideal[query])
        for at in range(size):
            gradient_of[rows[at]] = _in_units(slopes[at], unit)
            hessian_of[rows[at]] = _in_units(curvatures[at], unit)


@routine
def _floats(space: Array, thread: int, line: int) -> Pointer:
    return recast(_line(space, thread, line), np.float64)


@routine
def _sum_pairs(
    add_pair: Program, lines: Any, n_upper: int, end: int, sums: Any, upper_sums: Pointer
) -> int:
    """Add the pairs' terms to their rows' ``sums``, and return the total of the slopes' sizes.

    ``upper_sums`` is three spare lines. A store to ``sums`` would stall the next vector load.
    """
    (scores, odds, gains, by_place), (slopes, curvatures), total = lines, sums, 0
    for at in range(n_upper):
        inputs = *sums, scores[at], odds[at], gains[at], by_place[at], *lines
        own = pointer(upper_sums, 3 * at)
        own[0], own[1], own[2] = 0, 0, 0
        map_span(add_pair, inputs, sums, 0, (at + 1 & -PAIR_LANES, end), own)
    for at in range(n_upper):
        slopes[at] -= upper_sums[3 * at]
        curvatures[at] += upper_sums[3 * at + 1]
        total += upper_sums[3 * at + 2]
    return total
