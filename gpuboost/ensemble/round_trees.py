"""Grows the trees of one round of boosting, through histograms or through sorted rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import layout
from gpuboost.backends.layout import Array, Entries, Ranks, Rule, Statistics, Targets
from gpuboost.data.table import Table
from gpuboost.ensemble.derivatives import GRADIENT, SPLIT_HESSIAN, Derivatives, Quantiser
from gpuboost.ensemble.robust_losses import RobustLoss
from gpuboost.formulas.criteria import MAX_L2_STEPS, SQUARES
from gpuboost.formulas.losses import unit_hessian
from gpuboost.model.branches import LEAF
from gpuboost.model.forest import grove_of_means
from gpuboost.model.nodes import Nodes
from gpuboost.tree.constraints import Signs
from gpuboost.tree.floors import FlooredSearch, Purity
from gpuboost.tree.grower import Grower
from gpuboost.tree.grown import Grown
from gpuboost.tree.orders import TreeShape
from gpuboost.tree.pruning import weakest_links
from gpuboost.tree.searches import HistogramSearch, Search
from gpuboost.tree.sharded_search import ShardedSearch
from gpuboost.tree.sparse_search import SparseBinSearch, row_search


@dataclass(frozen=True)
class TreeSettings:
    shape: TreeShape
    l2: float
    min_samples_leaf: int
    min_samples_split: int
    min_weight_fraction_leaf: float
    min_impurity_decrease: float
    min_impurity_split: float
    ccp_alpha: float
    l1: float = 0.0
    min_hessian: float = 0.0  # if above 0, the split hessian must be the leaf hessian
    max_step: float = math.inf
    signs: Signs | None = None  # of the steps
    n_cuts: int = 0  # as in layout.N_CUTS

    @property
    def needs_total(self) -> bool:
        return self.min_weight_fraction_leaf > 0 or self.min_impurity_decrease > 0

    @property
    def row_rule(self) -> Rule:
        """For the sorted route, but for its features."""
        min_split = max(self.min_samples_split, 2 * self.min_samples_leaf)
        return Rule(None, self.shape.n_drawn, False, self.min_samples_leaf, min_split)


class RoundTrees(ABC):
    """Each tree is least squares on gradient over split hessian, weighted by the latter."""

    scales: NDArray[np.float64]  # of the search's statistics, as in Scales

    def __init__(self, derivatives: Derivatives, settings: TreeSettings, search: Search) -> None:
        self.backend, self.derivatives, self.settings = derivatives.backend, derivatives, settings
        if settings.min_impurity_decrease or settings.min_impurity_split:
            search = FlooredSearch(self.backend, search)
        n_trees = derivatives.gradients.shape[0]
        # The search can heed the cap only if the values that it works with are the leaves' steps.
        finds_steps = derivatives.split_hessian is derivatives.leaf_hessian
        finds_steps &= not isinstance(derivatives.loss, RobustLoss)
        self._max_value = settings.max_step if finds_steps else math.inf
        signs = None if settings.signs is None else -settings.signs  # steps oppose gradients
        if signs is None and (settings.l1 or self._max_value < math.inf):
            signs = np.zeros(search.n_features, np.int64)
        self.grower = Grower(self.backend, search, settings.shape, n_trees, signs)
        step = self.grower.batch_size
        self.batches = [slice(at, min(at + step, n_trees)) for at in range(0, n_trees, step)]
        self.scales = np.empty(0)

    def prepare(self, rounding_key: int) -> None:
        """Take in the derivatives' latest update."""
        scales = self._take_in(rounding_key)
        if scales is not self.scales or self.settings.needs_total:
            self.scales, self.limits = scales, self._limits(scales[GRADIENT], scales[SPLIT_HESSIAN])

    def mean_loss(self, total_weight: float) -> float | None:
        """At the scores last prepared, if it came at no cost."""
        return None

    def grow(self, trees: slice, keys: NDArray[np.int64]) -> tuple[Grown, Array, NDArray[np.int64]]:
        """One of ``batches``, each row's label [T, N], and the sums over each label's leaf."""
        backend, settings, search = self.backend, self.settings, self.grower.search
        if settings.min_impurity_split and isinstance(search, FlooredSearch):
            search.purity = self._purity(trees)
        data, source = self._data(trees)
        leaves, n_labels = self.grower.start(data, keys[trees], self.limits[trees], source)
        sums = self.derivatives.sum_by_leaf(trees, leaves, n_labels)
        whole = grown = self.grower.finish()
        if settings.min_hessian and isinstance(data, Statistics) and data.packed:
            grown = self._without_light_leaves(grown, trees, sums)
        if settings.ccp_alpha:
            grown = self._prune(grown, trees, grown.merge_sums(backend, sums))
        if grown is not whole or settings.shape.max_leaves is not None:
            return grown, leaves, grown.merge_sums(backend, sums)
        return grown, leaves, sums

    @abstractmethod
    def _take_in(self, rounding_key: int) -> NDArray[np.float64]:
        """Returns the scales of the statistics."""

    @abstractmethod
    def _data(self, trees: slice) -> tuple[Any, Hashable]:
        """The ``data`` and ``source`` of ``Grower.start``."""

    def _limits(self, gradient_scale: Array, hessian_scale: Array) -> NDArray[np.float64]:
        settings, limits = self.settings, np.zeros((len(hessian_scale), layout.N_LIMITS))
        limits[:, layout.L2] = np.minimum(settings.l2 * hessian_scale, MAX_L2_STEPS)
        if settings.needs_total:
            total = self.derivatives.split_hessian_totals() * hessian_scale
            limits[:, layout.MIN_WEIGHT] = settings.min_weight_fraction_leaf * total
            # The margin lets a gain through that equals the limit but for rounding.
            least, ratio = settings.min_impurity_decrease, gradient_scale / hessian_scale
            limits[:, layout.MIN_GAIN] = least and least * ratio * ratio * total * (1 - 2.0**-48)
        # The margin lets through a leaf that meets the limit but for rounding.
        least = np.minimum(settings.min_hessian * hessian_scale * (1 - 2.0**-40), 2.0**62)
        limits[:, layout.MIN_WEIGHT] = np.maximum(limits[:, layout.MIN_WEIGHT], least)
        limits[:, layout.L1] = np.minimum(settings.l1 * gradient_scale, 2.0**64)
        if self._max_value < math.inf:
            limits[:, layout.MAX_VALUE] = self._max_value * (gradient_scale / hessian_scale)
        return limits

    def _without_light_leaves(self, grown: Grown, trees: slice, sums: NDArray[np.int64]) -> Grown:
        """Takes back the rare split whose leaf met ``min_hessian`` only by narrow rounding."""
        scales = self.derivatives.scales.wide[SPLIT_HESSIAN, trees][grown.tree_of_label]
        least = self.settings.min_hessian * scales * (1 - 2.0**-30)
        hessians = grown.merge_sums(self.backend, sums)[:, 1]
        (lines,) = np.nonzero((hessians > 0) & (hessians < least))
        if not len(lines):
            return grown
        lines = grown.merged_labels(self.backend)[lines] >> 1
        return grown.without(np.where(grown.kept[lines], lines, grown.nodes[lines, layout.PARENT]))

    def _purity(self, trees: slice) -> Purity:
        backend, derivatives = self.backend, self.derivatives

        def rows_of(tree: int) -> tuple[Array, Array]:
            both = backend.empty((2, derivatives.n_rows), backend.xp.float64)
            own = slice(trees.start + tree, trees.start + tree + 1)
            derivatives.write_response(own, both[:1, :], both[1:, :])
            return both[0, :], both[1, :]

        unit = derivatives.scales.unit[:, trees]
        shrink = unit / self.scales[:, trees]
        return Purity(
            np.sqrt(self.settings.min_impurity_split) * unit[GRADIENT] / unit[SPLIT_HESSIAN],
            np.square(shrink[GRADIENT]) / shrink[SPLIT_HESSIAN],
            rows_of,
        )

    def _prune(self, grown: Grown, trees: slice, sums: NDArray[np.int64]) -> Grown:
        derivatives, (branches, labels) = self.derivatives, grown.lay_out(self.backend)
        leaves = labels[branches.feature == LEAF]
        scales = derivatives.scales.wide[:, trees][:, grown.tree_of_label[leaves]]
        totals = derivatives.totals(sums[leaves], scales)
        weights = totals.weight if derivatives.split_hessian is unit_hessian else totals.hessian
        means = totals.gradient * (totals.weight / weights)
        dropped = []
        for tree, own_labels in zip(
            grove_of_means(branches, means, weights, totals.n_rows).split(),
            np.split(labels, branches.sizes.cumsum()[:-1]),
            strict=True,
        ):
            path = weakest_links(self.backend, Nodes(tree, "squared_error", None))
            dropped.append(own_labels[path.nodes_up_to(self.settings.ccp_alpha)] >> 1)
        return grown.without(np.concatenate(dropped))


class BinnedTrees(RoundTrees):
    def __init__(
        self,
        derivatives: Derivatives,
        settings: TreeSettings,
        table: Table | Entries,
        centred: bool,
        scores: bool,
    ) -> None:
        # Counting rows takes a third statistic, unless every row has the same hessian.
        self._limits_rows = settings.min_samples_leaf > 1 or settings.min_samples_split > 2
        uniform = not derivatives.weighted and derivatives.split_hessian is unit_hessian
        counted = self._limits_rows and not uniform
        # An offset common to all gradients would use up the narrow format's few bits, and its
        # rounding would blur a limit on weight or impurity.
        may_narrow = centred and not (settings.needs_total or settings.min_impurity_split)
        self.quantiser = Quantiser(derivatives, counted, may_narrow, scores)
        backend = derivatives.backend
        dense = HistogramSearch if backend.shard.is_whole else ShardedSearch
        search: Search = (
            SparseBinSearch(backend, table, settings.shape)
            if isinstance(table, Entries)
            else dense(backend, table, settings.shape, 2 + counted)
        )
        super().__init__(derivatives, settings, search)

    def mean_loss(self, total_weight: float) -> float | None:
        return self.quantiser.mean_loss(total_weight)

    def _take_in(self, rounding_key: int) -> NDArray[np.float64]:
        self._statistics, scales = self.quantiser.quantise(rounding_key), self.derivatives.scales
        return scales.narrow if self._statistics.packed else scales.wide

    def _data(self, trees: slice) -> tuple[Any, Hashable]:
        planes, packed, targets = self._statistics
        return Statistics(planes[trees, ...], packed, targets[trees, :]), (trees.start, packed)

    def _limits(self, gradient_scale: Array, hessian_scale: Array) -> NDArray[np.float64]:
        limits, settings = super()._limits(gradient_scale, hessian_scale), self.settings
        limits[:, layout.N_CUTS] = settings.n_cuts
        sizes = slice(layout.MIN_LEAF, layout.MIN_SPLIT + 1)
        limits[:, sizes] = settings.min_samples_leaf, settings.min_samples_split
        if self._limits_rows and not self.quantiser.counted:
            # The hessian is the count, and a row's is 1. An empty bag has no scale to speak of.
            limits[:, sizes] = np.minimum(limits[:, sizes] * hessian_scale[:, None], 2.0**62)
        return limits


class ExactTrees(RoundTrees):
    def __init__(
        self, derivatives: Derivatives, settings: TreeSettings, ranks: Ranks | Entries
    ) -> None:
        backend, xp = derivatives.backend, derivatives.backend.xp
        rule = settings.row_rule
        search = row_search(backend, ranks, rule, SQUARES)
        super().__init__(derivatives, settings, search)
        n_rows, n_trees = self.grower.n_rows, self.grower.batch_size
        features = backend.from_host(np.tile(np.arange(search.n_features), (n_trees, 1)))
        search.rule = rule._replace(features=features)
        self._weights = backend.empty((n_trees, n_rows), xp.float64)
        self._values = backend.empty((n_trees, 1, n_rows), xp.float64)
        self._channels = xp.arange(2)

    def _take_in(self, rounding_key: int) -> NDArray[np.float64]:
        return self.derivatives.scales.unit

    def _data(self, trees: slice) -> tuple[Any, Hashable]:
        size = trees.stop - trees.start
        weights, values = self._weights[:size, :], self._values[:size, ...]
        self.derivatives.write_response(trees, weights, values[:, 0, :])
        # A penalty pulls towards 0, so then the values cannot be shifted.
        centred = not (self.settings.l2 or self.settings.l1)
        return Targets(weights, values, self._channels, False, centred, n_channels=1), trees.start
