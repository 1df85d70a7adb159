"""Every node of some of a model's trees, with the statistics that follow from the leaves'."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.layout import SET_BITS, is_set
from gpuboost.model.branches import LEAF
from gpuboost.model.sets import members_at
from gpuboost.model.tree_sum import TreeSum

NO_NODE = -1


class NodeTable:
    """Arrays with a line for each node of the trees from ``first`` up to ``stop``, as stored."""

    def __init__(self, trees: TreeSum, first: int, stop: int) -> None:
        self.trees, branches, bounds = trees, trees.branches, trees.node_bounds
        self._span = span = slice(bounds[first], bounds[stop])
        self._leaves = slice(*trees.leaf_bounds[[first, stop]])
        self._set_roots = branches.set_sizes.cumsum() - branches.set_sizes
        self.roots, sizes = bounds[first:stop] - bounds[first], branches.sizes[first:stop]
        self.tree = np.arange(first, stop).repeat(sizes)
        self.feature, self.threshold = branches.feature[span], branches.threshold[span]
        self.missing_left, self.is_leaf = branches.missing_left[span], self.feature == LEAF
        self.has_set = is_set(self.threshold.view(np.int64)) & ~self.is_leaf
        # The line of a split's left child. The right child's is the next.
        self.left = np.where(self.is_leaf, NO_NODE, branches.left[span] + self.roots.repeat(sizes))

        self.depth, self.parent = np.zeros_like(self.left), np.full_like(self.left, NO_NODE)
        self._splits_by_depth: list[NDArray[np.int64]] = []
        nodes = self.roots
        while len(splits := nodes[~self.is_leaf[nodes]]):
            self._splits_by_depth.append(splits)
            nodes = (self.left[splits, None] + np.arange(2)).ravel()
            self.depth[nodes], self.parent[nodes] = len(self._splits_by_depth), splits.repeat(2)

    @cached_property
    def n_leaves(self) -> NDArray[np.int64]:
        return self._add_up(np.ones(self.is_leaf.sum(), np.int64))

    @cached_property
    def number(self) -> NDArray[np.int64]:
        """Within its tree and depth first, as in ``tree_`` and ``apply``."""
        numbers = np.zeros_like(self.left)
        for splits in self._splits_by_depth:
            left = self.left[splits]
            numbers[left] = numbers[splits] + 1
            numbers[left + 1] = numbers[splits] + 2 * self.n_leaves[left]
        return numbers

    @cached_property
    def count(self) -> NDArray[np.int64]:
        return self._add_up(self.trees.counts[self._leaves].astype(np.int64))

    @cached_property
    def cover(self) -> NDArray[np.float64]:
        return self._add_up(self.trees.covers[self._leaves])

    @property
    def gain(self) -> NDArray[np.float64]:
        amounts, exponent = self.trees.gains
        with np.errstate(over="ignore"):
            return np.ldexp(amounts[self._span], exponent)

    @cached_property
    def value(self) -> NDArray[np.float64]:
        """[nodes, width]: a leaf's own, and at a split the mean over its leaves' cover."""
        values = np.zeros((len(self.left), self.trees.width))
        factors = np.full(self.trees.n_trees, self.trees.term_factors)[self.tree[self.is_leaf]]
        values[self.is_leaf] = self.trees.terms[self._leaves] / factors[:, None]
        for splits in reversed(self._splits_by_depth):
            left, whole = self.left[splits], self.cover[splits, None]
            halves = np.full(whole.shape, 0.5)
            share = np.divide(self.cover[left, None], whole, out=halves, where=whole > 0)
            values[splits] = values[left] * share + values[left + 1] * (1 - share)
        return values

    def levels_apart(self, line: int) -> NDArray[np.int64]:
        """The numbers of the levels that a split with a set sends away from its missing values."""
        start = int(self.threshold.view(np.int64)[line]) - SET_BITS
        return members_at(self.trees.branches.sets, self._set_roots[self.tree[line]] + start)

    def _add_up(self, by_leaf: NDArray[Any]) -> NDArray[Any]:
        sums = np.zeros(len(self.left), by_leaf.dtype)
        sums[self.is_leaf] = by_leaf
        for splits in reversed(self._splits_by_depth):
            sums[splits] = sums[self.left[splits]] + sums[self.left[splits] + 1]
        return sums
