"""Grows batches of CART trees on one encoded table, each with weights of its own."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.host import HOST
from gpuboost.backends.layout import Array, Entries, Ranks, Rule, Targets
from gpuboost.data.table import Table
from gpuboost.formulas import criteria
from gpuboost.formulas.hashing import Purpose, derive
from gpuboost.formulas.impurities import LN2, degree_of
from gpuboost.model.branches import LEAF, Branches
from gpuboost.model.grove import Grove
from gpuboost.model.nodes import Nodes
from gpuboost.ops.groups import Groups
from gpuboost.ops.sums import exact_sum
from gpuboost.tree.constraints import Signs
from gpuboost.tree.grower import Grower
from gpuboost.tree.leaves import LeafRows, Outputs
from gpuboost.tree.monotone import ordered_tree
from gpuboost.tree.orders import TreeShape
from gpuboost.tree.pruning import weakest_links
from gpuboost.tree.sparse_search import row_search

CLASS_CRITERIA = {
    "gini": criteria.SQUARES,
    "entropy": criteria.ENTROPY,
    "log_loss": criteria.ENTROPY,
    "gain_ratio": criteria.GAIN_RATIO,
    "error": criteria.ERROR,
}
VALUE_CRITERIA = {
    "squared_error": criteria.SQUARES,
    "poisson": criteria.POISSON,
    "absolute_error": None,
}


@dataclass(frozen=True)
class CartSettings:
    criterion: str
    shape: TreeShape
    random: bool
    min_samples_leaf: int
    min_samples_split: int
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    ccp_alpha: float
    signs: Signs | None = None


class Planted(NamedTuple):
    trees: Grove
    leaves: Array  # int64: for each tree's rows in turn, the leaf's number among all the trees'


class CartGrower:
    """Reuses its working memory from call to call, for up to ``batch_size`` trees."""

    def __init__(
        self,
        backend: Backend,
        ranks: Ranks | Entries | Table,
        outputs: Outputs,
        settings: CartSettings,
        n_trees: int,
    ) -> None:
        name, n_classes = settings.criterion, outputs.n_classes
        self.backend, self.outputs, self.settings = backend, outputs, settings
        n_outputs = outputs.values.shape[0]
        # Gini is the squared error of each class's indicator, and two classes need only one.
        one_channel = name == "gini" and max(n_classes or ()) <= 2
        labelled = n_classes is not None and not one_channel
        channels = np.cumsum([0, *(n_classes if n_classes and labelled else [1] * n_outputs)])
        centred = name != "poisson"
        values, spans = outputs.values[None, ...], backend.from_host(channels)
        self._targets = Targets(None, values, spans, labelled, centred, int(channels[-1]))
        # From a mean impurity to the gain that stands for it.
        factors = {"entropy": LN2, "log_loss": LN2, "gini": 0.5 if one_channel else 1.0}
        impurity = np.ldexp(settings.min_impurity_decrease, -outputs.exponent * degree_of(name))
        self._min_gain = float(impurity) * n_outputs * factors.get(name, 1.0) * (1 - 2.0**-48)

        sizes = (
            settings.min_samples_leaf,
            max(settings.min_samples_split, 2 * settings.min_samples_leaf),
        )
        rule = Rule(None, settings.shape.n_drawn, settings.random, *sizes)
        self._search = row_search(backend, ranks, rule, (CLASS_CRITERIA | VALUE_CRITERIA)[name])
        self._grower = Grower(backend, self._search, settings.shape, n_trees, settings.signs)
        self.batch_size = self._grower.batch_size

    def grow(
        self,
        weights: Array,
        seeds: NDArray[np.int64],
        *,
        weight_exponent: int = 0,
        features: NDArray[np.int64] | None = None,
        levels: NDArray[np.float64] | None = None,
        all_rows: bool = False,
    ) -> Planted:
        """One for each seed and line of ``weights`` [T, N], in units of ``2**weight_exponent``.

        With ``features`` [T, any], each tree is that of a table of those columns alone.
        With ``levels``, its leaves keep that quantile of their targets. With ``all_rows``, rows of
        weight 0 get their leaves too.
        """
        backend, xp, n_trees = self.backend, self.backend.xp, len(seeds)
        bags = [xp.nonzero(weights[tree, :] > 0.0)[0] for tree in range(n_trees)]
        every_feature = np.tile(np.arange(self._search.n_features), (n_trees, 1))
        columns = backend.from_host(every_feature if features is None else features)
        self._search.rule = self._search.rule._replace(features=columns)
        labels, _ = self._grower.start(
            self._targets._replace(weights=weights),
            HOST.evaluate(derive, seeds, Purpose.ROOT),
            self._limits(weights),
            source=n_trees,
            bags=None if all_rows else bags,
        )
        grown = self._grower.finish()
        branches, node_labels = grown.lay_out(backend)
        if features is not None:
            _number_within(features, branches)
        n_leaves = (len(node_labels) + n_trees) // 2
        leaf_of = np.zeros(2 * len(grown.nodes), np.int64)
        leaf_of[node_labels[branches.feature == LEAF]] = np.arange(n_leaves)
        if self.settings.shape.max_leaves is not None:
            leaf_of = leaf_of[grown.merged_labels(backend)]

        def of_bags(by_tree: Array) -> Array:
            if sum(bag.shape[0] for bag in bags) == by_tree.size:
                return xp.reshape(by_tree, (-1,))
            return xp.concat([by_tree[tree, :][bag] for tree, bag in enumerate(bags)])

        leaves = backend.from_host(leaf_of)[xp.astype(of_bags(labels), xp.int64)]
        rows = xp.concat(bags), of_bags(weights)
        trees = self._summarise(branches, Groups(backend, leaves, n_leaves), *rows)
        if self.settings.ccp_alpha > 0:
            trees, new_leaves = self._prune(trees)
            leaf_of, leaves = new_leaves[leaf_of], backend.from_host(new_leaves)[leaves]
        if levels is not None and (trees.spreads.any() or self.settings.signs is not None):
            leaf_rows = LeafRows(self.outputs, Groups(backend, leaves, len(trees.counts)), *rows)
            by_leaf = backend.from_host(levels.repeat((trees.sizes + 1) // 2))
            trees = replace(trees, draws=leaf_rows.quantiles(by_leaf))
        if self.settings.signs is not None:
            trees = self._order(trees, self.settings.signs, features)
        if all_rows and leaves.size < labels.size:
            leaves = backend.from_host(leaf_of)[xp.astype(xp.reshape(labels, (-1,)), xp.int64)]
        return Planted(replace(trees, weights=np.ldexp(trees.weights, weight_exponent)), leaves)

    def _limits(self, weights: Array) -> NDArray[np.float64]:
        limits = np.zeros((weights.shape[0], layout.N_LIMITS))
        if self._min_gain or self.settings.min_weight_fraction_leaf:
            for tree, own in enumerate(limits):
                total = exact_sum(self.backend, weights[tree, :], 1)
                own[layout.MIN_WEIGHT] = self.settings.min_weight_fraction_leaf * total
                own[layout.MIN_GAIN] = self._min_gain * total
        return limits

    def _summarise(self, branches: Branches, leaves: Groups, rows: Array, weights: Array) -> Grove:
        leaf_rows = LeafRows(self.outputs, leaves, rows, weights)
        criterion = self.settings.criterion
        if self.outputs.n_classes:
            values, spreads = leaf_rows.shares(), np.empty(0)
        else:
            values, spreads = leaf_rows.values_and_spreads(criterion)
        inner = np.empty((0, values.shape[1] + 1))
        if criterion == "absolute_error":
            inner = self._inner_medians(branches, leaves.owner, rows, weights)
        by_leaf = values, leaf_rows.weights(), leaf_rows.counts(), spreads, values[:0]
        return Grove(*branches.packed(), *by_leaf, inner)

    def _inner_medians(
        self, branches: Branches, leaves: Array, rows: Array, weights: Array
    ) -> NDArray[np.float64]:
        """Summarises the splits a level at a time, since medians do not add up."""
        backend, is_split = self.backend, branches.feature != LEAF
        roots = branches.sizes.cumsum() - branches.sizes
        left, parent = roots.repeat(branches.sizes) + branches.left, np.arange(len(is_split))
        parent[left[is_split]] = parent[left[is_split] + 1] = np.flatnonzero(is_split)
        levels = [roots[is_split[roots]]]
        while len(levels[-1]):
            children = np.concatenate([left[levels[-1]], left[levels[-1]] + 1])
            levels.append(children[is_split[children]])
        inner = np.zeros((len(is_split), self.outputs.values.shape[0] + 1))
        above = np.flatnonzero(~is_split)  # for each leaf, the highest node so far that holds it
        for level in reversed(levels[:-1]):
            place = np.full(len(is_split), -1)
            place[level] = np.arange(len(level))
            above = np.where(place[parent[above]] >= 0, parent[above], above)
            owner = backend.from_host(place[above])[leaves]
            groups = Groups(backend, owner[inside := owner >= 0], len(level))
            level_rows = LeafRows(self.outputs, groups, rows[inside], weights[inside])
            inner[level] = np.column_stack(level_rows.values_and_spreads("absolute_error"))
        return np.compress(is_split, inner, axis=0)

    def _order(self, trees: Grove, signs: Signs, features: NDArray[np.int64] | None) -> Grove:
        ordered = []
        for number, tree in enumerate(trees.split()):
            nodes = Nodes(tree, self.settings.criterion, self.outputs.n_classes)
            ordered.append(
                ordered_tree(
                    self.backend, nodes, signs if features is None else signs[features[number]]
                )
            )
        return Grove.join(ordered)

    def _prune(self, trees: Grove) -> tuple[Grove, NDArray[np.int64]]:
        """The subtrees for ``ccp_alpha``, and the new number of each old leaf."""
        pruned, numbers, n_leaves = [], [], 0
        for tree in trees.split():
            nodes = Nodes(tree, self.settings.criterion, self.outputs.n_classes)
            weakest = weakest_links(self.backend, nodes).nodes_up_to(self.settings.ccp_alpha)
            subtree, new_leaves = nodes.collapse(weakest)
            pruned.append(subtree)
            numbers.append(n_leaves + new_leaves)
            n_leaves += len(subtree.counts)
        return Grove.join(pruned), np.concatenate(numbers)


def _number_within(features: NDArray[np.int64], branches: Branches) -> None:
    """Replace each split's column by its place in its tree's ``features``."""
    by_tree = np.split(branches.feature, branches.sizes.cumsum()[:-1])
    for columns, own in zip(features, by_tree, strict=True):
        order, is_split = columns.argsort(stable=True), own != LEAF
        own[is_split] = order[columns[order].searchsorted(own[is_split])]
