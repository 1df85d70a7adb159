"""The innermost loop of the sorted route for several outputs: whole records added to bins."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuboost.backends.cpu.compiling import intrinsic
from gpuboost.backends.cpu.memory import INT64, emit_prefetch

MOST_WORDS = 17
PREFETCH_WORDS = 256


@intrinsic
def add_records(
    typing: Any, bins: Any, codes: Any, base: Any, records: Any, size: Any, width: Any
) -> Any:
    """``bins[max(code - base, 0)] += record`` for each row, as one vector of ``width`` words.

    There is a loop for each width from 3 to MOST_WORDS.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        bins, codes, base, records, size, width = values
        done = builder.append_basic_block()
        switch = builder.switch(width, done)
        for words in range(3, MOST_WORDS + 1):
            case, vector = builder.append_basic_block(), ir.VectorType(INT64, words).as_pointer()
            switch.add_case(INT64(words), case)
            builder.position_at_end(case)
            with cgutils.for_range(builder, size) as loop:
                code = builder.sext(builder.load(builder.gep(codes, [loop.index])), INT64)
                at = builder.select(builder.icmp_signed(">", code, base), code, base)
                own = builder.gep(bins, [builder.mul(builder.sub(at, base), INT64(words))])
                record = builder.gep(records, [builder.mul(loop.index, INT64(words))])
                emit_prefetch(builder, builder.gep(record, [INT64(PREFETCH_WORDS)]))
                both = [builder.bitcast(each, vector) for each in (own, record)]
                total = builder.add(*(builder.load(each, align=8) for each in both))
                builder.store(total, both[0], align=8)
            builder.branch(done)
        builder.position_at_end(done)

    return types.none(bins, codes, types.int64, records, types.int64, types.int64), generate
