"""The innermost loop of a histogram: rows added to a tile of features that fits the L1 cache."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuboost.backends.cpu.compiling import intrinsic
from gpuboost.backends.cpu.memory import INT64, emit_prefetch
from gpuboost.backends.layout import MAX_CODES

# A little over MAX_CODES, so that the same code of every feature does not share one cache set.
FEATURE_CELLS = MAX_CODES + 8
MAX_TILE_FEATURES = 16
PREFETCH_ROWS = 16


@intrinsic
def add_rows(
    typing: Any,
    cells: Any,
    n_features: Any,
    codes: Any,
    width: Any,
    rows: Any,
    values: Any,
    size: Any,
    cell: Any,
) -> Any:
    """``cells[f, codes[rows[i] * width + f]] += values[i]``, all pointers, for each i and f.

    Cells and values have as many words as the tuple ``cell``, and add as one vector. ``rows`` is
    read PREFETCH_ROWS past its size. There is a fully unrolled loop for each ``n_features``.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        cells, n_features, codes, width, rows, values, size, _ = arguments
        cell_type = INT64 if len(cell) == 1 else ir.VectorType(INT64, len(cell))
        cells, values = (builder.bitcast(p, cell_type.as_pointer()) for p in (cells, values))

        def codes_of(at: Any) -> Any:
            row = builder.sext(builder.load(builder.gep(rows, [at])), INT64)
            return builder.gep(codes, [builder.mul(row, width)])

        done = builder.append_basic_block()
        switch = builder.switch(n_features, done)
        for count in range(1, MAX_TILE_FEATURES // len(cell) + 1):
            case = builder.append_basic_block()
            switch.add_case(INT64(count), case)
            builder.position_at_end(case)
            with cgutils.for_range(builder, size) as loop:
                emit_prefetch(builder, codes_of(builder.add(loop.index, INT64(PREFETCH_ROWS))))
                row_codes, value = (
                    codes_of(loop.index),
                    builder.load(builder.gep(values, [loop.index])),
                )
                for feature in range(count):
                    code = builder.zext(
                        builder.load(builder.gep(row_codes, [INT64(feature)])), INT64
                    )
                    target = builder.gep(cells, [builder.add(code, INT64(feature * FEATURE_CELLS))])
                    builder.store(builder.add(builder.load(target), value), target)
            builder.branch(done)
        builder.position_at_end(done)

    return types.none(
        cells, types.int64, codes, types.int64, rows, values, types.int64, cell
    ), generate
