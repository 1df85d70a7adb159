"""Vectors as values in kernels, so that a formula runs on several rows at once.

A tuple's length is known to the compiler, so any tuple serves as a ``width``.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from gpuboost.backends.cpu.compiling import intrinsic
from gpuboost.backends.cpu.memory import INT32
from gpuboost.backends.cpu.translate import DOUBLE, Emitter
from gpuboost.formulas.kinds import Formula
from gpuboost.formulas.trace import trace

_ELEMENTS = {"float": types.float64, "int": types.int64}


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, width: int) -> None:
        self.element, self.width = element, width
        super().__init__(f"{width} x {element}")


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.width))


@intrinsic
def load(typing: Any, items: Any, at: Any, width: Any) -> Any:
    """Vector number ``at`` from a pointer."""
    result = _Lanes(items.dtype, len(width))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(result)
        return builder.load(_address(builder, vector, *values[:2]), align=8)

    return result(items, types.int64, width), generate


@intrinsic
def store(typing: Any, items: Any, at: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(builder, values[2].type, *values[:2]), align=8)

    return types.none(items, types.int64, lanes), generate


@intrinsic
def add_to(typing: Any, integers: Any, at: Any, lanes: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _address(builder, values[2].type, *values[:2])
        builder.store(builder.add(builder.load(address, align=8), values[2]), address, align=8)

    return types.none(integers, types.int64, lanes), generate


@intrinsic
def spread(typing: Any, scalar: Any, width: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return Emitter(builder, len(width)).spread(values[0])

    scalar = types.unliteral(scalar)
    return _Lanes(scalar, len(width))(scalar, width), generate


@intrinsic
def gather_floats(typing: Any, addresses: Any, offset: Any, example: Any) -> Any:
    """As float64, the floats of ``example``'s type that lie ``offset`` bytes past the addresses."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter, element = Emitter(builder, addresses.width), values[2].type
        floats = emitter.type_of(element)(ir.Undefined)
        for lane, address in enumerate(emitter.lanes(values[0])):
            item = builder.gep(builder.inttoptr(address, ir.IntType(8).as_pointer()), [values[1]])
            value = builder.load(builder.bitcast(item, element.as_pointer()), align=1)
            floats = builder.insert_element(floats, value, INT32(lane))
        return floats if element == DOUBLE else builder.fpext(floats, emitter.type_of(DOUBLE))

    return _Lanes(types.float64, addresses.width)(addresses, types.int64, example), generate


def on_lanes(formula: Formula) -> Any:
    """A formula of one result as a function of vectors, some of which may be scalars."""
    traced = trace(formula)

    def typed(typing: Any, *arguments: Any) -> Any:
        given = arguments[0] if isinstance(arguments[0], types.BaseTuple) else arguments
        (width,) = {kind.width for kind in given if isinstance(kind, _Lanes)}
        inputs = [
            kind if isinstance(kind, _Lanes) else _ELEMENTS[wanted]
            for kind, wanted in zip(given, traced.inputs, strict=True)
        ]

        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            emitter, unpacked = Emitter(builder, width), cgutils.unpack_tuple(builder, values[0])
            vectors = [
                value if isinstance(kind, _Lanes) else emitter.spread(value)
                for kind, value in zip(inputs, unpacked, strict=True)
            ]
            return emitter.results(traced, vectors)[0]

        result = _Lanes(_ELEMENTS[traced.result_kinds[0]], width)
        return result(types.StarArgTuple(inputs)), generate

    return intrinsic(typed)


def _address(builder: Any, vector: Any, items: Any, at: Any) -> Any:
    return builder.gep(builder.bitcast(items, vector.as_pointer()), [at])
