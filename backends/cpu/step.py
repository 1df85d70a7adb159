"""One step of one row down a fitted tree."""

from typing import Any

import numpy as np

from gpuboost.backends.cpu.compiling import routine
from gpuboost.backends.cpu.matrix import Matrix
from gpuboost.backends.cpu.members import Pointer
from gpuboost.backends.cpu.memory import load_like, pointer, recast
from gpuboost.backends.cpu.sets import is_set, side_in
from gpuboost.backends.cpu.translate import inline
from gpuboost.backends.layout import SET_BITS
from gpuboost.formulas import levels, splitting

level_of = inline(levels.level_of)
value_side = inline(splitting.value_side)


@routine
def step_down(X: Matrix, start: int, root: Pointer, sets: Pointer, node: int) -> Any:
    link, threshold = root[2 * node + 1], recast(root, np.float64)[2 * node]
    value = load_like(start + ((link & 0xFFFFFFFF) >> 1) * X[2], X[3])
    if sets is None:
        return (link >> 32) + value_side(value, threshold, link & 1)
    # Both are worked out, since rows that follow each other are at splits of either kind.
    has_set = np.int64(is_set(root[2 * node]))
    words = pointer(sets, root[2 * node] - SET_BITS & -has_set)
    in_set = side_in(words, level_of(value) & -has_set, link & 1)
    return (link >> 32) + (in_set if has_set else value_side(value, threshold, link & 1))
