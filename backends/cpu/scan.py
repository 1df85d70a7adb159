"""Scores every split of one feature's bins [n_codes, n_statistics].

The candidates are the occupied codes with missing values on the right; then, if any are missing,
the same codes with them on the left.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.compiling import routine
from gpuboost.backends.cpu.constraints import Fence
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import pointer
from gpuboost.backends.cpu.spans import map_span, program
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import L1, L2, MAX_CODES, MIN_LEAF, MIN_SPLIT, MIN_WEIGHT
from gpuboost.formulas import confining, splitting
from gpuboost.formulas.kinds import Ints, Namespace
from gpuboost.formulas.splitting import NO_GAIN
from gpuboost.formulas.trace import trace

WIDTH = 4
EVERY_CUT = 0, 0  # in the place of a number of draws and the feature's priority
# Where each candidate's left sums and gain are kept in the spare memory, and the best gain.
GRADIENTS, HESSIANS, COUNTS, GAINS, BEST = range(0, 5 * (2 * MAX_CODES + 16), 2 * MAX_CODES + 16)


def _gain_to_store_and_reduce(xp: Namespace, *inputs: Any) -> tuple[Ints, Ints]:
    gain = splitting.split_gain(xp, *inputs)
    return gain, gain


def _confined_to_store_and_reduce(xp: Namespace, *inputs: Any) -> tuple[Ints, Ints]:
    """The last input is that of ``sign_of_cut``."""
    *given, sign, present = inputs
    given.append(confining.sign_of_cut(xp, sign, inputs[1], present))
    gain = confining.confined_gain(xp, *given)
    return gain, gain


_KINDS = trace(splitting.split_gain).inputs
WIDE_GAINS = program(_gain_to_store_and_reduce, _KINDS, "max", WIDTH)
NARROW_GAINS = program(_gain_to_store_and_reduce, _KINDS, "max", WIDTH, small=True)
_CONFINED_KINDS = *trace(confining.confined_gain).inputs, _KINDS[1]
WIDE_CONFINED = program(_confined_to_store_and_reduce, _CONFINED_KINDS, "max", WIDTH)
NARROW_CONFINED = program(_confined_to_store_and_reduce, _CONFINED_KINDS, "max", WIDTH, small=True)
middle_of_sums = inline(confining.middle_of_sums)
drawn_cut = inline(splitting.drawn_cut)
left_is_heavier = inline(splitting.left_is_heavier)


@routine
def best_gain(
    bins: Pointer,
    n_codes: int,
    n_statistics: int,
    limits: Pointer,
    fence: Fence,
    packed: bool,
    draws: tuple[int, int],
    spare: Pointer,
) -> Any:
    gradients, hessians = pointer(spare, GRADIENTS), pointer(spare, HESSIANS)
    counts = pointer(spare, COUNTS if n_statistics == 3 else HESSIANS)
    gradient = hessian = count = size = 0
    for code in range(1, n_codes):
        own = pointer(bins, code * n_statistics)
        own_hessian = own[1]
        gradient, hessian = gradient + own[0], hessian + own_hessian
        if n_statistics == 3:
            counts[size] = count = count + own[2]
        gradients[size], hessians[size] = gradient, hessian
        size += own_hessian != 0
    if size == 0:
        return NO_GAIN
    if 0 < draws[0] < size - 1:
        for at in range(draws[0] + 1):
            kept = _candidate(at, size, draws)
            gradients[at], hessians[at], counts[at] = gradients[kept], hessians[kept], counts[kept]
        size = draws[0] + 1
    missing = bins[0], bins[1], bins[n_statistics - 1]
    totals = gradient + missing[0], hessian + missing[1], counts[size - 1] + missing[2]
    if missing[1]:
        for at in range(size):
            gradients[size + at] = gradients[at] + missing[0]
            hessians[size + at] = hessians[at] + missing[1]
            counts[size + at] = counts[at] + missing[2]
        size *= 2
    for at in range(WIDTH):  # fills the last vector with splits that leave no rows on the left
        counts[size + at] = 0

    sizes = np.int64(limits[MIN_LEAF]), np.int64(limits[MIN_SPLIT]), np.int64(limits[MIN_WEIGHT])
    rule = (limits[L2], *sizes)
    inputs, span = (gradients, hessians, counts, *totals, *rule), (0, (size + WIDTH - 1) & -WIDTH)
    spare[BEST] = NO_GAIN
    if fence[0]:
        for side in range(1 + (missing[1] > 0)):
            present = -1 if side else hessian
            given = *inputs, limits[L1], fence[1], fence[2], fence[3], present
            half = side * size // 2, size // 2 if missing[1] and not side else span[1]
            _score_confined(given, half, packed, spare)
    elif packed:
        map_span(NARROW_GAINS, inputs, (pointer(spare, GAINS),), 0, span, pointer(spare, BEST))
    else:
        map_span(WIDE_GAINS, inputs, (pointer(spare, GAINS),), 0, span, pointer(spare, BEST))
    return spare[BEST]


@routine
def _candidate(at: int, size: int, draws: tuple[int, int]) -> Any:
    """Which of ``size`` occupied codes this is, if they outnumber the draws. The last one stays."""
    return drawn_cut(at, draws[0], size - 1, draws[1]) if at < draws[0] else size - 1


@routine
def _score_confined(inputs: Any, span: tuple[int, int], packed: bool, spare: Pointer) -> None:
    if packed:
        map_span(NARROW_CONFINED, inputs, (pointer(spare, GAINS),), 0, span, pointer(spare, BEST))
    else:
        map_span(WIDE_CONFINED, inputs, (pointer(spare, GAINS),), 0, span, pointer(spare, BEST))


@routine
def find_middle(
    bins: Pointer, n_codes: int, n_statistics: int, split: Any, limits: Pointer, fence: Fence
) -> Any:
    """``split`` is the last code that goes left, and whether missing values do."""
    left = total = left_weight = weight = 0
    for code in range(n_codes):
        gradient, hessian = bins[code * n_statistics], bins[code * n_statistics + 1]
        total, weight = total + gradient, weight + hessian
        if code <= split[0] if code else split[1]:
            left, left_weight = left + gradient, left_weight + hessian
    return middle_of_sums(left, total, left_weight, weight, limits[L2], limits[L1], *fence[1:3])


@routine
def locate(
    bins: Pointer, n_codes: int, n_statistics: int, gain: int, draws: Any, spare: Pointer
) -> tuple[int, int, bool]:
    """The first code with the ``gain`` that best_gain just found, the occupied code that follows
    it (itself if none does), and whether missing values go left."""
    size, hessians, gains = 0, pointer(spare, HESSIANS), pointer(spare, GAINS)
    codes = pointer(spare, GRADIENTS)
    for code in range(1, n_codes):
        codes[size] = code
        size += bins[code * n_statistics + 1] != 0
    at, n_kept = 0, draws[0] + 1 if 0 < draws[0] < size - 1 else size
    while gains[at] != gain and not (bins[1] and gains[n_kept + at] == gain):
        at += 1
    missing_left = (
        gains[at] != gain if bins[1] else left_is_heavier(hessians[at], hessians[n_kept - 1])
    )
    at = _candidate(at, size, draws) if n_kept < size else at
    return codes[at], codes[min(at + 1, size - 1)], missing_left
