"""A criterion's formulas as vector loops over a block of candidates.

A candidate's sums count the missing rows on the left; ``moved`` is what to take off for the right.
"""

from functools import cache
from typing import Any

from gpuboost.backends.cpu.spans import Program, program
from gpuboost.formulas.criteria import Criterion, admit
from gpuboost.formulas.kinds import Floats, Ints, Namespace
from gpuboost.formulas.trace import Kind

WIDTH = 4
_CHANNEL: tuple[Kind, ...] = ("int",) * 3  # left, moved, total
_WEIGHTS: tuple[Kind, ...] = (*_CHANNEL, "float")  # and l2
_SIZES: tuple[Kind, ...] = (*_CHANNEL, "int", "float")  # of the counts; min_leaf, min_weight


@cache
def single_channel(criterion: Criterion) -> tuple[Program]:
    """From a channel, the weights and the sizes to the gain."""

    def gains(xp: Namespace, left: Ints, moved: Ints, total: Ints, *rest: Any) -> tuple[Ints, Ints]:
        state = [xp.where(total == total, start, start) for start in criterion.start]
        ends_output = xp.where(total == total, 1, 1)
        state = criterion.fold(xp, *state, left - moved, total, *_weights(*rest[:4]), ends_output)
        return _finish(xp, criterion, state, *rest)

    return (program(gains, _CHANNEL + _WEIGHTS + _SIZES, "max", WIDTH),)


@cache
def many_channels(criterion: Criterion) -> tuple[Program, Program, tuple[int, ...]]:
    """The fold, the finish, and a place for each word of their state, which starts as zeros."""
    n_words = len(criterion.start)
    is_float = [isinstance(start, float) for start in criterion.start]

    def read(xp: Namespace, words: tuple[Ints, ...]) -> list[Any]:
        return [xp.from_bits(w) if flag else w for w, flag in zip(words, is_float, strict=False)]

    def fold(xp: Namespace, *inputs: Any) -> tuple[Ints, ...]:
        left, moved, total, *weights, ends_output = inputs[n_words:]
        sums = left - moved, total, *_weights(*weights)
        state = criterion.fold(xp, *read(xp, inputs), *sums, ends_output)
        return tuple(xp.bits_of(v) if flag else v for v, flag in zip(state, is_float, strict=True))

    def finish(xp: Namespace, *inputs: Any) -> tuple[Ints, Ints]:
        return _finish(xp, criterion, read(xp, inputs), *inputs[n_words:])

    state: tuple[Kind, ...] = ("int",) * n_words
    return (
        program(fold, (*state, *_CHANNEL, *_WEIGHTS, "int"), "max", WIDTH),
        program(finish, state + _WEIGHTS + _SIZES, "max", WIDTH),
        tuple(range(n_words)),
    )


def _weights(left: Ints, moved: Ints, total: Ints, l2: Floats) -> tuple[Ints, Ints, Floats]:
    return left - moved, total, l2


def _finish(xp: Namespace, criterion: Criterion, state: Any, *rest: Any) -> tuple[Ints, Ints]:
    """The gain twice: to store, and to reduce."""
    weights, (left, moved, *sizes) = _weights(*rest[:4]), rest[4:]
    gain = admit(xp, criterion.finish(xp, *state, *weights), *weights[:2], left - moved, *sizes)
    return gain, gain
