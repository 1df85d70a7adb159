"""One thread's working memory for a node of the sorted route, and the node's rows laid out on it.

A *record* is a row's weight and then its amount for each output, in the node's integer steps.
"""

from typing import Any

import numpy as np

from gpuboost.backends import layout
from gpuboost.backends.cpu.compiling import routine
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer, pointer_at, recast
from gpuboost.backends.cpu.translate import inline
from gpuboost.formulas import criteria, fixed_point

# A desk starts with what is true of the job,
N_OUTPUTS, N_CHANNELS, LABELLED, CENTRED, MIN_LEAF, WIDE_BITS = range(6)
# then of the node,
SIZE, WEIGHT, L2, MIN_WEIGHT, WEIGHT_SCALE, VALUE_SCALE = range(6, 12)
# then the addresses of its parts.
CHANNELS, TOTALS, RUNNING, MISSING, ORDER, MEMBERS, CODES, RECORDS, KEYS, SPARE_KEYS = range(12, 22)
HEAD_WORDS = 24
# Room past the end of each part for a last vector. It also keeps their starts in different sets.
PADDING = 40

scale_for = inline(fixed_point.scale_for)
centre_of, reach_of = inline(criteria.centre_of), inline(criteria.reach_of)
weight_steps, value_steps = inline(criteria.weight_steps), inline(criteria.value_steps)
value_scale_of, l2_steps = inline(criteria.value_scale_of), inline(criteria.l2_steps)


def part_sizes(n_rows: int, n_features: int, n_outputs: int, n_channels: int) -> tuple[int, ...]:
    """The words in each part from TOTALS on."""
    by_row = n_rows // 2, n_rows // 2, n_rows * (1 + n_outputs), n_rows, n_rows
    return tuple((size + PADDING) & -8 for size in (*[n_channels] * 3, 2 * n_features, *by_row))


@routine
def part(desk: Pointer, name: int) -> Pointer:
    return pointer_at(desk[name], np.int64)


@routine
def short_part(desk: Pointer, name: int) -> Pointer:
    return pointer_at(desk[name], np.int32)


@routine
def lay_out_rows(
    desk: Pointer, rows: Pointer, size: int, weights: Pointer, values: Any, limits: Pointer
) -> bool:
    """Keep the ``rows`` of positive weight and make their records. False if they are pure.

    ``values`` is a pointer to [outputs, N], and N. ``rows`` may be the desk's own members.
    """
    members, records, floats = (
        short_part(desk, MEMBERS),
        part(desk, RECORDS),
        recast(desk, np.float64),
    )
    given, stride = recast(records, np.float64), 1 + desk[N_OUTPUTS]
    n_used = peak = 0
    for at in range(size):
        row = rows[at]
        bits = recast(weights, np.int64)[row]
        members[n_used], records[n_used * stride] = row, bits
        n_used, peak = n_used + (bits > 0), max(peak, bits)
    desk[SIZE], is_impure, reach = n_used, False, 0
    centres = recast(part(desk, RUNNING), np.float64)
    for output in range(stride - 1):
        column, least, greatest = pointer(values[0], output * values[1]), np.inf, -np.inf
        for at in range(n_used):
            given[at * stride + 1 + output] = value = column[members[at]]
            least, greatest = min(least, value), max(greatest, value)
        is_impure |= least < greatest
        centres[output] = centre_of(least, greatest, desk[CENTRED])
        reach = max(reach, reach_of(least, greatest, centres[output]))
    if not is_impure:
        return False

    floats[WEIGHT_SCALE] = weight_scale = scale_for(peak, desk[WIDE_BITS])
    floats[VALUE_SCALE] = value_scale = 1.0 if desk[LABELLED] else value_scale_of(reach)
    floats[L2] = l2_steps(limits[layout.L2], weight_scale)
    floats[MIN_WEIGHT] = limits[layout.MIN_WEIGHT] * weight_scale
    totals, total = part(desk, TOTALS), 0
    for at in range(n_used):
        records[at * stride] = steps = weight_steps(given[at * stride], weight_scale)
        total += steps
    desk[WEIGHT] = total
    for channel in range(desk[N_CHANNELS]):
        totals[channel] = 0
    for output in range(1, stride):
        if desk[LABELLED]:
            for at in range(0, n_used * stride, stride):
                records[at + output] = channel = np.int64(given[at + output])
                totals[channel] += records[at]
        else:
            total, centre = 0, centres[output - 1]
            for at in range(n_used):
                value, steps = given[at * stride + output], records[at * stride]
                records[at * stride + output] = amount = value_steps(
                    value, centre, value_scale, steps
                )
                total += amount
            totals[output - 1] = total
    return True
