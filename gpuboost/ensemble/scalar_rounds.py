"""Rounds that add one tree for each output."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.layout import Array, Entries, Ranks
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.ranks import rank_table
from gpuboost.data.sparse_bins import encode_entries
from gpuboost.data.table import Table, encode_table
from gpuboost.ensemble.derivatives import (
    GRADIENT,
    LEAF_HESSIAN,
    OWN_GRADIENT,
    SPLIT_HESSIAN,
    Derivatives,
    quotient,
)
from gpuboost.ensemble.line_search import best_step, slope_function
from gpuboost.ensemble.robust_losses import RobustLoss
from gpuboost.ensemble.round_trees import BinnedTrees, ExactTrees, RoundTrees
from gpuboost.ensemble.rounds import Keys, Rounds, Settings, Training
from gpuboost.formulas.losses import MAX_NEWTON_STEP
from gpuboost.model.forest import Forest, Trees
from gpuboost.ops.elementwise import add_leaves
from gpuboost.tree.grown import Grown
from gpuboost.tree.monotone import ordered_labels

# Laying trees out costs little more for many than for one.
BATCHES_AT_ONCE = 32


class _Batch(NamedTuple):
    """Trees that wait to be laid out."""

    grown: Grown
    values: NDArray[np.float64]
    sums: NDArray[np.int64]
    sum_scales: NDArray[np.float64]
    search_scales: NDArray[np.float64]


class ScalarRounds(Rounds):
    def __init__(
        self, training: Training, table: Table | Ranks | Entries, settings: Settings, forest: Forest
    ) -> None:
        super().__init__(training, table, settings, forest)
        backend, loss, y, weights, n_folds, row_numbers = training
        self._pending, self._finished = list[_Batch](), list[Trees]()
        # A limit on the hessians is on the true ones, so then the guard acts on the leaves' steps.
        newton = settings.update == "newton" and not settings.trees.min_hessian
        self.derivatives = Derivatives(backend, loss, y, newton, weights is not None, n_folds)
        self.derivatives.row_numbers = row_numbers
        self._lacks_guard = settings.trees.min_hessian and loss.newton_hessian is not loss.hessian
        if settings.trees.min_hessian:
            self.derivatives.split_hessian = self.derivatives.leaf_hessian
        self.trees: RoundTrees
        if isinstance(table, Table) or (isinstance(table, Entries) and table.binned):
            self.looks_ahead = settings.subsample == n_folds == 1 and bool(loss.value_of_gradient)
            given = table, settings.centred, self.looks_ahead
            self.trees = BinnedTrees(self.derivatives, settings.trees, *given)
        else:
            self.trees = ExactTrees(self.derivatives, settings.trees, table)

    @staticmethod
    def encode(
        training: Training, X: Array, is_categorical: NDArray[np.bool_], settings: Settings
    ) -> Table | Ranks | Entries:
        (backend, loss, y, weights, *_), max_bins = training, settings.max_bins
        outliers = max_bins and loss.outliers(backend, y, weights)
        if isinstance(X, SparseTable):
            return encode_entries(backend, X, weights, max_bins, is_categorical, outliers)
        if max_bins is None:
            return rank_table(backend, X, weights, None, is_categorical)
        return encode_table(backend, X, weights, max_bins, outliers, is_categorical)

    def prepare(self, raw: Array, bag: Any, keys: Keys) -> None:
        self.bag, self._keys = bag, keys
        self.derivatives.update(raw, bag)
        self.trees.prepare(keys.rounding)

    def mean_loss(self, total_weight: float) -> float | None:
        return self.trees.mean_loss(total_weight)

    def add(self, raw: Array) -> None:
        if self._lacks_gain_unit:
            self._finish_pending()
            self.gain_unit = float(self.derivatives.scales.unit[OWN_GRADIENT].min())
        by_tree = self.backend.xp.reshape(raw, self.derivatives.gradients.shape, copy=False)
        for trees in self.trees.batches:
            self._add_batch(by_tree, trees)
        if len(self._pending) >= BATCHES_AT_ONCE:
            self._finish_pending()

    def lay_out(self) -> list[Trees]:
        self._finish_pending()
        finished, self._finished = self._finished, []
        return finished

    def _add_batch(self, raw: Array, trees: slice) -> None:
        backend, (grown, leaves, sums) = self.backend, self.trees.grow(trees, self._keys.roots)
        scales = self.derivatives.scales.wide[:, trees]
        by_label = scales if grown.n_trees == 1 else scales[:, grown.tree_of_label]
        kept = self._left_by_l1(sums[:, 0], by_label[GRADIENT])
        if isinstance(self.loss, RobustLoss):
            steps = self._robust_steps(self.loss, raw, trees, grown, leaves, sums[:, 1] > 0) * kept
        else:
            hessian = sums[:, 1] / by_label[LEAF_HESSIAN] + self.settings.trees.l2
            steps = np.where(
                sums[:, 1] > 0, -quotient(sums[:, 0], by_label[GRADIENT], hessian), 0.0
            )
            steps = self.loss.limit_steps(steps * kept, self.settings.learning_rate)
            if self._lacks_guard:
                steps = np.minimum(np.maximum(steps, -MAX_NEWTON_STEP), MAX_NEWTON_STEP)
        if self.settings.update == "line_search":
            totals = self.derivatives.totals(sums, by_label)
            shrink = np.where(totals.weight > 0, 1 + self.settings.trees.l2 / totals.weight, 1.0)
            outputs = steps if self.loss.searches_along_steps else -totals.gradient / shrink * kept
            outputs = self._in_order(grown, outputs, totals.weight)
            values = self._add_along(raw, trees, grown, leaves, outputs, steps)
        else:
            values = self._shrunk(self._in_order(grown, steps, sums[:, 1]))
            add_leaves(backend, raw[trees, :], leaves, backend.from_host(values))
        self._pending.append(_Batch(grown, values, sums, scales, self.trees.scales[:, trees]))

    def _robust_steps(
        self,
        loss: RobustLoss,
        raw: Array,
        trees: slice,
        grown: Grown,
        leaves: Array,
        has_rows: NDArray[np.bool_],
    ) -> NDArray[np.float64]:
        backend, merged = self.backend, grown.merged_labels(self.backend)
        if self.n_folds == 1:
            return loss.leaf_steps(backend, trees, raw, self.y, self.bag, leaves, merged, has_rows)
        steps, n_rows = np.zeros(len(merged)), raw.shape[1]
        for tree, line in enumerate(range(trees.start, trees.stop)):  # each has its own weights
            output, fold = divmod(line, self.n_folds)
            rows = slice(fold * n_rows, (fold + 1) * n_rows)
            own = raw[fold :: self.n_folds, :], self.y[:, rows], self.bag[:, rows]
            by_leaf = leaves[tree : tree + 1, :], merged, has_rows & (grown.tree_of_label == tree)
            steps += loss.leaf_steps(backend, slice(output, output + 1), *own, *by_leaf)
        return steps

    def _in_order(self, grown: Grown, values: Array, weights: Array) -> Array:
        if (signs := self.settings.trees.signs) is None:
            return values
        return ordered_labels(self.backend, grown, signs, values, weights)

    def _add_along(
        self,
        raw: Array,
        trees: slice,
        grown: Grown,
        leaves: Array,
        outputs: Array,
        leaf_steps: Array,
    ) -> NDArray[np.float64]:
        """Scale each tree's ``outputs`` by a line search, and add it before searching the next."""
        backend, xp, values = self.backend, self.backend.xp, np.zeros(len(outputs))
        for tree, output in enumerate(range(trees.start, trees.stop)):
            own, labels = grown.tree_of_label == tree, leaves[tree : tree + 1, :]
            shape = np.where(own, outputs, 0.0) / (np.abs(outputs[own]).max() or 1.0)
            direction = xp.zeros(labels.shape, dtype=xp.float64)
            add_leaves(backend, direction, labels, backend.from_host(shape))
            slope = slope_function(backend, self.loss, raw, self.y, output, direction, self.bag)
            step = best_step(slope, float(np.abs(leaf_steps[own]).max()), self.loss.max_line_step)
            values[own] = self._shrunk(shape[own] * step)
            add_leaves(backend, raw[output : output + 1, :], labels, backend.from_host(values))
        return values

    def _finish_pending(self) -> None:
        if not self._pending:
            return
        batches, values, sums, *by_tree = zip(*self._pending, strict=True)
        grown, (sum_scales, scales) = Grown.join(batches), (np.hstack(each) for each in by_tree)
        by_label = np.take(sum_scales, grown.tree_of_label, axis=1)
        totals = self.derivatives.totals(np.concat(sums), by_label)
        leaves = np.concat(values), totals.n_rows, totals.weight, -totals.gradient
        ratio = self.gain_unit / scales[GRADIENT]
        gain_units = ratio * scales[SPLIT_HESSIAN] * ratio
        self._finished.append(grown.to_trees(self.backend, leaves, gain_units))
        self._pending = []
