"""From the grower's node table to a model's trees."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends import layout
from gpuboost.backends.base import Backend
from gpuboost.backends.layout import CHILD, DEPTH, PARENT, THRESHOLD, Array, is_set
from gpuboost.model.branches import LEAF, Branches
from gpuboost.model.forest import Trees
from gpuboost.model.sets import CodeLevels, sets_of_levels

_NO_SETS = np.empty(0, np.int64)


class Grown(NamedTuple):
    """A batch of trees on the host. A row's leaf label is ``2 * node + side``."""

    nodes: NDArray[np.int64]
    n_trees: int
    kept: NDArray[np.bool_]  # whether each node's split is in its tree; if so, its parent's is
    sets: NDArray[np.int64] = _NO_SETS  # as in Growth
    levels: CodeLevels | None = None

    @staticmethod
    def join(batches: Sequence[Grown]) -> Grown:
        """One batch of all their trees, to be laid out. Nodes and labels follow on in order."""
        sizes = np.array([len(batch.nodes) for batch in batches])
        n_trees = np.array([batch.n_trees for batch in batches])
        starts, nodes = sizes.cumsum() - sizes, np.concatenate([batch.nodes for batch in batches])
        nodes[:, layout.TREE] += np.repeat(n_trees.cumsum() - n_trees, sizes)
        nodes[:, CHILD] += np.repeat(starts, sizes) * (nodes[:, CHILD] > 0)
        n_words = np.array([len(batch.sets) for batch in batches])
        if n_words.any():
            has_set = is_set(nodes[:, THRESHOLD])
            nodes[:, THRESHOLD] += np.repeat(n_words.cumsum() - n_words, sizes) * has_set
        kept, sets = np.concat([b.kept for b in batches]), np.concat([b.sets for b in batches])
        return Grown(nodes, int(n_trees.sum()), kept, sets, batches[0].levels)

    @property
    def tree_of_label(self) -> NDArray[np.int64]:
        return np.repeat(self.nodes[:, layout.TREE], 2)

    def merged_labels(self, backend: Backend) -> NDArray[np.int64]:
        """For each label, the one that stands for its leaf once dropped splits are merged back."""
        return backend.compiled(_merge_labels)(self.nodes, self.kept)

    def merge_sums(self, backend: Backend, sums: NDArray[np.int64]) -> NDArray[np.int64]:
        """From sums [labels, any] over each label's rows, to those over its whole leaf."""
        return backend.compiled(_merge_sums)(self.merged_labels(backend), sums)

    def without(self, lines: NDArray[np.int64]) -> Grown:
        """The trees with the splits on these lines dropped, and all below them."""
        kept, parent, is_root = self.kept.copy(), self.nodes[:, PARENT], self.nodes[:, DEPTH] == 0
        kept[lines] = False
        while (orphans := kept & ~kept[parent] & ~is_root).any():
            kept[orphans] = False
        return self._replace(kept=kept)

    def lay_out(self, backend: Backend) -> tuple[Branches, NDArray[np.int64]]:
        """The trees, and the label of each of their nodes: at a split, twice its line's number."""
        sizes, depths, labels, left = backend.compiled(_walk_levels)(*self[:3])
        (splits,) = left.nonzero()
        lines = self.nodes[:, layout.FEATURE :][labels[splits] >> 1]
        branches = Branches(
            sizes=sizes,
            depths=depths,
            feature=np.full(len(left), LEAF, np.int32),
            threshold=np.zeros(len(left)),
            missing_left=np.zeros(len(left), np.bool_),
            left=left,
            set_sizes=np.zeros_like(sizes),
            sets=_NO_SETS,
        )
        feature, _, missing_left, threshold = lines.T
        branches.feature[splits], branches.missing_left[splits] = feature, missing_left
        branches.threshold[splits] = threshold.view(np.float64)
        if self.levels is not None:
            splits_of = sizes, branches.feature, branches.threshold
            set_sizes, sets = sets_of_levels(backend, *splits_of, self.sets, self.levels)
            branches = branches._replace(set_sizes=set_sizes, sets=sets)
        return branches, labels

    def to_trees(
        self, backend: Backend, by_label: Sequence[NDArray[Any]], gain_units: NDArray[np.float64]
    ) -> Trees:
        """``by_label`` holds the last four fields of Trees. ``gain_units`` is by tree."""
        branches, labels = self.lay_out(backend)
        is_leaf, gains = branches.feature == LEAF, self.nodes[labels >> 1, layout.GAIN]
        gains = np.where(is_leaf, 0.0, gains.view(np.float64) * gain_units.repeat(branches.sizes))
        value, count, weight, residual = by_label
        value, leaves = np.where(is_leaf, value[labels], 0.0), labels[is_leaf]
        return Trees(*branches, gains, value, count[leaves], weight[leaves], residual[leaves])


def _merge_labels(nodes: Array, kept: Array) -> NDArray[np.int64]:
    merged = np.empty(2 * len(nodes), np.int64)
    for label in range(len(merged)):
        node = label >> 1
        if nodes[node, DEPTH] and not kept[nodes[node, PARENT]]:
            merged[label] = merged[2 * nodes[node, PARENT]]
        else:
            merged[label] = label if kept[node] else 2 * node
    return merged


def _merge_sums(merged: Array, sums: Array) -> NDArray[np.int64]:
    totals = np.zeros(sums.shape, np.int64)
    for at in range(sums.shape[1]):
        for label in range(len(merged)):
            totals[merged[label], at] += sums[label, at]
        for label in range(len(merged)):
            totals[label, at] = totals[merged[label], at]
    return totals


def _walk_levels(nodes: Array, n_trees: int, kept: Array) -> tuple[Array, Array, Array, Array]:
    """Numbers each tree's nodes level by level, whatever the order in which they grew."""
    sizes, depths = np.zeros(n_trees, np.int64), np.zeros(n_trees, np.int64)
    labels = np.empty(2 * len(nodes) + n_trees, np.int64)
    left = np.zeros(len(labels), np.int32)  # 1 marks a split until its turn comes
    end = tree = 0
    for root in range(len(nodes)):
        if nodes[root, DEPTH]:
            continue
        start = at = end
        labels[at], left[at], end = 2 * root, kept[root], end + 1
        while at < end:
            if left[at]:
                node = labels[at] >> 1
                child, left[at] = nodes[node, CHILD], end - start
                depths[tree] = nodes[node, DEPTH] + 1
                for side in range(2):
                    labels[end] = 2 * (child + side) if child else 2 * node + side
                    left[end], end = child > 0 and kept[child + side], end + 1
            at += 1
        sizes[tree], tree = end - start, tree + 1
    return sizes, depths, labels[:end], left[:end]
