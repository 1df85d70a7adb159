"""Rounds that add one tree, whose leaves have a value for each output."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import layout
from gpuboost.backends.layout import Array, Entries, Ranks
from gpuboost.backends.sparse import SparseTable
from gpuboost.data.ranks import rank_table
from gpuboost.data.sparse_bins import encode_entries
from gpuboost.ensemble.derivatives import (
    GRADIENT,
    LEAF_HESSIAN,
    MIN_NARROW_ROWS,
    OWN_GRADIENT,
    Derivatives,
    quotient,
)
from gpuboost.ensemble.robust_losses import RobustLoss
from gpuboost.ensemble.rounds import Keys, Rounds, Settings, Training
from gpuboost.ensemble.sketch import Sketch
from gpuboost.formulas.criteria import MAX_L2_STEPS, SQUARES
from gpuboost.formulas.losses import unit_hessian
from gpuboost.formulas.sketch import count_and_weight
from gpuboost.formulas.statistics import wide_statistics
from gpuboost.model.branches import LEAF
from gpuboost.model.forest import Forest, Trees, grove_of_means
from gpuboost.model.nodes import Nodes
from gpuboost.ops.elementwise import sum_by_leaf
from gpuboost.ops.sums import exact_sum
from gpuboost.ops.vector_leaves import add_vector_leaves, sum_by_shared_leaf
from gpuboost.tree.grower import Grower
from gpuboost.tree.grown import Grown
from gpuboost.tree.pruning import weakest_links
from gpuboost.tree.sparse_search import row_search


class _Totals(NamedTuple):
    """Sums over the rows in the bag of each label's leaf."""

    gradient: NDArray[np.int64]  # [labels, K], in wide steps
    hessian: NDArray[np.float64]  # [labels, K]
    weight: NDArray[np.float64]
    n_rows: NDArray[np.int32]


class VectorRounds(Rounds):
    """The sorted route finds splits on a sketch. Leaf values come from every output's own sums."""

    def __init__(
        self, training: Training, table: Ranks | Entries, settings: Settings, forest: Forest
    ) -> None:
        super().__init__(training, table, settings, forest)
        (backend, loss, y, weights, *_), trees = training, settings.trees
        _refuse_what_cannot_apply(settings)
        newton = settings.update == "newton"
        self.derivatives = Derivatives(backend, loss, y, newton, weights is not None)
        # A leaf may have a single, badly misjudged row of a class, so every update needs the guard.
        self.derivatives.leaf_hessian = loss.newton_hessian
        if trees.min_hessian:  # a limit on the true hessians
            self.derivatives.split_hessian = loss.hessian
        # A penalty pulls towards 0, so then the values cannot be shifted.
        self.sketch = Sketch(self.derivatives, settings.sketch_size, centred=not trees.l2)
        rule = trees.row_rule
        search = row_search(backend, table, rule, SQUARES)
        search.rule = rule._replace(features=backend.xp.arange(search.n_features)[None, :])
        self.grower, self._finished = Grower(backend, search, trees.shape, 1), list[Trees]()
        self.looks_ahead = loss.pools_rows and settings.subsample == 1 and weights is None

    @staticmethod
    def encode(
        training: Training, X: Array, is_categorical: NDArray[np.bool_], settings: Settings
    ) -> Ranks | Entries:
        encode = encode_entries if isinstance(X, SparseTable) else rank_table
        return encode(training.backend, X, training.weights, settings.max_bins, is_categorical)

    def prepare(self, raw: Array, bag: Any, keys: Keys) -> None:
        self.bag, self._keys = bag, keys
        self.derivatives.update(raw, bag)

    def mean_loss(self, total_weight: float) -> float | None:
        largest = self.derivatives.host_peaks[OWN_GRADIENT].view(np.float64).max()
        if largest > self.loss.max_gradient:
            return None
        return self.derivatives.pooled_loss() / total_weight

    def add(self, raw: Array) -> None:
        backend, sketch, keys = self.backend, self.sketch, self._keys
        sketch.draw(keys.rounding)
        if self._lacks_gain_unit:
            self.gain_unit = sketch.gradient_unit
        leaves, _ = self.grower.start(sketch.targets, keys.roots[:1], self._limits(), None)
        grown = self.grower.finish()
        sums = self._sum_by_label(leaves, 2 * len(grown.nodes))
        if self.settings.trees.ccp_alpha:
            grown = self._prune(grown, self._totals(grown, sums))
        totals = self._totals(grown, sums)
        values = self._shrunk(self._steps(raw, grown, leaves, totals))
        add_vector_leaves(backend, raw, leaves, backend.from_host(values.T.copy()))
        self._finished.append(self._as_trees(grown, values, totals))

    def lay_out(self) -> list[Trees]:
        finished, self._finished = self._finished, []
        return finished

    def _limits(self) -> NDArray[np.float64]:
        trees, sketch, limits = self.settings.trees, self.sketch, np.zeros((1, layout.N_LIMITS))
        limits[:, layout.L2] = min(trees.l2 * sketch.hessian_unit, MAX_L2_STEPS)
        if trees.needs_total:
            total = exact_sum(self.backend, sketch.targets.weights[0, :], 1)
            limits[:, layout.MIN_WEIGHT] = trees.min_weight_fraction_leaf * total
            # Impurity is a mean over the outputs. The margin is for rounding.
            least = trees.min_impurity_decrease * sketch.n_outputs * (1 - 2.0**-48)
            ratio = sketch.gradient_unit / sketch.hessian_unit
            limits[:, layout.MIN_GAIN] = least and least * ratio * ratio * total
        least = min(trees.min_hessian * sketch.hessian_unit * (1 - 2.0**-40), 2.0**62)
        limits[:, layout.MIN_WEIGHT] = np.maximum(limits[:, layout.MIN_WEIGHT], least)
        return limits

    def _sum_by_label(self, leaves: Array, n_labels: int) -> NDArray[np.int64]:
        """[labels, any]: each output's gradient and hessian, and then the count and the weight."""
        backend, derivatives, bits = self.backend, self.derivatives, self.derivatives.wide_bits
        short = bits <= 51 and leaves.shape[1] >= MIN_NARROW_ROWS
        formula = wide_statistics(derivatives.leaf_hessian, False, short)
        inputs = *derivatives.inputs(slice(None), LEAF_HESSIAN), bits
        by_output = backend.to_host(sum_by_shared_leaf(backend, formula, inputs, leaves, n_labels))
        weights = self.bag, self._weight_scale
        shared = backend.to_host(sum_by_leaf(backend, count_and_weight, weights, leaves, n_labels))
        return np.hstack([by_output.swapaxes(0, 1).reshape(n_labels, -1), shared])

    @property
    def _weight_scale(self) -> float:
        return 2.0 ** (self.derivatives.wide_bits - 1)

    def _totals(self, grown: Grown, sums: NDArray[np.int64]) -> _Totals:
        sums = grown.merge_sums(self.backend, sums)
        hessian = sums[:, 1:-2:2] / self.derivatives.scales.wide[LEAF_HESSIAN]
        weight, n_rows = sums[:, -1] / self._weight_scale, sums[:, -2].astype(np.int32)
        return _Totals(sums[:, :-2:2], hessian, weight, n_rows)

    def _descents(self, totals: _Totals, divisor: NDArray[np.float64]) -> NDArray[np.float64]:
        """[labels, K]: the negative gradients over ``divisor``, or 0 where there are no rows."""
        quotients = quotient(totals.gradient, self.derivatives.scales.wide[GRADIENT], divisor)
        return np.where(totals.n_rows[:, None] > 0, -quotients, 0.0)

    def _steps(
        self, raw: Array, grown: Grown, leaves: Array, totals: _Totals
    ) -> NDArray[np.float64]:
        """[labels, K]"""
        backend, loss, trees = self.backend, self.loss, self.settings.trees
        kept = self._left_by_l1(totals.gradient, self.derivatives.scales.wide[GRADIENT])
        if not isinstance(loss, RobustLoss):
            steps = self._descents(totals, totals.hessian + trees.l2) * kept
            return loss.limit_steps(steps, self.settings.learning_rate)
        given = raw, self.y, self.bag, leaves, grown.merged_labels(backend), totals.n_rows > 0
        outputs = (slice(at, at + 1) for at in range(loss.n_outputs))
        steps = np.column_stack([loss.leaf_steps(backend, own, *given) for own in outputs])
        return np.asarray(steps * kept)

    def _prune(self, grown: Grown, totals: _Totals) -> Grown:
        """By the errors of all outputs, which the leaves' sums give, and not of the sketch."""
        (branches, labels), weights = grown.lay_out(self.backend), totals.weight
        if self.derivatives.split_hessian is not unit_hessian:
            weights = totals.hessian.cumsum(axis=1)[:, -1] / self.loss.n_outputs
        leaves, means = labels[branches.feature == LEAF], self._descents(totals, weights[:, None])
        tree = grove_of_means(branches, means[leaves], weights[leaves], totals.n_rows[leaves])
        path = weakest_links(self.backend, Nodes(tree, "squared_error", None))
        return grown.without(labels[path.nodes_up_to(self.settings.trees.ccp_alpha)] >> 1)

    def _as_trees(self, grown: Grown, values: NDArray[np.float64], totals: _Totals) -> Trees:
        ratio = self.gain_unit / self.sketch.gradient_unit
        gain_units = np.array([ratio * self.sketch.hessian_unit * ratio])
        residuals = self._descents(totals, totals.weight[:, None])
        by_label = values[:, 0], totals.n_rows, totals.weight, residuals
        branches, labels = grown.lay_out(self.backend)
        by_node = np.where(branches.feature[:, None] == LEAF, values[labels], 0.0)
        return grown.to_trees(self.backend, by_label, gain_units)._replace(value=by_node)


def _refuse_what_cannot_apply(settings: Settings) -> None:
    refused = {
        'update="line_search"': settings.update == "line_search",
        "monotonic_cst": settings.trees.signs is not None,
        "min_impurity_split": settings.trees.min_impurity_split > 0,
    }
    for name, is_set in refused.items():
        if is_set:
            raise ValueError(
                f'{name} does not work with multi_strategy="multi_output_tree": drop one of them.'
            )
