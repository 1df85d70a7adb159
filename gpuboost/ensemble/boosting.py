"""The gradient boosting loop."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import ROW_NUMBER, Array, Entries, Ranks
from gpuboost.data.table import Table
from gpuboost.ensemble.derivatives import (
    GRADIENT,
    LEAF_HESSIAN,
    OWN_GRADIENT,
    SPLIT_HESSIAN,
    Derivatives,
    quotient,
)
from gpuboost.ensemble.line_search import best_step, slope_function
from gpuboost.ensemble.losses import Loss
from gpuboost.ensemble.robust_losses import Huber, RobustLoss
from gpuboost.ensemble.round_trees import BinnedTrees, ExactTrees, RoundTrees, TreeSettings
from gpuboost.ensemble.scores import EarlyStopping, Scorer
from gpuboost.formulas.hashing import KEY_RANGE, Purpose, derive
from gpuboost.formulas.statistics import bag_weight
from gpuboost.model.forest import Forest, Trees
from gpuboost.ops.elementwise import add_leaves, map_rows
from gpuboost.ops.groups import Groups
from gpuboost.ops.sums import exact_sum
from gpuboost.tree.grown import Grown

# Laying trees out, and hashing rounds' keys, cost little more for many than for one.
BATCHES_AT_ONCE = 32
KEYS_AT_ONCE = 128


@dataclass(frozen=True)
class Settings:
    trees: TreeSettings
    learning_rate: float
    subsample: float
    update: str
    centred: bool  # whether the first scores were the best constant
    seed: int


class History(NamedTuple):
    """What a later fit needs to go on, beside the forest."""

    # Each round's mean loss in its bag and out of it, and the fall in the latter.
    scores: tuple[tuple[float, float, float], ...] = ()
    held_out: tuple[float, ...] = ()
    delta: float = math.inf  # Huber's, in the last round


class _Keys(NamedTuple):
    bag: int
    rounding: int
    roots: NDArray[np.int64]


class _Batch(NamedTuple):
    """Trees that wait to be laid out."""

    grown: Grown
    values: NDArray[np.float64]
    sums: NDArray[np.int64]
    sum_scales: NDArray[np.float64]
    search_scales: NDArray[np.float64]


class Booster:
    """Adds rounds to ``forest``, and to its scores ``raw`` [K, N] on the backend's device."""

    def __init__(
        self,
        backend: Backend,
        table: Table | Ranks | Entries,
        y: Array,
        weights: Array | None,
        raw: Array,
        loss: Loss,
        settings: Settings,
        forest: Forest,
        history: History,
        stopping: EarlyStopping | None,
    ) -> None:
        self.backend, self.y, self.weights, self.raw = backend, y, weights, raw
        self.loss, self.settings, self.stopping = loss, settings, stopping
        self.scores, self._delta = list(history.scores), history.delta
        self._baseline, self._gain_unit = forest.baseline, forest.gain_unit
        self._finished, self._pending = [forest.trees], list[_Batch]()
        self._all_keys = _keys_from(settings.seed, forest.n_rounds, loss.n_outputs)
        self._scorer, self._is_prepared = Scorer(backend, loss, y, weights), False
        self.bag: Any = self._scorer.weights
        if settings.subsample < 1:
            self.bag = backend.empty((1, y.shape[0]), backend.xp.float64)
        self._total_weight = y.shape[0] if weights is None else exact_sum(backend, weights, 1)

        newton = settings.update == "newton"
        self.derivatives = Derivatives(backend, loss, y, newton, weights is not None)
        # The next round's pass over the gradients can sum this round's loss.
        self._looks_ahead = settings.subsample == 1 and loss.value_of_gradient is not None
        self.trees: RoundTrees
        if isinstance(table, Table) or (isinstance(table, Entries) and table.binned):
            given = table, settings.centred, self._looks_ahead
            self.trees = BinnedTrees(self.derivatives, settings.trees, *given)
        else:
            self._looks_ahead = False
            self.trees = ExactTrees(self.derivatives, settings.trees, table)
        if stopping is not None:
            if isinstance(loss, Huber):
                loss.constants = (history.delta,)
            stopping.resume(history.held_out)

    def rounds(self, n_rounds: int) -> Iterator[int]:
        """Add rounds up to that many in all, and yield the number of each once it is scored."""
        for number in range(len(self.scores), n_rounds):
            if self.stopping is not None and self.stopping.has_stalled:
                return
            self._add_round()
            if self.stopping is not None:
                self._lay_out()
                self.stopping.add_round(self._finished[-1])
            elif len(self._pending) >= BATCHES_AT_ONCE:
                self._lay_out()
            yield number

    def so_far(self) -> tuple[Forest, History]:
        self._lay_out()
        self._finished = [Trees.join(self._finished)]
        held_out = () if self.stopping is None else tuple(self.stopping.losses)
        history = History(tuple(self.scores), held_out, self._delta)
        return Forest(self._finished[0], self._baseline, self._gain_unit), history

    def _add_round(self) -> None:
        if not self._is_prepared:
            self._prepare()
        is_sampled = self.settings.subsample < 1
        before = self.scores[-1][1] if self.scores else 0.0
        if is_sampled and not before:
            before = self._scorer.mean_losses(self.raw, self.bag)[1]
        # Gains are kept relative to the first round's gradients, whose square may overflow.
        if not self._gain_unit or self._gain_unit >= 2.0**1022:  # the latter if they were all 0
            self._lay_out()
            self._gain_unit = float(self.derivatives.scales.unit[OWN_GRADIENT].min())
        for trees in self.trees.batches:
            self._add_batch(trees)

        self._is_prepared, inside, outside = False, None, 0.0
        if self._looks_ahead:
            self._prepare()
            inside = self.trees.mean_loss(self._total_weight)
        if inside is None:
            inside, outside = self._scorer.mean_losses(self.raw, self.bag)
        self.scores.append(
            (inside, outside, before - outside) if is_sampled else (inside, 0.0, 0.0)
        )

    def _prepare(self) -> None:
        backend, loss, self._keys = self.backend, self.loss, next(self._all_keys)
        if self.settings.subsample < 1:
            cutoff = math.ceil(self.settings.subsample * KEY_RANGE)
            inputs = self._scorer.weights, ROW_NUMBER, self._keys.bag, cutoff
            map_rows(backend, bag_weight, inputs, (self.bag,))
        if isinstance(loss, Huber):
            self._delta = loss.delta_for(backend, self.raw, self.y, self.weights)
            loss.constants = (self._delta,)
        self.derivatives.update(self.raw, self.bag)
        self.trees.prepare(self._keys.rounding)
        self._is_prepared = True

    def _add_batch(self, trees: slice) -> None:
        backend, (grown, leaves, sums) = self.backend, self.trees.grow(trees, self._keys.roots)
        scales = self.derivatives.scales.wide[:, trees]
        by_label = scales if grown.n_trees == 1 else scales[:, grown.tree_of_label]
        if isinstance(self.loss, RobustLoss):
            steps = self._robust_steps(self.loss, grown, leaves, sums[:, 1] > 0)
        else:
            hessian = sums[:, 1] / by_label[LEAF_HESSIAN] + self.settings.trees.l2
            steps = np.where(
                sums[:, 1] > 0, -quotient(sums[:, 0], by_label[GRADIENT], hessian), 0.0
            )
            steps = np.minimum(np.maximum(steps, -self.loss.max_step), self.loss.max_step)
        if self.settings.update == "line_search":
            totals = self.derivatives.totals(sums, by_label)
            shrink = np.where(totals.weight > 0, 1 + self.settings.trees.l2 / totals.weight, 1.0)
            values = self._add_along(trees, grown, leaves, -totals.gradient / shrink, steps)
        else:
            values = steps * self.settings.learning_rate
            add_leaves(backend, self.raw[trees, :], leaves, backend.from_host(values))
        self._pending.append(_Batch(grown, values, sums, scales, self.trees.scales[:, trees]))

    def _robust_steps(
        self, loss: RobustLoss, grown: Grown, leaves: Array, has_rows: NDArray[np.bool_]
    ) -> NDArray[np.float64]:
        backend, xp, merged = self.backend, self.backend.xp, grown.merged_labels(self.backend)
        is_leaf = has_rows & (merged == np.arange(len(merged)))
        if not is_leaf.any():
            return np.zeros(len(merged))
        group_of, residuals = (is_leaf.cumsum() - 1)[merged], self.y - self.raw[0, :]
        owner = backend.from_host(group_of)[xp.astype(leaves[0, :], xp.int64)]
        weights = xp.ones_like(residuals) if isinstance(self.bag, float) else self.bag[0, :]
        if self.settings.subsample < 1:
            owner, residuals, weights = (
                each[weights > 0.0] for each in (owner, residuals, weights)
            )
        steps = loss.leaf_steps(Groups(backend, owner, int(is_leaf.sum())), residuals, weights)
        if not np.isfinite(steps).all():
            raise ValueError(
                "The residuals overflowed float64: lower learning_rate, or scale y down."
            )
        return np.where(has_rows, steps[group_of], 0.0)

    def _add_along(
        self, trees: slice, grown: Grown, leaves: Array, outputs: Array, leaf_steps: Array
    ) -> NDArray[np.float64]:
        """Scale each tree's ``outputs`` by a line search, and add it before searching the next."""
        backend, xp, values = self.backend, self.backend.xp, np.zeros(len(outputs))
        for tree, output in enumerate(range(trees.start, trees.stop)):
            own, labels = grown.tree_of_label == tree, leaves[tree : tree + 1, :]
            shape = np.where(own, outputs, 0.0) / (np.abs(outputs[own]).max() or 1.0)
            direction = xp.zeros(labels.shape, dtype=xp.float64)
            add_leaves(backend, direction, labels, backend.from_host(shape))
            line = self.loss.along(backend, self.raw, self.y, output)
            slope = slope_function(backend, *line, direction, self.bag)
            step = best_step(slope, float(np.abs(leaf_steps[own]).max()), self.loss.max_line_step)
            values[own] = shape[own] * step * self.settings.learning_rate
            add_leaves(backend, self.raw[output : output + 1, :], labels, backend.from_host(values))
        return values

    def _lay_out(self) -> None:
        if not self._pending:
            return
        batches, values, sums, *by_tree = zip(*self._pending, strict=True)
        grown, (sum_scales, scales) = Grown.join(batches), (np.hstack(each) for each in by_tree)
        by_label = np.take(sum_scales, grown.tree_of_label, axis=1)
        totals = self.derivatives.totals(np.concat(sums), by_label)
        leaves = np.concat(values), totals.n_rows, totals.weight, -totals.gradient
        ratio = self._gain_unit / scales[GRADIENT]
        gain_units = ratio * scales[SPLIT_HESSIAN] * ratio
        self._finished.append(grown.to_trees(self.backend, leaves, gain_units))
        self._pending = []


def _keys_from(seed: int, first_round: int, n_outputs: int) -> Iterator[_Keys]:
    purposes = np.array([[Purpose.BAG], [Purpose.ROUNDING], [Purpose.ROOT]])
    seeds = HOST.evaluate(derive, seed, purposes)
    for first in count(first_round, KEYS_AT_ONCE):
        bags, roundings, rounds = HOST.evaluate(derive, seeds, first + np.arange(KEYS_AT_ONCE))
        roots = HOST.evaluate(derive, rounds[:, None], np.arange(n_outputs))
        yield from map(_Keys, bags.tolist(), roundings.tolist(), roots)
