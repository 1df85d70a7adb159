"""Searches a sparse table's nodes in work proportional to their stored entries.

The candidates and the ties are those of ``split_rows``. A *pair* is a node and a drawn feature for
which it has entries. The pair's other rows lie in the zero bin as one *lump*, whose sums are the
node's less the entries'.
"""

from collections.abc import Callable
from typing import NamedTuple

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, Draws, Entries, Growth
from gpuboost.formulas.criteria import random_threshold
from gpuboost.formulas.hashing import KEY_RANGE, feature_priority
from gpuboost.formulas.splitting import MISSING_CODE, NO_GAIN, left_is_heavier, midpoint
from gpuboost.ops.constraints import Fence, are_open, fence_of, signs_of
from gpuboost.ops.groups import Groups, running_sum
from gpuboost.ops.level_rows import CODE_RANGE
from gpuboost.ops.split_rows import list_candidates

# Bounds the temporary arrays.
ENTRIES_AT_ONCE = 2**20


def spans(backend: Backend, starts: Array, stops: Array) -> tuple[Array, Array]:
    """For each position in each of these spans: which span it is in, and the position."""
    xp, bounds = backend.xp, running_sum(backend, stops - starts)
    every = xp.arange(int(bounds[-1]))
    owner = xp.searchsorted(bounds[1:], every, side="right")
    return owner, every + (starts - bounds[:-1])[owner]


class Cuts(NamedTuple):
    """Candidates, as spans of the sorted entries: of ``begin`` to ``end``, ``low`` to ``high``."""

    rows: Groups
    source: Array  # by entry: which of the rows it is in; a lump's is one past the last
    node: Array
    begin: Array
    low: Array
    high: Array
    end: Array
    lump_left: Array
    fence: Fence | None  # in the units of the tree

    def sums(self, by_row: Array) -> tuple[Array, Array]:
        """Over the rows that each candidate sends left, and over its node."""
        backend, xp = self.rows.backend, self.rows.backend.xp
        padded = xp.concat([by_row, xp.zeros(1, dtype=xp.int64)])
        before, total = running_sum(backend, padded[self.source]), self.rows.sum(by_row)[self.node]
        lump = total - (before[self.end] - before[self.begin])
        return before[self.high] - before[self.low] + xp.where(self.lump_left, lump, 0), total


class Splits(NamedTuple):
    """One for each pair, or for each node."""

    gain: Array
    priority: Array
    feature: Array
    missing_left: Array
    threshold: Array  # as bits; it may still fall inside a bin


class SparseNodes(NamedTuple):
    """``rows`` and ``row`` list the rows of positive ``weight`` in the nodes with these keys."""

    entries: Entries
    draws: Draws
    random: bool
    keys: Array
    rows: Groups
    row: Array
    weight: Array
    gains_of: Callable[[Cuts], Array]
    growth: Growth
    first_node: int

    def best_splits(self, searching: Array) -> Splits:
        """Of the nodes that are ``searching``. A node draws on while it has no split."""
        backend, xp, n_nodes = self.rows.backend, self.rows.backend.xp, self.rows.n_groups
        best = Splits(xp.full(n_nodes, NO_GAIN), *[xp.zeros(n_nodes, dtype=xp.int64)] * 4)
        last_drawn = self._last_drawn(searching)
        for drawing_on in (False, True)[: 1 + (self.draws.n_drawn < self.draws.places.shape[0])]:
            source, place, bins = self._entries_of(searching & (best.gain == NO_GAIN))
            node = self.rows.owner[source]
            priority = backend.evaluate(feature_priority, self.keys[node], place)
            in_turn = (priority > last_drawn[node]) == drawing_on
            if self.growth.closes:
                in_turn &= self._are_open(node, place)
            n_parts = -(-int(xp.count_nonzero(in_turn)) // ENTRIES_AT_ONCE)
            for part in range(n_parts):
                (own,) = xp.nonzero(in_turn & (priority % n_parts == part))
                if own.shape[0]:
                    found = self._best_of_pairs(source[own], place[own], bins[own])
                    best = _better(backend, best, *found, drawing_on)
        return best

    def _last_drawn(self, searching: Array) -> Array:
        backend, xp, n_places = self.rows.backend, self.rows.backend.xp, self.draws.places.shape[0]
        last_drawn, (nodes,) = xp.full(self.rows.n_groups, KEY_RANGE), xp.nonzero(searching)
        step = max(1, ENTRIES_AT_ONCE // n_places)
        for first in range(0, nodes.shape[0] if self.draws.n_drawn < n_places else 0, step):
            own = nodes[first : min(first + step, nodes.shape[0])]
            keys = self.keys[own][:, None]
            priorities = backend.evaluate(feature_priority, keys, places := xp.arange(n_places))
            if self.growth.closes:
                priorities = xp.where(self._are_open(own[:, None], places), priorities, KEY_RANGE)
            backend.put(last_drawn, own, xp.sort(priorities, axis=1)[:, self.draws.n_drawn - 1])
        return last_drawn

    def _are_open(self, node: Array, place: Array) -> Array:
        ids, features = self.first_node + node, self.draws.features[place]
        return are_open(self.rows.backend, self.growth, ids, features)

    def _entries_of(self, searching: Array) -> tuple[Array, Array, Array]:
        """For each entry and place of its feature: which row it is in, the place and the bin."""
        backend, xp = self.rows.backend, self.rows.backend.xp
        (chosen,), entries = xp.nonzero(searching[self.rows.owner]), self.entries
        row = self.row[chosen]
        source, at = spans(backend, entries.row_starts[row], entries.row_starts[row + 1])
        feature = xp.astype(entries.row_features[at], xp.int64)
        entry, turn = spans(backend, self.draws.starts[feature], self.draws.starts[feature + 1])
        bins = xp.astype(entries.row_bins[at[entry]], xp.int64)
        return chosen[source[entry]], self.draws.places[turn], bins

    def _best_of_pairs(self, source: Array, place: Array, bins: Array) -> tuple[Array, Splits]:
        """Each pair's node and best split."""
        backend, xp, entries = self.rows.backend, self.rows.backend.xp, self.entries
        names, pair = xp.unique_inverse(self.rows.owner[source] * CODE_RANGE + place)
        node, place, n_pairs = names // CODE_RANGE, names % CODE_RANGE, names.shape[0]
        feature = self.draws.features[place]
        priority = backend.evaluate(feature_priority, self.keys[node], place)
        (lumps,) = xp.nonzero(Groups(backend, pair, n_pairs).count() < self.rows.count()[node])
        source = xp.concat([source, xp.full(lumps.shape[0], self.row.shape[0])])
        pair, bins = xp.concat([pair, lumps]), xp.concat([bins, entries.zero_bins[feature[lumps]]])
        pairs, start = Groups(backend, pair, n_pairs), entries.offsets[feature]
        code = bins - start[pair]
        if self.random:
            is_missing, last = code == MISSING_CODE, pairs.max(code, 0)
            first = xp.minimum(pairs.min(xp.where(is_missing, CODE_RANGE, code)), last)
            bounds = entries.highest[start + first], entries.lowest[start + last]
            middle = backend.evaluate(random_threshold, *bounds, priority)
            beyond = xp.astype(entries.lowest[bins] > middle[pair], xp.int64)
            code = xp.where(is_missing, code, 1 + beyond)

        gain, cut, missing_left = self._scan(pair * CODE_RANGE + code, source, node, feature)
        following = pairs.min(xp.where(code > cut[pair], code, CODE_RANGE), CODE_RANGE)
        is_last = following == CODE_RANGE
        if not self.random:
            above = entries.lowest[start + xp.where(is_last, cut, following)]
            middle = backend.evaluate(midpoint, entries.highest[start + cut], above)
        threshold = backend.bitcast(xp.where(is_last, xp.inf, middle), xp.int64)
        return node, Splits(gain, priority, feature, missing_left, threshold)

    def _scan(self, keys: Array, source: Array, node: Array, feature: Array) -> tuple[Array, ...]:
        """Each pair's best gain, code and side for missing values."""
        backend, xp, n_pairs = self.rows.backend, self.rows.backend.xp, node.shape[0]
        order = xp.argsort(keys, stable=False)
        keys, source = keys[order], source[order]
        starts, presents, has_missing, last, side = list_candidates(backend, keys, n_pairs)
        (lumps,) = xp.nonzero(source == self.row.shape[0])
        lump_at = Groups(backend, keys[lumps] // CODE_RANGE, n_pairs).max(lumps, 0)

        pair, code = keys[last] // CODE_RANGE, keys[last] % CODE_RANGE
        low = xp.where(side == 1, starts[pair], presents[pair])
        bounds = starts[pair], low, last + 1, starts[pair + 1]
        fence = None
        if self.growth.confines:
            signs = xp.where(bounds[2] == bounds[3], 0, signs_of(self.growth, feature)[pair])
            fence = fence_of(backend, self.growth, self.first_node + node[pair], signs)
        cuts = Cuts(self.rows, source, node[pair], *bounds, lump_at[pair] <= last, fence)
        gains, pairs = self.gains_of(cuts), Groups(backend, pair, n_pairs)
        gain = pairs.max(gains, NO_GAIN)
        heavier = xp.astype(backend.evaluate(left_is_heavier, *cuts.sums(self.weight)), xp.int64)
        choice = 2 * code + xp.where(has_missing[pair], side, heavier)
        choice = pairs.min(xp.where(gains == gain[pair], choice, 2 * CODE_RANGE), 2 * CODE_RANGE)
        return gain, xp.where(gain == NO_GAIN, 0, choice // 2), choice % 2


def _better(backend: Backend, best: Splits, node: Array, found: Splits, drawing_on: bool) -> Splits:
    """For each node, the highest gain or, in drawing on, any split; then the lowest priority."""
    xp, n_nodes = backend.xp, best.gain.shape[0]
    both = Splits(*(xp.concat(pair) for pair in zip(best, found, strict=True)))
    nodes = Groups(backend, xp.concat([xp.arange(n_nodes), node]), n_nodes)
    merit = xp.astype(both.gain != NO_GAIN, xp.int64) if drawing_on else both.gain
    rank = xp.where(merit == nodes.max(merit)[nodes.owner], both.priority, KEY_RANGE)
    wins = rank == nodes.min(rank)[nodes.owner]
    winner = nodes.max(xp.where(wins, xp.arange(wins.shape[0]), 0))
    return Splits(*(field[winner] for field in both))
