"""The loss after each round: on the bag, out of it, and on rows held out to stop early."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array, key_limits
from gpuboost.backends.sparse import SparseTable
from gpuboost.ensemble.losses import Loss
from gpuboost.formulas.fixed_point import scale_for, wide_bits
from gpuboost.formulas.hashing import KEY_RANGE, Purpose, derive
from gpuboost.formulas.statistics import loss_and_peak, loss_by_bag
from gpuboost.model.forest import Forest, Trees
from gpuboost.ops.elementwise import map_rows


class Rows(NamedTuple):
    """On the device. ``weights`` are positive and below 2, or None if all are 1."""

    X: Array
    y: Array
    weights: Array | None

    def where(self, backend: Backend, chosen: Array) -> "Rows":
        X = self.X[backend.to_host(chosen) if isinstance(self.X, SparseTable) else chosen]
        return Rows(X, self.y[chosen], None if self.weights is None else self.weights[chosen])


class Scorer:
    """The weighted mean loss of one set of rows."""

    def __init__(self, backend: Backend, loss: Loss, y: Array, weights: Array | None) -> None:
        self.backend, self.loss, self.y = backend, loss, y
        self.weights: Any = 1.0 if weights is None else weights[None, :]
        self._by_row: Array = None

    def mean_losses(self, raw: Array, bag: Any = 1.0) -> tuple[float, float]:
        """Over the rows where ``bag`` is positive, and over the others. NaN if there are none."""
        backend, bits = self.backend, wide_bits(self.y.shape[0])
        if self._by_row is None:
            self._by_row = backend.empty((1, self.y.shape[0]), backend.xp.float64)
        inputs = self.weights, *self.loss.value_inputs(backend, raw, self.y)
        formula = loss_and_peak(self.loss.value)
        peak = backend.to_host(map_rows(backend, formula, inputs, (self._by_row,), "max"))[0]
        if peak[0] >= key_limits(8)[0]:
            return math.inf, math.inf
        scales = float(HOST.evaluate(scale_for, peak, bits)[0]), 2.0 ** (bits - 1)
        sums = map_rows(backend, loss_by_bag, (self._by_row, self.weights, bag, *scales), ())
        loss, weight, whole_loss, whole_weight = backend.to_host(sums)[:, 0].tolist()
        inside, outside = (
            steps / (size / scales[1]) / scales[0] if size else math.nan
            for steps, size in ((loss, weight), (whole_loss - loss, whole_weight - weight))
        )
        return inside, outside


class EarlyStopping:
    """Follows the held-out ``rows``, whose scores [K, N] so far are ``raw``."""

    def __init__(
        self, backend: Backend, loss: Loss, rows: Rows, raw: Array, patience: int, tol: float
    ) -> None:
        self.backend, self.X, self.raw, self.patience = backend, rows.X, raw, patience
        self.tol = tol
        self.scorer = Scorer(backend, loss, rows.y, rows.weights)
        self.losses: list[float] = []

    def resume(self, losses: tuple[float, ...]) -> None:
        """Go on from an earlier fit's losses, if they were of these rows."""
        if losses and losses[-1] == self.scorer.mean_losses(self.raw)[0]:
            self.losses = list(losses)

    def add_round(self, trees: Trees) -> None:
        self.raw += Forest(trees, np.zeros(len(trees.sizes))).raw_scores(self.backend, self.X)
        self.losses.append(self.scorer.mean_losses(self.raw)[0])

    @property
    def has_stalled(self) -> bool:
        """Whether the last round beat none of the ``patience`` before it by over ``tol``."""
        recent = self.losses[-self.patience - 1 :]
        return len(recent) > self.patience and recent[-1] + self.tol >= max(recent[:-1])


def draw_held_out(strata: NDArray[Any], share: float, seed: int) -> NDArray[np.bool_]:
    """That share of the rows of each stratum, and at least one if it has two."""
    key, sizes = HOST.evaluate(derive, seed, Purpose.VALIDATION), np.bincount(strata)
    rows = np.arange(len(strata))
    order = np.argsort(strata.astype(np.int64) * KEY_RANGE + HOST.evaluate(derive, key, rows))
    ends = sizes.cumsum() - sizes + np.maximum(np.round(sizes * share), 1) * (sizes > 1)
    held = np.empty(len(strata), np.bool_)
    held[order] = rows < ends.repeat(sizes)
    return held
