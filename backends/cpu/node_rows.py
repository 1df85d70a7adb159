"""Lays a node's rows out on a desk, and fetches their codes.

A *record* is a row's weight and then its amount for each output, in the node's integer steps.
For classes, the amount is the number of the row's channel among those present in the node.
"""

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.cpu import desk as on
from gpuboost.backends.cpu.compiling import keep_loops_plain, routine
from gpuboost.backends.cpu.constraints import Guide, fence_of
from gpuboost.backends.cpu.desk import floats, longs, shorts
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import load_like, pointer, prefetch, recast
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import BEGIN, END, TREE
from gpuboost.formulas import confining, criteria, fixed_point

# Rows are fetched ahead, and read by row, if they are few and short enough to stay in cache.
PREFETCH_ROWS, PREFETCH_BYTES = 1024, 256

scale_for = inline(fixed_point.scale_for)
centre_of, reach_of = inline(criteria.centre_of), inline(criteria.reach_of)
weight_steps, value_steps = inline(criteria.weight_steps), inline(criteria.value_steps)
value_scale_of, l2_steps = inline(criteria.value_scale_of), inline(criteria.l2_steps)
l1_steps, bound_steps = inline(confining.l1_steps), inline(confining.bound_steps)


@routine
def guide_on(desk: Pointer) -> Guide:
    """Of the node that was last laid out."""
    n_words = desk[on.GROUP_WORDS]
    path = pointer(longs(desk, on.PATHS), desk[on.NUMBER] * (layout.PATH_GROUPS + n_words))
    first = desk[on.TREE] * desk[on.N_FEATURES] * (layout.TRAIT_GROUPS + n_words)
    traits = pointer(longs(desk, on.TRAITS), first)
    return path, traits, n_words, desk[on.CONFINES] != 0, desk[on.CLOSES] != 0


@routine
def take_sign(desk: Pointer, feature: int) -> None:
    if desk[on.CONFINES]:
        desk[on.SIGN] = fence_of(guide_on(desk), feature)[3]


@routine
def _take_fence(desk: Pointer, l1: float, centre: float) -> None:
    head, (_, lower, upper, _) = recast(desk, np.float64), fence_of(guide_on(desk), np.int64(0))
    scale = head[on.VALUE_SCALE]
    head[on.L1] = l1_steps(l1, head[on.WEIGHT_SCALE], scale)
    head[on.LOWER] = bound_steps(lower, centre, scale)
    head[on.UPPER] = bound_steps(upper, centre, scale)


@routine
def rows_of(desk: Pointer, node: Pointer, spare: Pointer) -> Pointer:
    """If the node has every row, they are put in ``spare``."""
    if node[END] - node[BEGIN] < desk[on.N_ROWS]:
        return pointer(shorts(desk, on.ROWS), node[BEGIN])
    for row in range(desk[on.N_ROWS]):
        spare[row] = row
    return spare


@routine
def _targets_of(desk: Pointer, node: Pointer) -> tuple[int, int]:
    """The addresses of the tree's weights and values."""
    offset = 8 * node[TREE] * desk[on.N_ROWS]
    return desk[on.WEIGHTS] + offset, desk[on.VALUES] + offset * desk[on.N_OUTPUTS] * desk[
        on.VALUES_BY_TREE
    ]


@routine
def fetch_ahead(desk: Pointer, node: Pointer) -> None:
    keep_loops_plain()
    size = node[END] - node[BEGIN]
    if size > min(PREFETCH_ROWS, desk[on.N_ROWS] - 1) or size < desk[on.MIN_SPLIT]:
        return
    rows, (weights, values) = pointer(shorts(desk, on.ROWS), node[BEGIN]), _targets_of(desk, node)
    table, stride = desk[on.BY_ROW], desk[on.N_FEATURES] * desk[on.CODE_BYTES]
    last = stride - 1
    if desk[on.RANDOM] and desk[on.X]:
        table, stride = desk[on.X], desk[on.X_ROW_BYTES]
        last = (desk[on.N_FEATURES] - 1) * desk[on.X_COLUMN_BYTES]
    last = last if 0 <= last < PREFETCH_BYTES else 0
    for at in range(size):
        row = np.int64(rows[at])
        prefetch(weights + 8 * row)
        prefetch(values + 8 * row)
        for byte in range(0, last, 64):
            prefetch(table + row * stride + byte)
        prefetch(table + row * stride + last)


@routine
def lay_out_rows(desk: Pointer, node: Pointer, number: int) -> bool:
    """Keep the rows of positive weight and make their records. False if they cannot be split."""
    keep_loops_plain()
    members, records = shorts(desk, on.MEMBERS), longs(desk, on.RECORDS)
    given = floats(desk, on.RECORDS)
    rows, (weights, values) = rows_of(desk, node, members), _targets_of(desk, node)
    stride, size, peak, least, greatest = 1 + desk[on.N_OUTPUTS], 0, 0, np.inf, -np.inf
    for at in range(node[END] - node[BEGIN]):
        row = rows[at]
        bits, value = load_like(weights + 8 * row, np.int64(0)), load_like(values + 8 * row, 0.0)
        if bits > 0:
            members[size], records[size * stride], given[size * stride + 1] = row, bits, value
            size, peak = size + 1, max(peak, bits)
            least, greatest = min(least, value), max(greatest, value)
    desk[on.SIZE], is_impure, reach, centres = size, False, 0, floats(desk, on.RUNNING)
    for output in range(stride - 1):
        if output:
            column, least, greatest = values + 8 * output * desk[on.N_ROWS], np.inf, -np.inf
            for at in range(size):
                given[at * stride + 1 + output] = value = load_like(column + 8 * members[at], 0.0)
                least, greatest = min(least, value), max(greatest, value)
        is_impure |= least < greatest
        centres[output] = centre_of(least, greatest, desk[on.CENTRED])
        reach = max(reach, reach_of(least, greatest, centres[output]))
    if not is_impure or size < desk[on.MIN_SPLIT]:
        return False

    head = recast(desk, np.float64)
    limits = pointer(floats(desk, on.LIMITS), node[TREE] * layout.N_LIMITS)
    head[on.WEIGHT_SCALE] = weight_scale = scale_for(peak, desk[on.WIDE_BITS])
    head[on.VALUE_SCALE] = value_scale = 1.0 if desk[on.LABELLED] else value_scale_of(reach)
    head[on.L2] = l2_steps(limits[layout.L2], weight_scale)
    head[on.MIN_WEIGHT] = limits[layout.MIN_WEIGHT] * weight_scale
    desk[on.NUMBER], desk[on.TREE], total = number, node[TREE], 0
    if desk[on.CONFINES]:
        _take_fence(desk, limits[layout.L1], 0.0 if desk[on.LABELLED] else centres[0])
    for at in range(size):
        records[at * stride] = steps = weight_steps(given[at * stride], weight_scale)
        total += steps
    desk[on.WEIGHT], desk[on.N_PRESENT] = total, stride - 1
    if desk[on.LABELLED]:
        _number_classes(desk)
        return True
    for output in range(stride - 1):
        total, centre = 0, centres[output]
        for at in range(size):
            value, steps = given[at * stride + 1 + output], records[at * stride]
            records[at * stride + 1 + output] = amount = value_steps(
                value, centre, value_scale, steps
            )
            total += amount
        longs(desk, on.TOTALS)[output], longs(desk, on.ENDS)[output] = total, 1
    return True


@routine
def _number_classes(desk: Pointer) -> None:
    """A class with no rows adds nothing to any gain, so it gets no channel."""
    keep_loops_plain()
    records, given = longs(desk, on.RECORDS), floats(desk, on.RECORDS)
    stride = 1 + desk[on.N_OUTPUTS]
    totals, ends, numbers = longs(desk, on.TOTALS), longs(desk, on.ENDS), longs(desk, on.RUNNING)
    channels, n_present = longs(desk, on.CHANNELS), 0
    for output in range(1, stride):
        for channel in range(channels[output - 1], channels[output]):
            totals[channel] = 0
        for at in range(desk[on.SIZE]):
            records[at * stride + output] = own = np.int64(given[at * stride + output])
            totals[own] += records[at * stride]
        for channel in range(channels[output - 1], channels[output]):
            total = totals[channel]
            numbers[channel], totals[n_present], ends[n_present] = n_present, total, 0
            n_present += total > 0
        ends[n_present - 1] = 1
        for at in range(desk[on.SIZE]):
            records[at * stride + output] = numbers[records[at * stride + output]]
    desk[on.N_PRESENT] = n_present


@routine
def column_of(desk: Pointer, feature: int, size: int) -> tuple[int, int]:
    """The address of row 0's code and the bytes from row to row, for a node of this size."""
    width = desk[on.CODE_BYTES]
    if size <= PREFETCH_ROWS:
        return desk[on.BY_ROW] + feature * width, desk[on.N_FEATURES] * width
    return desk[on.BY_FEATURE] + feature * desk[on.N_ROWS] * width, width


@routine
def gather_codes(desk: Pointer, feature: int, rows: Pointer, size: int) -> Pointer:
    """Fill CODES, and return it."""
    keep_loops_plain()
    (start, stride), codes = column_of(desk, feature, size), shorts(desk, on.CODES)
    if desk[on.CODE_BYTES] == 1:
        for at in range(size):
            codes[at] = load_like(start + rows[at] * stride, np.uint8(0))
    else:
        for at in range(size):
            codes[at] = load_like(start + rows[at] * stride, np.int32(0))
    return codes
