"""Vector loops that run a formula over a span of rows.

An operand is an array [T, N] or [1, N] with contiguous rows, an array [T], a scalar, ROW_NUMBER, or
a pointer to row 0. The loops are written out because LLVM will not vectorise them by itself.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, models, register_model, unbox

from gpuboost.backends.cpu.compiling import intrinsic
from gpuboost.backends.cpu.memory import INT32, INT64, emit_prefetch
from gpuboost.backends.cpu.translate import Emitter
from gpuboost.backends.layout import Reduction
from gpuboost.formulas.kinds import Formula
from gpuboost.formulas.trace import Kind, Trace, trace

# Neighbouring rows add to different copies of a sum, so that one need not wait for the other.
COPIES = 2


class Plan(NamedTuple):
    traced: Trace
    reduction: Reduction
    width: int  # several registers' worth hides the latency of a long formula
    small: bool  # see Emitter


class _ProgramType(types.Opaque):  # type: ignore[misc]
    """Carries a formula in a kernel's signature, so that each formula has its own cached code."""

    def __init__(self, plan: Plan) -> None:
        self.traced, self.reduction, self.width, self.small = plan
        super().__init__(hashlib.sha256(repr(plan).encode()).hexdigest()[:16])


register_model(_ProgramType)(models.OpaqueModel)
unbox(_ProgramType)(lambda kind, value, unboxer: NativeValue(value))


class Program:
    def __init__(self, plan: Plan) -> None:
        self._numba_type_, self.n_results = _ProgramType(plan), len(plan.traced.results)


@cache
def program(
    formula: Formula,
    kinds: tuple[Kind, ...],
    reduction: Reduction = "sum",
    width: int = 16,
    small: bool = False,
) -> Program:
    return Program(Plan(trace(formula, kinds), reduction, width, small))


@intrinsic
def map_span(
    typing: Any, program: Any, inputs: Any, outputs: Any, tree: Any, span: Any, reduced: Any
) -> Any:
    """Store the first results in ``outputs``, and combine the others at pointer ``reduced``."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        sources = _operands(context, builder, inputs, values[1], values[3])
        targets = _operands(context, builder, outputs, values[2], values[3])
        others = range(len(program.traced.results) - len(targets))
        start = -(2**63) if program.reduction == "max" else 0
        totals = {
            width: [
                cgutils.alloca_once_value(builder, Emitter(builder, width).constant(start))
                for _ in others
            ]
            for width in (1, program.width)
        }

        def combine(target: Any, value: Any) -> None:
            old = builder.load(target)
            if program.reduction == "max":
                builder.store(
                    builder.select(builder.icmp_signed(">", value, old), value, old), target
                )
            else:
                builder.store(builder.add(old, value), target)

        def consume(emitter: Emitter, row: Any, results: list[Any]) -> None:
            for target, result in zip(targets, results, strict=False):
                target.store(emitter, row, result)
            for total, result in zip(totals[emitter.width], results[len(targets) :], strict=True):
                combine(total, result)

        _loop(builder, program, sources, values[4], consume)
        for at in others:
            for lane in Emitter(builder, program.width).lanes(
                builder.load(totals[program.width][at])
            ):
                combine(totals[1][at], lane)
            combine(builder.gep(values[5], [INT64(at)]), builder.load(totals[1][at]))

    return types.none(program, inputs, outputs, types.int64, _SPAN, reduced), generate


def cell_words(n_results: int) -> int:
    """Three results add faster as a vector of four."""
    return 4 if n_results == 3 else n_results


@intrinsic
def sum_span(
    typing: Any, program: Any, inputs: Any, leaves: Any, tree: Any, span: Any, sums: Any
) -> Any:
    """Add each row's results to its leaf's in ``sums``, a pointer to [leaves, COPIES, words]."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        labels = _Operand(context, builder, leaves, values[2], values[3])

        def consume(emitter: Emitter, row: Any, results: list[Any]) -> None:
            results += results[-1:] * (cell_words(len(results)) - len(results))
            cell = ir.VectorType(INT64, len(results))
            for lane, addends in enumerate(zip(*map(emitter.lanes, results), strict=True)):
                leaf = labels.load(Emitter(builder, 1), builder.add(row, INT64(lane)))
                copy = builder.add(builder.mul(leaf, INT64(COPIES)), INT64(lane % COPIES))
                first = builder.gep(values[5], [builder.mul(copy, INT64(len(results)))])
                target, added = builder.bitcast(first, cell.as_pointer()), cell(ir.Undefined)
                for at, addend in enumerate(addends):
                    added = builder.insert_element(added, addend, INT32(at))
                builder.store(builder.add(builder.load(target, align=8), added), target, align=8)

        sources = _operands(context, builder, inputs, values[1], values[3])
        _loop(builder, program, sources, values[4], consume)

    return types.none(program, inputs, leaves, types.int64, _SPAN, sums), generate


_SPAN = types.UniTuple(types.int64, 2)


class _Operand:
    """One tree's view of an operand."""

    def __init__(self, context: Any, builder: Any, kind: Any, value: Any, tree: Any) -> None:
        self.builder, self.dtype = builder, getattr(kind, "dtype", kind)
        self.rows = self.scalar = None
        if isinstance(kind, types.Array):
            array = context.make_array(kind)(context, builder, value)
            n_lines, stride = (builder.extract_value(v, 0) for v in (array.shape, array.strides))
            line = builder.select(builder.icmp_signed(">", n_lines, INT64(1)), tree, INT64(0))
            self.rows = cgutils.pointer_add(builder, array.data, builder.mul(line, stride))
            if kind.ndim == 1:
                self.rows, self.scalar = None, self.load(Emitter(builder, 1), INT64(0))
        elif isinstance(kind, types.CPointer):
            self.rows = value
        elif kind != types.none:
            self.scalar = value

    def load(self, emitter: Emitter, row: Any) -> Any:
        builder = self.builder
        if self.scalar is not None:
            return emitter.spread(self.scalar)
        if self.rows is None:
            offsets = [*range(emitter.width)] if emitter.width > 1 else 0
            return builder.add(emitter.spread(row), emitter.type_of(INT64)(offsets))
        loaded = builder.load(self._address(emitter, row), align=1)
        if self.dtype.bitwidth == 64:
            return loaded
        return (builder.sext if self.dtype.signed else builder.zext)(loaded, emitter.type_of(INT64))

    def store(self, emitter: Emitter, row: Any, value: Any) -> None:
        self.builder.store(value, self._address(emitter, row), align=1)
        # Another core may hold the lines that follow.
        for line in range(emitter.width // 8):
            ahead = self.builder.add(row, INT64(256 + 8 * line))
            emit_prefetch(self.builder, self._address(emitter, ahead), to_write=True)

    def _address(self, emitter: Emitter, row: Any) -> Any:
        element = (
            ir.DoubleType() if self.dtype == types.float64 else ir.IntType(self.dtype.bitwidth)
        )
        address = self.builder.gep(self.rows, [row])
        return self.builder.bitcast(address, emitter.type_of(element).as_pointer())


def _operands(context: Any, builder: Any, kinds: Any, values: Any, tree: Any) -> list[_Operand]:
    pairs = zip(kinds, cgutils.unpack_tuple(builder, values, len(kinds)), strict=True)
    return [_Operand(context, builder, kind, value, tree) for kind, value in pairs]


def _loop(
    builder: Any,
    program: _ProgramType,
    inputs: list[_Operand],
    span: Any,
    consume: Callable[[Emitter, Any, list[Any]], None],
) -> None:
    """Whole vectors, and then the rest one by one."""
    begin, end = cgutils.unpack_tuple(builder, span)
    middle = builder.sub(end, builder.and_(builder.sub(end, begin), INT64(program.width - 1)))
    for width, first, last in ((program.width, begin, middle), (1, middle, end)):
        emitter = Emitter(builder, width, program.small)
        with cgutils.for_range_slice(builder, first, last, INT64(width)) as (row, _):
            loaded = [operand.load(emitter, row) for operand in inputs]
            consume(emitter, row, emitter.results(program.traced, loaded))
