"""A tree sum as a game between groups of columns, and its exact Shapley values."""

import math
from collections.abc import Iterator, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array, is_set
from gpuboost.backends.sparse import SparseTable
from gpuboost.backends.tours import MAX_POINTS, Tour
from gpuboost.model.branches import LEAF
from gpuboost.model.tree_sum import NoTreeSumError, TreeSum
from gpuboost.ops.shap import credit_players

# Bounds the cells of a block of rows, and the values that it reads, so that they stay in cache.
CELLS_AT_ONCE = 2**20
# A block is a multiple of the rows that kernels take side by side.
ROWS_ABREAST = 32

# For each column of the trees' matrix, the user's columns that it is made from.
Sources = Sequence[Sequence[int]]


def expected_values(trees: TreeSum) -> NDArray[np.float64]:
    """[outputs]: the raw scores when no player is present."""
    # bincount adds in order, and so alike on every machine.
    tree_of, covers = np.arange(trees.n_trees).repeat(np.diff(trees.leaf_bounds)), _covers(trees)
    reaches, expected = covers / np.bincount(tree_of, covers)[tree_of], trees.baseline.copy()
    for place in range(trees.width):
        means = np.bincount(tree_of, trees.values[:, place] * reaches)
        np.add.at(expected, trees.first_outputs + place, means)
    return expected


class Game:
    """Columns with the same ``sources`` are one player, whose credit those sources share equally.

    ``backend`` only compiles a loop. The tour numbers only the columns and players that some split
    uses, which in a sparse table are few.
    """

    def __init__(self, backend: Backend, trees: TreeSum, n_sources: int, sources: Sources) -> None:
        branches = trees.branches
        is_used = np.bincount(branches.feature[branches.feature != LEAF]) > 0
        self.columns = np.flatnonzero(is_used)
        column_of = np.append(is_used.cumsum() - 1, LEAF).astype(np.int32)[branches.feature]
        groups = [frozenset(sources[at]) for at in self.columns.tolist()]
        players = {group: player for player, group in enumerate(dict.fromkeys(groups))}
        player_of = np.array([players[group] for group in groups], np.int32)
        self.sharing = _Sharing(list(players), n_sources)

        nodes, *by_split, depth, most_players = backend.compiled(_lay_out)(
            trees.node_bounds, column_of, branches.left, player_of, _covers(trees)
        )
        self.n_points = (int(most_players) + 1) // 2
        values, self.scales = _scaled_values(trees, self.n_points)
        starts = trees.leaf_bounds - np.arange(trees.n_trees + 1)
        thresholds = branches.threshold.view(np.int64)[nodes]
        origins = (branches.set_sizes.cumsum() - branches.set_sizes).repeat(np.diff(starts))
        self.tour = Tour._make(
            [
                thresholds + origins * is_set(thresholds),
                column_of[nodes] << 1 | branches.missing_left[nodes],
                *by_split,
                *(values, branches.sets, starts, trees.first_outputs),
                *(len(players), trees.n_outputs, int(depth)),
            ]
        )

    def steps_per_row(self, pairs: bool) -> int:
        """Roughly, in units of a step down a tree."""
        steps = self.tour.values.size * (self.n_points + 1)
        return int(steps * (1 + pairs * self.tour.depth // 3))

    def shape(self, pairs: bool) -> tuple[int, ...]:
        """Of a row's values."""
        return *[self.sharing.n_sources] * (1 + pairs), self.tour.n_outputs

    def shapley_values(self, backend: Backend, X: Array, pairs: bool) -> Array:
        """float64[N, sources, outputs]; with ``pairs``, [N, sources, sources, outputs]."""
        xp = backend.xp
        result = xp.zeros((X.shape[0], *self.shape(pairs)), dtype=xp.float64)
        if not self.tour.n_players:
            return result
        tour = Tour._make([*map(backend.from_host, self.tour[:-3]), *self.tour[-3:]])
        rules = [backend.from_host(rule) for rule in _rules(self.n_points)]
        scales = backend.from_host(self.scales)
        for span, columns in self._blocks(backend, X, pairs):
            walks = (credit_players(backend, columns, tour, rule, pairs) for rule in rules)
            totals = reduce(xp.add, walks)
            totals = _interactions(xp, totals, tour.n_players) if pairs else totals
            totals = self.sharing.among_sources(backend, totals)
            totals = xp.permute_dims(totals, tuple(reversed(range(totals.ndim))))
            result[span, ...] = xp.astype(totals, xp.float64) / scales
        return result

    def _blocks(self, backend: Backend, X: Array, pairs: bool) -> Iterator[tuple[slice, Array]]:
        """Some rows at a time, as float64[used columns, rows]."""
        n_cells = self.tour.n_cells(pairs) * self.tour.n_outputs
        n_cells = max(n_cells, math.prod(self.shape(pairs)), len(self.columns))
        step = max(1, CELLS_AT_ONCE // n_cells // ROWS_ABREAST) * ROWS_ABREAST
        used = backend.from_host(self.columns)
        by_row = X.get()[:, self.columns] if isinstance(X, SparseTable) else None
        for first in range(0, X.shape[0], step):
            span = slice(first, min(first + step, X.shape[0]))
            if by_row is None:
                block = backend.xp.take(X[span, :], used, axis=1)
            else:
                block = backend.from_host(by_row[span].toarray())
            yield span, backend.to_float64(block).T


class _Sharing:
    """Hands the players' credits to their sources. Integers keep a square exactly symmetric."""

    def __init__(self, groups: list[frozenset[int]], n_sources: int) -> None:
        self.n_sources, self.sizes = n_sources, np.array([len(group) for group in groups])
        by_source: dict[int, list[int]] = {}
        for player, group in enumerate(groups):
            for source in group:
                by_source.setdefault(source, []).append(player)
        # Column s lists the players of source s, and is filled up with one that has no credit.
        most = max(map(len, by_source.values()), default=1)
        self.players = np.full((most, n_sources), len(groups))
        for source, players in by_source.items():
            self.players[: len(players), source] = players

    def among_sources(self, backend: Backend, totals: Array) -> Array:
        """From int64[outputs, players, N], or [outputs, players, players, N]."""
        xp = backend.xp
        if self.sizes.max() > 1:
            sizes = np.outer(self.sizes, self.sizes) if totals.ndim == 4 else self.sizes
            totals = totals // backend.from_host(sizes[..., None])
        for axis in range(1, totals.ndim - 1):
            shape = *totals.shape[:axis], 1, *totals.shape[axis + 1 :]
            padded = xp.concat([totals, xp.zeros(shape, dtype=xp.int64)], axis=axis)
            parts = (xp.take(padded, backend.from_host(line), axis=axis) for line in self.players)
            totals = reduce(xp.add, parts)
        return totals


def _interactions(xp: Any, totals: Array, n_players: int) -> Array:
    """From the cells of ``credit_players`` to a symmetric square whose lines add up to credits."""
    square = xp.reshape(totals, (totals.shape[0], n_players, n_players, -1))
    is_own = (xp.arange(n_players)[:, None] == xp.arange(n_players))[:, :, None]
    shared = xp.where(is_own, 0, square + xp.permute_dims(square, (0, 2, 1, 3)))
    return xp.where(is_own, square - xp.sum(shared, axis=2, keepdims=True), shared)


@cache
def _rules(n_points: int) -> list[NDArray[np.float64]]:
    """Gauss-Legendre points on [0, 1] and their weights, as [2, some] for each walk.

    Newton's method gives the same bits on every machine, which an eigensolver would not.
    """
    guesses = np.cos(np.pi * (np.arange(n_points) + 0.75) / (n_points + 0.5))
    roots = np.round(guesses * 2.0**30) / 2.0**30
    for _ in range(6):
        lower, value = np.ones(n_points), roots
        for degree in range(2, n_points + 1):
            lower, value = value, ((2 * degree - 1) * roots * value - (degree - 1) * lower) / degree
        room = (1.0 - roots) * (1.0 + roots)
        slope = n_points * (lower - roots * value) / room
        roots = roots - value / slope
    rule = np.stack([(1.0 - roots) / 2.0, 1.0 / (room * slope * slope)])
    return [part.copy() for part in np.array_split(rule, -(-n_points // MAX_POINTS), axis=1)]


def _covers(trees: TreeSum) -> NDArray[np.float64]:
    """Each tree's in a unit of its own, so that they add up without overflow."""
    n_leaves = np.diff(trees.leaf_bounds)
    covers = np.where((n_leaves == 1).repeat(n_leaves), 1.0, trees.covers)
    peaks = np.maximum.reduceat(covers, trees.leaf_bounds[:-1])
    if not (peaks > 0).all():
        raise NoTreeSumError(
            "SHAP values need the training weight of each leaf, which this model does not have."
        )
    return np.ldexp(covers, -np.frexp(peaks)[1].repeat(n_leaves))


def _scaled_values(trees: TreeSum, n_points: int) -> tuple[Any, Any]:
    """``Tour.values``, and each output's scale, a power of two.

    No Shapley value exceeds the sum of the trees' ranges, and no cell that sum times one more than
    the players on a path.
    """
    firsts, n_leaves = trees.leaf_bounds[:-1], np.diff(trees.leaf_bounds)
    outputs = trees.first_outputs[:, None] + np.arange(trees.width)
    peaks, ranges = np.zeros((2, trees.n_outputs))
    np.maximum.at(peaks, outputs, np.maximum.reduceat(np.abs(trees.values), firsts))
    units = np.frexp(peaks)[1]  # in which the ranges cannot overflow
    values = np.ldexp(trees.values, -units[outputs].repeat(n_leaves, axis=0))
    values -= np.minimum.reduceat(values, firsts).repeat(n_leaves, axis=0)
    np.add.at(ranges, outputs, np.maximum.reduceat(values, firsts))
    bits = 62 - (2 * n_points + 1).bit_length()
    exponents = np.minimum(bits - np.frexp(ranges)[1] - units, 1023)
    values = np.ldexp(values, (exponents + units)[outputs].repeat(n_leaves, axis=0))
    return np.ascontiguousarray(values.T), np.ldexp(1.0, exponents)


def _lay_out(bounds: Array, columns: Array, lefts: Array, player_of: Array, covers: Array) -> Any:
    """Each split's node, the fields of Tour from ``players`` to ``children``, and the most splits
    and the most players on a path."""
    n_splits, n_nodes = len(columns) - len(covers), len(columns)
    nodes, children = np.empty(n_splits, np.int64), np.empty(2 * n_splits, np.int32)
    players, depths = np.empty(n_splits, np.int32), np.empty(n_splits, np.int32)
    parents, earlier = np.empty(n_splits, np.int32), np.empty(n_splits, np.int32)
    shares, priors = np.empty(n_splits), np.empty(n_splits)
    weights, leaves = np.empty(n_nodes), np.empty(n_nodes, np.int32)
    on_path, waiting = np.empty(n_splits, np.int32), np.empty((n_splits + 1, 2), np.int64)
    leaf = len(covers)
    for tree in range(len(bounds) - 2, -1, -1):
        for node in range(bounds[tree + 1] - 1, bounds[tree] - 1, -1):
            if columns[node] == LEAF:
                leaf -= 1
                weights[node], leaves[node] = covers[leaf], leaf
            else:
                left = bounds[tree] + lefts[node]
                weights[node] = weights[left] + weights[left + 1]
    split, most_splits, most_players = 0, 0, 0
    for tree in range(len(bounds) - 1):
        waiting[0, 0], waiting[0, 1], n_waiting = bounds[tree], -1, 1
        while n_waiting:
            n_waiting -= 1
            node, edge = waiting[n_waiting, 0], waiting[n_waiting, 1]
            depth, n_players = 0, 0
            if edge >= 0:
                children[edge] = ~leaves[node] if columns[node] == LEAF else split
                depth, n_players = depths[edge >> 1] + 1, on_path[edge >> 1]
            if columns[node] == LEAF:
                most_splits, most_players = max(most_splits, depth), max(most_players, n_players)
                continue
            player, same, prior = player_of[columns[node]], edge, 1.0
            while same >= 0 and players[same >> 1] != player:
                same = parents[same >> 1]
            if same >= 0:
                share = shares[same >> 1]
                prior = priors[same >> 1] * (share if same & 1 else 1.0 - share)
            left = bounds[tree] + lefts[node]
            shares[split] = weights[left + 1] / weights[node] if weights[node] > 0 else 0.5
            nodes[split], players[split], priors[split] = node, player, prior
            depths[split], parents[split], earlier[split] = depth, edge, same
            on_path[split] = n_players + (same < 0)
            for side in (1, 0):
                waiting[n_waiting, 0], waiting[n_waiting, 1] = left + side, 2 * split + side
                n_waiting += 1
            split += 1
    most = most_splits, most_players
    return (nodes, players, shares, priors, depths, parents, earlier, children, *most)
