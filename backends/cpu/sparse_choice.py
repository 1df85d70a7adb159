"""Which features a node of a sparse table draws, and which of their splits it takes.

Features come in any order, and several tasks may share them. Each task keeps a *choice*: the words
of its best split so far.
"""

from typing import Any

import numpy as np
from numba import types
from numba.cpython.unsafe.numbers import trailing_zeros

from gpuboost.backends import layout
from gpuboost.backends.cpu.compiling import intrinsic, routine
from gpuboost.backends.cpu.constraints import Guide, is_open
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import INT32, INT64, pointer, recast
from gpuboost.backends.cpu.split import feature_priority
from gpuboost.backends.cpu.translate import Emitter
from gpuboost.formulas import hashing
from gpuboost.formulas.hashing import KEY_RANGE
from gpuboost.formulas.splitting import NO_GAIN
from gpuboost.formulas.trace import Step, trace

MERIT, PRIORITY, GAIN, FEATURE, MISSING_LEFT, THRESHOLD, KEY, LAST_DRAWN = range(8)
CHOICE_WORDS = 16
# The merit of a drawn feature's split is its gain. Any of those beats one from drawing on.
NO_SPLIT, NOT_DRAWN = -2, -1
BLOCK_PLACES = 64


@routine
def start_choice(choice: Pointer, key: int, last_drawn: int) -> None:
    choice[MERIT], choice[PRIORITY], choice[GAIN] = NO_SPLIT, KEY_RANGE, NO_GAIN
    choice[KEY], choice[LAST_DRAWN] = key, last_drawn


@routine
def is_wanted(choice: Pointer, priority: int) -> bool:
    """Whether a feature's split could be taken, whatever its gain."""
    draws_on = choice[MERIT] <= NOT_DRAWN and priority < choice[PRIORITY]
    return bool(priority <= choice[LAST_DRAWN] or draws_on)


@routine
def gain_to_beat(choice: Pointer, priority: int) -> int:
    """For a feature that is wanted."""
    if choice[MERIT] <= NOT_DRAWN:
        return NO_GAIN
    to_beat: int = choice[MERIT] - (priority < choice[PRIORITY])
    return to_beat


@routine
def choose(
    choice: Pointer, priority: int, gain: int, feature: int, missing_left: int, threshold: float
) -> None:
    choice[MERIT] = gain if priority <= choice[LAST_DRAWN] else NOT_DRAWN
    choice[PRIORITY], choice[GAIN], choice[FEATURE] = priority, gain, feature
    choice[MISSING_LEFT] = missing_left
    recast(choice, np.float64)[THRESHOLD] = threshold


@routine
def store_best(node: Pointer, choices: Pointer, n_choices: int) -> None:
    """Overwrite the node's fields from SLOT on."""
    best = choices
    for at in range(1, n_choices):
        other = pointer(choices, at * CHOICE_WORDS)
        if other[MERIT] > best[MERIT] - (other[PRIORITY] < best[PRIORITY]):
            best = other
    for field in range(layout.SLOT, layout.N_FIELDS):
        node[field] = 0
    node[layout.GAIN] = best[GAIN]
    if best[GAIN] != NO_GAIN:
        node[layout.FEATURE], node[layout.MISSING_LEFT] = best[FEATURE], best[MISSING_LEFT]
        node[layout.THRESHOLD] = best[THRESHOLD]


@routine
def draw_places(
    key: int, n_places: int, n_drawn: int, places: Pointer, features: Pointer, guide: Guide
) -> tuple[int, int]:
    """The last priority that is drawn, and how many open ``places`` it lists, unless it draws all.

    Those are uint32, with room for twice ``n_places + BLOCK_PLACES``.
    """
    if n_drawn == n_places:
        return KEY_RANGE, n_places
    priorities = pointer(places, n_places + BLOCK_PLACES)
    size, bound, margin = 0, 0, 3 * int(np.sqrt(n_drawn)) + 3
    while size < n_drawn and bound < KEY_RANGE:
        bound = (KEY_RANGE // n_places + 1) * min(n_places, n_drawn + margin)
        size, margin = _places_below(key, n_places, bound, places, priorities), 2 * margin
        if guide[4]:
            size = _keep_open(places, priorities, size, features, guide)
    last, bit = 0, KEY_RANGE // 2
    while bit:
        n_below, bar = np.uint32(0), np.uint32(last + bit)
        for at in range(size):
            n_below = np.uint32(n_below + (priorities[at] < bar))
        last, bit = last + (bit if n_below < n_drawn else 0), bit >> 1
    n_kept = 0
    for at in range(size):
        places[n_kept] = places[at]
        n_kept += priorities[at] <= last
    return last, n_kept


@routine
def _keep_open(
    places: Pointer, priorities: Pointer, size: int, features: Pointer, guide: Guide
) -> int:
    n_open = 0
    for at in range(size):
        places[n_open], priorities[n_open] = places[at], priorities[at]
        n_open += is_open(guide, features[places[at]])
    return n_open


@routine
def _places_below(key: int, n_places: int, bound: int, places: Pointer, priorities: Pointer) -> int:
    size, last = 0, min(bound, KEY_RANGE - 1)
    for first in range(0, n_places, BLOCK_PLACES):
        low = _low_places(key, first, last)
        while low:
            place, low = first + trailing_zeros(low), low & low - 1
            places[size], priorities[size] = place, feature_priority(key, place)
            size += place < n_places
    return size


class _HashEmitter(Emitter):
    """The hash keeps 32 bits at every step, so unsigned lanes of that width hold all of it."""

    def _apply(self, step: Step, on_floats: bool, *operands: Any) -> Any:
        if step.operation == ">>":
            return self.builder.lshr(*operands)
        return super()._apply(step, on_floats, *operands)


@intrinsic
def _low_places(typing: Any, key: Any, first: Any, last: Any) -> Any:
    """A bit for each place in the block from ``first``: whether its priority is up to ``last``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter = _HashEmitter(builder, BLOCK_PLACES, integer=INT32)
        key, first, last = (emitter.spread(builder.trunc(value, INT32)) for value in values)
        places = builder.add(first, first.type([*range(BLOCK_PLACES)]))
        (priorities,) = emitter.results(trace(hashing.feature_priority), [key, places])
        return builder.bitcast(builder.icmp_unsigned("<=", priorities, last), INT64)

    return types.int64(*[types.int64] * 3), generate
