"""Separates rows by side, a vector at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gpuboost.backends.cpu.columns import Column, code_at, code_pointer
from gpuboost.backends.cpu.compiling import intrinsic, routine
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import INT32, INT64, emit_prefetch, pointer
from gpuboost.backends.cpu.sets import side_in
from gpuboost.backends.cpu.translate import Emitter, inline
from gpuboost.formulas import levels, splitting
from gpuboost.formulas.levels import BLOCK_BITS
from gpuboost.formulas.trace import trace

Span = tuple[int, int]

LANES = 8  # their sides fill a byte
# For each pattern of sides, the lanes that go left and then those that go right.
ORDERS = np.argsort(np.arange(2**LANES)[:, None] >> np.arange(LANES) & 1, stable=True).astype("u1")


code_side = inline(splitting.code_side)


def _load_codes(builder: Any, kind: Any, column: Any, rows: Any) -> list[Any]:
    places = (builder.load(builder.gep(rows, [INT32(lane)])) for lane in range(LANES))
    return [builder.load(code_pointer(builder, kind, column, row)) for row in places]


def _vector(builder: Any, items: list[Any]) -> Any:
    vector = ir.VectorType(items[0].type, LANES)(ir.Undefined)
    for lane, item in enumerate(items):
        vector = builder.insert_element(vector, item, INT32(lane))
    return vector


@intrinsic
def _pattern(typing: Any, column: Any, rows: Any, cut: Any, missing_left: Any) -> Any:
    """The sides of LANES rows, as bits."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        n_bits = column[0].dtype.bitwidth
        emitter = Emitter(builder, LANES, integer=ir.IntType(max(16, n_bits)))
        codes = _vector(builder, _load_codes(builder, column, *values[:2]))
        rule = [emitter.spread(builder.trunc(value, emitter.integer)) for value in values[2:]]
        codes = builder.zext(codes, emitter.type_of(emitter.integer))
        (sides,) = emitter.results(trace(splitting.code_side), [codes, *rule])
        return builder.bitcast(builder.trunc(sides, emitter.type_of(ir.IntType(1))), ir.IntType(8))

    return types.uint8(column, rows, types.int64, types.int64), generate


@intrinsic
def _set_pattern(
    typing: Any, column: Any, rows: Any, words: Any, n_words: Any, missing_left: Any
) -> Any:
    """``_pattern`` for a set that has every block up to its last."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter, small = Emitter(builder, LANES), Emitter(builder, LANES, integer=INT32)
        codes = builder.zext(
            _vector(builder, _load_codes(builder, column, *values[:2])), small.type_of(INT32)
        )
        blocks = builder.lshr(codes, small.constant(BLOCK_BITS))
        last = small.spread(builder.trunc(builder.sub(values[3], INT64(1)), INT32))
        blocks = builder.select(builder.icmp_unsigned("<", blocks, last), blocks, last)
        first = builder.gep(values[2], [INT64(1)])
        found = [builder.load(builder.gep(first, [at])) for at in small.lanes(blocks)]
        inputs = _vector(builder, found), builder.zext(codes, emitter.type_of(INT64))
        (sides,) = emitter.results(trace(levels.set_side), [*inputs, emitter.spread(values[4])])
        return builder.bitcast(builder.trunc(sides, emitter.type_of(ir.IntType(1))), ir.IntType(8))

    return types.uint8(column, rows, words, types.int64, types.int64), generate


@intrinsic
def count_bits(typing: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, values: builder.ctpop(values[0])


@intrinsic
def _permute(typing: Any, target: Any, source: Any, order: Any) -> Any:
    """``target[:LANES] = source[order]``, which LLVM makes one instruction where there is one."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector, small = ir.VectorType(INT32, LANES), ir.VectorType(ir.IntType(8), LANES)
        rows = builder.load(builder.bitcast(values[1], vector.as_pointer()), align=4)
        lanes = builder.load(builder.bitcast(values[2], small.as_pointer()), align=1)
        lanes, moved = builder.zext(lanes, vector), vector(ir.Undefined)
        for lane in map(INT32, range(LANES)):
            row = builder.extract_element(rows, builder.extract_element(lanes, lane))
            moved = builder.insert_element(moved, row, lane)
        builder.store(moved, builder.bitcast(values[0], vector.as_pointer()), align=4)
        # Another core may hold the lines that follow.
        emit_prefetch(builder, builder.gep(values[0], [INT32(256)]), to_write=True)

    return types.none(target, source, order), generate


@routine
def mark_sides(
    column: Column, cut: int, missing_left: int, rows: Pointer, size: int, sides: Pointer
) -> int:
    """Set a bit of ``sides`` for each of ``rows`` that goes right, and return how many do."""
    n_right = 0
    for group in range(size // LANES):
        sides[group] = bits = _pattern(column, pointer(rows, group * LANES), cut, missing_left)
        n_right += count_bits(bits)
    if size % LANES:
        last = 0
        for at in range(size & -LANES, size):
            last |= code_side(code_at(column, rows[at]), cut, missing_left) << at % LANES
        sides[size // LANES] = last
        n_right += count_bits(last)
    return n_right


@routine
def mark_set_sides(
    column: Column, words: Pointer, missing_left: int, rows: Pointer, size: int, sides: Pointer
) -> int:
    """``mark_sides`` for a split on levels."""
    n_right, n_words = 0, words[0]
    n_whole = size // LANES if words[n_words] >> 32 == n_words - 1 else 0  # if it has every block
    for group in range(n_whole):
        sides[group] = bits = _set_pattern(
            column, pointer(rows, group * LANES), words, n_words, missing_left
        )
        n_right += count_bits(bits)
    for first in range(n_whole * LANES, size, LANES):
        bits = 0
        for at in range(min(LANES, size - first)):
            bits |= side_in(words, np.int64(code_at(column, rows[first + at])), missing_left) << at
        sides[first // LANES] = bits
        n_right += count_bits(bits)
    return n_right


@routine
def sift(
    rows: Pointer, sides: Pointer, size: int, target: Pointer, left: Span, right: Span
) -> tuple[int, int]:
    """Copy ``rows`` in order to the fronts of two spans of ``target``, and return new fronts."""
    (low, low_end), (high, high_end), at = left, right, 0
    # A vector writes past the rows that it places, so the last few go one by one.
    while at + LANES <= size and low + LANES <= low_end and high + LANES <= high_end:
        bits = np.int64(sides[at >> 3])
        count = count_bits(bits)
        source, opposite = pointer(rows, at), bits ^ (2**LANES - 1)
        _permute(pointer(target, low), source, pointer(ORDERS, bits * LANES))
        _permute(pointer(target, high), source, pointer(ORDERS, opposite * LANES))
        at, low, high = at + LANES, low + LANES - count, high + count
    for rest in range(at, size):
        side: Any = np.int64(sides[rest >> 3]) >> (rest & 7) & 1
        target[low + ((high - low) & -side)] = rows[rest]
        low, high = low + 1 - side, high + side
    return low, high
