"""Scores one feature of a sparse table for the node on a desk.

Its entries are keys ``bin << PLACE_BITS | member``, in order.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu import desk as on
from gpuboost.backends.cpu import sparse_choice as chosen
from gpuboost.backends.cpu.compiling import keep_loops_plain, routine
from gpuboost.backends.cpu.constraints import is_open
from gpuboost.backends.cpu.desk import floats, longs
from gpuboost.backends.cpu.entries import add_channels
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import add_pair, pointer
from gpuboost.backends.cpu.node_rows import guide_on, take_sign
from gpuboost.backends.cpu.row_scan import scan_entries
from gpuboost.backends.cpu.sorting import PLACE_BITS, PLACE_MASK
from gpuboost.backends.cpu.sparse_desk import ZERO_BINS
from gpuboost.backends.cpu.split import midpoint
from gpuboost.backends.cpu.translate import inline
from gpuboost.formulas import criteria

random_threshold = inline(criteria.random_threshold)


@routine
def try_place(
    programs: Any,
    desk: Pointer,
    choice: Pointer,
    priority: int,
    feature: int,
    found: Pointer,
    size: int,
) -> None:
    keep_loops_plain()
    if desk[on.CLOSES] and not is_open(guide_on(desk), feature):
        return
    take_sign(desk, feature)
    start, keys, middle = longs(desk, on.OFFSETS)[feature], longs(desk, on.KEYS), 0.0
    lowest, highest = (
        pointer(floats(desk, on.LOWEST), start),
        pointer(floats(desk, on.HIGHEST), start),
    )
    n_bins = _sum_bins(desk, found, size, start, longs(desk, ZERO_BINS)[feature])
    if desk[on.RANDOM]:
        first = np.int64(keys[0] <= PLACE_MASK)
        if first == n_bins:
            return
        bounds = highest[keys[first] >> PLACE_BITS], lowest[keys[n_bins - 1] >> PLACE_BITS]
        middle = random_threshold(*bounds, priority)
        for at in range(first, n_bins):
            keys[at] = (1 + (lowest[keys[at] >> PLACE_BITS] > middle)) << PLACE_BITS | at
    to_beat = chosen.gain_to_beat(choice, priority)
    gain, code, missing_left = scan_entries(programs, desk, keys, n_bins, n_bins > 0, to_beat)
    if gain <= to_beat:
        return
    at = 0
    while at < n_bins and keys[at] >> PLACE_BITS <= code:
        at += 1
    if at == n_bins:
        middle = np.inf
    elif not desk[on.RANDOM]:
        middle = midpoint(highest[code], lowest[keys[at] >> PLACE_BITS])
    chosen.choose(choice, priority, gain, feature, missing_left, middle)


@routine
def _sum_bins(desk: Pointer, found: Pointer, size: int, start: int, zero_bin: int) -> int:
    """Fill BINS and KEYS for the occupied codes, and SPARE_KEYS with how many rows precede each."""
    keep_loops_plain()
    records, bins, keys = longs(desk, on.RECORDS), longs(desk, on.BINS), longs(desk, on.KEYS)
    stride, width, before = (
        1 + desk[on.N_OUTPUTS],
        1 + desk[on.N_PRESENT],
        longs(desk, on.SPARE_KEYS),
    )
    is_labelled, n_lumped = desk[on.LABELLED], desk[on.SIZE] - size
    n_bins, at, lump = 0, 0, -1
    while at < size or (n_lumped and lump < 0):
        own, sums = (
            found[at] >> PLACE_BITS if at < size else PLACE_MASK,
            pointer(bins, n_bins * width),
        )
        before[n_bins] = at + (n_lumped if lump >= 0 else 0)
        sums[0] = sums[1] = 0
        for word in range(2, width):
            sums[word] = 0
        if own > zero_bin and n_lumped and lump < 0:
            own, lump = zero_bin, n_bins
        while at < size and found[at] >> PLACE_BITS == own:
            record, at = pointer(records, (found[at] & PLACE_MASK) * stride), at + 1
            if stride == 2 and not is_labelled:
                add_pair(sums, record)
            else:
                sums[0] += record[0]
                add_channels(pointer(sums, 1), 1, record, stride, is_labelled)
        keys[n_bins], n_bins = (own - start) << PLACE_BITS | n_bins, n_bins + 1
    before[n_bins] = desk[on.SIZE]
    for word in range(width if n_lumped else 0):
        rest = longs(desk, on.TOTALS)[word - 1] if word else desk[on.WEIGHT]
        for at in range(n_bins):
            rest -= bins[at * width + word]
        bins[lump * width + word] = rest
    return n_bins
