"""Writes and reads sets of levels or codes, in the form that layout.SET_BITS describes."""

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import SET_BITS, Array, is_set
from gpuboost.formulas.levels import BLOCK_BITS, BLOCK_MASK, set_side
from gpuboost.ops.groups import Groups, running_sum


def store_sets(
    backend: Backend, sets: Array, starts: Array, owner: Array, code: Array, is_member: Array
) -> None:
    """Write a set at ``starts[owner]`` for each owner that is listed, with a word for each block
    that is. The pairs of ``owner`` and ``code`` are distinct and in order."""
    xp, block = backend.xp, code >> BLOCK_BITS
    changes = (owner[1:] != owner[:-1]) | (block[1:] != block[:-1])
    is_first = xp.concat([xp.ones(1, dtype=xp.bool), changes])
    word_owner, number = owner[is_first], running_sum(backend, xp.astype(changes, xp.int64))
    bits = xp.astype(is_member, xp.int64) << (code & BLOCK_MASK)
    words = block[is_first] << 32 | Groups(backend, number, word_owner.shape[0]).sum(bits)
    sizes = Groups(backend, word_owner, starts.shape[0]).count()
    first_places = starts + 1 - running_sum(backend, sizes)[:-1]
    backend.put(sets, first_places[word_owner] + xp.arange(words.shape[0]), words)
    backend.put(sets, starts[sizes > 0], sizes[sizes > 0])


def with_set_sides(
    backend: Backend,
    sides: Array,
    sets: Array,
    origin: Array | int,
    thresholds: Array,
    member: Array,
    missing_left: Array,
) -> Array:
    """``sides``, put right where ``thresholds``, as bits, point to a set from ``origin`` on."""
    xp, has_set = backend.xp, is_set(thresholds)
    if not xp.any(has_set):
        return sides
    start = xp.where(has_set, (thresholds & ~SET_BITS) + origin, 0)
    at, size, block = start + 1, xp.where(has_set, sets[start], 1), member >> BLOCK_BITS
    for _ in range((int(xp.max(size)) - 1).bit_length()):
        half = size >> 1
        at, size = xp.where(sets[at + half] >> 32 <= block, at + half, at), size - half
    return xp.where(has_set, backend.evaluate(set_side, sets[at], member, missing_left), sides)
