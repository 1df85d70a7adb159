"""One feature's codes in ``by_feature``, which may be a view of the rows.

The array's type says which, so a contiguous table is compiled with no stride.
"""

from typing import Any

from numba import types
from numba.core import cgutils

from gpuboost.backends.cpu.compiling import intrinsic
from gpuboost.backends.cpu.memory import INT64, emit_prefetch

# A pointer to the first code, and the bytes from row to row or None if the codes are adjacent.
Column = tuple[Any, int | None]


def code_pointer(builder: Any, kind: Any, column: Any, row: Any) -> Any:
    """For intrinsics: ``kind`` is the column's type, and the others are LLVM values."""
    first = builder.extract_value(column, 0)
    if kind[1] == types.none:
        return builder.gep(first, [row])
    offset = builder.mul(builder.sext(row, INT64), builder.extract_value(column, 1))
    return cgutils.pointer_add(builder, first, offset)


@intrinsic
def column_of(typing: Any, by_feature: Any, feature: Any) -> Any:
    is_contiguous = by_feature.layout == "C"
    kind = types.Tuple(
        (types.CPointer(by_feature.dtype), types.none if is_contiguous else types.int64)
    )

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = context.make_array(by_feature)(context, builder, values[0])
        first = cgutils.get_item_pointer(context, builder, by_feature, array, [values[1], INT64(0)])
        step = builder.extract_value(array.strides, 1)
        step = context.get_dummy_value() if is_contiguous else step
        return context.make_tuple(builder, kind, [first, step])

    return kind(by_feature, types.int64), generate


@intrinsic
def code_at(typing: Any, column: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(code_pointer(builder, column, *values))

    return column[0].dtype(column, types.int64), generate


@intrinsic
def prefetch_code(typing: Any, column: Any, row: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        emit_prefetch(builder, code_pointer(builder, column, *values))

    return types.none(column, types.int64), generate
