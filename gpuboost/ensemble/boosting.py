"""The gradient boosting loop."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import N_LIMITS, ROW_NUMBER, Array, Statistics
from gpuboost.data.table import Table
from gpuboost.ensemble.derivatives import Derivatives, Scales
from gpuboost.ensemble.losses import Loss
from gpuboost.formulas.criteria import MAX_L2_STEPS
from gpuboost.formulas.hashing import KEY_RANGE, Purpose, derive
from gpuboost.formulas.losses import unit_hessian
from gpuboost.formulas.statistics import bag_weight
from gpuboost.model.forest import Forest, Trees
from gpuboost.ops.elementwise import add_leaves, map_rows
from gpuboost.tree.grower import Grower
from gpuboost.tree.grown import Grown
from gpuboost.tree.orders import TreeShape
from gpuboost.tree.searches import HistogramSearch

# Laying trees out costs little more for many than for one.
BATCHES_AT_ONCE = 16


@dataclass(frozen=True)
class Settings:
    shape: TreeShape
    n_rounds: int
    learning_rate: float
    l2: float
    min_samples_leaf: int
    min_samples_split: int
    subsample: float
    newton: bool
    start_from_zero: bool
    seed: int


class Booster:
    """One fit. ``y`` and the positive ``weights`` are on the backend's device."""

    def __init__(
        self,
        backend: Backend,
        table: Table,
        y: Array,
        weights: Array | None,
        loss: Loss,
        settings: Settings,
    ) -> None:
        xp = backend.xp
        self.backend, self.loss, self.settings = backend, loss, settings
        self.weights = 1.0 if weights is None else weights[None, :]
        self.baseline = np.zeros(loss.n_outputs)
        if not settings.start_from_zero:
            self.baseline = loss.baseline(backend, y, weights)
        self.raw = backend.empty((loss.n_outputs, table.n_rows), xp.float64)
        self.raw[...] = backend.from_host(self.baseline)[:, None]
        if settings.subsample < 1:
            self.bag = backend.empty((1, table.n_rows), xp.float64)

        # Counting rows takes a third statistic, unless every row has the same hessian.
        self.limits_rows = settings.min_samples_leaf > 1 or settings.min_samples_split > 2
        uniform = weights is None and (not settings.newton or loss.newton_hessian is unit_hessian)
        counted = self.limits_rows and not uniform
        self.derivatives = Derivatives(
            backend, loss, y, settings.newton, counted, centred=not settings.start_from_zero
        )
        search = HistogramSearch(backend, table, settings.shape, self.derivatives.n_statistics)
        self.grower = Grower(backend, search, settings.shape, loss.n_outputs)
        self._gain_unit = 0.0
        self._seeds = {each: HOST.evaluate(derive, settings.seed, each) for each in Purpose}

    def fit(self) -> Forest:
        finished, pending = [], []
        for number in range(self.settings.n_rounds):
            pending += self._add_round(number)
            if len(pending) >= BATCHES_AT_ONCE or number == self.settings.n_rounds - 1:
                grown, values, gain_units = zip(*pending, strict=True)
                joined = Grown.join(grown)
                finished.append(
                    joined.to_trees(self.backend, np.concat(values), np.concat(gain_units))
                )
                pending = []
        return Forest(Trees.join(finished), self.baseline)

    def _add_round(self, number: int) -> list[tuple[Grown, Array, Array]]:
        """Each batch of trees, with its leaves' values and its gains' units."""
        n_outputs, batch_size = self.loss.n_outputs, self.grower.batch_size
        statistics, scales = self.derivatives.update(
            self.raw, self._draw_bag(number), self._key(Purpose.ROUNDING, number)
        )
        keys = HOST.evaluate(derive, self._key(Purpose.ROOT, number), np.arange(n_outputs))
        limits, gain_units = self._limits(scales), self._gain_units(scales)
        batches = []
        for first in range(0, n_outputs, batch_size):
            trees = slice(first, min(first + batch_size, n_outputs))
            planes, packed, targets = statistics
            batch = Statistics(planes[trees, ...], packed, targets[trees, :])
            grown, leaves = self.grower.grow(batch, keys[trees], limits[trees], (first, packed))
            values = self._leaf_values(grown, trees, leaves)
            add_leaves(self.backend, self.raw[trees, :], leaves, self.backend.from_host(values))
            batches.append((grown, values, gain_units[trees]))
        return batches

    def _key(self, purpose: Purpose, number: int) -> int:
        return int(HOST.evaluate(derive, self._seeds[purpose], number))

    def _draw_bag(self, number: int) -> Any:
        if self.settings.subsample == 1:
            return self.weights
        cutoff = math.ceil(self.settings.subsample * KEY_RANGE)
        inputs = self.weights, ROW_NUMBER, self._key(Purpose.BAG, number), cutoff
        map_rows(self.backend, bag_weight, inputs, (self.bag,))
        return self.bag

    def _limits(self, scales: Scales) -> NDArray[np.float64]:
        settings = self.settings
        limits = np.zeros((len(scales.hessian), N_LIMITS))
        limits[:, 0] = np.minimum(settings.l2 * scales.hessian, MAX_L2_STEPS)
        limits[:, 1:3] = settings.min_samples_leaf, settings.min_samples_split
        if self.limits_rows and not self.derivatives.counted:
            # The hessian is the count, and a row's is 1. An empty bag has no scale to speak of.
            limits[:, 1:3] = np.minimum(limits[:, 1:3] * scales.hessian[:, None], 2.0**62)
        return limits

    def _gain_units(self, scales: Scales) -> NDArray[np.float64]:
        """Gains are kept relative to the first round's gradients, whose square may overflow."""
        if not self._gain_unit or self._gain_unit == 2.0**1023:  # the latter if they were all 0
            self._gain_unit = float(scales.gradient.min())
        return np.square(self._gain_unit / scales.gradient) * scales.hessian

    def _leaf_values(self, grown: Grown, trees: slice, leaves: Array) -> NDArray[np.float64]:
        """One Newton step for each leaf label, shrunk by the learning rate."""
        sums, scales = self.derivatives.sum_by_leaf(trees, leaves, 2 * len(grown.nodes))
        if self.settings.shape.max_leaves is not None:
            merged, totals = grown.merged_labels(self.backend), np.zeros_like(sums)
            np.add.at(totals, merged, sums)
            sums = totals[merged]
        tree = grown.tree_of_label
        hessian = sums[:, 1] / scales.hessian[tree] + self.settings.l2
        steps = np.where(sums[:, 1] > 0, -sums[:, 0] / hessian / scales.gradient[tree], 0.0)
        capped: NDArray[np.float64] = steps.clip(-self.loss.max_step, self.loss.max_step)
        return capped * self.settings.learning_rate
