"""Ranks each query's rows by score, and from that finds its DCG and its rows' derivatives.

``discounts`` is float64[k], for the first k places. Later places have none.
"""

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.backends.queries import Queries, Ranking
from gpuboost.formulas import ranking as formulas
from gpuboost.ops.dispatch import operation
from gpuboost.ops.groups import Groups, running_sum


@operation
def rank_rows(backend: Backend, queries: Queries, raw: Array, ranking: Ranking) -> None:
    """Overwrite ``ranking`` with the order of the scores ``raw`` [N]."""
    keys = backend.evaluate(formulas.falling_key, raw[queries.rows])
    order = _groups(backend, queries).order(keys)
    ranking.rows[...] = queries.rows[order]
    ranking.scores[...] = backend.evaluate(formulas.score_of_key, keys[order])


@operation
def discounted_gains(
    backend: Backend, queries: Queries, ranking: Ranking, discounts: Array
) -> Array:
    """Each query's DCG in steps, int64[Q]. It is the mean over all orders of tied rows."""
    xp, groups, scores = backend.xp, _groups(backend, queries), ranking.scores
    places = _places(backend, queries)
    opens = (places == 0) | (scores != xp.concat([scores[:1], scores[:-1]]))
    tie_of = running_sum(backend, xp.astype(opens, xp.int64))[1:] - 1
    ties = Groups(backend, tie_of, tie_of.shape[0])
    totals = ties.sum(xp.astype(queries.gains[ranking.rows], xp.int64))
    shared = totals[tie_of], ties.count()[tie_of], _discounts_at(backend, discounts, places)
    return groups.sum(backend.evaluate(formulas.tied_gain, *shared))


@operation
def lambdas(
    backend: Backend,
    queries: Queries,
    ranking: Ranking,
    discounts: Array,
    ideal: Array,
    gradients: Array,
    hessians: Array,
) -> None:
    """Overwrite the last two, float64[N] by row. ``ideal`` is each query's best DCG, int64[Q].

    Each of a query's first k rows is paired with every row below it.
    """
    xp, groups, scores = backend.xp, _groups(backend, queries), ranking.scores
    places, firsts = _places(backend, queries), queries.starts[groups.owner]
    n_top = xp.minimum(groups.count(), xp.asarray(discounts.shape[0]))
    odds = backend.evaluate(formulas.odds, scores, scores[firsts + n_top[groups.owner] // 2])
    lower = scores, odds, queries.gains[ranking.rows], _discounts_at(backend, discounts, places)
    slopes, curvatures, sizes = (xp.zeros_like(places) for _ in range(3))
    for place in range(min(discounts.shape[0], queries.longest - 1)):
        upper = firsts + xp.minimum(places, xp.asarray(place))  # a row and itself add nothing
        pairs = *(each[upper] for each in lower), *lower
        slope, curvature = backend.evaluate(formulas.pair_terms, *pairs)
        slopes, curvatures, sizes = slopes + slope, curvatures + curvature, sizes + xp.abs(slope)
        backend.scatter_add(slopes, upper, -slope)
        backend.scatter_add(curvatures, upper, curvature)

    units = backend.evaluate(formulas.query_unit, groups.sum(sizes), ideal)[groups.owner]
    positions = xp.zeros_like(places)
    backend.scatter_add(positions, ranking.rows, firsts + places)
    for target, steps in ((gradients, slopes), (hessians, curvatures)):
        target[...] = backend.evaluate(formulas.in_units, steps, units)[positions]


def _groups(backend: Backend, queries: Queries) -> Groups:
    owners = backend.xp.astype(queries.owners, backend.xp.int64)
    return Groups(backend, owners, queries.starts.shape[0] - 1)


def _places(backend: Backend, queries: Queries) -> Array:
    return backend.xp.arange(queries.owners.shape[0]) - queries.starts[queries.owners]


def _discounts_at(backend: Backend, discounts: Array, places: Array) -> Array:
    xp = backend.xp
    padded = xp.concat([discounts, xp.zeros(1, dtype=xp.float64)])
    return padded[xp.minimum(places, xp.asarray(discounts.shape[0]))]
