"""Puts the bins of a categorical feature in order, in a thread's scratch memory.

A ``spread`` is a pointer to the node's last bin, the unit of its squares, and the table's rows.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.compiling import routine
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import add_pair, pointer, recast
from gpuboost.backends.cpu.scan import BEST, best_gain
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import MAX_CODES, MAX_LEVEL_CODES
from gpuboost.formulas import levels
from gpuboost.formulas.levels import BLOCK_BITS, BLOCK_MASK, FEW_LEVELS, MAX_PLACES

# After what best_gain uses: the bins by place; and each present level's code, place and mean.
PLACED = BEST + 16
CODES = PLACED + 3 * MAX_CODES
PLACES = CODES + MAX_LEVEL_CODES // 2
MEANS = PLACES + MAX_LEVEL_CODES // 2

level_mean, light_limit = inline(levels.level_mean), inline(levels.light_limit)
grid_scale, grid_place = inline(levels.grid_scale), inline(levels.grid_place)
gain_beyond_chance = inline(levels.gain_beyond_chance)


@routine
def best_subset_gain(
    bins: Pointer,
    n_codes: int,
    n_statistics: int,
    limits: Pointer,
    packed: bool,
    spread: Any,
    spare: Pointer,
) -> tuple[int, int, int]:
    """``best_gain`` of the bins at PLACED, that gain beyond chance, and the number of levels."""
    codes, means = (
        recast(pointer(spare, CODES), np.int32),
        recast(pointer(spare, MEANS), np.float64),
    )
    size, gradient, hessian = 0, bins[0], bins[1]
    for code in range(1, n_codes):
        own = pointer(bins, code * n_statistics)
        codes[size], gradient, hessian = code, gradient + own[0], hessian + own[1]
        size += own[1] != 0
    (last_bin, unit, n_rows), limit, n_heavy = spread, 0.0, 0
    if size > FEW_LEVELS:
        limit = light_limit(hessian, last_bin[1], n_codes, n_rows)
    least, greatest = np.inf, -np.inf
    for at in range(size):
        own = pointer(bins, codes[at] * n_statistics)
        is_heavy: Any = np.int64(own[1] >= limit)
        means[at] = mean = level_mean(
            gradient + (own[0] - gradient & -is_heavy), hessian + (own[1] - hessian & -is_heavy)
        )
        least, greatest, n_heavy = min(least, mean), max(greatest, mean), n_heavy + is_heavy

    _place(bins, n_statistics, size, least, greatest, spare)
    n_places = 1 + min(size, MAX_PLACES)
    gain = best_gain(pointer(spare, PLACED), n_places, n_statistics, limits, packed, spare)
    if size <= FEW_LEVELS:
        return gain, gain, size
    sums = gradient, hessian, last_bin[0], last_bin[1]
    return gain, gain_beyond_chance(gain, n_heavy, *sums, unit), size


@routine
def _place(
    bins: Pointer, n_statistics: int, size: int, least: float, greatest: float, spare: Pointer
) -> None:
    codes, places = (
        recast(pointer(spare, CODES), np.int32),
        recast(pointer(spare, PLACES), np.int32),
    )
    means, placed = recast(pointer(spare, MEANS), np.float64), pointer(spare, PLACED)
    if size > MAX_PLACES:
        scale = grid_scale(least, greatest)
        for at in range(size):
            places[at] = np.int32(grid_place(means[at], least, scale))
    for at in range(size if size <= MAX_PLACES else 0):
        place, mean = 1, means[at]
        for other in range(size):
            place += (means[other] < mean) | ((means[other] == mean) & (other < at))
        places[at] = place
    for at in range((1 + min(size, MAX_PLACES)) * n_statistics):
        placed[at] = 0
    for at in range(n_statistics):
        placed[at] = bins[at]
    for at in range(size):
        sums, own = (
            pointer(placed, places[at] * n_statistics),
            pointer(bins, codes[at] * n_statistics),
        )
        add_pair(sums, own)
        if n_statistics == 3:
            sums[2] += own[2]


@routine
def store_placed_set(
    words: Pointer, n_codes: int, size: int, last_left: int, missing_left: int, spare: Pointer
) -> None:
    """Of the ``size`` levels that were last placed."""
    codes, places = (
        recast(pointer(spare, CODES), np.int32),
        recast(pointer(spare, PLACES), np.int32),
    )
    words[0] = (n_codes + BLOCK_MASK) >> BLOCK_BITS
    for block in range(words[0]):
        words[1 + block] = block << 32
    for at in range(size):
        is_member = np.int64((places[at] > last_left) == missing_left)
        words[1 + (codes[at] >> BLOCK_BITS)] |= is_member << (codes[at] & BLOCK_MASK)
