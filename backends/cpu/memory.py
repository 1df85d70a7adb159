"""Pointers and atomics for kernels. Unlike an array, a pointer never tests for a negative index."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuboost.backends.cpu.compiling import intrinsic

INT32, INT64 = ir.IntType(32), ir.IntType(64)


def _first_item(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    """The LLVM pointer behind an array or a pointer."""
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value).data
    return value


def _item(context: Any, builder: Any, kind: Any, values: Any) -> Any:
    """The address that an intrinsic's first two arguments name: items, and an index."""
    return builder.gep(_first_item(context, builder, kind, values[0]), [values[1]])


def emit_prefetch(builder: Any, address: Any, to_write: bool = False) -> None:
    byte_pointer = ir.IntType(8).as_pointer()
    kind = ir.FunctionType(ir.VoidType(), [byte_pointer, INT32, INT32, INT32])
    function = builder.module.declare_intrinsic("llvm.prefetch", [byte_pointer], kind)
    builder.call(
        function, [builder.bitcast(address, byte_pointer), INT32(int(to_write)), INT32(3), INT32(1)]
    )


@intrinsic
def pointer(typing: Any, items: Any, offset: Any) -> Any:
    """Points ``offset`` items past the start of a contiguous array, or past a pointer."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _item(context, builder, items, values)

    return types.CPointer(items.dtype)(items, types.int64), generate


@intrinsic
def recast(typing: Any, items: Any, dtype: Any) -> Any:
    """The same memory as a pointer to another type."""
    result = types.CPointer(dtype.instance_type)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        start = _first_item(context, builder, items, values[0])
        return builder.bitcast(start, context.get_value_type(result))

    return result(items, dtype), generate


@intrinsic
def prefetch(typing: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_prefetch(builder, builder.inttoptr(values[0], INT64.as_pointer()))

    return types.none(types.int64), generate


@intrinsic
def addresses_of(typing: Any, items: Any) -> Any:
    """Where each of a tuple of pointers and C-ordered arrays starts."""
    if any(getattr(kind, "layout", "C") != "C" for kind in items):
        raise TypeError("The arrays must be contiguous.")

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(items, cgutils.unpack_tuple(builder, values[0]), strict=True)
        starts = [builder.ptrtoint(_first_item(context, builder, *pair), INT64) for pair in pairs]
        return context.make_tuple(builder, signature.return_type, starts)

    return types.UniTuple(types.int64, len(items))(items), generate


@intrinsic
def load_like(typing: Any, address: Any, example: Any) -> Any:
    """The number of ``example``'s type at an address, which need not be aligned."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(builder.inttoptr(values[0], values[1].type.as_pointer()), align=1)

    return example(types.int64, example), generate


@intrinsic
def add_pair(typing: Any, sums: Any, addends: Any) -> Any:
    """Add two neighbouring int64 at once."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pairs = [builder.bitcast(each, ir.VectorType(INT64, 2).as_pointer()) for each in values]
        builder.store(builder.add(*(builder.load(at, align=8) for at in pairs)), pairs[0], align=8)

    return types.none(sums, addends), generate


@intrinsic
def atomic_load(typing: Any, words: Any, at: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = _item(context, builder, words, values)
        return builder.load_atomic(target, "acquire", 8)

    return types.int64(words, types.int64), generate


@intrinsic
def atomic_store(typing: Any, words: Any, at: Any, new: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        target = _item(context, builder, words, values)
        builder.store_atomic(values[2], target, "release", 8)

    return types.none(words, types.int64, types.int64), generate


@intrinsic
def atomic_add(typing: Any, words: Any, at: Any, amount: Any) -> Any:
    """Returns the value before."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = _item(context, builder, words, values)
        return builder.atomic_rmw("add", target, values[2], "acq_rel")

    return types.int64(words, types.int64, types.int64), generate


@intrinsic
def atomic_replace(typing: Any, words: Any, at: Any, expected: Any, new: Any) -> Any:
    """Store ``new`` if the word is ``expected``, and return whether it was."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        target = _item(context, builder, words, values)
        return builder.extract_value(builder.cmpxchg(target, *values[2:], "acq_rel", "acquire"), 1)

    return types.boolean(words, types.int64, types.int64, types.int64), generate
