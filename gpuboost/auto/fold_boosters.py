"""Boosters that each hold out one fold of the rows, and grow together in one work list."""

import math
from typing import Any

import numpy as np

from gpuboost.auto.folds import Folds
from gpuboost.backends.layout import ROW_NUMBER, Array
from gpuboost.ensemble.rounds import Settings, Training, keys_from
from gpuboost.ensemble.scalar_rounds import ScalarRounds
from gpuboost.formulas.hashing import KEY_RANGE
from gpuboost.formulas.statistics import bag_weight
from gpuboost.model.forest import Forest, Trees
from gpuboost.ops.elementwise import map_rows


class FoldBoosters:
    """``training`` has the table's rows once. ``start`` is their scores [K, N]."""

    def __init__(
        self, training: Training, table: Any, settings: Settings, folds: Folds, start: Array
    ) -> None:
        (backend, loss, y, weights, *_), xp = training, training.backend.xp
        self.backend, self.folds, (n_outputs, n_rows) = backend, folds, (loss.n_outputs, y.shape[1])
        is_used = backend.from_host(folds.of_row != np.arange(folds.size)[:, None])
        by_fold = xp.astype(is_used, xp.float64) * (1.0 if weights is None else weights)
        y, weights = xp.concat([y] * folds.size, axis=1), xp.reshape(by_fold, (-1,))
        repeated = Training(backend, loss.for_rows(backend, y, weights), y, weights, folds.size)
        self.maker = ScalarRounds(repeated, table, settings, Forest(Trees.none(), np.zeros(1)))
        self.raw = backend.empty((n_outputs, folds.size * n_rows), xp.float64)
        self.raw[...] = xp.concat([start] * folds.size, axis=1)
        held = folds.held_rows
        self._held = backend.from_host(folds.of_row[held] * n_rows + held)
        self._keys = keys_from(settings.seed, 0, n_outputs * folds.size)
        self._weights = self._bag = weights[None, :]
        if settings.subsample < 1:
            self._bag = backend.empty(self._weights.shape, xp.float64)

    def add_round(self) -> None:
        maker, keys = self.maker, next(self._keys)
        if maker.settings.subsample < 1:
            cutoff = math.ceil(maker.settings.subsample * KEY_RANGE)
            inputs = self._weights, ROW_NUMBER, keys.bag, cutoff
            map_rows(self.backend, bag_weight, inputs, (self._bag,))
        maker.loss.start_round(self.backend, self.raw, maker.y, maker.weights)
        maker.prepare(self.raw, self._bag, keys)
        maker.add(self.raw)

    def held_scores(self) -> Array:
        """[K, held rows], each from the booster that has not seen the row."""
        return self.backend.xp.take(self.raw, self._held, axis=1)

    def trees(self, n_rounds: int) -> Trees:
        """Of the first rounds, in the order of a Forest. It can be called once."""
        n_outputs, trees = self.raw.shape[0], Trees.join(self.maker.lay_out())
        order = np.arange(n_rounds * n_outputs * self.folds.size)
        return trees.take(
            order.reshape(n_rounds, n_outputs, self.folds.size).swapaxes(1, 2).ravel()
        )
