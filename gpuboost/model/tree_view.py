"""A fitted tree in the layout of scikit-learn's ``tree_``."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuboost.backends.host import HOST
from gpuboost.backends.layout import SET_BITS, is_set
from gpuboost.backends.sparse import SparseTable
from gpuboost.formulas.levels import level_of
from gpuboost.formulas.splitting import value_side
from gpuboost.model.nodes import Nodes
from gpuboost.model.numbering import Numbering
from gpuboost.model.sets import members_at
from gpuboost.ops.sets import with_set_sides
from gpuboost.ops.traverse import find_leaves

NO_CHILD, UNDEFINED = -1, -2


class TreeView:
    """Read-only arrays by node, numbered depth first: a left child follows its parent."""

    def __init__(self, nodes: Nodes, n_features: int) -> None:
        self.nodes, branches, width = nodes, nodes.branches, nodes.value.shape[1]
        self.n_features, self.max_depth = n_features, int(branches.depths[0])
        self.node_count = self.capacity = len(nodes.is_leaf)
        self.n_leaves = self.node_count // 2 + 1
        self.n_classes = np.array(nodes.n_classes or [1] * width)
        self.n_outputs, self.max_n_classes = len(self.n_classes), int(self.n_classes.max())

        self.numbering = Numbering(nodes.tree.routes())
        numbers = self.numbering.numbers

        children = np.full((2, self.node_count), NO_CHILD)
        children[:, nodes.splits] = numbers[1::2], numbers[2::2]
        value = np.zeros((self.node_count, self.n_outputs, self.max_n_classes))
        value[:, np.arange(self.max_n_classes) < self.n_classes[:, None]] = nodes.value
        self.children_left, self.children_right = map(self._renumbered, children)
        self.feature = self._renumbered(
            np.where(nodes.is_leaf, np.intp(UNDEFINED), branches.feature)
        )
        self.threshold = self._renumbered(np.where(nodes.is_leaf, UNDEFINED, branches.threshold))
        self.missing_go_to_left = self._renumbered(branches.missing_left.astype(np.uint8))
        self.n_node_samples = self._renumbered(nodes.count)
        self.weighted_n_node_samples = self._renumbered(nodes.weight)
        self.value = self._renumbered(value)
        with np.errstate(over="ignore"):
            self.impurity = self._renumbered(np.ldexp(nodes.impurity, nodes.impurity_exponent))

    def levels_apart(self, node: int) -> NDArray[np.int64]:
        """The numbers of the levels that a split sends away from its missing values.

        A split on levels has a ``threshold`` of NaN. Any other node has no such levels.
        """
        bits = int(self.threshold.view(np.int64)[node])
        sets = self.nodes.branches.sets
        return members_at(sets, bits - SET_BITS) if is_set(bits) else sets[:0]

    def apply(self, X: Any) -> NDArray[np.intp]:
        """Each row's leaf."""
        X = SparseTable.of(X) if sparse.issparse(X) else np.asarray(X)
        if X.shape[1:] != (self.n_features,):
            raise ValueError(f"X must have {self.n_features} columns; got shape {X.shape}.")
        return self.numbering.nodes_of(find_leaves(HOST, X, self.nodes.tree.routes()))[0, :]

    def predict(self, X: Any) -> NDArray[np.float64]:
        values = self.value[self.apply(X)]
        return values[:, 0] if self.n_outputs == 1 else values

    def decision_path(self, X: Any) -> Any:
        return self.numbering.paths_to(self.apply(X)[None, :])

    def compute_node_depths(self) -> NDArray[np.int64]:
        """The root's is 1."""
        return self.numbering.depths()

    def compute_feature_importances(self, normalize: bool = True) -> NDArray[np.float64]:
        removed = self.nodes.risk_removed_by_feature(self.n_features)
        if normalize:
            return removed / (float(removed.sum()) or 1.0)
        return np.ldexp(removed, self.nodes.impurity_exponent)

    def partial_dependence(self, point: NDArray[Any], features: NDArray[Any]) -> float:
        """The mean first value when ``features`` are ``point`` and the others go as in training."""
        nodes, branches = self.nodes, self.nodes.branches
        values, is_given = np.zeros(self.n_features), np.zeros(self.n_features, np.bool_)
        values[features], is_given[features] = point, True
        value, missing_left = values[branches.feature], branches.missing_left.astype(np.int64)
        sides = HOST.evaluate(value_side, value, branches.threshold, missing_left)
        rule = branches.threshold.view(np.int64), HOST.evaluate(level_of, value), missing_left
        sides = with_set_sides(HOST, sides, branches.sets, 0, *rule)
        chance = np.ones(self.node_count)
        for splits, *children in nodes.levels:
            for side, child in enumerate(children):
                share = nodes.weight[child] / nodes.weight[splits]
                share = np.where(is_given[branches.feature[splits]], sides[splits] == side, share)
                chance[child] = chance[splits] * share
        return float((chance * nodes.value[:, 0])[nodes.is_leaf].sum())

    def _renumbered(self, by_level: NDArray[Any]) -> NDArray[Any]:
        depth_first = np.empty_like(by_level)
        depth_first[self.numbering.numbers] = by_level
        depth_first.flags.writeable = False  # a change would not reach the predictions
        return depth_first
