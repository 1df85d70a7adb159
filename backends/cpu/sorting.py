"""Sorts keys of the form ``code << PLACE_BITS | place``, without a branch on their values."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuboost.backends.cpu.compiling import intrinsic, routine
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import INT32, INT64, pointer, recast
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
def survey(typing: Any, codes: Any, size: Any, marked: Any) -> Any:
    """The least of ``code - 1`` and the greatest code, unsigned. It pads ``codes`` to do so.

    Unless ``marked`` is None, it gets ``code << FEW_BITS | place``, which has no ties.
    """

    def generate(context: Any, builder: Any, signature: Any, given: Any) -> Any:
        emitter = Emitter(builder, 8, integer=INT32)
        vector = emitter.type_of(INT32)

        def lanes(items: Any, at: Any) -> Any:
            return builder.bitcast(builder.gep(items, [at]), vector.as_pointer())

        first = emitter.spread(builder.load(given[0]))
        builder.store(first, lanes(given[0], given[1]), align=4)
        extremes = [cgutils.alloca_once_value(builder, emitter.constant(at)) for at in (-1, 0)]
        with cgutils.for_range_slice(builder, INT64(0), given[1], INT64(8)) as (at, _):
            own = builder.load(lanes(given[0], at), align=4)
            values = builder.sub(own, emitter.constant(1)), own
            for extreme, beats, value in zip(extremes, "<>", values, strict=True):
                old = builder.load(extreme)
                wins = builder.icmp_unsigned(beats, value, old)
                builder.store(builder.select(wins, value, old), extreme)
            if marked != types.none:
                places = builder.or_(emitter.spread(builder.trunc(at, INT32)), vector([*range(8)]))
                mark = builder.or_(builder.shl(own, emitter.constant(FEW_BITS)), places)
                builder.store(mark, lanes(given[2], at), align=4)
        results = []
        for extreme, name in zip(extremes, ("umin", "umax"), strict=True):
            kind, name = ir.FunctionType(INT32, [vector]), f"llvm.vector.reduce.{name}.v8i32"
            reduce = cgutils.get_or_insert_function(builder.module, kind, name)
            results.append(builder.zext(builder.call(reduce, [builder.load(extreme)]), INT64))
        return context.make_tuple(builder, signature.return_type, results)

    return types.UniTuple(types.int64, 2)(codes, types.int64, marked), generate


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
def sort_codes(
    codes: Pointer,
    base: int,
    size: int,
    span: int,
    keys: Pointer,
    spare: Pointer,
    counters: Pointer,
) -> Pointer:
    """The keys of codes less ``base``, from 0 to ``span``, in order: in ``keys`` or ``spare``."""
    n_bits = 1
    while span >> n_bits:
        n_bits += 1
    widest = 7 if size < 200 else 9 if size < 4000 else MAX_DIGIT_BITS
    n_passes = -(-n_bits // widest)
    width = -(-n_bits // n_passes)
    mask, following = (1 << width) - 1, pointer(counters, 1 << width)
    for digit in range(mask + 1):
        counters[digit] = 0
    for at in range(size):
        code = max(codes[at] - base, 0)
        keys[at] = code << PLACE_BITS | at
        counters[code & mask] += 1
    for done in range(n_passes):
        shift = PLACE_BITS + done * width
        _start_fronts(counters, following, mask + 1)
        if done == n_passes - 1:
            for at in range(size):
                _deal(keys[at], shift, mask, counters, spare)
        else:
            for at in range(size):
                following[_deal(keys[at], shift, mask, counters, spare) >> width & mask] += 1
        keys, spare, counters, following = spare, keys, following, counters
    return keys


@routine
def _start_fronts(counters: Pointer, following: Pointer, size: int) -> None:
    """Turn counts into the sums before them, two to a word, and clear the next pass's."""
    pairs, total = recast(counters, np.int64), 0
    for at in range(size // 2):
        pair = pairs[at]
        pairs[at] = total + (pair << 32)
        total += (pair + (pair << 32) >> 32) * (2**32 + 1)
    for at in range(size):
        following[at] = 0


@routine
def _deal(key: int, shift: int, mask: int, fronts: Pointer, target: Pointer) -> int:
    digits = key >> shift
    front = fronts[digits & mask]
    fronts[digits & mask], target[front] = front + 1, key
    return digits
