"""A criterion's formulas as one vector loop over a block of candidates."""

from functools import cache
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from gpuboost.backends.cpu.compiling import intrinsic
from gpuboost.backends.cpu.memory import INT64
from gpuboost.backends.cpu.spans import Program, program
from gpuboost.backends.cpu.translate import Emitter
from gpuboost.formulas.confining import sign_of_cut
from gpuboost.formulas.criteria import CONCLUSION_KINDS, Criterion, admit, conclusion
from gpuboost.formulas.trace import Kind, trace

WIDTH = 4
BLOCK = 256
LINE = BLOCK + 8  # the words from one channel's candidates to the next's


@cache
def programs_of(criterion: Criterion, confines: bool) -> tuple[Program, Program]:
    state: list[Kind] = [
        "float" if isinstance(start, float) else "int" for start in criterion.start
    ]
    return (
        program(criterion.fold, (*state, "int", "int", "int", "int", "float", "int")),
        program(conclusion(criterion, confines), (*state, *CONCLUSION_KINDS)),
    )


@intrinsic
def score(
    typing: Any,
    programs: Any,
    channels: Any,
    weights: Any,
    sizes: Any,
    fence: Any,
    gains: Any,
    size: Any,
) -> Any:
    """Store the admitted gains of ``size`` candidates, a multiple of WIDTH, and return the best.

    Each of three tuples starts with a pointer to the candidates' left sums, what to take off those,
    and their total. ``channels`` has pointers for the last two, then one to the flags that end an
    output, and their number. ``weights`` ends with l2, and ``sizes`` with the two least sizes.
    ``fence`` ends with the last input of ``sign_of_cut``.
    """
    fold, finish = (each.traced for each in programs)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        emitter, vector = Emitter(builder, WIDTH), ir.VectorType(INT64, WIDTH)
        (lefts, *by_channel, n_channels), weights, sizes, fence = (
            cgutils.unpack_tuple(builder, given) for given in values[1:5]
        )

        def lanes(line: Any, at: Any) -> Any:
            return builder.bitcast(builder.gep(line, [at]), vector.as_pointer())

        def left_sums(at: Any, line: Any, moved: Any, *rest: Any) -> list[Any]:
            left = builder.sub(builder.load(lanes(line, at), align=8), emitter.spread(moved))
            return [left, *map(emitter.spread, rest)]

        def channel_sums(at: Any, channel: Any) -> list[Any]:
            line = builder.gep(lefts, [builder.mul(channel, INT64(LINE))])
            return left_sums(
                at, line, *(builder.load(builder.gep(each, [channel])) for each in by_channel)
            )

        *bounds, sign, present = map(emitter.spread, fence)
        zeros = [emitter.constant(0.0 if kind == "float" else 0) for kind in fold.result_kinds]
        state = [cgutils.alloca_once(builder, zero.type) for zero in zeros]
        best = cgutils.alloca_once_value(builder, emitter.constant(-1))
        with cgutils.for_range_slice(builder, INT64(0), values[6], INT64(WIDTH)) as (at, _):
            own_weights = left_sums(at, *weights)
            for word, zero in zip(state, zeros, strict=True):
                builder.store(zero, word)
            with cgutils.for_range(builder, n_channels) as channel:
                left, total, ends = channel_sums(at, channel.index)
                inputs = [*map(builder.load, state), left, total, *own_weights, ends]
                for word, value in zip(state, emitter.results(fold, inputs), strict=True):
                    builder.store(value, word)
            cut = channel_sums(at, builder.sub(n_channels, INT64(1)))[:2] + bounds
            cut += emitter.results(trace(sign_of_cut), [sign, own_weights[0], present])
            inputs = emitter.results(finish, [*map(builder.load, state), *own_weights, *cut])
            inputs += own_weights[:2] + left_sums(at, *sizes)
            (gain,), so_far = emitter.results(trace(admit), inputs), builder.load(best)
            builder.store(gain, lanes(values[5], at), align=8)
            builder.store(
                builder.select(builder.icmp_signed(">", gain, so_far), gain, so_far), best
            )
        greatest, *others = emitter.lanes(builder.load(best))
        for other in others:
            greatest = builder.select(builder.icmp_signed(">", other, greatest), other, greatest)
        return greatest

    return types.int64(
        programs, *map(types.unliteral, (channels, weights, sizes, fence)), gains, types.int64
    ), generate
