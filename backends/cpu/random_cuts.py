"""Draws and scores one cut for each of several features at once, a feature to each vector lane.

A feature offers up to three candidates, which lie ``LANES`` apart in the lines of ``row_scan``.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu import desk as on
from gpuboost.backends.cpu.compiling import keep_loops_plain, routine
from gpuboost.backends.cpu.criteria import LINE, score
from gpuboost.backends.cpu.desk import floats, longs, shorts
from gpuboost.backends.cpu.draws import columns_on
from gpuboost.backends.cpu.lanes import add_to, gather_floats, load, on_lanes, spread, store
from gpuboost.backends.cpu.level_rows import has_levels, random_level_value
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.node_rows import gather_codes, take_sign
from gpuboost.backends.cpu.row_scan import COUNTS, GAINS, LEFT_WEIGHTS
from gpuboost.backends.cpu.scan import left_is_heavier
from gpuboost.backends.cpu.sorting import PLACE_BITS, PLACE_MASK
from gpuboost.formulas import criteria
from gpuboost.formulas.elementary import maximum, minimum
from gpuboost.formulas.kinds import Floats, Ints, Namespace

LANES = 8
WIDTH = (0,) * LANES
BLOCK_ROWS = 4096  # the values of a larger node are fetched twice

# Who goes left: the values up to the threshold; every value; or the first and the missing.
UP_TO, PRESENT, WITH_MISSING = range(3)
# The vectors of the part BINS. The first six are by feature, and the next by UP_TO and PRESENT.
COLUMNS, PRIORITIES, STARTS, LOW_CODES, HAS_MISSING, BELOW = range(6)
THRESHOLDS, TOPS, TOP_ROWS, VALUES = range(6, 14, 2)
NO_CODE = 2**31


def _lesser(xp: Namespace, so_far: Floats, value: Floats) -> Floats:
    return minimum(xp, so_far, value)


def _greater(xp: Namespace, so_far: Floats, value: Floats) -> Floats:
    return maximum(xp, so_far, value)


def _note_missing(xp: Namespace, so_far: Ints, value: Floats) -> Ints:
    return so_far | xp.where(value != value, -1, 0)


def _draw(xp: Namespace, below: Floats, above: Floats, priority: Ints) -> Floats:
    return criteria.random_threshold(xp, below + 0.0, above + 0.0, priority)  # one kind of zero


def _mask_left(xp: Namespace, value: Floats, threshold: Floats) -> Ints:
    return xp.where(value <= threshold, -1, 0)


def _value_if(xp: Namespace, mask: Ints, value: Floats) -> Floats:
    return xp.from_bits(xp.bits_of(value) | (mask ^ -1))  # or else NaN


def _row_of_top(xp: Namespace, so_far: Ints, top: Floats, row: Ints, value: Floats) -> Ints:
    return xp.where(value >= top, row, so_far)


def _amount_if(xp: Namespace, mask: Ints, amount: Ints) -> Ints:
    return mask & amount


def _add_if(xp: Namespace, so_far: Ints, mask: Ints, amount: Ints) -> Ints:
    return so_far + (mask & amount)


def _add_missing(xp: Namespace, left: Ints, present: Ints, total: Ints) -> Ints:
    return left + (total - present)


lesser, greater, draw = on_lanes(_lesser), on_lanes(_greater), on_lanes(_draw)
note_missing, mask_left = on_lanes(_note_missing), on_lanes(_mask_left)
value_if, row_of_top = on_lanes(_value_if), on_lanes(_row_of_top)
amount_if, add_if, add_missing = on_lanes(_amount_if), on_lanes(_add_if), on_lanes(_add_missing)


@routine
def sum_cuts(desk: Pointer, order: Pointer, n_lanes: int) -> None:
    """Make the candidates of the features that these keys of ``order_features`` stand for."""
    keep_loops_plain()
    words, size = longs(desk, on.BINS), desk[on.SIZE]
    for lane in range(LANES):
        key = order[min(lane, n_lanes - 1)]
        words[COLUMNS * LANES + lane] = column = columns_on(desk)[key & PLACE_MASK]
        words[PRIORITIES * LANES + lane] = key >> PLACE_BITS
        words[STARTS * LANES + lane] = desk[on.X] + column * desk[on.X_COLUMN_BYTES]
        words[LOW_CODES * LANES + lane] = NO_CODE
    desk[on.ANY_MISSING] = _draw_thresholds(desk, n_lanes)

    lines, lefts, zeros = longs(desk, on.CANDIDATES), longs(desk, on.LEFTS), spread(0, WIDTH)
    for kind in range(1 + desk[on.ANY_MISSING]):
        store(floats(desk, on.BINS), TOPS + kind, spread(-np.inf, WIDTH))
        store(pointer(lines, LEFT_WEIGHTS), kind, zeros)
        store(pointer(lines, COUNTS), kind, zeros)
        for channel in range(desk[on.N_PRESENT]):
            store(pointer(lefts, channel * LINE), kind, zeros)
    for first in range(0, size, BLOCK_ROWS):
        if size > BLOCK_ROWS:
            _fetch_values(desk, first, n_lanes)
        for kind in range(1 + desk[on.ANY_MISSING]):
            _sum_left(desk, first, kind)
    if desk[on.ANY_MISSING]:
        _sum_with_missing(pointer(lines, LEFT_WEIGHTS), desk[on.WEIGHT])
        _sum_with_missing(pointer(lines, COUNTS), size)
        for channel in range(desk[on.N_PRESENT]):
            _sum_with_missing(pointer(lefts, channel * LINE), longs(desk, on.TOTALS)[channel])


@routine
def best_cut(programs: Any, desk: Pointer, lane: int) -> tuple[int, int, int, float]:
    """The gain, the row of the greatest value on the left, the missing side, and the threshold.

    The lanes must be taken in turn. The threshold is infinite if every value goes left.
    """
    words, lines = pointer(longs(desk, on.BINS), lane), pointer(longs(desk, on.CANDIDATES), lane)
    if lane == 0 or desk[on.CONFINES]:
        _score_cuts(programs, desk, lane)
    gains, kind, last_kind = pointer(lines, GAINS), UP_TO, UP_TO
    missing_left = 1 if left_is_heavier(lines[LEFT_WEIGHTS], desk[on.WEIGHT]) else 0
    if words[HAS_MISSING * LANES]:
        kind = WITH_MISSING if gains[WITH_MISSING * LANES] > gains[0] else UP_TO
        kind = PRESENT if gains[PRESENT * LANES] > gains[kind * LANES] else kind
        missing_left = 1 if kind == WITH_MISSING else 0
        if kind == PRESENT or lines[COUNTS] == lines[COUNTS + PRESENT * LANES]:
            last_kind = PRESENT
    threshold = recast(words, np.float64)[(THRESHOLDS + last_kind) * LANES]
    return gains[kind * LANES], words[(TOP_ROWS + last_kind) * LANES], missing_left, threshold


@routine
def _draw_thresholds(desk: Pointer, n_lanes: int) -> int:
    """Returns 1 if any value is missing."""
    keep_loops_plain()
    words, vectors, size = longs(desk, on.BINS), floats(desk, on.BINS), desk[on.SIZE]
    least, greatest, missing = spread(np.inf, WIDTH), spread(-np.inf, WIDTH), spread(0, WIDTH)
    for first in range(0, size, BLOCK_ROWS):
        _fetch_values(desk, first, n_lanes)
        for at in range(min(BLOCK_ROWS, size - first)):
            value = load(vectors, VALUES + at, WIDTH)
            least, greatest = lesser(least, value), greater(greatest, value)
            missing = note_missing(missing, value)
    store(words, HAS_MISSING, missing)
    store(vectors, BELOW, least)
    any_missing = 0
    for lane in range(n_lanes):
        any_missing = 1 if words[HAS_MISSING * LANES + lane] else any_missing
        code = words[LOW_CODES * LANES + lane]
        if code != NO_CODE:  # the cut spares the lowest bin
            start = longs(desk, on.OFFSETS)[words[COLUMNS * LANES + lane]]
            vectors[BELOW * LANES + lane] = floats(desk, on.HIGHEST)[start + code]
    drawn = draw(load(vectors, BELOW, WIDTH), greatest, load(words, PRIORITIES, WIDTH))
    store(vectors, THRESHOLDS + UP_TO, drawn)
    store(vectors, THRESHOLDS + PRESENT, spread(np.inf, WIDTH))
    return any_missing


@routine
def _fetch_values(desk: Pointer, first: int, n_lanes: int) -> None:
    """Fill VALUES for a block of rows. A bin has its lowest value, and a level a random one."""
    keep_loops_plain()
    words, vectors = longs(desk, on.BINS), floats(desk, on.BINS)
    rows, size = pointer(shorts(desk, on.MEMBERS), first), min(BLOCK_ROWS, desk[on.SIZE] - first)
    starts, stride = load(words, STARTS, WIDTH), desk[on.X_ROW_BYTES]
    # Reading the table itself spares a miss in the cache for every code.
    if desk[on.X_ITEM_BYTES] == 4:
        for at in range(size):
            store(vectors, VALUES + at, gather_floats(starts, rows[at] * stride, np.float32(0)))
    elif desk[on.X]:
        for at in range(size):
            store(vectors, VALUES + at, gather_floats(starts, rows[at] * stride, 0.0))
    for lane in range(n_lanes if desk[on.LEVEL_CODES] or not desk[on.X] else 0):
        column, values = words[COLUMNS * LANES + lane], pointer(vectors, VALUES * LANES + lane)
        if has_levels(desk, column):
            codes, key = gather_codes(desk, column, rows, size), words[PRIORITIES * LANES + lane]
            for at in range(size):
                values[at * LANES] = random_level_value(key, codes[at]) if codes[at] else np.nan
        elif not desk[on.X]:
            codes, low = gather_codes(desk, column, rows, size), words[LOW_CODES * LANES + lane]
            lowest = pointer(floats(desk, on.LOWEST), longs(desk, on.OFFSETS)[column])
            for at in range(size):
                values[at * LANES], low = lowest[codes[at]], min(low, codes[at] or NO_CODE)
            words[LOW_CODES * LANES + lane] = low


@routine
def _sum_left(desk: Pointer, first: int, kind: int) -> None:
    """Add a block of rows to the candidates of one kind."""
    keep_loops_plain()
    words, vectors = longs(desk, on.BINS), floats(desk, on.BINS)
    stride, is_labelled = 1 + desk[on.N_OUTPUTS], desk[on.LABELLED]
    lefts = pointer(longs(desk, on.LEFTS), kind * LANES)
    rows, records = shorts(desk, on.MEMBERS), longs(desk, on.RECORDS)
    threshold, top = load(vectors, THRESHOLDS + kind, WIDTH), load(vectors, TOPS + kind, WIDTH)
    top_row = load(words, TOP_ROWS + kind, WIDTH)
    weight = count = spread(0, WIDTH)
    for at in range(first, min(first + BLOCK_ROWS, desk[on.SIZE])):
        value, record = load(vectors, VALUES + at - first, WIDTH), pointer(records, at * stride)
        mask = mask_left(value, threshold)
        value = value_if(mask, value)
        top_row, top = row_of_top(top_row, top, rows[at], value), greater(top, value)
        weight, count = add_if(weight, mask, record[0]), add_if(count, mask, 1)
        for word in range(1, stride):
            channel, amount = (record[word], record[0]) if is_labelled else (word - 1, record[word])
            add_to(pointer(lefts, channel * LINE), 0, amount_if(mask, amount))
    store(vectors, TOPS + kind, top)
    store(words, TOP_ROWS + kind, top_row)
    add_to(pointer(longs(desk, on.CANDIDATES), LEFT_WEIGHTS), kind, weight)
    add_to(pointer(longs(desk, on.CANDIDATES), COUNTS), kind, count)


@routine
def _sum_with_missing(line: Pointer, total: int) -> None:
    sums = add_missing(load(line, UP_TO, WIDTH), load(line, PRESENT, WIDTH), total)
    store(line, WITH_MISSING, sums)


@routine
def _score_cuts(programs: Any, desk: Pointer, lane: int) -> None:
    """All the lanes, under the fence of this one."""
    keep_loops_plain()
    words, head = longs(desk, on.BINS), recast(desk, np.float64)
    take_sign(desk, words[COLUMNS * LANES + lane])
    present = longs(desk, on.CANDIDATES)[LEFT_WEIGHTS + PRESENT * LANES + lane]
    for kind in range(3 if desk[on.ANY_MISSING] else 1):
        lines = pointer(longs(desk, on.CANDIDATES), kind * LANES)
        lefts, nothing = pointer(longs(desk, on.LEFTS), kind * LANES), longs(desk, on.NOTHING)
        channels = lefts, nothing, longs(desk, on.TOTALS), longs(desk, on.ENDS), desk[on.N_PRESENT]
        weights = pointer(lines, LEFT_WEIGHTS), 0, desk[on.WEIGHT], head[on.L2]
        sizes = pointer(lines, COUNTS), 0, desk[on.SIZE], desk[on.MIN_LEAF], head[on.MIN_WEIGHT]
        free_weight = present if desk[on.ANY_MISSING] and kind != WITH_MISSING else -1
        fence = head[on.L1], head[on.LOWER], head[on.UPPER], desk[on.SIGN], free_weight
        score(programs, channels, weights, sizes, fence, pointer(lines, GAINS), LANES)
