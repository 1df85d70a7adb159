"""Puts the rows on a desk in the order of their codes.

An *entry* is a key for one record: a row's, or a bin that sums the rows of one code. A bin has a
weight and then each present channel.
"""

import numpy as np

from gpuboost.backends.cpu import desk as on
from gpuboost.backends.cpu.compiling import keep_loops_plain, routine
from gpuboost.backends.cpu.desk import BIN_WORDS, longs, shorts
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer
from gpuboost.backends.cpu.sorting import (
    FEW_BITS,
    FEW_KEYS,
    PLACE_BITS,
    PLACE_MASK,
    count_below,
    sort_keys,
)


@routine
def order_entries(desk: Pointer, base: int, top: int) -> tuple[Pointer, int, bool]:
    """The keys, whose codes count from ``base``; their number; and whether they stand for bins."""
    keep_loops_plain()
    size, span = desk[on.SIZE], top - base
    codes, keys, counters = shorts(desk, on.CODES), longs(desk, on.KEYS), shorts(desk, on.DIGITS)
    if span <= size and (span + 1) * (desk[on.N_PRESENT] + 2) <= BIN_WORDS:
        return keys, _sum_by_code(desk, base, span), True
    if size <= FEW_KEYS and span < 1 << 31 - FEW_BITS:
        for at in range(size):
            codes[at] = max(codes[at] - base, 0) << FEW_BITS | at
        count_below(codes, size, counters)
        for at in range(size):
            keys[counters[at]] = np.int64(codes[at] >> FEW_BITS) << PLACE_BITS | at
        return keys, size, False
    for at in range(size):
        keys[at] = max(codes[at] - base, 0) << PLACE_BITS | at
    return sort_keys(keys, longs(desk, on.SPARE_KEYS), size, span, counters), size, False


@routine
def _sum_by_code(desk: Pointer, base: int, span: int) -> int:
    """If ``min_leaf`` needs it, SPARE_KEYS gets how many rows precede each entry and the end."""
    keep_loops_plain()
    codes, records, keys = shorts(desk, on.CODES), longs(desk, on.RECORDS), longs(desk, on.KEYS)
    size, stride, width = desk[on.SIZE], 1 + desk[on.N_OUTPUTS], 1 + desk[on.N_PRESENT]
    bins, is_labelled = longs(desk, on.BINS), desk[on.LABELLED]
    for at in range((span + 1) * width):
        bins[at] = 0
    if stride == 2 and not is_labelled:
        for at in range(size):
            own = pointer(bins, 2 * max(codes[at] - base, 0))
            own[0], own[1] = own[0] + records[2 * at], own[1] + records[2 * at + 1]
    elif stride == 2:
        for at in range(size):
            own, weight = pointer(bins, width * max(codes[at] - base, 0)), records[2 * at]
            own[0] += weight
            own[1 + records[2 * at + 1]] += weight
    else:
        for at in range(size):
            add_record(
                pointer(bins, width * max(codes[at] - base, 0)),
                pointer(records, at * stride),
                stride,
                is_labelled,
            )
    n_entries = 0
    for code in range(span + 1):
        keys[n_entries] = code << PLACE_BITS | code
        n_entries += bins[code * width] != 0
    if desk[on.MIN_LEAF] > 1:
        counts, before = pointer(bins, (span + 1) * width), longs(desk, on.SPARE_KEYS)
        for code in range(span + 1):
            counts[code] = 0
        for at in range(size):
            counts[max(codes[at] - base, 0)] += 1
        before[0] = 0
        for at in range(n_entries):
            before[at + 1] = before[at] + counts[keys[at] & PLACE_MASK]
    return n_entries


@routine
def add_record(sums: Pointer, record: Pointer, size: int, is_labelled: int) -> None:
    """``sums`` is laid out as a bin."""
    keep_loops_plain()
    sums[0] += record[0]
    for word in range(1, size):
        if is_labelled:
            sums[1 + record[word]] += record[0]
        else:
            sums[word] += record[word]
