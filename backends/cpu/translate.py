"""Turns a traced formula into LLVM instructions, on scalars or on vectors."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuboost.backends.cpu.compiling import intrinsic
from gpuboost.backends.cpu.memory import INT32, INT64
from gpuboost.formulas.elementary import ROUNDER, ROUNDER_BITS
from gpuboost.formulas.kinds import Formula
from gpuboost.formulas.trace import COMPARISONS, Step, Trace, trace

DOUBLE = ir.DoubleType()
_NUMBA_TYPES = {"float": types.float64, "int": types.int64, "bool": types.boolean}
_FLOAT_METHODS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv", "negate": "fneg"}
_INT_METHODS = {
    "+": "add",
    "-": "sub",
    "*": "mul",
    "&": "and_",
    "|": "or_",
    "^": "xor",
    "<<": "shl",
    ">>": "ashr",
    "negate": "neg",
}


class Emitter:
    """Emits instructions on ``width`` values at a time; 1 means scalars.

    With ``small``, the caller promises that integers converted to floats are below 2**51.
    A narrower ``integer`` type suits a formula on codes alone.
    """

    def __init__(self, builder: Any, width: int, small: bool = False, integer: Any = INT64) -> None:
        self.builder, self.width, self.small, self.integer = builder, width, small, integer

    def type_of(self, element: Any) -> Any:
        return element if self.width == 1 else ir.VectorType(element, self.width)

    def constant(self, value: float) -> Any:
        element = DOUBLE if isinstance(value, float) else self.integer
        value = value if isinstance(value, float) else int(value)
        return self.type_of(element)(value if self.width == 1 else [value] * self.width)

    def spread(self, scalar: Any) -> Any:
        if self.width == 1:
            return scalar
        blank = self.type_of(scalar.type)(ir.Undefined)
        first = self.builder.insert_element(blank, scalar, INT32(0))
        return self.builder.shuffle_vector(first, blank, self.type_of(INT32)(None))

    def lanes(self, value: Any) -> list[Any]:
        if self.width == 1:
            return [value]
        return [self.builder.extract_element(value, INT32(lane)) for lane in range(self.width)]

    def results(self, traced: Trace, inputs: list[Any]) -> list[Any]:
        values: list[Any] = []
        for step in traced.steps:
            if step.operation == "input":
                values.append(inputs[int(step.literal)])
            elif step.operation == "constant":
                values.append(self.constant(step.literal))
            else:
                on_floats = traced.steps[step.operands[-1]].kind == "float"
                values.append(self._apply(step, on_floats, *(values[at] for at in step.operands)))
        return [values[at] for at in traced.results]

    def _apply(self, step: Step, on_floats: bool, *operands: Any) -> Any:
        builder, operation = self.builder, step.operation
        if operation in COMPARISONS:
            # NaN differs from everything, and fails every other comparison.
            floats = builder.fcmp_unordered if operation == "!=" else builder.fcmp_ordered
            return (floats if on_floats else builder.icmp_signed)(operation, *operands)
        match operation:
            case "where":
                return builder.select(*operands)
            case "abs" | "floor":
                suffix = "f64" if self.width == 1 else f"v{self.width}f64"
                name = f"llvm.{'fabs' if operation == 'abs' else operation}.{suffix}"
                kind = ir.FunctionType(operands[0].type, [operands[0].type])
                function = cgutils.get_or_insert_function(builder.module, kind, name)
                return builder.call(function, operands)
            case "to_float":
                return self._to_float(*operands)
            case "to_int":
                return self._to_int(*operands)
            case "bits_of" | "from_bits":
                return builder.bitcast(*operands, self.type_of(INT64 if on_floats else DOUBLE))
        methods = _FLOAT_METHODS if on_floats else _INT_METHODS
        return getattr(builder, methods[operation])(*operands)

    def _to_int(self, x: Any) -> Any:
        """AVX2 cannot convert to a vector of int64, so read each half from a float's bits."""
        builder, constant, ints = self.builder, self.constant, self.type_of(INT64)
        if self.width == 1:
            return builder.fptosi(x, INT64)
        high = builder.fadd(x, constant(ROUNDER * 2**32))
        low = builder.fsub(x, builder.fsub(high, constant(ROUNDER * 2**32)))
        low = builder.bitcast(builder.fadd(low, constant(ROUNDER)), ints)
        high = builder.shl(builder.bitcast(high, ints), constant(32))
        return builder.add(high, builder.sub(low, constant(ROUNDER_BITS)))

    def _to_float(self, x: Any) -> Any:
        """AVX2 cannot convert a vector of int64, so build the floats from their bits."""
        builder, floats, constant = self.builder, self.type_of(DOUBLE), self.constant
        if self.width == 1:
            return builder.sitofp(x, DOUBLE)
        if self.small:
            shifted = builder.bitcast(builder.add(x, constant(ROUNDER_BITS)), floats)
            return builder.fsub(shifted, constant(ROUNDER))
        # Each half becomes an exact float with an offset; only their sum rounds.
        low = builder.or_(builder.and_(x, constant(2**32 - 1)), constant(0x433 << 52))
        high = builder.xor(builder.lshr(x, constant(32)), constant(0x453 << 52 | 2**31))
        exact = builder.fsub(builder.bitcast(high, floats), constant(2.0**84 + 2.0**63 + 2.0**52))
        return builder.fadd(exact, builder.bitcast(low, floats))


def inline(formula: Formula) -> Any:
    """The formula as a scalar function that kernels can call."""
    traced = trace(formula)
    inputs = types.StarArgTuple([_NUMBA_TYPES[kind] for kind in traced.inputs])
    results = [_NUMBA_TYPES[kind] for kind in traced.result_kinds]
    returned = results[0] if len(results) == 1 else types.Tuple(results)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitted = Emitter(builder, 1).results(traced, cgutils.unpack_tuple(builder, values[0]))
        return emitted[0] if len(emitted) == 1 else context.make_tuple(builder, returned, emitted)

    def typed(typing: Any, *arguments: Any) -> Any:
        return returned(inputs), generate

    return intrinsic(typed)
