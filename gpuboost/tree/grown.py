"""From the grower's node table to a model's trees."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import Array
from gpuboost.model.forest import LEAF, Trees


class Grown(NamedTuple):
    """A batch of trees on the host. A row's leaf label is ``2 * node + side``."""

    nodes: NDArray[np.int64]
    n_trees: int
    kept: NDArray[np.int64]  # the nodes whose splits are in the trees, in rising order

    @staticmethod
    def join(batches: Sequence["Grown"]) -> "Grown":
        """One batch of all their trees, for ``to_trees``. Nodes and labels follow on in order."""
        sizes = np.array([len(batch.nodes) for batch in batches])
        n_trees = np.array([batch.n_trees for batch in batches])
        starts, nodes = sizes.cumsum() - sizes, np.concatenate([batch.nodes for batch in batches])
        nodes[:, layout.TREE] += np.repeat(n_trees.cumsum() - n_trees, sizes)
        nodes[:, layout.CHILD] += np.repeat(starts, sizes) * (nodes[:, layout.CHILD] > 0)
        kept = [start + batch.kept for start, batch in zip(starts, batches, strict=True)]
        return Grown(nodes, int(n_trees.sum()), np.concatenate(kept))

    @property
    def tree_of_label(self) -> NDArray[np.int64]:
        return np.repeat(self.nodes[:, layout.TREE], 2)

    def merge_sums(self, backend: Backend, sums: NDArray[np.int64]) -> None:
        """Overwrite each label's line of ``sums`` with its whole leaf's, if splits were dropped."""
        backend.compiled(_merge_sums)(self.nodes, self.kept, sums)

    def to_trees(self, values: NDArray[np.float64], gain_units: NDArray[np.float64]) -> Trees:
        """``values`` has one for each label, and ``gain_units`` a factor for each tree's gains."""
        ids = self.kept[np.argsort(self.nodes[self.kept, layout.TREE], kind="stable")]
        splits = self.nodes[ids]
        tree, child = splits[:, layout.TREE], splits[:, layout.CHILD]
        sizes = 2 * np.bincount(tree, minlength=self.n_trees) + 1
        roots, n_nodes = sizes.cumsum() - sizes, 2 * len(ids) + self.n_trees
        depths = np.zeros(self.n_trees, np.int64)
        np.maximum.at(depths, tree, splits[:, layout.DEPTH] + 1)

        # Every node starts as a leaf, and then the splits overwrite theirs.
        left = 2 * np.arange(len(ids)) + tree + 1
        value, place = np.zeros(n_nodes), np.empty(len(self.nodes), np.int64)
        expanded = child > 0
        for side in (0, 1):
            value[left + side] = values[np.where(expanded, 2 * (child + side), 2 * ids + side)]
            place[child[expanded] + side] = left[expanded] + side
        root_ids = np.flatnonzero(self.nodes[:, layout.DEPTH] == 0)
        value[roots], place[root_ids] = values[2 * root_ids], roots
        at = place[ids]
        trees = Trees(
            sizes=sizes,
            depths=depths,
            feature=np.full(n_nodes, LEAF, np.int32),
            threshold=np.zeros(n_nodes),
            missing_left=np.zeros(n_nodes, np.bool_),
            left=np.zeros(n_nodes, np.int32),
            value=value,
            gain=np.zeros(n_nodes),
        )
        trees.feature[at] = splits[:, layout.FEATURE]
        trees.threshold[at] = splits[:, layout.THRESHOLD].view(np.float64)
        trees.missing_left[at] = splits[:, layout.MISSING_LEFT]
        trees.left[at] = left - roots[tree]
        trees.value[at] = 0.0
        trees.gain[at] = splits[:, layout.GAIN].view(np.float64) * gain_units[tree]
        return trees


def _merge_sums(nodes: Array, kept: Array, sums: Array) -> None:
    is_kept = np.zeros(len(nodes), np.bool_)
    for node in kept:
        is_kept[node] = True
    leaf_of = np.empty(len(sums), np.int64)  # for each label, the one that stands for its leaf
    for label in range(len(sums)):
        node = label >> 1
        parent = nodes[node, layout.PARENT]
        leaf_of[label] = label if is_kept[node] else 2 * node
        if nodes[node, layout.DEPTH] and not is_kept[parent]:
            leaf_of[label] = leaf_of[2 * parent]
        for at in range(sums.shape[1] if leaf_of[label] != label else 0):
            sums[leaf_of[label], at] += sums[label, at]
    for label in range(len(sums)):
        for at in range(sums.shape[1]):
            sums[label, at] = sums[leaf_of[label], at]
