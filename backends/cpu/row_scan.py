"""Puts a node's rows in the order of one feature, and scores every split between them.

An *entry* is a key for one record: a row's, or the sums of all the rows that share a code.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu import desk as on
from gpuboost.backends.cpu.compiling import routine
from gpuboost.backends.cpu.criteria import WIDTH
from gpuboost.backends.cpu.desk import part, short_part
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer, recast, spaced
from gpuboost.backends.cpu.scan import left_is_heavier
from gpuboost.backends.cpu.sorting import (
    COUNTERS,
    FEW_BITS,
    FEW_KEYS,
    PLACE_BITS,
    PLACE_MASK,
    count_below,
    sort_keys,
)
from gpuboost.backends.cpu.spans import map_span
from gpuboost.backends.cpu.team import SCRATCH_WORDS
from gpuboost.formulas.splitting import NO_GAIN

BLOCK = 256
LINE = BLOCK + 8
# The thread's scratch: a line of candidates each, the gains with missing rows right and left, ...
LEFT, LEFT_WEIGHT, STOP, COUNT, SLOT, GAINS = range(0, 6 * LINE, LINE)
STATE = GAINS + 2 * LINE
BEST = STATE + 2 * 8 * LINE
DIGITS = BEST + 8
BINS = DIGITS + COUNTERS // 2
BIN_WORDS = SCRATCH_WORDS - BINS


@routine
def gather_codes(desk: Pointer, column: Pointer) -> tuple[int, int]:
    """Fetch the rows' codes. Returns the code before the least present one, and the greatest."""
    members, codes = short_part(desk, on.MEMBERS), short_part(desk, on.CODES)
    base, top = np.uint32(2**32 - 1), np.uint32(0)
    for at in range(desk[on.SIZE]):
        codes[at] = code = np.uint32(column[members[at]])
        base, top = min(base, np.uint32(code - np.uint32(1))), max(top, code)
    return np.int64(min(base, top)), np.int64(top)


@routine
def best_split(
    programs: Any, desk: Pointer, scratch: Pointer, base: int, top: int, to_beat: int
) -> tuple[int, int, int]:
    """The gain, code and side for missing values, if the gain is above ``to_beat``."""
    size, span = desk[on.SIZE], top - base
    codes, keys = short_part(desk, on.CODES), part(desk, on.KEYS)
    counters = recast(pointer(scratch, DIGITS), np.int32)
    is_summed = span <= 2 * size and (span + 1) * (desk[on.N_CHANNELS] + 2) <= BIN_WORDS
    if is_summed:
        size = _sum_by_code(len(programs) == 1, desk, pointer(scratch, BINS), base, span)
    elif size <= FEW_KEYS and span < 1 << 31 - FEW_BITS:
        for at in range(size):
            codes[at] = max(codes[at] - base, 0) << FEW_BITS | at
        count_below(codes, size, counters)
        for at in range(size):
            keys[counters[at]] = np.int64(codes[at] >> FEW_BITS) << PLACE_BITS | at
    else:
        for at in range(size):
            keys[at] = max(codes[at] - base, 0) << PLACE_BITS | at
        keys = sort_keys(keys, part(desk, on.SPARE_KEYS), size, span, counters)
    keys[size] = -1
    gain, code, missing_left = _scan(programs, desk, scratch, keys, size, is_summed, to_beat)
    return gain, base + code, missing_left


@routine
def _sum_by_code(is_single: bool, desk: Pointer, bins: Pointer, base: int, span: int) -> int:
    """Make a record of each code's weight and channels. Returns how many entries that leaves.

    If ``min_leaf`` needs them, SPARE_KEYS gets the number of rows before each entry and the end.
    """
    codes, records, keys = short_part(desk, on.CODES), part(desk, on.RECORDS), part(desk, on.KEYS)
    size, stride, width = desk[on.SIZE], 1 + desk[on.N_OUTPUTS], 1 + desk[on.N_CHANNELS]
    for at in range((span + 1) * width):
        bins[at] = 0
    for at in range(size):
        codes[at] = max(codes[at] - base, 0)
    if is_single:
        for at in range(size):
            own, weight, amount = pointer(bins, 2 * codes[at]), records[2 * at], records[2 * at + 1]
            own[0], own[1] = own[0] + weight, own[1] + amount
    else:
        for at in range(size):
            own, record = pointer(bins, codes[at] * width), pointer(records, at * stride)
            own[0] += record[0]
            for output in range(1, stride):
                if desk[on.LABELLED]:
                    own[1 + record[output]] += record[0]
                else:
                    own[output] += record[output]
    n_entries = 0
    for code in range(span + 1):
        keys[n_entries] = code << PLACE_BITS | code
        n_entries += bins[code * width] != 0
    if desk[on.MIN_LEAF] > 1:
        counts, before = pointer(bins, (span + 1) * width), part(desk, on.SPARE_KEYS)
        for code in range(span + 1):
            counts[code] = 0
        for at in range(size):
            counts[codes[at]] += 1
        before[0] = 0
        for at in range(n_entries):
            before[at + 1] = before[at] + counts[keys[at] & PLACE_MASK]
    return n_entries


@routine
def _scan(
    programs: Any,
    desk: Pointer,
    scratch: Pointer,
    keys: Pointer,
    size: int,
    is_summed: bool,
    to_beat: int,
) -> tuple[int, int, int]:
    """Scores a block of entries at a time. A candidate stops after the last entry of a code."""
    records = pointer(scratch, BINS) if is_summed else part(desk, on.RECORDS)
    stride = 2 if len(programs) == 1 else 1 + desk[on.N_CHANNELS if is_summed else on.N_OUTPUTS]
    floats, stops = recast(desk, np.float64), pointer(scratch, STOP)
    n_missing = weight = amount = 0
    while n_missing < size and keys[n_missing] <= PLACE_MASK:
        record = pointer(records, keys[n_missing] * stride)
        n_missing, weight, amount = n_missing + 1, weight + record[0], amount + record[1]
    if size == n_missing or size == 1:
        return NO_GAIN, 0, 0
    moved_weight, moved_amount, moved_count, count, counts = weight, amount, n_missing, size, stops
    before, needs_counts = part(desk, on.SPARE_KEYS), is_summed and desk[on.MIN_LEAF] > 1
    if needs_counts:
        moved_count, count, counts = before[n_missing], before[size], pointer(scratch, COUNT)
    if len(programs) > 1:
        _start_channels(desk, keys, n_missing, records, stride, is_summed)

    best, code, missing_left, n_sides = to_beat, 0, 0, 1 + (n_missing > 0)
    for first in range(n_missing, size, BLOCK):
        n_candidates, last, key = 0, min(first + BLOCK, size), keys[first]
        for at in range(first, last):
            record, following = pointer(records, (key & PLACE_MASK) * stride), keys[at + 1]
            scratch[LEFT_WEIGHT + n_candidates] = weight = weight + record[0]
            if len(programs) == 1:
                scratch[LEFT + n_candidates] = amount = amount + record[1]
            else:
                scratch[SLOT + at - first] = n_candidates
            stops[n_candidates] = at + 1
            n_candidates += np.uint64(key ^ following) > np.uint64(PLACE_MASK)
            key = following
        if needs_counts:
            for at in range(n_candidates):
                counts[at] = before[stops[at]]
        for at in range(WIDTH):  # fills the last vector with splits that leave no rows on the left
            counts[n_candidates + at] = 0

        span, left_weights = (0, (n_candidates + WIDTH - 1) & -WIDTH), pointer(scratch, LEFT_WEIGHT)
        if len(programs) > 1:
            entries = pointer(keys, first), last - first, records, stride, is_summed
            _fold_channels(programs, desk, scratch, entries, span, n_sides, moved_weight)
        scratch[BEST] = NO_GAIN
        for side in range(n_sides):
            moving, gains = side - 1, (pointer(scratch, GAINS + side * LINE),)
            weights = left_weights, moved_weight & moving, desk[on.WEIGHT], floats[on.L2]
            sizes = counts, moved_count & moving, count, desk[on.MIN_LEAF], floats[on.MIN_WEIGHT]
            if len(programs) == 1:
                sums = pointer(scratch, LEFT), moved_amount & moving, part(desk, on.TOTALS)[0]
                map_span(
                    programs[0], sums + weights + sizes, gains, 0, span, pointer(scratch, BEST)
                )
            else:
                state = spaced(pointer(scratch, STATE + side * 8 * LINE), LINE, programs[2])
                map_span(
                    programs[1], state + weights + sizes, gains, 0, span, pointer(scratch, BEST)
                )
        if scratch[BEST] > best:
            best, at, right = scratch[BEST], 0, pointer(scratch, GAINS)
            left = pointer(right, LINE * (n_sides - 1))
            while right[at] != best and left[at] != best:
                at += 1
            code = keys[stops[at] - 1] >> PLACE_BITS
            heavier = left_is_heavier(left_weights[at], desk[on.WEIGHT])
            missing_left = np.int64(right[at] != best if n_missing else heavier)
    return best, code, missing_left


@routine
def _start_channels(
    desk: Pointer, keys: Pointer, n_missing: int, records: Pointer, stride: int, is_summed: bool
) -> None:
    missing, running = part(desk, on.MISSING), part(desk, on.RUNNING)
    for channel in range(desk[on.N_CHANNELS]):
        missing[channel] = 0
    for at in range(n_missing):
        record = pointer(records, keys[at] * stride)
        for word in range(1, stride):
            if desk[on.LABELLED] and not is_summed:
                missing[record[word]] += record[0]
            else:
                missing[word - 1] += record[word]
    for channel in range(desk[on.N_CHANNELS]):
        running[channel] = missing[channel]


@routine
def _fold_channels(
    programs: Any,
    desk: Pointer,
    scratch: Pointer,
    entries: Any,
    span: tuple[int, int],
    n_sides: int,
    moved_weight: int,
) -> None:
    """Overwrite each side's state with the fold of all channels, for one block."""
    keys, size, records, stride, is_summed = entries
    channels, totals = part(desk, on.CHANNELS), part(desk, on.TOTALS)
    missing, running, left = part(desk, on.MISSING), part(desk, on.RUNNING), pointer(scratch, LEFT)
    for side in range(n_sides):
        for word in range(len(programs[2])):
            for at in range(span[1]):
                scratch[STATE + (side * 8 + word) * LINE + at] = 0
    for output in range(desk[on.N_OUTPUTS]):
        for channel in range(channels[output], channels[output + 1]):
            ends_output = np.int64(channel == channels[output + 1] - 1)
            if desk[on.LABELLED] and totals[channel] == 0 and not ends_output:
                continue  # a class with no rows adds nothing
            amount = running[channel]
            if desk[on.LABELLED] and not is_summed:
                for at in range(size):
                    record = pointer(records, (keys[at] & PLACE_MASK) * stride)
                    amount += record[0] & -np.int64(record[1 + output] == channel)
                    left[scratch[SLOT + at]] = amount
            else:
                for at in range(size):
                    amount += records[(keys[at] & PLACE_MASK) * stride + 1 + channel]
                    left[scratch[SLOT + at]] = amount
            running[channel], l2 = amount, recast(desk, np.float64)[on.L2]
            for side in range(n_sides):
                state = spaced(pointer(scratch, STATE + side * 8 * LINE), LINE, programs[2])
                sums = left, missing[channel] & side - 1, totals[channel]
                weights = (
                    pointer(scratch, LEFT_WEIGHT),
                    moved_weight & side - 1,
                    desk[on.WEIGHT],
                    l2,
                )
                map_span(
                    programs[0], (*state, *sums, *weights, ends_output), state, 0, span, scratch
                )
