"""Rows that are held out: their scores after each round, the best round, and when to stop."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST, HostBackend
from gpuboost.backends.layout import Array, key_limits
from gpuboost.backends.shard import WHOLE, Shard
from gpuboost.data.sorted_columns import sorted_columns
from gpuboost.formulas.hashing import KEY_RANGE, Purpose, derive
from gpuboost.model.forest import Forest


class Stopping(NamedTuple):
    patience: int | None  # None never stops, and keeps every round
    tol: float
    higher_is_better: bool


class Validation:
    """Follows the rows ``X``, whose scores [K, N] so far are ``raw``, by ``measure(raw)``."""

    def __init__(
        self,
        backend: Backend,
        X: Array,
        raw: Array,
        measure: Callable[[Array], float],
        rule: Stopping,
    ) -> None:
        self.backend, self.X, self.raw, self.measure, self.rule = backend, X, raw, measure, rule
        self.scores: list[float] = []
        self._least: list[float] = []  # the best so far after each round, with lower better
        self._n_best = 0

    def resume(self, n_rounds: int, scores: Sequence[float]) -> None:
        """Go on from an earlier fit's ``scores`` if they were of these rows, and else from NaN."""
        if not n_rounds:
            return
        now = self._measure()
        is_same = len(scores) >= n_rounds and scores[n_rounds - 1] == now
        for score in scores[:n_rounds] if is_same else [*[math.nan] * (n_rounds - 1), now]:
            self._record(score)

    def add_round(self, latest: Forest) -> None:
        latest = replace(latest, baseline=np.zeros_like(latest.baseline))
        self.raw += latest.raw_scores(self.backend, self.X)
        self._record(self._measure())

    @property
    def n_kept(self) -> int:
        return len(self.scores) if self.rule.patience is None else self._n_best

    @property
    def has_stalled(self) -> bool:
        """Whether the last ``patience`` rounds bettered the best score by no more than ``tol``."""
        patience, least = self.rule.patience or len(self._least), self._least
        if len(least) <= patience:
            return False
        # Or a target in small units would stop the fit at once.
        first = next(abs(score) for score in self.scores if not math.isnan(score))
        return least[-1] + self.rule.tol * min(first, 1.0) >= least[-1 - patience]

    def _measure(self) -> float:
        if math.isnan(score := self.measure(self.raw)):
            raise ValueError(
                "The validation score is NaN. A custom loss must return each row's loss as well, "
                "and a scorer must be defined for the validation rows: change scoring."
            )
        return score

    def _record(self, score: float) -> None:
        self.scores.append(score)
        own, least = -score if self.rule.higher_is_better else score, math.inf
        if self._least:
            least = self._least[-1]
        if own < least or least == math.inf:
            self._n_best = len(self.scores)
        self._least.append(own if own < least else least)


def draw_held_out(
    strata: NDArray[Any],
    share: float,
    seed: int,
    shard: Shard = WHOLE,
    positions: NDArray[np.intp] | None = None,
) -> NDArray[np.bool_]:
    """That share of the rows of each stratum, and at least one if it has two."""
    host, rows = HostBackend(), shard.row_numbers(positions, len(strata))
    host.shard, strata = shard, strata.astype(np.int64)
    sizes = shard.sum(np.bincount(strata, minlength=shard.merge(strata.max(), max) + 1))
    n_held = (np.maximum(np.round(sizes * share), 1) * (sizes > 1)).astype(np.int64)
    key = HOST.evaluate(derive, seed, Purpose.VALIDATION)
    turns = strata * KEY_RANGE + HOST.evaluate(derive, key, rows.astype(np.int64))
    ordered = sorted_columns(host, turns[None, :].copy(), None, key_limits(8)[1])
    last = ordered.keys_at((sizes.cumsum() - sizes + n_held)[None, :])[0]
    return np.asarray(turns <= np.where(n_held > 0, last, -1)[strata])
