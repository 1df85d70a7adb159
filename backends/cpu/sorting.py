"""Sorts keys of the form ``code << PLACE_BITS | place``, without a branch on their values."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuboost.backends.cpu.compiling import intrinsic, routine
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import INT32, pointer
from gpuboost.backends.cpu.translate import Emitter

PLACE_BITS = 31
PLACE_MASK = 2**PLACE_BITS - 1
# Up to this many keys, comparing every pair beats a radix sort.
FEW_BITS = 8
FEW_KEYS = 160
LANES = 16
MAX_DIGIT_BITS = 11
COUNTERS = 2 * 2**MAX_DIGIT_BITS


@intrinsic
def _count_for_lanes(typing: Any, own: Any, values: Any, size: Any, counts: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, given: Any) -> None:
        emitter, vector = Emitter(builder, LANES), ir.VectorType(INT32, LANES)
        mine = builder.load(builder.bitcast(given[0], vector.as_pointer()), align=4)
        total = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, given[2]) as loop:
            other = emitter.spread(builder.load(builder.gep(given[1], [loop.index])))
            below = builder.sext(builder.icmp_signed("<", other, mine), vector)
            builder.store(builder.sub(builder.load(total), below), total)
        builder.store(builder.load(total), builder.bitcast(given[3], vector.as_pointer()), align=4)

    return types.none(own, values, types.int64, counts), generate


@routine
def count_below(values: Pointer, size: int, counts: Pointer) -> None:
    """For each of some int32 ``values``, how many are less. Both need room for LANES more."""
    for first in range(0, size, LANES):
        _count_for_lanes(pointer(values, first), values, size, pointer(counts, first))


@routine
def sort_keys(keys: Pointer, spare: Pointer, size: int, top: int, counters: Pointer) -> Pointer:
    """Sort by codes of up to ``top``. Returns ``keys`` or ``spare``, whichever holds the result."""
    n_bits = 1
    while top >> n_bits:
        n_bits += 1
    widest = 7 if size < 200 else 9 if size < 4000 else MAX_DIGIT_BITS
    n_passes = -(-n_bits // widest)
    width = -(-n_bits // n_passes)
    mask, following = (1 << width) - 1, pointer(counters, 1 << width)
    for digit in range(mask + 1):
        counters[digit] = 0
    for at in range(size):
        counters[keys[at] >> PLACE_BITS & mask] += 1
    for done in range(n_passes):
        shift, total = PLACE_BITS + done * width, np.int32(0)
        for digit in range(mask + 1):
            counters[digit], following[digit], total = total, 0, np.int32(total + counters[digit])
        if done == n_passes - 1:
            for at in range(size):
                _deal(keys[at], shift, mask, counters, spare)
        else:
            for at in range(size):
                following[_deal(keys[at], shift, mask, counters, spare) >> width & mask] += 1
        keys, spare, counters, following = spare, keys, following, counters
    return keys


@routine
def _deal(key: int, shift: int, mask: int, fronts: Pointer, target: Pointer) -> int:
    digits = key >> shift
    front = fronts[digits & mask]
    fronts[digits & mask], target[front] = front + 1, key
    return digits
