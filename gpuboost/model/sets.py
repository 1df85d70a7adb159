"""The sets of levels in fitted trees, in the form that layout.SET_BITS describes."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import SET_BITS, Array, is_set
from gpuboost.formulas.levels import BLOCK_BITS, BLOCK_MASK
from gpuboost.model.branches import Branches

# A set also gets the empty words before its last, which spare a search, if that leaves it no more
# than this many times as long.
MAX_PADDED = 4


class CodeLevels(NamedTuple):
    """The level behind each code of a table's categorical features, on the host."""

    offsets: NDArray[np.int64]  # [F + 1]; a numeric feature has no codes here
    levels: NDArray[np.int64]  # rising within a feature, from -1 for the code of missing values

    @property
    def set_words(self) -> int:
        """The most that a set of codes takes."""
        return 2 + (int(np.diff(self.offsets).max()) - 1 >> BLOCK_BITS)


def sets_of_levels(
    backend: Backend, sizes: Array, feature: Array, threshold: Array, sets: Array, table: CodeLevels
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """``Branches.set_sizes`` and ``sets`` from sets of codes. ``threshold`` is pointed to them."""
    bits = threshold.view(np.int64)
    (nodes,) = is_set(bits).nonzero()
    words, starts = backend.compiled(_translate)(
        sets, bits[nodes] - SET_BITS, feature[nodes].astype(np.int64), *table
    )
    bounds = starts[nodes.searchsorted(np.cumulative_sum(sizes, include_initial=True))]
    bits[nodes] = SET_BITS + starts[:-1] - bounds[sizes.cumsum().searchsorted(nodes, "right")]
    return np.diff(bounds), words[: starts[-1]].copy()


def sets_in_use(threshold: Array, sets: NDArray[np.int64]) -> NDArray[np.int64]:
    """Of one tree's sets, those that ``threshold`` points to. It is pointed to the result."""
    bits = threshold.view(np.int64)
    (nodes,) = is_set(bits).nonzero()
    starts = bits[nodes] - SET_BITS
    sizes = sets[starts] + 1
    new_starts = sizes.cumsum() - sizes
    bits[nodes] = SET_BITS + new_starts
    return sets[spans(starts, sizes)]


def spans(starts: NDArray[np.int64], lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """The ranges of these lengths from these starts, end to end."""
    shifts = starts + lengths - lengths.cumsum()
    return np.asarray(np.arange(lengths.sum()) + shifts.repeat(lengths))


def members_at(sets: NDArray[np.int64], start: int) -> NDArray[np.int64]:
    words = sets[start + 1 : start + 1 + sets[start]]
    word, bit = (words[:, None] >> np.arange(BLOCK_MASK + 1) & 1).nonzero()
    return np.asarray(words[word] >> 32 << BLOCK_BITS | bit)


def members_of_splits(branches: Branches) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The levels in the set of each split that has one, end to end, and how many each set has."""
    bits, sets = branches.threshold.view(np.int64), branches.sets
    (nodes,) = is_set(bits).nonzero()
    tree = branches.sizes.cumsum().searchsorted(nodes, "right")
    heads = bits[nodes] - SET_BITS + (branches.set_sizes.cumsum() - branches.set_sizes)[tree]
    lengths = sets[heads]
    words = sets[spans(heads + 1, lengths)]
    (places,) = np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little").nonzero()
    members = words[places >> BLOCK_BITS] >> 32 << BLOCK_BITS | places & BLOCK_MASK
    return members, np.diff(places.searchsorted(lengths.cumsum() << BLOCK_BITS), prepend=0)


def _translate(
    sets: Array, starts: Array, features: Array, offsets: Array, levels: Array
) -> tuple[Any, Any]:
    """The sets at ``starts`` laid end to end, with its feature's level for each code."""
    words, ends = np.empty(1024, np.int64), np.zeros(len(starts) + 1, np.int64)
    for number in range(len(starts)):
        start, head, feature = starts[number], ends[number], features[number]
        most = head + 1 + MAX_PADDED * (sets[start] << BLOCK_BITS)
        if most > len(words):
            old, words = words, np.empty(2 * most, np.int64)
            for at in range(head):
                words[at] = old[at]
        end = head
        for at in range(start + 1, start + 1 + sets[start]):
            code, mask = offsets[feature] + (sets[at] >> 32 << BLOCK_BITS), sets[at] & 0xFFFFFFFF
            while mask != 0:
                # Consecutive levels, which are the rule, move together.
                level, run = levels[code], 1
                if level >= 0:
                    run = min(BLOCK_MASK + 1 - (level & BLOCK_MASK), offsets[feature + 1] - code)
                    run = run if levels[code + run - 1] == level + run - 1 else 1
                own = mask & (1 << run) - 1
                if own:
                    if end == head or words[end] >> 32 != level >> BLOCK_BITS:
                        end += 1
                        words[end] = level >> BLOCK_BITS << 32
                    words[end] |= own << (level & BLOCK_MASK)
                code, mask = code + run, mask >> run
        size, n_blocks = end - head, (words[end] >> 32) + 1
        if n_blocks <= MAX_PADDED * size:
            size = n_blocks
            for block in range(n_blocks - 1, -1, -1):
                is_kept = end > head and words[end] >> 32 == block
                words[head + 1 + block] = words[end] if is_kept else block << 32
                end -= is_kept
        words[head], ends[number + 1] = size, head + 1 + size
    return words, ends
