"""Credits the players of a tree sum, a level of many trees at a time. See formulas/shap.py."""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import pairwise
from typing import Any

import numpy as np

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.tours import Tour
from gpuboost.formulas import shap
from gpuboost.formulas.levels import level_of
from gpuboost.formulas.splitting import value_side
from gpuboost.ops.dispatch import operation
from gpuboost.ops.sets import with_set_sides

# Bounds the temporary arrays, which hold one entry for each split, point and row.
TERMS_AT_ONCE = 2**19
# Shorter lines of rows would be slow.
ROWS_AT_LEAST = 32


@operation
def credit_players(backend: Backend, columns: Array, tour: Tour, rule: Array, pairs: bool) -> Array:
    """int64[outputs, cells, N]: each player's credits, for ``columns`` float64[F, N].

    ``rule`` float64[2, Q] has points and their weights. With ``pairs``, the cells are a square with
    those credits on its diagonal. Cell (i, j) has half the interaction of players i and j, as far
    as it comes from splits on j below splits on i.
    """
    xp, starts = backend.xp, backend.to_host(tour.starts)
    # A part has the trees that start in one stretch of splits, so that a forest is never whole.
    stretches = starts[:-1] // max(1, TERMS_AT_ONCE // (ROWS_AT_LEAST * rule.shape[1]))
    bounds = [0, *(np.flatnonzero(np.diff(stretches)) + 1).tolist(), len(stretches)]
    parts = (_part(xp, tour, starts, *span) for span in pairwise(bounds))
    split = (part for part in parts if part.shares.shape[0])
    return reduce(xp.add, (_credit_part(backend, columns, part, rule, pairs) for part in split))


def _part(xp: Any, tour: Tour, starts: Array, first: int, stop: int) -> Tour:
    """The tour of some trees. ``starts`` is on the host."""
    begin, end = int(starts[first]), int(starts[stop])
    first_leaf, children = begin + first, tour.children[2 * begin : 2 * end]
    by_split = "thresholds", "tests", "players", "shares", "priors", "depths"
    return tour._replace(
        **{name: getattr(tour, name)[begin:end] for name in by_split},
        parents=tour.parents[begin:end] - 2 * begin,
        earlier=tour.earlier[begin:end] - 2 * begin,
        children=xp.where(children < 0, children + first_leaf, children - begin),
        values=tour.values[:, first_leaf : end + stop],
        starts=tour.starts[first : stop + 1] - begin,
        first_outputs=tour.first_outputs[first:stop],
    )


def _credit_part(backend: Backend, columns: Array, tour: Tour, rule: Array, pairs: bool) -> Array:
    xp, n_rows, n_cells = backend.xp, columns.shape[1], tour.n_cells(pairs)
    levels, parts = _Levels(backend, tour), []
    step = max(1, TERMS_AT_ONCE // (tour.shares.shape[0] * rule.shape[1]))
    for first in range(0, n_rows, step):
        block = columns[:, first : min(first + step, n_rows)]
        walk = _Walk(backend, levels, _sides(backend, block, levels.tour), rule)
        totals = xp.zeros((tour.n_outputs * n_cells, block.shape[1]), dtype=xp.int64)
        for place in range(tour.values.shape[0]):
            origins = (levels.first_outputs + place) * n_cells
            terms = walk.terms(tour.values[place, :])
            own = levels.tour.players * (tour.n_players + 1 if pairs else 1)
            backend.scatter_add(totals, origins + own, walk.credits(terms))
            for below, cells, credits in walk.pair_credits(terms) if pairs else ():
                backend.scatter_add(totals, origins[below] + cells, credits)
        parts.append(totals)
    return xp.reshape(xp.concat(parts, axis=1), (tour.n_outputs, n_cells, n_rows))


class _Levels:
    """A tour in order of depth. Edges count from 1, after one that leads to every root."""

    def __init__(self, backend: Backend, tour: Tour) -> None:
        xp, n_splits = backend.xp, tour.shares.shape[0]
        order = xp.argsort(tour.depths, stable=True)
        rank = xp.argsort(order, stable=True)

        def renumber(edges: Array) -> Array:
            edges = xp.astype(edges[order], xp.int64)
            splits = xp.where(edges < 0, 0, edges >> 1)
            return xp.where(edges < 0, 0, 1 + 2 * rank[splits] + (edges & 1))

        children = xp.take(xp.reshape(xp.astype(tour.children, xp.int64), (-1, 2)), order, axis=0)
        is_leaf = children < 0
        self.tour = tour._replace(
            thresholds=tour.thresholds[order],
            tests=xp.astype(tour.tests[order], xp.int64),
            players=xp.astype(tour.players[order], xp.int64),
            shares=tour.shares[order],
            priors=tour.priors[order],
            parents=renumber(tour.parents),
            earlier=renumber(tour.earlier),
            # The leaves follow the splits.
            children=xp.where(is_leaf, n_splits + ~children, rank[xp.where(is_leaf, 0, children)]),
        )
        trees = xp.searchsorted(tour.starts, order, side="right") - 1
        self.first_outputs = tour.first_outputs[trees]
        bounds = xp.searchsorted(tour.depths[order], xp.arange(tour.depth + 1, dtype=xp.int32))
        self.spans = [
            slice(*span) for span in pairwise(np.unique(backend.to_host(bounds)).tolist())
        ]


def _sides(backend: Backend, columns: Array, tour: Tour) -> Array:
    """int64[S, N]: 1 where a row goes right."""
    xp = backend.xp
    values, missing_left = xp.take(columns, tour.tests >> 1, axis=0), tour.tests[:, None] & 1
    thresholds = backend.bitcast(tour.thresholds, xp.float64)[:, None]
    sides = backend.evaluate(value_side, values, thresholds, missing_left)
    if not tour.sets.shape[0]:
        return sides
    bits = xp.broadcast_to(tour.thresholds[:, None], sides.shape)
    members = backend.evaluate(level_of, values)
    return with_set_sides(backend, sides, tour.sets, 0, bits, members, missing_left)


class _Walk:
    """The random walk of a block of rows. Its arrays are [splits or edges, points or 1, N]."""

    def __init__(self, backend: Backend, levels: _Levels, sides: Array, rule: Array) -> None:
        xp, tour, self.evaluate = backend.xp, levels.tour, backend.evaluate
        self.xp, self.tour, self.spans = xp, tour, levels.spans
        self.take = partial(xp.take, axis=0)
        sides, shares = sides[:, None, :], tour.shares[:, None, None]
        at_points = rule[0, :][None, :, None], tour.priors[:, None, None]
        self.slopes = self.evaluate(shap.slope_at, *at_points)

        agrees = self._by_edge(1, sides.shape[2], 1.0)
        for span in self.spans:
            before = self.take(agrees, tour.earlier[span])
            for side in (0, 1):
                after = self.evaluate(shap.agreement, before, sides[span, ...], side)
                agrees[_edges(span, side), ...] = after
        self.pulls = self.evaluate(shap.pull_of, self.take(agrees, tour.earlier), sides, shares)
        presences = self.evaluate(shap.presence_at, *at_points)
        self.chances = self.evaluate(shap.chance_of_right, shares, self.pulls, presences)

        reaches = self._by_edge(rule.shape[1], sides.shape[2], rule[1, :][:, None])
        for span in self.spans:
            own = self.take(reaches, tour.parents[span]), self.chances[span, ...]
            reaches[_edges(span, 0), ...] = self.evaluate(shap.left_reach, *own)
            reaches[_edges(span, 1), ...] = self.evaluate(shap.right_reach, *own)
        self.reaches = self.take(reaches, tour.parents)

    def terms(self, values: Array) -> Array:
        xp, (n_splits, *shape), children = self.xp, self.chances.shape, self.tour.children
        means = xp.empty((n_splits + values.shape[0], *shape), dtype=xp.float64)
        means[n_splits:, ...] = values[:, None, None]
        for span in reversed(self.spans):
            below = (self.take(means, children[span, side]) for side in (0, 1))
            means[span, ...] = self.evaluate(shap.split_mean, *below, self.chances[span, ...])
        below = (self.take(means, children[:, side]) for side in (0, 1))
        return self.evaluate(shap.split_term, *below, self.reaches, self.slopes)

    def credits(self, terms: Array) -> Array:
        """int64[S, N]"""
        by_point = (terms[:, point, :] for point in range(terms.shape[1]))
        total = reduce(partial(self.evaluate, shap.add_term), by_point)
        return self.evaluate(shap.credit, total, self.pulls[:, 0, :])

    def pair_credits(self, terms: Array) -> Iterator[tuple[slice, Array, Array]]:
        """For each number of steps up: the splits that deep, their cells and their credits."""
        xp, tour, (n_splits, n_points, n_rows) = self.xp, self.tour, terms.shape
        levers, edges = self._by_edge(n_points, n_rows, 0.0), tour.parents
        for side in (0, 1):
            own = xp.asarray(side), self.chances, self.pulls, self.slopes
            levers[_edges(slice(0, n_splits), side), ...] = self.evaluate(shap.edge_lever, *own)
        for above, span in pairwise(self.spans):
            below, edges = slice(span.start, None), edges[span.start - above.start :]
            lever, total = self.take(levers, edges), 0.0
            for point in range(n_points):
                factors = terms[below, point, :], lever[:, point, :]
                total = self.evaluate(shap.add_levered_term, total, *factors)
            upper, lower = tour.players[(edges - 1) >> 1], tour.players[below]
            total = xp.where((upper != lower)[:, None], total, 0.0)
            credits = self.evaluate(shap.credit, total, self.pulls[below, 0, :])
            yield below, upper * tour.n_players + lower, credits
            edges = tour.parents[(edges - 1) >> 1]

    def _by_edge(self, n_points: int, n_rows: int, at_roots: Array | float) -> Array:
        shape = 1 + 2 * self.tour.shares.shape[0], n_points, n_rows
        array = self.xp.empty(shape, dtype=self.xp.float64)
        array[0, ...] = at_roots
        return array


def _edges(splits: slice, side: int) -> slice:
    return slice(1 + 2 * splits.start + side, 1 + 2 * splits.stop, 2)
