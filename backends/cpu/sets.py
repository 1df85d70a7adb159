"""Looks members up in sets, and writes sets, in the form that layout.SET_BITS describes."""

from typing import Any

from gpuboost.backends import layout
from gpuboost.backends.cpu.compiling import routine
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.translate import inline
from gpuboost.formulas import levels
from gpuboost.formulas.levels import BLOCK_BITS, BLOCK_MASK

is_set = routine(layout.is_set)
set_side = inline(levels.set_side)


@routine
def side_in(words: Pointer, member: int, missing_left: int) -> Any:
    return set_side(word_for(words, member), member, missing_left)


@routine
def word_for(words: Pointer, member: int) -> Any:
    """``words`` points to a set's count. Most sets have every block, and need no search."""
    block = member >> BLOCK_BITS
    size = min(words[0], block + 1)
    word = words[size]
    if word >> 32 > block:
        at = 1
        while size > 1:
            half = size >> 1
            at, size = at + half * (words[at + half] >> 32 <= block), size - half
        word = words[at]
    return word


@routine
def list_code(words: Pointer, code: int, is_member: bool) -> None:
    """Add a code's block to a set, and perhaps the code. Codes come in order, from a count of 0."""
    if words[0] == 0 or words[words[0]] >> 32 != code >> BLOCK_BITS:
        words[0] += 1
        words[words[0]] = code >> BLOCK_BITS << 32
    words[words[0]] |= is_member << (code & BLOCK_MASK)
