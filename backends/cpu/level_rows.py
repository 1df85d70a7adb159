"""Orders the levels among the rows on a desk.

A level's *slot* is its number in the order in which the rows show them. The part LEVELS has five
lines: each code's slot, which is never cleared; each slot's code, weight and amount; and room.
"""

from typing import Any

import numpy as np

from gpuboost.backends.cpu import desk as on
from gpuboost.backends.cpu.compiling import keep_loops_plain, routine
from gpuboost.backends.cpu.desk import longs, shorts
from gpuboost.backends.cpu.encode import sort_key
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import load_like, pointer, recast
from gpuboost.backends.cpu.node_rows import gather_codes
from gpuboost.backends.cpu.sets import list_code
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import key_limits
from gpuboost.formulas import levels
from gpuboost.formulas.splitting import MISSING_CODE

SLOTS, CODES, WEIGHTS, AMOUNTS, ROOM = range(5)
KEY_LIMITS = key_limits(8)

level_mean = inline(levels.level_mean)
random_level_value = inline(levels.random_level_value)


@routine
def has_levels(desk: Pointer, feature: int) -> Any:
    return desk[on.LEVEL_CODES] > 0 and load_like(desk[on.CATEGORICAL] + feature, np.uint8(0)) == 1


@routine
def count_orderings(desk: Pointer) -> Any:
    """The second of two classes would only reverse the first."""
    return 1 if desk[on.LABELLED] and desk[on.N_PRESENT] == 2 else desk[on.N_PRESENT]


@routine
def _line(desk: Pointer, number: int) -> Pointer:
    return pointer(longs(desk, on.LEVELS), number * desk[on.LEVEL_CODES])


@routine
def place_rows(desk: Pointer, feature: int, channel: int) -> None:
    """Fill the desk's CODES with the places of the rows' levels in the order of a channel."""
    keep_loops_plain()
    _, places = _place_levels(desk, feature, channel)
    codes = shorts(desk, on.CODES)
    for at in range(desk[on.SIZE]):
        codes[at] = places[codes[at]]


@routine
def store_set(
    desk: Pointer, split: tuple[int, int, int, int], priority: int, drawn: float, words: Pointer
) -> None:
    """``split`` is a feature, a channel, the last place that goes left, and the missing side."""
    keep_loops_plain()
    feature, channel, last_left, missing_left = split
    n_slots, places = _place_levels(desk, feature, channel)
    codes, words[0] = _line(desk, CODES), 0
    order = _sort_slots(desk, n_slots - 1, codes)
    for at in range(n_slots - 1):
        code, place = codes[order[at]], places[order[at]]
        if desk[on.RANDOM]:
            place = 1 + (random_level_value(priority, code) > drawn)
        list_code(words, code, (place > last_left) == missing_left)


@routine
def _place_levels(desk: Pointer, feature: int, channel: int) -> tuple[int, Pointer]:
    """The number of slots, and their places in the line AMOUNTS. The rows get their slots."""
    keep_loops_plain()
    n_slots, weights, amounts = (
        _sum_levels(desk, feature, channel),
        _line(desk, WEIGHTS),
        _line(desk, AMOUNTS),
    )
    for slot in range(1, n_slots):
        recast(amounts, np.float64)[slot] = level_mean(amounts[slot], weights[slot])
        amounts[slot] = sort_key(amounts[slot], *KEY_LIMITS)
    order = _sort_slots(desk, n_slots - 1, amounts)
    amounts[0] = 0
    for at in range(n_slots - 1):
        amounts[order[at]] = at + 1
    return n_slots, amounts


@routine
def _sum_levels(desk: Pointer, feature: int, channel: int) -> int:
    """Slot 0 is for missing values, whether or not there are any."""
    keep_loops_plain()
    size, records, stride = desk[on.SIZE], longs(desk, on.RECORDS), 1 + desk[on.N_OUTPUTS]
    rows = gather_codes(desk, feature, shorts(desk, on.MEMBERS), size)
    slots, codes, weights, amounts = (
        _line(desk, SLOTS),
        _line(desk, CODES),
        _line(desk, WEIGHTS),
        _line(desk, AMOUNTS),
    )
    is_labelled, output = desk[on.LABELLED], 1
    for earlier in range(channel):
        output += longs(desk, on.ENDS)[earlier]
    slots[MISSING_CODE], codes[0], weights[0], amounts[0], n_slots = 0, MISSING_CODE, 0, 0, 1
    for at in range(size):
        code, record = rows[at], pointer(records, at * stride)
        slot = slots[code]
        if np.uint64(slot) >= np.uint64(n_slots) or codes[slot] != code:
            slot, n_slots = n_slots, n_slots + 1
            slots[code], codes[slot], weights[slot], amounts[slot] = slot, code, 0, 0
        weights[slot] += record[0]
        amounts[slot] += record[0] * (record[output] == channel) if is_labelled else record[output]
        rows[at] = slot
    return n_slots


@routine
def _sort_slots(desk: Pointer, size: int, keys: Pointer) -> Pointer:
    """The slots from 1 on, by key and then by code. It merges in the lines ROOM and WEIGHTS."""
    keep_loops_plain()
    order, spare, codes, run = _line(desk, ROOM), _line(desk, WEIGHTS), _line(desk, CODES), 1
    for at in range(size):
        order[at] = at + 1
    while run < size:
        for first in range(0, size, 2 * run):
            middle, end = min(first + run, size), min(first + 2 * run, size)
            left, right = first, middle
            for at in range(first, end):
                one, other = order[min(left, middle - 1)], order[min(right, end - 1)]
                is_before = (keys[one] < keys[other]) | (
                    (keys[one] == keys[other]) & (codes[one] < codes[other])
                )
                takes_left = (right == end) | ((left < middle) & is_before)
                spare[at] = one if takes_left else other
                left, right = left + takes_left, right + 1 - takes_left
        order, spare, run = spare, order, 2 * run
    return order
