"""The two routes to a node's best split: through its histogram, or through its sorted rows."""

from typing import Any, Protocol

from gpuboost.backends.base import Backend
from gpuboost.backends.layout import (
    BEGIN,
    END,
    SLOT,
    Array,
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
from gpuboost.ops.groups import running_sum
from gpuboost.ops.histogram import histogram
from gpuboost.ops.medians import absolute_error_gains
from gpuboost.ops.split import split_histograms
from gpuboost.ops.split_rows import search_rows, split_rows
from gpuboost.tree.middles import MonotoneSplits
from gpuboost.tree.orders import TreeShape

# Below about this many rows, building a node's histogram is no dearer than subtracting.
ROWS_PER_SLOT = 128


class Search(Protocol):
    by_feature: Array
    n_features: int
    bytes_per_tree: int
    never_syncs: bool
    # Whether ``by_feature`` is a sparse table's line, for one tree, and SLOT holds the feature.
    keeps_one_line: bool
    levels: CodeLevels | None

    def new_histograms(self, batch_size: int, n_extra: int) -> Array:
        """With room for ``n_extra`` more nodes a tree than its shape calls for."""

    def claim_sets(self, growth: Growth, first_node: int, n_nodes: int, n_used: int) -> int:
        """How many more words of ``growth.sets`` these nodes may need when they are evaluated."""

    def find_middles(self, growth: Growth, data: Any, parents: Array) -> None:
        """Give these nodes, which are about to be partitioned, any MIDDLE that they lack."""

    def evaluate(self, growth: Growth, data: Any, first_node: int, n_nodes: int) -> None:
        """Find the splits of the roots if ``first_node`` is 0, and else of pairs of siblings."""


class HistogramSearch:
    never_syncs, keeps_one_line = True, False

    def __init__(self, backend: Backend, table: Table, shape: TreeShape, n_statistics: int) -> None:
        self.backend, self.table, self.by_feature = backend, table, table.codes.by_feature
        self.n_drawn, self.n_statistics, self.levels = shape.n_drawn, n_statistics, table.levels
        self.n_features = table.n_features
        # A tree needs one slot, and one more for each node that it expands.
        slots = max(128, table.n_rows // ROWS_PER_SLOT)
        if shape.max_depth is not None:
            slots = min(slots, 1 << min(shape.max_depth - 1, 32))
        if shape.max_leaves is not None:
            slots = min(slots, 2 * shape.max_leaves)
        self.slot_bytes = 8 * table.n_bins * n_statistics
        self.bytes_per_tree = slots * self.slot_bytes

    def bytes_moved(self, n_nodes: int) -> int:
        """Roughly, to evaluate a level of one tree."""
        return self.table.n_rows * self.n_features // 2 + 3 * n_nodes * self.slot_bytes

    def new_histograms(self, batch_size: int, n_extra: int) -> Array:
        self.batch_size = batch_size
        per_tree = self.bytes_per_tree + n_extra // 2 * self.slot_bytes
        n_bytes = min(batch_size * per_tree, self.backend.histogram_bytes)
        n_bytes = self.backend.shard.merge(n_bytes, min)
        shape = max(1, n_bytes // self.slot_bytes), self.table.n_bins, self.n_statistics
        return self.backend.empty(shape, self.backend.xp.int64)

    def claim_sets(self, growth: Growth, first_node: int, n_nodes: int, n_used: int) -> int:
        return n_nodes * growth.set_words

    def find_middles(self, growth: Growth, data: Any, parents: Array) -> None:
        """``split_histograms`` has found them."""

    def evaluate(self, growth: Growth, data: Statistics, first_node: int, n_nodes: int) -> None:
        # Each job so far has taken a slot: one for each root, and one for each two children.
        free_slot, n_slots = (first_node + self.batch_size) // 2, growth.histograms.shape[0]
        if first_node and free_slot + n_nodes // 2 <= n_slots:
            return self._run(growth, data, Work(first_node, n_nodes // 2, True, free_slot))
        # This overwrites the parents' histograms, so no later step subtracts either.
        for done in range(0, n_nodes, n_slots):
            self._run(growth, data, Work(first_node + done, min(n_slots, n_nodes - done), False, 0))

    def _run(self, growth: Growth, statistics: Statistics, work: Work) -> None:
        backend, table = self.backend, self.table
        histogram(backend, table.codes, table.bins, statistics, growth, work)
        split_histograms(backend, table.bins, statistics, growth, work, self.n_drawn)


class RowSearch:
    """A ``criterion`` of None is absolute error. ``rule`` may be replaced between batches."""

    never_syncs = keeps_one_line = False

    def __init__(
        self, backend: Backend, ranks: Ranks, rule: Rule, criterion: Criterion | None
    ) -> None:
        self.backend, self.ranks, self.rule, self.criterion = backend, ranks, rule, criterion
        self.by_feature, self.levels = ranks.by_feature, ranks.levels
        self.n_features = ranks.by_feature.shape[0]
        self.bytes_per_tree = 100 * ranks.by_feature.shape[1]  # mostly a full tree's node table

    def new_histograms(self, batch_size: int, n_extra: int) -> Array:
        return self.backend.empty((0, 0, 0), self.backend.xp.int64)

    def claim_sets(self, growth: Growth, first_node: int, n_nodes: int, n_used: int) -> int:
        """A node has no more levels than rows, which keeps the sets of a deep tree small."""
        xp, span = self.backend.xp, slice(first_node, first_node + n_nodes)
        sizes = growth.nodes[span, END] - growth.nodes[span, BEGIN] + 1
        bounds = running_sum(
            self.backend, xp.where(sizes < growth.set_words, sizes, growth.set_words)
        )
        growth.nodes[span, SLOT] = n_used + bounds[:-1]
        return int(bounds[-1])

    def find_middles(self, growth: Growth, data: Targets, parents: Array) -> None:
        if splits := MonotoneSplits.among(self.backend, self.by_feature, growth, parents):
            splits.part_targets(data, by_medians=self.criterion is None)

    def evaluate(self, growth: Growth, data: Targets, first_node: int, n_nodes: int) -> None:
        given = self.backend, self.ranks, data, growth, Work(first_node, n_nodes, False, 0)
        if self.criterion is None:
            search_rows(*given, self.rule, absolute_error_gains, degree=1)
        else:
            split_rows(*given, self.rule, self.criterion)
