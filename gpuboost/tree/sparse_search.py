"""Searches on a sparse table, which grow one tree at a time.

The nodes of a tree share no rows, so one dense line of codes can hold the winning column of each.
The grower partitions on that line as on a table of one feature.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import (
    Array,
    Draws,
    Entries,
    Growth,
    Ranks,
    Rule,
    Statistics,
    Targets,
    Work,
)
from gpuboost.data.table import Table
from gpuboost.formulas.criteria import Criterion
from gpuboost.model.sets import CodeLevels
from gpuboost.ops.sparse_split import (
    split_sparse_bins,
    split_sparse_medians,
    split_sparse_rows,
    spread_splits,
)
from gpuboost.tree.middles import MonotoneSplits
from gpuboost.tree.orders import TreeShape
from gpuboost.tree.pooled_search import PooledSearch
from gpuboost.tree.searches import RowSearch


class SparseSearch:
    never_syncs, keeps_one_line = False, True
    levels: CodeLevels | None = None

    def __init__(self, backend: Backend, entries: Entries) -> None:
        self.backend, self.entries, self.kept = backend, entries, dict[str, Any]()
        self.by_feature = backend.empty((1, entries.shape[0]), backend.xp.int32)
        self.by_feature[...] = 0
        self.n_features, self.bytes_per_tree = entries.shape[1], 4 * entries.shape[0]

    def new_histograms(self, batch_size: int, n_extra: int) -> Array:
        return self.backend.empty((0, 0, 0), self.backend.xp.int64)

    def claim_sets(self, growth: Growth, first_node: int, n_nodes: int, n_used: int) -> int:
        return 0

    def _draws_from(self, features: NDArray[np.int64], n_drawn: int) -> Draws:
        counts = np.bincount(features, minlength=self.n_features)
        arrays = features, np.cumulative_sum(counts, include_initial=True), features.argsort()
        return Draws._make([*map(self.backend.from_host, arrays), n_drawn])


class SparseBinSearch(SparseSearch):
    """In the place of HistogramSearch."""

    def __init__(self, backend: Backend, entries: Entries, shape: TreeShape) -> None:
        super().__init__(backend, entries)
        # A node that takes all of its tree's features is spared a hash of every column.
        takes_all = shape.features is not None and shape.n_drawn == shape.features.n_per_tree
        n_drawn = self.n_features if takes_all else shape.n_drawn
        self.draws = self._draws_from(np.arange(self.n_features), n_drawn)

    def find_middles(self, growth: Growth, data: Statistics, parents: Array) -> None:
        if splits := MonotoneSplits.among(self.backend, self.by_feature, growth, parents):
            splits.part_statistics(data)

    def evaluate(self, growth: Growth, data: Statistics, first_node: int, n_nodes: int) -> None:
        work = Work(first_node, n_nodes // 2, True, 0) if first_node else Work(0, 1, False, 0)
        split_sparse_bins(self.backend, self.entries, self.draws, data, growth, work, self.kept)
        spread_splits(self.backend, self.entries, growth, work, True, self.by_feature)


class SparseRowSearch(SparseSearch):
    """In the place of RowSearch."""

    def __init__(
        self, backend: Backend, entries: Entries, rule: Rule, criterion: Criterion | None
    ) -> None:
        super().__init__(backend, entries)
        self.rule, self.criterion = rule, criterion

    def find_middles(self, growth: Growth, data: Targets, parents: Array) -> None:
        if splits := MonotoneSplits.among(self.backend, self.by_feature, growth, parents):
            splits.part_targets(data, by_medians=self.criterion is None)

    def evaluate(self, growth: Growth, data: Targets, first_node: int, n_nodes: int) -> None:
        backend, entries, rule = self.backend, self.entries, self.rule
        work = Work(first_node, n_nodes, False, 0)
        if not first_node:
            self.draws = self._draws_from(backend.to_host(rule.features)[0], rule.n_drawn)
        if self.criterion is None:
            split_sparse_medians(backend, entries, data, growth, work, rule)
        else:
            given = data, growth, work, rule, self.criterion, self.kept
            split_sparse_rows(backend, entries, self.draws, *given)
        spread_splits(backend, entries, growth, work, False, self.by_feature)


def row_search(
    backend: Backend, table: Ranks | Entries | Table, rule: Rule, criterion: Criterion | None
) -> RowSearch | SparseRowSearch:
    if isinstance(table, Entries):
        return SparseRowSearch(backend, table, rule, criterion)
    if isinstance(table, Table):
        return PooledSearch(backend, table, rule, criterion)
    return RowSearch(backend, table, rule, criterion)
