"""Puts the rows on a desk in the order of their codes.

An *entry* is a key for one record: a row's, or a bin that sums the rows of one code. A bin has a
weight and then each present channel.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu import desk as on
from gpuboost.backends.cpu.compiling import keep_loops_plain, routine
from gpuboost.backends.cpu.desk import BIN_WORDS, longs, shorts
from gpuboost.backends.cpu.level_rows import has_levels, place_rows
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import add_pair, load_like, pointer
from gpuboost.backends.cpu.node_rows import column_of, gather_codes
from gpuboost.backends.cpu.records import MOST_WORDS, add_records
from gpuboost.backends.cpu.sorting import (
    FEW_BITS,
    FEW_KEYS,
    PLACE_BITS,
    PLACE_MASK,
    count_below,
    sort_codes,
    survey,
)


@routine
def order_entries(desk: Pointer, feature: int, channel: int) -> tuple[Pointer, int, int, bool]:
    """The keys, their number, the code that theirs count from, and whether they stand for bins.

    Levels have their places in the order of ``channel`` for codes.
    """
    keep_loops_plain()
    size, codes, keys = desk[on.SIZE], shorts(desk, on.CODES), longs(desk, on.KEYS)
    n_codes = longs(desk, on.OFFSETS)[feature + 1] - longs(desk, on.OFFSETS)[feature]
    if has_levels(desk, feature):
        place_rows(desk, feature, channel)
    elif _is_plain(desk) and n_codes <= min(size, BIN_WORDS // 2):
        return keys, _sum_column(desk, feature, n_codes), 0, True
    elif desk[on.PRESORTED] and size == desk[on.N_ROWS]:
        return pointer(longs(desk, on.PRESORTED), feature * (size + 1)), size, 0, False
    else:
        gather_codes(desk, feature, shorts(desk, on.MEMBERS), size)
    counters, marked = shorts(desk, on.DIGITS), shorts(desk, on.SPARE_KEYS)
    base, top = survey(codes, size, marked) if size <= FEW_KEYS else survey(codes, size, None)
    base = min(base, top)
    span = top - base
    if span <= size and (span + 1) * (desk[on.N_PRESENT] + 2) <= BIN_WORDS:
        return keys, _sum_by_code(desk, base, span), base, True
    if size <= FEW_KEYS and top < 1 << 31 - FEW_BITS:
        count_below(marked, size, counters)
        for at in range(size):
            keys[counters[at]] = np.int64(codes[at]) << PLACE_BITS | at
        return keys, size, 0, False
    spare = longs(desk, on.SPARE_KEYS)
    return sort_codes(codes, base, size, span, keys, spare, counters), size, base, False


@routine
def _is_plain(desk: Pointer) -> bool:
    """Whether a bin is a weight and one amount, and needs no count."""
    return bool(desk[on.N_PRESENT] == 1 and desk[on.MIN_LEAF] == 1)


@routine
def _sum_column(desk: Pointer, feature: int, n_codes: int) -> Any:
    """``_sum_by_code`` for one channel, straight from the table."""
    records, bins, members = longs(desk, on.RECORDS), longs(desk, on.BINS), shorts(desk, on.MEMBERS)
    size = desk[on.SIZE]
    for at in range(2 * n_codes):
        bins[at] = 0
    start, stride = column_of(desk, feature, size)
    if desk[on.CODE_BYTES] == 1:
        for at in range(size):
            code = np.int64(load_like(start + members[at] * stride, np.uint8(0)))
            add_pair(pointer(bins, 2 * code), pointer(records, 2 * at))
    else:
        for at in range(size):
            code = np.int64(load_like(start + members[at] * stride, np.int32(0)))
            add_pair(pointer(bins, 2 * code), pointer(records, 2 * at))
    return _list_bins(longs(desk, on.KEYS), bins, n_codes, 2)


@routine
def _list_bins(keys: Pointer, bins: Pointer, n_codes: int, width: int) -> int:
    keep_loops_plain()
    n_entries = 0
    for code in range(n_codes):
        keys[n_entries] = code * (PLACE_MASK + 2)  # both its code and its place
        n_entries += bins[code * width] != 0
    return n_entries


@routine
def _sum_by_code(desk: Pointer, base: int, span: int) -> Any:
    """If ``min_leaf`` needs it, SPARE_KEYS gets how many rows precede each entry and the end."""
    keep_loops_plain()
    codes, records, keys = shorts(desk, on.CODES), longs(desk, on.RECORDS), longs(desk, on.KEYS)
    size, stride, width = desk[on.SIZE], 1 + desk[on.N_OUTPUTS], 1 + desk[on.N_PRESENT]
    bins, is_labelled = longs(desk, on.BINS), desk[on.LABELLED]
    for at in range((span + 1) * width):
        bins[at] = 0
    if stride == 2 and not is_labelled:
        for at in range(size):
            add_pair(pointer(bins, 2 * max(codes[at] - base, 0)), pointer(records, 2 * at))
    elif stride == 2:
        for at in range(size):
            own, weight = pointer(bins, width * max(codes[at] - base, 0)), records[2 * at]
            own[0] += weight
            own[1 + records[2 * at + 1]] += weight
    elif stride <= MOST_WORDS and not is_labelled:
        add_records(bins, codes, base, records, size, stride)
    else:
        for at in range(size):
            own = pointer(bins, width * max(codes[at] - base, 0))
            record = pointer(records, at * stride)
            own[0] += record[0]
            add_channels(pointer(own, 1), 1, record, stride, is_labelled)
    n_entries = _list_bins(keys, bins, span + 1, width)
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
def add_channels(sums: Pointer, step: int, record: Pointer, size: int, is_labelled: int) -> None:
    """Add a record's amounts to the channels' ``sums``, which lie ``step`` apart."""
    keep_loops_plain()
    for word in range(1, size):
        if is_labelled:
            sums[record[word] * step] += record[0]
        else:
            sums[(word - 1) * step] += record[word]
