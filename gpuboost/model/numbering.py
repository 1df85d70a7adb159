"""scikit-learn's numbers for nodes, which run depth first: a left child follows its parent."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from gpuboost.backends.layout import LEAF_BITS, Routes


class Numbering:
    """Of trees laid end to end, all of which take each level together."""

    def __init__(self, routes: Routes) -> None:
        self.roots, n_nodes = routes.roots, len(routes.links)
        is_split = routes.links[:, 0] < LEAF_BITS
        starts = self.roots.repeat(routes.sizes)
        lefts, level = starts + (routes.links[:, 1] >> 32), self.roots
        self._levels = []
        while len(splits := level[is_split[level]]):
            self._levels.append((splits, left := lefts[splits]))
            level = np.stack([left, left + 1], axis=1).ravel()
        sizes = np.ones(n_nodes, np.intp)
        for splits, left in reversed(self._levels):
            sizes[splits] = 1 + sizes[left] + sizes[left + 1]
        # By node as it is stored. A tree's numbers go on from those of the tree before.
        self.numbers = numbers = starts.copy()
        for splits, left in self._levels:
            numbers[left] = first = numbers[splits] + 1
            numbers[left + 1] = first + sizes[left]
        self._of_leaves = (numbers - starts)[~is_split]

    def nodes_of(self, leaves: NDArray[Any]) -> NDArray[np.intp]:
        """From the leaves [trees, rows] that rows reach, to their numbers within each tree."""
        first_leaves = (self.roots + np.arange(len(self.roots))) // 2
        return np.asarray(self._of_leaves.take(leaves + first_leaves[:, None]))

    def depths(self) -> NDArray[np.int64]:
        """By number. A root's is 1."""
        depths = np.ones(len(self.numbers), np.int64)
        for depth, (_, left) in enumerate(self._levels, 2):
            depths[self.numbers[left]] = depths[self.numbers[left + 1]] = depth
        return depths

    def paths_to(self, nodes: NDArray[np.intp]) -> Any:
        """A sparse matrix [rows, numbers] that marks the way from each root to ``nodes_of``."""
        numbers, parents = self.numbers, np.full(len(self.numbers), -1)
        for splits, left in self._levels:
            parents[numbers[left]] = parents[numbers[left + 1]] = numbers[splits]
        ends = nodes + self.roots[:, None]
        bounds = np.cumulative_sum(self.depths()[ends.T].ravel(), include_initial=True)
        columns = np.empty(bounds[-1], np.intp)
        # A tree at a time, so that its parents stay in cache.
        for own, at in zip(ends, (bounds[1:] - 1).reshape(-1, len(ends)).T, strict=True):
            while len(own):
                columns[at] = own
                (going,) = ((above := parents[own]) >= 0).nonzero()
                own, at = above[going], at[going] - 1
        shape = nodes.shape[1], len(numbers)
        return sparse.csr_matrix((np.ones_like(columns), columns, bounds[:: len(ends)]), shape)
