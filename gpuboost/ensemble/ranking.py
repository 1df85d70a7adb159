"""LambdaMART as a loss. ``y`` is [2, N]: each row's relevance, and the number of its query."""

import copy
import math
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array
from gpuboost.backends.queries import Queries, Ranking
from gpuboost.ensemble.losses import Loss
from gpuboost.ensemble.scores import Scorer
from gpuboost.formulas import ranking as formulas
from gpuboost.formulas.fixed_point import wide_bits
from gpuboost.formulas.hashing import KEY_RANGE
from gpuboost.formulas.losses import stored_hessian
from gpuboost.ops.elementwise import map_rows
from gpuboost.ops.groups import Groups, running_sum
from gpuboost.ops.ranking import discounted_gains, lambdas, rank_rows

# Beyond this, a query's best row would outweigh all others; such a y is seldom a grade.
MAX_EXPONENTIAL_RELEVANCE = 31


def index_queries(backend: Backend, y: Array, is_exponential: bool) -> Queries:
    """Query numbers may have gaps. Rows are shuffled, so that their order breaks no tie."""
    xp, n_rows = backend.xp, y.shape[1]
    rows = xp.argsort(y[1, :], stable=True)
    numbers = y[1, :][rows]
    opens = numbers[1:] != numbers[:-1]
    owners = running_sum(backend, xp.astype(opens, xp.int64))
    groups = Groups(backend, owners, int(owners[-1]) + 1)
    sizes = groups.count()
    starts, longest = running_sum(backend, sizes), int(xp.max(sizes))

    gains = backend.evaluate(formulas.exponential_gain, y[0, :]) if is_exponential else y[0, :]
    greatest = xp.zeros(n_rows, dtype=xp.int64)  # as bits, which order like positive floats
    backend.put(greatest, rows, groups.max(backend.bitcast(gains[rows], xp.int64), 0)[owners])
    scale = backend.bitcast(greatest, xp.float64), formulas.top_gain(longest)
    gains = backend.evaluate(formulas.gain_steps, gains, *scale)

    places, totals = (
        xp.arange(n_rows) - starts[owners],
        groups.sum(xp.astype(gains[rows], xp.int64)),
    )
    keys = backend.evaluate(formulas.tie_key, places, sizes[owners], totals[owners])
    rows = rows[xp.argsort(owners * KEY_RANGE + keys, stable=False)]
    return Queries(starts, xp.astype(owners, xp.int32), xp.astype(rows, xp.int32), gains, longest)


class Cutoff(NamedTuple):
    """The first places of every query."""

    discounts: Array  # float64[places]
    ideal: Array  # int64[Q]: the greatest DCG that they can have


class Lists:
    """The queries of one set of rows, and their order by the latest scores."""

    def __init__(
        self, backend: Backend, y: Array, weights: Array | None, is_exponential: bool
    ) -> None:
        xp, shape = backend.xp, (y.shape[1],)
        self.backend, self.queries = backend, index_queries(backend, y, is_exponential)
        self._ranking = Ranking(backend.empty(shape, xp.int32), backend.empty(shape, xp.float64))
        self._ranked_by = xp.full(shape, math.nan, dtype=xp.float64)
        self._weights = 1.0 if weights is None else self._weights_of_queries(weights)

    def ranking(self, scores: Array) -> Ranking:
        """It lasts until the next call. A round's NDCG and the next one's lambdas share it."""
        if not self.backend.xp.all(scores == self._ranked_by):
            rank_rows(self.backend, self.queries, scores, self._ranking)
            self._ranked_by[...] = scores
        return self._ranking

    def cutoff(self, n_places: int | None) -> Cutoff:
        backend, queries = self.backend, self.queries
        places = np.arange(min(n_places or queries.longest, queries.longest), dtype=np.float64)
        discounts = backend.from_host(HOST.evaluate(formulas.discount, places))
        best = self.ranking(queries.gains)
        return Cutoff(discounts, discounted_gains(backend, queries, best, discounts))

    def ndcg(self, scores: Array, cutoff: Cutoff) -> float:
        """The weighted mean over the queries."""
        backend, scale = self.backend, 2.0 ** (wide_bits(cutoff.ideal.shape[0]) - 1)
        dcg = discounted_gains(backend, self.queries, self.ranking(scores), cutoff.discounts)
        inputs = dcg[None, :], cutoff.ideal[None, :], self._weights, scale
        sums = backend.to_host(map_rows(backend, formulas.weighted_ndcg, inputs, ()))
        return int(sums[0, 0]) / int(sums[1, 0])

    def _weights_of_queries(self, by_row: Array) -> Array:
        xp, queries = self.backend.xp, self.queries
        weights = by_row[queries.rows[queries.starts[:-1]]]
        if xp.any(weights[queries.owners] != by_row[queries.rows]):
            raise ValueError(
                "A ranker weighs whole queries: sample_weight must be the same for all the rows "
                "of a query, apart from rows of weight 0, which are ignored."
            )
        # The heaviest rows may have gone to another set.
        return (weights / xp.max(weights))[None, :]


class LambdaMart(Loss):
    """Its value is 1 - NDCG, which has no derivatives: those of its pairs stand in."""

    # A shift of all the scores changes nothing, so with offsets too the baseline needs no search.
    is_additive = True
    max_move = 16.0  # hessians vanish for pairs that lie far apart
    lists: Lists
    scored: Cutoff
    _paired: Cutoff
    _hessians: Array

    def __init__(self, gain: str, truncation: int, ndcg_at: int | None) -> None:
        self.is_exponential = gain == "exponential"
        self.truncation, self.ndcg_at = truncation, ndcg_at
        self.derivatives = formulas.row_derivatives
        self.hessian = self.newton_hessian = stored_hessian

    def baseline(self, backend: Backend, y: Array, weights: Array | None) -> NDArray[np.float64]:
        return np.zeros(1)

    def check_targets(self, backend: Backend, y: Array, name: str) -> None:
        least, greatest = float(backend.xp.min(y[0, :])), float(backend.xp.max(y[0, :]))
        if least < 0:
            raise ValueError(f"{name} is a relevance, which must not be negative; got {least}.")
        if self.is_exponential and greatest > MAX_EXPONENTIAL_RELEVANCE:
            raise ValueError(
                f"{name} must be at most {MAX_EXPONENTIAL_RELEVANCE} where the gain is 2**y - 1; "
                f"got {greatest}. Use gain='linear', or grades such as 0 to 4."
            )

    def for_rows(self, backend: Backend, y: Array, weights: Array | None) -> Self:
        own = copy.copy(self)
        own.lists = Lists(backend, y, weights, self.is_exponential)
        own.scored, own._paired = map(own.lists.cutoff, (self.ndcg_at, self.truncation))
        own._hessians = backend.empty((1, y.shape[1]), backend.xp.float64)
        return own

    def scorer(self, backend: Backend, y: Array, weights: Array | None) -> Scorer:
        return _Scorer(backend, self, y, weights)

    def gradient_inputs(
        self, backend: Backend, raw: Array, y: Array, scratch: Array
    ) -> tuple[Any, ...]:
        ranked = self.lists.queries, self.lists.ranking(raw[0, :])
        lambdas(backend, *ranked, *self._paired, scratch[0, :], self._hessians[0, :])
        return scratch, self._hessians

    def ndcg(self, raw: Array) -> float:
        return self.lists.ndcg(raw[0, :], self.scored)


class _Scorer(Scorer):
    loss: LambdaMart

    def mean_losses(self, raw: Array, bag: Any = 1.0) -> tuple[float, float]:
        """A bag cuts across queries, so all rows count as inside it."""
        return 1.0 - self.loss.ndcg(raw), math.nan
