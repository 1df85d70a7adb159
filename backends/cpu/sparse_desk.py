"""A desk for a sparse table: that of ``desk.py``, with a longer head and more parts."""

import numpy as np

from gpuboost.backends.cpu import desk as on
from gpuboost.backends.cpu.constraints import rules_of
from gpuboost.backends.cpu.sparse_choice import BLOCK_PLACES
from gpuboost.backends.layout import TRAIT_GROUPS, Array, Draws, Entries, Growth, Rule, Targets
from gpuboost.formulas.criteria import Criterion
from gpuboost.formulas.fixed_point import wide_bits

_WORDS = iter(range(on.HEAD_WORDS, on.HEAD_WORDS + 24))
# Numbers,
N_ENTRIES, N_BINS, MAX_GATHERED = (next(_WORDS) for _ in range(3))
# the addresses of the table and of the tree's features,
ROW_STARTS, ROW_FEATURES, ROW_BINS, ZERO_BINS = (next(_WORDS) for _ in range(4))
COLUMN_STARTS, COLUMN_ROWS, COLUMN_BINS, PLACE_STARTS, PLACES = (next(_WORDS) for _ in range(5))
# and those of parts. Between uses MEMBER_OF is all -1, and MARKS all 0.
MEMBER_OF, MARKS, DRAWN, FOUND, GATHERED, SORTED = (next(_WORDS) for _ in range(6))
HEAD_WORDS = on.HEAD_WORDS + 24

# Nodes with a greater share of the entries are searched by columns.
GATHERED_SHARE = 1 / 8


def new_desks(n_threads: int, entries: Entries, n_places: int, targets: Targets) -> Array:
    """int64[threads, words]"""
    (n_rows, n_features), n_entries = entries.shape, len(entries.row_bins)
    n_outputs, room = targets.values.shape[1], int(n_entries * GATHERED_SHARE) + 64
    sizes = dict(
        enumerate(on.part_sizes(n_rows, 0, n_outputs, targets.n_channels, 0), on.FIRST_PART)
    )
    own = {
        on.BINS: int(np.diff(entries.offsets).max()) * (1 + targets.n_channels),
        MEMBER_OF: n_rows // 2,
        MARKS: n_features // 2,
        DRAWN: n_places + BLOCK_PLACES,
        FOUND: n_rows,
        GATHERED: 3 * room // 2,
        SORTED: 2 * room,
    }
    sizes |= {name: (size + on.PADDING) & -8 for name, size in own.items()}
    desks, used = np.zeros((n_threads, HEAD_WORDS + sum(sizes.values())), np.int64), HEAD_WORDS
    for name, size in sizes.items():
        desks[:, name] = desks.ctypes.data + desks.strides[0] * np.arange(n_threads) + 8 * used
        if name == MEMBER_OF:
            desks[:, used : used + size] = -1
        used += size
    head = {
        on.N_ROWS: n_rows,
        on.N_FEATURES: n_features,
        on.N_COLUMNS: n_places,
        on.N_OUTPUTS: n_outputs,
        on.N_CHANNELS: targets.n_channels,
        on.WIDE_BITS: wide_bits(n_rows),
        N_ENTRIES: n_entries,
        N_BINS: len(entries.lowest),
        MAX_GATHERED: room,
        ROW_STARTS: entries.row_starts,
        ROW_FEATURES: entries.row_features,
        ROW_BINS: entries.row_bins,
        COLUMN_STARTS: entries.column_starts,
        COLUMN_ROWS: entries.column_rows,
        COLUMN_BINS: entries.column_bins,
        ZERO_BINS: entries.zero_bins,
        on.OFFSETS: entries.offsets,
        on.LOWEST: entries.lowest,
        on.HIGHEST: entries.highest,
    }
    _write(desks, head)
    return desks


def take_tree(
    desks: Array, draws: Draws, targets: Targets, growth: Growth, rule: Rule, criterion: Criterion
) -> None:
    """The arrays must stay where they are until the tree is grown."""
    head = {
        on.LABELLED: targets.labelled,
        on.CENTRED: targets.centred,
        on.DEGREE: criterion.degree,
        on.N_DRAWN: rule.n_drawn,
        on.RANDOM: rule.random,
        on.MIN_LEAF: rule.min_leaf,
        on.MIN_SPLIT: rule.min_split,
        on.WEIGHTS: targets.weights,
        on.VALUES: targets.values,
        on.CHANNELS: targets.channels,
        on.ROWS: growth.rows,
        on.LIMITS: growth.limits,
        on.FEATURES: draws.features,
        PLACE_STARTS: draws.starts,
        PLACES: draws.places,
    }
    _write(desks, head)


def take_constraints(desks: Array, growth: Growth) -> None:
    """The paths move as the tree grows."""
    traits, paths, _, confines, closes, _ = rules_of(growth)
    head = {on.TRAITS: traits, on.PATHS: paths, on.CONFINES: confines, on.CLOSES: closes}
    _write(desks, head | {on.GROUP_WORDS: traits.shape[2] - TRAIT_GROUPS})


def _write(desks: Array, head: dict[int, Array]) -> None:
    for name, value in head.items():
        if isinstance(value, np.ndarray) and not value.flags.c_contiguous:
            raise TypeError("The arrays must be contiguous.")
        desks[:, name] = value.ctypes.data if isinstance(value, np.ndarray) else value
