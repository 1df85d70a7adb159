"""Scores every split of one feature's entries, a block at a time.

A candidate stops after the last entry of a code. Its sums count the missing rows on the left.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu import desk as on
from gpuboost.backends.cpu.compiling import keep_loops_plain, routine
from gpuboost.backends.cpu.criteria import BLOCK, LINE, WIDTH, score
from gpuboost.backends.cpu.desk import longs
from gpuboost.backends.cpu.entries import add_channels
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer, recast
from gpuboost.backends.cpu.scan import left_is_heavier
from gpuboost.backends.cpu.sorting import PLACE_BITS, PLACE_MASK
from gpuboost.formulas.splitting import NO_GAIN

# The lines of CANDIDATES. The last two are the gains with missing rows right, and left.
LEFT_WEIGHTS, STOPS, COUNTS, GAINS = range(0, 4 * LINE, LINE)
# In the bits of gains: one too small to trust beside weights of up to 2**62, and a millionth.
ROUNDING_NOISE, MARGIN = (1023 + 32) << 52, 2**32


@routine
def scan_entries(
    programs: Any, desk: Pointer, keys: Pointer, size: int, is_binned: bool, to_beat: int
) -> tuple[int, int, int]:
    """The gain, code and side for missing values, if the gain is above ``to_beat``."""
    keep_loops_plain()
    records, lines = longs(desk, on.BINS if is_binned else on.RECORDS), longs(desk, on.CANDIDATES)
    n_channels, is_labelled = desk[on.N_PRESENT], 0 if is_binned else desk[on.LABELLED]
    stride, is_single = 1 + (n_channels if is_binned else desk[on.N_OUTPUTS]), n_channels == 1
    missing, running, n_missing = longs(desk, on.MISSING), longs(desk, on.RUNNING), 0
    missing[0] = missing[1] = 0
    for word in range(2, 1 + n_channels):
        missing[word] = 0
    keys[size] = -1  # presorted keys have it already
    while np.uint64(keys[n_missing]) <= np.uint64(PLACE_MASK):
        record = pointer(records, keys[n_missing] * stride)
        missing[0] += record[0]
        add_channels(pointer(missing, 1), 1, record, stride, is_labelled)
        n_missing += 1
    if size == n_missing or size == 1:
        return NO_GAIN, 0, 0
    for word in range(0 if is_single else 1 + n_channels):
        running[word] = missing[word]
    left_weights, stops = pointer(lines, LEFT_WEIGHTS), pointer(lines, STOPS)
    lefts = longs(desk, on.LEFTS)
    weight, amount, moved_count, count, counts = missing[0], missing[1], n_missing, size, stops
    before, needs_counts = longs(desk, on.SPARE_KEYS), is_binned and desk[on.MIN_LEAF] > 1
    if needs_counts:
        moved_count, count, counts = before[n_missing], before[size], pointer(lines, COUNTS)

    best, code, missing_left, head = to_beat, 0, 0, recast(desk, np.float64)
    for first in range(n_missing, size, BLOCK):
        n_candidates, last, key = 0, min(first + BLOCK, size), keys[first]
        if is_single:
            for at in range(first, last):
                record, following = pointer(records, 2 * (key & PLACE_MASK)), keys[at + 1]
                weight, amount = weight + record[0], amount + record[1]
                left_weights[n_candidates], lefts[n_candidates] = weight, amount
                stops[n_candidates] = at + 1
                n_candidates += (key ^ following) >> PLACE_BITS != 0
                key = following
        else:
            n_candidates = _sum_channels(desk, keys, first, last, records, stride, is_labelled)
        for at in range(n_candidates if needs_counts else 0):
            counts[at] = before[stops[at]]
        for at in range(WIDTH):  # fills the last vector with splits that leave no rows on the left
            counts[n_candidates + at] = 0

        most, n_scored = NO_GAIN, (n_candidates + WIDTH - 1) & -WIDTH
        for side in range(1 + (n_missing > 0)):
            moved = longs(desk, on.NOTHING) if side else missing
            channels = lefts, pointer(moved, 1), longs(desk, on.TOTALS), longs(desk, on.ENDS)
            weights = left_weights, moved[0], desk[on.WEIGHT], head[on.L2]
            sizes = (
                counts,
                0 if side else moved_count,
                count,
                desk[on.MIN_LEAF],
                head[on.MIN_WEIGHT],
            )
            present = -1 if side else desk[on.WEIGHT] - missing[0]
            fence = head[on.L1], head[on.LOWER], head[on.UPPER], desk[on.SIGN], present
            rest = weights, sizes, fence, pointer(lines, GAINS + side * LINE), n_scored
            if is_single:  # a constant takes the loop over channels away
                if (
                    last < size
                    and not n_missing
                    and _cannot_beat(programs, desk, n_candidates, best)
                ):
                    break
                most = max(most, score(programs, (*channels, 1), *rest))
            else:
                most = max(most, score(programs, (*channels, n_channels), *rest))
        if most > best:
            best, at, right = most, 0, pointer(lines, GAINS)
            left = pointer(right, LINE if n_missing else 0)
            while (right[at] != best) & (left[at] != best):
                at += 1
            code = keys[stops[at] - 1] >> PLACE_BITS
            heavier = left_is_heavier(left_weights[at], desk[on.WEIGHT])
            missing_left = 1 if (right[at] != best if n_missing else heavier) else 0
    return best, code, missing_left


@routine
def _cannot_beat(programs: Any, desk: Pointer, size: int, best: int) -> bool:
    """Squared error's gain is convex, so the corners of a box round the candidates bound it."""
    lines, lefts = longs(desk, on.CANDIDATES), longs(desk, on.LEFTS)
    if desk[on.DEGREE] != 2 or desk[on.CONFINES] or size == 0 or best < ROUNDING_NOISE:
        return False
    least = greatest = lefts[0]
    for at in range(size):
        least, greatest = min(least, lefts[at]), max(greatest, lefts[at])
    amounts, weights = pointer(lines, GAINS), pointer(lines, GAINS + WIDTH)
    for corner in range(WIDTH):
        amounts[corner] = greatest if corner & 1 else least
        weights[corner] = lines[LEFT_WEIGHTS + (size - 1 if corner & 2 else 0)]
    channel = amounts, longs(desk, on.NOTHING), longs(desk, on.TOTALS), longs(desk, on.ENDS), 1
    sides = weights, 0, desk[on.WEIGHT], recast(desk, np.float64)[on.L2]
    sizes, fence = (weights, 0, desk[on.WEIGHT], 0, 0.0), (0.0, 0.0, 0.0, 0, 0)
    bound = score(programs, channel, sides, sizes, fence, amounts, WIDTH)
    return bool(bound + MARGIN < best)


@routine
def _sum_channels(
    desk: Pointer,
    keys: Pointer,
    first: int,
    last: int,
    records: Pointer,
    stride: int,
    is_labelled: int,
) -> int:
    """Make the candidates of a block, going on from the bin RUNNING. Returns their number."""
    running, lefts = longs(desk, on.RUNNING), longs(desk, on.LEFTS)
    lines = longs(desk, on.CANDIDATES)
    n_channels, weight, size = desk[on.N_PRESENT], running[0], 0
    for channel in range(n_channels):
        for at in range(last - first + 1):
            lefts[channel * LINE + at] = 0
    for at in range(first, last):
        record = pointer(records, stride * (keys[at] & PLACE_MASK))
        weight += record[0]
        lines[LEFT_WEIGHTS + size], lines[STOPS + size] = weight, at + 1
        if is_labelled and stride == 2:
            lefts[record[1] * LINE + size] += record[0]
        else:
            add_channels(pointer(lefts, size), LINE, record, stride, is_labelled)
        size += (keys[at] ^ keys[at + 1]) >> PLACE_BITS != 0
    running[0] = weight
    for channel in range(n_channels):
        amount, left = running[1 + channel], pointer(lefts, channel * LINE)
        for at in range(size + 1):
            left[at] = amount = amount + left[at]
        running[1 + channel] = amount
    return size
