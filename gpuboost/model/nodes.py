"""One CART tree with statistics for every node, which follow from those of its leaves."""

import math
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.host import HOST
from gpuboost.formulas import impurities
from gpuboost.formulas.impurities import ROW_LOSSES, degree_of
from gpuboost.model.branches import LEAF, Branches
from gpuboost.model.grove import Grove
from gpuboost.model.sets import sets_in_use


class Nodes:
    """Arrays by node, level by level. ``n_classes`` has a number for each output of a classifier.

    ``impurity`` is in units of ``2**impurity_exponent``, so that it cannot overflow.
    """

    def __init__(self, tree: Grove, criterion: str, n_classes: tuple[int, ...] | None) -> None:
        self.tree, self.branches = tree, tree.branches
        self.criterion, self.n_classes = criterion, n_classes
        self.is_leaf = self.branches.feature == LEAF
        self.splits = np.flatnonzero(~self.is_leaf)
        self.parent = np.concatenate([[0], self.splits.repeat(2)])
        # The k-th split has children 2k + 1 and 2k + 2.
        bounds = [0]
        while bounds[-1] < len(self.splits):
            bounds.append(int(self.splits.searchsorted(2 * bounds[-1] + 1)))
        self.levels = [
            (self.splits[a:b], slice(2 * a + 1, 2 * b + 1, 2), slice(2 * a + 2, 2 * b + 2, 2))
            for a, b in pairwise(bounds)
        ]
        self.count = self.add_up(tree.counts.astype(np.int64))
        self.weight = self.add_up(tree.weights)
        self.exponent = 0
        with np.errstate(all="ignore"):
            self.value, self.impurity = self._shares(n_classes) if n_classes else self._means()
        self.impurity_exponent = self.exponent * degree_of(criterion)

    def spread_out(self, by_leaf: NDArray[Any]) -> NDArray[Any]:
        by_node = np.zeros((len(self.is_leaf), *by_leaf.shape[1:]), by_leaf.dtype)
        by_node[self.is_leaf] = by_leaf
        return by_node

    def add_up(self, by_leaf: NDArray[Any]) -> NDArray[Any]:
        """For each node, the sum over its leaves."""
        sums = self.spread_out(by_leaf)
        for splits, left, right in reversed(self.levels):
            sums[splits] = sums[left] + sums[right]
        return sums

    @property
    def risk(self) -> NDArray[np.float64]:
        """Each node's impurity times its share of the weight."""
        return np.asarray(self.impurity * (self.weight / self.weight[0]))

    @property
    def spreads(self) -> NDArray[np.float64]:
        """As in Grove, for every node."""
        is_square = degree_of(self.criterion) == 2
        roots = np.sqrt(self.impurity) if is_square else self.impurity
        return np.asarray(np.ldexp(roots, self.exponent))

    def risk_removed_by_feature(self, n_features: int) -> NDArray[np.float64]:
        risk = self.risk
        removed = np.maximum(risk[self.splits] - (risk[1::2] + risk[2::2]), 0.0)
        return np.bincount(self.branches.feature[self.splits], removed, n_features).astype(float)

    def collapse(self, nodes: NDArray[np.int64]) -> tuple[Grove, NDArray[np.int64]]:
        """The tree with these nodes made leaves, and the new number of each old leaf."""
        is_split, stand_in = ~self.is_leaf, np.arange(len(self.is_leaf))
        is_split[nodes] = False
        for splits, *sides in self.levels:
            for side in sides:
                stand_in[side] = np.where(is_split[splits], stand_in[side], stand_in[splits])
                is_split[side] &= is_split[splits]
        stays = stand_in == np.arange(len(stand_in))
        leaves, old, splits = stays & ~is_split, self.branches, is_split[stays]
        depths = np.array([sum(is_split[level].any() for level, _, _ in self.levels)])
        threshold = np.where(splits, old.threshold[stays], 0.0)
        sets = sets_in_use(threshold, old.sets)
        branches = Branches(
            sizes=np.array([len(splits)]),
            depths=depths,
            feature=np.where(splits, old.feature[stays], LEAF),
            threshold=threshold,
            missing_left=old.missing_left[stays],
            left=(2 * splits.cumsum() - 1).astype(np.int32),
            set_sizes=np.array([len(sets)]),
            sets=sets,
        )
        has_spreads = not self.n_classes or (self.tree.inner.any() and splits.any())
        tree = replace(
            self.tree,
            sizes=branches.sizes,
            depths=depths,
            links=branches.pack(),
            set_sizes=branches.set_sizes,
            sets=sets,
            values=self.value[leaves],
            weights=self.weight[leaves],
            counts=self.count[leaves].astype(np.int32),
            spreads=self.spreads[leaves & has_spreads],
            draws=self.tree.draws[:0],
            inner=self.tree.inner[is_split[self.splits][: len(self.tree.inner)]],
        )
        return tree, (leaves.cumsum() - 1)[stand_in[self.is_leaf]]

    def _shares(self, n_classes: tuple[int, ...]) -> tuple[Any, Any]:
        if self.tree.inner.any():  # zeros are padding
            return self._as_stored()
        # Rounding off the last bits restores whole counts, so that tied classes stay tied.
        fraction, exponent = np.frexp(self.tree.values * self.tree.weights[:, None])
        sums = self.add_up(np.ldexp(np.round(fraction * 2.0**48), exponent - 48))
        shares = np.minimum(sums / self.weight[:, None], 1.0)
        shares[self.is_leaf] = self.tree.values
        if self.criterion == "error":
            largest = np.maximum.reduceat(shares, np.cumsum([0, *n_classes[:-1]]), axis=1)
            terms = 1.0 - largest
        else:
            term = impurities.gini_term if self.criterion == "gini" else impurities.entropy_term
            terms = HOST.evaluate(term, shares)
        return shares, sum(terms.T) / len(n_classes)

    def _as_stored(self) -> tuple[Any, Any]:
        value, spread = self.spread_out(self.tree.values), self.spread_out(self.tree.spreads)
        value[self.splits], spread[self.splits] = self.tree.inner[:, :-1], self.tree.inner[:, -1]
        return value, spread

    def _means(self) -> tuple[Any, Any]:
        tree = self.tree
        adds_up = self.criterion != "absolute_error" and not tree.inner.any()  # zeros are padding
        by_leaf = self.spread_out(tree.values), self.spread_out(tree.spreads)
        value, spread = by_leaf if adds_up else self._as_stored()
        self.exponent = math.frexp(max(np.abs(value).max(), spread.max()))[1]
        impurity = np.ldexp(spread, -self.exponent)
        impurity *= impurity if degree_of(self.criterion) == 2 else 1.0
        for splits, *sides in reversed(self.levels if adds_up else []):
            parts = [(side, self.weight[side] / self.weight[splits]) for side in sides]
            value[splits] = sum(value[side] * share[:, None] for side, share in parts)
            for side, share in parts:
                means = (np.ldexp(value[at], -self.exponent) for at in (side, splits))
                apart = HOST.evaluate(ROW_LOSSES[self.criterion], *means)
                impurity[splits] += (impurity[side] + sum(apart.T) / apart.shape[1]) * share
        return value, impurity
