"""Separates rows by side, a vector at a time."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from gpuboost.backends.cpu.compiling import intrinsic, routine
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import INT32, INT64, pointer

LANES = 8
# For each pattern of sides, the lanes that go left and then those that go right.
ORDERS = np.argsort(np.arange(2**LANES)[:, None] >> np.arange(LANES) & 1, stable=True).astype("u1")


@intrinsic
def _pattern(typing: Any, sides: Any) -> Any:
    """LANES sides as bits, and how many of them are set."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), LANES)
        loaded = builder.load(builder.bitcast(values[0], vector.as_pointer()), align=1)
        flags = builder.trunc(loaded, ir.VectorType(ir.IntType(1), LANES))
        bits = builder.zext(builder.bitcast(flags, ir.IntType(LANES)), INT64)
        return context.make_tuple(builder, signature.return_type, [bits, builder.ctpop(bits)])

    return types.UniTuple(types.int64, 2)(sides), generate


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

    return types.none(target, source, order), generate


@routine
def sift(rows: Pointer, sides: Pointer, size: int, lefts: Pointer, rights: Pointer) -> int:
    """Copy ``rows`` in order to ``lefts`` or ``rights``, each with room for ``size`` of them.

    Returns how many went right.
    """
    n_right, whole = 0, size & -LANES
    for at in range(0, whole, LANES):
        bits, count = _pattern(pointer(sides, at))
        _permute(pointer(lefts, at - n_right), pointer(rows, at), pointer(ORDERS, bits * LANES))
        opposite = pointer(ORDERS, (bits ^ 2**LANES - 1) * LANES)
        _permute(pointer(rights, n_right), pointer(rows, at), opposite)
        n_right += count
    for at in range(whole, size):
        lefts[at - n_right] = rights[n_right] = rows[at]
        n_right += sides[at]
    return n_right
