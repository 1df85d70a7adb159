"""Puts the bins of a categorical feature in order, in a thread's scratch memory.

An *item* is a heavy level or, as item 0, the pool of the light ones.
A ``whole`` is a pointer to a node's totals, the unit of its squares, and the table's rows.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.cpython.unsafe.numbers import trailing_zeros

from gpuboost.backends.cpu.compiling import literal_intrinsic, routine
from gpuboost.backends.cpu.constraints import Fence
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import INT32, INT64, add_pair, pointer, recast
from gpuboost.backends.cpu.scan import BEST, EVERY_CUT, best_gain
from gpuboost.backends.cpu.sieve import count_bits
from gpuboost.backends.cpu.translate import Emitter, inline
from gpuboost.backends.layout import MAX_CODES, MAX_LEVEL_CODES, Array
from gpuboost.formulas import levels
from gpuboost.formulas.levels import BLOCK_BITS, BLOCK_MASK, FEW_LEVELS, MAX_PLACES

# After what best_gain uses: the bins by place, the pool's bin, each block's mask of light levels,
# and each item's code, place and mean.
PLACED = BEST + 16
POOL = PLACED + 3 * MAX_CODES
LIGHTS = POOL + 8
CODES = LIGHTS + (MAX_LEVEL_CODES >> BLOCK_BITS)
PLACES = CODES + MAX_LEVEL_CODES // 2 + 8
MEANS = PLACES + MAX_LEVEL_CODES // 2
# A node's totals are its three statistics and then its spread.
SQUARES, N_IN_BAG, N_TOTALS = 3, 4, 5

level_mean = inline(levels.level_mean)
least_heavy, least_striking = inline(levels.least_heavy), inline(levels.least_striking)
grid_scale, grid_place = inline(levels.grid_scale), inline(levels.grid_place)
gain_beyond_chance = inline(levels.gain_beyond_chance)


@routine
def add_totals(
    totals: Pointer, histograms: Array, slot: int, span: tuple[int, int], sign: int
) -> None:
    """Add a slot's totals times ``sign``. ``span`` has the bins of any one feature."""
    for at in range(histograms.shape[2]):
        total = 0
        for own in range(*span):
            total += histograms[slot, own, at]
        totals[at] += sign * total
    totals[SQUARES] += sign * histograms[slot, -1, 0]
    totals[N_IN_BAG] += sign * histograms[slot, -1, 1]


@routine
def best_subset_gain(
    bins: Pointer,
    n_codes: int,
    n_statistics: int,
    limits: Pointer,
    fence: Fence,
    packed: bool,
    whole: Any,
    spare: Pointer,
) -> tuple[int, int, int]:
    """``best_gain`` of the bins at PLACED, that gain beyond chance, and the number of items."""
    (totals, unit, n_rows) = whole
    gradient, hessian = totals[0], totals[1]
    size = n_present = 0
    if n_codes - 1 > FEW_LEVELS:
        count = totals[N_IN_BAG]
        least = (
            least_striking(totals[SQUARES], count, unit),
            least_heavy(hessian, count, n_codes, n_rows),
        )
        size, n_present = _list_items(bins, n_codes, n_statistics, least, spare)
    if n_present <= FEW_LEVELS and size <= n_present:
        size, _ = _list_items(bins, n_codes, n_statistics, (np.int64(1), np.int64(1)), spare)
    _fill_pool(bins, n_statistics, size, totals, spare)
    n_places = _place_items(bins, n_statistics, size, spare)
    placed = pointer(spare, PLACED), n_places, n_statistics
    gain = best_gain(*placed, limits, fence, packed, EVERY_CUT, spare)
    if n_present <= FEW_LEVELS:
        return gain, gain, size
    sums = gradient, hessian, totals[SQUARES], totals[N_IN_BAG]
    return gain, gain_beyond_chance(gain, size - 1, *sums, unit), size


@routine
def store_placed_set(
    words: Pointer, n_codes: int, size: int, last_left: int, missing_left: int, spare: Pointer
) -> None:
    """Of the ``size`` items that were last placed."""
    codes, places = _shorts(spare, CODES), _shorts(spare, PLACES)
    words[0], has_pool = (
        (n_codes + BLOCK_MASK) >> BLOCK_BITS,
        (places[0] > last_left) == missing_left,
    )
    for block in range(words[0]):
        words[1 + block] = block << 32 | spare[LIGHTS + block] * has_pool
    for at in range(1, size):
        is_member = np.int64((places[at] > last_left) == missing_left)
        words[1 + (codes[at] >> BLOCK_BITS)] |= is_member << (codes[at] & BLOCK_MASK)


@routine
def _shorts(spare: Pointer, start: int) -> Pointer:
    return recast(pointer(spare, start), np.int32)


@literal_intrinsic
def _block_masks(typing: Any, bins: Any, n_statistics: Any, least: Any) -> Any:
    """Which bins of a block are present, and which reach the ``least`` gradient or hessian."""
    size, width = BLOCK_MASK + 1, n_statistics.literal_value

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind, emitter = ir.VectorType(INT64, size * width), Emitter(builder, size)
        words = builder.load(builder.bitcast(values[0], kind.as_pointer()), align=8)
        gradients, hessians = (
            builder.shuffle_vector(words, words, ir.VectorType(INT32, size)(list(lanes)))
            for lanes in (range(at, size * width, width) for at in (0, 1))
        )
        striking, heavy = map(emitter.spread, cgutils.unpack_tuple(builder, values[2]))
        is_heavy = builder.icmp_signed(">=", hessians, heavy)
        for side, bound in ((">=", striking), ("<=", builder.neg(striking))):
            is_heavy = builder.or_(is_heavy, builder.icmp_signed(side, gradients, bound))
        flags = builder.icmp_signed(">", hessians, emitter.constant(0)), is_heavy
        masks = [builder.zext(builder.bitcast(each, INT32), INT64) for each in flags]
        return context.make_tuple(builder, signature.return_type, masks)

    return types.UniTuple(types.int64, 2)(bins, n_statistics, least), generate


@routine
def _list_items(
    bins: Pointer, n_codes: int, n_statistics: int, least: tuple[int, int], spare: Pointer
) -> tuple[int, int]:
    """Fills LIGHTS and CODES. Returns the number of items, and of levels that are present."""
    codes, size, n_present = _shorts(spare, CODES), 1, 0
    for first in range(0, n_codes, BLOCK_MASK + 1):
        block, present, heavy = pointer(bins, first * n_statistics), 0, 0
        if first + BLOCK_MASK >= n_codes:
            for at in range(n_codes - first):
                own = pointer(block, at * n_statistics)
                present |= (own[1] != 0) << at
                heavy |= ((abs(own[0]) >= least[0]) | (own[1] >= least[1])) << at
        elif n_statistics == 2:
            present, heavy = _block_masks(block, 2, least)
        else:
            present, heavy = _block_masks(block, 3, least)
        if first == 0:  # the code of missing values is no level
            present, heavy = present & ~1, heavy & ~1
        spare[LIGHTS + (first >> BLOCK_BITS)], end = present & ~heavy, size + count_bits(heavy)
        while size < end:  # eight at a time, since a branch on each would often be missed
            for at in range(8):
                codes[size + at], heavy = first + trailing_zeros(heavy), heavy & heavy - 1
            size += 8
        size, n_present = end, n_present + count_bits(present)
    return size, n_present


@routine
def _fill_pool(
    bins: Pointer, n_statistics: int, size: int, totals: Pointer, spare: Pointer
) -> None:
    """The pool is what the missing values and the heavy levels leave."""
    gradient, hessian, count, codes = totals[0], totals[1], totals[2], _shorts(spare, CODES)
    codes[0] = 0
    for at in range(size):
        own = pointer(bins, codes[at] * n_statistics)
        gradient, hessian, count = (
            gradient - own[0],
            hessian - own[1],
            count - own[n_statistics - 1],
        )
    spare[POOL], spare[POOL + 1], spare[POOL + 2] = gradient, hessian, count


@routine
def _place_items(bins: Pointer, n_statistics: int, size: int, spare: Pointer) -> int:
    """Fills PLACES and PLACED, and returns the number of bins there."""
    codes, places, pool = _shorts(spare, CODES), _shorts(spare, PLACES), pointer(spare, POOL)
    means, placed = recast(pointer(spare, MEANS), np.float64), pointer(spare, PLACED)
    first, least, greatest, places[0] = 0 if pool[1] else 1, np.inf, -np.inf, 0
    for at in range(first, size):
        own = pointer(bins, codes[at] * n_statistics) if at else pool
        means[at] = mean = level_mean(own[0], own[1])
        least, greatest = min(least, mean), max(greatest, mean)
    if size - first > MAX_PLACES:
        scale = grid_scale(least, greatest)
        for at in range(first, size):
            places[at] = np.int32(grid_place(means[at], least, scale))
    else:
        _rank(pointer(means, first), size - first, pointer(places, first), placed)
    n_places = 1 + min(size - first, MAX_PLACES)
    for at in range(n_places * n_statistics):
        placed[at] = 0
    for at in range(n_statistics):
        placed[at] = bins[at]
    for at in range(first, size):
        sums = pointer(placed, places[at] * n_statistics)
        own = pointer(bins, codes[at] * n_statistics) if at else pool
        add_pair(sums, own)
        if n_statistics == 3:
            sums[2] += own[2]
    return n_places


@routine
def _rank(means: Pointer, size: int, places: Pointer, room: Pointer) -> None:
    """From 1, by mean and then by position."""
    for at in range(size):
        room[at] = 0
    for at in range(size):
        n_below, mean = 0, means[at]
        for other in range(size):
            n_below += means[other] < mean
        room[n_below] += 1
        places[at] = n_below + room[n_below]
